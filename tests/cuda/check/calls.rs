//! A leak and its fixed twin, through each of the driver's calls that allocate and each way to find one.

#![allow(unsafe_code, reason = "it calls the driver, which is C")]

use std::ffi::{CStr, c_void};
use std::mem::{transmute, zeroed};
use std::ptr::null_mut;

use candle_core::cuda::cudarc::driver::sys::{self, CUresult};
use leakfinder::{LeakFinder, checkpoint};
use serde_json::Value;

use crate::driver::{self, made};
use crate::{Result, ensure, expect, parse};

/// The driver's virtual memory comes in multiples of this.
const BYTES: usize = 2 << 20;
const OVER_HALF_A_PAGE: usize = BYTES / 2 + 4096;

type Allocate = unsafe extern "C" fn(*mut u64, usize) -> CUresult;
type Free = unsafe extern "C" fn(u64) -> CUresult;

/// Keeps a block from `allocate` in each iteration, unless there is a `free`. Gives the line that keeps.
fn run(
    allocate: &dyn Fn() -> Result<u64>,
    free: Option<&dyn Fn(u64) -> CUresult>,
) -> Result<(Value, u32)> {
    let (finder, mut kept, mut line) = (LeakFinder::new(), Vec::new(), 0);
    for _ in finder.watch(0..150) {
        checkpoint!("load");
        let block = allocate()?;
        checkpoint!("make");
        line = line!() + 1;
        kept.push(block);
        checkpoint!("keep");
        if let Some(free) = free {
            kept.drain(..).try_for_each(|block| free(block).result())?;
        }
        checkpoint!("free");
    }
    Ok((parse(&finder.finish())?, line))
}

fn twins(
    memory: &str,
    bytes: usize,
    allocate: impl Fn() -> Result<u64>,
    free: impl Fn(u64) -> CUresult,
) -> Result {
    expect(&run(&allocate, Some(&free))?.0, "/verdict", "no_leak")?;
    let (report, line) = run(&allocate, None)?;
    expect(&report, "/leaks/0/memory", memory)?;
    expect(&report, "/leaks/0/bytes_per_iteration", bytes)?;
    expect(&report, "/leaks/1", Value::Null)?;
    expect(&report, "/leaks/0/step", "keep")?;
    expect(&report, "/leaks/0/kept_at/line", line)
}

/// # Safety
/// They are calls of the types `Allocate` and `Free`, or null.
unsafe fn looked_up(allocate: *mut c_void, free: *mut c_void) -> Result {
    ensure(!allocate.is_null() && !free.is_null(), "the calls were not found")?;
    // SAFETY: passed on to the caller.
    unsafe {
        let allocate = transmute::<*mut c_void, Allocate>(allocate);
        let free = transmute::<*mut c_void, Free>(free);
        twins("cuda:0", BYTES, || made(|block| allocate(block, BYTES)), |block| free(block))
    }
}

fn symbol(library: &CStr, name: &CStr) -> *mut c_void {
    // SAFETY: both are C strings, and the library stays loaded.
    unsafe { libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), name.as_ptr()) }
}

fn proc_address(name: &CStr) -> *mut c_void {
    let mut found = null_mut();
    // SAFETY: the name is a C string, and the reason is optional.
    unsafe { sys::cuGetProcAddress_v2(name.as_ptr(), &mut found, 13_000, 0, null_mut()) };
    found
}

/// Maps a new block and releases its handle, so that only the mapping holds it.
fn map_virtual() -> Result<u64> {
    // SAFETY: zero is a valid value of each property, and each call gets what the one before made.
    unsafe {
        let mut properties: sys::CUmemAllocationProp = zeroed();
        properties.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        let handle = made(|handle| sys::cuMemCreate(handle, BYTES, &properties, 0))?;
        let start = made(|start| sys::cuMemAddressReserve(start, BYTES, 0, 0, 0))?;
        sys::cuMemMap(start, BYTES, 0, handle, 0).result()?;
        // A library that is handed the address may take the handle again, and release it.
        sys::cuMemRelease(made(|again| {
            sys::cuMemRetainAllocationHandle(again, start as *mut c_void)
        })?)
        .result()?;
        sys::cuMemRelease(handle).result()?;
        Ok(start)
    }
}

pub(crate) fn check(call: &str) -> Result {
    const ATTACH_GLOBAL: u32 = 1;
    const ROW: usize = 2048;
    let _device = driver::open()?;
    // SAFETY: each call gets live places to write to, and frees only what its partner has made.
    unsafe {
        let free = |block| sys::cuMemFree_v2(block);
        let free_host = |block| sys::cuMemFreeHost(block as *mut c_void);
        match call {
            "managed" => twins(
                "cuda:0",
                BYTES,
                || made(|block| sys::cuMemAllocManaged(block, BYTES, ATTACH_GLOBAL)),
                free,
            ),
            "pitched" => {
                // The rows are padded to `ROW`.
                let pitched =
                    |block| sys::cuMemAllocPitch_v2(block, &mut 0, ROW - 100, BYTES / ROW, 4);
                twins("cuda:0", BYTES, || made(pitched), free)
            }
            "pinned" => twins(
                "pinned",
                BYTES,
                || made(|block| sys::cuMemAllocHost_v2(block.cast(), BYTES)),
                free_host,
            ),
            "pinned-with-flags" => twins(
                "pinned",
                BYTES,
                || made(|block| sys::cuMemHostAlloc(block.cast(), BYTES, 0)),
                free_host,
            ),
            // The driver charges a whole page for it, which must not make a second leak.
            "rounded" => twins(
                "cuda:0",
                OVER_HALF_A_PAGE,
                || made(|block| sys::cuMemAlloc_v2(block, OVER_HALF_A_PAGE)),
                free,
            ),
            "host-pool" => {
                let pool =
                    driver::create_pool(sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_HOST_NUMA)?;
                let from_pool =
                    |block| sys::cuMemAllocFromPoolAsync(block, BYTES, pool, null_mut());
                twins(
                    "pinned",
                    BYTES,
                    || made(from_pool),
                    |block| sys::cuMemFreeAsync(block, null_mut()),
                )
            }
            "from-pool" => {
                let pool =
                    made(|pool| sys::cuDeviceGetMemPool(pool.cast(), 0))? as sys::CUmemoryPool;
                let from_pool =
                    |block| sys::cuMemAllocFromPoolAsync(block, BYTES, pool, null_mut());
                twins(
                    "cuda:0",
                    BYTES,
                    || made(from_pool),
                    |block| sys::cuMemFreeAsync(block, null_mut()),
                )
            }
            "virtual" => {
                twins("cuda:0", BYTES, map_virtual, |start| match sys::cuMemUnmap(start, BYTES) {
                    CUresult::CUDA_SUCCESS => sys::cuMemAddressFree(start, BYTES),
                    failure => failure,
                })
            }
            "dlsym" => looked_up(
                symbol(c"libcuda.so.1", c"cuMemAlloc_v2"),
                symbol(c"libcuda.so.1", c"cuMemFree_v2"),
            ),
            "proc-address" => looked_up(proc_address(c"cuMemAlloc"), proc_address(c"cuMemFree")),
            "runtime" => looked_up(
                symbol(c"libcudart.so.13", c"cudaMalloc"),
                symbol(c"libcudart.so.13", c"cudaFree"),
            ),
            _ => Err(format!("no call is named `{call}`").into()),
        }
    }
}
