//! Memory from `malloc` and `mmap`.
#![allow(unsafe_code, reason = "these tests stand in for C libraries")]

use std::ffi::{CString, c_void};
use std::hint::black_box;
use std::process::Command;
use std::sync::Barrier;
use std::{ptr, thread};

use leakfinder::{Kind, LeakFinder, Memory, Verdict, checkpoint};

use crate::support::{
    assert_blamed, assert_near, assert_verdict, block, isolated, lose_native, only_leak, scattered,
};

const LIBRARY: &str = "#include <stdlib.h>
struct node { struct node *next; char text[4088]; };
static struct node *all;
static void remember(void) { struct node *node = malloc(sizeof *node); node->next = all; all = node; }
void codec_decode(void) { remember(); }
void *codec_open(void) { return calloc(1, 8192); }
void codec_close(void *codec) { free(codec); }
struct buffer { char *data; };
static char *region, *table; static size_t size = 1 << 15, used = 1 << 15;
void *arena_take(void) {
    if (used == size) { region = malloc(size *= 2); table = malloc(size / 4); used = 0; }
    struct buffer *buffer = malloc(sizeof *buffer);
    buffer->data = region + used;
    used += 1 << 14;
    return buffer;
}";

/// Builds and loads it with lazy binding, and gives a way to find its functions.
fn load_library() -> impl Fn(&str) -> *mut c_void {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("codec.c"), LIBRARY).unwrap();
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-Wl,-z,lazy", "codec.c", "-o", "libcodec.so"])
        .current_dir(&folder)
        .status();
    assert!(built.unwrap().success());
    let path = CString::new(folder.path().join("libcodec.so").to_str().unwrap()).unwrap();
    // SAFETY: the names are C strings, and the library is never closed.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) };
    // SAFETY: as above.
    move |name| unsafe { libc::dlsym(library, CString::new(name).unwrap().as_ptr()) }
}

fn function<F>(address: *mut c_void) -> F {
    assert!(!address.is_null());
    // SAFETY: the callers name the types that `LIBRARY` has.
    unsafe { std::mem::transmute_copy(&address) }
}

fn map(bytes: usize, flags: i32, file: i32) -> *mut c_void {
    // SAFETY: the kernel chooses the address.
    let start = unsafe {
        libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, file, 0)
    };
    assert_ne!(start, libc::MAP_FAILED);
    start
}

#[test]
fn a_library_that_is_loaded_late_is_named_at_the_call_with_its_function() {
    isolated(|| {
        let (finder, mut decode) = (LeakFinder::new(), None::<extern "C" fn()>);
        for iteration in finder.watch(0..500) {
            if iteration == 300 {
                decode = Some(function(load_library()("codec_decode")));
            }
            checkpoint!("load");
            if let Some(decode) = decode {
                decode();
            }
            checkpoint!("decode");
        }
        let report = finder.finish();
        assert_blamed(&report, &["decode();"]);
        let leak = only_leak(&report, "decode");
        assert_eq!(
            (leak.memory, leak.kind, leak.c_function.as_deref()),
            (Memory::Native, Kind::Native, Some("codec_decode"))
        );
        assert_near(leak.bytes_per_iteration, 4096, 3);
    });
}

#[test]
fn a_collection_of_handles_is_the_keeper_and_closing_them_is_no_leak() {
    isolated(|| {
        let symbol = load_library();
        let open: extern "C" fn() -> *mut c_void = function(symbol("codec_open"));
        let close: extern "C" fn(*mut c_void) = function(symbol("codec_close"));
        let run = |most: usize| {
            let (finder, mut codecs) = (LeakFinder::new(), Vec::new());
            for _ in finder.watch(0..300) {
                let codec = open();
                checkpoint!("open");
                codecs.push(codec);
                codecs.drain(..codecs.len().saturating_sub(most)).for_each(|codec| close(codec));
                checkpoint!("log");
            }
            finder.finish()
        };
        let report = run(usize::MAX);
        assert_blamed(&report, &["codecs.push"]);
        assert_eq!(only_leak(&report, "log").c_function.as_deref(), Some("codec_open"));
        assert_verdict(&run(20), Verdict::NoLeak);
    });
}

#[test]
fn a_collection_of_handles_is_the_keeper_of_the_arena_that_they_lie_in() {
    isolated(|| {
        let take: extern "C" fn() -> *mut c_void = function(load_library()("arena_take"));
        let (finder, mut outputs) = (LeakFinder::new(), Vec::new());
        for _ in finder.watch(0..600) {
            let output = take();
            checkpoint!("infer");
            outputs.push(output);
            checkpoint!("log");
        }
        let report = finder.finish();
        assert_blamed(&report, &["outputs.push"]);
        assert_near(only_leak(&report, "log").bytes_per_iteration, 20 << 10, 10);
    });
}

#[test]
fn a_collection_of_mappings_is_the_keeper() {
    isolated(|| {
        let (finder, mut batches) = (LeakFinder::new(), Vec::new());
        for _ in finder.watch(0..100) {
            // SAFETY: the name is a C string, and the file is this code's alone.
            let batch = unsafe {
                let file = libc::memfd_create(c"batch".as_ptr(), 0);
                libc::ftruncate(file, 1 << 16);
                (map(1 << 16, libc::MAP_SHARED, file), libc::close(file))
            };
            checkpoint!("map");
            batches.push(batch);
            checkpoint!("log");
        }
        let report = finder.finish();
        assert_blamed(&report, &["batches.push"]);
        assert_eq!(only_leak(&report, "log").memory, Memory::Mapped);
    });
}

#[test]
fn only_the_part_of_a_mapping_that_stays_is_counted() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..100) {
            let start = map(1 << 20, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
            // SAFETY: both ranges lie in the new mapping, which nothing uses.
            unsafe {
                libc::munmap(start.byte_add(1 << 19), 1 << 19);
                libc::munmap(start, (1 << 19) - (1 << 16));
            }
            checkpoint!("trim");
        }
        assert_near(only_leak(&finder.finish(), "trim").bytes_per_iteration, 1 << 16, 1);
    });
}

#[test]
fn a_pool_of_threads_is_clean_and_hides_no_leak_of_a_worker() {
    isolated(|| {
        let run =
            |leaks: bool| {
                let (finder, barrier) = (LeakFinder::new(), &Barrier::new(65));
                thread::scope(|scope| {
                    for worker in 0..64 {
                        scope.spawn(move || {
                            for turn in 0..100 {
                                barrier.wait();
                                black_box([0, 1, 2, 3, 4, 5, 6, 7].map(|i| {
                                    block(1 + scattered(worker << 20 | turn << 3 | i, 2400))
                                }));
                                (leaks && worker == 0).then(|| lose_native(4096));
                                barrier.wait();
                            }
                            barrier.wait();
                        });
                    }
                    finder.watch(0..100).for_each(|_| _ = (barrier.wait(), barrier.wait()));
                    (finder.finish(), barrier.wait()).0
                })
            };
        assert_verdict(&run(false), Verdict::NoLeak);
        let report = run(true);
        assert_blamed(&report, &["libc::malloc"]);
        assert_near(report.leaks()[0].bytes_per_iteration, 4096, 3);
    });
}

#[test]
fn a_child_that_is_forked_during_a_call_into_the_loader_can_use_it() {
    isolated(|| {
        let run =
            || LeakFinder::builder().this_thread_only(true).build().watch(0..1).for_each(drop);
        run();
        thread::spawn(|| {
            loop {
                leakfinder_probe::cuda::active_devices();
            }
        });
        for _ in 0..1500 {
            let mut status = 0;
            // SAFETY: the child uses only what glibc and the finder keep usable, and never returns.
            unsafe {
                if libc::fork() == 0 {
                    libc::alarm(60);
                    leakfinder_probe::cuda::active_devices();
                    libc::_exit(0);
                }
                libc::wait(&mut status);
            }
            assert_eq!(status, 0);
        }
    });
}

#[test]
fn a_child_that_is_forked_within_a_request_can_watch_a_loop() {
    isolated(|| {
        let mut status = -1;
        // SAFETY: the child uses only what glibc and the finder keep usable, and never returns.
        LeakFinder::new().iteration(|| unsafe {
            if libc::fork() == 0 {
                let finder = LeakFinder::new();
                finder.watch(0..4).for_each(drop);
                libc::_exit(i32::from(finder.finish().findings().iterations != 4));
            }
            libc::wait(&mut status);
        });
        assert_eq!(status, 0);
    });
}

#[test]
fn frees_through_an_address_from_before_the_hooks_make_no_leak_and_hide_none() {
    let run = |loses: bool| {
        // SAFETY: the name is a C string.
        let free: extern "C" fn(*mut c_void) =
            function(unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"free".as_ptr()) });
        let (finder, mut pool) = (LeakFinder::new(), std::collections::VecDeque::new());
        for iteration in finder.watch(0..300) {
            // SAFETY: `malloc` takes any size.
            pool.push_front(black_box(unsafe {
                libc::malloc(20_000 + scattered(iteration, 20_000))
            }));
            pool.drain(pool.len().min(8)..).filter(|_| !loses).for_each(|block| free(block));
            checkpoint!("decode");
        }
        finder.finish()
    };
    isolated(|| {
        assert_verdict(&run(false), Verdict::NoLeak);
        assert_verdict(&run(true), Verdict::Leak);
    });
}
