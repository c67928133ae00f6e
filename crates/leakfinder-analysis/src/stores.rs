//! The step and the line that store into a collection, which need not be those that made it regrow.

use std::ops::RangeInclusive;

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
    recording.evidence.stores.iter().rfind(|stores| stores.are_into(holder))
}

/// What the watch of a collection has shown of its stores.
#[derive(Default)]
pub(crate) struct Storing {
    /// The step that made most of them.
    pub(crate) step: Option<StepId>,
    /// Their line, if that is another than the one that made the collection.
    pub(crate) at: Option<Location>,
    /// For a collection that was reserved ahead, the lines on either side of them.
    pub(crate) between: Option<[Location; 2]>,
}

pub(crate) fn of(recording: &Recording, holder: &Holder) -> Storing {
    let Some(stores) = stores_of(recording, holder) else { return Storing::default() };
    let count = |step: &StepId| stores.steps.iter().filter(|&other| other == step).count();
    let step = stores.steps.iter().copied().find(|step| 2 * count(step) > stores.steps.len());
    let Some(between @ [from, to]) = &stores.between else {
        return Storing { step, ..Storing::default() };
    };
    let named = line(recording, &holder.path, between);
    if holder.reserved {
        let only = (from.line == to.line).then(|| Location { column: None, ..from.clone() });
        let at = named.map(|named| named.at).or(only);
        return Storing { step, at, between: Some(between.clone()) };
    }
    let mut calls = holder.path.iter().flat_map(|frame| &frame.at);
    let is_between =
        calls.any(|at| at.file == from.file && (from.line..=to.line).contains(&at.line));
    match named.filter(|_| !is_between) {
        // A push to a list in a map writes to the map too, but it is the map that needs evicting.
        Some(named) if !named.has_same_receiver => Storing::default(),
        named => Storing { step, at: named.map(|named| named.at), between: None },
    }
}

/// A line that stores into a collection, or into a part of it.
struct StoringLine {
    at: Location,
    /// True if this line calls a method on the same expression, such as `self.cache`, as the line
    /// that allocated the collection.
    has_same_receiver: bool,
}

/// The one line between `from` and `to` that stores into what the calls in `made_by` have named.
fn line(
    recording: &Recording,
    made_by: &[Frame],
    [from, to]: &[Location; 2],
) -> Option<StoringLine> {
    let code = |file: &str, lines: RangeInclusive<u32>| {
        let sources = recording.evidence.sources.iter();
        let wanted = sources.filter(|s| s.file == file && lines.contains(&s.line));
        wanted.filter_map(|s| Some((s.line, s.text.split("//").next()?))).collect::<Vec<_>>()
    };
    let making = made_by.iter().flat_map(|frame| &frame.at);
    let making: Vec<_> = making.flat_map(|at| code(&at.file, at.line..=at.line)).collect();
    let known: Vec<_> = making.iter().flat_map(|(_, code)| names(code)).collect();
    let mut storing =
        code(&from.file, from.line..=to.line).into_iter().filter_map(|(line, code)| {
            let before_call = &code[..STORING.iter().filter_map(|call| code.find(call)).min()?];
            // The write may be in a callee, and this line may store into something else.
            names(before_call).any(|name| known.contains(&name)).then_some((line, before_call))
        });

    let (Some((line, before_call)), None) = (storing.next(), storing.next()) else { return None };
    let column = Some(before_call.chars().count() as u32 + 2);
    let receiver = before_call.split_whitespace().next_back()?;
    Some(StoringLine {
        at: Location { file: from.file.clone(), line, column },
        has_same_receiver: making.iter().any(|(_, code)| code.contains(receiver)),
    })
}

fn names(code: &str) -> impl Iterator<Item = &str> {
    let words = code.split(|character: char| !character.is_alphanumeric() && character != '_');
    words.filter(|word| !["", "let", "mut", "self"].contains(word))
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
        // One line is on both sides only in an inner loop, which leaves the rest of that open.
        let apart = pairs.filter(in_order).filter(|(from, to)| from.line < to.line);
        apart.min_by_key(|(from, to)| to.line - from.line)?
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
    fn a_line_is_named_only_if_it_alone_stores_into_that_collection() {
        let texts = [
            "let x = f(); // kept.push(x)",
            "  kept.push(x);",
            "self.kept[i] = x;",
            "other.push(x);",
            "keep(x);",
            "let mut kept = Vec::with_capacity(8);",
        ];
        let mut recording = Recording::default();
        let source = |(line, text): (u32, &str)| SourceLine {
            file: "train.rs".into(),
            line,
            text: text.into(),
        };
        recording.evidence.sources = (1..).zip(texts).map(source).collect();
        let made_by = [Frame { function: None, at: Some(at(6)) }];
        let line = |from, to| Some(line(&recording, &made_by, &[at(from), at(to)])?.at.line);
        assert_eq!(
            [line(1, 2), line(3, 5), line(1, 5), line(4, 5)],
            [Some(2), Some(3), None, None]
        );
    }
}
