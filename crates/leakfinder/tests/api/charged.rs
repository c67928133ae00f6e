//! What the kernel charges beyond the live blocks: slack, committed pages and the stacks of threads.
#![allow(unsafe_code, reason = "these tests stand in for C libraries")]

use std::ffi::c_void;
use std::{ptr, thread};

use leakfinder::findings::FilledBy;
use leakfinder::{LeakFinder, Memory, Pattern, Report, Verdict, checkpoint};

use crate::support::{
    assert_blamed, assert_near, assert_verdict, block, isolated, leave_room, only_held, only_leak,
    stderr_of, text_of,
};

const MIB: usize = 1 << 20;
const WRITABLE: i32 = libc::PROT_READ | libc::PROT_WRITE;

/// Keeps a few bytes of each large buffer. Those stay where it began, so the gaps are too short for the next.
fn keep_heads(heads: &mut Vec<Vec<u8>>) {
    for mut buffer in [block(100_000), block(100_000)] {
        buffer.truncate(8);
        buffer.shrink_to_fit();
        heads.push(buffer);
    }
}

fn run_with_heads(each: fn(usize)) -> Report {
    let (finder, mut heads) = (LeakFinder::new(), Vec::with_capacity(2000));
    for iteration in finder.watch(0..800) {
        keep_heads(&mut heads);
        checkpoint!("embed");
        each(iteration);
    }
    finder.finish()
}

#[test]
fn slack_that_keeps_rising_is_held_with_its_pin_and_warned_of_in_time() {
    let said = stderr_of(&[], || {
        leave_room(libc::RLIMIT_DATA, "VmData:", 400 << 20);
        let report = run_with_heads(|_| {});
        let held = only_held(&report, Pattern::Fragmentation, "shrink_to_fit");
        assert_near(held.bytes_per_iteration, 100_000, 25);
        assert_near(report.findings().usage[0].iterations_left.unwrap(), 3300, 30);
        assert!(report.to_string().contains("malloc_trim"), "{report}");
    });
    assert_eq!(said.matches("warning: fragmentation holds").count(), 1, "{said}");
}

#[test]
fn a_trim_now_and_then_gives_the_slack_back() {
    // SAFETY: it takes any amount to leave.
    let trim = |iteration| _ = (iteration % 20 == 0).then(|| unsafe { libc::malloc_trim(0) });
    isolated(|| assert_eq!(run_with_heads(trim).held(), []));
}

#[test]
fn a_lower_threshold_for_mappings_leaves_no_slack() {
    stderr_of(&[("MALLOC_MMAP_THRESHOLD_", "65536")], || {
        assert_eq!(run_with_heads(|_| {}).held(), [])
    });
}

/// Gives each iteration to another thread of a pool, which keeps a few bytes above 2 MB that it frees.
fn run_in_turns() -> Report {
    let start_worker = |_| {
        let (jobs, inbox) = std::sync::mpsc::sync_channel(0);
        std::thread::spawn(move || {
            let mut kept = Vec::with_capacity(1);
            while inbox.recv() == Ok(true) {
                let mut buffers = Vec::from_iter((0..40).map(|_| block(50_000)));
                let mut last = buffers.pop().unwrap();
                last.truncate(8);
                last.shrink_to_fit();
                kept.push(last);
                drop(buffers);
                // The loop's second message gets through only now, when the work is done.
                inbox.recv().unwrap();
            }
        });
        jobs
    };
    let (workers, finder) = (Vec::from_iter((0..60).map(start_worker)), LeakFinder::new());
    for worker in finder.watch(&workers) {
        (0..2).for_each(|_| worker.send(true).unwrap());
    }
    finder.finish()
}

#[test]
fn an_arena_for_each_thread_leaves_slack() {
    stderr_of(&[("MALLOC_ARENA_MAX", "64")], || {
        only_held(&run_in_turns(), Pattern::Fragmentation, "shrink_to_fit");
    });
}

#[test]
fn a_limit_on_arenas_leaves_none() {
    stderr_of(&[("MALLOC_ARENA_MAX", "2")], || assert_eq!(run_in_turns().held(), []));
}

#[test]
fn jemalloc_leaves_no_slack() {
    stderr_of(&[("LD_PRELOAD", "libjemalloc.so.2")], || {
        if !std::fs::read_to_string("/proc/self/maps").unwrap().contains("libjemalloc") {
            return assert!(std::env::var_os("CI").is_none(), "jemalloc is missing");
        }
        assert_eq!(run_with_heads(|_| {}).held(), []);
    });
}

#[test]
fn an_allocation_that_fails_among_gaps_is_put_down_to_fragmentation() {
    isolated(|| {
        leave_room(libc::RLIMIT_DATA, "VmData:", 100 << 20);
        let (finder, mut heads) = (LeakFinder::new(), Vec::with_capacity(4000));
        for iteration in finder.watch(0..600) {
            keep_heads(&mut heads);
            if iteration == 599 {
                assert!(Vec::<u8>::new().try_reserve(50 * MIB).is_err());
            }
        }
        let report = finder.finish();
        let filled_by = report.findings().out_of_memory.as_ref().map(|failure| failure.filled_by);
        assert_eq!(filled_by, Some(FilledBy::Fragmentation), "{report:#}");
    });
}

fn reserve(access: i32) -> *mut c_void {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the kernel chooses the address.
    let start = unsafe { libc::mmap(ptr::null_mut(), 256 * MIB, access, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    start
}

/// Has `open` prepare one more MiB of `pool` in each iteration, and writes to that.
fn commit(pool: *mut c_void, open: impl Fn(*mut c_void)) -> Report {
    let finder = LeakFinder::new();
    for iteration in finder.watch(0..100) {
        checkpoint!("load");
        let part = pool.wrapping_byte_add(iteration * MIB);
        open(part);
        // SAFETY: the part lies in the pool, and is writable by now.
        unsafe { part.cast::<u8>().write_bytes(1, MIB) };
        checkpoint!("commit");
    }
    finder.finish()
}

#[test]
fn a_reservation_that_is_opened_bit_by_bit_has_the_line_that_opens_it() {
    isolated(|| {
        // SAFETY: the range lies in a mapping that nothing else uses.
        let open = |part: *mut c_void| _ = unsafe { libc::mprotect(part, MIB, WRITABLE) };
        let report = commit(reserve(libc::PROT_NONE), open);
        assert_blamed(&report, &["libc::mprotect"]);
        assert_near(report.leaks()[0].bytes_per_iteration, MIB as u64, 1);
    });
}

#[test]
fn parts_that_are_closed_again_are_no_leak() {
    isolated(|| {
        let pool = reserve(libc::PROT_NONE);
        // SAFETY: the ranges lie in a mapping that nothing else uses.
        let move_on = |part| unsafe {
            libc::madvise(pool, 256 * MIB, libc::MADV_DONTNEED);
            libc::mprotect(pool, 256 * MIB, libc::PROT_NONE);
            libc::mprotect(part, MIB, WRITABLE);
        };
        assert_verdict(&commit(pool, move_on), Verdict::NoLeak);
    });
}

#[test]
fn a_mapping_that_is_written_to_bit_by_bit_has_the_line_that_maps_it() {
    isolated(|| {
        let pool = reserve(WRITABLE);
        let report = commit(pool, |_| {});
        assert_blamed(&report, &["libc::mmap"]);
        assert_near(report.leaks()[0].bytes_per_iteration, MIB as u64, 25);
        // SAFETY: nothing needs the pool's contents.
        let give_back = |_| _ = unsafe { libc::madvise(pool, 256 * MIB, libc::MADV_DONTNEED) };
        assert_verdict(&commit(pool, give_back), Verdict::NoLeak);
    });
}

#[test]
fn a_mapping_that_is_made_late_has_its_line_unless_it_has_a_bound() {
    isolated(|| {
        let run = |builder: leakfinder::Builder| {
            let (finder, mut pool) = (builder.build(), ptr::null_mut());
            for iteration in finder.watch(0..250) {
                if iteration == 30 {
                    pool = reserve(WRITABLE);
                }
                if iteration >= 30 {
                    // SAFETY: the part lies in the pool.
                    unsafe {
                        pool.byte_add(iteration * MIB / 2).cast::<u8>().write_bytes(1, MIB / 2)
                    };
                }
                checkpoint!("replay");
            }
            finder.finish()
        };
        assert_blamed(&run(LeakFinder::builder()), &["libc::mmap"]);
        assert_verdict(&run(LeakFinder::builder().bound("replay", 256 << 20)), Verdict::NoLeak);
    });
}

#[test]
fn pages_that_pass_every_hook_are_still_a_leak() {
    isolated(|| {
        let open = |part: *mut c_void| {
            // SAFETY: the range lies in a mapping that nothing else uses.
            unsafe { libc::syscall(libc::SYS_mprotect, part, MIB, WRITABLE) };
        };
        let report = commit(reserve(libc::PROT_NONE), open);
        assert_eq!(only_leak(&report, "commit").memory, Memory::Mapped);
        assert_near(report.findings().balances[0].unexplained as u64, 100 << 20, 5);
    });
}

#[test]
fn the_balance_has_what_was_written_and_what_was_freed() {
    isolated(|| {
        let (_written, _untouched) =
            (block(30 * MIB), std::hint::black_box(Vec::<u8>::with_capacity(50 * MIB)));
        let mut blocks: Vec<_> = (0..400).map(|_| block(50_000)).collect();
        blocks.drain(..399);
        let finder = LeakFinder::new();
        finder.watch(0..30).for_each(drop);
        let report = finder.finish();
        let balance = report.findings().balances[0];
        assert_near(balance.live, 30 << 20, 10);
        assert_near(balance.slack, 20_000_000, 15);
        assert!(balance.unexplained.unsigned_abs() < 4 << 20, "{balance:?}");
        assert!(format!("{report:#}").contains("free, but held"), "{report:#}");
    });
}

/// Starts a thread that runs `work` in each iteration, and hands it to `keep` once it has begun.
fn spawn_each_time(
    finder: LeakFinder,
    work: fn(),
    mut keep: impl FnMut(thread::JoinHandle<()>),
) -> Report {
    let (begun, has_begun) = std::sync::mpsc::sync_channel(1);
    for _ in finder.watch(0..100) {
        let begun = begun.clone();
        let worker = thread::spawn(move || (begun.send(()).unwrap(), work()).1);
        has_begun.recv().unwrap();
        checkpoint!("spawn");
        keep(worker);
        checkpoint!("log");
    }
    finder.finish()
}

#[track_caller]
fn assert_stacks(report: &Report, line: &str) {
    let leak = &report.leaks()[0];
    assert!(leak.cause.contains("stacks of threads") && leak.fix.contains("join"), "{report}");
    assert!(leak.kept_at.as_ref().is_some_and(|at| text_of(at).contains(line)), "{report}");
    assert!(report.findings().usage[0].bytes_per_iteration < 1 << 16, "{report}");
}

#[test]
fn threads_that_are_never_joined_have_their_list_of_handles() {
    isolated(|| {
        let mut workers = Vec::new();
        assert_stacks(
            &spawn_each_time(LeakFinder::new(), || {}, |worker| workers.push(worker)),
            "workers.push",
        );
    });
}

/// From glibc 2.42 on, no mapping of a guard page shows that a mapping is a stack.
#[test]
fn stacks_are_known_without_their_guards() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.jsonl");
        spawn_each_time(LeakFinder::builder().record_to(&path).build(), || {}, std::mem::forget);
        let mut recording = leakfinder_recording::file::read(&path).unwrap();
        recording
            .samples
            .iter_mut()
            .flat_map(|sample| &mut sample.gauges)
            .for_each(|gauges| gauges.stacks = Some(0));
        let leak = &leakfinder_report::findings(&recording).leaks[0];
        assert!(leak.cause.contains("stacks of threads"), "{leak:#?}");
        assert!(text_of(leak.kept_at.as_ref().unwrap()).contains("thread::spawn"));
    });
}

#[test]
fn threads_that_never_end_have_their_spawn() {
    let wait_for_ever = || loop {
        thread::park();
    };
    isolated(|| {
        assert_stacks(&spawn_each_time(LeakFinder::new(), wait_for_ever, drop), "thread::spawn")
    });
}
