//! The allocator's own tests. They also run under valgrind, which checks each use of a tag.

#![allow(unsafe_code, reason = "the raw interface is what is tested")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use leakfinder_probe::{
    Allocator, Amount, Capture, Ledger, LiveBlock, Origin, OwnMemory, listed_blocks,
};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::system();

fn kept(ledger: &Ledger, step: usize) -> Amount {
    let _own = OwnMemory::enter();
    let of_step = ledger.live().into_iter().filter(|live| live.0 == Origin::Step(step));
    of_step.map(|live| live.2).sum()
}

fn listed() -> Vec<LiveBlock> {
    let (_own, mut blocks) = (OwnMemory::enter(), Vec::new());
    listed_blocks(|block| blocks.push(*block));
    blocks
}

fn capture_this_thread() -> Capture {
    Capture::on_this_thread().inspect(|capture| capture.allow(1 << 40)).unwrap()
}

fn end_step(ledger: &mut Ledger, step: usize) {
    ledger.end_step(step, None, |_| {});
}

/// A capture that ends unlists blocks, so those that look at the list take turns.
fn turn_to_capture() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

fn use_every_shape() {
    use_every_shape_of(&ALLOCATOR);
    // Bins would hide a stray write from valgrind.
    use_every_shape_of(&Allocator::new(System));
}

fn use_every_shape_of(allocator: &Allocator) {
    for align in [1, 2, 8, 16, 64, 4096] {
        for size in [1, 7, 8, 16, 17, 160, 319, 320, 321, 4097, 65_535, 65_536, 70_000] {
            let layout = Layout::from_size_align(size, align).unwrap();
            let larger = Layout::from_size_align(2 * size + 1, align).unwrap();
            // SAFETY: each block is used within its size, and freed with its latest layout.
            unsafe {
                let block = allocator.alloc_zeroed(layout);
                assert!(block.addr().is_multiple_of(align));
                assert_eq!(std::slice::from_raw_parts(block, size), vec![0; size]);
                block.write_bytes(0xff, size);

                let block = allocator.realloc(block, layout, larger.size());
                assert!(block.addr().is_multiple_of(align));
                assert_eq!(std::slice::from_raw_parts(block, size), vec![0xff; size]);
                block.write_bytes(0xee, larger.size());

                let block = allocator.realloc(block, larger, size);
                assert_eq!(std::slice::from_raw_parts(block, size), vec![0xee; size]);
                allocator.dealloc(block, layout);
            }
        }
    }
}

#[test]
fn blocks_keep_their_alignment_and_contents_and_cancel_exactly() {
    let _turn = turn_to_capture();
    let mut ledger = Ledger::open(false).unwrap();
    use_every_shape();
    end_step(&mut ledger, 0);
    let capture = capture_this_thread();
    use_every_shape();
    drop(capture);
    end_step(&mut ledger, 1);
    assert_eq!([kept(&ledger, 0), kept(&ledger, 1)], [Amount::default(); 2]);
}

#[test]
fn an_impossible_size_is_refused() {
    let layout = Layout::from_size_align(isize::MAX as usize - 3, 1).unwrap();
    // SAFETY: the layout is not empty.
    assert!(black_box(unsafe { ALLOCATOR.alloc(layout) }).is_null());
}

#[test]
fn a_large_block_keeps_its_size_class() {
    struct RoundSizesOnly;
    // SAFETY: it forwards to the system, or fails as any allocator may.
    unsafe impl GlobalAlloc for RoundSizesOnly {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            if !layout.size().is_power_of_two() {
                return std::ptr::null_mut();
            }
            // SAFETY: passed on to the caller.
            unsafe { System.alloc(layout) }
        }
        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: passed on to the caller.
            unsafe { System.dealloc(block, layout) }
        }
    }
    let (allocator, layout) = (Allocator::new(RoundSizesOnly), Layout::new::<[f32; 16_384]>());
    let mut ledger = Ledger::open(false).unwrap();
    let blocks = [0, 1].map(|step| {
        // SAFETY: the layout is not empty.
        let block = unsafe { allocator.alloc(layout) };
        assert!(!block.is_null());
        end_step(&mut ledger, step);
        block
    });
    let left = blocks.map(|block| {
        // SAFETY: the block is live, and has this layout.
        unsafe { allocator.dealloc(block, layout) };
        [kept(&ledger, 0).bytes, kept(&ledger, 1).bytes]
    });
    assert_eq!(left, [[0, 65_536], [0, 0]]);
}

#[test]
fn a_freed_block_is_used_again_by_the_next_request_of_its_class() {
    let [small, alike] = [33, 48].map(|size| Layout::from_size_align(size, 4).unwrap());
    // SAFETY: each block is used within its size, and freed with its layout.
    unsafe {
        // More than glibc would keep at hand.
        let blocks = [(); 20].map(|()| ALLOCATOR.alloc(small));
        for block in blocks {
            block.write_bytes(0xff, small.size());
            ALLOCATOR.dealloc(block, small);
        }
        let mut again = [(); 20].map(|()| ALLOCATOR.alloc_zeroed(alike));
        again.reverse();
        assert_eq!(again, blocks);
        for block in again {
            assert_eq!(std::slice::from_raw_parts(block, alike.size()), [0; 48]);
            ALLOCATOR.dealloc(block, alike);
        }
    }
}

#[test]
fn a_wrapped_allocator_sees_every_call() {
    struct Counting<'a>(&'a Cell<[u32; 2]>);
    // SAFETY: it forwards to the system.
    unsafe impl GlobalAlloc for Counting<'_> {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            self.0.update(|[made, freed]| [made + 1, freed]);
            // SAFETY: passed on to the caller.
            unsafe { System.alloc(layout) }
        }
        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            self.0.update(|[made, freed]| [made, freed + 1]);
            // SAFETY: passed on to the caller.
            unsafe { System.dealloc(block, layout) }
        }
    }
    let calls = Cell::new([0; 2]);
    let (allocator, layout) = (Allocator::new(Counting(&calls)), Layout::new::<u64>());
    drop(black_box(Box::new(0_u64)));
    for _ in 0..3 {
        // SAFETY: the layout is not empty, and the block is freed with it.
        unsafe { allocator.dealloc(allocator.alloc(layout), layout) };
    }
    assert_eq!(calls.get(), [3, 3]);
}

#[test]
fn a_failed_realloc_leaves_the_block_and_the_ledger_as_they_were() {
    struct NeverGrows;
    // SAFETY: it forwards to the system, or fails as any allocator may.
    unsafe impl GlobalAlloc for NeverGrows {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            // SAFETY: passed on to the caller.
            unsafe { System.alloc(layout) }
        }
        unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
            // SAFETY: passed on to the caller.
            unsafe { System.dealloc(block, layout) }
        }
        unsafe fn realloc(&self, _: *mut u8, _: Layout, _: usize) -> *mut u8 {
            std::ptr::null_mut()
        }
    }
    let (allocator, layout) = (Allocator::new(NeverGrows), Layout::new::<[u64; 100]>());
    let mut ledger = Ledger::open(false).unwrap();
    // SAFETY: the block stays live after the failure, and is freed with its layout.
    unsafe {
        let block = allocator.alloc(layout);
        assert!(allocator.realloc(block, layout, 1600).is_null());
        end_step(&mut ledger, 0);
        assert_eq!(kept(&ledger, 0), Amount { bytes: 800, blocks: 1 });
        allocator.dealloc(block, layout);
    }
    assert_eq!(kept(&ledger, 0), Amount::default());
}

#[test]
fn a_block_freed_on_another_thread_comes_off_its_birth_step() {
    let mut ledger = Ledger::open(false).unwrap();
    let (stays, goes) = black_box((vec![0_u8; 1000], vec![0_u8; 234]));
    end_step(&mut ledger, 0);
    assert_eq!(kept(&ledger, 0), Amount { bytes: 1234, blocks: 2 });
    thread::spawn(move || drop(goes)).join().unwrap();
    end_step(&mut ledger, 1);
    assert_eq!(kept(&ledger, 0), Amount { bytes: 1000, blocks: 1 });
    drop(stays);
}

#[test]
fn a_regrown_block_moves_to_the_step_that_regrew_it() {
    let mut ledger = Ledger::open(false).unwrap();
    let mut buffer = black_box(Vec::<u8>::with_capacity(100));
    end_step(&mut ledger, 0);
    buffer.reserve_exact(500);
    end_step(&mut ledger, 1);
    assert_eq!([kept(&ledger, 0).bytes, kept(&ledger, 1).bytes], [0, 500]);
}

#[test]
fn own_memory_is_in_no_account() {
    let mut ledger = Ledger::open(false).unwrap();
    let own = {
        let _own = OwnMemory::enter();
        black_box(vec![0_u8; 999])
    };
    end_step(&mut ledger, 0);
    assert_eq!(kept(&ledger, 0), Amount::default());
    drop(own);
    assert_eq!(kept(&ledger, 0), Amount::default());
}

#[test]
fn own_blocks_keep_their_alignment_and_contents() {
    let _own = OwnMemory::enter();
    use_every_shape();
}

#[test]
fn own_memory_may_outgrow_its_arena() {
    let mut ledger = Ledger::open(false).unwrap();
    let own = OwnMemory::enter();
    let mut buffer = vec![7_u8; 1000];
    buffer.reserve_exact(64 << 20);
    drop(own);
    end_step(&mut ledger, 0);
    assert_eq!((kept(&ledger, 0), &buffer[..]), (Amount::default(), &[7; 1000][..]));
}

#[test]
fn an_own_block_that_the_program_regrows_is_the_programs() {
    let mut ledger = Ledger::open(false).unwrap();
    let own = OwnMemory::enter();
    let mut buffer = black_box(vec![7_u8; 100]);
    drop(own);
    buffer.reserve_exact(400);
    end_step(&mut ledger, 0);
    assert_eq!((kept(&ledger, 0).bytes, &buffer[..]), (500, &[7; 100][..]));
}

#[test]
fn a_block_may_outlive_its_ledger_and_its_thread() {
    let make = || (Ledger::open(false).unwrap(), black_box(vec![0_u64; 100])).1;
    let (from_ended_thread, from_closed_ledger) = (thread::spawn(make).join().unwrap(), make());
    let mut ledger = Ledger::open(false).unwrap();
    drop((from_ended_thread, from_closed_ledger));
    end_step(&mut ledger, 0);
    assert_eq!(kept(&ledger, 0), Amount::default());
}

#[test]
#[cfg(target_os = "linux")]
fn a_capture_lists_live_blocks_with_their_own_stacks() {
    #[inline(never)]
    fn make(size: usize) -> Vec<u8> {
        black_box(Vec::with_capacity(size))
    }
    let _turn = turn_to_capture();
    let (capture, mut repeated, mut costs) =
        (capture_this_thread(), [const { Vec::new() }; 3], [0; 3]);
    for round in 0..black_box(3) {
        let credit = capture.credit();
        repeated[round] = make(12_345);
        costs[round] = credit - capture.credit();
    }
    // The first is unwound, and the others are recognised.
    assert!(costs[0] > 1 && (costs[1..] == [1, 1] || !cfg!(target_arch = "x86_64")), "{costs:?}");
    let other = make(12_346);
    let stacks = |size| -> Vec<_> {
        listed().iter().filter(|b| b.size == size).map(|b| b.stack.unwrap()).collect()
    };
    let (same, different) = (stacks(12_345), stacks(12_346));
    assert_eq!(same, [same[0]; 3]);
    assert_ne!(same[0].addresses(), different[0].addresses());
    drop((repeated, other));
    assert_eq!(stacks(12_345), []);
    drop(capture);
}

#[test]
fn threads_may_allocate_free_and_panic_while_captures_come_and_go() {
    let _turn = turn_to_capture();
    let mut ledger = Ledger::open(false).unwrap();
    let gifts: Vec<_> = (0..4).map(|_| vec![vec![1_u64; 50]; 200]).collect();
    end_step(&mut ledger, 0);
    let churn = |gift: Vec<Vec<u64>>| {
        thread::spawn(move || {
            gift.into_iter().for_each(|mut block| black_box(&mut block).extend([2; 100]));
            std::panic::resume_unwind(Box::new("on purpose"))
        })
    };
    let workers: Vec<_> = gifts.into_iter().map(churn).collect();
    for _ in 0..20 {
        let capture = Capture::on_all_threads();
        capture.allow(1 << 40);
        black_box(listed());
        Capture::retain(|block| block.notable);
        end_step(&mut ledger, 1);
    }
    assert!(workers.into_iter().all(|worker| worker.join().is_err()));
    assert_eq!(kept(&ledger, 0), Amount::default());
}
