//! Pools that hold free memory and cannot use it.

#![allow(unsafe_code, reason = "it calls the driver, which is C")]

use std::ptr::null_mut;

use candle_core::cuda::cudarc::driver::sys;
use candle_core::{DType, Tensor};
use leakfinder::{LeakFinder, checkpoint};
use serde_json::Value;

use crate::driver::{self, StandIn, made};
use crate::{Result, expect, parse};

/// Keeps one of each four small tensors, and then asks for a large one that the rest has room for.
pub(crate) fn failure() -> Result {
    let (device, free) = driver::open()?;
    let block = |bytes| Tensor::zeros(bytes, DType::U8, &device);
    let run = |makes_survivors_first: bool| -> Result<Value> {
        let (small, count) = (4 << 20, free / 10 * 7 / (4 << 20));
        let finder = LeakFinder::new();
        for _ in finder.watch(0..1) {
            let mut blocks =
                (0..count).map(|_| block(small)).collect::<candle_core::Result<Vec<_>>>()?;
            if makes_survivors_first {
                blocks.truncate(count / 4);
            } else {
                blocks = blocks.into_iter().step_by(4).collect();
            }
            checkpoint!("load");
            let _large = block(free / 10 * 4);
            checkpoint!("forward");
            drop(blocks);
        }
        parse(&finder.finish())
    };
    expect(&run(true)?, "/out_of_memory", Value::Null)?;
    let report = run(false)?;
    if report["out_of_memory"].is_null() && StandIn::find().is_none() {
        println!("this driver found room, so nothing was stranded");
        return Ok(());
    }
    expect(&report, "/out_of_memory/filled_by", "fragmentation")
}

/// Asks a pool of the program's own for ever longer blocks, of which it keeps none.
pub(crate) fn private_pool() -> Result {
    let (_device, free) = driver::open()?;
    let run = |length: fn(usize) -> usize| -> Result<Value> {
        let pool = driver::create_pool(sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE)?;
        let finder = LeakFinder::new();
        for iteration in finder.watch(0..32) {
            let bytes = free / 128 * length(iteration);
            // SAFETY: the pool is live, and the block is freed once.
            unsafe {
                let block =
                    made(|block| sys::cuMemAllocFromPoolAsync(block, bytes, pool, null_mut()))?;
                checkpoint!("forward");
                sys::cuMemFreeAsync(block, null_mut()).result()?;
            }
        }
        parse(&finder.finish())
    };
    let report = run(|iteration| 4 + iteration / 4)?;
    expect(&report, "/verdict", "no_leak")?;
    if StandIn::find().is_some() {
        expect(&report, "/held/0/pattern", "fragmentation")?;
    }
    let rounded_up = run(|iteration| (4 + iteration / 4).next_multiple_of(12))?;
    expect(&rounded_up, "/held/0", Value::Null)
}
