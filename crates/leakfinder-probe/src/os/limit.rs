//! The limit on host memory: the tightest cgroup above the process, or else RAM.

use std::fs;
use std::path::{Path, PathBuf};

use leakfinder_recording::Limit;

/// The limit that applies to this process, if any can be read.
pub fn limit() -> Option<Limit> {
    tightest(|path| fs::read_to_string(path).ok())
}

fn tightest(read: impl Fn(&Path) -> Option<String>) -> Option<Limit> {
    let text = |path: &str| read(Path::new(path)).unwrap_or_default();
    let ram = text("/proc/meminfo").lines().find_map(|line| {
        let kib = line.strip_prefix("MemTotal:")?.split_whitespace().next()?;
        Some((kib.parse::<u64>().ok()?.saturating_mul(1024), "RAM"))
    });
    let mut limits: Vec<_> = ram.into_iter().collect();

    let mounts = text("/proc/self/mountinfo");
    for membership in text("/proc/self/cgroup").lines() {
        let mut fields = membership.splitn(3, ':').skip(1);
        let (Some(controllers), Some(group)) = (fields.next(), fields.next()) else { continue };
        let (source, file_system, file) = match controllers {
            "" => ("cgroup v2", "cgroup2", "memory.max"),
            _ if has_memory(controllers) => ("cgroup v1", "cgroup", "memory.limit_in_bytes"),
            _ => continue,
        };
        for (mount, folder) in mounts.lines().filter_map(|line| locate(line, file_system, group)) {
            let folders = folder.ancestors().take_while(|folder| folder.starts_with(mount));
            let values = folders.filter_map(|folder| read(&folder.join(file))?.trim().parse().ok());
            // Version 1 writes "no limit" as a number near 2^63.
            limits.extend(values.filter(|&bytes| bytes < 1 << 62).map(|bytes| (bytes, source)));
        }
    }
    let (bytes, source) = limits.into_iter().min_by_key(|&(bytes, _)| bytes)?;
    Some(Limit { bytes, source: source.to_owned() })
}

fn has_memory(list: &str) -> bool {
    list.split(',').any(|controller| controller == "memory")
}

/// The mount point and the group's folder, if this line of `mountinfo` mounts its hierarchy.
fn locate<'a>(line: &'a str, file_system: &str, group: &str) -> Option<(&'a str, PathBuf)> {
    let (mount, kind) = line.split_once(" - ")?;
    let (mut mount, mut kind) = (mount.split(' ').skip(3), kind.split(' '));
    let (root, point) = (mount.next()?, mount.next()?);
    if kind.next()? != file_system || (file_system == "cgroup" && !has_memory(kind.nth(1)?)) {
        return None;
    }
    // A container mounts its own group as the root.
    Some((
        point,
        Path::new(point).join(Path::new(group).strip_prefix(root).unwrap_or(Path::new(""))),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_of(files: &[(&str, &str)]) -> Option<(u64, String)> {
        let read = |path: &Path| {
            let mut files = files.iter().chain(&[("/proc/meminfo", "MemTotal:  1000 kB\n")]);
            files.find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string())
        };
        tightest(read).map(|limit| (limit.bytes, limit.source))
    }

    #[test]
    fn a_parent_group_of_version_2_applies() {
        let files = [
            ("/proc/self/cgroup", "0::/job/step\n"),
            ("/proc/self/mountinfo", "30 1 0:26 / /cg rw - cgroup2 cgroup2 rw\n"),
            ("/cg/job/step/memory.max", "max\n"),
            ("/cg/job/memory.max", "5000\n"),
        ];
        assert_eq!(limit_of(&files), Some((5000, "cgroup v2".into())));
    }

    #[test]
    fn a_container_of_version_1_finds_its_group_at_the_mount_point() {
        let files = [
            ("/proc/self/cgroup", "5:cpu:/x\n4:memory:/docker/a\n"),
            (
                "/proc/self/mountinfo",
                "30 1 0:26 /docker/a /cg/memory rw - cgroup cgroup rw,memory\n",
            ),
            ("/cg/memory/memory.limit_in_bytes", "7000\n"),
        ];
        assert_eq!(limit_of(&files), Some((7000, "cgroup v1".into())));
    }

    #[test]
    fn ram_applies_without_a_group() {
        assert_eq!(limit_of(&[]), Some((1_024_000, "RAM".into())));
    }
}
