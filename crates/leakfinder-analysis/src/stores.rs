//! The step and the line that store into a collection which was made ahead of its items.

use leakfinder_recording::{Frame, Holder, Location, Recording, StepId, Stores};

/// What a line that stores into one of the standard collections has in it.
const STORING: [&str; 9] = [
    ".push",
    ".insert(",
    ".extend",
    ".send(",
    ".put(",
    ".append(",
    ".or_insert",
    ".replace(",
    "] =",
];

fn stores_of<'a>(recording: &'a Recording, holder: &Holder) -> Option<&'a Stores> {
    recording.evidence.stores.iter().rfind(|stores| stores.holder == holder.path)
}

/// The step that made most of the writes, where those were watched.
pub(crate) fn step(recording: &Recording, holder: &Holder) -> Option<StepId> {
    let steps = &stores_of(recording, holder)?.steps;
    let count = |step: &StepId| steps.iter().filter(|&other| other == step).count();
    steps.iter().copied().find(|step| 2 * count(step) > steps.len())
}

/// The lines between which a write was seen.
pub(crate) fn lines(recording: &Recording, holder: &Holder) -> Option<[Location; 2]> {
    stores_of(recording, holder)?.between.clone()
}

/// The one line between `from` and `to` that stores, if their text shows which it is.
pub(crate) fn line(recording: &Recording, [from, to]: &[Location; 2]) -> Option<Location> {
    let sources = recording.evidence.sources.iter();
    let between =
        sources.filter(|s| s.file == from.file && (from.line..=to.line).contains(&s.line));
    let code = between.filter_map(|source| Some((source.line, source.text.split("//").next()?)));
    let mut storing = code.filter_map(|(line, code)| {
        let call = STORING.iter().filter_map(|call| Some(code.find(call)? + 1)).min();
        let through_reference = code.trim_start().starts_with('*') && code.contains(" = ");
        let start = call.or_else(|| code.find('*').filter(|_| through_reference))?;
        Some((line, Some(code[..start].chars().count() as u32 + 1).filter(|_| call.is_some())))
    });
    let (line, column) = match (storing.next(), storing.next()) {
        (Some(only), None) => only,
        _ if from.line == to.line => (from.line, None),
        _ => return None,
    };
    Some(Location { file: from.file.clone(), line, column })
}

/// The lines of one function between which something ran, given the calls that led to the moments
/// before and after it, innermost first. A checkpoint is a call of which only the line is known.
pub fn lines_between(before: &[Frame], after: &[Frame]) -> Option<[Location; 2]> {
    let lines =
        |path: &[Frame]| path.iter().rev().filter_map(|frame| frame.at.clone()).collect::<Vec<_>>();
    let is_checkpoint = |path: &[Frame]| matches!(path, [Frame { function: None, .. }]);
    let (earlier, later) = (lines(before), lines(after));
    let in_order =
        |(from, to): &(&Location, &Location)| from.file == to.file && from.line <= to.line;
    let (from, to) = if is_checkpoint(before) || is_checkpoint(after) {
        let pairs = earlier.iter().flat_map(|from| later.iter().map(move |to| (from, to)));
        pairs.filter(in_order).min_by_key(|(from, to)| to.line - from.line)?
    } else {
        // The two ways part in the function that made the write, or that called the one which did.
        let pairs = || earlier.iter().zip(&later);
        pairs()
            .find(|(from, to)| !from.same_line(to))
            .or_else(|| pairs().next_back())
            .filter(in_order)?
    };
    Some([from.clone(), to.clone()])
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::SourceLine;

    use super::*;

    fn at(line: u32) -> Location {
        Location { file: "train.rs".into(), line, column: None }
    }

    fn between(before: &[u32], after: &[u32], after_is_checkpoint: bool) -> Option<[u32; 2]> {
        let path = |lines: &[u32], is_checkpoint: bool| {
            let frame = |&line| Frame {
                function: (!is_checkpoint).then(|| "f".into()),
                at: Some(at(line)),
            };
            lines.iter().map(frame).collect::<Vec<_>>()
        };
        let lines = lines_between(&path(before, false), &path(after, after_is_checkpoint));
        lines.map(|lines| lines.map(|at| at.line))
    }

    #[test]
    fn the_lines_are_those_of_the_function_in_which_the_ways_part() {
        assert_eq!(between(&[7, 40, 90], &[12, 43, 90], false), Some([40, 43]));
        assert_eq!(between(&[7, 40, 90], &[42], true), Some([40, 42]));
        assert_eq!(between(&[43, 90], &[40, 90], false), None);
    }

    #[test]
    fn a_line_is_named_only_if_no_other_between_them_stores() {
        let texts = ["let x = f(); // v.push(x)", "  kept.push(x);", "*slot = x;", "g();"];
        let mut recording = Recording::default();
        let source = |(line, text): (u32, &str)| SourceLine {
            file: "train.rs".into(),
            line,
            text: text.into(),
        };
        recording.evidence.sources = (1..).zip(texts).map(source).collect();
        let line = |from, to| line(&recording, &[at(from), at(to)]).map(|at| (at.line, at.column));
        assert_eq!(
            [line(1, 2), line(3, 4), line(1, 4)],
            [Some((2, Some(8))), Some((3, None)), None]
        );
    }
}
