//! Predicts an allocation's path from the two sites before it and the depth of the stack.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::fold::Folded;
use super::path::Path;
use super::registers::Registers;
use super::site::{self, SiteId};
use super::walk::Walk;
use crate::os;
use crate::own::OwnMemory;
use crate::own::list::spread;

/// A transformer's iteration has some 5,000 different situations.
const SITUATIONS: usize = 1 << 14;

/// All threads share these, so that a new one has nothing to learn. A race only costs a walk.
static PREDICTIONS: [Prediction; SITUATIONS] =
    [const { Prediction([const { AtomicPtr::new(ptr::null_mut()) }; 2]) }; SITUATIONS];

thread_local! {
    /// The last two sites of this thread.
    static HISTORY: Cell<u64> = const { Cell::new(0) };
    /// The start and the end of this thread's stack, once a walk has asked for them.
    static STACK: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// The last two paths that came in one situation, the later one first.
#[repr(align(16))]
struct Prediction([AtomicPtr<Path>; 2]);

impl Prediction {
    #[inline(always)]
    fn path(&self, rank: usize) -> Option<&'static Path> {
        // SAFETY: it is null, or was a `&'static Path`.
        unsafe { self.0[rank].load(Acquire).as_ref() }
    }

    fn learn(&self, path: &'static Path) {
        self.0[1].store(self.0[0].load(Acquire), Release);
        self.0[0].store(ptr::from_ref(path).cast_mut(), Release);
    }
}

/// The site of the calling function's caller.
#[inline(always)]
pub(crate) fn current_site() -> SiteId {
    let (registers, history, (start, end)) = (Registers::here(), HISTORY.get(), STACK.get());
    let depth = end.wrapping_sub(registers.stack_pointer);
    let prediction = &PREDICTIONS[spread(history ^ (depth as u64).rotate_right(14), SITUATIONS)];
    let is_on_own_stack = depth < end - start;
    // SAFETY: the calling function is running, and a thread's stack is mapped from there to its end.
    let site = unsafe {
        match prediction.path(0) {
            Some(path) if is_on_own_stack && path.is_running(registers, end) => path.site,
            _ => after_wrong_prediction(prediction, registers),
        }
    };
    HISTORY.set(history << 32 | u64::from(site.0));
    site
}

/// # Safety
/// The function whose `registers` these are is still running on this thread.
#[cold]
#[inline(never)]
unsafe fn after_wrong_prediction(prediction: &Prediction, registers: Registers) -> SiteId {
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
