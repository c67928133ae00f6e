//! How processes are named in notes.

use std::fmt;

use leakfinder_recording::Run;

/// The process that made a recording. One with several finders makes several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Process {
    Rank(u32),
    Pid(u32),
}

impl Process {
    pub(super) fn of(run: &Run) -> Self {
        run.rank.map_or(Self::Pid(run.pid), Self::Rank)
    }

    pub(super) fn rank(self) -> Option<u32> {
        match self {
            Self::Rank(rank) => Some(rank),
            Self::Pid(_) => None,
        }
    }

    fn number(self) -> u32 {
        let (Self::Rank(number) | Self::Pid(number)) = self;
        number
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&name_all(&[*self]))
    }
}

/// Names sorted processes: "rank 2", "ranks 0-3, 7", "process 4242".
pub(super) fn name_all(processes: &[Process]) -> String {
    let groups = processes.chunk_by(|a, b| a.rank().is_some() == b.rank().is_some());
    groups.map(name_group).collect::<Vec<_>>().join(" and ")
}

fn name_group(group: &[Process]) -> String {
    let mut numbers: Vec<u32> = group.iter().map(|process| process.number()).collect();
    numbers.dedup();
    let noun = match (group.first(), numbers.len()) {
        (Some(Process::Rank(_)), 1) => "rank",
        (Some(Process::Rank(_)), _) => "ranks",
        (_, 1) => "process",
        _ => "processes",
    };
    let spans = numbers.chunk_by(|&a, &b| a.checked_add(1) == Some(b)).map(|span| match span {
        [first, _, .., last] => format!("{first}-{last}"),
        short => short.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    });
    format!("{noun} {}", spans.collect::<Vec<_>>().join(", "))
}
