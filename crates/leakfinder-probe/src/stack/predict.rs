//! Predicts an allocation's path from the two sites before it and the depth of the stack.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::fold::Folded;
use super::path::Path;
use super::registers::{Registers, prefetch};
use super::site::{self, SiteId};
use super::walk::Walk;
use crate::os;
use crate::own::OwnMemory;
use crate::own::list::spread;

/// A transformer's iteration has some 5,000 different situations.
const SITUATIONS: usize = 1 << 14;

/// The cache lines of a path of some 30 frames.
const PATH_LINES: usize = 4;
const LINE_SIZE: usize = 64;

/// All threads share these, so that a new one has nothing to learn. A race only costs a walk.
static PREDICTIONS: [Prediction; SITUATIONS] = [const { Prediction::new() }; SITUATIONS];

thread_local! {
    /// The last two sites of this thread.
    static HISTORY: Cell<u64> = const { Cell::new(0) };
    /// The prediction that this thread used last.
    static PREVIOUS: Cell<Option<&'static Prediction>> = const { Cell::new(None) };
    /// The start and the end of this thread's stack, once a walk has asked for them.
    static STACK: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// What has happened in one situation.
#[repr(align(32))]
struct Prediction {
    /// The last two paths, the later one first.
    paths: [AtomicPtr<Path>; 2],
    /// The memory that the next allocation is likely to read. It is only ever prefetched.
    next_prediction: AtomicPtr<u8>,
    next_path: AtomicPtr<u8>,
}

impl Prediction {
    const fn new() -> Self {
        Self {
            paths: [const { AtomicPtr::new(ptr::null_mut()) }; 2],
            next_prediction: AtomicPtr::new(ptr::null_mut()),
            next_path: AtomicPtr::new(ptr::null_mut()),
        }
    }

    #[inline(always)]
    fn path(&self, rank: usize) -> Option<&'static Path> {
        // SAFETY: it is null, or was a `&'static Path`.
        unsafe { self.paths[rank].load(Acquire).as_ref() }
    }

    fn learn(&self, path: &'static Path) {
        self.paths[1].store(self.paths[0].load(Acquire), Release);
        self.paths[0].store(ptr::from_ref(path).cast_mut(), Release);
        let previous = PREVIOUS.get().unwrap_or(self);
        previous.lead_to(self, path);
        if self.next_path.load(Relaxed).is_null() {
            // Prefetching null would cost a walk of the page tables each time.
            self.lead_to(self, path);
        }
    }

    fn lead_to(&self, next: &Self, path: &Path) {
        self.next_prediction.store(ptr::from_ref(next).cast_mut().cast(), Relaxed);
        self.next_path.store(path.memory().cast_mut(), Relaxed);
    }

    /// A model's arithmetic empties the caches, and waiting for memory would be most of our cost.
    #[inline(always)]
    fn prefetch_next(&self) {
        prefetch(self.next_prediction.load(Relaxed));
        let path = self.next_path.load(Relaxed);
        for line in 0..PATH_LINES {
            prefetch(path.wrapping_add(line * LINE_SIZE));
        }
    }
}

/// The site of the calling function's caller.
#[inline(always)]
pub(crate) fn current_site() -> SiteId {
    let (registers, history, (start, end)) = (Registers::here(), HISTORY.get(), STACK.get());
    let depth = end.wrapping_sub(registers.stack_pointer);
    let prediction = &PREDICTIONS[spread(history ^ (depth as u64).rotate_right(14), SITUATIONS)];
    prediction.prefetch_next();
    let is_on_own_stack = depth < end - start;
    // SAFETY: the calling function is running, and a thread's stack is mapped from there to its end.
    let site = unsafe {
        match prediction.path(0) {
            Some(path) if is_on_own_stack && path.is_running(registers, end) => path.site,
            _ => {
                let Registers { instruction, stack_pointer, frame_pointer } = registers;
                after_wrong_prediction(prediction, instruction, stack_pointer, frame_pointer)
            }
        }
    };
    HISTORY.set(history << 32 | u64::from(site.0));
    PREVIOUS.set(Some(prediction));
    site
}

/// The registers come one by one, since a struct of three would be stored on the common path too.
///
/// # Safety
/// The function whose registers these are is still running on this thread.
#[cold]
#[inline(never)]
unsafe fn after_wrong_prediction(
    prediction: &Prediction,
    instruction: usize,
    stack_pointer: usize,
    frame_pointer: usize,
) -> SiteId {
    let registers = Registers { instruction, stack_pointer, frame_pointer };
    // Asking for the bounds, or for a frame's rule, may make the C library allocate.
    let _own = OwnMemory::enter();
    let bounds = os::stack_bounds().unwrap_or_default();
    STACK.set((bounds.start, bounds.end));
    let stack_end = bounds.contains(&registers.stack_pointer).then_some(bounds.end);

    if let Some((path, end)) = prediction.path(1).zip(stack_end)
        // SAFETY: a thread's stack is mapped from a running frame to its end.
        && unsafe { path.is_running(registers, end) }
    {
        return path.site;
    }
    // SAFETY: passed on to the caller.
    let Some((site, is_new)) = (unsafe { walk_to_site(registers, stack_end) }) else {
        return SiteId::UNKNOWN;
    };
    // Most sites of a program's start never come again, and need no path.
    if let Some(end) = stack_end.filter(|_| !is_new)
        // SAFETY: passed on to the caller.
        && let Some(path) = unsafe { Path::find_or_add(site, registers, end) }
    {
        prediction.learn(path);
    }
    site
}

/// # Safety
/// As for [`Walk::new`].
#[inline(never)]
unsafe fn walk_to_site(registers: Registers, stack_end: Option<usize>) -> Option<(SiteId, bool)> {
    // SAFETY: passed on to the caller.
    let (mut walk, mut folded) = (unsafe { Walk::new(registers, stack_end) }, Folded::new());
    folded.add_all(&mut walk);
    if walk.is_cut_short { None } else { site::find_or_add(folded.addresses()) }
}
