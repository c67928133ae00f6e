//! The hooks of the driver's calls that allocate and free.

use std::ffi::{c_int, c_uint};
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Memory;

use super::driver::{
    self, HAS_HAD_MANAGED_MEMORY, HOOK_WAS_CALLED, Handle, OUT_OF_MEMORY, SUCCESS,
};
use super::{physical, pools};
use crate::blocks::foreign::Backing;
use crate::own::OwnMemory;
use crate::source::failure;
use crate::source::foreign;
use crate::source::hook::hooks;

const LOCATED_ON_A_DEVICE: c_int = 1;

type Out = *mut u64;

/// How `CUmemAllocationProp` begins.
#[repr(C)]
struct Properties {
    _type_and_handle_types: [c_int; 2],
    location: c_int,
    ordinal: c_int,
}

/// What a call was asked for.
#[derive(Clone, Copy)]
enum Asked {
    Device(Backing),
    FromPool(Handle),
    Pinned,
}

hooks! {
    static HOOKS;
    fn cuMemAlloc_v2(block: Out, size: usize) -> c_int =
        |real| allocated(real(block, size), block, size, Asked::Device(Backing::Plain));
    fn cuMemAllocManaged(block: Out, size: usize, flags: c_uint) -> c_int =
        |real| allocated(real(block, size, flags), block, size, Asked::Device(Backing::Managed));
    fn cuMemAllocPitch_v2(block: Out, pitch: *mut usize, width: usize, height: usize, element: c_uint) -> c_int = |real| {
        let status = real(block, pitch, width, height, element);
        let width = if status == SUCCESS { pitch.read() } else { width };
        allocated(status, block, width.saturating_mul(height), Asked::Device(Backing::Plain))
    };
    fn cuMemAllocAsync(block: Out, size: usize, stream: Handle) -> c_int =
        |real| allocated(real(block, size, stream), block, size, Asked::Device(Backing::Pooled));
    fn cuMemAllocAsync_ptsz(block: Out, size: usize, stream: Handle) -> c_int =
        |real| allocated(real(block, size, stream), block, size, Asked::Device(Backing::Pooled));
    fn cuMemAllocFromPoolAsync(block: Out, size: usize, pool: Handle, stream: Handle) -> c_int =
        |real| allocated(real(block, size, pool, stream), block, size, Asked::FromPool(pool));
    fn cuMemAllocFromPoolAsync_ptsz(block: Out, size: usize, pool: Handle, stream: Handle) -> c_int =
        |real| allocated(real(block, size, pool, stream), block, size, Asked::FromPool(pool));
    fn cuMemAllocHost_v2(block: Out, size: usize) -> c_int = |real| allocated(real(block, size), block, size, Asked::Pinned);
    fn cuMemHostAlloc(block: Out, size: usize, flags: c_uint) -> c_int =
        |real| allocated(real(block, size, flags), block, size, Asked::Pinned);
    fn cuMemFree_v2(block: u64) -> c_int = |real| real(freeing(block));
    fn cuMemFreeHost(block: u64) -> c_int = |real| real(freeing(block));
    fn cuMemFreeAsync(block: u64, stream: Handle) -> c_int = |real| real(freeing(block), stream);
    fn cuMemFreeAsync_ptsz(block: u64, stream: Handle) -> c_int = |real| real(freeing(block), stream);
    fn cuMemPoolDestroy(pool: Handle) -> c_int = |real| {
        pools::forget(pool);
        real(pool)
    };
    fn cuMemHostRegister_v2(start: u64, size: usize, flags: c_uint) -> c_int = |real| {
        let status = real(start, size, flags);
        if status == SUCCESS {
            foreign::born(Memory::Pinned, registration(start), size, Backing::Registered);
        }
        status
    };
    fn cuMemHostUnregister(start: u64) -> c_int = |real| {
        foreign::dying(registration(start));
        real(start)
    };
    fn cuMemRetainAllocationHandle(handle: Out, address: u64) -> c_int = |real| {
        let status = real(handle, address);
        if status == SUCCESS {
            physical::retained(handle.read());
        }
        status
    };
    fn cuMemCreate(handle: Out, size: usize, properties: *const Properties, flags: u64) -> c_int = |real| {
        let status = real(handle, size, properties, flags);
        let memory = || match properties.read() {
            Properties { location: LOCATED_ON_A_DEVICE, ordinal, .. } => Memory::Cuda(ordinal as u16),
            _ => Memory::Pinned,
        };
        match status {
            SUCCESS => physical::created(handle.read(), memory(), size),
            OUT_OF_MEMORY => failure::report(memory(), size, &mut || false),
            _ => {}
        }
        status
    };
    fn cuMemRelease(handle: u64) -> c_int = |real| {
        physical::releasing(handle);
        real(handle)
    };
    fn cuMemMap(start: u64, size: usize, offset: usize, handle: u64, flags: u64) -> c_int = |real| {
        let status = real(start, size, offset, handle, flags);
        if status == SUCCESS {
            physical::mapped(handle, start);
        }
        status
    };
    fn cuMemUnmap(start: u64, size: usize) -> c_int = |real| {
        physical::unmapping(start..start.saturating_add(size as u64));
        real(start, size)
    };
}

/// # Safety
/// If `status` is success, the driver has written to `block`.
unsafe fn allocated(status: c_int, block: Out, size: usize, asked: Asked) -> c_int {
    if status == SUCCESS && size > 0 {
        // SAFETY: passed on to the caller.
        let block = unsafe { block.read() };
        let (memory, backing) = describe(block, asked);
        foreign::born(memory, block as usize, size, backing);
        HOOK_WAS_CALLED.store(true, Relaxed);
        if backing == Backing::Managed {
            HAS_HAD_MANAGED_MEMORY.store(true, Relaxed);
        }
    } else if status == OUT_OF_MEMORY {
        let device = Memory::Cuda(driver::current_device().unwrap_or(0));
        failure::report(
            if matches!(asked, Asked::Pinned) { Memory::Pinned } else { device },
            size,
            &mut || false,
        );
    }
    status
}

fn describe(block: u64, asked: Asked) -> (Memory, Backing) {
    let _own = OwnMemory::enter();
    match asked {
        Asked::Pinned => (Memory::Pinned, Backing::Plain),
        Asked::Device(backing) => (Memory::Cuda(driver::device_of(block)), backing),
        Asked::FromPool(pool) => (pools::memory_of(pool, block), Backing::Pooled),
    }
}

fn freeing(block: u64) -> u64 {
    foreign::dying(block as usize);
    block
}

/// A registered range is recorded at `start + 1`, since `malloc` may already have a record at `start`.
fn registration(start: u64) -> usize {
    (start as usize).wrapping_add(1)
}
