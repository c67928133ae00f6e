//! Takes a snapshot or a census: scans, reads the symbols, and condenses.

use std::io;

use leakfinder_analysis::{Condensed, condense, tensor_lines};
use leakfinder_probe::Failure;
use leakfinder_recording::scan::Scan;
use leakfinder_recording::{CensusLine, Holding, Kind, Memory, Note, StepId};

use super::scanner::{Extent, Scanner};
use super::symbols::Symbols;
use super::tallies::Histories;
use crate::engine::meter::Meter;

/// A scan, and the holders in it.
pub(super) struct Examined {
    pub(super) scanner: Scanner,
    pub(super) condensed: Condensed,
    /// Whether there was room to read its symbols.
    pub(super) is_resolved: bool,
}

/// Scans as widely as it takes to find the holders of the accounts that `matter`.
pub(super) fn examine(
    meter: &mut Meter,
    symbols: &mut Symbols,
    histories: &Histories,
    matters: &dyn Fn(&Holding) -> bool,
    failure: Option<&Failure<'_>>,
) -> io::Result<Examined> {
    let mut scan_with = |extent| -> io::Result<Examined> {
        let mut scanner = Scanner::scan(meter, histories, extent, failure)?;
        let is_resolved = symbols.describe(&mut scanner.scan.stacks, &meter.rooms);
        let condensed = condense(&scanner.scan, meter.steps.before_loop());
        Ok(Examined { scanner, condensed, is_resolved })
    };
    // A failure's report lists all that was live, and has no later snapshot to rely on.
    let first = if failure.is_some() { Extent::WIDE } else { Extent::BRIEF };
    let mut examined = scan_with(first)?;
    let Examined { scanner, condensed, .. } = &examined;
    let is_open = condensed.has_orphans(matters) || condensed.has_contest(matters);
    if is_open && first == Extent::BRIEF && could_be_wider(&scanner.scan) {
        drop(examined);
        examined = scan_with(Extent::WIDE)?;
    }

    let Examined { scanner, condensed, .. } = &mut examined;
    if condensed.has_orphans(matters) {
        scanner.sweep();
        *condensed = condense(&scanner.scan, meter.steps.before_loop());
    }
    // Another thread may have moved a collection from under the sweep.
    if condensed.snapshot.holders.iter().any(|holder| holder.kind == Kind::Unreachable) {
        scanner.sweep();
        *condensed = condense(&scanner.scan, meter.steps.before_loop());
    }
    Ok(examined)
}

/// True if a scan has read only a sample of the blocks. A scan that was cut short is not
/// widened, since a wider one would be cut short too.
fn could_be_wider(scan: &Scan) -> bool {
    scan.sample_width.is_some() && scan.complete
}

/// The live tensors by line, and the bytes of those by step.
#[derive(Default)]
pub(crate) struct Counted {
    pub(crate) lines: Vec<CensusLine>,
    pub(crate) by_step: Vec<(StepId, Memory, i64)>,
    pub(crate) note: Option<Note>,
}

pub(super) fn count_tensors(
    meter: &mut Meter,
    symbols: &mut Symbols,
    histories: &Histories,
) -> Counted {
    let mut scan = match Scanner::scan(meter, histories, Extent::WHOLE, None) {
        Ok(scanner) => scanner.scan,
        Err(error) => {
            return Counted { note: Some(Note::NoScan(error.to_string())), ..Counted::default() };
        }
    };
    let is_resolved = symbols.describe(&mut scan.stacks, &meter.rooms);
    let (lines, data) = tensor_lines(&scan);
    let blocks = data.into_iter().map(|block| &scan.blocks[block]);
    let is_whole = is_resolved && scan.complete && scan.sample_width.is_none();
    Counted {
        lines,
        by_step: blocks.map(|block| (block.step, block.memory, block.size as i64)).collect(),
        note: (!is_whole).then_some(Note::PartialCensus),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sample_that_was_read_to_its_end_is_worth_widening() {
        let widens = |sample_width, complete| {
            could_be_wider(&Scan { sample_width, complete, ..Scan::default() })
        };
        assert_eq!(
            [widens(Some(4), true), widens(Some(4), false), widens(None, true)],
            [true, false, false]
        );
    }
}
