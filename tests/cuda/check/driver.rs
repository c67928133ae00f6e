//! What the driver itself says, to set against leakfinder.

#![allow(unsafe_code, reason = "it calls the stand-in's own functions, which are C")]

use std::ffi::{CStr, c_int, c_void};

use candle_core::Device;
use candle_core::cuda::cudarc::driver::result::mem_get_info;

use crate::Result;

/// The functions that only the stand-in driver has.
#[derive(Clone, Copy)]
pub(crate) struct StandIn {
    live_bytes: LiveBytes,
    highest_bytes: LiveBytes,
    set_others: SetOthers,
}

type LiveBytes = extern "C" fn(c_int) -> u64;
type SetOthers = extern "C" fn(c_int, u64);

impl StandIn {
    /// `None` on a real driver.
    pub(crate) fn find() -> Option<Self> {
        let (live, set) = (symbol(c"stand_in_live_bytes")?, symbol(c"stand_in_set_others")?);
        let highest = symbol(c"stand_in_highest_bytes")?;
        // SAFETY: stand-in/memory.h declares them with these types.
        Some(unsafe {
            Self {
                live_bytes: std::mem::transmute::<*mut c_void, LiveBytes>(live),
                highest_bytes: std::mem::transmute::<*mut c_void, LiveBytes>(highest),
                set_others: std::mem::transmute::<*mut c_void, SetOthers>(set),
            }
        })
    }

    pub(crate) fn live_bytes(self, device: u16) -> u64 {
        (self.live_bytes)(device.into())
    }

    pub(crate) fn highest_bytes(self, device: u16) -> u64 {
        (self.highest_bytes)(device.into())
    }

    /// Has other processes hold this much of the device.
    pub(crate) fn set_others(self, device: u16, bytes: usize) {
        (self.set_others)(device.into(), bytes as u64);
    }
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name ends in a zero.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null()).then_some(address)
}

/// Opens the first device, and gives the bytes that are free on it.
pub(crate) fn open() -> Result<(Device, usize)> {
    let device = Device::new_cuda(0)?;
    Ok((device, mem_get_info()?.0))
}
