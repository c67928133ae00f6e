//! `leakfinder run`.

use std::path::Path;

use anyhow::bail;

use crate::args::CommandArgs;
use crate::child::{self, Mode};
use crate::folder::{OutFolder, why_no_recording};
use crate::load::{judge, load};
use crate::output::{self, Status};

pub(crate) fn run(args: &CommandArgs) -> anyhow::Result<Status> {
    let mut folder = OutFolder::prepare(args.out.as_deref())?;
    // Said first, because whatever kills the command may kill this process too.
    output::say(format_args!("recording into {}", folder.path().display()));
    let end = child::supervise(args, folder.path(), Mode::Record, || {})?;

    let inputs = folder.new_recordings()?;
    if inputs.is_empty() {
        bail!("{end} and left no recording: {}", why_no_recording());
    }
    folder.keep();
    output::say(&end);

    let (mut findings, status) = load(&inputs, |recording| judge(&recording)).merge();
    if !end.succeeded() {
        findings.notes.insert(0, format!("{end}."));
    }
    output::print(&findings, args.json)?;
    // A folder that was in use would merge this run with older ones.
    let paths = match inputs.as_slice() {
        [_, _, ..] if folder.was_empty() => vec![shell_word(folder.path())],
        each => each.iter().map(|input| shell_word(&input.path)).collect(),
    };
    output::say(format_args!(
        "for charts: leakfinder report --html report.html {}",
        paths.join(" ")
    ));
    Ok(status)
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
