//! The one way to look at the heap: joins the probe's blocks, pointers and stacks into a scan.

use std::io;
use std::time::{Duration, Instant};

use leakfinder_probe::{Failure, LiveBlock, StackId, listed_blocks, own_room, scan};
use leakfinder_recording::scan::{Block, Scan, Stack};
use rustc_hash::FxHashMap;

use super::symbols::offsets_of;
use super::tracer::Tracer;
use crate::meter::Meter;

/// With the analysis between them, a scan and a sweep pause the loop for under two seconds.
const SCAN_TIME: Duration = Duration::from_millis(500);
const SWEEP_TIME: Duration = Duration::from_millis(700);
/// What scanning and condensing take for each block, with a margin.
const BYTES_PER_BLOCK: u64 = 1024;
/// More would show nothing new, and would not fit on a line of the recording.
const MAX_BLOCKS: usize = 80_000;
/// Blocks of so many iterations can show a holder, so they are read however many they are.
const FEWEST_ITERATIONS: usize = 4;

pub(super) struct Scanner {
    /// Its stacks are only addresses.
    pub(super) scan: Scan,
    blocks: Vec<LiveBlock>,
}

impl Scanner {
    /// Reads the latest traced blocks, or `all` that are listed, as far as there is room.
    pub(super) fn scan(
        meter: &mut Meter,
        tracer: &Tracer,
        failure: Option<&Failure<'_>>,
        all: bool,
    ) -> io::Result<Self> {
        let room = meter.rooms.left_on_host().saturating_add(own_room()) / BYTES_PER_BLOCK;
        let room = usize::try_from(room).unwrap_or(usize::MAX);
        let fewest = if room > FEWEST_ITERATIONS * MAX_BLOCKS { FEWEST_ITERATIONS } else { 0 };
        let selection = tracer.select(meter.births(), room.min(MAX_BLOCKS), fewest);
        let (mut listed, mut complete, births) = (Vec::new(), true, meter.births());
        // Births are read at once: requests go on, and a dead block's tag may soon lead elsewhere.
        listed_blocks(|block| {
            if let Some(born) =
                births.of(block).filter(|born| all || selection.wants(block, born.1))
            {
                complete &= listed.len() < room && listed.try_reserve(1).is_ok();
                listed.extend(complete.then_some((*block, born)));
            }
        });
        listed.sort_unstable_by_key(|(block, _)| block.serial);
        let (blocks, born): (Vec<_>, Vec<_>) = listed.into_iter().unzip();
        let links = scan::links(&blocks, Instant::now() + SCAN_TIME)?;

        let (mut stacks, mut known) = (Vec::new(), FxHashMap::default());
        let mut stack_of = |id: Option<StackId>| {
            *known.entry(id).or_insert_with(|| {
                let earlier = id.and_then(|id| tracer.earlier.get(&id).copied());
                stacks.push(Stack { addresses: offsets_of(id), earlier, ..Stack::default() });
                stacks.len() - 1
            })
        };
        let described =
            blocks.iter().zip(born).zip(links.heads).map(|((live, (origin, birth)), head)| {
                let is_traced =
                    birth.is_some_and(|birth| live.captured && selection.is_traced(birth));
                Block {
                    memory: live.memory,
                    size: live.size as u64,
                    step: meter.step_of(origin),
                    birth: birth.filter(|_| is_traced),
                    untraced_birth: birth.filter(|_| !is_traced),
                    stack: stack_of(live.stack),
                    strong: head.strong,
                    product: head.product,
                    rooted: false,
                }
            });
        let described = described.collect();
        let failed = failure.map(|failure| (failure.memory, stack_of(failure.stack)));
        inherit_sizes(
            &mut stacks,
            tracer.earlier.iter().filter(|(id, _)| !known.contains_key(&Some(**id))),
        );
        let scan = Scan {
            iteration: meter.iterations,
            traced: selection.traced,
            blocks: described,
            edges: links.edges,
            stacks,
            complete: complete && links.complete,
            swept: false,
            failed,
        };
        Ok(Self { scan, blocks })
    }

    /// Looks through all the rest of the process for pointers to the blocks.
    pub(super) fn sweep(&mut self) {
        let Ok(sweep) = scan::sweep(&self.blocks, Instant::now() + SWEEP_TIME) else { return };
        self.scan.blocks.iter_mut().zip(sweep.held).for_each(|(block, held)| block.rooted |= held);
        self.scan.swept = sweep.complete;
    }

    pub(super) fn block(&self, index: usize) -> &LiveBlock {
        &self.blocks[index]
    }
}

/// Gives stacks the earlier sizes of those with the same addresses whose blocks are `gone`. Each
/// thread has its own id for a stack, and a buffer's next version may be another thread's.
fn inherit_sizes<'a>(
    stacks: &mut [Stack],
    gone: impl Iterator<Item = (&'a StackId, &'a (u64, u64))>,
) {
    let mut by_addresses = FxHashMap::default();
    for (&id, &earlier) in gone {
        let first = by_addresses.entry(offsets_of(Some(id))).or_insert(earlier);
        *first = earlier.min(*first);
    }
    for stack in stacks.iter_mut().filter(|stack| stack.earlier.is_none()) {
        stack.earlier = by_addresses.remove(&stack.addresses);
    }
}
