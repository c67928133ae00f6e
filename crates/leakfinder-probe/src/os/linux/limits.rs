//! What is left of host memory, under each limit that applies to the process.

use std::fs;
use std::path::{Path, PathBuf};

use leakfinder_recording::{Limit, Place, Room};

use super::counters::Statm;
use super::proc_text::{bytes_of, value_of};
use super::process::space_limits;

/// Version 1 of cgroups writes "no limit" as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;

type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

fn read_file(path: &Path) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

/// The limits on host memory.
#[derive(Debug)]
pub struct Limits {
    groups: Vec<Group>,
    /// Whether the kernel refuses what it could not keep its promise of.
    is_strict: bool,
}

/// A cgroup that holds the process, or one above that.
#[derive(Debug)]
struct Group {
    folder: PathBuf,
    is_version_2: bool,
}

impl Limits {
    /// Finds the process's cgroups. Their limits, like the others, are read each time.
    pub fn find() -> Self {
        Self::find_with(&read_file)
    }

    fn find_with(read: Read<'_>) -> Self {
        let text = |path: &str| read(Path::new(path)).unwrap_or_default();
        let (mounts, mut groups) = (text("/proc/self/mountinfo"), Vec::new());
        for membership in text("/proc/self/cgroup").lines() {
            let mut fields = membership.splitn(3, ':').skip(1);
            let (Some(controllers), Some(group)) = (fields.next(), fields.next()) else { continue };
            let is_version_2 = controllers.is_empty();
            if !is_version_2 && !has_memory(controllers) {
                continue;
            }
            for (mount, folder) in mounts.lines().filter_map(|m| locate(m, is_version_2, group)) {
                let folders = folder.ancestors().take_while(|folder| folder.starts_with(&mount));
                groups.extend(folders.map(|folder| Group { folder: folder.into(), is_version_2 }));
            }
        }
        Self { groups, is_strict: text("/proc/sys/vm/overcommit_memory").trim() == "2" }
    }

    /// The room under the limit that leaves least, given the process's resident memory.
    /// The `reserved` address space is given up when it is needed, so it counts as left.
    pub fn room(&self, resident: Option<u64>, reserved: u64) -> Option<Room> {
        let freed = |room: Room| Room {
            used: room.used.saturating_sub(reserved),
            left: room.left.saturating_add(reserved),
            ..room
        };
        let mappings = self.for_mappings().into_iter().map(freed);
        let rooms = self.for_resident(&read_file, resident).into_iter().chain(mappings);
        rooms.min_by_key(|room| room.left)
    }

    /// How much more can be mapped, if any limit makes allocations fail. The others kill.
    pub fn left_to_map(&self) -> Option<u64> {
        self.for_mappings().into_iter().map(|room| room.left).min()
    }

    fn for_resident(&self, read: Read<'_>, resident: Option<u64>) -> Vec<Room> {
        let Some(used) = resident else { return Vec::new() };
        let machine = read(Path::new("/proc/meminfo")).and_then(|text| {
            let left = bytes_of(&text, "MemAvailable:").or_else(|| bytes_of(&text, "MemFree:"))?;
            Some((Limit::Ram, left))
        });
        let lefts = self.groups.iter().filter_map(|group| group.left(read, used)).chain(machine);
        lefts.map(|(limit, left)| Room { place: Place::Host, limit, used, left }).collect()
    }

    fn for_mappings(&self) -> Vec<Room> {
        let [all, private] = space_limits();
        let is_limited = all.or(private).is_some() || self.is_strict;
        let space = is_limited.then(|| Statm::open().and_then(|statm| statm.read()).ok());
        let Some(space) = space.flatten() else { return Vec::new() };
        let commit = self.is_strict.then(|| {
            let text = read_file(Path::new("/proc/meminfo"))?;
            let left =
                bytes_of(&text, "CommitLimit:")?.saturating_sub(bytes_of(&text, "Committed_AS:")?);
            Some(space.private.saturating_add(left))
        });
        let limits = [
            (Limit::AddressSpace, all, space.total),
            (Limit::Data, private, space.private),
            (Limit::Commit, commit.flatten(), space.private),
        ];
        let room = |(limit, most, used): (Limit, Option<u64>, u64)| {
            Some(Room { place: Place::Host, limit, used, left: most?.saturating_sub(used) })
        };
        limits.into_iter().filter_map(room).collect()
    }
}

impl Group {
    /// What its tighter limit leaves, after all its processes. Cached files can be evicted.
    fn left(&self, read: Read<'_>, resident: u64) -> Option<(Limit, u64)> {
        let (limits, current, cached): (&[_], _, _) = if self.is_version_2 {
            let limits = &[(Limit::CgroupV2, "memory.max"), (Limit::CgroupHigh, "memory.high")];
            (limits, "memory.current", ["active_file", "inactive_file"])
        } else {
            let limits = &[(Limit::CgroupV1, "memory.limit_in_bytes")];
            (limits, "memory.usage_in_bytes", ["total_active_file", "total_inactive_file"])
        };
        let number = |file: &str| read(&self.folder.join(file))?.trim().parse::<u64>().ok();
        let figures = read(&self.folder.join("memory.stat")).unwrap_or_default();
        // A container cannot see the groups above its own, but version 1 tells their tightest limit.
        let inherited =
            value_of(&figures, "hierarchical_memory_limit").map(|most| (Limit::CgroupV1, most));
        let limits = limits.iter().filter_map(|&(limit, file)| Some((limit, number(file)?)));
        let (limit, most) =
            limits.chain(inherited).filter(|&(_, most)| most < UNLIMITED).min_by_key(|l| l.1)?;
        let cached = cached.iter().filter_map(|key| value_of(&figures, key));
        let used = cached.fold(number(current).unwrap_or(0), u64::saturating_sub);
        Some((limit, most.saturating_sub(used.max(resident))))
    }
}

fn has_memory(list: &str) -> bool {
    list.split(',').any(|controller| controller == "memory")
}

/// The mount point and the group's folder, if this line of `mountinfo` mounts its hierarchy.
fn locate(line: &str, is_version_2: bool, group: &str) -> Option<(PathBuf, PathBuf)> {
    let (mount, kind) = line.split_once(" - ")?;
    let (mut mount, mut kind) = (mount.split(' ').skip(3), kind.split(' '));
    // The kernel writes these in octal.
    let path = |text: &str| PathBuf::from(text.replace("\\040", " ").replace("\\134", "\\"));
    let (root, point) = (path(mount.next()?), path(mount.next()?));
    let is_ours = match kind.next()? {
        "cgroup2" => is_version_2,
        "cgroup" => !is_version_2 && has_memory(kind.nth(1)?),
        _ => false,
    };
    // A container mounts its own group as the root. A group outside its namespace begins with `..`.
    let below = Path::new(group).strip_prefix(root).ok().filter(|below| !below.starts_with(".."));
    is_ours.then(|| (point.clone(), point.join(below.unwrap_or(Path::new("")))))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::super::proc_text::tests::damaged;
    use super::*;

    const VERSION_2: [(&str, &str); 2] = [
        ("/proc/self/cgroup", "0::/job/step\n"),
        ("/proc/self/mountinfo", "30 1 0:26 / /c\\040g rw shared:4 - cgroup2 cgroup2 rw\n"),
    ];

    /// The tightest limit and what it leaves, for a process with 100 resident bytes.
    fn room_of(files: &[&[(&str, &str)]]) -> Option<(Limit, u64)> {
        let machine = [("/proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:  1000 kB\n")];
        let read = |path: &Path| {
            let mut files = files.iter().copied().flatten().chain(&machine);
            files.find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string())
        };
        let rooms = Limits::find_with(&read).for_resident(&read, Some(100));
        rooms.iter().map(|room| (room.limit, room.left)).min_by_key(|room| room.1)
    }

    #[test]
    fn a_parent_group_leaves_what_its_other_processes_do_not_use() {
        let files = [
            ("/c g/job/step/memory.max", "4000\n"),
            ("/c g/job/step/memory.current", "100\n"),
            ("/c g/job/memory.max", "5000\n"),
            ("/c g/job/memory.high", "max\n"),
            ("/c g/job/memory.current", "4500\n"),
            ("/c g/job/memory.stat", "anon 3000\nfile 1500\ninactive_file 900\nactive_file 100\n"),
        ];
        assert_eq!(room_of(&[&VERSION_2, &files]), Some((Limit::CgroupV2, 1500)));
    }

    #[test]
    fn the_throttle_counts_as_a_limit() {
        let files =
            [("/c g/job/step/memory.max", "4000\n"), ("/c g/job/step/memory.high", "900\n")];
        assert_eq!(room_of(&[&VERSION_2, &files]), Some((Limit::CgroupHigh, 800)));
    }

    #[test]
    fn a_container_of_version_1_finds_its_group_at_the_mount_point() {
        let files = [
            ("/proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/a\n"),
            ("/proc/self/mountinfo", "30 1 0:26 /docker/a /cg rw - cgroup cgroup rw,memory\n"),
            ("/cg/memory.limit_in_bytes", "7000\n"),
            ("/cg/memory.usage_in_bytes", "3000\n"),
            ("/cg/memory.stat", "inactive_file 7\ntotal_inactive_file 1000\n"),
        ];
        assert_eq!(room_of(&[&files]), Some((Limit::CgroupV1, 5000)));
    }

    #[test]
    fn a_container_of_version_1_has_the_limit_of_a_parent_that_it_cannot_see() {
        let files = [
            ("/proc/self/cgroup", "4:memory:/pod/a\n"),
            ("/proc/self/mountinfo", "30 1 0:26 /pod/a /cg rw - cgroup cgroup rw,memory\n"),
            ("/cg/memory.limit_in_bytes", "9223372036854771712\n"),
            ("/cg/memory.usage_in_bytes", "3000\n"),
            ("/cg/memory.stat", "hierarchical_memory_limit 7000\n"),
        ];
        assert_eq!(room_of(&[&files]), Some((Limit::CgroupV1, 4000)));
    }

    #[test]
    fn damaged_files_give_some_room_or_none_without_a_panic() {
        let group = [
            ("/c g/job/memory.max", "5000\n"),
            ("/c g/job/memory.current", "4500\n"),
            ("/c g/job/memory.stat", "inactive_file 900\nactive_file 100\n"),
        ];
        let (random, mut intact) = (&mut StdRng::seed_from_u64(1), 0);
        for _ in 0..5000 {
            let files = VERSION_2.iter().chain(&group);
            let files: Vec<_> = files.map(|&(name, text)| (name, damaged(text, random))).collect();
            let files: Vec<_> = files.iter().map(|(name, text)| (*name, text.as_str())).collect();
            intact += usize::from(room_of(&[&files]) == Some((Limit::CgroupV2, 1500)));
        }
        assert!((1..5000).contains(&intact), "{intact}");
    }

    #[test]
    fn without_a_group_it_is_the_memory_that_the_machine_has_available() {
        assert_eq!(room_of(&[]), Some((Limit::Ram, 1_024_000)));
    }
}
