//! How much more memory the process can have.

use serde::Serialize;

use crate::Place;

/// What is left on the host or on a device, under the limit that leaves least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
pub struct Room {
    /// The host, or a device.
    pub place: Place,
    /// The limit.
    pub limit: Limit,
    /// What this process uses, as that limit counts it.
    pub used: u64,
    /// What it can still have, after all that it and other processes use.
    pub left: u64,
}

/// What ends a process's supply of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "read", derive(serde::Deserialize))]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    /// The machine's memory.
    Ram,
    /// `memory.limit_in_bytes` of a cgroup.
    CgroupV1,
    /// `memory.max` of a cgroup.
    CgroupV2,
    /// `memory.high` of a cgroup, beyond which the kernel all but stops the process.
    CgroupHigh,
    /// `ulimit -v`.
    AddressSpace,
    /// `ulimit -d`.
    Data,
    /// What a kernel that does not overcommit will promise.
    Commit,
    /// A device's memory.
    Device,
}
