//! What is left on the host and on each device, and what the finder sets aside of that.

use leakfinder_analysis::large_rate;
use leakfinder_probe::os::{self, Limits};
use leakfinder_probe::{cuda, reserve};
use leakfinder_recording::{Device, Gauges, Limit, Memory, Place, Room};

/// The reserve takes no more than one part in this many of what is left.
const SHARE_OF_ROOM: u64 = 8;
/// Enough for a snapshot and for the symbols of a large program.
const MAX_RESERVE: u64 = 512 << 20;
/// Growth may be spread unevenly over its iterations, so this part of a large rate is a sharp rise.
const SHARP: f64 = 0.25;

pub(crate) struct Rooms {
    limits: Limits,
    sharp_rise: i64,
    may_reserve: bool,
}

impl Rooms {
    pub(crate) fn find() -> Self {
        let mut rooms = Self { limits: Limits::find(), sharp_rise: 0, may_reserve: true };
        rooms.read(None, &[]);
        rooms
    }

    /// A rise of this many bytes in one iteration may be the start of large growth.
    #[inline]
    pub(super) fn sharp_rise(&self) -> i64 {
        self.sharp_rise
    }

    /// The finder does not hear of a failure in `malloc` or `mmap`, so it cannot give way then.
    /// While such memory grows, nothing is set aside.
    pub(super) fn do_without_reserve(&mut self, is_without: bool) {
        self.may_reserve = !is_without;
        if is_without {
            reserve::release();
        }
    }

    /// Reads each place's room. Where allocations can fail, it also sees to the reserve.
    #[cold]
    pub(super) fn read(&mut self, gauges: Option<&Gauges>, devices: &[Device]) -> Vec<Room> {
        if let Some(left) = self.limits.left_to_map().filter(|_| self.may_reserve) {
            reserve::keep(reserve_of(left));
        }
        let host = self.host(gauges.and_then(Gauges::resident));
        let rooms: Vec<_> = host
            .into_iter()
            .chain(devices.iter().filter_map(|device| on_device(device.ordinal)))
            .collect();
        self.sharp_rise = sharp_rise_in(&rooms);
        rooms
    }

    fn host(&self, resident: Option<u64>) -> Option<Room> {
        let resident = resident.or_else(|| os::resident().ok().map(|r| r.anonymous + r.shared));
        self.limits.room(resident, reserve::size())
    }

    /// How much more of `memory` the limit allows right now, if that is known.
    pub(crate) fn left_of(&self, memory: Memory) -> Option<u64> {
        match memory.place() {
            Place::Cuda(ordinal) => on_device(ordinal),
            _ => self.host(None),
        }
        .map(|room| room.left)
    }

    /// Whether a mapped file counts against the limit that is nearest.
    pub(crate) fn is_address_space_limited(&self) -> bool {
        self.host(None).is_some_and(|room| room.limit == Limit::AddressSpace)
    }

    /// How much more the host can give right now, the reserve included.
    pub(crate) fn left_on_host(&self) -> u64 {
        self.host(None).map_or(u64::MAX, |room| room.left)
    }
}

/// How much the finder sets aside, of the bytes that are `left` to map.
fn reserve_of(left: u64) -> u64 {
    (left / SHARE_OF_ROOM).min(MAX_RESERVE)
}

fn sharp_rise_in(rooms: &[Room]) -> i64 {
    let least = rooms.iter().map(|room| room.left).min();
    ((SHARP * large_rate(least)) as i64).max(1)
}

fn on_device(ordinal: u16) -> Option<Room> {
    let (pool, unpooled) = (cuda::pool(ordinal), cuda::unpooled_bytes(ordinal));
    // The driver counts what the pool holds for reuse as taken.
    let (pooled, reusable) = pool.map_or((0, 0), |pool| (pool.used, pool.slack()));
    let left = cuda::free_bytes(ordinal)? + reusable;
    Some(Room { place: Place::Cuda(ordinal), limit: Limit::Device, used: unpooled + pooled, left })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::fixtures::host_room;

    #[test]
    fn the_reserve_is_a_small_share_of_the_room_and_has_a_cap() {
        assert_eq!([0, 80 << 20, 64 << 30].map(reserve_of), [0, 10 << 20, 512 << 20]);
    }

    #[test]
    fn the_fullest_place_decides_what_rise_is_sharp() {
        let (roomy, tight) = (host_room(0, 64 << 30), host_room(0, 1200 << 10));
        assert_eq!([sharp_rise_in(&[]), sharp_rise_in(&[roomy])], [4 << 20; 2]);
        assert_eq!(sharp_rise_in(&[roomy, tight]), 1 << 10);
        // Otherwise a loop that stands still in full memory would rise sharply in each iteration.
        assert_eq!(sharp_rise_in(&[host_room(0, 0)]), 1);
    }
}
