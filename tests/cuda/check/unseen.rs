//! Streams that are never destroyed, whose memory passes no hook.

use leakfinder::{LeakFinder, checkpoint};
use leakfinder_probe::cuda::ProcessCount;
use serde_json::Value;

use crate::{Result, driver, ensure, expect, is_on_device, parse};

pub(crate) fn check() -> Result {
    let (device, _) = driver::open()?;
    let context = device.as_cuda_device()?.cuda_stream().context().clone();
    let run = |forgets: bool| -> Result<Value> {
        let finder = LeakFinder::new();
        for _ in finder.watch(0..600) {
            checkpoint!("load");
            let stream = context.new_stream()?;
            match forgets {
                true => _ = std::sync::Arc::into_inner(stream).map(std::mem::forget),
                false => drop(stream),
            }
            checkpoint!("stream");
            checkpoint!("log");
        }
        parse(&finder.finish())
    };
    expect(&run(false)?, "/verdict", "no_leak")?;
    let report = run(true)?;
    let leak = report["leaks"].as_array().into_iter().flatten().find(|leak| is_on_device(leak));
    if ProcessCount::of(0).is_some() {
        return expect(leak.ok_or("no leak on the device was found")?, "/step", "stream");
    }
    println!("this process has no count of its own");
    ensure(leak.is_none(), "the whole device's count was taken for this process's")?;
    ensure(report["notes"].to_string().contains("cuda:0"), "no note speaks of the device")
}
