//! The resident pages of each mapping, from `/proc/self/smaps`.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use super::proc_text::{self, Backing, bytes_of};
use crate::os::types::{Purpose, ResidentMapping};

/// glibc aligns each heap of its threads' arenas to this.
const ARENA_ALIGNMENT: usize = 64 << 20;

/// In the order of their addresses. The kernel walks all page tables for this.
pub(crate) fn resident_mappings() -> io::Result<Vec<ResidentMapping>> {
    let mut smaps = BufReader::new(File::open("/proc/self/smaps")?);
    let (mut list, mut line) = (List::default(), Vec::new());
    while smaps.read_until(b'\n', &mut line)? > 0 {
        list.add_line(&String::from_utf8_lossy(&line));
        line.clear();
    }
    Ok(list.finish())
}

#[derive(Default)]
struct List {
    mappings: Vec<ResidentMapping>,
    /// Whether the last mapping is shared memory, all of whose pages count.
    is_shared: bool,
    /// A mapping that begins here is a stack above its guard, or the zeroed statics of a file.
    fixed_start: usize,
}

impl List {
    /// A mapping's first line is as in `maps`, and the lines of its figures follow.
    fn add_line(&mut self, line: &str) {
        if let Some((range, backing)) = proc_text::mapping(line) {
            let path = proc_text::path_of(line);
            self.is_shared = backing == Backing::Shared && proc_text::is_in_memory(path);
            let is_file = path.starts_with('/') && !self.is_shared;
            let purpose = if path == "[heap]" || range.start.is_multiple_of(ARENA_ALIGNMENT) {
                Purpose::Heap
            } else if is_file || path == "[stack]" || range.start == self.fixed_start {
                Purpose::Fixed
            } else {
                Purpose::Unknown
            };
            if backing == Backing::Guard || (is_file && backing == Backing::Private) {
                self.fixed_start = range.end;
            }
            self.mappings.pop_if(|last| last.bytes == 0);
            self.mappings.push(ResidentMapping { range, bytes: 0, purpose });
        } else if let Some(last) = self.mappings.last_mut() {
            if let Some(bytes) = bytes_of(line, if self.is_shared { "Rss:" } else { "Anonymous:" })
            {
                last.bytes = bytes;
            }
            // The finder keeps its own mappings out of core dumps, which also sets them apart here.
            let flags = line.strip_prefix("VmFlags:").unwrap_or_default();
            let has = |flag| flags.split_whitespace().any(|known| known == flag);
            if has("dd") && !has("sh") && !has("dc") {
                last.purpose = Purpose::Own;
            } else if has("gu") {
                // From glibc 2.42 on, a stack's guard lies within its mapping.
                last.purpose = Purpose::Fixed;
            }
        }
    }

    fn finish(mut self) -> Vec<ResidentMapping> {
        self.mappings.pop_if(|last| last.bytes == 0);
        self.mappings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_mapping_has_its_purpose_and_the_pages_that_no_file_backs() {
        let mappings = [
            ("1000-2000 r-xp 0 08:01 7 /bin/train", 4, 0, ""),
            ("2000-3000 rw-p 0 08:01 7 /bin/train", 4, 1, ""),
            ("3000-4000 rw-p 0 00:00 0", 2, 2, ""),
            ("5000-9000 rw-p 0 00:00 0 [heap]", 3, 3, ""),
            ("a000-b000 ---p 0 00:00 0", 0, 0, ""),
            ("b000-d000 rw-p 0 00:00 0", 4, 4, "nh"),
            ("d000-e000 rw-p 0 00:00 0", 5, 5, "dd"),
            ("e000-f000 rw-p 0 00:00 0", 6, 6, "nh gu"),
            ("f000-1f000 rw-s 0 00:01 9 /memfd:batch (deleted)", 7, 0, "sh"),
            ("20000-30000 rw-s 0 08:01 8 /data/out.bin", 8, 0, "sh"),
        ];
        let mut list = List::default();
        for (first, all, anonymous, flags) in mappings {
            let text =
                format!("{first}\nRss: {all} kB\nAnonymous: {anonymous} kB\nVmFlags: rd {flags}");
            text.lines().for_each(|line| list.add_line(line));
        }
        let found = Vec::from_iter(list.finish().into_iter().map(|m| (m.bytes >> 10, m.purpose)));
        use Purpose::{Fixed, Heap, Own, Unknown};
        assert_eq!(
            found,
            [(1, Fixed), (2, Fixed), (3, Heap), (4, Fixed), (5, Own), (6, Fixed), (7, Unknown)]
        );
    }
}
