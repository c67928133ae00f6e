//! Takes stacks cheaply, and keeps them as addresses.
//!
//! Unwinding costs microseconds, but a loop repeats its stacks. From the same stack pointer, the
//! same return address means the same frame, so the next return address is where it was the last
//! time. Known stacks are thus recognised by a read and a look-up per frame.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::lock::Lock;
use crate::os;
use crate::own::OwnMemory;

/// Deep enough to reach the loop from inside a debug build of candle.
const MAX_DEPTH: usize = 128;
const MAX_NODES: usize = 400_000;
/// The stack that the unwinder needs, with a margin.
const UNWINDER_STACK: usize = 24 * 1024;

static TRIE: Lock<Trie> = Lock::new(Trie::new(1));
static NEXT_ID: AtomicU32 = AtomicU32::new(1);

/// A stack that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(NonZeroU32);

impl StackId {
    /// Its return addresses, innermost first.
    pub fn addresses(self) -> Vec<usize> {
        let _own = OwnMemory::enter();
        let trie = TRIE.lock();
        let nodes = std::iter::successors(trie.node(self), |node| trie.node(node.callee?));
        let mut addresses: Vec<_> =
            nodes.filter(|n| n.callee.is_some()).map(|n| n.address).collect();
        addresses.reverse();
        addresses
    }
}

/// A return address and where on the stack it lies, if it was found there.
#[derive(Clone, Copy, Default)]
struct Call {
    address: usize,
    stored_at: Option<usize>,
}

#[derive(Clone, Copy)]
enum Caller {
    None,
    StoredAt(usize),
    /// Only the unwinder can find it.
    Elsewhere,
}

struct Node {
    address: usize,
    callee: Option<StackId>,
    caller: Caller,
}

/// A stack pointer, and the end of the thread's stack if it lies in that.
type Root = (usize, Option<usize>);

/// Stacks from their innermost frame outwards.
struct Trie {
    nodes: Vec<Node>,
    first_id: u32,
    roots: FxHashMap<Root, StackId>,
    children: FxHashMap<(StackId, usize), StackId>,
}

impl Trie {
    const fn new(first_id: u32) -> Self {
        Self {
            nodes: Vec::new(),
            first_id,
            roots: FxHashMap::with_hasher(FxBuildHasher),
            children: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    fn node(&self, id: StackId) -> Option<&Node> {
        self.nodes.get(id.0.get().checked_sub(self.first_id)? as usize)
    }

    /// Follows the running stack, which must be the one that `root` describes.
    fn recognise(&self, root: Root) -> Option<StackId> {
        let mut id = *self.roots.get(&root)?;
        loop {
            match self.node(id)?.caller {
                Caller::None => return Some(id),
                Caller::StoredAt(at) => id = self.child(id, stack_word(root, at)?)?,
                Caller::Elsewhere => return None,
            }
        }
    }

    /// Frames that were learnt together lie in a row, which spares most look-ups.
    #[inline]
    fn child(&self, id: StackId, address: usize) -> Option<StackId> {
        let next = StackId(id.0.saturating_add(1));
        let is_next = self.node(next).is_some_and(|n| n.address == address && n.callee == Some(id));
        if is_next { Some(next) } else { self.children.get(&(id, address)).copied() }
    }

    fn learn(&mut self, root: Root, calls: &[Call]) -> Option<StackId> {
        self.roots.try_reserve(1).ok()?;
        self.children.try_reserve(calls.len()).ok()?;
        self.nodes.try_reserve(calls.len() + 1).ok()?;
        let (nodes, first_id) = (&mut self.nodes, self.first_id);
        let mut add = |address, callee, caller: Option<&Call>| {
            let caller = caller.map_or(Caller::None, |call| {
                call.stored_at.map_or(Caller::Elsewhere, Caller::StoredAt)
            });
            nodes.push(Node { address, callee, caller });
            NEXT_ID.store(first_id + nodes.len() as u32, Relaxed);
            StackId(NonZeroU32::MIN.saturating_add(first_id + nodes.len() as u32 - 2))
        };
        let mut id = *self.roots.entry(root).or_insert_with(|| add(0, None, calls.first()));
        for (depth, call) in calls.iter().enumerate() {
            let child = self.children.entry((id, call.address));
            id = *child.or_insert_with(|| add(call.address, Some(id), calls.get(depth + 1)));
        }
        Some(id)
    }
}

/// Whether so many stacks are known that new ones are left out.
pub fn stacks_are_full() -> bool {
    NEXT_ID.load(Relaxed) as usize > MAX_NODES
}

/// The caller's stack, and how many frames had to be unwound. It must run under [`OwnMemory`].
#[inline]
pub(crate) fn current() -> (Option<StackId>, usize) {
    current_within(MAX_NODES)
}

/// The same for a use that can do without. It leaves half of the table to the others, and only
/// recognises known stacks unless it `may_unwind`.
#[inline]
pub(crate) fn current_if_cheap(may_unwind: bool) -> (Option<StackId>, usize) {
    current_within(if may_unwind { MAX_NODES / 2 } else { 0 })
}

#[inline(never)]
fn current_within(most_nodes: usize) -> (Option<StackId>, usize) {
    let marker = 0_u8;
    let pointer = std::ptr::from_ref(black_box(&marker)).addr();
    let bounds = os::stack_bounds().filter(|bounds| bounds.contains(&pointer));
    let root = (pointer, bounds.as_ref().map(|bounds| bounds.end));
    let is_short = bounds.is_some_and(|bounds| pointer - bounds.start < UNWINDER_STACK);
    {
        let trie = TRIE.lock();
        let known = trie.recognise(root);
        if known.is_some() || trie.nodes.len() >= most_nodes || is_short || !os::CAN_UNWIND {
            return (known, 0);
        }
    }
    black_box(unwind(root)).map_or((None, 0), |(id, frames)| (Some(id), frames))
}

#[cold]
#[inline(never)]
fn unwind(root: Root) -> Option<(StackId, usize)> {
    let mut calls = Vec::new();
    calls.try_reserve_exact(MAX_DEPTH).ok()?;
    let each = |frame: &backtrace::Frame| {
        let (address, top) = (frame.ip().addr(), frame.sp().addr());
        // Frames below the marker are the unwinder's and ours. Those of a stack that was switched
        // from may lie anywhere, and some systems give no stack pointer.
        if address != 0 && (top == 0 || top > root.0 || !calls.is_empty()) {
            let at = top.wrapping_sub(size_of::<usize>());
            let stored_at = (stack_word(root, at) == Some(address)).then_some(at);
            calls.push(Call { address, stored_at });
        }
        calls.len() < MAX_DEPTH
    };
    // SAFETY: `CAN_UNWIND` admits only Linux, whose unwinder is thread-safe. The synchronised form
    // would take a lock that is also held while symbols are resolved, which allocates.
    unsafe { backtrace::trace_unsynchronized(each) };
    Some((TRIE.lock().learn(root, &calls)?, calls.len()))
}

/// Reads a word of the running stack, on processors whose calls push the return address.
///
/// Only the thread's own stack is read. A coroutine's, or one that was switched from, may be gone.
#[inline]
fn stack_word((pointer, end): Root, at: usize) -> Option<usize> {
    if !(pointer..end? - size_of::<usize>()).contains(&at) {
        return None;
    }
    #[cfg(target_arch = "x86_64")]
    {
        let word;
        // SAFETY: a thread's stack is mapped from a running frame to its end. Assembly may read
        // what belongs to no Rust object.
        unsafe {
            std::arch::asm!("mov {}, [{}]", out(reg) word, in(reg) at, options(nostack, readonly));
        }
        Some(word)
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    if unsafe { TRIE.recover(Trie::new(0)) } {
        // The lost trie's stacks are still in the registry, and must not pass for new ones.
        TRIE.lock().first_id = NEXT_ID.load(Relaxed);
    }
}
