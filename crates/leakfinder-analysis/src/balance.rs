//! Sets what the kernel and the driver charge against what is known to take it up.

use leakfinder_recording::{Account, Memory, Place, Recording};
use serde::Serialize;

use crate::levels::{Levels, last_gauges, last_room};

/// What the process is charged for on the host or a device. The other amounts add up to `charged`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Balance {
    /// The host, or a device.
    pub place: Place,
    /// The resident memory that no file backs, or all that the process has of the device.
    pub charged: u64,
    /// Live blocks. On the host, only their pages that have been written to count.
    pub live: u64,
    /// Free memory that the allocator or the pool holds, and a device's rounding to pages.
    pub slack: u64,
    /// Stacks and statics, or a device's context with its modules and streams, as the loop found it.
    pub fixed: u64,
    /// The finder's own memory.
    pub own: u64,
    /// What is left. It is negative if the parts are more than is charged.
    pub unexplained: i64,
}

/// The host's, then each device's, as far as what is charged is known.
pub(crate) fn balances(recording: &Recording) -> Vec<Balance> {
    let host = recording.evidence.pages.as_ref().map(|pages| Balance {
        place: Place::Host,
        charged: pages.resident,
        live: pages.live,
        slack: pages.slack,
        fixed: pages.fixed,
        own: pages.own,
        unexplained: pages.unexplained(),
    });
    let counted = recording.evidence.coverage.counted_devices.iter();
    host.into_iter().chain(counted.filter_map(|&device| of_device(recording, device))).collect()
}

fn of_device(recording: &Recording, device: u16) -> Option<Balance> {
    let (memory, place) = (Memory::Cuda(device), Place::Cuda(device));
    let (sample, room) = last_room(recording, place)?;
    let live = Levels::of_ledger(recording, |other| other == memory).at_or_empty(sample).last;
    let live = (live.max(0) as u64).min(room.used);
    let pool = last_gauges(recording)?.1.pools.iter().find(|pool| pool.device == device);
    let in_pool = pool.map_or(0, |pool| pool.slack());
    // The counter has all that the driver charges beyond the hooks and the pool.
    let counter = recording.accounts.iter().position(|a| *a == Account { memory, step: None })?;
    let (at_first, now) = Levels::of(recording, counter).first_and_last()?;
    let fixed = at_first.min(now).max(0);
    Some(Balance {
        place,
        charged: room.used.saturating_add(in_pool).saturating_add_signed(now),
        live,
        slack: (room.used - live).saturating_add(in_pool),
        fixed: fixed as u64,
        own: 0,
        unexplained: now - fixed,
    })
}
