//! Small random weights for any model.

use std::io::Cursor;
use std::sync::{Arc, Mutex};

use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, Result, Shape, Tensor, Var};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use candle_transformers::quantized_var_builder;

/// Makes each weight that a model asks for, and remembers it.
#[derive(Clone, Default)]
pub(crate) struct Weights {
    /// Whether they are `Var`s, so that every pass records a graph.
    are_trainable: bool,
    made: Arc<Mutex<Vec<(String, Tensor)>>>,
}

impl Weights {
    pub(crate) fn new(are_trainable: bool) -> Self {
        Self { are_trainable, ..Self::default() }
    }

    pub(crate) fn builder(&self) -> VarBuilder<'static> {
        VarBuilder::from_backend(Box::new(self.clone()), DType::F32, Device::Cpu)
    }

    /// All weights that have been asked for, through a GGUF file. The matrices are quantized.
    pub(crate) fn quantized(&self) -> Result<quantized_var_builder::VarBuilder> {
        let mut quantized = Vec::new();
        for (name, tensor) in self.made.lock().unwrap().drain(..) {
            let dtype = if tensor.rank() == 2 { GgmlDType::Q8_0 } else { GgmlDType::F32 };
            quantized.push((name, QTensor::quantize(&tensor, dtype)?));
        }
        let listed: Vec<_> =
            quantized.iter().map(|(name, tensor)| (name.as_str(), tensor)).collect();
        let mut file = Cursor::new(Vec::new());
        gguf_file::write(&mut file, &[], &listed)?;
        quantized_var_builder::VarBuilder::from_gguf_buffer(file.get_ref(), &Device::Cpu)
    }
}

impl SimpleBackend for Weights {
    fn get(&self, shape: Shape, name: &str, _: Init, _: DType, device: &Device) -> Result<Tensor> {
        let mut tensor = Tensor::randn(0_f32, 0.05, shape, device)?;
        if self.are_trainable {
            tensor = Var::from_tensor(&tensor)?.into_inner();
        }
        self.made.lock().unwrap().push((name.to_owned(), tensor.clone()));
        Ok(tensor)
    }

    fn get_unchecked(&self, name: &str, _: DType, _: &Device) -> Result<Tensor> {
        candle_core::bail!("`{name}` was asked for without its shape")
    }

    fn contains_tensor(&self, _: &str) -> bool {
        true
    }
}
