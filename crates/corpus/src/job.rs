//! A case with the variant and the seed in which it is to run.

use std::{fmt, thread};

use candle_core::{Device, Result};
use leakfinder::Report;
use trainer::Batching;

use crate::case::Case;
use crate::run::{Run, Setting, Size};

/// candle drops and sorts a chain of tensors by recursion.
const STACK_BYTES: usize = 512 << 20;
/// A large run is short, and its stack counts against its cap.
const SHORT_STACK_BYTES: usize = 8 << 20;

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
    /// If it runs at its large size: for how many iterations, and whether it is then killed.
    pub(crate) large: Option<(usize, bool)>,
}

impl Job {
    fn setting(&self) -> Setting {
        let size = self.large.and(self.case.large).unwrap_or(Size::SMALL);
        let (iterations, killed) = self.large.unwrap_or((self.case.iterations, false));
        // Any three seeds in a row give a case all three patterns, and one seed mixes them over cases.
        let patterns = [Batching::Fixed, Batching::Ragged, Batching::Random];
        let batching =
            patterns[(self.seed % 3 + self.case.name.len() as u64) as usize % 3](size.rows);
        let (fixed, bisected) = (self.variant == Variant::Fixed, self.variant == Variant::Bisected);
        Setting { seed: self.seed, size, batching, iterations, fixed, bisected, killed }
    }

    /// Trains under a finder of its own.
    pub(crate) fn report(self, device: &Device) -> Result<Report> {
        let device = device.clone();
        let stack = if self.large.is_some() { SHORT_STACK_BYTES } else { STACK_BYTES };
        let trained =
            thread::Builder::new().name("train".into()).stack_size(stack).spawn(move || {
                let run = Run::new(self.setting(), device);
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
        if let Some((iterations, killed)) = self.large {
            write!(f, " --large {iterations}{}", if killed { " --killed" } else { "" })?;
        }
        self.variant.flag().map_or(Ok(()), |flag| write!(f, " {flag}"))
    }
}
