//! Scans of a few blocks, built in code, and the holders that they have.

use std::sync::Arc;

use leakfinder_recording::scan::{Block, Edge, History, Site, Stack};
use leakfinder_recording::{DependencyCall, Frame, Gain, Holder, Kind, Location, Memory};

use super::*;

const BEFORE_LOOP: StepId = 9;
/// The tests' scans are taken after `NOW` iterations, and measure gains from iteration `SINCE` on.
const NOW: u64 = 30;
const SINCE: u64 = 12;
const TENSOR_SIZE: u64 = 200;

/// Builds a scan in which nothing has been freed, unless a test changes a site's history.
#[derive(Default)]
struct Heap(Scan);

impl Heap {
    /// A block that is made on `line`. Blocks of one line and size have one site.
    fn block(&mut self, line: u32, size: u64, birth: Option<u64>) -> usize {
        let addresses = vec![line.into(), size];
        let stack = self.0.stacks.iter().position(|stack| stack.addresses == addresses);
        let stack = stack.unwrap_or_else(|| {
            let at = Some(Location { file: "train.rs".into(), line, column: None });
            let site =
                Arc::new(Site { path: vec![Frame { function: None, at }], ..Site::default() });
            self.0.stacks.push(Stack { addresses, site, ..Stack::default() });
            self.0.stacks.len() - 1
        });
        let history = &mut self.0.stacks[stack].history;
        history.has_several_births = history.now.blocks > 0;
        history.now.add_block(size);
        if birth < Some(SINCE) {
            history.then.add_block(size);
        } else {
            history.new.add_block(size);
            history.first_birth = history.first_birth.or(birth);
        }
        let (memory, step) = (Memory::Heap, birth.map_or(BEFORE_LOOP, |_| 0));
        let (strong, product, ordinal) = (None, None, Some(self.0.blocks.len() as u64));
        self.0.blocks.push(Block {
            memory,
            size,
            step,
            birth,
            stack,
            strong,
            product,
            ordinal,
            rooted: false,
            filled: None,
            tensor: None,
        });
        self.0.blocks.len() - 1
    }

    fn site(&mut self, block: usize) -> &mut Site {
        Arc::make_mut(&mut self.0.stacks[self.0.blocks[block].stack].site)
    }

    fn point(&mut self, from: usize, targets: &[usize]) {
        for &to in targets {
            let offset = 8 * self.0.edges.iter().filter(|edge| edge.from == from).count();
            self.0.edges.push(Edge { from, offset, to, interior: false });
        }
    }

    /// A block of 1,000 bytes for each iteration.
    fn items(&mut self, line: u32) -> Vec<usize> {
        (0..NOW).map(|birth| self.block(line, 1000, Some(birth))).collect()
    }

    /// A buffer that was last regrown in the loop.
    fn collection(&mut self, line: u32, items: &[usize]) -> usize {
        let buffer = self.block(line, 8, Some(1));
        self.point(buffer, items);
        buffer
    }

    fn tensor(&mut self, line: u32, birth: u64, operands: &[usize]) -> usize {
        let [data, storage, tensor] =
            [736, 64, TENSOR_SIZE].map(|size| self.block(line, size, Some(birth)));
        for block in [storage, tensor] {
            self.0.blocks[block].strong = Some(1);
            self.site(block).by_candle = true;
        }
        self.point(storage, &[data]);
        self.point(tensor, &[storage]);
        self.point(tensor, operands);
        tensor
    }

    fn condense(&self) -> Condensed {
        let scan = Scan { iteration: NOW, since: SINCE, complete: true, ..self.0.clone() };
        condense(&scan, Some(BEFORE_LOOP))
    }

    /// Each holder's line, or 0, its kind, and the bytes that it has gained per iteration.
    fn holders(&self) -> Vec<(u32, Kind, u64)> {
        let summary = |holder: &Holder| {
            let line =
                holder.path.first().and_then(|frame| frame.at.as_ref()).map_or(0, |at| at.line);
            (line, holder.kind, holder.holds.iter().map(|h| h.gained).sum::<u64>() / (NOW - SINCE))
        };
        self.condense().snapshot.holders.iter().map(summary).collect()
    }
}

#[test]
fn a_collection_holds_its_items_and_whatever_owns_it_does_not() {
    let mut heap = Heap::default();
    let items = heap.items(1);
    let (buffer, state) = (heap.collection(2, &items), heap.block(3, 64, None));
    heap.point(state, &[buffer]);
    assert_eq!(heap.holders(), [(2, Kind::GrowingCollection, 1000)]);
    assert_eq!(heap.condense().snapshot.holders[0].holds[0].gain, Gain::Lasting);
}

#[test]
fn short_collections_that_pile_up_are_items_of_the_one_that_has_them() {
    let mut heap = Heap::default();
    let mut sessions = Vec::new();
    for (number, messages) in (0..).zip(heap.items(1).chunks(3)) {
        sessions.push(heap.block(2, 0, Some(3 * number + 2)));
        heap.point(sessions[sessions.len() - 1], messages);
    }
    heap.collection(3, &sessions);
    assert_eq!(heap.holders(), [(3, Kind::GrowingCollection, 1000)]);
}

#[test]
fn a_list_is_kept_by_the_line_that_links_it() {
    let mut heap = Heap::default();
    let mut newest = None;
    for (birth, item) in (0..).zip(heap.items(1)) {
        let node = heap.block(2, 24, Some(birth));
        heap.point(node, &Vec::from_iter(newest.replace(node).into_iter().chain([item])));
    }
    heap.collection(3, newest.as_slice());
    assert_eq!(heap.holders(), [(2, Kind::GrowingCollection, 1024)]);
}

#[test]
fn stored_tensors_keep_their_graphs_unless_they_are_detached() {
    for (op, kind) in [("mean_all", Kind::RetainedGraph), ("detach", Kind::GrowingCollection)] {
        let mut heap = Heap::default();
        let mut losses = Vec::new();
        for birth in 0..NOW {
            let features = heap.tensor(1, birth, &[]);
            losses.push(heap.tensor(2, birth, &[features]));
        }
        heap.site(losses[0]).op = Some(op.into());
        heap.collection(3, &losses);
        assert_eq!((heap.holders()[0].0, heap.holders()[0].1), (3, kind));
    }
}

/// A sum on line 2 that starts afresh every so often. Returns its values, and its terms from line 1.
fn sums(heap: &mut Heap, restart_every: u64) -> (Vec<usize>, Vec<usize>) {
    let (mut sums, mut terms) = (Vec::new(), Vec::new());
    for birth in 0..NOW {
        let earlier = sums.last().copied().filter(|_| birth % restart_every > 0);
        let term = heap.tensor(1, birth, &[]);
        let operands = Vec::from_iter(earlier.into_iter().chain([term]));
        sums.push(heap.tensor(2, birth, &operands));
        terms.push(term);
    }
    (sums, terms)
}

#[test]
fn a_stale_word_that_hits_a_chain_does_not_make_its_own_line_the_chain() {
    let mut heap = Heap::default();
    let (sums, terms) = sums(&mut heap, NOW);
    for &term in &terms[25..] {
        heap.point(term, &[sums[10]]);
    }
    assert_eq!(heap.holders(), [(2, Kind::GraphChain, 2000)]);
}

#[test]
fn a_sum_that_points_at_its_earlier_value_is_a_chain_whatever_stale_slots_say() {
    let mut heap = Heap::default();
    let (sums, _) = sums(&mut heap, NOW);
    heap.collection(3, &sums[14..]);
    assert_eq!(heap.holders(), [(2, Kind::GraphChain, 2000)]);
}

#[test]
fn short_chains_are_kept_by_the_collection_of_their_ends() {
    let mut heap = Heap::default();
    let (sums, _) = sums(&mut heap, 3);
    let ends: Vec<_> = sums.into_iter().skip(2).step_by(3).collect();
    heap.collection(3, &ends);
    assert_eq!(heap.holders(), [(3, Kind::RetainedGraph, 2000)]);
}

#[test]
fn a_stale_word_between_stored_tensors_is_no_chain() {
    let mut heap = Heap::default();
    let (sums, _) = sums(&mut heap, NOW);
    heap.collection(3, &sums);
    assert_eq!(heap.holders(), [(3, Kind::RetainedGraph, 2000)]);
}

#[test]
fn a_window_or_a_stale_slot_takes_nothing_from_the_true_holder() {
    let mut heap = Heap::default();
    let items = heap.items(1);
    heap.collection(2, &items[10..]);
    heap.collection(3, &items);
    assert_eq!(heap.holders(), [(3, Kind::GrowingCollection, 1000)]);
    assert_eq!(heap.condense().snapshot.turnover, [(Memory::Heap, 0, 20)]);
}

#[test]
fn two_holders_of_one_site_are_blamed_for_what_each_holds() {
    let mut heap = Heap::default();
    let (few, many): (Vec<_>, Vec<_>) = heap.items(1).into_iter().partition(|item| item % 3 == 0);
    heap.collection(2, &many);
    heap.collection(3, &few);
    assert_eq!(
        heap.holders(),
        [(2, Kind::GrowingCollection, 666), (3, Kind::GrowingCollection, 333)]
    );
}

#[test]
fn stale_slots_that_point_at_every_witness_do_not_outweigh_the_blocks_that_are_lost() {
    let mut heap = Heap::default();
    let items = heap.items(1);
    heap.collection(2, &items[SINCE as usize..][..8]);
    assert!(heap.condense().has_orphans(|_| true));
    heap.0.swept = true;
    assert_eq!(heap.holders(), [(1, Kind::Unreachable, 1000)]);
}

#[test]
fn blocks_are_unreachable_only_after_a_sweep_has_found_no_pointer() {
    let mut heap = Heap::default();
    let items = heap.items(1);
    assert_eq!(heap.holders(), [(1, Kind::Unknown, 1000)]);
    assert!(heap.condense().has_orphans(|_| true));

    heap.0.swept = true;
    heap.collection(2, &items[16..]);
    assert_eq!(heap.holders(), [(1, Kind::Unreachable, 1000)]);

    for block in &mut heap.0.blocks {
        block.rooted = true;
    }
    heap.0.edges.clear();
    assert_eq!(heap.holders(), [(0, Kind::GrowingCollection, 1000)]);
}

#[test]
fn a_collection_from_before_the_loop_has_no_step_and_is_to_be_watched() {
    let mut heap = Heap::default();
    let (items, buffer) = (heap.items(1), heap.block(2, 4096, None));
    heap.point(buffer, &items);
    let Condensed { snapshot, storages, .. } = heap.condense();
    assert_eq!((snapshot.holders[0].step, snapshot.holders[0].reserved), (None, true));
    assert_eq!(storages, [Storage { holder: 0, block: buffer, newest: 8 * 29 }]);
}

#[test]
fn a_buffer_counts_only_if_it_is_replaced_by_a_larger_one() {
    for (then, midway, expected) in [(1200, 2100, Some(100)), (3000, 3000, None), (0, 3000, None)] {
        let mut heap = Heap::default();
        heap.block(1, 3000, Some(NOW - 1));
        let history = &mut heap.0.stacks[0].history;
        (history.then.blocks, history.then.bytes, history.midway.bytes) = (1, then, midway);
        heap.0.midway = Some(21);
        assert_eq!(heap.holders().pop(), expected.map(|rate| (1, Kind::GrowingBuffer, rate)));
    }
}

#[test]
fn a_librarys_arena_is_kept_by_the_collection_of_those_that_use_its_parts() {
    let in_memory = |memory| {
        let mut heap = Heap::default();
        let regions = [0, 10, 20].map(|birth| heap.block(1, 90_000, Some(birth)));
        let handles: Vec<_> = (0..NOW).map(|birth| heap.block(1, 0, Some(birth))).collect();
        for (birth, &from) in handles.iter().enumerate() {
            heap.0.edges.push(Edge { from, offset: 0, to: regions[birth / 10], interior: true });
        }
        for region in regions {
            heap.0.blocks[region].memory = memory;
        }
        heap.0.stacks[0].history.has_several_births = true;
        heap.collection(2, &regions);
        heap.collection(3, &handles);
        heap.holders().into_iter().find(|holder| holder.2 > 0).map(|holder| holder.0)
    };
    assert_eq!(in_memory(Memory::Native), Some(3));
    assert_eq!(in_memory(Memory::Heap), Some(2));
}

#[test]
fn a_list_that_tch_makes_is_a_chain_of_graphs() {
    let mut heap = Heap::default();
    let nodes = heap.items(1);
    for pair in nodes.windows(2) {
        heap.point(pair[1], &pair[..1]);
    }
    let frame = Frame { function: None, at: None };
    heap.site(nodes[0]).inside.push(DependencyCall::new("tch".into(), None, frame));
    assert_eq!(heap.holders(), [(1, Kind::GraphChain, 1000)]);
}

#[test]
fn a_holder_has_slowed_if_it_gains_fewer_items_than_it_did() {
    let has_slowed = |later_gap: usize| {
        let mut heap = Heap::default();
        let births = (0..SINCE).chain((SINCE..NOW).step_by(later_gap));
        let items: Vec<_> = births.map(|birth| heap.block(1, 1000, Some(birth))).collect();
        heap.collection(2, &items);
        heap.condense().snapshot.holders[0].has_slowed
    };
    assert_eq!([1, 2].map(has_slowed), [false, true]);
}

#[test]
fn buffers_that_have_each_moved_to_a_twin_of_their_site_have_gained_steadily() {
    let mut heap = Heap::default();
    for twin in 0..4 {
        let block = heap.block(1, 3000 + twin, Some(NOW - 1));
        let history = &mut heap.0.stacks[block].history;
        if twin < 2 {
            history.midway.add_block(2100);
        } else {
            *history = History::default();
            history.then.add_block(1200);
        }
    }
    heap.0.blocks.truncate(2);
    heap.0.midway = Some(21);
    assert_eq!(heap.holders(), [(1, Kind::GrowingBuffer, 200)]);
    assert_eq!(heap.condense().snapshot.holders[0].holds[0].gain, Gain::Steady);
}
