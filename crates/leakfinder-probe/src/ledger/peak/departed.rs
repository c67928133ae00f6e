//! The blocks that were live at the high and have been freed since.
//!
//! A loop that leaks sets a new high in every iteration, which makes these worthless again. So a
//! thread only writes them to a log of its own, and adds them to the shared sums when that is full.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use leakfinder_recording::{DType, Memory};
use rustc_hash::FxHashMap;

use super::track::{IS_WATCHED, TRACKS};
use crate::blocks::tag::Tag;
use crate::blocks::{Record, large};
use crate::candle::MAX_RANK;
use crate::ledger::account::{Account, Entry};
use crate::ledger::slot;
use crate::os::lock::Lock;
use crate::own::list::List;
use crate::own::{OwnMemory, bump};
use crate::stack::SiteId;

/// It holds the high of a small model, and takes 24 KiB when it is full.
const LOG_LEN: usize = 1024;

/// The time of birth of the first iteration's blocks.
pub(super) static LOOP_START: AtomicU64 = AtomicU64::new(0);
static LOGS: List<Log> = List::new();
/// By memory: an epoch, and what has departed in it. Taken only under [`OwnMemory`].
static SUMS: Lock<Vec<(Memory, u32, Sums)>> = Lock::new(Vec::new());

thread_local! {
    static LOG: Cell<Option<&'static Log>> = const { Cell::new(None) };
}

/// Blocks that came about in one way. A dead block's tag may soon lead elsewhere, so this has the
/// account itself.
#[derive(Clone, Copy)]
pub(super) struct PartKey {
    pub(super) site: SiteId,
    pub(super) account: &'static Account,
    /// A time of birth, rounded to one of three: 0 before the loop, the high's own iteration, or
    /// the one before it, which stands for all earlier ones.
    pub(super) birth: u64,
}

/// The size of some blocks.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sum {
    pub(super) bytes: u64,
    pub(super) blocks: u64,
    pub(super) largest: u64,
    /// How many of them have that size.
    pub(super) of_largest: u64,
}

/// A tensor that has departed. It has no list of its own, since it is made inside the allocator.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// The bytes of its storage.
    pub(crate) size: usize,
    pub(crate) dimensions: [usize; MAX_RANK],
    pub(crate) rank: usize,
    pub(crate) dtype: DType,
    pub(crate) has_graph: Option<bool>,
}

#[derive(Clone, Default)]
pub(super) struct Sums {
    parts: FxHashMap<(SiteId, usize, u64), (PartKey, Sum)>,
    /// The largest tensor of each site.
    pub(super) shapes: FxHashMap<SiteId, Shape>,
}

/// Only its thread writes to it. A reader that races with a new epoch is reading a stale high anyway.
struct Log {
    is_taken: AtomicBool,
    epoch: AtomicU32,
    len: AtomicUsize,
    entries: &'static [LogEntry; LOG_LEN],
}

struct LogEntry {
    account: AtomicPtr<Account>,
    birth: AtomicU64,
    site: AtomicU32,
    size: AtomicU32,
}

impl PartKey {
    #[inline]
    pub(super) fn of(site: SiteId, tag: Tag, clock_at_high: u64) -> Option<Self> {
        let entry = Entry::at(tag.entry())?;
        let birth = match tag.birth().max(entry.since.load(Relaxed)) {
            birth if birth < LOOP_START.load(Relaxed) => 0,
            birth if birth < clock_at_high => clock_at_high - 1,
            _ => clock_at_high,
        };
        Some(Self { site, account: entry.account()?, birth })
    }
}

impl Sum {
    pub(super) fn of_block(size: usize) -> Self {
        Self { bytes: size as u64, blocks: 1, largest: size as u64, of_largest: 1 }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.blocks += other.blocks;
        if other.largest > self.largest {
            (self.largest, self.of_largest) = (other.largest, 0);
        }
        if other.largest == self.largest {
            self.of_largest += other.of_largest;
        }
    }
}

impl Sums {
    /// If memory is out, the blocks are left out.
    pub(super) fn add(&mut self, kind: PartKey, sum: Sum) {
        if self.parts.try_reserve(1).is_ok() {
            let key = (kind.site, ptr::from_ref(kind.account).addr(), kind.birth);
            self.parts.entry(key).or_insert((kind, Sum::default())).1.add(sum);
        }
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = (PartKey, Sum)> {
        self.parts.values().copied()
    }
}

impl Log {
    #[cold]
    fn claim() -> Option<&'static Self> {
        // A thread without a slot is ending, and would never give the log up.
        slot::home()?;
        let vacant = LOGS.iter().find(|log| !log.is_taken.swap(true, Acquire));
        LOG.set(vacant.or_else(|| {
            let entries = bump::zeroed(size_of::<[LogEntry; LOG_LEN]>())?;
            // SAFETY: the bytes are new, aligned and never freed. All zeroes is a valid entry.
            let entries = unsafe { entries.cast().as_ref() };
            let (epoch, len) = Default::default();
            LOGS.push(Self { is_taken: AtomicBool::new(true), epoch, len, entries })
        }));
        LOG.get()
    }

    #[inline]
    fn push(&self, epoch: u32, kind: PartKey, size: usize) {
        let mut len = if self.epoch.load(Relaxed) == epoch { self.len.load(Relaxed) } else { 0 };
        if len == LOG_LEN {
            self.flush(epoch);
            len = 0;
        }
        let entry = &self.entries[len];
        entry.account.store(ptr::from_ref(kind.account).cast_mut(), Relaxed);
        entry.birth.store(kind.birth, Relaxed);
        entry.site.store(kind.site.0, Relaxed);
        entry.size.store(size as u32, Relaxed);
        self.len.store(len + 1, Release);
        self.epoch.store(epoch, Release);
    }

    #[cold]
    fn flush(&self, epoch: u32) {
        with_sums(Memory::Heap, epoch, |sums| {
            self.add_to(sums, epoch);
            self.len.store(0, Release);
        });
    }

    fn add_to(&self, sums: &mut Sums, epoch: u32) {
        let len = if self.epoch.load(Acquire) == epoch { self.len.load(Acquire) } else { 0 };
        for entry in &self.entries[..len] {
            // SAFETY: it is null, or was a `&'static Account`.
            if let Some(account) = unsafe { entry.account.load(Relaxed).as_ref() } {
                let (site, birth) = (SiteId(entry.site.load(Relaxed)), entry.birth.load(Relaxed));
                sums.add(
                    PartKey { site, account, birth },
                    Sum::of_block(entry.size.load(Relaxed) as usize),
                );
            }
        }
    }
}

fn with_sums(memory: Memory, epoch: u32, action: impl FnOnce(&mut Sums)) {
    let (_own, mut all) = (OwnMemory::enter(), SUMS.lock());
    if all.iter().all(|known| known.0 != memory) && all.try_reserve(1).is_ok() {
        all.push((memory, epoch, Sums::default()));
    }
    if let Some((_, known_epoch, sums)) = all.iter_mut().find(|known| known.0 == memory) {
        if *known_epoch != epoch {
            // A new high may have come while the caller waited, and these may be its sums.
            if TRACKS.get(memory).is_some_and(|track| track.epoch() != epoch) {
                return;
            }
            *known_epoch = epoch;
            sums.parts.clear();
            sums.shapes.clear();
        }
        action(sums);
    }
}

/// Takes note that a block of an earlier epoch is being freed.
#[inline(never)]
pub(super) fn add(memory: Memory, record: Record) {
    let Some(track) = TRACKS.get(memory).filter(|_| IS_WATCHED.load(Relaxed)) else { return };
    let Some(kind) = PartKey::of(record.site, record.tag, track.clock_at_high.load(Relaxed)) else {
        return;
    };
    let is_small = memory == Memory::Heap && record.size < large::SIZE;
    match is_small.then(|| LOG.get().or_else(Log::claim)).flatten() {
        Some(log) => log.push(track.epoch(), kind, record.size),
        None => with_sums(memory, track.epoch(), |sums| sums.add(kind, Sum::of_block(record.size))),
    }
}

/// Keeps the shape of a tensor that has departed in `epoch`, if it is its site's largest.
pub(crate) fn note_shape(memory: Memory, epoch: u32, site: SiteId, shape: Shape) {
    with_sums(memory, epoch, |sums| {
        if sums.shapes.try_reserve(1).is_ok() {
            let known = sums.shapes.entry(site).or_insert(shape);
            if (shape.size, shape.has_graph) > (known.size, known.has_graph) {
                *known = shape;
            }
        }
    });
}

/// All that has departed in an epoch.
pub(super) fn sums(memory: Memory, epoch: u32) -> Sums {
    let mut all = Sums::default();
    with_sums(memory, epoch, |sums| {
        for &(kind, sum) in sums.parts.values() {
            all.add(kind, sum);
        }
        if all.shapes.try_reserve(sums.shapes.len()).is_ok() {
            all.shapes.extend(&sums.shapes);
        }
        for log in LOGS.iter().filter(|_| memory == Memory::Heap) {
            log.add_to(&mut all, epoch);
        }
    });
    all
}

/// Leaves this thread's log, with what is in it, to the next thread that needs one.
pub(super) fn give_up_log() {
    if let Some(log) = LOG.take() {
        log.is_taken.store(false, Release);
    }
}

/// # Safety
/// As for [`Lock::recover`].
pub(super) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    unsafe { SUMS.recover(Vec::new()) };
}
