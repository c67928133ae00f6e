//! What the text of the files under `/proc` says. Nothing here reads a file.

use std::ops::Range;

use crate::os::types::{AddressSpace, Resident};

/// The number on the line that begins with the word `key`.
pub(super) fn value_of(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == key).then(|| words.next()?.parse().ok())?
    })
}

/// The same, for a figure in KiB.
pub(super) fn bytes_of(text: &str, key: &str) -> Option<u64> {
    value_of(text, key)?.checked_mul(1024)
}

/// Reads `statm`. gVisor leaves its data field at 0, and has that figure in `status`.
pub(super) fn address_space(
    statm: &str,
    page: u64,
    status: impl FnOnce() -> Option<String>,
) -> Option<AddressSpace> {
    let mut fields = statm.split_ascii_whitespace();
    let mut bytes = |skip| fields.nth(skip)?.parse::<u64>().ok()?.checked_mul(page);
    let (total, data) = (bytes(0)?, bytes(4)?);
    let private = Some(data).filter(|&data| data > 0).or_else(|| {
        let status = status()?;
        bytes_of(&status, "VmData:").filter(|&data| data > 0)?.checked_add(main_stack(&status))
    })?;
    Some(AddressSpace { total, private })
}

/// gVisor has no such line, and leaves the stack out of its data.
pub(super) fn main_stack(status: &str) -> u64 {
    bytes_of(status, "VmStk:").unwrap_or(0)
}

/// Where resident memory is not divided, as under gVisor, all of it is taken to be anonymous.
pub(super) fn resident(status: &str) -> Option<Resident> {
    match ["RssAnon:", "RssShmem:", "RssFile:"].map(|key| bytes_of(status, key)) {
        [Some(anonymous), Some(shared), Some(file)] => Some(Resident { anonymous, shared, file }),
        _ => Some(Resident { anonymous: bytes_of(status, "VmRSS:")?, shared: 0, file: 0 }),
    }
}

/// What a mapping is, as far as that decides whether it takes memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backing {
    /// Private and writable.
    Private,
    /// Shared, and either writable or of a file that exists only in memory.
    Shared,
    /// A shared view of a file, whose pages the kernel can drop at any time.
    ReadOnlyFile,
    Other,
    /// A few anonymous pages that may not be touched.
    Guard,
}

/// The path in a line of `maps`, up to its first space. An anonymous mapping's is empty.
pub(super) fn path_of(line: &str) -> &str {
    line.split_ascii_whitespace().nth(5).unwrap_or_default()
}

/// Whether no file on a disk is behind a mapping with this path.
pub(super) fn is_in_memory(path: &str) -> bool {
    !path.starts_with('/')
        || ["/dev/zero", "/dev/shm/", "/memfd:", "/SYSV"].iter().any(|kind| path.starts_with(kind))
}

/// Reads a line of `maps`.
pub(super) fn mapping(line: &str) -> Option<(Range<usize>, Backing)> {
    let mut fields = line.split_ascii_whitespace();
    let (start, end) = fields.next()?.split_once('-')?;
    let (permissions, path) = (fields.next()?, path_of(line));
    let address = |hex| usize::from_str_radix(hex, 16).ok();
    let range = address(start)?..address(end)?;
    let is_in_memory = is_in_memory(path);
    let backing = match permissions.as_bytes() {
        _ if path.starts_with("/dev/") && !is_in_memory => Backing::Other,
        b"---p" if path.is_empty() && range.len() <= 64 << 10 => Backing::Guard,
        [b'r', b'w', _, b'p'] => Backing::Private,
        [_, access, _, b's'] if *access == b'w' || is_in_memory => Backing::Shared,
        [_, _, _, b's'] => Backing::ReadOnlyFile,
        _ => Backing::Other,
    };
    Some((range, backing))
}

#[cfg(test)]
pub(super) mod tests {
    use rand::prelude::*;

    use super::*;

    const LINUX: &str = "Name:\ttrain\nVmRSS:\t 70 kB\nRssAnon:\t 40 kB\nRssFile:\t 20 kB\n\
        RssShmem:\t 10 kB\nVmData:\t 300 kB\nVmStk:\t 132 kB\n";
    const GVISOR: &str = "Name:\ttrain\nVmSize:\t900 kB\nVmRSS:\t70 kB\nVmData:\t300 kB\n";
    const MAPS: [(&str, Backing); 9] = [
        ("1000-3000 rw-p 00000000 00:00 0", Backing::Private),
        ("1000-3000 rw-p 00000000 00:00 0   [heap]", Backing::Private),
        ("1000-3000 r-xp 00000000 08:01 77  /usr/lib/libc.so.6", Backing::Other),
        ("1000-3000 r--s 00000000 08:01 77  /data/my shard.bin", Backing::ReadOnlyFile),
        ("1000-3000 rw-s 00000000 08:01 77  /data/out.bin", Backing::Shared),
        ("1000-3000 r--s 00000000 00:01 77  /memfd:batch (deleted)", Backing::Shared),
        ("1000-3000 r--s 00000000 00:19 77  /dev/shm/batch", Backing::Shared),
        ("1000-3000 rw-s 00000000 00:01 77  /dev/zero (deleted)", Backing::Shared),
        ("1000-3000 rw-s 00000000 00:05 77  /dev/nvidiactl", Backing::Other),
    ];

    /// `text` with a few stretches cut out, or replaced by what a parser may trip over.
    pub(in super::super) fn damaged(text: &str, random: &mut StdRng) -> String {
        const PIECES: [&str; 10] =
            ["", " ", "\n", "-", ":", "0", "é", " - ", "/..", "18446744073709551615"];
        let mut characters: Vec<_> = text.chars().collect();
        for _ in 0..random.random_range(0..4) {
            let from = random.random_range(0..=characters.len());
            let to = characters.len().min(from + random.random_range(0..4));
            characters.splice(from..to, PIECES.choose(random).unwrap().chars());
        }
        characters.into_iter().collect()
    }

    #[test]
    fn the_data_of_gvisor_comes_from_its_status() {
        let space = |statm, status: &str| address_space(statm, 4096, || Some(status.to_owned()));
        let of_kib = |private: u64| Some(AddressSpace { total: 900 << 10, private: private << 10 });
        assert_eq!(space("225 17 5 1 0 108 0\n", ""), of_kib(432));
        assert_eq!(space("225 17 0 0 0 0 0\n", GVISOR), of_kib(300));
        assert_eq!(space("225 17 0 0 0 0 0\n", "VmRSS:\t70 kB\nVmData:\t0 kB\n"), None);
    }

    #[test]
    fn resident_memory_is_found_after_any_number_of_groups() {
        let groups = format!("Groups:\t{}\n", "1234567890 ".repeat(1000));
        let kib = |status| {
            let found = resident(&format!("{groups}{status}"))?;
            Some([found.anonymous, found.shared, found.file].map(|bytes| bytes >> 10))
        };
        assert_eq!([LINUX, GVISOR, ""].map(kib), [Some([40, 10, 20]), Some([70, 0, 0]), None]);
    }

    #[test]
    fn mappings_are_told_by_what_backs_them() {
        for (line, backing) in MAPS {
            assert_eq!(mapping(line), Some((0x1000..0x3000, backing)), "{line}");
        }
    }

    #[test]
    fn damaged_text_is_read_or_refused_without_a_panic() {
        let (random, mut read) = (&mut StdRng::seed_from_u64(1), [0; 3]);
        for round in 0..5000 {
            let status = damaged([LINUX, GVISOR][round % 2], random);
            let statm = damaged("225 17 0 0 0 0 0", random);
            read[0] += usize::from(resident(&status).is_some());
            read[1] += usize::from(address_space(&statm, 4096, || Some(status)).is_some());
            read[2] += usize::from(mapping(&damaged(MAPS[round % 9].0, random)).is_some());
        }
        assert!(read.iter().all(|read| (1000..5000).contains(read)), "{read:?}");
    }
}
