//! Follows large blocks that were allocated ahead, whose filling no ledger sees.

use leakfinder_analysis::LEAST_HELD;
use leakfinder_probe::scan::LARGEST_ASKED;
use leakfinder_probe::{LiveBlock, live_blocks, resident_bytes};
use leakfinder_recording::{Arrange, Reservation};

use super::symbols::Symbols;
use crate::engine::meter::Meter;

/// Only the largest blocks are looked at, since each takes a system call.
const MAX_BLOCKS: usize = 64;

/// Why the reservations might be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    /// The regular check, which reads them each time that the run has doubled in length.
    Routine,
    /// Resident memory outgrows the live blocks, so blocks that were made later are looked at too.
    Surplus,
    EndOfLoop,
}

#[derive(Default)]
pub(super) struct Reservations {
    /// Each with its readings.
    blocks: Vec<(LiveBlock, Vec<(u64, u64)>)>,
    read_at: u64,
}

impl Reservations {
    /// Returns those that are being filled, if it has read any.
    pub(super) fn read(
        &mut self,
        meter: &mut Meter,
        symbols: &mut Symbols,
        occasion: Occasion,
    ) -> Option<Vec<Reservation>> {
        let now = meter.iterations;
        if !self.is_due(now, occasion) {
            return None;
        }
        if std::mem::replace(&mut self.read_at, now) == 0 || occasion == Occasion::Surplus {
            self.add_largest_blocks();
        }
        let mut has_news = false;
        self.blocks.retain_mut(|(block, written)| {
            let is_full = is_full(written, block.size as u64);
            if !is_full && block.is_live() {
                written.push((now, resident_bytes(block) as u64));
                has_news = true;
            }
            is_filling(written) || (!is_full && block.is_live())
        });
        let filling = self.blocks.iter().filter(|(_, written)| is_filling(written));
        let reservation = |(block, written): &(LiveBlock, Vec<_>)| {
            let (path, step) =
                (symbols.site(block.site, &meter.rooms).path.clone(), meter.birth(block)?.0);
            Some(Reservation {
                path,
                memory: block.memory,
                step,
                size: block.size as u64,
                written: written.clone(),
            })
        };
        has_news.then(|| filling.filter_map(reservation).collect())
    }

    fn is_due(&self, now: u64, occasion: Occasion) -> bool {
        let wait = if occasion == Occasion::Routine { self.read_at } else { self.read_at / 16 };
        now > self.read_at + wait
    }

    fn add_largest_blocks(&mut self) {
        let mut large = Vec::new();
        live_blocks(|block| {
            let is_large = (LEAST_HELD as usize..=LARGEST_ASKED).contains(&block.size);
            large.extend((is_large && block.memory.is_host()).then_some(*block));
        });
        large.arrange_by_key(|block| std::cmp::Reverse(block.size));
        for block in large.into_iter().take(MAX_BLOCKS) {
            if self.blocks.iter().all(|known| known.0 != block) {
                self.blocks.push((block, Vec::new()));
            }
        }
    }
}

/// True if too little of a block of `size` bytes is unwritten to be worth another reading.
fn is_full(written: &[(u64, u64)], size: u64) -> bool {
    written.last().is_some_and(|last| last.1 + LEAST_HELD > size)
}

fn is_filling(written: &[(u64, u64)]) -> bool {
    let rises = written.windows(2).filter(|pair| pair[1].1 > pair[0].1).count();
    rises > 1 && written[written.len() - 1].1 >= written[0].1 + LEAST_HELD
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_routine_reading_waits_for_the_run_to_double_and_others_for_a_sixteenth() {
        assert!(Reservations::default().is_due(1, Occasion::Routine));
        let read = Reservations { read_at: 160, ..Reservations::default() };
        assert_eq!([320, 321].map(|now| read.is_due(now, Occasion::Routine)), [false, true]);
        for occasion in [Occasion::Surplus, Occasion::EndOfLoop] {
            assert_eq!([170, 171].map(|now| read.is_due(now, occasion)), [false, true]);
        }
    }

    #[test]
    fn a_block_is_filling_after_two_rises_that_add_up_to_a_mebibyte() {
        assert!(is_filling(&[(1, 10), (2, 11), (4, 10 + LEAST_HELD)]));
        assert!(!is_filling(&[(1, 10), (2, 11), (4, 9 + LEAST_HELD)]));
        assert!(!is_filling(&[(1, 10), (2, 10), (4, 100 * LEAST_HELD)]));
        assert!(!is_filling(&[]));
    }

    #[test]
    fn a_block_is_full_when_less_than_a_mebibyte_is_unwritten() {
        let size = 8 * LEAST_HELD;
        assert!(!is_full(&[], size));
        assert!(!is_full(&[(1, 7 * LEAST_HELD)], size));
        assert!(is_full(&[(1, 0), (2, 7 * LEAST_HELD + 1)], size));
    }
}
