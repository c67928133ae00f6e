//! Decides whether lines of two runs are the same code, for a diff or a merge of ranks.

use leakfinder_recording::{DependencyCall, Location, SourceLine};

use crate::content::dependency::source_text;
use crate::findings::{Findings, Leak};

/// How well the innermost dependency calls of two keepers agree, from worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Agreement {
    /// One keeper's run names no dependency at all, as no recording of an earlier format does.
    NotRecorded,
    /// They are in one function, and the line may have been moved or edited.
    SameFunction,
    /// They have the same line or the same code, or neither keeper is in a dependency.
    SameLine,
}

/// Compares the dependency calls of two keepers. `None` means that the keepers are different ones.
pub(crate) fn compare_dependencies(
    (first_run, first): (&Findings, &Leak),
    (second_run, second): (&Findings, &Leak),
) -> Option<Agreement> {
    let (a, b) = match (first.inside.last(), second.inside.last()) {
        (Some(a), Some(b)) => (a, b),
        (None, None) => return Some(Agreement::SameLine),
        (None, Some(_)) if !names_dependencies(first_run) => return Some(Agreement::NotRecorded),
        (Some(_), None) if !names_dependencies(second_run) => return Some(Agreement::NotRecorded),
        _ => return None,
    };
    if function_of(a) != function_of(b) {
        return None;
    }
    let is_same_line = a.at.as_ref().map(|at| at.line) == b.at.as_ref().map(|at| at.line);
    // The lines of one published version never move.
    if a.version.is_some() && a.version == b.version {
        return is_same_line.then_some(Agreement::SameLine);
    }
    let first_code = source_text(a, &first_run.sources).map(bare_code);
    let second_code = source_text(b, &second_run.sources).map(bare_code);
    match first_code.zip(second_code) {
        Some((a, b)) if a == b => Some(Agreement::SameLine),
        Some((a, b)) => is_same_call(&a, &b).then_some(Agreement::SameFunction),
        None if is_same_line => Some(Agreement::SameLine),
        None => Some(Agreement::SameFunction),
    }
}

/// The package, file and function of a call. A new version of the package leaves these as they are.
pub(crate) fn function_of(call: &DependencyCall) -> (&str, Option<&str>, Option<&str>) {
    (&call.package, call.at.as_ref().map(|at| at.file.as_str()), call.function.as_deref())
}

/// True if any keeper or any site of a peak is inside a dependency.
pub(crate) fn names_dependencies(run: &Findings) -> bool {
    let held = run.held.iter().map(|held| &held.growth);
    let mut keepers = run.leaks.iter().chain(&run.minor).chain(held);
    let mut sites = run.peaks.iter().flat_map(|peak| &peak.sites);
    keepers.any(|keeper| !keeper.inside.is_empty()) || sites.any(|site| !site.inside.is_empty())
}

/// A line's code, without its spaces and its comment.
pub(crate) fn bare_code(line: &str) -> String {
    line.split("//").next().unwrap_or_default().split_whitespace().collect()
}

/// True if two lines of bare code make the same call, whose arguments may have been edited.
pub(crate) fn is_same_call(a: &str, b: &str) -> bool {
    a.split('(').next() == b.split('(').next()
}

/// The bare code of one of the user's lines, if the recording has its text.
pub(crate) fn code_at(findings: &Findings, at: Option<&Location>) -> Option<String> {
    let at = at?;
    SourceLine::find(&findings.sources, &at.file, at.line).map(bare_code)
}
