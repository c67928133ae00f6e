//! A stretch of iterations in which every allocation gets a stack.

use leakfinder_analysis::{Growth, Pace};
use leakfinder_probe::scan::Before;
use leakfinder_probe::{Capture, LiveBlock, StackId, traced_blocks};
use leakfinder_recording::{Recording, StepId};
use rustc_hash::FxHashMap;

use crate::handle;
use crate::session::Meter;

/// Steady growth is examined after so many iterations, and again each time that has doubled.
const FIRST_LOOK: u64 = 12;
/// Long enough for a channel to begin a new segment, or a young vector to regrow.
const STEADY_LIMIT: u64 = 48;
/// The longest that a window is drawn out to see a collection's items replaced.
const LATEST_FIRST_LOOK: u64 = 400;
/// Rare growth is examined after so many events, and given up after twice as many.
const EVENTS: u64 = 3;
/// The last blocks of a window are too young to count.
const SETTLING: u64 = 2;
/// About a second of capturing.
const MAX_ALLOCATIONS: u64 = 4_000_000;
const MAX_ITERATIONS: u64 = 100_000;

pub(super) struct Window {
    capture: Capture,
    pub(super) covers_all_threads: bool,
    pub(super) before: Before,
    first_iteration: u64,
    first_look: u64,
    /// The serial at which each iteration began, the running one included.
    starts: Vec<u64>,
    /// By step: the bytes from before the window that were freed in it.
    pub(super) released: Vec<u64>,
    released_so_far: u64,
    /// By stack: the first iteration at whose end it was seen with live blocks, and their bytes.
    pub(super) earlier: FxHashMap<StackId, (u32, u64)>,
    targets: Vec<Target>,
    /// The iterations and the events at the last look.
    examined: (u64, u64),
    censuses: u32,
}

/// An account whose keeper is sought.
struct Target {
    account: usize,
    /// `None` while its growth is only a hunch.
    pace: Option<Pace>,
    high: Option<i64>,
    /// The iterations at which it began to rise after a pause.
    events: Vec<u64>,
    rose_last: bool,
}

impl Window {
    /// Chains that take turns in a collection link only iterations that are a `turnover` apart.
    pub(super) fn open(recording: &Recording, meter: &Meter, turnover: u64) -> Self {
        let is_alone = !recording.run.this_thread_only && handle::population().0 == 1;
        let capture =
            if is_alone { Capture::on_all_threads() } else { Capture::on_thread_of(&meter.ledger) };
        Self {
            starts: vec![Capture::serial()],
            capture,
            covers_all_threads: is_alone,
            before: Before::of(&traced_blocks()),
            first_iteration: recording.sampled_iterations(),
            first_look: (2 * turnover).clamp(FIRST_LOOK, LATEST_FIRST_LOOK),
            released: Vec::new(),
            released_so_far: meter.ledger.released(),
            earlier: FxHashMap::default(),
            targets: Vec::new(),
            examined: (0, 0),
            censuses: 0,
        }
    }

    pub(super) fn close(self, witnesses: &[LiveBlock]) {
        self.capture.finish(witnesses);
    }

    /// Replaces the confirmed targets. Those that stay keep their events.
    pub(super) fn aim_at(&mut self, growing: &[Growth]) {
        let pace = |account| growing.iter().find(|g| g.account == account).map(|g| g.trend.pace);
        self.follow(&growing.iter().map(|growth| growth.account).collect::<Vec<_>>());
        self.targets.retain(|target| target.pace.is_none() || pace(target.account).is_some());
        self.targets.iter_mut().for_each(|target| target.pace = pace(target.account));
    }

    pub(super) fn follow(&mut self, accounts: &[usize]) {
        for &account in accounts {
            if self.targets.iter().all(|target| target.account != account) {
                self.targets.push(Target {
                    account,
                    pace: None,
                    high: None,
                    events: Vec::new(),
                    rose_last: false,
                });
            }
        }
    }

    pub(super) fn is_hunch(&self) -> bool {
        !self.targets.is_empty() && self.targets.iter().all(|target| target.pace.is_none())
    }

    pub(super) fn first_iteration(&self) -> u64 {
        self.first_iteration
    }

    pub(super) fn iterations(&self) -> u64 {
        self.starts.len() as u64 - 1
    }

    /// The longest wait for the next rise of any target.
    pub(super) fn gap(&self) -> u64 {
        self.targets.iter().filter_map(Target::rare_gap).max().unwrap_or(1)
    }

    /// The iteration of the window in which a block was born.
    pub(super) fn iteration_of(&self, block: &LiveBlock) -> Option<u32> {
        self.starts.partition_point(|&start| start <= block.serial).checked_sub(1).map(|i| i as u32)
    }

    pub(super) fn step_ended(&mut self, meter: &Meter, step: StepId) {
        if self.released.len() <= step {
            self.released.resize(step + 1, 0);
        }
        let released = meter.ledger.released();
        self.released[step] += released - std::mem::replace(&mut self.released_so_far, released);
    }

    pub(super) fn iteration_ended(&mut self, recording: &Recording) {
        let iteration = self.iterations();
        self.starts.push(Capture::serial());
        let mut has_event = iteration == 0;
        for target in &mut self.targets {
            let levels =
                recording.samples.iter().rev().take(2).map(|sample| sample.level(target.account));
            let mut levels = levels.map(|level| level.map_or(0, |level| level.last));
            let (now, before) = (levels.next().unwrap_or(0), levels.next().unwrap_or(0));
            let high = target.high.get_or_insert(before);
            let rose = now > *high;
            *high = now.max(*high);
            if rose && !target.rose_last {
                target.events.push(iteration);
                has_event = true;
            }
            target.rose_last = rose;
        }
        if has_event && self.censuses < 4 {
            self.censuses += 1;
            self.remember_sizes(iteration as u32);
        }
    }

    /// A buffer that is replaced by a larger one leaves no pile behind, only this to compare with.
    fn remember_sizes(&mut self, iteration: u32) {
        let mut live: FxHashMap<StackId, u64> = FxHashMap::default();
        for block in traced_blocks().iter().filter(|block| block.serial >= self.starts[0]) {
            block
                .stack
                .into_iter()
                .for_each(|stack| *live.entry(stack).or_default() += block.size as u64);
        }
        for (stack, bytes) in live {
            self.earlier.entry(stack).or_insert((iteration, bytes));
        }
    }

    /// The settled events of the rare target that has had the most.
    fn events(&self) -> u64 {
        let settled = |target: &Target| {
            target.events.iter().filter(|&&at| at + SETTLING < self.iterations()).count()
        };
        self.targets.iter().filter(|target| target.is_rare()).map(settled).max().unwrap_or(0) as u64
    }

    pub(super) fn mark_examined(&mut self) {
        self.examined = (self.iterations(), self.events());
    }

    fn has_steady_target(&self) -> bool {
        self.targets.iter().any(|target| !target.is_rare())
    }

    /// Whether it is time for a scan.
    pub(super) fn is_ripe(&self) -> bool {
        let (iterations, events) = self.examined;
        let steady =
            self.has_steady_target() && self.iterations() >= (2 * iterations).max(self.first_look);
        steady || (self.events() > events && self.events() >= EVENTS)
    }

    /// Whether a scan now could show more than the last one did.
    pub(super) fn has_news(&self) -> bool {
        let (iterations, events) = self.examined;
        let steady =
            self.has_steady_target() && self.iterations() >= (iterations * 3 / 2).max(SETTLING + 2);
        steady || (self.events() > events && self.events() >= 2)
    }

    pub(super) fn is_spent(&self) -> bool {
        let waits = |target: &Target| match (target.pace, target.rare_gap()) {
            // The two rises that gave the hunch lie within the run so far.
            (None, _) => {
                self.iterations() - target.events.last().unwrap_or(&0)
                    < self.first_iteration.min(400)
            }
            (_, Some(gap)) => self.iterations() < 8 * gap,
            (_, None) => self.iterations() < STEADY_LIMIT.max(self.first_look),
        };
        let captured = Capture::serial() - self.starts[0];
        !self.targets.iter().any(waits)
            || (self.examined.1 >= 2 * EVENTS && self.iterations() >= STEADY_LIMIT)
            || (captured > MAX_ALLOCATIONS && self.iterations() >= FIRST_LOOK)
            || self.iterations() >= MAX_ITERATIONS
            || Capture::is_full()
    }
}

impl Target {
    fn rare_gap(&self) -> Option<u64> {
        match self.pace? {
            Pace::Every(gap) if !Pace::Every(gap).is_steady() => Some(gap),
            _ => None,
        }
    }

    fn is_rare(&self) -> bool {
        self.pace.is_none() || self.rare_gap().is_some()
    }
}
