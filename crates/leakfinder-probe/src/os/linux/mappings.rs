//! The process's mappings, from `/proc/self/maps`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use super::counters::page_size;

/// The size of all shared mappings but those of devices.
///
/// # Errors
/// If `/proc` cannot be read.
pub fn shared_mappings() -> io::Result<u64> {
    let mut total = 0;
    for_each(|range, permissions| {
        if permissions.ends_with('s') {
            total += range.len() as u64;
        }
    })?;
    Ok(total)
}

/// The private, writable mappings: the only ones in which a Rust owner can be.
pub(crate) fn private_mappings() -> io::Result<Vec<Range<usize>>> {
    let mut mappings = Vec::new();
    for_each(|range, permissions| {
        if permissions.starts_with("rw") && permissions.ends_with('p') {
            mappings.push(range);
        }
    })?;
    Ok(mappings)
}

fn for_each(mut each: impl FnMut(Range<usize>, &str)) -> io::Result<()> {
    let mut maps = BufReader::new(File::open("/proc/self/maps")?);
    let mut line = Vec::new();
    while maps.read_until(b'\n', &mut line)? > 0 {
        if let Some((range, permissions)) = parse(&String::from_utf8_lossy(&line)) {
            each(range, permissions);
        }
        line.clear();
    }
    Ok(())
}

fn parse(line: &str) -> Option<(Range<usize>, &str)> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let (permissions, path) = (fields.next()?, fields.nth(3).unwrap_or_default());
    let is_device =
        path.starts_with("/dev/") && path != "/dev/zero" && !path.starts_with("/dev/shm");
    let address = |hex| usize::from_str_radix(hex, 16).ok();
    (!is_device).then_some((address(start)?..address(end)?, permissions))
}

/// The stretches of a mapping that are in memory. Reading the others would fault them in.
pub(crate) fn resident_parts(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    const PAGES: usize = 4096;
    let page = page_size();
    (range.start / page * page..range.end).step_by(PAGES * page).flat_map(move |start| {
        let len = (range.end - start).min(PAGES * page);
        // If the kernel will not say, all pages count as resident.
        let mut resident = vec![1_u8; len.div_ceil(page)];
        // SAFETY: the kernel writes one byte per page, and checks the range itself.
        unsafe {
            libc::mincore(std::ptr::without_provenance_mut(start), len, resident.as_mut_ptr())
        };
        let mut parts = Vec::new();
        let mut at = start;
        for run in resident.chunk_by(|a, b| a & 1 == b & 1) {
            if run[0] & 1 == 1 {
                parts.push(at.max(range.start)..at + run.len() * page);
            }
            at += run.len() * page;
        }
        parts
    })
}
