//! Memory of the driver and its libraries that comes and goes, and is no leak.

#![allow(unsafe_code, reason = "it calls the driver, which is C")]

use candle_core::cuda::cudarc::driver::sys;
use candle_core::{DType, Tensor};
use leakfinder::{LeakFinder, checkpoint};

use crate::driver::{self, made};
use crate::{Result, ensure, expect, parse};

const BYTES: usize = 2 << 20;

/// Multiplies matrices of ever new shapes, for which cuBLAS caches its choices and loads kernels.
pub(crate) fn new_shapes() -> Result {
    let (device, _) = driver::open()?;
    let finder = LeakFinder::new();
    for iteration in finder.watch(0..400) {
        let rows = Tensor::zeros((1 + iteration * 263 % 400, 32), DType::F32, &device)?;
        for width in [8, 24, 64, 96, 160, 256] {
            rows.matmul(&Tensor::zeros((32, width), DType::F32, &device)?)?;
        }
        checkpoint!("forward");
    }
    expect(&parse(&finder.finish())?, "/verdict", "no_leak")
}

/// Has managed memory in the first iterations of each ten only.
pub(crate) fn managed_at_times() -> Result {
    const ATTACH_GLOBAL: u32 = 1;
    let (_device, finder, mut block) = (driver::open()?, LeakFinder::new(), 0);
    for iteration in finder.watch(0..200) {
        // SAFETY: the first call gets a live place to write to, and each block is freed once.
        unsafe {
            match iteration % 10 {
                0 => block = made(|block| sys::cuMemAllocManaged(block, BYTES, ATTACH_GLOBAL))?,
                5 => sys::cuMemFree_v2(block).result()?,
                _ => {}
            }
        }
        checkpoint!("forward");
    }
    let report = parse(&finder.finish())?;
    expect(&report, "/verdict", "no_leak")?;
    ensure(report["could_hide"].as_u64() < Some(BYTES as u64 / 10), "the counter has jumped")
}

/// Opens the device anew in each iteration, and leaves a block to the end of its context.
pub(crate) fn short_contexts() -> Result {
    let finder = LeakFinder::new();
    for _ in finder.watch(0..24) {
        let _device = driver::open()?;
        // SAFETY: it gets a live place to write to.
        made(|block| unsafe { sys::cuMemAlloc_v2(block, BYTES) })?;
        checkpoint!("forward");
    }
    let report = parse(&finder.finish())?;
    ensure(
        !report["leaks"].to_string().contains("cuda:0"),
        "the blocks have outlived their context",
    )
}

/// Pins parts of a buffer, and unpins them or not.
pub(crate) fn registered() -> Result {
    let (_device, mut buffer) = (driver::open()?, vec![1_u8; 100 * BYTES / 16]);
    let mut run = |unpins: bool| -> Result<serde_json::Value> {
        let finder = LeakFinder::new();
        for part in finder.watch(buffer.chunks_mut(BYTES / 16)) {
            // The parts must not share a page.
            let start = part.as_mut_ptr().cast();
            // SAFETY: the range is live until the process ends.
            unsafe { sys::cuMemHostRegister_v2(start, part.len() / 2, 0) }.result()?;
            checkpoint!("pin");
            if unpins {
                // SAFETY: it has just been registered.
                unsafe { sys::cuMemHostUnregister(start) }.result()?;
            }
        }
        parse(&finder.finish())
    };
    expect(&run(true)?, "/verdict", "no_leak")?;
    let report = run(false)?;
    std::mem::forget(buffer);
    expect(&report, "/leaks/0/memory", "pinned")?;
    expect(&report, "/leaks/0/step", "pin")
}
