//! How much of a buffer has never been written.
//!
//! A vector's size says little: it doubles, and then stands still for as long as it has lived. So
//! marks are left in the room that it gains, and the first one that is intact shows how far it is filled.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::blocks::LiveBlock;
use crate::os;
use crate::os::lock::Lock;
use crate::own::OwnMemory;

/// Smaller buffers cannot grow by enough to matter.
const SMALLEST: usize = 4096;
const MARKS: usize = 16;
/// It is no address, so that no scan takes it for one.
const MARK: [u8; 8] = *b"\xfdunused\xfe";
/// If more buffers than this are marked in one iteration, the earlier ones count as full.
const MAX_LATEST: usize = 1024;

static LATEST: Lock<VecDeque<Marked>> = Lock::new(VecDeque::new());
static EVER_MARKED: AtomicU64 = AtomicU64::new(0);

/// A regrown buffer with marks in its new room.
#[derive(Clone, Debug)]
pub struct Marked {
    /// The buffer.
    pub block: LiveBlock,
    /// The offsets from the first intact mark to the end.
    room: Range<usize>,
    stride: usize,
}

impl Marked {
    /// The buffers that were marked after the first `seen`, which it then brings up to date.
    #[inline]
    pub fn since(seen: &mut u64) -> Vec<Self> {
        if EVER_MARKED.load(Relaxed) == *seen {
            return Vec::new();
        }
        let latest = LATEST.lock();
        let new = EVER_MARKED.load(Relaxed) - std::mem::replace(seen, EVER_MARKED.load(Relaxed));
        latest.range(latest.len().saturating_sub(new as usize)..).cloned().collect()
    }

    /// The bytes from the first intact mark on, as of the last [`look`](Self::look).
    pub fn spare(&self) -> usize {
        self.room.len()
    }

    /// Moves on past the marks that have been overwritten, or cannot be read.
    pub fn look(&mut self) {
        let is_intact = |offset| {
            let mut bytes = [0; MARK.len()];
            os::copy_from(self.block.address.get() + offset, &mut bytes).is_ok() && bytes == MARK
        };
        let intact = places(&self.room, self.stride).find(|&offset| is_intact(offset));
        self.room.start = intact.unwrap_or(self.room.end);
    }
}

fn places(room: &Range<usize>, stride: usize) -> impl Iterator<Item = usize> + use<> {
    (room.start..room.end - MARK.len()).step_by(stride)
}

/// Marks a block from offset `filled` on.
///
/// # Safety
/// `start` is where `block` lies, and nobody relies on its bytes from `filled` on.
pub(crate) unsafe fn mark(start: *mut u8, block: &LiveBlock, filled: usize) {
    let room = filled.next_multiple_of(MARK.len())..block.size;
    if room.len() < SMALLEST / 2 {
        return;
    }
    let _own = OwnMemory::enter();
    let (mut latest, stride) = (LATEST.lock(), (room.len() / MARKS).next_multiple_of(MARK.len()));
    if latest.len() == MAX_LATEST {
        latest.pop_front();
    }
    if latest.try_reserve(1).is_ok() {
        // SAFETY: each mark lies within the room.
        places(&room, stride).for_each(|at| unsafe { start.add(at).cast::<[u8; 8]>().write(MARK) });
        latest.push_back(Marked { block: *block, room, stride });
        EVER_MARKED.fetch_add(1, Relaxed);
    }
}

/// The bytes of a block whose pages are in memory. Those of a large one come in as it is written.
pub fn resident_bytes(block: &LiveBlock) -> usize {
    let start = block.address.get();
    os::resident_parts(start..start + block.size)
        .map(|part| part.len())
        .sum::<usize>()
        .min(block.size)
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    unsafe { LATEST.recover(VecDeque::new()) };
}
