//! The allocator's own tests. They also run under valgrind, which checks each use of a trailer.

#![allow(unsafe_code, reason = "the raw interface is what is tested")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;
use std::thread;

use leakfinder_probe::{Allocator, Amount, Ledger, LiveBlock, Origin, OwnMemory, live_blocks};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::system();

fn kept(ledger: &Ledger, step: usize) -> Amount {
    let _own = OwnMemory::enter();
    let of_step = ledger.live().into_iter().filter(|live| live.0 == Origin::Step(step));
    of_step.map(|live| live.2).sum()
}

fn recorded() -> Vec<LiveBlock> {
    let (_own, mut blocks) = (OwnMemory::enter(), Vec::new());
    live_blocks(|block| blocks.push(*block));
    blocks
}

fn end_step(ledger: &mut Ledger, step: usize) {
    ledger.end_step(step, None, |_| {});
}

fn use_every_shape() {
    let allocator = &ALLOCATOR;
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
    let mut ledger = Ledger::open(false).unwrap();
    use_every_shape();
    end_step(&mut ledger, 0);
    assert_eq!(kept(&ledger, 0), Amount::default());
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
fn every_live_block_has_a_record_with_its_own_site() {
    #[inline(never)]
    fn make(size: usize) -> Vec<u8> {
        black_box(Vec::with_capacity(size))
    }
    let sites = |size| -> Vec<_> {
        recorded().iter().filter(|block| block.size == size).map(|block| block.site).collect()
    };
    for size in [12_345, 123_457] {
        let repeated: Vec<_> = (0..black_box(5)).map(|_| make(size)).collect();
        let other = thread::spawn(move || make(size + 1)).join().unwrap();
        let (same, different) = (sites(size), sites(size + 1));
        assert_eq!(same, [same[0]; 5]);
        assert!(!same[0].addresses().is_empty());
        assert_ne!(same[0].addresses(), different[0].addresses());
        drop((repeated, other));
        assert_eq!(sites(size), []);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn records_that_a_consumer_frees_come_back_to_the_producer() {
    let (sender, blocks) = std::sync::mpsc::sync_channel(1);
    let consumer = thread::spawn(move || blocks.iter().count());
    let before = leakfinder_probe::own_memory();
    for _ in 0..200 {
        sender.send(Vec::from_iter((0..1000).map(Box::new))).unwrap();
    }
    drop(sender);
    assert_eq!(consumer.join().unwrap(), 200);
    // A record for each block would take 4 MB. The other tests may take some meanwhile.
    assert!(leakfinder_probe::own_memory() < before + 3_000_000);
}

#[test]
fn threads_may_allocate_free_and_panic_while_the_records_are_read() {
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
        black_box(recorded());
        end_step(&mut ledger, 1);
    }
    assert!(workers.into_iter().all(|worker| worker.join().is_err()));
    assert_eq!(kept(&ledger, 0), Amount::default());
}
