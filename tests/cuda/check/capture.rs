//! A graph capture that lasts while the finder asks the driver all its questions.

#![allow(unsafe_code, reason = "it calls the driver, which is C")]

use candle_core::cuda::cudarc::driver::result::mem_get_info;
use candle_core::cuda::cudarc::driver::sys::{self, CUresult, CUstreamCaptureMode};
use leakfinder::{LeakFinder, checkpoint};

use crate::driver::{self, StandIn};
use crate::{Result, ensure, expect, parse};

/// How a capture ends during which `work` runs.
fn capture(work: impl FnOnce()) -> Result<CUresult> {
    let (device, _) = driver::open()?;
    let stream = device.as_cuda_device()?.cuda_stream().context().new_stream()?;
    let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL;
    // SAFETY: the stream is live.
    unsafe { sys::cuStreamBeginCapture_v2(stream.cu_stream(), mode) }.result()?;
    work();
    // SAFETY: so is the place for the graph, which is empty and may be lost.
    Ok(unsafe { sys::cuStreamEndCapture(stream.cu_stream(), &mut std::ptr::null_mut()) })
}

pub(crate) fn check() -> Result {
    if StandIn::find().is_some() {
        let status = capture(|| _ = mem_get_info())?;
        ensure(status != CUresult::CUDA_SUCCESS, "nothing breaks a capture on this driver")?;
    }
    let watch = || {
        let finder = LeakFinder::new();
        finder.watch(0..200).for_each(|_| checkpoint!("forward"));
        finder.finish()
    };
    let mut reports = Vec::new();
    let status = capture(|| {
        reports.push(watch());
        reports.extend(std::thread::spawn(watch).join());
    })?;
    ensure(status == CUresult::CUDA_SUCCESS, format_args!("the capture ended with {status:?}"))?;
    ensure(reports.len() == 2, "the other thread panicked")?;
    reports.iter().try_for_each(|report| {
        let report = parse(report)?;
        expect(&report, "/usage/1/place", "cuda:0")?;
        ensure(report["usage"][1]["limit"].is_u64(), "the driver was not asked")
    })
}
