//! Times two jobs against each other, in turns so short that the machine's noise hits both alike.

use std::fmt;

use crate::support::worker::{Job, Outcome, Worker};
use crate::support::{Result, median, time};

const TURN_SECONDS: f64 = 0.01;

/// How long to measure.
#[derive(Clone, Copy)]
pub(crate) struct Plan {
    /// Pairs of fresh processes. Each has its own address layout, which alone is worth a percent.
    pub(crate) pairs: usize,
    /// Iterations before the clock starts.
    pub(crate) warm_up: u64,
    pub(crate) length: Length,
}

/// How long each process is timed.
#[derive(Clone, Copy)]
pub(crate) enum Length {
    Seconds(f64),
    Iterations(u64),
}

impl Default for Plan {
    fn default() -> Self {
        Self { pairs: 5, warm_up: 5, length: Length::Seconds(1.5) }
    }
}

/// What one pair of processes measured. Each array has the baseline first.
pub(crate) struct Pair {
    iterations: u64,
    turns: Vec<[f64; 2]>,
    pub(crate) outcomes: [Outcome; 2],
}

impl Pair {
    fn run(jobs: [&Job; 2], plan: Plan) -> Result<Self> {
        let mut workers = [Worker::spawn(jobs[0])?, Worker::spawn(jobs[1])?];
        let (mut iterations, mut turns, mut per_turn, mut spent) = (0, Vec::new(), 1, 0.0);
        for worker in &mut workers {
            worker.turn(plan.warm_up)?;
        }
        loop {
            match plan.length {
                Length::Seconds(enough) if spent >= enough => break,
                Length::Iterations(enough) if iterations == enough => break,
                Length::Iterations(enough) => per_turn = per_turn.min(enough - iterations),
                Length::Seconds(_) => {}
            }
            let mut seconds = [0.0; 2];
            // The one that goes second finds the caches cold, so they take that in turns too.
            for side in [turns.len() % 2, 1 - turns.len() % 2] {
                seconds[side] = workers[side].turn(per_turn)?;
            }
            turns.push(seconds);
            iterations += per_turn;
            spent += seconds[0];
            per_turn = (TURN_SECONDS * iterations as f64 / spent).ceil() as u64;
        }
        let [baseline, other] = workers;
        Ok(Self { iterations, turns, outcomes: [baseline.finish()?, other.finish()?] })
    }

    /// The seconds of all the turns of one side.
    pub(crate) fn total(&self, side: usize) -> f64 {
        self.turns.iter().map(|turn| turn[side]).sum()
    }

    fn typical_ratio(&self) -> f64 {
        median(self.turns.iter().map(|[baseline, other]| other / baseline))
    }
}

/// Several pairs.
pub(crate) struct Duel(Vec<Pair>);

impl Duel {
    pub(crate) fn run(baseline: &Job, other: &Job, plan: Plan) -> Result<Self> {
        (0..plan.pairs).map(|_| Pair::run([baseline, other], plan)).collect::<Result<_>>().map(Self)
    }

    /// The median of a figure over the pairs.
    pub(crate) fn median(&self, figure: impl Fn(&Pair) -> f64) -> f64 {
        median(self.0.iter().map(figure))
    }

    /// The ratio in the median turn: steady, but blind to work that is done only now and then.
    pub(crate) fn typical_ratio(&self) -> f64 {
        self.median(Pair::typical_ratio)
    }

    /// The ratio of the whole times: it misses nothing, the machine's noise included.
    pub(crate) fn total_ratio(&self) -> f64 {
        self.median(|pair| pair.total(1) / pair.total(0))
    }

    /// How the second job ended in each pair.
    pub(crate) fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        self.0.iter().map(|pair| &pair.outcomes[1])
    }
}

impl fmt::Display for Duel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ratios = || self.0.iter().map(Pair::typical_ratio);
        write!(
            f,
            "baseline {}; median turn {:.3}× ({:.3} to {:.3}), in all {:.3}×",
            time(self.median(|pair| pair.total(0) / pair.iterations as f64)),
            self.typical_ratio(),
            ratios().fold(f64::INFINITY, f64::min),
            ratios().fold(0.0, f64::max),
            self.total_ratio(),
        )
    }
}
