//! The line that is blamed for a leak, for each common way of keeping memory.
//!
//! The comment `// the keeper` marks the line that a test expects.
#![cfg(target_os = "linux")]

mod support;

use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;
use std::{mem, thread};

use leakfinder::{LeakFinder, Report, checkpoint};
use support::{assert_blamed, assert_near, block, isolated, only_leak, scattered, stderr_of};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const KEEPER: &str = "// the keeper";
const ITEM_BYTES: usize = 4000;
/// Over 200 iterations, this makes two million blocks.
const SMALL_BLOCKS_PER_ITERATION: u64 = 10_000;

/// Checks that the marked line is the only keeper, and that it is blamed for the whole rate.
#[track_caller]
fn assert_keeper(report: &Report, bytes_per_iteration: usize) {
    assert_blamed(report, &[KEEPER]);
    assert_near(report.leaks()[0].bytes_per_iteration, bytes_per_iteration as u64, 10);
}

/// A server's memory is read on another thread, which needs time to run.
fn pause() {
    thread::sleep(Duration::from_micros(150));
}

/// Makes an item in one step and has `store` keep it in the next, which must be the one blamed.
#[track_caller]
fn assert_store_is_blamed(mut store: impl FnMut(usize, Vec<u8>)) {
    let finder = LeakFinder::new();
    for index in finder.watch(0..400) {
        let item = block(ITEM_BYTES);
        checkpoint!("make");
        store(index, item);
        checkpoint!("store");
    }
    let report = finder.finish();
    assert_keeper(&report, ITEM_BYTES);
    only_leak(&report, "store");
}

#[test]
fn a_vec_is_blamed_at_its_push() {
    isolated(|| {
        let mut items = Vec::new();
        assert_store_is_blamed(|_, item| {
            items.push(item); // the keeper
        });
    });
}

#[test]
fn a_btree_map_is_blamed_at_its_insert() {
    isolated(|| {
        let mut items = BTreeMap::new();
        assert_store_is_blamed(|index, item| {
            items.insert(scattered(index, usize::MAX), item); // the keeper
        });
    });
}

#[test]
fn a_doubly_linked_list_is_blamed_at_its_push() {
    isolated(|| {
        let mut items = LinkedList::new();
        assert_store_is_blamed(|_, item| {
            items.push_back(item); // the keeper
        });
    });
}

#[test]
fn a_list_whose_new_nodes_point_at_older_ones_is_blamed_where_they_are_linked() {
    struct Node {
        _item: Vec<u8>,
        _older: Option<Box<Node>>,
    }
    isolated(|| {
        let mut newest = None;
        assert_store_is_blamed(|_, item| {
            newest = Some(Box::new(Node { _item: item, _older: newest.take() })); // the keeper
        });
    });
}

#[test]
fn a_channel_that_nobody_reads_is_blamed_at_its_send() {
    isolated(|| {
        let (sender, _unread) = mpsc::channel();
        assert_store_is_blamed(|index, item| {
            sender.send((index, item)).unwrap(); // the keeper
        });
    });
}

/// Each session's list stops growing after four messages. What never stops is the map.
#[test]
fn a_map_of_short_lists_that_is_never_evicted_is_blamed_at_its_insert() {
    isolated(|| {
        let (finder, mut sessions) = (LeakFinder::new(), HashMap::new());
        for index in finder.watch(0..800) {
            let session = index / 4;
            if index % 4 == 0 {
                sessions.insert(session, Vec::new()); // the keeper
            }
            checkpoint!("open");
            sessions.get_mut(&session).unwrap().push(block(ITEM_BYTES));
            checkpoint!("append");
        }
        assert_keeper(&finder.finish(), ITEM_BYTES);
    });
}

/// The map is always fullest during the first insert, so only that one ever makes it regrow.
#[test]
fn of_two_inserts_into_one_map_the_one_whose_items_stay_is_blamed() {
    isolated(|| {
        let (finder, mut jobs) = (LeakFinder::new(), HashMap::new());
        let temporary_ids = -12..0;
        for id in finder.watch(0..900) {
            for temporary in temporary_ids.clone() {
                jobs.insert(temporary, block(80));
            }
            checkpoint!("start");
            for temporary in temporary_ids.clone() {
                jobs.remove(&temporary);
            }
            checkpoint!("complete");
            jobs.insert(id, block(ITEM_BYTES)); // the keeper
            checkpoint!("archive");
        }
        let report = finder.finish();
        assert_keeper(&report, ITEM_BYTES);
        only_leak(&report, "archive");
    });
}

/// A slot of the queue keeps its pointer after the message has been taken out and freed. The
/// forgotten box has the message's size, so `malloc` gives it that very address.
#[test]
fn the_stale_slots_of_a_bounded_queue_take_no_blame_for_forgotten_blocks() {
    isolated(|| {
        let finder = LeakFinder::new();
        let (sender, receiver) = mpsc::sync_channel::<Box<[u8; size_of::<Vec<u8>>()]>>(16);
        let (acknowledge, acknowledged) = mpsc::sync_channel(1);
        thread::spawn(move || {
            for message in receiver {
                drop(black_box(message));
                mem::forget(black_box(Box::new(vec![7_u8; ITEM_BYTES]))); // the keeper
                acknowledge.send(()).unwrap();
            }
        });
        for _ in 0..200 {
            finder.iteration(|| {
                sender.send(Box::default()).unwrap();
                acknowledged.recv().unwrap();
                pause();
            });
        }
        assert_keeper(&finder.finish(), ITEM_BYTES);
    });
}

/// A fixed number of logs, none of which is ever truncated.
struct Logs(Vec<Vec<u8>>);

impl Logs {
    const RECORDS: usize = 4500;

    fn new(count: usize) -> Self {
        Self(vec![Vec::new(); count])
    }

    fn append(&mut self, record: usize) {
        let shard = record * 11 % self.0.len();
        self.0[shard].extend_from_slice(&[7; ITEM_BYTES]); // the keeper
        checkpoint!("append");
    }
}

fn assert_logs_are_blamed_in_a_loop(count: usize) {
    let (finder, mut logs) = (LeakFinder::new(), Logs::new(count));
    for record in finder.watch(0..Logs::RECORDS) {
        logs.append(record);
    }
    assert_blamed(&finder.finish(), &[KEEPER]);
}

fn assert_logs_are_blamed_in_requests(count: usize) {
    let (finder, mut logs) = (LeakFinder::new(), Logs::new(count));
    for record in 0..Logs::RECORDS {
        finder.iteration(|| {
            logs.append(record);
            pause();
        });
        // Spare capacity is read when the finder gets to it. A census waits for it to catch up, so
        // that the end of the run is read in time on a slow machine too.
        if record > Logs::RECORDS / 2 && record % 100 == 0 {
            drop(finder.census());
        }
    }
    assert_blamed(&finder.finish(), &[KEEPER]);
}

#[test]
fn a_table_of_48_growing_buffers_is_blamed_in_a_loop() {
    isolated(|| assert_logs_are_blamed_in_a_loop(48));
}

#[test]
fn a_table_of_300_growing_buffers_is_blamed_in_a_loop() {
    isolated(|| assert_logs_are_blamed_in_a_loop(300));
}

#[test]
fn a_table_of_48_growing_buffers_is_blamed_in_requests() {
    isolated(|| assert_logs_are_blamed_in_requests(48));
}

#[test]
fn a_table_of_300_growing_buffers_is_blamed_in_requests() {
    isolated(|| assert_logs_are_blamed_in_requests(300));
}

#[test]
fn millions_of_small_blocks_in_a_vec_are_all_blamed_on_its_push() {
    isolated(|| {
        let (finder, mut pairs) = (LeakFinder::new(), Vec::new());
        for _ in finder.watch(0..200) {
            for value in 0..SMALL_BLOCKS_PER_ITERATION {
                let pair = Box::new((value, value));
                pairs.push(pair); // the keeper
            }
        }
        let report = finder.finish();
        assert_blamed(&report, &[KEEPER]);
        // Each pair takes 16 bytes, and its place in the `Vec` takes 8.
        assert_near(report.leaks()[0].bytes_per_iteration, 24 * SMALL_BLOCKS_PER_ITERATION, 25);
    });
}

#[test]
fn millions_of_small_forgotten_blocks_are_all_blamed_on_their_line() {
    isolated(|| {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..200) {
            for value in 0..SMALL_BLOCKS_PER_ITERATION {
                mem::forget(black_box(Box::new((value, value)))); // the keeper
            }
        }
        let report = finder.finish();
        assert_keeper(&report, 16 * SMALL_BLOCKS_PER_ITERATION as usize);
    });
}

/// Runs a loop with three leaks and a window, and prints a line to stderr for each finding.
fn print_findings_of_a_mixed_loop() {
    let finder = LeakFinder::new();
    let (mut history, mut index, mut window) = (Vec::new(), BTreeMap::new(), VecDeque::new());
    for iteration in finder.watch(0..400) {
        window.push_back(block(1000 + scattered(iteration, 30_000)));
        if window.len() > 20 {
            window.pop_front();
        }
        checkpoint!("load");
        history.push(block(9000));
        index.insert(iteration, block(2000 + scattered(iteration, 4000)));
        checkpoint!("store");
        mem::forget(block(2000));
        checkpoint!("forget");
    }
    let report = finder.finish();
    let held = report.held().iter().map(|held| &held.growth);
    for leak in report.leaks().iter().chain(report.minor()).chain(held) {
        let place = (leak.memory, &leak.step, &leak.kept_at);
        let judgement = (leak.kind, leak.confidence, leak.onset);
        eprintln!("finding: {place:?} {judgement:?} {}", leak.bytes_per_iteration);
    }
}

/// Each run is a new process, so its addresses and its timing differ from the others'.
#[test]
fn a_single_threaded_loop_gives_the_same_findings_in_every_run() {
    let run = || -> (Vec<String>, Vec<u64>) {
        let stderr = stderr_of(&[], print_findings_of_a_mixed_loop);
        let lines =
            stderr.lines().filter_map(|line| line.strip_prefix("finding: ")?.rsplit_once(' '));
        lines.map(|(finding, rate)| (finding.to_owned(), rate.parse::<u64>().unwrap())).unzip()
    };
    let (first_findings, first_rates) = run();
    assert_eq!(first_findings.len(), 3, "{first_findings:#?}");
    for _ in 0..5 {
        let (findings, rates) = run();
        assert_eq!(findings, first_findings);
        // On a slow machine the snapshots fall on other iterations, which moves a rate by a few bytes.
        for (&rate, &first_rate) in rates.iter().zip(&first_rates) {
            assert_near(rate, first_rate, 1);
        }
    }
}
