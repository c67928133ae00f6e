//! Graphs, whose memory is mapped at their launch and passes no hook.

#![allow(unsafe_code, reason = "it calls the driver, which is C")]

use candle_core::cuda::cudarc::driver::sys::{self, CUresult};
use leakfinder::{LeakFinder, checkpoint};

use crate::driver::{self, StandIn, capture_graph};
use crate::{Result, ensure, expect, parse};

pub(crate) fn check() -> Result {
    let (device, free) = driver::open()?;
    let context = device.as_cuda_device()?.cuda_stream().context().clone();
    let run = |bytes: usize, destroys: bool| -> Result<serde_json::Value> {
        // Graphs that are launched on one stream may share their memory.
        let streams =
            (0..100).map(|_| context.new_stream()).collect::<std::result::Result<Vec<_>, _>>()?;
        let finder = LeakFinder::new();
        for stream in finder.watch(&streams) {
            let graph = capture_graph(stream.cu_stream(), bytes)?;
            checkpoint!("capture");
            // SAFETY: the graph and the stream are live.
            if unsafe { sys::cuGraphLaunch(graph, stream.cu_stream()) } != CUresult::CUDA_SUCCESS {
                break;
            }
            stream.synchronize()?;
            checkpoint!("launch");
            if destroys {
                // SAFETY: it has run, and is not used again.
                unsafe { sys::cuGraphExecDestroy(graph) }.result()?;
            }
            checkpoint!("log");
        }
        parse(&finder.finish())
    };
    expect(&run(2 << 20, true)?, "/verdict", "no_leak")?;
    let report = run(2 << 20, false)?;
    expect(&report, "/leaks/0/memory", "cuda:0")?;
    expect(&report, "/leaks/0/step", "launch")?;

    // A real driver may refuse such a graph already at its capture.
    if StandIn::find().is_some() {
        let report = run(free, true)?;
        expect(&report, "/out_of_memory/filled_by", "peak")?;
        let file = report["out_of_memory"]["frame"]["at"]["file"].as_str().unwrap_or_default();
        ensure(file.ends_with("graphs.rs"), "the failed launch has no line")?;
    }
    Ok(())
}
