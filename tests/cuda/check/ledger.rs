//! Sets the ledger against the driver at every checkpoint of a real training loop.

use std::ops::RangeInclusive;

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::Optimizer;
use leakfinder::{LeakFinder, Memory, checkpoint};
use leakfinder_probe::cuda;
use trainer::{Batching, Text, Transformer, TransformerConfig, Weights, next_token_loss};

use crate::driver::StandIn;
use crate::{Result, ensure, expect, parse};

/// Trains on each of the first `devices` devices in turn, and leaks on the last.
pub(crate) fn check(devices: u16) -> Result {
    let mut audit = Audit::new(devices);
    let finder = LeakFinder::new();
    let mut learners = Vec::new();
    for ordinal in 0..devices {
        let device = Device::new_cuda(ordinal.into())?;
        let (weights, config) = (Weights::new(0, &device), TransformerConfig::default());
        let model = Transformer::new(config, weights.builder())?;
        let data = Text::new(0, Batching::Random(8), config.context, &device);
        learners.push((model, weights.adamw(1e-3)?, data));
    }

    let (mut history, mut keeper_line) = (Vec::new(), 0);
    for _ in finder.watch(0..150) {
        // Each loss is dropped while the next device's context is current.
        let mut latest = None;
        for (model, optimizer, data) in &mut learners {
            let (tokens, targets) = data.next().ok_or("the data ran out")??;
            let loss = next_token_loss(&model.forward(&tokens)?, &targets)?;
            checkpoint!("forward");
            audit.compare();
            optimizer.backward_step(&loss)?;
            checkpoint!("backward");
            audit.compare();
            let _foreign = made_on_another_thread(loss.device())?;
            checkpoint!("prefetch");
            audit.compare();
            latest = Some(loss);
        }
        keeper_line = line!() + 1;
        history.extend(latest);
        checkpoint!("log");
        audit.compare();
    }
    let report = parse(&finder.finish())?;
    drop((history, learners));
    audit.compare();
    audit.conclude()?;

    let leaks = report["leaks"].as_array().into_iter().flatten();
    let on_devices: Vec<_> = leaks.filter(|leak| crate::is_on_device(leak)).collect();
    ensure(on_devices.len() == 1, format_args!("not one leak on a device: {}", report["leaks"]))?;
    expect(on_devices[0], "/memory", format!("cuda:{}", devices - 1))?;
    expect(on_devices[0], "/step", "log")?;
    expect(on_devices[0], "/kept_at/line", keeper_line)?;
    expect(on_devices[0], "/kind", "retained_graph")
}

fn made_on_another_thread(device: &Device) -> Result<Tensor> {
    let device = device.clone();
    let thread = std::thread::spawn(move || Tensor::zeros(1_001, DType::U8, &device));
    Ok(thread.join().map_err(|_| "the other thread panicked")??)
}

/// For each device, how far the driver's figures are from the ledger.
struct Audit {
    stand_in: Option<StandIn>,
    live: Vec<Differences>,
    pool: Vec<Differences>,
}

impl Audit {
    fn new(devices: u16) -> Self {
        let none = vec![Differences::default(); devices.into()];
        Self { stand_in: StandIn::find(), live: none.clone(), pool: none }
    }

    fn compare(&mut self) {
        for (device, (live, pool)) in (0..).zip(self.live.iter_mut().zip(&mut self.pool)) {
            let ledger = leakfinder_probe::live(Memory::Cuda(device)).bytes as u64;
            live.add(self.stand_in.map(|driver| driver.live_bytes(device)), ledger);
            pool.add(cuda::pool(device).map(|pool| pool.used), ledger);
        }
    }

    /// Only the stand-in must agree exactly: a real pool may round, lag, or serve cuBLAS too.
    fn conclude(&self) -> Result {
        let mut exact = true;
        for (name, devices) in
            [("driver's live bytes", &self.live), ("pool's used bytes", &self.pool)]
        {
            for (device, Differences { checkpoints, equal, range, most }) in
                devices.iter().enumerate()
            {
                let Some(range) = range else { continue };
                println!(
                    "cuda:{device}: the {name} equal the ledger at {equal} of {checkpoints} checkpoints; \
                     less the ledger, they are {range:?} B; the ledger reaches {most} B"
                );
                exact &= equal == checkpoints;
            }
        }
        match self.stand_in {
            Some(_) => ensure(exact, "the ledger differs from the driver"),
            None => ensure(self.pool[0].checkpoints > 0, "the pool's counters could not be read"),
        }
    }
}

#[derive(Clone, Default)]
struct Differences {
    checkpoints: u64,
    equal: u64,
    range: Option<RangeInclusive<i128>>,
    most: u64,
}

impl Differences {
    fn add(&mut self, driver: Option<u64>, ledger: u64) {
        let Some(driver) = driver else { return };
        let difference = i128::from(driver) - i128::from(ledger);
        let (low, high) = self.range.take().unwrap_or(difference..=difference).into_inner();
        self.range = Some(low.min(difference)..=high.max(difference));
        self.checkpoints += 1;
        self.equal += u64::from(difference == 0);
        self.most = self.most.max(ledger);
    }
}
