//! Memory that the ledger does not see, from the process's counters, each within a time budget.

use std::io;
use std::time::{Duration, Instant};

use leakfinder_analysis::{MIN_ITERATIONS, NOTABLE_SURPLUS};
use leakfinder_probe::os::{self, AddressSpace, Statm};
use leakfinder_probe::scan::BLOCK_OVERHEAD;
use leakfinder_probe::{
    allocator_installed, busy_threads, ledger_tables, live, own_in_allocator, own_memory,
    rust_uses_malloc,
};
use leakfinder_recording::{Coverage, Flow, Gap, Gauges, Memory, Note, Recording, StepId};

use super::devices::Devices;
use super::history_size::HistorySize;
use super::mappings::Mappings;
use crate::engine::budget::Budget;

/// What a block takes beside its bytes, if it has no trailer.
const C_BLOCK_OVERHEAD: i64 = 16;
/// A reading that takes less is made on schedule, whatever the budget says.
const CHEAP: Duration = Duration::from_micros(300);
/// Address space that the heap does not explain, beyond which even a dear reading is made.
const SUSPICIOUS: i64 = 256 * 1024;

pub(super) struct Counters {
    /// Whether a counter grows, so that its change in each step is worth reading.
    pub(super) wants_steps: bool,
    /// True once resident memory has grown for no known reason. Each step's change of that then stands
    /// in for its change of the mappings.
    pub(super) follows_resident: bool,
    /// What was resident beyond the live blocks at the latest reading, while that is followed.
    beyond_blocks: Option<i64>,
    statm: Option<Statm>,
    /// What kept the latest reading of the mappings from being made.
    error: Option<io::Error>,
    /// Whether the process as a whole is this finder's to judge.
    enabled: bool,
    has_ledger: bool,
    /// The latest reading of each counter.
    levels: Vec<(Memory, i64)>,
    highs: Vec<i64>,
    is_fresh: bool,
    reads_steps: bool,
    next_due: u64,
    last_read: u64,
    /// What the last two readings took. The lesser counts, as the other may have been preempted.
    costs: [Duration; 2],
    unexplained_high: AddressSpace,
    mappings: Mappings,
    malloc_free: Option<u64>,
    gauges_read_at: u64,
    /// True if the process has enough memory for notable slack. Its gauges are then read in each
    /// quarter of the run, whatever the budget says.
    is_large: bool,
    history: HistorySize,
    budget: Budget,
    follow_up_budget: Budget,
    step_budget: Budget,
    gauge_budget: Budget,
}

impl Counters {
    /// Also says what the counters cover, and what keeps them from covering more.
    pub(super) fn open(this_thread_only: bool) -> (Self, Coverage, Vec<Note>) {
        let statm = Statm::open().and_then(|statm| statm.read().map(|_| statm));
        let note = match &statm {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                Some(Note::NoStatm(error.to_string()))
            }
            Err(_) => None,
            Ok(_) => os::malloc().is_none().then_some(Note::NoMallocTotals),
        };
        let allocator_maps = !this_thread_only && !rust_uses_malloc();
        let has_stand_in = !this_thread_only && (statm.is_ok() || !allocator_maps);
        let unmeasured = (!allocator_installed() && !has_stand_in).then_some(Gap::NoAllocator);
        let (statm, error) =
            statm.map_or_else(|error| (None, Some(error)), |statm| (Some(statm), None));
        let counters = Self {
            wants_steps: false,
            follows_resident: false,
            beyond_blocks: None,
            statm,
            error,
            enabled: !this_thread_only,
            has_ledger: allocator_installed(),
            levels: Vec::new(),
            highs: Vec::new(),
            is_fresh: false,
            reads_steps: false,
            next_due: 0,
            last_read: 0,
            costs: [Duration::ZERO; 2],
            unexplained_high: AddressSpace::default(),
            mappings: Mappings::default(),
            malloc_free: None,
            gauges_read_at: 0,
            is_large: false,
            history: HistorySize::default(),
            // A system call also cools the caches, which costs the loop several times as much.
            budget: Budget::new(Duration::ZERO, 4000),
            follow_up_budget: Budget::new(Duration::from_millis(2), 1000),
            step_budget: Budget::new(Duration::from_millis(30), 100),
            gauge_budget: Budget::new(Duration::from_micros(100), 10_000),
        };
        (
            counters,
            Coverage { allocator_maps, unmeasured, ..Coverage::default() },
            note.into_iter().collect(),
        )
    }

    /// Why mappings go unmeasured, on a system where they should not.
    pub(super) fn gap(&self) -> Option<Gap> {
        let error = self.error.as_ref().filter(|error| error.kind() != io::ErrorKind::Unsupported);
        error.filter(|_| self.enabled).map(|error| Gap::NoMappings(error.to_string()))
    }

    pub(super) fn note(&self) -> Option<Note> {
        self.mappings.files_pile_up().then_some(Note::MappedFiles)
    }

    pub(super) fn fresh_levels(&self) -> &[(Memory, i64)] {
        if self.is_fresh { &self.levels } else { &[] }
    }

    #[inline]
    pub(super) fn step_ended(&mut self, step: StepId, devices: &Devices, each: impl FnMut(Flow)) {
        if self.reads_steps {
            self.read_step(step, devices, each);
        }
    }

    #[cold]
    fn read_step(&mut self, step: StepId, devices: &Devices, mut each: impl FnMut(Flow)) {
        let (start, before) = (Instant::now(), self.levels.clone());
        let beyond_before = self.beyond_blocks;
        self.read(devices);
        let resident_change = self.beyond_blocks.zip(beyond_before).map(|(now, then)| now - then);
        for (&(memory, now), &(same, then)) in self.levels.iter().zip(&before) {
            if memory == same {
                let delta =
                    resident_change.filter(|_| memory == Memory::Mapped).unwrap_or(now - then);
                each(Flow { step, memory, delta, allocated: None, peak: None });
            }
        }
        self.step_budget.charge(start);
    }

    /// Reads what is due at the end of `iteration`.
    #[inline]
    pub(super) fn iteration_ended(
        &mut self,
        recording: &Recording,
        devices: &Devices,
        iteration: u64,
        now: Instant,
        thorough: bool,
        wants_gauges: bool,
    ) -> Option<Gauges> {
        if !self.enabled {
            return None;
        }
        if !self.has_ledger {
            self.history.update(recording);
        }
        let wanted = self.wants_steps || self.follows_resident || !self.has_ledger;
        self.reads_steps = wanted && !thorough && self.step_budget.allows(now);
        self.is_fresh = thorough || self.reads_steps || self.is_due(iteration, now, devices);
        if self.is_fresh {
            self.read_iteration(iteration, devices);
        }
        let is_regular =
            self.is_large && iteration >= self.gauges_read_at + self.gauges_read_at / 5;
        let wants_gauges = wants_gauges || (is_regular && iteration >= MIN_ITERATIONS);
        (wants_gauges || (self.is_fresh && self.gauge_budget.allows(now)))
            .then(|| self.gauges(devices, iteration))
    }

    #[cold]
    fn read_iteration(&mut self, iteration: u64, devices: &Devices) {
        // By now the loop has cached blocks of its own, which ours would have displaced.
        if self.levels.is_empty() && os::malloc().is_some() {
            os::fill_thread_cache();
        }
        let start = Instant::now();
        self.read(devices);
        self.costs = [self.costs[1], self.budget.charge(start)];
        if self.has_set_a_high() && self.follow_up_budget.allows(start) {
            self.follow_up_budget.charge(start);
            self.next_due = self.next_due.min(iteration + 1 + iteration / 1024);
        }
        self.last_read = iteration;
    }

    #[inline]
    fn is_due(&mut self, iteration: u64, now: Instant, devices: &Devices) -> bool {
        let affordable = self.budget.allows(now);
        if iteration < self.next_due {
            return affordable;
        }
        self.next_due = iteration + (iteration / 24).clamp(1, 1024);
        affordable || self.is_worth_its_cost(iteration, devices)
    }

    #[cold]
    fn is_worth_its_cost(&mut self, iteration: u64, devices: &Devices) -> bool {
        let is_spaced = iteration > self.last_read + self.last_read / 12;
        self.costs[0].min(self.costs[1]) < CHEAP
            || (is_spaced && (!devices.table().is_empty() || self.space_grew()))
    }

    /// A leak that begins late needs more readings than the schedule would give it.
    fn has_set_a_high(&mut self) -> bool {
        self.highs.resize(self.levels.len(), i64::MIN);
        let mut rose = false;
        for (&(_, level), high) in self.levels.iter().zip(&mut self.highs) {
            rose |= level > *high;
            *high = level.max(*high);
        }
        rose
    }

    /// Whether the address space has set a new high that the heap does not account for.
    fn space_grew(&mut self) -> bool {
        let Some(space) = self.space() else { return true };
        let private = space
            .private
            .saturating_sub((heap_footprint() + self.own()).max(0) as u64 + os::own_mappings());
        let now = AddressSpace { total: space.total - space.private.min(space.total), private };
        let high = &mut self.unexplained_high;
        let grew = now.total > high.total || now.private as i64 > high.private as i64 + SUSPICIOUS;
        if grew {
            *high = AddressSpace {
                total: high.total.max(now.total),
                private: high.private.max(now.private),
            };
        }
        grew
    }

    fn space(&self) -> Option<AddressSpace> {
        self.statm.as_ref()?.read().ok()
    }

    fn own(&self) -> i64 {
        if self.has_ledger { own_in_allocator() } else { self.history.bytes() }
    }

    fn read(&mut self, devices: &Devices) {
        // Other threads go on allocating. With the lesser figure, an error cannot lower a floor.
        let counted = || {
            [
                heap_footprint() + self.own(),
                footprint(Memory::Native, C_BLOCK_OVERHEAD),
                live(Memory::Mapped).bytes,
            ]
        };
        let before = counted();
        let (malloc, space) = (os::malloc(), self.statm.as_ref().map(Statm::read));
        let after = counted();
        let [rust, c, mut elsewhere] = [0, 1, 2].map(|source| before[source].min(after[source]));
        let mut in_malloc = 0;
        for (bytes, uses_malloc) in
            [(rust, rust_uses_malloc()), (c, malloc.is_some() && os::c_uses_malloc())]
        {
            *(if uses_malloc { &mut in_malloc } else { &mut elsewhere }) += bytes;
        }
        self.levels.clear();
        self.malloc_free = malloc.map(|malloc| malloc.free);
        if let Some(malloc) = malloc {
            let mixed = !self.has_ledger && rust_uses_malloc();
            let memory = if mixed { Memory::Heap } else { Memory::Native };
            self.levels.push((memory, malloc.in_use as i64 - in_malloc - ledger_tables()));
        }
        if let Some(space) = space {
            let size = space.and_then(|space| self.mappings.size(space, malloc));
            self.levels.extend(size.iter().map(|size| (Memory::Mapped, size - elsewhere)));
            self.error = size.err();
        }
        self.levels.extend(devices.unseen());
        let resident = self.follows_resident.then(os::resident).and_then(Result::ok);
        self.beyond_blocks =
            resident.map(|resident| (resident.anonymous + resident.shared) as i64 - rust - c);
    }

    #[cold]
    fn gauges(&mut self, devices: &Devices, iteration: u64) -> Gauges {
        let start = Instant::now();
        let resident = os::resident().ok();
        let gauges = Gauges {
            anonymous: resident.map(|resident| resident.anonymous),
            shared: resident.map(|resident| resident.shared),
            file: resident.map(|resident| resident.file),
            malloc_free: self.malloc_free,
            own: self.has_ledger.then(own_memory),
            blocks: self.has_ledger.then(host_footprint),
            busy_threads: self.has_ledger.then(busy_threads),
            stacks: self.mappings.stacks,
            pools: devices.pools().collect(),
        };
        self.gauges_read_at = iteration;
        self.is_large = gauges.resident() > Some(NOTABLE_SURPLUS) || !gauges.pools.is_empty();
        self.gauge_budget.charge(start);
        gauges
    }
}

/// What the ledger's blocks take up in the allocator on all threads.
fn heap_footprint() -> i64 {
    footprint(Memory::Heap, BLOCK_OVERHEAD as i64)
}

fn host_footprint() -> u64 {
    let in_allocators = heap_footprint() + footprint(Memory::Native, C_BLOCK_OVERHEAD);
    (in_allocators + live(Memory::Mapped).bytes + live(Memory::Pinned).bytes).max(0) as u64
}

fn footprint(memory: Memory, per_block: i64) -> i64 {
    let live = live(memory);
    live.bytes + per_block * live.blocks
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counters whose last two readings took `costs`, and a time at which they are over budget.
    fn over_budget(costs: [Duration; 2]) -> (Counters, Instant) {
        let counters = Counters { costs, statm: None, ..Counters::open(true).0 };
        (counters, Instant::now() - Duration::from_secs(3600))
    }

    #[test]
    fn a_cheap_reading_keeps_its_schedule_beyond_the_budget() {
        let (mut counters, now) = over_budget([Duration::ZERO; 2]);
        let mut is_due = |iteration| counters.is_due(iteration, now, &Devices::new(false));
        assert_eq!([240, 249, 250].map(&mut is_due), [true, false, true]);
        assert_eq!([100_000, 101_023, 101_024].map(&mut is_due), [true, false, true]);
    }

    #[test]
    fn any_reading_is_made_early_if_the_budget_allows() {
        let (mut counters, _) = over_budget([CHEAP; 2]);
        counters.next_due = 100;
        assert!(counters.is_due(1, Instant::now(), &Devices::new(false)));
    }

    #[test]
    fn a_dear_reading_waits_until_the_run_has_grown_by_a_twelfth() {
        let is_read = |costs, iteration| {
            let mut counters = Counters { last_read: 120, ..over_budget(costs).0 };
            counters.is_worth_its_cost(iteration, &Devices::new(false))
        };
        assert_eq!([130, 131].map(|iteration| is_read([CHEAP; 2], iteration)), [false, true]);
        assert!(is_read([CHEAP / 2, 100 * CHEAP], 130), "one slow reading may have been preempted");
    }

    #[test]
    fn only_a_level_above_all_earlier_ones_is_a_high() {
        let mut counters = Counters::open(true).0;
        let highs = [10, 10, 5, 10, 11].map(|level| {
            counters.levels = vec![(Memory::Native, 0), (Memory::Mapped, level)];
            counters.has_set_a_high()
        });
        assert_eq!(highs, [true, false, false, false, true]);
    }
}
