//! How processes are named in notes.

use std::fmt;

use leakfinder_recording::Run;

/// The process that made a recording. One with several finders makes several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Process {
    /// Its place among the processes that go by the same label, from 1, if there are others.
    pub(super) twin: Option<u32>,
    label: Label,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Rank(u32),
    Pid(u32),
}

impl Process {
    /// The process of each run. Twins are numbered by their start and their process id.
    pub(super) fn of_all(runs: &[&Run]) -> Vec<Self> {
        let label = |run: &Run| run.rank.map_or(Label::Pid(run.pid), Label::Rank);
        let identity = |run: &Run| (label(run), run.pid, run.process);
        let mut distinct = runs.to_vec();
        distinct.sort_by_key(|run| (identity(run), run.started));
        distinct.dedup_by_key(|run| identity(run));
        distinct.sort_by_key(|run| (label(run), run.started));
        let process = |run: &&Run| {
            let from = distinct.partition_point(|other| label(other) < label(run));
            let to = distinct.partition_point(|other| label(other) <= label(run));
            let place = distinct[from..to].iter().position(|twin| identity(twin) == identity(run));
            let twin = place.filter(|_| to - from > 1).map(|place| place as u32 + 1);
            Self { twin, label: label(run) }
        };
        runs.iter().map(process).collect()
    }

    pub(super) fn rank(self) -> Option<u32> {
        match self.label {
            Label::Rank(rank) => Some(rank),
            Label::Pid(_) => None,
        }
    }

    fn number(self) -> u32 {
        let (Label::Rank(number) | Label::Pid(number)) = self.label;
        number
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_all(&[*self]))
    }
}

/// Names sorted processes: "rank 2", "ranks 0-3, 7", "process 4242", "rank 0 #2".
pub(super) fn name_all(processes: &[Process]) -> String {
    let kind = |process: &Process| (process.twin, process.rank().is_some());
    let groups = processes.chunk_by(|a, b| kind(a) == kind(b));
    groups.map(name_group).collect::<Vec<_>>().join(" and ")
}

fn name_group(group: &[Process]) -> String {
    let mut numbers: Vec<u32> = group.iter().map(|process| process.number()).collect();
    numbers.dedup();
    let noun = match (group[0].label, numbers.len()) {
        (Label::Rank(_), 1) => "rank",
        (Label::Rank(_), _) => "ranks",
        (_, 1) => "process",
        _ => "processes",
    };
    let spans = numbers.chunk_by(|&a, &b| a.checked_add(1) == Some(b)).map(|span| match span {
        [first, _, .., last] => format!("{first}-{last}"),
        short => short.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    });
    let twin = group[0].twin.map(|twin| format!(" #{twin}")).unwrap_or_default();
    format!("{noun} {}{twin}", spans.collect::<Vec<_>>().join(", "))
}
