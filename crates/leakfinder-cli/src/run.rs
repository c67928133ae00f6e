//! `leakfinder run`.

use std::path::Path;

use anyhow::{Context, bail};
use leakfinder_recording::Recording;
use leakfinder_recording::file::Writer;
use leakfinder_report::live;

use crate::args::RunArgs;
use crate::binary::Binary;
use crate::child::{self, Mailbox, Mode};
use crate::folder::{OutFolder, why_no_recording};
use crate::load::{judge, load};
use crate::output::{self, Form, Status};

pub(crate) fn run(RunArgs { gates, command: args }: &RunArgs) -> anyhow::Result<Status> {
    let mut folder = OutFolder::prepare(args.out.as_deref())?;
    // The folder is printed first, because whatever kills the command may kill this process too.
    output::say(format_args!("recording into {}", folder.path().display()));
    // The mailbox is optional. Without one, a report may be printed twice, or lack the lines of a
    // program that is short of memory.
    let mailbox = Mailbox::new().ok();
    let end = child::supervise(args, folder.path(), mailbox.as_ref(), Mode::Record, || {})?;

    let inputs = folder.new_recordings()?;
    if inputs.is_empty() {
        bail!("{end} and left no recording: {}", why_no_recording());
    }
    folder.keep();
    output::say(&end);

    let binaries =
        mailbox.as_ref().map(|mailbox| Binary::all_in(&mailbox.binaries())).unwrap_or_default();
    let (mut findings, status) = load(&inputs, |path, mut recording| {
        if let Err(error) = add_lines(&binaries, path, &mut recording) {
            output::error(format_args!("{error:#}"));
        }
        judge(&recording)
    })
    .merge();
    if !end.succeeded() {
        findings.notes.insert(0, format!("{end}."));
    }
    let is_shown = inputs.len() == 1 && mailbox.is_some_and(|mailbox| mailbox.has_shown(&findings));
    if is_shown && !args.json && !args.full {
        output::say(live::standing(&findings));
    } else {
        output::print(&findings, Form { json: args.json, full: args.full })?;
    }
    // Name the folder only if it was empty, or the report would merge this run with older ones.
    let paths = match inputs.as_slice() {
        [_, _, ..] if folder.was_empty() => vec![shell_word(folder.path())],
        each => each.iter().map(|input| shell_word(&input.path)).collect(),
    };
    output::say(format_args!(
        "for charts: leakfinder report --html report.html {}",
        paths.join(" ")
    ));
    let has_crashed = !end.succeeded() && !end.interrupted;
    let status = if has_crashed && status == Status::Success { Status::Leak } else { status };
    Ok(gates.apply(status, &findings, (!end.succeeded()).then(|| end.to_string())))
}

/// Completes a recording that has only addresses, so that it needs no binary from now on.
fn add_lines(binaries: &[Binary], path: &Path, recording: &mut Recording) -> anyhow::Result<()> {
    let Some(binary) = binaries.iter().find(|binary| binary.made(recording)) else { return Ok(()) };
    binary.add_lines(recording)?;
    Writer::rewrite(path, recording)
        .with_context(|| format!("{}: cannot be written", path.display()))
}

fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
