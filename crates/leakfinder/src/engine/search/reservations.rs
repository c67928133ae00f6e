//! Follows large blocks that were allocated ahead, whose filling no ledger sees.

use leakfinder_analysis::LEAST_HELD;
use leakfinder_probe::scan::LARGEST_ASKED;
use leakfinder_probe::{LiveBlock, live_blocks, resident_bytes};
use leakfinder_recording::{Arrange, Reservation};

use super::symbols::Symbols;
use crate::engine::meter::Meter;

/// Only the largest blocks are looked at, since each takes a system call.
const MAX_BLOCKS: usize = 64;

#[derive(Default)]
pub(super) struct Reservations {
    /// Each with its readings.
    blocks: Vec<(LiveBlock, Vec<(u64, u64)>)>,
    read_at: u64,
}

impl Reservations {
    /// Reads them when the run has doubled in length, or `at_the_end` of a loop. Returns those that
    /// are being filled, if it read any.
    pub(super) fn read(
        &mut self,
        meter: &mut Meter,
        symbols: &mut Symbols,
        at_the_end: bool,
    ) -> Option<Vec<Reservation>> {
        let now = meter.iterations;
        if now <= self.read_at + if at_the_end { self.read_at / 16 } else { self.read_at } {
            return None;
        }
        if std::mem::replace(&mut self.read_at, now) == 0 {
            live_blocks(|block| {
                let is_large = block.memory.is_host()
                    && (LEAST_HELD as usize..=LARGEST_ASKED).contains(&block.size);
                self.blocks.extend(is_large.then_some((*block, Vec::new())));
            });
            self.blocks.arrange_by_key(|(block, _)| std::cmp::Reverse(block.size));
            self.blocks.truncate(MAX_BLOCKS);
        }
        let mut has_news = false;
        self.blocks.retain_mut(|(block, written)| {
            let is_full =
                written.last().is_some_and(|last| last.1 + LEAST_HELD > block.size as u64);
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
}

fn is_filling(written: &[(u64, u64)]) -> bool {
    let rises = written.windows(2).filter(|pair| pair[1].1 > pair[0].1).count();
    rises > 1 && written[written.len() - 1].1 >= written[0].1 + LEAST_HELD
}
