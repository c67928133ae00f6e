//! One run of one case: its finder, its data and its models.

use std::cell::{Cell, RefCell};
use std::iter;

use candle_core::{DType, Device, Result, Shape, Tensor};
use leakfinder::LeakFinder;
use trainer::{Batch, Batching, Clusters, Mlp, Weights};

use crate::net::Net;

/// The size of a case's classifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size {
    /// The rows of a full batch.
    pub(crate) rows: usize,
    /// The width of the hidden layer.
    pub(crate) width: usize,
}

impl Size {
    pub(crate) const SMALL: Self = Self { rows: 24, width: 32 };
}

/// How a run is set up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setting {
    pub(crate) seed: u64,
    pub(crate) size: Size,
    pub(crate) batching: Batching,
    pub(crate) iterations: usize,
    pub(crate) fixed: bool,
    pub(crate) bisected: bool,
    /// Whether the process is killed after its last iteration.
    pub(crate) killed: bool,
}

/// A search may take this many times a case's iterations.
const SEARCH_ALLOWANCE: usize = 20;
const ASK_IF_SEARCH_ENDED_EVERY: usize = 200;

/// What a case's loop works with.
pub(crate) struct Run {
    /// Whether to apply the advised fix.
    pub(crate) fixed: bool,
    pub(crate) device: Device,
    pub(crate) finder: LeakFinder,
    pub(crate) size: Size,
    setting: Setting,
    data: RefCell<Clusters>,
    begun: Cell<usize>,
}

impl Run {
    pub(crate) fn new(setting: Setting, device: Device) -> Self {
        Self {
            fixed: setting.fixed,
            data: RefCell::new(Clusters::new(setting.seed, setting.batching, &device)),
            device,
            finder: LeakFinder::builder().bisect(setting.bisected).build(),
            size: setting.size,
            setting,
            begun: Cell::new(0),
        }
    }

    /// `small`, or in a run of a large size `large`.
    pub(crate) fn by_size(&self, small: usize, large: usize) -> usize {
        if self.size == Size::SMALL { small } else { large }
    }

    /// How many iterations have begun, the running one included.
    pub(crate) fn iteration(&self) -> usize {
        self.begun.get()
    }

    /// Whether this is the last of each `period` iterations.
    pub(crate) fn every(&self, period: usize) -> bool {
        self.iteration().is_multiple_of(period)
    }

    /// Whether the loop should go on.
    pub(crate) fn has_more(&self) -> bool {
        #[cfg(target_os = "linux")]
        if self.setting.killed && self.iteration() == self.setting.iterations {
            _ = rustix::process::kill_process(
                rustix::process::getpid(),
                rustix::process::Signal::KILL,
            );
        }
        if !self.setting.bisected {
            return self.iteration() < self.setting.iterations;
        }
        self.iteration() < SEARCH_ALLOWANCE * self.setting.iterations
            && !(self.every(ASK_IF_SEARCH_ENDED_EVERY) && self.search_has_ended())
    }

    fn search_has_ended(&self) -> bool {
        let report = self.finder.report();
        report.findings().bisection.as_ref().is_some_and(|search| search.end.is_some())
    }

    /// The next batch, unwatched, while the loop should go on.
    pub(crate) fn next_batch(&self) -> Option<Result<Batch>> {
        self.counted(iter::from_fn(|| self.data.borrow_mut().next())).next()
    }

    /// Watches all of the run's batches.
    pub(crate) fn batches(&self) -> impl Iterator<Item = Result<Batch>> {
        self.epoch(usize::MAX)
    }

    /// Watches the next `batches` of them.
    pub(crate) fn epoch(&self, batches: usize) -> impl Iterator<Item = Result<Batch>> {
        self.finder.watch(iter::from_fn(|| self.next_batch()).take(batches))
    }

    /// Watches a case's own loader for the length of the run.
    pub(crate) fn watch<I: IntoIterator>(&self, loader: I) -> impl Iterator<Item = I::Item> {
        self.finder.watch(self.counted(loader.into_iter()))
    }

    fn counted<I: Iterator>(&self, mut loader: I) -> impl Iterator<Item = I::Item> {
        iter::from_fn(move || {
            self.has_more().then(|| {
                self.begun.set(self.iteration() + 1);
                loader.next()
            })?
        })
    }

    /// A stream of the run's data for a case's own use.
    pub(crate) fn loader(&self) -> Clusters {
        self.data.borrow().clone()
    }

    /// New, empty weights.
    pub(crate) fn weights(&self) -> Weights {
        Weights::new(self.setting.seed, &self.device)
    }

    /// A new classifier.
    pub(crate) fn net(&self) -> Result<Net> {
        let weights = self.weights();
        let model = Mlp::new(self.size.width, weights.builder())?;
        Ok(Net { model, optimizer: weights.adamw(1e-2)?, weights })
    }

    pub(crate) fn zeros(&self, shape: impl Into<Shape>) -> Result<Tensor> {
        Tensor::zeros(shape, DType::F32, &self.device)
    }

    /// The tensor itself, or in the fixed twin the same values without their graph.
    pub(crate) fn detach_if_fixed(&self, tensor: &Tensor) -> Tensor {
        if self.fixed { tensor.detach() } else { tensor.clone() }
    }
}
