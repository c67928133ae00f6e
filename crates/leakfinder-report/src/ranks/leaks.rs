//! Joins the leaks that different recordings have in common.

use std::cmp::Reverse;
use std::mem;

use leakfinder_recording::Bytes;
use rustc_hash::FxHashMap;

use super::names::Process;
use super::part::Part;
use crate::findings::{Findings, Held, Leak};
use crate::matching::{Agreement, compare_dependencies};

/// A recording that grows this many times as fast as the median one is named.
const OUTLIER_RATIO: u64 = 2;

pub(super) struct Merged {
    pub(super) major: Vec<Leak>,
    pub(super) minor: Vec<Leak>,
    pub(super) held: Vec<Held>,
    pub(super) notes: Vec<String>,
}

/// A leak of one recording.
#[derive(Clone, Copy)]
struct Member<'a> {
    part: usize,
    process: Process,
    findings: &'a Findings,
    leak: &'a Leak,
}

/// Like leaks, fastest first, and at most one of each recording.
struct Group<'a> {
    fastest: Member<'a>,
    others: Vec<Member<'a>>,
}

pub(super) fn merge(parts: &[Part]) -> Merged {
    let major = group(parts, |part| part.findings.leaks.iter().collect());
    let minor = group(parts, |part| part.findings.minor.iter().collect());
    let held = group(parts, |part| part.findings.held.iter().map(|held| &held.growth).collect());
    let mut problems_held = Problems::default();
    let to_held = |group: &Group<'_>| {
        let mut of_its_part = parts[group.fastest.part].findings.held.iter();
        let pattern = of_its_part.find(|held| held.growth == *group.fastest.leak)?.pattern;
        Some(Held { pattern, growth: group.to_leak(&mut problems_held) })
    };
    let mut held: Vec<_> = held.iter().filter_map(to_held).collect();
    held.sort_by_key(|held| Reverse(held.total_bytes));
    let mut problems = Problems::default();
    Merged {
        held,
        notes: major.iter().filter_map(Group::outlier_note).collect(),
        major: major.iter().map(|group| group.to_leak(&mut problems)).collect(),
        minor: minor.iter().map(|group| group.to_leak(&mut problems)).collect(),
    }
}

fn group<'a>(parts: &'a [Part], leaks_of: impl Fn(&Part) -> Vec<&Leak>) -> Vec<Group<'a>> {
    let mut members = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        let member =
            |leak| Member { part: index, process: part.process, findings: &part.findings, leak };
        members.extend(leaks_of(part).into_iter().map(member));
    }
    members.sort_by_key(|member| Reverse(member.leak.bytes_per_iteration));

    let mut groups: Vec<Group<'a>> = Vec::new();
    for member in members {
        let candidates = groups.iter_mut().filter_map(|group| Some((group.fit(member)?, group)));
        // `min_by_key` takes the first among equals, which is the fastest group.
        match candidates.min_by_key(|(agreement, _)| Reverse(*agreement)) {
            Some((_, group)) => group.others.push(member),
            None => groups.push(Group { fastest: member, others: Vec::new() }),
        }
    }
    groups
}

fn alike(a: &Leak, b: &Leak) -> bool {
    let same_line = match (&a.kept_at, &b.kept_at) {
        (Some(a), Some(b)) => a.same_line(b),
        (a, b) => a == b,
    };
    // Each rank usually has a device of its own, so ordinals are not compared.
    let same_memory = mem::discriminant(&a.memory) == mem::discriminant(&b.memory);
    same_line && same_memory && a.kind == b.kind && a.step == b.step
}

impl<'a> Group<'a> {
    fn members(&self) -> impl Iterator<Item = &Member<'a>> {
        [&self.fastest].into_iter().chain(&self.others)
    }

    /// How well `new` fits this group, or `None` if it is another leak.
    fn fit(&self, new: Member<'_>) -> Option<Agreement> {
        if !alike(self.fastest.leak, new.leak) || self.members().any(|old| old.part == new.part) {
            return None;
        }
        // A member without dependency calls would admit any keeper under the user's line.
        let old = self.members().find(|old| !old.leak.inside.is_empty()).unwrap_or(&self.fastest);
        compare_dependencies((old.findings, old.leak), (new.findings, new.leak))
    }

    fn to_leak(&self, problems: &mut Problems) -> Leak {
        let mut ranks: Vec<u32> =
            self.members().filter_map(|member| member.process.rank()).collect();
        ranks.sort_unstable();
        ranks.dedup();
        let (rank, problem) = (ranks.first().copied(), problems.number(self));
        Leak { rank, ranks, problem, ..self.fastest.leak.clone() }
    }

    fn outlier_note(&self) -> Option<String> {
        let Member { process, leak, .. } = self.fastest;
        let median = self.others.get(self.others.len() / 2)?.leak.bytes_per_iteration;
        (leak.bytes_per_iteration >= median.saturating_mul(OUTLIER_RATIO)).then(|| {
            format!(
                "The same leak of {} grows by {} per iteration on {process}, and by about {} elsewhere.",
                leak.memory,
                Bytes(leak.bytes_per_iteration as f64),
                Bytes(median as f64),
            )
        })
    }
}

/// Renumbers [`Leak::problem`], which each recording counts by itself.
#[derive(Default)]
struct Problems {
    by_part_and_problem: FxHashMap<(usize, usize), usize>,
    count: usize,
}

impl Problems {
    fn number(&mut self, group: &Group<'_>) -> usize {
        let keys = || group.members().map(|member| (member.part, member.leak.problem));
        let known = keys().find_map(|key| self.by_part_and_problem.get(&key).copied());
        let number = known.unwrap_or(self.count);
        self.count += usize::from(known.is_none());
        self.by_part_and_problem.extend(keys().map(|key| (key, number)));
        number
    }
}
