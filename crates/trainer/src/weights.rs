//! Trainable weights with seeded initial values.

use std::hash::{DefaultHasher, Hash, Hasher};

use candle_core::{DType, Device, Result, Shape, Tensor, Var};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{AdamW, Init, VarBuilder, VarMap};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

/// A [`VarMap`] whose initial values depend only on a seed. candle's CPU generator takes none.
#[derive(Clone)]
pub struct Weights {
    map: VarMap,
    seed: u64,
    device: Device,
}

impl Weights {
    /// An empty set of weights on `device`.
    pub fn new(seed: u64, device: &Device) -> Self {
        Self { map: VarMap::new(), seed, device: device.clone() }
    }

    /// A builder that adds each weight that it is asked for.
    pub fn builder(&self) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(self.clone()), DType::F32, self.device.clone())
    }

    /// The weights built so far.
    pub fn vars(&self) -> Vec<Var> {
        self.map.all_vars()
    }

    /// A builder of the same weights, with which a model records no graph. They share their
    /// storage with these, so they follow the optimizer's steps.
    pub fn detached(&self) -> Result<VarBuilder<'static>> {
        let vars = self.map.data().lock().map_err(candle_core::Error::debug)?;
        let tensors = vars.iter().map(|(name, var)| (name.clone(), var.as_detached_tensor()));
        Ok(VarBuilder::from_tensors(tensors.collect(), DType::F32, &self.device))
    }

    /// An optimizer for the weights built so far.
    pub fn adamw(&self, learning_rate: f64) -> Result<AdamW> {
        AdamW::new_lr(self.vars(), learning_rate)
    }

    /// Uniform values with the mean and variance that `init` asks for.
    fn initial_values(&self, name: &str, shape: &Shape, init: Init) -> Vec<f64> {
        let (centre, reach) = match init {
            Init::Const(value) => (value, 0.0),
            Init::Uniform { lo, up } => ((lo + up) / 2.0, (up - lo) / 2.0),
            Init::Randn { mean, stdev } => (mean, stdev * 3f64.sqrt()),
            Init::Kaiming { fan, non_linearity, .. } => {
                (0.0, non_linearity.gain() * (3.0 / fan.for_shape(shape) as f64).sqrt())
            }
        };
        let mut hasher = DefaultHasher::new();
        (self.seed, name).hash(&mut hasher);
        let mut rng = SmallRng::seed_from_u64(hasher.finish());
        (0..shape.elem_count()).map(|_| centre + reach * rng.random_range(-1.0..1.0)).collect()
    }
}

impl SimpleBackend for Weights {
    fn get(&self, shape: Shape, name: &str, init: Init, ty: DType, on: &Device) -> Result<Tensor> {
        if !self.contains_tensor(name) {
            let values = self.initial_values(name, &shape, init);
            let tensor = Tensor::from_vec(values, &shape, &Device::Cpu)?.to_dtype(ty)?;
            let var = Var::from_tensor(&tensor.to_device(on)?)?;
            let mut vars = self.map.data().lock().map_err(candle_core::Error::debug)?;
            vars.insert(name.to_owned(), var);
        }
        self.map.get(shape, name, init, ty, on)
    }

    // `tests/frameworks/candle-0.9` builds this crate on a candle whose trait lacks the method.
    #[cfg(feature = "latest-candle")]
    fn get_unchecked(&self, name: &str, ty: DType, on: &Device) -> Result<Tensor> {
        self.map.get_unchecked(name, ty, on)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        self.map.contains_tensor(name)
    }
}
