//! Memory that grows for a while, or now and then, and is no leak.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::hint::black_box;
use std::sync::Barrier;

use leakfinder::{LeakFinder, Verdict, checkpoint};

use crate::support::*;

/// Runs `step` on a state of its own, 400 times.
fn assert_cleared<State: Default>(step: impl Fn(&mut State, usize)) {
    isolated(|| {
        let (finder, mut state) = (LeakFinder::new(), State::default());
        for iteration in finder.watch(0..400) {
            step(black_box(&mut state), iteration);
            checkpoint!("step");
        }
        assert_verdict(&finder.finish(), Verdict::NoLeak);
    });
}

#[test]
fn warm_up() {
    assert_cleared(|(): &mut (), i| lose(if i < 50 { 100_000 } else { 0 }));
}

/// On a thread, glibc keeps what it has trimmed mapped, and out of its totals.
#[test]
fn a_growing_peak_of_small_blocks() {
    assert_cleared(|(): &mut (), i| drop((0..i).map(|_| block(20_000)).collect::<Vec<_>>()));
}

#[test]
fn a_single_late_jump() {
    assert_cleared(|(): &mut (), i| lose(if i == 350 { 20_000_000 } else { 0 }));
}

#[test]
fn a_cache_over_a_fixed_set_of_shapes() {
    assert_cleared(|cache: &mut HashMap<usize, Vec<u8>>, i| {
        cache.entry(scattered(i, 40)).or_insert_with(|| block(100_000));
    });
}

#[test]
fn a_buffer_that_reaches_its_bound() {
    assert_cleared(|replay: &mut VecDeque<Vec<u8>>, i| {
        replay.push_front(block(10_000 + scattered(i, 40_000)));
        replay.truncate(200);
    });
}

#[test]
fn outputs_cleared_each_epoch() {
    assert_cleared(|outputs: &mut Vec<Vec<u8>>, i| {
        if i % 70 == 0 {
            outputs.clear();
        }
        outputs.push(block(50_000));
    });
}

#[test]
fn a_cache_dropped_after_each_request() {
    assert_cleared(|cache: &mut Vec<u8>, i| match scattered(i, 25) {
        0 => *cache = Vec::new(),
        _ => *cache = [&cache[..], &block(8192)].concat(),
    });
}

#[test]
fn a_workspace_that_sets_ever_rarer_highs() {
    assert_cleared(|workspace: &mut Vec<u8>, i| {
        let needed = scattered(i, 4_000_000);
        if needed > workspace.len() {
            *workspace = block(needed);
        }
    });
}

#[test]
fn a_growing_peak_over_a_flat_floor() {
    assert_cleared(|(): &mut (), i| drop(block(i * 20_000)));
}

#[test]
fn pages_of_an_old_allocation_becoming_resident() {
    assert_cleared(|arena: &mut Vec<u8>, i| {
        if i == 0 {
            arena.reserve_exact(400 * 100_000);
        }
        arena.extend_from_slice(&block(100_000));
    });
}

#[test]
fn a_list_of_losses() {
    assert_cleared(|losses: &mut Vec<f32>, i| losses.push(i as f32));
}

#[test]
fn a_heap_of_the_longest_items_so_far() {
    assert_cleared(|longest: &mut BinaryHeap<Reverse<(usize, Vec<u8>)>>, i| {
        let length = scattered(i, 500_000);
        longest.push(Reverse((length, block(length))));
        if longest.len() > 100 {
            longest.pop();
        }
    });
}

/// glibc counts each thread's cache of freed blocks as in use.
#[test]
fn a_pool_of_threads_that_free_all_they_allocate() {
    isolated(|| {
        let (finder, barrier) = (LeakFinder::new(), &Barrier::new(65));
        let meet = || [barrier.wait(), barrier.wait()];
        std::thread::scope(|scope| {
            for thread in 0..64 {
                scope.spawn(move || {
                    for round in 0..100 {
                        let seed = 8 * (100 * thread + round);
                        black_box(
                            [0, 1, 2, 3, 4, 5, 6, 7].map(|n| block(scattered(seed + n, 2400))),
                        );
                        meet();
                    }
                    barrier.wait();
                });
            }
            for _ in finder.watch(0..100) {
                meet();
                checkpoint!("work");
            }
            let report = finder.finish();
            barrier.wait();
            assert_verdict(&report, Verdict::NoLeak);
        });
    });
}
