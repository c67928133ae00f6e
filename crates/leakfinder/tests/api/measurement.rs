//! Rates against planted ones, on every thread and in every kind of host memory.

use std::sync::mpsc;
use std::thread;

use leakfinder::{LeakFinder, Memory, Verdict, checkpoint};

use crate::support::*;

#[test]
fn the_heap_rate_is_within_2_percent() {
    isolated(|| {
        for planted in [1500, 43_242, 1 << 20] {
            let finder = LeakFinder::new();
            for iteration in finder.watch(0..150) {
                let _batch = block(1000 + iteration * 7919 % 200_000);
                checkpoint!("load");
                lose(planted);
                checkpoint!("log");
            }
            let report = finder.finish();
            let leak = only_leak(&report, "log");
            assert_eq!(leak.memory, Memory::Heap);
            assert_near(leak.bytes_per_iteration, planted as u64, 2);
            assert_near(leak.total_bytes, 150 * planted as u64, 10);
        }
    });
}

#[test]
fn sixty_four_bytes_are_located_beside_100_mb_of_churn() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..120) {
            let zeroed = || std::hint::black_box(vec![0_u8; 1_000_000]);
            let activations: Vec<_> = (0..100).map(|_| zeroed()).collect();
            checkpoint!("forward");
            lose(64);
            checkpoint!("log");
            drop(activations);
            checkpoint!("backward");
        }
        let report = finder.finish();
        assert_verdict(&report, Verdict::NoLeak);
        let [minor] = report.minor() else { panic!("{report}") };
        assert_eq!((minor.step.as_deref(), minor.bytes_per_iteration), (Some("log"), 64));
    });
}

#[test]
fn the_table_gives_what_each_step_allocates_and_keeps() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..100) {
            block(1_000_000);
            checkpoint!("churn");
            lose(2000);
            checkpoint!("keep");
        }
        let report = finder.finish();
        let row = |step| report.findings().steps.iter().find(|row| row.step == step).unwrap();
        assert_near(row("churn").allocated.unwrap(), 1_000_000, 2);
        assert!(row("churn").peak.unwrap() >= 1_000_000, "{report}");
        assert_eq!((row("churn").kept, row("keep").kept), (Some(0), Some(2000)));
    });
}

#[test]
fn a_block_freed_on_another_thread_comes_off_its_step() {
    isolated(|| {
        let (sender, receiver) = mpsc::sync_channel(0);
        thread::spawn(move || receiver.into_iter().for_each(drop::<Vec<u8>>));
        let finder = LeakFinder::new();
        for _ in finder.watch(0..200) {
            sender.send(block(100_000)).unwrap();
            checkpoint!("send");
        }
        let report = finder.finish();
        assert_verdict(&report, Verdict::NoLeak);
        assert_eq!(report.minor(), []);
    });
}

#[test]
fn a_lone_finder_answers_for_other_threads_unless_told_not_to() {
    isolated(|| {
        let (sender, receiver) = mpsc::sync_channel(0);
        let loader = move || {
            while sender.send(()).is_ok() {
                lose(8192);
            }
        };
        thread::Builder::new().name("loader".into()).spawn(loader).unwrap();
        let [all, own] = [false, true].map(|only| {
            let finder = LeakFinder::builder().this_thread_only(only).build();
            for () in finder.watch(receiver.iter().take(200)) {
                checkpoint!("train");
            }
            finder.finish()
        });
        assert_near(only_leak(&all, "thread:loader").bytes_per_iteration, 8192, 2);
        assert_verdict(&own, Verdict::NoLeak);
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code, reason = "it names a thread as C does")]
fn a_thread_that_allocates_before_it_names_itself_has_its_own_name() {
    isolated(|| {
        let (sender, receiver) = mpsc::sync_channel(0);
        thread::spawn(move || {
            lose(64);
            // SAFETY: the thread is this one, and the name is a C string of under 16 bytes.
            unsafe { libc::pthread_setname_np(libc::pthread_self(), c"decoder".as_ptr()) };
            while sender.send(()).is_ok() {
                lose(8192);
            }
        });
        let finder = LeakFinder::new();
        for () in finder.watch(receiver.iter().take(200)) {
            checkpoint!("train");
        }
        assert_near(only_leak(&finder.finish(), "thread:decoder").bytes_per_iteration, 8192, 2);
    });
}

#[test]
fn short_lived_threads_add_up_and_leave_nothing_of_their_own() {
    isolated(|| {
        let [clean, leaky] = [0, 8192].map(|bytes| {
            let finder = LeakFinder::new();
            for _ in finder.watch(0..400) {
                thread::spawn(move || lose(bytes)).join().unwrap();
                checkpoint!("spawn");
            }
            finder.finish()
        });
        assert_verdict(&clean, Verdict::NoLeak);
        assert_near(leaky.leaks().iter().map(|leak| leak.bytes_per_iteration).sum(), 8192, 2);
    });
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod outside_the_heap {
    use leakfinder::Kind;

    use super::*;

    fn assert_found(memory: Memory, kind: Kind, leak: impl Fn(usize)) {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..200) {
            let _batch = block(300_000);
            checkpoint!("load");
            leak(65_536);
            checkpoint!("decode");
        }
        let report = finder.finish();
        let leak = only_leak(&report, "decode");
        assert_eq!((leak.memory, leak.kind), (memory, kind), "{report}");
        assert_near(leak.bytes_per_iteration, 65_536, 10);
    }

    #[test]
    fn malloc_is_native() {
        isolated(|| assert_found(Memory::Native, Kind::Native, lose_native));
    }

    #[test]
    fn an_anonymous_mapping_is_mapped() {
        let leak = |bytes| lose_mapping(bytes, libc::MAP_PRIVATE);
        isolated(|| assert_found(Memory::Mapped, Kind::Mapping, leak));
    }

    #[test]
    fn a_shared_mapping_is_mapped() {
        let leak = |bytes| lose_mapping(bytes, libc::MAP_SHARED);
        isolated(|| assert_found(Memory::Mapped, Kind::Mapping, leak));
    }

    #[test]
    fn heap_and_native_leaks_are_each_reported_once() {
        isolated(|| {
            let finder = LeakFinder::new();
            for _ in finder.watch(0..200) {
                lose(200_000);
                checkpoint!("rust");
                lose_native(20_000);
                checkpoint!("c");
            }
            let report = finder.finish();
            let found: Vec<_> =
                report.leaks().iter().map(|leak| (leak.memory, leak.step.as_deref())).collect();
            let planted = [(Memory::Heap, Some("rust")), (Memory::Native, Some("c"))];
            assert_eq!(found, planted, "{report}");
        });
    }
}
