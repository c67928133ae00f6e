//! What the driver itself says, to set against leakfinder.

#![allow(unsafe_code, reason = "it calls the driver, which is C")]

use std::ffi::{CStr, c_int, c_void};

use candle_core::Device;
use candle_core::cuda::cudarc::driver::result::mem_get_info;
use candle_core::cuda::cudarc::driver::sys::{self, CUresult};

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

/// Has `call` write an address or a handle.
pub(crate) fn made(call: impl FnOnce(*mut u64) -> CUresult) -> Result<u64> {
    let mut block = 0;
    call(&raw mut block).result()?;
    Ok(block)
}

/// A pool on the first device or the host's first node, which never gives memory back by itself.
pub(crate) fn create_pool(location: sys::CUmemLocationType) -> Result<sys::CUmemoryPool> {
    let (threshold, mut never) =
        (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
    // SAFETY: zero is a valid value of each property, and the threshold has 64 bits.
    unsafe {
        let mut properties: sys::CUmemPoolProps = std::mem::zeroed();
        properties.allocType = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = location;
        let pool =
            made(|pool| sys::cuMemPoolCreate(pool.cast(), &properties))? as sys::CUmemoryPool;
        sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut never).cast()).result()?;
        Ok(pool)
    }
}

/// A graph that allocates `bytes` and frees them again, ready to be launched on `stream`.
pub(crate) fn capture_graph(stream: sys::CUstream, bytes: usize) -> Result<sys::CUgraphExec> {
    // SAFETY: the stream is live, and each call gets what the one before made.
    unsafe {
        sys::cuStreamBeginCapture_v2(
            stream,
            sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
        )
        .result()?;
        sys::cuMemFreeAsync(made(|block| sys::cuMemAllocAsync(block, bytes, stream))?, stream)
            .result()?;
        let graph = made(|graph| sys::cuStreamEndCapture(stream, graph.cast()))? as sys::CUgraph;
        let ready = made(|ready| sys::cuGraphInstantiateWithFlags(ready.cast(), graph, 0))?;
        sys::cuGraphDestroy(graph).result()?;
        Ok(ready as sys::CUgraphExec)
    }
}
