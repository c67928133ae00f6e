//! Reads what the resident pages hold, and names the sites that pin free ones.

use std::cmp::Reverse;
use std::io;

use leakfinder_probe::{os, rust_uses_malloc, scan};
use leakfinder_recording::{Arrange, Pages, Pin};

use super::symbols::Symbols;
use crate::engine::meter::Meter;

const MAX_PINS: usize = 3;
/// The pins are found from a list of all blocks, which takes up to this much for each.
const BYTES_PER_BLOCK: u64 = 128;
const MAX_BLOCKS: u64 = 500_000;

/// Fails on a system that does not list its mappings.
pub(super) fn read() -> io::Result<Pages> {
    let is_glibcs = rust_uses_malloc() && os::c_uses_malloc();
    let malloc = is_glibcs.then(os::malloc).flatten();
    scan::pages(malloc.map(|malloc| malloc.free))
}

/// The sites that pin most free pages, most first. Fails if the blocks are too many to list.
pub(super) fn pins(meter: &mut Meter, symbols: &mut Symbols) -> io::Result<Vec<Pin>> {
    let most_blocks = MAX_BLOCKS.min(meter.rooms.left_on_host() / BYTES_PER_BLOCK);
    let mut by_site = scan::pins(most_blocks as usize)?;
    by_site.arrange_by_key(|&(block, bytes)| (Reverse(bytes), block.size));
    let mut pins = Vec::new();
    for (block, bytes) in by_site.into_iter().take(MAX_PINS) {
        let Some((step, _)) = meter.birth(&block) else { continue };
        let path = symbols.site(block.site, &meter.rooms).path.clone();
        pins.push(Pin { path, step, bytes });
    }
    Ok(pins)
}
