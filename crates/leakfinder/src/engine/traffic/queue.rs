//! Holds what requests have measured until the session takes it.
//!
//! The session may be busy for a while, as when it reads symbols. The queue then stays bounded by
//! keeping the levels of only every second request, then of every fourth, and so on.

use std::collections::VecDeque;
use std::time::Instant;

use leakfinder_probe::{Origin, Reading};
use leakfinder_recording::{Memory, Sample};

use super::catalog::Sort;

const MAX_LEN: usize = 4096;

/// What some work has measured. Its fields have the catalog's numbers.
#[derive(Default)]
pub(crate) struct Ended {
    /// Its visits, flows and fields.
    pub(crate) tally: Sample,
    /// The sort of each request that has ended with it.
    pub(crate) sorts: Vec<Sort>,
    /// The ledger after the last of those requests.
    pub(crate) readings: Vec<(Origin, Memory, Reading)>,
    /// What regrown buffers had to spare then.
    pub(crate) spare: Vec<(Origin, i64)>,
    pub(crate) at: Option<Instant>,
    pub(crate) in_flight: u32,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: Vec<Ended>,
    /// How many times the entries have been merged in pairs.
    halvings: u32,
    /// How many more pushes are merged into the last entry.
    room_in_last: u64,
}

impl Queue {
    pub(super) fn push(&mut self, ended: Ended) {
        if let Some(last) = self.entries.last_mut().filter(|_| self.room_in_last > 0) {
            self.room_in_last -= 1;
            return last.absorb(ended);
        }
        if self.entries.len() == MAX_LEN {
            self.merge_pairs();
        }
        self.entries.push(ended);
        self.room_in_last = (1 << self.halvings) - 1;
    }

    /// Takes all entries, oldest first.
    pub(super) fn take(&mut self) -> VecDeque<Ended> {
        std::mem::take(self).entries.into()
    }

    fn merge_pairs(&mut self) {
        let mut entries = std::mem::take(&mut self.entries).into_iter();
        while let Some((mut first, second)) = entries.next().zip(entries.next()) {
            first.absorb(second);
            self.entries.push(first);
        }
        self.halvings += 1;
    }
}

impl Ended {
    fn absorb(&mut self, later: Self) {
        for visit in later.tally.visits {
            self.tally.add_visit(visit);
        }
        for flow in later.tally.flows {
            self.tally.add_flow(flow);
        }
        if later.sorts.is_empty() {
            return;
        }
        self.sorts.extend(later.sorts);
        (self.spare, self.at, self.in_flight) = (later.spare, later.at, later.in_flight);
        // A level replaces the earlier one. An age class is read as a change, so those add up.
        self.readings.retain(|reading| matches!(reading.2, Reading::Aged { .. }));
        for (origin, memory, reading) in later.readings {
            let same = self.readings.iter_mut().find_map(|known| match (&mut known.2, reading) {
                (Reading::Aged { age, change }, Reading::Aged { age: other, change: more }) => {
                    ((known.0, known.1, *age) == (origin, memory, other)).then_some((change, more))
                }
                _ => None,
            });
            match same {
                Some((change, more)) => *change += more,
                None => self.readings.push((origin, memory, reading)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_probe::Amount;

    use super::*;

    #[test]
    fn a_long_backlog_keeps_evenly_spaced_levels_up_to_its_end() {
        let level =
            |bytes| (Origin::Request(0), Memory::Heap, Reading::Live(Amount { bytes, blocks: 1 }));
        let mut queue = Queue::default();
        for request in 1..=50_001 {
            let (sorts, readings) = (vec![Sort::default()], vec![level(request)]);
            queue.push(Ended { sorts, readings, ..Ended::default() });
        }
        let mut requests = 0;
        for ended in queue.take() {
            requests += ended.sorts.len() as i64;
            assert_eq!(ended.sorts.len(), if requests == 50_001 { 1 } else { 16 });
            assert_eq!(ended.readings, [level(requests)]);
        }
        assert_eq!(requests, 50_001);
        assert_eq!(queue.halvings, 0);
    }
}
