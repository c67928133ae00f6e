//! Planted signals, and look-alikes over many seeds.

use std::collections::{HashSet, VecDeque};

use leakfinder_recording::{Account, Level, Memory, Sample};

use super::*;
use crate::mix::mix;

/// Uniform in 0..1.
fn random(seed: u64, i: u64) -> f64 {
    (mix(mix(seed) ^ i) >> 11) as f64 / (1_u64 << 53) as f64
}

/// `level` gives the bytes and blocks after each iteration.
fn judge(iterations: u64, mut level: impl FnMut(u64) -> (u64, u64)) -> Course {
    let mut reading = |i| (i, Some(level(i)).map(|(a, b)| Level::new(a as i64, b as i64)).unwrap());
    let readings: Vec<_> = (0..iterations).map(&mut reading).collect();
    course(&Series { all: Class::new(0, &readings, true), older: Vec::new() })
}

fn rising(course: Course) -> Trend {
    match course {
        Course::Rising(trend) => trend,
        other => panic!("expected growth, got {other:?}"),
    }
}

fn count_rising(seeds: u64, run: impl Fn(u64) -> Course) -> usize {
    (0..seeds).filter(|&seed| matches!(run(seed), Course::Rising(_))).count()
}

#[test]
fn a_steady_leak_has_its_exact_rate_despite_a_jump() {
    let trend = rising(judge(400, |i| (1000 * i + if i > 300 { 50_000 } else { 0 }, i)));
    assert!((trend.rate - 1000.0).abs() < 1.0, "{trend:?}");
    assert_eq!((trend.onset, trend.pace), (0, Pace::Every(1)));
    assert_eq!(rising(judge(20, |i| (64 * i, i))).rate, 64.0);
}

#[test]
fn a_leak_has_not_stopped_because_the_last_requests_in_flight_were_clean() {
    let judge = |clients: u64| {
        let sample = |i: u64| Sample {
            first: i,
            count: 1,
            levels: vec![Some(Level::new(9000 * (i.min(960) / 3) as i64, i.min(960) as i64 / 3))],
            in_flight: Some(clients.min(999 - i) as u32),
            ..Sample::default()
        };
        let accounts = vec![Account { memory: Memory::Heap, step: Some(0) }];
        let samples = (0..1000).map(sample).collect();
        course(&Series::of(&Recording { accounts, samples, ..Recording::default() }, &[0]))
    };
    assert!((rising(judge(64)).rate - 3000.0).abs() < 30.0);
    assert!(matches!(judge(4), Course::Stopped(_, 960)));
}

#[test]
fn a_late_leak_is_not_one_more_jump_of_a_doubling_list() {
    let (mut leaked, mut blocks) = (0, 1);
    let trend = rising(judge(640, |i| {
        if i > 260 && i % 6 == 5 {
            (leaked, blocks) = (leaked + 10_000 + (20_000.0 * random(0, i)) as u64, blocks + 4);
        }
        (4 * (i + 1).next_power_of_two() + leaked, blocks)
    }));
    assert!((3000.0..3700.0).contains(&trend.rate), "{trend:?}");
}

#[test]
fn a_late_leak_has_its_onset() {
    for (iterations, onset) in [(400, 260), (400, 375), (2000, 1970)] {
        let trend = rising(judge(iterations, |i| (500 * (i + 1).saturating_sub(onset), i)));
        assert_eq!((trend.onset, trend.rate), (onset, 500.0));
    }
}

#[test]
fn rare_leaks_are_found() {
    for period in [7, 25, 50, 100] {
        let trend = rising(judge(400, |i| ((i + 1) / period * 10_000, (i + 1) / period)));
        assert!((trend.rate * period as f64 / 10_000.0 - 1.0).abs() < 0.02, "{trend:?}");
    }
    let found = count_rising(200, |seed| {
        let mut events = 0;
        judge(400, |i| {
            events += u64::from(random(seed, i) < 0.04);
            (events * 10_000, events)
        })
    });
    assert!(found >= 190, "{found} of 200");
}

#[test]
fn a_doubling_buffer_is_found_between_its_jumps() {
    for iterations in [100, 400, 500, 1000] {
        let trend = rising(judge(iterations, |i| ((i + 1).next_power_of_two() * 4000, 1)));
        assert_eq!((trend.rate, trend.pace), (4000.0, Pace::Doubling));
    }
}

#[test]
fn a_small_leak_shows_under_a_large_sawtooth() {
    for period in [4, 20, 50] {
        let trend = rising(judge(400, |i| (i % period * 1_000_000 + 64 * i, i % period + i)));
        assert!((trend.rate - 64.0).abs() < 2.0, "{period}: {trend:?}");
    }
}

#[test]
fn bounded_shapes_are_flat() {
    assert_eq!(judge(400, |i| (i.min(250) * 1000, i.min(250))), Course::Flat);
    assert_eq!(judge(400, |i| (u64::from(i > 350) << 30, 1)), Course::Flat);
    for period in [3, 10, 64, 100, 150, 250] {
        assert_eq!(judge(400, |i| (i % period * 1000, i % period)), Course::Flat, "{period}");
    }
    assert!(matches!(judge(400, |i| (i.min(380) * 1000, i.min(380))), Course::Stopped(_, 380)));
}

#[test]
fn random_look_alikes_raise_no_alarm() {
    let size = |seed, i| (-10_000.0 * (1.0 - random(seed, i)).ln()) as u64;
    let noise = count_rising(500, |seed| judge(400, |i| (size(seed, i), 1)));
    let highs = count_rising(500, |seed| {
        let mut high = 0;
        judge(400, |i| {
            high = high.max(size(seed, i));
            (high, 1)
        })
    });
    let replay = count_rising(500, |seed| {
        let mut items = VecDeque::new();
        judge(400, |i| {
            items.push_front(size(seed, i));
            items.truncate(50 + seed as usize % 200);
            (items.iter().sum(), items.len() as u64)
        })
    });
    let cache = count_rising(500, |seed| {
        let mut shapes = HashSet::new();
        judge(400, |i| {
            shapes.insert((random(seed, i) * (4 + seed % 60) as f64) as u64);
            (shapes.len() as u64 * 10_000, shapes.len() as u64)
        })
    });
    let requests = count_rising(500, |seed| {
        let mut tokens = 0;
        judge(400, |i| {
            tokens = if random(seed, i) < 0.05 { 0 } else { tokens + 1 };
            (tokens * 1000, tokens)
        })
    });
    assert_eq!([noise, highs, replay, cache, requests], [0; 5]);
}

#[test]
fn ever_fewer_new_blocks_are_told_from_chance() {
    let slows = |chance: &dyn Fn(u64) -> f64, seed| {
        let mut blocks = 0;
        let mut reading = |i| {
            blocks += i64::from(random(seed, i) < chance(i));
            (i, Level::new(100 * blocks, blocks))
        };
        Floor::new(&Vec::from_iter((0..400).map(&mut reading)), true).gains_ever_fewer_blocks(0)
    };
    assert!((0..100).all(|seed| slows(&|i| 1.0 - i as f64 / 500.0, seed)));
    assert!((0..100).filter(|&seed| slows(&|_| 0.1, seed)).count() <= 3);
}

#[test]
fn an_arena_that_extends_at_ever_rarer_highs_is_hardly_ever_growth() {
    let arena = |seed| {
        let (mut size, mut blocks) = (0, 0);
        judge(1000, |i| {
            let need = (-4e6 * random(seed, i).ln()) as u64;
            if need > size {
                (size, blocks) = (need, blocks + 1);
            }
            (size, blocks)
        })
    };
    let alarms = count_rising(500, arena);
    assert!(alarms <= 5, "{alarms}");
}

#[test]
fn a_cache_of_uneven_items_that_has_filled_is_no_growth() {
    let cache = |seed| {
        let mut items = VecDeque::new();
        judge(600, |i| {
            items.push_back(((200_000 + 1000 * seed) as f64 * random(seed, i)) as u64);
            while items.iter().sum::<u64>() > 48 << 20 {
                items.pop_front();
            }
            (items.iter().sum(), items.len() as u64)
        })
    };
    assert_eq!(count_rising(200, cache), 0);
}

#[test]
fn a_periodic_leak_shows_beside_a_full_buffer_of_uneven_items() {
    let leak = |i: u64| Level::new((i / 10 * 45_000) as i64, (i / 10) as i64);
    let found = count_rising(200, |seed| {
        let mut items = VecDeque::new();
        let total = |i| {
            items.push_front(16_000 + (48_000.0 * random(seed, i)) as i64);
            items.truncate(30);
            let bytes = leak(i).last + items.iter().sum::<i64>();
            (i, Level::new(bytes, leak(i).blocks + items.len() as i64))
        };
        let all: Vec<_> = (0..400).map(total).collect();
        // The buffer's items never get this old.
        let old: Vec<_> = (0..400 - 32).map(|i| (i, leak(i))).collect();
        course(&Series { all: Class::new(0, &all, true), older: vec![Class::new(32, &old, true)] })
    });
    assert_eq!(found, 200);
}
