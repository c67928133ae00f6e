//! The level of one memory on all threads, and its highest moment.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64};

use leakfinder_recording::Memory;

use super::course::{Course, Recorder};
use crate::blocks::EPOCHS;
use crate::ledger::account::{PerSource, sources};
use crate::ledger::clock::CLOCK;
use crate::os::lock::Lock;
use crate::stack::SiteId;

/// A new high must beat the last by this share. The epochs then last until memory has grown a
/// millionfold, so a record's epoch is never mistaken for a later one.
const MARGIN_SHARE: i64 = 1024;

pub(super) static TRACKS: PerSource<Track> = PerSource::new(Track::new());
/// Whether a loop's peak is being watched. Before that, there are no highs.
pub(super) static IS_WATCHED: AtomicBool = AtomicBool::new(false);

/// The highest moment of a memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct High {
    /// The kind of memory.
    pub memory: Memory,
    /// All that was live, to within what threads had not added to the level yet.
    pub bytes: i64,
    /// The iteration and the step, once that has ended.
    pub ended: Option<(u64, usize)>,
    /// Whether the iteration has ended.
    pub is_past: bool,
}

/// Every free reads the epoch, so it has a cache line that the level's writers do not disturb.
#[repr(align(128))]
struct Epoch(AtomicU32);

/// Threads race for all but the level. The worst outcome is a high that is a moment early or late.
pub(super) struct Track {
    epoch: Epoch,
    level: AtomicI64,
    high: AtomicI64,
    highest_in_step: AtomicI64,
    /// The time of birth of the blocks that were born in the high's iteration.
    pub(super) clock_at_high: AtomicU64,
    latest_site_in_loop: AtomicU32,
    /// Whether the high is in the running step, and in the running iteration.
    is_high_in_step: AtomicBool,
    is_high_in_iteration: AtomicBool,
    course: Recorder,
    /// Taken only under `OwnMemory`.
    past: Lock<Past>,
}

/// What is known of a high once its step and its iteration have ended.
#[derive(Default)]
struct Past {
    ended: Option<(u64, usize)>,
    course: Course,
}

impl Default for Track {
    fn default() -> Self {
        Self::new()
    }
}

impl Track {
    const fn new() -> Self {
        Self {
            epoch: Epoch(AtomicU32::new(0)),
            level: AtomicI64::new(0),
            high: AtomicI64::new(0),
            highest_in_step: AtomicI64::new(0),
            clock_at_high: AtomicU64::new(0),
            latest_site_in_loop: AtomicU32::new(0),
            is_high_in_step: AtomicBool::new(false),
            is_high_in_iteration: AtomicBool::new(false),
            course: Recorder::new(),
            past: Lock::new(Past { ended: None, course: Course::EMPTY }),
        }
    }

    /// The tracks of the memories that have had any blocks.
    pub(super) fn all() -> impl Iterator<Item = (Memory, &'static Self)> {
        let with_peaks = sources().filter(|memory| memory.has_peak());
        with_peaks.filter_map(|memory| Some((memory, TRACKS.get(memory)?)))
    }

    #[inline(always)]
    pub(super) fn epoch(&self) -> u32 {
        self.epoch.0.load(Relaxed)
    }

    #[inline]
    pub(super) fn highest_level(&self) -> i64 {
        self.high.load(Relaxed)
    }

    /// Changes the level, and returns it. `site` is that of the block which has caused a rise.
    #[inline]
    pub(super) fn add(&self, bytes: i64, site: SiteId, is_in_loop: bool) -> i64 {
        let level = self.level.fetch_add(bytes, Relaxed) + bytes;
        if !IS_WATCHED.load(Relaxed) {
            return level;
        }
        if is_in_loop {
            self.course.add(level);
        }
        if bytes <= 0 {
            return level;
        }
        match is_in_loop {
            true => self.latest_site_in_loop.store(site.0, Relaxed),
            false => site.set_companion(SiteId(self.latest_site_in_loop.load(Relaxed))),
        }
        if level > self.highest_in_step.load(Relaxed) {
            self.highest_in_step.store(level, Relaxed);
        }
        let high = self.high.load(Relaxed);
        if level > high + high / MARGIN_SHARE {
            self.set_high(level);
            if !is_in_loop {
                self.course.add(level);
            }
        }
        level
    }

    fn set_high(&self, level: i64) {
        self.high.store(level, Relaxed);
        self.clock_at_high.store(CLOCK.load(Relaxed), Relaxed);
        self.epoch.0.store((self.epoch() + 1) % EPOCHS, Relaxed);
        self.is_high_in_step.store(true, Relaxed);
        self.is_high_in_iteration.store(true, Relaxed);
    }

    /// Makes this moment the high, however high an earlier one was.
    pub(super) fn begin(&self) {
        let level = self.level.load(Relaxed);
        self.set_high(level);
        self.highest_in_step.store(0, Relaxed);
        self.course.restart(level);
    }

    /// Returns the highest level to which the step has risen, or 0.
    #[inline]
    pub(super) fn step_ended(&self, iteration: u64, step: usize) -> i64 {
        self.course.end_step(step, self.level.load(Relaxed));
        if self.is_high_in_step.load(Relaxed) {
            self.is_high_in_step.store(false, Relaxed);
            self.past.lock().ended = Some((iteration, step));
        }
        self.latest_site_in_loop.store(SiteId::UNKNOWN.0, Relaxed);
        let highest = self.highest_in_step.load(Relaxed);
        self.highest_in_step.store(0, Relaxed);
        highest
    }

    #[inline]
    pub(super) fn iteration_ended(&self) {
        if self.is_high_in_iteration.load(Relaxed) && !self.is_high_in_step.load(Relaxed) {
            self.is_high_in_iteration.store(false, Relaxed);
            self.course.copy_to(&mut self.past.lock().course);
        }
        self.course.restart(self.level.load(Relaxed));
    }

    pub(super) fn high(&self, memory: Memory) -> High {
        High {
            memory,
            bytes: self.high.load(Relaxed),
            ended: self.past.lock().ended.filter(|_| !self.is_high_in_step.load(Relaxed)),
            is_past: !self.is_high_in_iteration.load(Relaxed),
        }
    }

    /// The level through the high's iteration, as far as that has run.
    pub(super) fn course_of_high(&self) -> Course {
        let mut course = self.past.lock().course.clone();
        if self.is_high_in_iteration.load(Relaxed) {
            self.course.copy_to(&mut course);
        }
        course
    }
}

/// # Safety
/// As for [`Lock::recover`].
pub(super) unsafe fn recover() {
    for (_, track) in Track::all() {
        // SAFETY: passed on to the caller.
        unsafe { track.past.recover(Past::default()) };
    }
}
