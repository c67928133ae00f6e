//! All the pools of a device, counted as one: its own, those that the program has made, and that of its graphs.

use std::ffi::c_int;
use std::ptr;

use leakfinder_recording::{Memory, Pool};

use super::driver::{self, Handle, ask, beside_captures};
use crate::os::lock::Lock;
use crate::own::OwnMemory;

/// The attributes that give the bytes in use and the bytes reserved.
const OF_A_POOL: [c_int; 2] = [7, 5];
const OF_GRAPHS: [c_int; 2] = [0, 2];

/// The pools that blocks were asked from by name, with their memory. The lock is held while they
/// are read, so that none is destroyed meanwhile.
static NAMED: Lock<Vec<(usize, Memory)>> = Lock::new(Vec::new());

/// The counters of a device's pools, if it has any.
pub fn pool(device: u16) -> Option<Pool> {
    let _own = OwnMemory::enter();
    beside_captures(|| {
        let current = driver::pool_of(device)?;
        let mut sum = counters(current)?;
        let named = NAMED.lock();
        let others = named
            .iter()
            .filter(|&&(pool, memory)| memory == Memory::Cuda(device) && pool != current.addr());
        let others =
            others.filter_map(|&(pool, _)| counters(ptr::with_exposed_provenance_mut(pool)));
        for [used, reserved] in others.chain(of_graphs(device)) {
            sum = [sum[0] + used, sum[1] + reserved];
        }
        Some(Pool { device, used: sum[0], reserved: sum[1] })
    })
}

fn counters(pool: Handle) -> Option<[u64; 2]> {
    // SAFETY: the pool is live, and both attributes are 64 bits wide.
    let read =
        |attribute| ask(0, |value| unsafe { driver::pool_attribute(pool, attribute, value) });
    Some([read(OF_A_POOL[0])?, read(OF_A_POOL[1])?])
}

/// What is allocated during a capture is mapped when its graph is launched, which passes no hook.
fn of_graphs(device: u16) -> Option<[u64; 2]> {
    let device = driver::handle(device)?;
    // SAFETY: both attributes are 64 bits wide.
    let read =
        |attribute| ask(0, |value| unsafe { driver::graph_attribute(device, attribute, value) });
    Some([read(OF_GRAPHS[0])?, read(OF_GRAPHS[1])?])
}

/// The memory of a pool that has just given out `block`. The pool is counted from now on.
#[cfg(all(has_hooks, feature = "cuda"))]
pub(super) fn memory_of(pool: Handle, block: u64) -> Memory {
    let (_own, mut named) = (OwnMemory::enter(), NAMED.lock());
    if let Some(&(_, memory)) = named.iter().find(|known| known.0 == pool.addr()) {
        return memory;
    }
    let (_, is_on_host) = driver::locate(block);
    let memory = if is_on_host { Memory::Pinned } else { Memory::Cuda(driver::device_of(block)) };
    named.push((pool.expose_provenance(), memory));
    memory
}

/// Must come before the pool is destroyed.
#[cfg(all(has_hooks, feature = "cuda"))]
pub(super) fn forget(pool: Handle) {
    NAMED.lock().retain(|known| known.0 != pool.addr());
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    unsafe { NAMED.recover(Vec::new()) };
}
