//! The finder's own binary as a file, of which little is ever resident.
//!
//! The usual symbolizers keep tables of all that they have read, and the pages that they read it
//! from. That is about as much as the binary is large, in a process that is short of memory.

use std::cell::Cell;
use std::fs::File;
use std::path::Path;

use gimli::{Dwarf, EndianSlice, NativeEndian};
use leakfinder_recording::{DebugInfo, Symbol};
use memmap2::{Mmap, UncheckedAdvice};
use object::{CompressionFormat, NativeFile, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::dwarf::{self, Read, function_name};
use crate::os::Binary;

/// Dropping pages interrupts every core that the program runs on, so small reads share one drop.
const SMALL_READS_PER_DROP: u32 = 16;

/// The calls at each of the sorted `offsets` into a binary, innermost first.
///
/// Returns `None` if the debug information is in another file, or compressed. A binary that has none
/// gives the names of functions only.
pub(super) fn calls_at(
    path: &Path,
    offsets: &[u64],
    after_unit: &mut dyn FnMut(),
) -> Option<Vec<Vec<Symbol>>> {
    // SAFETY: whoever writes to a loaded binary breaks its code too.
    let image = unsafe { Mmap::map(&File::open(path).ok()?) }.ok()?;
    // SAFETY: the mapping is of a file and read-only, so its pages come back as they were.
    let drop_pages = || _ = unsafe { image.unchecked_advise(UncheckedAdvice::DontNeed) };
    let small_reads = Cell::new(0_u32);
    let after_read = |read: Read| {
        small_reads.set(small_reads.get() + 1);
        if read == Read::Large || small_reads.get() == SMALL_READS_PER_DROP {
            small_reads.set(0);
            drop_pages();
        }
    };
    let file = NativeFile::parse(&*image).ok()?;
    let has = |section| file.section_by_name(section).is_some();
    if !has(".debug_aranges") && (has(".debug_info") || has(".gnu_debuglink")) {
        return None;
    }
    let sections = Dwarf::load(|id| {
        let data = file.section_by_name(id.name()).map(|section| section.compressed_data());
        match data.transpose() {
            Ok(None) => Ok(EndianSlice::new(&[], NativeEndian)),
            Ok(Some(data)) if data.format == CompressionFormat::None => {
                Ok(EndianSlice::new(data.data, NativeEndian))
            }
            _ => Err(()),
        }
    });
    let sections = sections.ok()?;
    if offsets.is_empty() {
        return Some(Vec::new());
    }
    let mut calls = dwarf::calls_at(&sections, offsets, &after_read, after_unit)?;

    // Line tables name only the functions that have others inlined.
    for symbol in file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text) {
        let code = symbol.address()..symbol.address().saturating_add(symbol.size());
        for calls in &mut calls[dwarf::within(offsets, code)] {
            calls.extend(calls.is_empty().then(Symbol::default));
            if let Some(outermost) = calls.last_mut().filter(|call| call.function.is_none()) {
                outermost.function = symbol.name().ok().map(function_name);
                after_read(Read::Small);
            }
        }
    }
    Some(calls)
}

/// What keeps the file of a loaded binary from giving its lines, if anything does.
pub(super) fn obstacle(binary: &Binary) -> Option<DebugInfo> {
    let replaced = || DebugInfo::Replaced(binary.path.display().to_string());
    let Ok(opened) = File::open(&binary.path) else {
        return (!binary.path.exists()).then(replaced);
    };
    // SAFETY: as in `calls_at`.
    let image = unsafe { Mmap::map(&opened) }.ok()?;
    let file = NativeFile::parse(&*image).ok()?;
    if binary.build_id.is_some() && file.build_id().ok()? != binary.build_id.as_deref() {
        return Some(replaced());
    }
    // rustc makes the first section only when it splits debug information off.
    let is_separate =
        [".debug_addr", ".gnu_debuglink"].iter().any(|name| file.section_by_name(name).is_some());
    is_separate.then_some(DebugInfo::Separate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_file_at_a_binarys_path_is_not_read() {
        let own = crate::os::binary().unwrap();
        assert_eq!(obstacle(&own), None);
        let replaced = Some(DebugInfo::Replaced(own.path.display().to_string()));
        assert_eq!(obstacle(&Binary { build_id: Some(vec![1; 20]), ..own }), replaced);
    }
}
