//! `leakfinder diff`.

use std::path::PathBuf;
use std::slice;

use anyhow::ensure;
use leakfinder_analysis::Verdict;
use leakfinder_report::{Findings, by_run, merge_ranks};

use crate::args::DiffArgs;
use crate::folder::inputs;
use crate::load::{judge, load};
use crate::output::{self, Status};

pub(crate) fn diff(args: &DiffArgs) -> anyhow::Result<Status> {
    let diff = leakfinder_report::diff::diff(&one_run(&args.before)?, &one_run(&args.after)?);
    let text =
        if args.json { serde_json::to_string_pretty(&diff)? + "\n" } else { diff.to_string() };
    output::to_stdout(text.as_bytes())?;
    Ok(if diff.is_worse {
        Status::Leak
    } else if diff.after == Verdict::Inconclusive {
        Status::Inconclusive
    } else {
        Status::Success
    })
}

/// Merges all the recordings at `path`, since a guess at which belong together could hide a leak.
fn one_run(path: &PathBuf) -> anyhow::Result<Findings> {
    let loaded = load(&inputs(slice::from_ref(path)), |_, recording| judge(&recording));
    ensure!(loaded.is_complete(), "{}: cannot be compared", path.display());
    ensure!(
        !loaded.items.is_empty(),
        "{}: holds no recording; make one with `leakfinder run`",
        path.display()
    );
    let runs = by_run(loaded.items);
    if runs.len() > 1 {
        output::say(format_args!(
            "{}: holds {} separate runs, and the worst of all is compared",
            path.display(),
            runs.len()
        ));
    }
    Ok(merge_ranks(runs.into_iter().flatten()))
}
