//! A watched program behaves as it would with glibc's allocator alone.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "these tests do what C code does")]

mod support;

use std::alloc::{self, Layout};
use std::collections::VecDeque;
use std::ffi::CString;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use leakfinder::{LeakFinder, Verdict};
use support::{assert_verdict, block, isolated, output_of, scattered};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

#[test]
fn a_double_free_reaches_glibc_which_aborts() {
    let output = output_of(&[], || {
        let no_core_file = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only reads the limit.
        unsafe { libc::setrlimit(libc::RLIMIT_CORE, &no_core_file) };
        let layout = Layout::new::<[u64; 5]>();
        // SAFETY: there is none. This is the bug that glibc must get to see.
        unsafe {
            let block = alloc::alloc(layout);
            alloc::dealloc(black_box(block), layout);
            alloc::dealloc(black_box(block), layout);
            // The abort must come at once, and not when some cache of free blocks is emptied.
            libc::_exit(0);
        }
    });
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}\n{stderr}", output.status);
    assert!(stderr.contains("double free"), "{stderr}");
}

/// Rust does not promise that this works, but it does with the default allocator, and programs
/// rely on it.
#[test]
fn a_string_from_malloc_can_be_freed_by_rust() {
    isolated(|| {
        let (finder, mut neighbours) = (LeakFinder::new(), VecDeque::new());
        for index in finder.watch(0..3000) {
            let length = scattered(index, 400);
            let original = CString::new(vec![b'c'; length]).unwrap();
            // SAFETY: `strdup` returns a terminated string from `malloc`, which is what `System` frees.
            let copy = unsafe { CString::from_raw(black_box(libc::strdup(original.as_ptr()))) };
            assert_eq!(copy, original);
            drop(copy);

            // If the string's block were used again for more than it holds, these would overlap.
            neighbours.push_back((index as u8, vec![index as u8; length + 1]));
            if neighbours.len() > 64 {
                let (filling, bytes) = neighbours.pop_front().unwrap();
                assert!(bytes.iter().all(|&byte| byte == filling));
            }
        }
        assert_verdict(&finder.finish(), Verdict::NoLeak);
    });
}

#[test]
fn thousands_of_thread_names_share_a_bounded_number_of_accounts() {
    const THREADS: usize = 3000;
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.jsonl");
        let finder = LeakFinder::builder().record_to(&path).build();
        for number in finder.watch(0..THREADS) {
            let worker = thread::Builder::new().name(format!("upload {number}"));
            worker.spawn(|| drop(block(2000))).unwrap().join().unwrap();
        }
        assert_verdict(&finder.finish(), Verdict::NoLeak);

        let recording = leakfinder_recording::file::read(&path).unwrap();
        let (steps, accounts) = (recording.steps.len(), recording.accounts.len());
        assert!(steps.max(accounts) < THREADS / 10, "{steps} steps and {accounts} accounts");
    });
}

/// The loader runs `.preinit_array` before every other constructor, and a child runs its fork
/// handlers in the order of their registration. So this handler runs before the finder's own.
#[used]
#[unsafe(link_section = ".preinit_array")]
static CONSTRUCTOR: extern "C" fn() = register_fork_handler;

static FORK_HANDLER_HAS_RUN: AtomicBool = AtomicBool::new(false);

extern "C" fn register_fork_handler() {
    // SAFETY: the handler is a function of this binary, which is never unloaded.
    unsafe { libc::pthread_atfork(None, None, Some(allocate_in_child)) };
}

extern "C" fn allocate_in_child() {
    // SAFETY: it has no preconditions. The signal ends a child that has deadlocked.
    unsafe { libc::alarm(60) };
    allocate_in_c_and_rust();
    FORK_HANDLER_HAS_RUN.store(true, Ordering::Relaxed);
}

fn allocate_in_c_and_rust() {
    for bytes in [24, 700, 20_000, 300_000] {
        // SAFETY: the block is freed once, and never used.
        unsafe { libc::free(black_box(libc::malloc(bytes))) };
        drop(block(bytes));
    }
}

/// Forks a child that exits at once, and checks that its fork handler came to an end.
fn fork_and_wait() {
    let mut status = 0;
    // SAFETY: the child calls only `_exit`, and `status` outlives the call that writes it.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(if FORK_HANDLER_HAS_RUN.load(Ordering::Relaxed) { 0 } else { 1 });
        }
        assert!(child > 0);
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0, "the child hung, crashed or ran no handler");
}

#[test]
fn a_fork_handler_that_runs_before_ours_may_allocate_while_other_threads_do() {
    isolated(|| {
        let (finder, mut history) = (LeakFinder::new(), Vec::new());
        thread::scope(|scope| {
            // The threads stop when this is dropped, even if the loop panics.
            let running = Arc::new(());
            for _ in 0..3 {
                let running = Arc::downgrade(&running);
                scope.spawn(move || {
                    while running.strong_count() > 0 {
                        allocate_in_c_and_rust();
                    }
                });
            }
            for _ in finder.watch(0..150) {
                // The leak makes the finder take snapshots between the forks.
                history.push(block(50_000));
                fork_and_wait();
            }
        });
        assert_verdict(&finder.finish(), Verdict::Leak);
    });
}
