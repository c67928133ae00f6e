//! Predicts an allocation's path from the two sites before it and the depth of the stack.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::fold::Folded;
use super::path::Path;
use super::registers::Registers;
use super::site::{self, SiteId};
use super::walk::Walk;
use crate::os;
use crate::own::OwnMemory;
use crate::own::list::Buckets;
use crate::prefetch::prefetch;

/// A transformer's iteration has some 5,000 different situations. Any beyond these are walked.
const MAX_SITUATIONS: usize = 1 << 17;
/// The stack that a walk takes in a debug build, with a margin.
const STACK_NEEDED: usize = 8 * 1024;
/// Only one look-up in this many updates `next`. It is prime, so that few loops keep step with it.
const LINKED_ONE_IN: u32 = 7;
/// The cache lines of a path of some 30 frames.
const PATH_LINES: usize = 4;
const LINE_SIZE: usize = 64;

/// All threads share these, so that a new one has nothing to learn. A race only costs a walk.
static SITUATIONS: Buckets<Situation, 16384> = Buckets::new();
static SITUATIONS_MADE: AtomicUsize = AtomicUsize::new(0);
/// Stands for any situation that is not in the table. It has no path, and its key is never found.
static UNKNOWN: Situation = Situation::new(u64::MAX);

thread_local! {
    /// The last two sites of this thread.
    static HISTORY: Cell<u64> = const { Cell::new(0) };
    /// The situation of this thread's last allocation.
    static PREVIOUS: Cell<&'static Situation> = const { Cell::new(&UNKNOWN) };
    static LOOK_UPS: Cell<u32> = const { Cell::new(0) };
    /// The start and the end of this thread's stack, once a walk has asked for them.
    static STACK: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// What has happened after two sites, at one depth of the stack.
struct Situation {
    key: u64,
    /// The last two paths, the later one first.
    paths: [AtomicPtr<Path>; 2],
    /// A situation that has followed lately. That mostly spares a look in the table.
    next: AtomicPtr<Situation>,
    /// The memory of that one's path, which is only ever prefetched.
    next_path: AtomicPtr<u8>,
}

impl Situation {
    const fn new(key: u64) -> Self {
        Self {
            key,
            paths: [const { AtomicPtr::new(ptr::null_mut()) }; 2],
            next: AtomicPtr::new((&raw const UNKNOWN).cast_mut()),
            next_path: AtomicPtr::new((&raw const UNKNOWN).cast_mut().cast()),
        }
    }

    #[inline(always)]
    fn find(key: u64) -> &'static Self {
        let usual = PREVIOUS.get().next();
        if usual.key == key { usual } else { Self::look_up(key) }
    }

    #[inline(never)]
    fn look_up(key: u64) -> &'static Self {
        let Some(found) = SITUATIONS.of(key).iter().find(|known| known.key == key) else {
            return &UNKNOWN;
        };
        // Linking at each look would have threads fight over the situations that they share.
        LOOK_UPS.set(LOOK_UPS.get().wrapping_add(1));
        let previous = PREVIOUS.get();
        if LOOK_UPS.get().is_multiple_of(LINKED_ONE_IN)
            && !ptr::eq(previous, &raw const UNKNOWN)
            && let Some(path) = found.path(0)
        {
            previous.next.store(ptr::from_ref(found).cast_mut(), Release);
            previous.next_path.store(path.memory().cast_mut(), Relaxed);
        }
        found
    }

    fn add(key: u64) -> Option<&'static Self> {
        let has_room = SITUATIONS_MADE.fetch_add(1, Relaxed) < MAX_SITUATIONS;
        has_room.then(|| SITUATIONS.of(key).push(Self::new(key)))?
    }

    #[inline(always)]
    fn next(&self) -> &'static Self {
        // SAFETY: it was a `&'static Situation`.
        unsafe { &*self.next.load(Acquire) }
    }

    #[inline(always)]
    fn path(&self, rank: usize) -> Option<&'static Path> {
        // SAFETY: it is null, or was a `&'static Path`.
        unsafe { self.paths[rank].load(Acquire).as_ref() }
    }

    fn learn(&self, path: &'static Path) {
        self.paths[1].store(self.paths[0].load(Acquire), Release);
        self.paths[0].store(ptr::from_ref(path).cast_mut(), Release);
    }

    /// Starts to load the situation and the path that the next allocation is likely to need.
    #[inline(always)]
    fn prefetch_next(&self) {
        prefetch(self.next.load(Relaxed));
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
    let is_on_own_stack = depth < end - start;
    // The depth's low bits go where neither site's number reaches. A collision only costs a walk.
    let key = history ^ (depth as u64).rotate_right(14);
    let mut situation = Situation::find(key);
    situation.prefetch_next();
    // SAFETY: the calling function is running, and a thread's stack is mapped from there to its end.
    let site = unsafe {
        match situation.path(0) {
            Some(path) if is_on_own_stack && path.is_running(registers, end) => path.site,
            _ => {
                let Registers { instruction, stack_pointer, frame_pointer } = registers;
                let site;
                (site, situation) = after_wrong_prediction(
                    situation,
                    key,
                    instruction,
                    stack_pointer,
                    frame_pointer,
                );
                site
            }
        }
    };
    HISTORY.set(history << 32 | u64::from(site.0));
    PREVIOUS.set(situation);
    site
}

/// Returns the site, and the situation, which may be new.
///
/// The registers come one by one, since a struct of three would be stored on the common path too.
///
/// # Safety
/// The function whose registers these are is still running on this thread.
#[cold]
#[inline(never)]
unsafe fn after_wrong_prediction(
    situation: &'static Situation,
    key: u64,
    instruction: usize,
    stack_pointer: usize,
    frame_pointer: usize,
) -> (SiteId, &'static Situation) {
    let registers = Registers { instruction, stack_pointer, frame_pointer };
    // Asking for the bounds, or for a frame's rule, may make the C library allocate.
    let _own = OwnMemory::enter();
    let bounds = os::stack_bounds().unwrap_or_default();
    STACK.set((bounds.start, bounds.end));
    let stack_end = bounds.contains(&stack_pointer).then_some(bounds.end);

    if let Some((path, end)) = situation.path(1).zip(stack_end)
        // SAFETY: a thread's stack is mapped from a running frame to its end.
        && unsafe { path.is_running(registers, end) }
    {
        return (path.site, situation);
    }
    if stack_end.is_some() && stack_pointer - bounds.start < STACK_NEEDED {
        return (SiteId::UNKNOWN, situation);
    }
    // SAFETY: passed on to the caller.
    let Some((site, is_new)) = (unsafe { walk_to_site(registers, stack_end) }) else {
        return (SiteId::UNKNOWN, situation);
    };
    // Most sites of a program's start never come again, and need no path.
    if let Some(end) = stack_end.filter(|_| !is_new)
        // SAFETY: passed on to the caller.
        && let Some(path) = unsafe { Path::find_or_add(site, registers, end) }
        && let Some(known) = if situation.key == key { Some(situation) } else { Situation::add(key) }
    {
        known.learn(path);
        return (site, known);
    }
    (site, situation)
}

/// # Safety
/// As for [`Walk::new`].
#[inline(never)]
unsafe fn walk_to_site(registers: Registers, stack_end: Option<usize>) -> Option<(SiteId, bool)> {
    // SAFETY: passed on to the caller.
    let mut walk = unsafe { Walk::new(registers, stack_end) };
    let mut folded = Folded::EMPTY;
    folded.add_all(&mut walk);
    if walk.is_cut_short { None } else { site::find_or_add(folded.addresses()) }
}
