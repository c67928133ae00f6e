//! One scan of a window's blocks, and the follow-up questions that its suspects raise.

use std::io;
use std::time::{Duration, Instant};

use leakfinder_analysis::Growth;
use leakfinder_analysis::keeper::{self, Observation, Question, Suspect};
use leakfinder_probe::{Capture, LiveBlock, Origin, scan, traced_blocks};
use leakfinder_recording::heap::Snapshot;
use leakfinder_recording::{Keeper, Kind, Recording, StepRole};

use super::symbols::Symbols;
use super::window::Window;
use super::witnesses::Witnesses;
use super::writer::WriterWatch;
use super::{Lead, snapshot};
use crate::session::{Meter, add_note};

/// With the analysis between them, the two scans pause the loop for under two seconds.
pub(super) const SCAN_TIME: Duration = Duration::from_millis(400);
const SWEEP_TIME: Duration = Duration::from_millis(700);

pub(super) fn keepers(
    recording: &mut Recording,
    meter: &mut Meter,
    window: &Window,
    growing: &[Growth],
    symbols: &mut Symbols,
) -> io::Result<Vec<(Keeper, Lead)>> {
    let mut blocks = traced_blocks();
    // Other finders list the blocks of their threads too.
    if !window.covers_all_threads {
        blocks.retain(|block| !matches!(meter.ledger.origin(block), Origin::Thread(_)));
    }
    let links = scan::links(&blocks, &window.before, Instant::now() + SCAN_TIME)?;
    let mut complete = links.complete && !Capture::is_full();
    let (snapshot, ids) = snapshot::build(recording, meter, symbols, (&blocks, links), |block| {
        window.iteration_of(block)
    });
    let earlier: Vec<_> = ids.iter().map(|id| window.earlier.get(id.as_ref()?).copied()).collect();
    let mut suspects = keeper::suspects(&Observation {
        snapshot: &snapshot,
        iterations: window.iterations() as u32,
        growing,
        earlier: &earlier,
        released: &window.released,
    });
    suspects.retain(|suspect| matters(&suspect.keeper, growing));
    complete &= look_for_holders(&mut suspects, &blocks, complete)?;
    if !complete {
        add_note(
            recording,
            "The heap is too large for the time that a scan may take, so the scan was partial.",
        );
    }

    let found = suspects.into_iter().map(|suspect| {
        let writer = watch_writer(recording, &snapshot, &blocks, &suspect, window.gap());
        let mut keeper = suspect.keeper;
        if keeper.step.is_some_and(|step| recording.steps[step].role == StepRole::BeforeLoop) {
            (keeper.step, keeper.reserved) = (None, true);
        }
        let items = suspect.roots.iter().map(|&root| blocks[root]);
        let witnesses = Witnesses::new(
            items,
            suspect.buffer.map(|b| blocks[b]),
            recording.sampled_iterations(),
        );
        (keeper, Lead { witnesses, writer, window: window.first_iteration() })
    });
    Ok(found.collect())
}

fn matters(keeper: &Keeper, growing: &[Growth]) -> bool {
    keeper.holds.iter().any(|holding| {
        growing
            .iter()
            .any(|growth| growth.memory == holding.memory && growth.step == Some(holding.step))
    })
}

/// Tells unreachable blocks from those whose holder has no stack. Returns whether it read everything.
fn look_for_holders(
    suspects: &mut [Suspect],
    blocks: &[LiveBlock],
    links_complete: bool,
) -> io::Result<bool> {
    let is_orphan = |suspect: &Suspect| suspect.open == Some(Question::Holder);
    let roots: Vec<_> =
        suspects.iter().filter(|s| is_orphan(s)).flat_map(|s| &s.roots).copied().collect();
    if roots.is_empty() {
        return Ok(true);
    }
    let sweep = scan::sweep(blocks, &roots, Instant::now() + SWEEP_TIME)?;
    let mut answers = sweep.held.into_iter();
    for suspect in suspects.iter_mut().filter(|suspect| is_orphan(suspect)) {
        let unheld = answers.by_ref().take(suspect.roots.len()).filter(|held| !held).count();
        let keeper = &mut suspect.keeper;
        // A holder points at every one of them, while stale words point at some.
        let has_holder = 4 * unheld < suspect.roots.len();
        if !has_holder && sweep.complete && links_complete {
            keeper.kind = Kind::Unreachable;
            keeper.view = None;
        } else {
            // Its root's line allocates, and is not the one to change.
            keeper.kind = if has_holder { keeper.kind } else { Kind::Unknown };
            (keeper.step, keeper.path) = (None, Vec::new());
        }
    }
    Ok(sweep.complete)
}

/// A collection that was regrown in the loop was regrown by its keeper. Any other has to be watched.
fn watch_writer(
    recording: &Recording,
    snapshot: &Snapshot,
    blocks: &[LiveBlock],
    suspect: &Suspect,
    gap: u64,
) -> Option<WriterWatch> {
    let Some(Question::Writer { block, offset }) = suspect.open else { return None };
    let role = |step: usize| recording.steps[step].role;
    let collection = &snapshot.blocks[block];
    let regrown =
        snapshot.stacks[collection.stack].regrown && role(collection.step) != StepRole::BeforeLoop;
    let filled_in_loop = suspect.keeper.holds.iter().any(|holding| role(holding.step).is_in_loop());
    let worth_watching = filled_in_loop || role(collection.step) == StepRole::BeforeLoop;
    (!regrown && worth_watching).then(|| WriterWatch::new(&blocks[block], offset, gap))
}
