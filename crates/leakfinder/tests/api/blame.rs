//! Leaks that hide behind bounded memory, or reach their keeper late, and who is blamed for them.

use std::collections::{HashMap, VecDeque};
use std::hint::black_box;
use std::sync::Arc;

use leakfinder::{Confidence, LeakFinder, Verdict, checkpoint};

use crate::support::*;

#[test]
fn a_small_leak_shows_beside_a_queue_of_wandering_length() {
    isolated(|| {
        let (finder, mut queue, mut history) = (LeakFinder::new(), VecDeque::new(), Vec::new());
        let mut length = 8;
        for i in finder.watch(0..1000) {
            length = (length + scattered(i, 3)).saturating_sub(1).min(16);
            queue.pop_front();
            queue.resize_with(length, || block(1 << 20));
            history.push(block(4096));
            checkpoint!("step");
        }
        let report = finder.finish();
        assert_blamed(&report, &["history.push"]);
        assert_near(report.leaks()[0].bytes_per_iteration, 4096, 10);
    });
}

#[test]
fn a_window_in_the_same_step_takes_no_blame() {
    isolated(|| {
        let (finder, mut window, mut history) = (LeakFinder::new(), Vec::new(), Vec::new());
        for i in finder.watch(0..1000) {
            if i % 50 == 0 {
                window.clear();
            }
            window.push(block(1 << 20));
            history.push(block(4096));
            checkpoint!("log");
        }
        assert_blamed(&finder.finish(), &["history.push"]);
    });
}

#[test]
fn cancelled_requests_show_among_those_in_flight() {
    isolated(|| {
        let (finder, mut states, mut running) = (LeakFinder::new(), HashMap::new(), Vec::new());
        for id in finder.watch(0..400) {
            let prompt = block(14_000 + scattered(id, 200_000));
            checkpoint!("parse");
            states.insert(id, prompt);
            if scattered(id + 1000, 20) != 0 {
                running.push((id, id + 2 + scattered(id + 2000, 20)));
            }
            checkpoint!("admit");
            for (done, _) in running.extract_if(.., |request| request.1 <= id) {
                states.remove(&done);
            }
            checkpoint!("finish");
        }
        let report = finder.finish();
        assert_blamed(&report, &["states.insert"]);
        assert!(report.leaks()[0].fix.contains("cancellation"), "{report}");
    });
}

#[test]
fn a_buffer_that_was_drained_earlier_is_seen_to_fill_between_its_doublings() {
    isolated(|| {
        let (finder, mut session) = (LeakFinder::new(), Vec::new());
        for frame in finder.watch(0..1200) {
            session.extend_from_slice(&block(1920));
            checkpoint!("buffer");
            if frame < 400 && frame % 130 == 129 {
                black_box(session.drain(..).count());
            }
            checkpoint!("segment");
        }
        assert_blamed(&finder.finish(), &["session.extend"]);
    });
}

#[test]
fn the_tolerance_applies_to_the_sum_of_a_step() {
    isolated(|| {
        let (finder, mut texts, mut spans) = (LeakFinder::new(), Vec::new(), Vec::new());
        for _ in finder.watch(0..400) {
            texts.push(block(800));
            spans.push(block(600));
            checkpoint!("intern");
        }
        assert_blamed(&finder.finish(), &["texts.push", "spans.push"]);
    });
}

#[test]
fn items_are_followed_to_a_keeper_that_they_reach_late() {
    isolated(|| {
        let finder = LeakFinder::new();
        let (mut active, mut lost, mut removed) = (Vec::new(), Vec::new(), Vec::new());
        for frame in finder.watch(0..400) {
            for n in 0..scattered(frame, 5) {
                active.push((frame + 5 + scattered(8 * frame + n, 40), block(256), block(576)));
            }
            checkpoint!("spawn");
            active.iter_mut().for_each(|track| track.2 = block(576));
            lost.extend(active.extract_if(.., |track| track.0 <= frame));
            checkpoint!("associate");
            removed.extend(lost.extract_if(.., |track| track.0 + 30 <= frame));
            checkpoint!("retire");
        }
        assert_blamed(&finder.finish(), &["removed.extend"]);
    });
}

#[test]
fn a_bounded_table_that_shares_the_items_takes_no_blame() {
    isolated(|| {
        let (finder, mut table, mut archive) = (LeakFinder::new(), HashMap::new(), Vec::new());
        for i in finder.watch(0..400) {
            let item = Arc::new(block(8192));
            table.insert(scattered(i, 64), Arc::clone(&item));
            checkpoint!("index");
            archive.push(item);
            checkpoint!("archive");
        }
        let report = finder.finish();
        assert_blamed(&report, &["archive.push"]);
        assert_near(report.leaks()[0].bytes_per_iteration, 8192, 10);
    });
}

#[test]
fn growth_that_quickens_has_its_true_total_and_an_earlier_end() {
    isolated(|| {
        let (finder, mut kept) = (LeakFinder::new(), Vec::new());
        for i in finder.watch(0..400) {
            kept.push(block(i * 1024));
            checkpoint!("forward");
        }
        let report = finder.finish();
        assert_blamed(&report, &["kept.push"]);
        assert_near(report.leaks()[0].total_bytes, 1024 * 399 * 400 / 2, 2);
        let host = &report.findings().usage[0];
        if let (Some(limit), Some(used), Some(left)) = (host.limit, host.used, host.iterations_left)
        {
            assert!(left < (limit - used) / host.bytes_per_iteration / 2, "{host:?}");
        }
    });
}

#[test]
fn steps_that_are_named_anew_in_each_epoch_hide_nothing() {
    isolated(|| {
        let (finder, mut history) = (LeakFinder::new(), Vec::new());
        for epoch in 0..100 {
            for _ in finder.watch(0..10) {
                history.push(block(65_536));
                checkpoint!(format!("epoch {epoch}"));
            }
        }
        assert_blamed(&finder.finish(), &["history.push"]);
    });
}

#[test]
fn an_idle_finder_does_not_earn_another_its_all_clear() {
    isolated(|| {
        let (_idle, finder, mut history) = (LeakFinder::new(), LeakFinder::new(), Vec::new());
        for _ in finder.watch(0..100) {
            history.push(std::thread::spawn(|| block(1 << 20)).join().unwrap());
        }
        assert_ne!(finder.finish().verdict(), Verdict::NoLeak);
    });
}

#[test]
fn a_leak_that_begins_as_a_cache_in_its_step_fills_up_is_not_put_down_to_that() {
    isolated(|| {
        for (every, bytes, onset) in [(1, 10_000, 320), (3, 50_000, 200)] {
            let (finder, mut cache, mut history) = (LeakFinder::new(), Vec::new(), Vec::new());
            for iteration in finder.watch(0..900) {
                if iteration < 330 && iteration % every == 0 {
                    cache.push(block(bytes));
                }
                if iteration >= onset {
                    history.push(block(10_000));
                }
                checkpoint!("update");
            }
            assert_blamed(&finder.finish(), &["history.push"]);
        }
    });
}

#[test]
fn three_rare_events_give_the_line() {
    isolated(|| {
        let (finder, mut outputs) = (LeakFinder::new(), Vec::new());
        for i in finder.watch(0..320) {
            checkpoint!("train");
            if i % 100 == 99 {
                outputs.push(block(1 << 20));
                checkpoint!("validate");
            }
        }
        let report = finder.finish();
        assert_blamed(&report, &["outputs.push"]);
        assert_eq!(report.leaks()[0].confidence, Confidence::Medium);
    });
}

#[test]
fn a_collection_reserved_before_the_loop_has_both_its_lines() {
    isolated(|| {
        let finder = LeakFinder::new();
        let mut replay = Vec::with_capacity(10_000);
        for _ in finder.watch(0..200) {
            let transition = block(8192);
            checkpoint!("act");
            replay.push(transition);
            checkpoint!("remember");
        }
        let report = finder.finish();
        assert_blamed(&report, &["replay.push"]);
        let reserved_at = report.leaks()[0].reserved_at.as_ref().unwrap();
        assert!(text_of(reserved_at).contains("with_capacity"), "{report}");
    });
}

#[test]
fn could_hide_covers_a_leak_too_rare_to_show_and_is_small_in_a_quiet_run() {
    isolated(|| {
        let could_hide = |bytes| {
            let finder = LeakFinder::new();
            for i in finder.watch(0..400) {
                lose(if i == 300 { bytes } else { 0 });
            }
            let report = finder.finish();
            assert_verdict(&report, Verdict::NoLeak);
            report.findings().could_hide.unwrap()
        };
        assert!(could_hide(0) < 1024);
        assert!(could_hide(40 << 20) >= (40 << 20) / 400);
    });
}
