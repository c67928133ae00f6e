//! The training loops that are timed.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use candle_core::{Device, Module, Tensor};
use candle_nn::{AdamW, Optimizer, loss::cross_entropy};
use leakfinder::checkpoint;
use serde::{Deserialize, Serialize};
use trainer::{Batch, Batching, Clusters, Mlp, Text, Transformer, TransformerConfig, Weights};

use super::Result;

const THREADS: usize = 8;
/// Low, so that long runs do not converge into denormal numbers, which are slow.
const LEARNING_RATE: f64 = 1e-5;

/// What is trained.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Model {
    Mlp {
        rows: usize,
        width: usize,
    },
    Transformer {
        rows: usize,
        width: usize,
        heads: usize,
        layers: usize,
        context: usize,
    },
    /// One MLP on each of eight threads; an iteration is a step of each.
    Threads {
        rows: usize,
        width: usize,
    },
}

impl Model {
    pub(crate) const TINY: Self = Self::Mlp { rows: 32, width: 64 };
    pub(crate) const MID: Self = Self::Mlp { rows: 128, width: 512 };
    pub(crate) const TINY_THREADS: Self = Self::Threads { rows: 32, width: 64 };
    pub(crate) const MID_THREADS: Self = Self::Threads { rows: 128, width: 512 };
    pub(crate) const TRANSFORMER: Self =
        Self::Transformer { rows: 8, width: 128, heads: 4, layers: 2, context: 64 };
    /// Takes over 100 ms for an iteration, and keeps over 16 MiB of graph with its loss.
    pub(crate) const LARGE: Self =
        Self::Transformer { rows: 8, width: 256, heads: 4, layers: 4, context: 64 };
    /// The model of the `transformer` example.
    pub(crate) const SMALL_TRANSFORMER: Self =
        Self::Transformer { rows: 4, width: 32, heads: 2, layers: 2, context: 16 };
}

/// A model in training.
pub(crate) struct Workload {
    learners: Learners,
    leaking: bool,
    history: Vec<Tensor>,
}

enum Learners {
    One(Learner),
    Threads(Vec<Replica>),
}

impl Workload {
    pub(crate) fn new(model: Model, leaking: bool, device: &Device) -> Result<Self> {
        let learners = match model {
            Model::Threads { .. } => Learners::Threads(
                (0..THREADS)
                    .map(|_| Learner::new(model, device).map(Replica::spawn))
                    .collect::<Result<_>>()?,
            ),
            _ => Learners::One(Learner::new(model, device)?),
        };
        Ok(Self { learners, leaking, history: Vec::new() })
    }

    /// Runs one iteration.
    pub(crate) fn step(&mut self) -> Result {
        let loss = match &mut self.learners {
            Learners::One(learner) => {
                let loss = learner.forward()?;
                checkpoint!("forward");
                learner.optimizer.backward_step(&loss)?;
                checkpoint!("backward");
                loss
            }
            Learners::Threads(replicas) => {
                replicas.iter().try_for_each(|replica| replica.start.send(()))?;
                let losses = replicas.iter().map(|replica| replica.losses.recv()?);
                let loss = losses.collect::<Result<Vec<_>>>()?.swap_remove(0);
                checkpoint!("train");
                loss
            }
        };
        // On a GPU this also waits for the queued work, so that it is timed.
        std::hint::black_box(loss.to_scalar::<f32>()?);
        if self.leaking {
            self.history.push(loss);
        }
        checkpoint!("log");
        Ok(())
    }
}

/// Whether `place`, a `file:line`, is the line to change in a leaking [`Workload`].
pub(crate) fn is_keeper(place: &str) -> bool {
    let source = include_str!("workload.rs");
    let index = source.lines().position(|line| line.trim() == "self.history.push(loss);");
    index.is_some_and(|index| place.ends_with(&format!("workload.rs:{}", index + 1)))
}

struct Learner {
    data: Box<dyn Iterator<Item = candle_core::Result<Batch>> + Send>,
    model: Box<dyn Module + Send>,
    optimizer: AdamW,
}

impl Learner {
    fn new(model: Model, device: &Device) -> Result<Self> {
        let weights = Weights::new(0, device);
        Ok(match model {
            Model::Mlp { rows, width } | Model::Threads { rows, width } => Self {
                data: Box::new(Clusters::new(0, Batching::Fixed(rows), device)),
                model: Box::new(Mlp::new(width, weights.builder())?),
                optimizer: weights.adamw(LEARNING_RATE)?,
            },
            Model::Transformer { rows, width, heads, layers, context } => {
                let config = TransformerConfig { width, heads, layers, context };
                Self {
                    data: Box::new(Text::new(0, Batching::Fixed(rows), context, device)),
                    model: Box::new(Transformer::new(config, weights.builder())?),
                    optimizer: weights.adamw(LEARNING_RATE)?,
                }
            }
        })
    }

    fn forward(&mut self) -> Result<Tensor> {
        let (inputs, targets) = self.data.next().ok_or("the data ran out")??;
        let logits = self.model.forward(&inputs)?;
        Ok(cross_entropy(&logits.flatten_to(targets.rank() - 1)?, &targets.flatten_all()?)?)
    }
}

/// A thread that trains one step each time that it is told to.
struct Replica {
    start: SyncSender<()>,
    losses: Receiver<Result<Tensor>>,
}

impl Replica {
    fn spawn(mut learner: Learner) -> Self {
        let (start, orders) = sync_channel(1);
        let (results, losses) = sync_channel(1);
        std::thread::spawn(move || {
            let mut train = || {
                let loss = learner.forward()?;
                learner.optimizer.backward_step(&loss)?;
                Ok(loss)
            };
            orders.iter().try_for_each(|()| results.send(train()))
        });
        Self { start, losses }
    }
}
