//! A case with the variant and the seed in which it is to run.

use std::{fmt, thread};

use candle_core::{Device, Result};
use leakfinder::Report;
use trainer::Batching;

use crate::case::Case;
use crate::run::{ROWS, Run};

/// candle drops and sorts a chain of tensors by recursion.
const STACK_BYTES: usize = 512 << 20;

/// Which form of a case runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Variant {
    /// As it is written.
    Plain,
    /// With the advised fix.
    Fixed,
    /// As it is written, under bisection.
    Bisected,
}

impl Variant {
    /// The option that selects it.
    pub(crate) fn flag(self) -> Option<&'static str> {
        match self {
            Self::Plain => None,
            Self::Fixed => Some("--fixed"),
            Self::Bisected => Some("--bisect"),
        }
    }
}

/// All that decides a run, apart from its device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) case: Case,
    pub(crate) variant: Variant,
    pub(crate) seed: u64,
}

impl Job {
    /// Any three seeds in a row give a case all three patterns, and one seed mixes them over cases.
    pub(crate) fn batching(&self) -> Batching {
        let patterns = [Batching::Fixed, Batching::Ragged, Batching::Random];
        patterns[(self.seed % 3 + self.case.name.len() as u64) as usize % 3](ROWS)
    }

    /// Trains under a finder of its own.
    pub(crate) fn report(self, device: &Device) -> Result<Report> {
        let device = device.clone();
        let trainer = thread::Builder::new().name("train".into()).stack_size(STACK_BYTES);
        let trained = trainer.spawn(move || {
            let run = Run::new(self, device);
            (self.case.train)(&run)?;
            Ok(run.finder.finish())
        })?;
        trained.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

/// The options of `corpus --show` that repeat this job.
impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} --seed {}", self.case.name, self.seed)?;
        self.variant.flag().map_or(Ok(()), |flag| write!(f, " {flag}"))
    }
}
