//! Takes stacks cheaply, keeps them raw, and resolves them late.
//!
//! Unwinding costs microseconds, but a loop repeats its stacks. From the same stack pointer, the
//! same return address means the same frame, so the next return address is where it was the last
//! time. Known stacks are thus recognised by a read and a look-up per frame.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{OwnMemory, capture, lock, os};

/// Deep enough to reach the loop from inside a debug build of candle.
const MAX_DEPTH: usize = 128;
const MAX_NODES: usize = 400_000;

static TRIE: Mutex<Trie> = Mutex::new(Trie {
    nodes: Vec::new(),
    roots: FxHashMap::with_hasher(FxBuildHasher),
    children: FxHashMap::with_hasher(FxBuildHasher),
});

/// A stack that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StackId(NonZeroU32);

impl StackId {
    /// Its return addresses, innermost first.
    pub fn addresses(self) -> Vec<usize> {
        let _own = OwnMemory::enter();
        let trie = lock(&TRIE);
        let nodes =
            std::iter::successors(Some(trie.node(self)), |node| Some(trie.node(node.callee?)));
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

/// Stacks from their innermost frame outwards.
struct Trie {
    nodes: Vec<Node>,
    /// By thread and stack pointer.
    roots: FxHashMap<(usize, usize), StackId>,
    children: FxHashMap<(StackId, usize), StackId>,
}

impl Trie {
    fn node(&self, id: StackId) -> &Node {
        &self.nodes[id.0.get() as usize - 1]
    }

    /// Follows the running stack, which must be the one that `root` describes.
    fn recognise(&self, root: (usize, usize)) -> Option<StackId> {
        let mut id = *self.roots.get(&root)?;
        loop {
            match self.node(id).caller {
                Caller::None => return Some(id),
                Caller::StoredAt(at) => {
                    // SAFETY: this thread has had a return address there, above this stack pointer.
                    let address = unsafe { stack_word(at) }?;
                    id = *self.children.get(&(id, address))?;
                }
                Caller::Elsewhere => return None,
            }
        }
    }

    fn learn(&mut self, root: (usize, usize), calls: &[Call]) -> Option<StackId> {
        self.roots.try_reserve(1).ok()?;
        self.children.try_reserve(calls.len()).ok()?;
        self.nodes.try_reserve(calls.len() + 1).ok()?;
        let nodes = &mut self.nodes;
        let mut add = |address, callee, caller: Option<&Call>| {
            let caller = caller.map_or(Caller::None, |call| {
                call.stored_at.map_or(Caller::Elsewhere, Caller::StoredAt)
            });
            nodes.push(Node { address, callee, caller });
            StackId(NonZeroU32::MIN.saturating_add(nodes.len() as u32 - 1))
        };
        let mut id = *self.roots.entry(root).or_insert_with(|| add(0, None, calls.first()));
        for (depth, call) in calls.iter().enumerate() {
            let child = self.children.entry((id, call.address));
            id = *child.or_insert_with(|| add(call.address, Some(id), calls.get(depth + 1)));
        }
        Some(id)
    }
}

/// The caller's stack. It must run under [`OwnMemory`].
#[inline(never)]
pub(crate) fn current() -> Option<StackId> {
    let marker = 0_u8;
    let root = (os::thread_token()?, std::ptr::from_ref(black_box(&marker)).addr());
    {
        let trie = lock(&TRIE);
        let known = trie.recognise(root);
        if known.is_some() || trie.nodes.len() >= MAX_NODES {
            return known;
        }
    }
    black_box(unwind(root))
}

#[cold]
#[inline(never)]
fn unwind(root: (usize, usize)) -> Option<StackId> {
    let mut calls = Vec::new();
    calls.try_reserve_exact(MAX_DEPTH).ok()?;
    let each = |frame: &backtrace::Frame| {
        let (address, top) = (frame.ip().addr(), frame.sp().addr());
        // Frames below the marker are the unwinder's and ours. Some systems give no stack pointer.
        if address != 0 && (top == 0 || top > root.1) {
            let at = top.wrapping_sub(size_of::<usize>());
            // SAFETY: `at` lies in a frame of this thread that is running.
            let found = top != 0 && unsafe { stack_word(at) } == Some(address);
            calls.push(Call { address, stored_at: found.then_some(at) });
        }
        calls.len() < MAX_DEPTH
    };
    // SAFETY: `thread_token` admits only Unix, whose unwinder is thread-safe. The synchronised form
    // would take a lock that is also held while symbols are resolved, which allocates.
    unsafe { backtrace::trace_unsynchronized(each) };
    lock(&TRIE).learn(root, &calls)
}

/// Reads a word of the stack, on processors whose calls push the return address.
///
/// # Safety
/// `at` lies in the calling thread's stack.
#[inline]
unsafe fn stack_word(at: usize) -> Option<usize> {
    #[cfg(target_arch = "x86_64")]
    {
        let word;
        // SAFETY: the memory is mapped. Assembly may read what belongs to no Rust object.
        unsafe {
            std::arch::asm!("mov {}, [{}]", out(reg) word, in(reg) at, options(nostack, readonly));
        }
        Some(word)
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let _ = at;
        None
    }
}

/// Zeroes the unused stack just below the caller, if a capture is running.
///
/// Values are built there and copied to the heap with their padding, so a pointer left by one
/// iteration would seem to link the next one's blocks to it.
#[inline]
pub fn scrub_stack() {
    #[inline(never)]
    fn scrub() {
        black_box(&mut [0_u8; 16 * 1024]);
    }
    if capture::any_running() {
        scrub();
    }
}

/// A function, or an inlined call, as the debug information gives it.
#[derive(Clone, Debug, Default)]
pub struct RawFrame {
    /// The demangled name.
    pub function: Option<String>,
    /// The source file, as a rule with its full path.
    pub file: Option<PathBuf>,
    /// The line.
    pub line: Option<u32>,
    /// The column.
    pub column: Option<u32>,
}

/// The calls at a return address, innermost first. The first use loads the debug symbols.
pub fn resolve(address: usize) -> Vec<RawFrame> {
    let _own = OwnMemory::enter();
    let mut frames = Vec::new();
    // Its frames tell nothing, and its debug symbols, where installed, take 35 MiB to unpack.
    if os::is_in_c_library(address) {
        return frames;
    }
    backtrace::resolve(std::ptr::without_provenance_mut(address), |symbol| {
        frames.push(RawFrame {
            function: symbol.name().map(|name| format!("{name:#}")),
            file: symbol.filename().map(PathBuf::from),
            line: symbol.lineno(),
            column: symbol.colno(),
        });
    });
    frames
}

/// Frees the debug symbols that [`resolve`] loaded.
pub fn release_symbols() {
    let _own = OwnMemory::enter();
    backtrace::clear_symbol_cache();
}
