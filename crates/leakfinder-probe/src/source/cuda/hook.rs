//! Defines the driver's four allocation symbols, so that the linker binds the program to these.

use std::ffi::{c_int, c_void};

use leakfinder_recording::Memory;

use super::blocks;
use super::driver::{self, SUCCESS, ask};
use crate::failure;

const OUT_OF_MEMORY: c_int = 2;
const NOT_SUPPORTED: c_int = 801;
const POINTER_DEVICE_ORDINAL: c_int = 9;

mod real {
    use std::ffi::{c_int, c_void};

    crate::source::cuda::driver::driver_calls! {
        fn alloc_async = c"cuMemAllocAsync"(block: *mut u64, size: usize, stream: *mut c_void);
        fn alloc = c"cuMemAlloc_v2"(block: *mut u64, size: usize);
        fn free_async = c"cuMemFreeAsync"(block: u64, stream: *mut c_void);
        fn free = c"cuMemFree_v2"(block: u64);
        fn pointer_attribute = c"cuPointerGetAttribute"(value: *mut c_int, attribute: c_int, block: u64);
    }
}

/// Makes the linker take the hook from this library, though only later ones call it.
#[used]
static LINKED: unsafe extern "C" fn(*mut u64, usize, *mut c_void) -> c_int = cuMemAllocAsync;

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemAllocAsync(block: *mut u64, size: usize, stream: *mut c_void) -> c_int {
    // SAFETY: the caller's arguments are passed on unchanged.
    unsafe { allocated(real::alloc_async(block, size, stream), block, size, true) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemAlloc_v2(block: *mut u64, size: usize) -> c_int {
    // SAFETY: the caller's arguments are passed on unchanged.
    unsafe { allocated(real::alloc(block, size), block, size, false) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFreeAsync(block: u64, stream: *mut c_void) -> c_int {
    blocks::freeing(block);
    // SAFETY: the caller's arguments are passed on unchanged.
    unsafe { real::free_async(block, stream) }.unwrap_or(NOT_SUPPORTED)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFree_v2(block: u64) -> c_int {
    blocks::freeing(block);
    // SAFETY: the caller's argument is passed on unchanged.
    unsafe { real::free(block) }.unwrap_or(NOT_SUPPORTED)
}

/// # Safety
/// If `status` is success, the driver has written to `block`.
unsafe fn allocated(status: Option<c_int>, block: *mut u64, size: usize, pooled: bool) -> c_int {
    match status {
        Some(SUCCESS) if size > 0 => {
            // SAFETY: passed on to the caller.
            let block = unsafe { block.read() };
            blocks::allocated(device_of(block), block, size, pooled);
        }
        Some(OUT_OF_MEMORY) => {
            let memory = Memory::Cuda(driver::current_device().unwrap_or(0));
            failure::report(memory, size, &mut || false);
        }
        _ => {}
    }
    status.unwrap_or(NOT_SUPPORTED)
}

fn device_of(block: u64) -> u16 {
    if driver::count() == Some(1) {
        return 0;
    }
    // SAFETY: this attribute is a `c_int`, and the driver checks the address itself.
    let read =
        || ask(0, |to| unsafe { real::pointer_attribute(to, POINTER_DEVICE_ORDINAL, block) });
    let ordinal = driver::beside_captures(read);
    ordinal.and_then(|ordinal| ordinal.try_into().ok()).or_else(driver::current_device).unwrap_or(0)
}
