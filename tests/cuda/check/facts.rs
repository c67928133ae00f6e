//! What the stand-in assumes of the driver, beside what the loaded driver does.

#![allow(unsafe_code, reason = "it calls the driver, which is C")]

use candle_core::cuda::cudarc::driver::result::mem_get_info;
use candle_core::cuda::cudarc::driver::sys;
use candle_core::{DType, Tensor};
use leakfinder::Memory;
use leakfinder_probe::cuda::{self, ProcessCount};

use crate::driver::{self, StandIn, capture_graph, made};
use crate::{Result, ensure};

const MIB: i64 = 1 << 20;

/// On a card it only prints. The stand-in has to do as is assumed.
pub(crate) fn check() -> Result {
    let mut differences = 0;
    println!("{:<58} {:>11} {:>11}", "bytes", "assumed", "measured");
    let mut show = |what: &str, assumed: i64, measured: i64| {
        differences += usize::from(assumed != measured);
        println!("{what:<58} {assumed:>11} {measured:>11}");
    };
    let (device, free) = driver::open()?;
    let stream = device.as_cuda_device()?.cuda_stream().context().new_stream()?;
    let raw = stream.cu_stream();
    let pool = || cuda::pool(0).map_or([-1; 2], |pool| [pool.used as i64, pool.reserved as i64]);
    let own = ProcessCount::of(0).and_then(|count| count.bytes());
    show(
        "a context and a stream, by NVML (-1: no count)",
        256 * MIB + MIB / 8,
        own.map_or(-1, |b| b as i64),
    );
    ensure(free > 0, "the device is full")?;

    // SAFETY: each call gets live places to write to, and what was made before.
    unsafe {
        let before = mem_get_info()?.0 as i64;
        made(|block| sys::cuMemAlloc_v2(block, MIB as usize + 1))?;
        show("cuMemAlloc of 1 MiB and a byte", 2 * MIB, before - mem_get_info()?.0 as i64);

        let [used, reserved] = pool();
        let block = made(|block| sys::cuMemAllocAsync(block, 1, raw))?;
        show("the pool's use, for one byte", 1, pool()[0] - used);
        show("the pool's reserve, for one byte", 32 * MIB, pool()[1] - reserved);
        sys::cuMemFreeAsync(block, raw).result()?;
        stream.synchronize()?;
        show("that reserve, after a free and a synchronisation", 0, pool()[1] - reserved);

        let graph = capture_graph(raw, MIB as usize)?;
        show("a graph with a block of 1 MiB, before its launch", 0, pool()[0] - used);
        sys::cuGraphLaunch(graph, raw).result()?;
        stream.synchronize()?;
        show("the same after it", 2 * MIB, pool()[0] - used);
    }

    let multiply = |rows| {
        let matrix = |rows| Tensor::zeros((rows, 32), DType::F32, &device);
        matrix(rows)?.matmul(&matrix(32)?).map(drop)
    };
    multiply(256)?;
    let before = leakfinder_probe::live(Memory::Native).bytes;
    (257..357).try_for_each(multiply)?;
    show(
        "cuBLAS's host memory for a new shape",
        360,
        (leakfinder_probe::live(Memory::Native).bytes - before) / 100,
    );
    ensure(differences == 0 || StandIn::find().is_none(), "the stand-in is not as it is described")
}
