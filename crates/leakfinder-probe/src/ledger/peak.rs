//! Knows which blocks were live at the highest moment of each memory, on all threads.
//!
//! Each new high begins an *epoch*, and copies nothing. A record has the epoch of its birth, so the
//! blocks of the high are those of an earlier epoch: the live ones, and those that have
//! [`departed`] since.

mod course;
mod departed;
mod track;
mod watch;

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Memory;

pub use self::course::Course;
pub(crate) use self::departed::{Shape, note_shape};
pub use self::track::High;
use self::track::{IS_WATCHED, TRACKS};
pub use self::watch::{PeakPart, PeakWatch};
use crate::blocks::Record;
use crate::stack::SiteId;

/// A thread adds to the heap's level when it is this share of it out of step. Adding each block
/// would have all threads fight over one counter.
const DRIFT_SHARE: i64 = 1024;
/// Well below the high it may wait longer: for this share of the distance to it.
const HEADROOM_SHARE: i64 = 16;
const LEAST_DRIFT: i64 = 256;
const MOST_DRIFT: i64 = 64 * 1024;

thread_local! {
    /// The bytes by which this thread has changed the heap since it last added to the level.
    static DRIFT: Cell<i64> = const { Cell::new(0) };
    static ALLOWED_DRIFT: Cell<i64> = const { Cell::new(0) };
}

/// The epoch for a new block's record.
#[inline(always)]
pub(crate) fn epoch(memory: Memory) -> u32 {
    TRACKS.get(memory).map_or(0, |track| track.epoch())
}

/// Whether a block that was born in `birth_epoch` is a part of a high that is being watched.
pub(crate) fn is_part(memory: Memory, birth_epoch: u32) -> bool {
    IS_WATCHED.load(Relaxed) && birth_epoch != epoch(memory)
}

/// Counts a block that has just got its record.
#[inline(always)]
pub(crate) fn born(memory: Memory, record: &Record) {
    let bytes = record.size as i64;
    if memory != Memory::Heap {
        return add_to_level(memory, bytes, record.site, record.tag.is_in_loop());
    }
    DRIFT.set(DRIFT.get() + bytes);
    if DRIFT.get() > ALLOWED_DRIFT.get() {
        publish(record.site, record.tag.is_in_loop());
    }
}

/// Counts a block that is being freed. It must come before the block is taken out of its account.
#[inline(always)]
pub(crate) fn dying(memory: Memory, record: &Record) {
    let bytes = record.size as i64;
    if record.epoch != epoch(memory) {
        departed::add(memory, *record);
    }
    if memory != Memory::Heap {
        return add_to_level(memory, -bytes, SiteId::UNKNOWN, record.tag.is_in_loop());
    }
    DRIFT.set(DRIFT.get() - bytes);
    if DRIFT.get() < -ALLOWED_DRIFT.get() {
        publish(SiteId::UNKNOWN, record.tag.is_in_loop());
    }
}

#[inline(never)]
fn publish(site: SiteId, is_in_loop: bool) {
    let level = TRACKS.heap.add(DRIFT.replace(0), site, is_in_loop);
    let headroom = TRACKS.heap.highest_level() - level;
    let allowed = (level / DRIFT_SHARE).max(headroom / HEADROOM_SHARE);
    ALLOWED_DRIFT.set(allowed.clamp(LEAST_DRIFT, MOST_DRIFT));
}

fn add_to_level(memory: Memory, bytes: i64, site: SiteId, is_in_loop: bool) {
    if let Some(track) = memory.has_peak().then(|| TRACKS.get_or_make(memory)).flatten() {
        track.add(bytes, site, is_in_loop);
    }
}

/// Hands in what this thread has not told yet, because it may be about to end.
pub(crate) fn leave_thread() {
    publish(SiteId::UNKNOWN, false);
    departed::give_up_log();
}

/// Ends the watch that a forked child has inherited.
///
/// # Safety
/// As for [`Lock::recover`](crate::os::lock::Lock::recover).
pub(crate) unsafe fn recover() {
    IS_WATCHED.store(false, Relaxed);
    // SAFETY: passed on to the caller.
    unsafe {
        track::recover();
        departed::recover();
    }
}
