//! The followed blocks of one memory, its level, and its highest moment.

use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::{Flow, Memory};
use rustc_hash::FxHashMap;

use super::course::Course;
use crate::account::{Account, Entry};
use crate::large;
use crate::registry::Address;
use crate::slot::{self, HOMELESS, Slot};
use crate::stack::StackId;
use crate::tag::Tag;

/// Filling a block of this size takes a thousand times as long as following it.
pub(super) const HUGE: usize = 4 << 20;
/// A high is explained if no more than one part in so many was not followed.
const UNEXPLAINED: i64 = 32;
/// Levels that differ by less than one part in so many are alike, and the better explained is kept.
const ALIKE: i64 = 128;
/// Other threads' shares of the level are read again whenever it has risen by one part in so many.
const STALE: i64 = 256;
const MAX_SMALL_BLOCKS: usize = 200_000;
const MAX_BLOCKS: usize = 400_000;

/// A block that is followed.
#[derive(Clone, Copy)]
pub struct PeakBlock {
    /// Its size in bytes.
    pub size: usize,
    /// Where it was allocated.
    pub stack: Option<StackId>,
    /// For a block of another thread: where the loop's thread had last allocated.
    pub beside: Option<StackId>,
    pub(crate) tag: Tag,
    born: u64,
    /// Its account when it died. A dead block's tag may lead elsewhere.
    last_account: Option<&'static Account>,
}

impl PeakBlock {
    pub(super) fn new(size: usize, stack: Option<StackId>, tag: Tag, born: u64) -> Self {
        Self { size, stack, beside: None, tag, born, last_account: None }
    }

    pub(crate) fn account(&self) -> Option<&'static Account> {
        self.last_account.or_else(|| Entry::at(self.tag.entry())?.account())
    }
}

/// The highest moment of a memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct High {
    /// The kind of memory.
    pub memory: Memory,
    /// All that was live.
    pub bytes: i64,
    /// At most so much of that is older than the watch.
    pub older: i64,
    /// The iteration and the step, once that has ended.
    pub ended: Option<(u64, usize)>,
    /// Whether the iteration has.
    pub is_past: bool,
    followed: i64,
    event: u64,
}

pub(super) struct Track {
    pub(super) memory: Memory,
    pub(super) high: High,
    live: FxHashMap<Address, PeakBlock>,
    followed: i64,
    /// The blocks of the high that have died since.
    dead: Vec<PeakBlock>,
    /// The sum of what the threads have published.
    level: i64,
    /// The highest level: ever, when all threads were last read, and in the running step.
    highest: i64,
    highest_when_read: i64,
    highest_in_step: i64,
    step_began: u64,
    latest_in_loop: Option<StackId>,
    course: Course,
    course_of_high: Course,
}

impl Track {
    pub(super) fn new(memory: Memory) -> Self {
        let mut track = Self {
            memory,
            high: High {
                memory,
                bytes: 0,
                older: 0,
                ended: None,
                is_past: false,
                followed: 0,
                event: 0,
            },
            live: FxHashMap::default(),
            followed: 0,
            dead: Vec::new(),
            level: 0,
            highest: 0,
            highest_when_read: 0,
            highest_in_step: 0,
            step_began: 0,
            latest_in_loop: None,
            course: Course::default(),
            course_of_high: Course::default(),
        };
        track.read_all_threads();
        track
    }

    pub(super) fn note_what_is_older(&mut self) {
        self.high.older = self.level;
    }

    pub(super) fn begin(&mut self) {
        (self.highest, self.highest_in_step) = (0, 0);
        self.read_all_threads();
        self.step_began = self.live.values().map(|block| block.born).max().unwrap_or(0);
        self.high.older = self.high.older.min(self.level - self.followed);
        self.set_high(self.level, self.followed, self.step_began);
        for running in Slot::all().filter_map(|slot| slot.running.get(self.memory)) {
            [&running.record, &running.earlier_record]
                .into_iter()
                .for_each(|record| record.store(running.net(), Relaxed));
        }
        self.course.clear();
        self.course.add(self.level);
    }

    fn read_all_threads(&mut self) {
        self.level = HOMELESS.get(self.memory).map_or(0, |net| net.load(Relaxed));
        for running in Slot::all().filter_map(|slot| slot.running.get(self.memory)) {
            let net = running.net();
            running.published.store(net, Relaxed);
            self.level += net;
        }
        self.highest_when_read = self.highest.max(self.level);
    }

    /// Reading the others each time would take their counters out of their caches.
    fn read_this_thread(&mut self) {
        if let Some(running) = slot::home().and_then(|slot| slot.running.get(self.memory)) {
            let net = running.net();
            self.level += net - running.published.load(Relaxed);
            running.published.store(net, Relaxed);
        }
        if self.level > self.highest_when_read + self.highest_when_read / STALE {
            self.read_all_threads();
        }
    }

    /// The level that is a new high, however little of it is explained.
    pub(super) fn next_high(&self) -> i64 {
        self.high.bytes + self.high.bytes / ALIKE + 1
    }

    fn set_high(&mut self, bytes: i64, followed: i64, event: u64) {
        self.high = High { bytes, followed, event, ended: None, is_past: false, ..self.high };
        self.highest = self.highest.max(bytes);
        self.dead.clear();
    }

    /// Returns whether there was room to follow it.
    pub(super) fn born(&mut self, address: Address, mut block: PeakBlock) -> bool {
        match block.tag.is_in_loop() {
            true => self.latest_in_loop = block.stack,
            false => block.beside = self.latest_in_loop,
        }
        let most = if block.size < large::SIZE { MAX_SMALL_BLOCKS } else { MAX_BLOCKS };
        let has_room = self.live.len() < most && self.live.try_reserve(1).is_ok();
        if has_room {
            let replaced = self.live.insert(address, block).map_or(0, |old| old.size);
            self.followed += block.size as i64 - replaced as i64;
        }
        if block.size < HUGE {
            self.read_this_thread()
        } else {
            self.read_all_threads()
        }
        self.course.add(self.level);
        self.highest_in_step = self.highest_in_step.max(self.level);
        self.highest = self.highest.max(self.level);
        let is_alike = self.level >= self.highest - self.highest / ALIKE;
        if self.level >= self.next_high() || (is_alike && self.followed > self.high.followed) {
            self.set_high(self.level, self.followed, block.born);
        }
        has_room
    }

    /// Returns whether it was followed.
    pub(super) fn dying(&mut self, address: Address) -> bool {
        let Some(block) = self.live.remove(&address) else { return false };
        self.followed -= block.size as i64;
        if block.born <= self.high.event && self.dead.try_reserve(1).is_ok() {
            self.dead.push(PeakBlock { last_account: block.account(), ..block });
        }
        self.read_this_thread();
        // The free is about to be counted, and this thread may never publish again.
        if let Some(running) = slot::home().and_then(|slot| slot.running.get(self.memory)) {
            running.published.store(running.published.load(Relaxed) - block.size as i64, Relaxed);
        }
        self.level -= block.size as i64;
        self.course.add(self.level);
        true
    }

    pub(super) fn step_ended(&mut self, flow: &Flow, iteration: u64, event: u64) -> (i64, bool) {
        self.read_this_thread();
        if flow.peak >= Some(self.next_high()) {
            self.take_unseen_high();
        }
        let High { bytes, followed, older, ended, .. } = self.high;
        let is_unexplained = ended.is_none() && bytes - older - followed > bytes / UNEXPLAINED;
        self.course.add(self.level);
        self.course.end_step(flow.step);
        self.high.ended.get_or_insert((iteration, flow.step));
        (self.step_began, self.latest_in_loop) = (event, None);
        (std::mem::take(&mut self.highest_in_step), is_unexplained)
    }

    /// Blocks that are not followed may have made a high in the step that is ending. Only the blocks that have been
    /// live all through that step are known to be a part of it.
    #[cold]
    fn take_unseen_high(&mut self) {
        self.read_all_threads();
        let running = slot::home().and_then(|slot| slot.running.get(self.memory));
        let fallen = running.map_or(0, |r| r.peak.load(Relaxed) - r.survivors.get().bytes);
        if self.level + fallen >= self.next_high() {
            self.set_high(self.level + fallen, self.followed, self.step_began);
            self.course.add(self.high.bytes);
        }
    }

    pub(super) fn iteration_ended(&mut self) {
        for running in Slot::all().filter_map(|slot| slot.running.get(self.memory)) {
            running.earlier_record.store(running.record.load(Relaxed), Relaxed);
        }
        if self.high.ended.is_some() && !std::mem::replace(&mut self.high.is_past, true) {
            std::mem::swap(&mut self.course, &mut self.course_of_high);
        }
        self.course.clear();
        self.course.add(self.level);
    }

    pub(super) fn read(&self, each: impl FnMut(&PeakBlock)) -> (High, Course) {
        let live = self.live.values().filter(|block| block.born <= self.high.event);
        live.chain(&self.dead).for_each(each);
        (self.high, if self.high.is_past { &self.course_of_high } else { &self.course }.clone())
    }
}
