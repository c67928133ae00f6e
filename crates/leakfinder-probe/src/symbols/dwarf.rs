//! Finds calls and lines in one pass over each unit of compilation that has any, and builds no tables.

use std::ops::Range;
use std::path::PathBuf;

use gimli::{AttributeValue, DebugInfoOffset, EndianSlice, NativeEndian, constants as dw};
use leakfinder_recording::{Symbol, in_key_order};
use rustc_hash::FxHashMap;

type Bytes<'a> = EndianSlice<'a, NativeEndian>;
type Dwarf<'a> = gimli::Dwarf<Bytes<'a>>;
type Unit<'a> = gimli::Unit<Bytes<'a>>;
type Entry<'a> = gimli::DebuggingInformationEntry<Bytes<'a>>;

/// An inlined call refers to its function, and that to its declaration. More would be a cycle.
const MOST_REFERENCES: usize = 8;

/// How much of the binary has just been read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Read {
    /// A header or a name.
    Small,
    /// A whole unit of compilation.
    Large,
}

/// Which of the sorted `offsets` lie in `code`. What the linker has discarded begins at 0.
pub(super) fn within(offsets: &[u64], code: Range<u64>) -> Range<usize> {
    let index = |end: u64| offsets.partition_point(|&offset| offset < end);
    if code.start == 0 || code.is_empty() { 0..0 } else { index(code.start)..index(code.end) }
}

pub(super) fn function_name(mangled: &str) -> String {
    format!("{:#}", rustc_demangle::demangle(mangled))
}

/// The calls at each of the sorted `offsets`, innermost first, unless they are in other files.
/// `after_read` may drop the pages that have been read.
pub(super) fn calls_at(
    dwarf: &Dwarf<'_>,
    offsets: &[u64],
    after_read: &dyn Fn(Read),
    after_unit: &mut dyn FnMut(),
) -> Option<Vec<Vec<Symbol>>> {
    let (mut starts, mut wanted) = (Vec::new(), FxHashMap::<usize, Vec<u64>>::default());
    let mut units = dwarf.units();
    while let Some(header) = units.next().ok()? {
        starts.push(header.offset().0);
        after_read(Read::Small);
    }
    let mut headers = dwarf.debug_aranges.headers();
    while let Some(header) = headers.next().ok()? {
        let mut entries = header.entries();
        while let Some(code) = entries.next().ok()?.map(|entry| entry.range()) {
            for &offset in &offsets[within(offsets, code.begin..code.end)] {
                wanted.entry(header.debug_info_offset().0).or_default().push(offset);
            }
        }
    }

    let mut calls = vec![Vec::new(); offsets.len()];
    for (start, mut here) in in_key_order(wanted) {
        here.sort_unstable();
        let unit = dwarf.unit(dwarf.unit_header(DebugInfoOffset(start)).ok()?).ok()?;
        let reader = Reader { dwarf, unit: &unit, starts: &starts, after_read };
        let found = unit.dwo_id.is_none().then(|| reader.calls_at(&here))?.ok()?;
        for (offset, found) in here.iter().zip(found) {
            calls[offsets.binary_search(offset).ok()?] = found;
        }
        after_read(Read::Large);
        after_unit();
    }
    Some(calls)
}

struct Reader<'a> {
    dwarf: &'a Dwarf<'a>,
    unit: &'a Unit<'a>,
    /// Where each unit begins.
    starts: &'a [usize],
    after_read: &'a dyn Fn(Read),
}

impl<'a> Reader<'a> {
    fn calls_at(&self, offsets: &[u64]) -> gimli::Result<Vec<Vec<Symbol>>> {
        let mut calls: Vec<Vec<Symbol>> = vec![Vec::new(); offsets.len()];
        let (mut entries, mut skips_below) = (self.unit.entries(), isize::MAX);
        while let Some(entry) = entries.next_dfs()? {
            let is_inlined = entry.tag() == dw::DW_TAG_inlined_subroutine;
            if is_inlined && entry.depth() > skips_below {
                continue;
            }
            if entry.depth() <= skips_below {
                skips_below = isize::MAX;
            }
            if !is_inlined && entry.tag() != dw::DW_TAG_subprogram {
                continue;
            }
            let (mut ranges, mut covered) = (self.dwarf.die_ranges(self.unit, entry)?, Vec::new());
            while let Some(code) = ranges.next()? {
                covered.extend(within(offsets, code.begin..code.end));
            }
            skips_below = if covered.is_empty() { entry.depth() } else { isize::MAX };
            let Some(function) = (!covered.is_empty()).then(|| self.name_of(entry)) else {
                continue;
            };
            for index in covered {
                // Identical functions are merged, and one stands for them all.
                if !is_inlined {
                    calls[index].clear();
                }
                let number = |name| entry.attr(name)?.udata_value();
                let counted = |name| number(name).filter(|&n| n > 0).map(|n| n as u32);
                if let Some(caller) = calls[index].last_mut() {
                    caller.file = number(dw::DW_AT_call_file).and_then(|file| self.path_of(file));
                    caller.line = counted(dw::DW_AT_call_line);
                    caller.column = counted(dw::DW_AT_call_column);
                }
                calls[index].push(Symbol { function: function.clone(), ..Symbol::default() });
            }
        }
        self.add_lines(offsets, &mut calls)?;
        calls.iter_mut().for_each(|calls| calls.reverse());
        Ok(calls)
    }

    /// Gives the last of each offset's calls its line.
    fn add_lines(&self, offsets: &[u64], calls: &mut [Vec<Symbol>]) -> gimli::Result<()> {
        let Some(program) = self.unit.line_program.clone() else { return Ok(()) };
        let (mut rows, mut previous, mut is_discarded) =
            (program.rows(), None::<gimli::LineRow>, false);
        while let Some((_, &next)) = rows.next_row()? {
            match previous {
                None => is_discarded = next.address() == 0,
                Some(_) if is_discarded => {}
                Some(row) => {
                    for calls in &mut calls[within(offsets, row.address()..next.address())] {
                        let line = row.line().map(|line| line.get() as u32);
                        let column = match row.column() {
                            gimli::ColumnType::Column(column) => column.get() as u32,
                            gimli::ColumnType::LeftEdge => 0,
                        };
                        let function = calls.pop().and_then(|call| call.function);
                        let file = self.path_of(row.file_index());
                        calls.push(Symbol { function, file, line, column: line.map(|_| column) });
                    }
                }
            }
            previous = (!next.end_sequence()).then_some(next);
        }
        Ok(())
    }

    fn path_of(&self, file: u64) -> Option<PathBuf> {
        let header = self.unit.line_program.as_ref()?.header();
        let file = header.file(file)?;
        let folder = file.directory(header).filter(|_| file.directory_index() != 0);
        let names = folder.into_iter().chain([file.path_name()]);
        let names = names.filter_map(|name| self.dwarf.attr_string(self.unit, name).ok());
        let parts = self.unit.comp_dir.into_iter().chain(names);
        Some(parts.map(|part| part.to_string_lossy().into_owned()).collect())
    }

    fn name_of(&self, entry: &Entry<'a>) -> Option<String> {
        let (mut entry, mut other) = (entry.clone(), None);
        for _ in 0..MOST_REFERENCES {
            let unit = other.as_ref().unwrap_or(self.unit);
            let first =
                |names: [gimli::DwAt; 2]| names.into_iter().find_map(|name| entry.attr_value(name));
            if let Some(name) = first([dw::DW_AT_linkage_name, dw::DW_AT_name]) {
                let name =
                    function_name(&self.dwarf.attr_string(unit, name).ok()?.to_string_lossy());
                (self.after_read)(Read::Small);
                return Some(name);
            }
            entry = match first([dw::DW_AT_abstract_origin, dw::DW_AT_specification])? {
                AttributeValue::UnitRef(offset) => unit.entry(offset).ok()?,
                AttributeValue::DebugInfoRef(offset) => {
                    let start =
                        *self.starts[..self.starts.partition_point(|&at| at <= offset.0)].last()?;
                    let header = self.dwarf.unit_header(DebugInfoOffset(start)).ok()?;
                    let unit = other.insert(self.dwarf.unit(header).ok()?);
                    unit.entry(offset.to_unit_offset(&unit.header)?).ok()?
                }
                _ => return None,
            };
        }
        None
    }
}
