//! Counts all live memory by stack, for a pprof profile.

use std::cmp::Reverse;
use std::sync::Arc;

use leakfinder_recording::{Arrange, LiveStack, Profile, in_key_order};
use rustc_hash::FxHashMap;

use super::Session;
use crate::engine::search::{live_by_site, offsets_of};

/// How many stacks have an entry of their own. The rest are summed by source.
const MAX_STACKS: usize = 1000;
/// A profile that nobody has asked for is left out if the host has less room than this.
const ROOM: u64 = 64 << 20;

impl Session {
    /// Gives a file that is being recorded a new profile, each time that the run has doubled in length.
    pub(super) fn take_profile_if_due(&mut self) {
        if self.recording.moments() > 2 * self.profiled_at {
            self.take_profile_for_file();
        }
    }

    pub(super) fn take_profile_for_file(&mut self) {
        self.profiled_at = self.recording.moments();
        let is_recorded = self.options.record_to.is_some();
        if is_recorded && self.meter.as_ref().is_some_and(|meter| meter.rooms.left_on_host() > ROOM)
        {
            self.take_profile();
        }
    }

    /// What is live right now, with its lines if there is room to read them.
    #[cfg(feature = "pprof")]
    pub(crate) fn profile(&mut self) -> Option<Arc<Profile>> {
        self.catch_up();
        self.take_profile();
        self.searcher.symbols.wait_for_reader();
        self.resolve();
        self.recording.profile.clone()
    }

    fn take_profile(&mut self) {
        let mut sites = live_by_site();
        sites.arrange_by_key(|(_, tally)| Reverse(tally.bytes));
        let (largest, rest) = sites.split_at(sites.len().min(MAX_STACKS));
        let mut stacks = Vec::new();
        for &((site, memory), tally) in largest {
            stacks.push(LiveStack::new(memory, offsets_of(site), tally.bytes, tally.blocks));
        }
        let mut sums = FxHashMap::default();
        for &((_, memory), tally) in rest {
            let sum =
                sums.entry(memory).or_insert_with(|| LiveStack::new(memory, Vec::new(), 0, 0));
            sum.bytes += tally.bytes;
            sum.blocks += tally.blocks;
        }
        stacks.extend(in_key_order(sums).into_iter().map(|(_, sum)| sum));
        let iteration = self.recording.sampled_iterations();
        let unresolved = Some(self.searcher.symbols.build());
        self.recording.profile = Some(Arc::new(Profile { iteration, stacks, unresolved }));
    }
}
