//! Compares the site of every block with what the system's unwinder sees.
//!
//! `STACK_CHECK_BLOCKS=10000000` sets how many blocks are checked.

#![cfg(target_os = "linux")]
#![allow(unsafe_code, reason = "it wraps the allocator")]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::thread;

use leakfinder_probe::{Allocator, OwnMemory, heap_block};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

#[global_allocator]
static ALLOCATOR: Checking = Checking(Allocator::system());
static CHECKED: AtomicU64 = AtomicU64::new(0);
static WRONG: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static IS_CHECKING: Cell<bool> = const { Cell::new(false) };
}

struct Checking(Allocator);

// SAFETY: it forwards every call, and only reads the record of a new block.
unsafe impl GlobalAlloc for Checking {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unsafe { check(self.0.alloc(layout), layout.size()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: passed on to the caller.
        unsafe { self.0.dealloc(block, layout) }
    }

    #[inline(never)]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: passed on to the caller.
        unsafe { check(self.0.realloc(block, layout, size), size) }
    }
}

/// # Safety
/// `block` is new, and has `size` bytes.
#[inline(always)]
unsafe fn check(block: *mut u8, size: usize) -> *mut u8 {
    if IS_CHECKING.replace(false) {
        let _own = OwnMemory::enter();
        // SAFETY: passed on to the caller.
        let site = unsafe { heap_block(block, size) }.unwrap().site;
        let callers = callers_of_the_allocator();
        CHECKED.fetch_add(1, Relaxed);
        // Before the callers, a site has only the allocator's own few frames.
        let is_right = site.addresses().strip_suffix(&callers[..]).is_some_and(|own| own.len() < 8);
        if !is_right && WRONG.fetch_add(1, Relaxed) == 0 {
            eprintln!("recorded {:x?}\nunwound  {callers:x?}", site.addresses());
        }
        IS_CHECKING.set(true);
    }
    black_box(block)
}

/// The return addresses above the calling function's, each at its innermost call only.
#[inline(never)]
fn callers_of_the_allocator() -> Vec<usize> {
    let (marker, mut frames) = (0_u8, Vec::new());
    // SAFETY: Linux's unwinder is thread-safe.
    unsafe {
        backtrace::trace_unsynchronized(|frame| {
            frames.push((frame.sp().addr(), frame.ip().addr()));
            true
        });
    }
    let marker = std::ptr::from_ref(black_box(&marker)).addr();
    let mut callers = Vec::new();
    for (_, address) in frames.into_iter().skip_while(|frame| frame.0 <= marker).skip(1) {
        if address != 0 && !callers.contains(&address) {
            callers.push(address);
        }
    }
    callers
}

#[inline(never)]
fn collections(rng: &mut SmallRng) {
    let (mut map, mut tree) = (HashMap::new(), BTreeMap::new());
    for key in 0..rng.random_range(1..40) {
        match rng.random_range(0..4) {
            0 => drop(map.insert(key, format!("{key:08}"))),
            1 => drop(tree.insert(key, vec![key; 3])),
            2 => drop(black_box(Vec::<u8>::with_capacity(70_000))),
            _ => drop(black_box(Box::new(key))),
        }
    }
}

/// A tree with two kinds of branch.
#[inline(never)]
fn recursion(depth: u32, rng: &mut SmallRng) -> Box<u32> {
    match depth {
        0 => Box::new(0),
        _ if rng.random() => Box::new(*black_box(recursion(depth - 1, rng)) + 1),
        _ => Box::new(*black_box(recursion(depth - 1, rng)) * 2 % 1000),
    }
}

/// Far deeper than a stack is walked for each block.
#[inline(never)]
fn deep_recursion(depth: u32) -> Box<u32> {
    let below = if depth == 0 { 0 } else { *black_box(deep_recursion(depth - 1)) };
    Box::new(below + 1)
}

/// Allocates on the way down, so that each stack is a little deeper than the last.
#[inline(never)]
fn deepening(depth: u32) {
    let block = black_box(Box::new(depth));
    if depth > 0 {
        deepening(depth - 1);
    }
    drop(block);
}

/// A frame that is aligned at run time, so that its size depends on where its caller's ends.
#[inline(never)]
fn realigned() {
    #[repr(align(256))]
    struct Aligned(#[expect(dead_code, reason = "it only takes room")] u8);
    black_box(&Aligned(1));
    drop(black_box(Box::new(1_u64)));
}

/// Calls `then` from a frame that is mostly unwritten, and so keeps stale return addresses.
#[inline(never)]
fn padded<const BYTES: usize>(then: fn()) {
    let room = std::mem::MaybeUninit::<[u8; BYTES]>::uninit();
    black_box(&room);
    black_box(then)();
    black_box(&room);
}

async fn handler(depth: u32) -> String {
    let mut has_waited = false;
    let wait = |_: &mut Context<'_>| match std::mem::replace(&mut has_waited, true) {
        true => Poll::Ready(()),
        false => Poll::Pending,
    };
    let mut text = "request".to_owned();
    std::future::poll_fn(wait).await;
    if depth > 0 {
        let inner: Pin<Box<dyn Future<Output = String>>> = Box::pin(handler(depth - 1));
        text += &inner.await;
    }
    text
}

#[inline(never)]
fn asynchronous(rng: &mut SmallRng) {
    let mut future = pin!(handler(rng.random_range(0..6)));
    while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
}

fn work(seed: u64, blocks: u64) {
    type Padding = fn(fn());
    const PADDINGS: [Padding; 4] = [padded::<16>, padded::<32>, padded::<48>, padded::<112>];

    let mut rng = SmallRng::seed_from_u64(seed);
    IS_CHECKING.set(true);
    deepening(900);
    while CHECKED.load(Relaxed) < blocks {
        match rng.random_range(0..2000) {
            0 => drop(black_box(deep_recursion(900))),
            1 => drop(black_box(deep_recursion(600))),
            2..500 => collections(&mut rng),
            500..800 => drop(recursion(rng.random_range(0..30), &mut rng)),
            800..1100 => asynchronous(&mut rng),
            _ => PADDINGS[rng.random_range(0..4)](realigned),
        }
    }
    IS_CHECKING.set(false);
}

#[test]
fn every_site_is_the_stack_that_the_unwinder_sees() {
    let blocks = std::env::var("STACK_CHECK_BLOCKS").map_or(60_000, |count| count.parse().unwrap());
    thread::scope(|scope| {
        for seed in 1..4 {
            scope.spawn(move || work(seed, blocks));
        }
        work(0, blocks);
    });
    println!("{} of {} stacks are wrong", WRONG.load(Relaxed), CHECKED.load(Relaxed));
    assert_eq!(WRONG.load(Relaxed), 0);
}
