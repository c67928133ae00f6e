//! Twelve architectures of candle-transformers, unchanged, each behind one function.

use candle_core::{DType, Device, Result, Tensor};
use candle_transformers::models::{
    bert, distilbert, gemma, llama, mistral, phi, quantized_mistral, qwen3, starcoder2, t5, vit,
    whisper,
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::weights::Weights;

/// Runs a model on one batch. The second argument is the number of tokens already in its cache. At 0
/// the cache is reset first.
pub(crate) type Model = Box<dyn FnMut(Batch, usize) -> Result<Tensor>>;
/// The number of rows, and of tokens in each.
pub(crate) type Batch = (usize, usize);

/// What is made larger, and the size from which its largest is predicted.
#[derive(Clone, Copy)]
pub(crate) enum Size {
    Rows(usize),
    Length(usize),
}

pub(crate) struct Architecture {
    pub(crate) name: &'static str,
    pub(crate) load: fn(&Weights) -> Result<Model>,
    /// The file and the lines that keep a KV cache, in the version of `Cargo.lock`. A model that has
    /// none is misused by keeping its outputs, from weights that are `Var`s.
    pub(crate) cache: Option<(&'static str, [u32; 2])>,
    pub(crate) size: Size,
}

const fn decoder(
    name: &'static str,
    load: fn(&Weights) -> Result<Model>,
    file: &'static str,
    lines: [u32; 2],
) -> Architecture {
    Architecture { name, load, cache: Some((file, lines)), size: Size::Length(500) }
}

/// The finder was developed against these.
pub(crate) const DEVELOPED: [Architecture; 8] = [
    decoder("llama", llama, "models/llama.rs", [300, 301]),
    decoder("mistral", mistral, "models/mistral.rs", [275, 276]),
    // Its attention keeps no scores on a CPU, so its positions run out before memory does.
    Architecture { size: Size::Rows(300), ..decoder("qwen3", qwen3, "kv_cache.rs", [732, 737]) },
    decoder("gemma", gemma, "models/gemma.rs", [226, 227]),
    decoder("quantized mistral", quantized_mistral, "models/quantized_mistral.rs", [173, 174]),
    decoder("t5", t5, "models/t5.rs", [483, 484]),
    Architecture { name: "bert", load: bert, cache: None, size: Size::Length(500) },
    Architecture { name: "vit", load: vit, cache: None, size: Size::Rows(50) },
];

/// Whoever fixes a miss among these must move on to others.
pub(crate) const UNSEEN: [Architecture; 4] = [
    decoder("phi", phi, "models/phi.rs", [232, 233]),
    decoder("starcoder2", starcoder2, "models/starcoder2.rs", [187, 188]),
    Architecture { name: "distilbert", load: distilbert, cache: None, size: Size::Length(500) },
    Architecture { name: "whisper", load: whisper, cache: None, size: Size::Rows(12) },
];

/// One small configuration, with every name that any of the models has for its figures.
fn config<T: DeserializeOwned>() -> Result<T> {
    let sizes = json!({
        "vocab_size": 256, "hidden_size": 64, "dim": 64, "d_model": 64, "head_dim": 16, "d_kv": 16,
        "intermediate_size": 160, "hidden_dim": 160, "d_ff": 160,
        "num_hidden_layers": 2, "n_layers": 2, "num_layers": 2, "encoder_layers": 2, "decoder_layers": 2,
        "num_attention_heads": 4, "n_heads": 4, "num_heads": 4, "num_key_value_heads": 2,
        "encoder_attention_heads": 4, "decoder_attention_heads": 4,
        "max_position_embeddings": 16384, "max_source_positions": 100, "max_target_positions": 100,
        "image_size": 64, "patch_size": 8, "num_channels": 3, "num_mel_bins": 16,
    });
    let others = json!({
        "hidden_act": "gelu", "activation": "gelu", "rope_theta": 1e4, "partial_rotary_factor": 0.5,
        "rms_norm_eps": 1e-5, "layer_norm_eps": 1e-5, "layer_norm_epsilon": 1e-5, "norm_epsilon": 1e-5,
        "attention_bias": false, "qkv_bias": true, "use_bias": true, "qk_layernorm": false,
        "tie_word_embeddings": false, "use_sliding_window": false, "max_window_layers": 2,
        "hidden_dropout_prob": 0.0, "dropout_rate": 0.0, "initializer_range": 0.02, "initializer_factor": 1.0,
        "type_vocab_size": 2, "pad_token_id": 0, "eos_token_id": 1,
        "relative_attention_num_buckets": 32, "is_encoder_decoder": true,
    });
    let all = [sizes, others].into_iter().filter_map(|part| part.as_object().cloned()).flatten();
    serde_json::from_value(all.collect()).map_err(candle_core::Error::wrap)
}

fn tokens(batch: Batch) -> Result<Tensor> {
    Tensor::ones(batch, DType::U32, &Device::Cpu)
}

/// Wraps a decoder that has `clear_kv_cache`, and takes its tokens and their position.
macro_rules! with_cache {
    ($model:expr) => {{
        let mut model = $model?;
        Ok(Box::new(move |batch, position| {
            if position == 0 {
                model.clear_kv_cache();
            }
            model.forward(&tokens(batch)?, position)
        }))
    }};
}

fn llama(weights: &Weights) -> Result<Model> {
    let config = config::<llama::LlamaConfig>()?.into_config(false);
    let model = llama::Llama::load(weights.builder(), &config)?;
    let fresh = llama::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
    let mut cache = fresh.clone();
    Ok(Box::new(move |batch, position| {
        if position == 0 {
            cache = fresh.clone();
        }
        model.forward(&tokens(batch)?, position, &mut cache)
    }))
}

fn mistral(weights: &Weights) -> Result<Model> {
    with_cache!(mistral::Model::new(&config()?, weights.builder()))
}

fn quantized_mistral(weights: &Weights) -> Result<Model> {
    mistral::Model::new(&config()?, weights.builder())?;
    with_cache!(quantized_mistral::Model::new(&config()?, weights.quantized()?))
}

fn qwen3(weights: &Weights) -> Result<Model> {
    with_cache!(qwen3::ModelForCausalLM::new(&config()?, weights.builder()))
}

fn gemma(weights: &Weights) -> Result<Model> {
    with_cache!(gemma::Model::new(false, &config()?, weights.builder()))
}

fn starcoder2(weights: &Weights) -> Result<Model> {
    with_cache!(starcoder2::Model::new(&config()?, weights.builder()))
}

/// Its mask knows of no cache, so a prompt that follows another is fed token by token.
fn phi(weights: &Weights) -> Result<Model> {
    let mut model = phi::Model::new(&config()?, weights.builder())?;
    Ok(Box::new(move |batch, position| {
        if position == 0 {
            model.clear_kv_cache();
            return model.forward(&tokens(batch)?);
        }
        for _ in 1..batch.1 {
            model.forward(&tokens((batch.0, 1))?)?;
        }
        model.forward(&tokens((batch.0, 1))?)
    }))
}

/// It encodes the batch, and decodes eight tokens.
fn t5(weights: &Weights) -> Result<Model> {
    let mut model = t5::T5ForConditionalGeneration::load(weights.builder(), &config()?)?;
    Ok(Box::new(move |batch, position| {
        if position == 0 {
            model.clear_kv_cache();
        }
        let encoded = model.encode(&tokens(batch)?)?;
        for _ in 1..8 {
            model.decode(&tokens((batch.0, 1))?, &encoded)?;
        }
        model.decode(&tokens((batch.0, 1))?, &encoded)
    }))
}

fn bert(weights: &Weights) -> Result<Model> {
    let model = bert::BertModel::load(weights.builder(), &config()?)?;
    Ok(Box::new(move |batch, _| model.forward(&tokens(batch)?, &tokens(batch)?, None)))
}

fn distilbert(weights: &Weights) -> Result<Model> {
    let model = distilbert::DistilBertModel::load(weights.builder(), &config()?)?;
    Ok(Box::new(move |batch, _| {
        model.forward(&tokens(batch)?, &Tensor::zeros((1, batch.1), DType::U8, &Device::Cpu)?)
    }))
}

fn vit(weights: &Weights) -> Result<Model> {
    let model = vit::Model::new(&config()?, 10, weights.builder())?;
    Ok(Box::new(move |(rows, _), _| {
        model.forward(&Tensor::ones((rows, 3, 64, 64), DType::F32, &Device::Cpu)?)
    }))
}

fn whisper(weights: &Weights) -> Result<Model> {
    let mut model = whisper::model::Whisper::load(&weights.builder(), config()?)?;
    Ok(Box::new(move |(rows, _), _| {
        model.encoder.forward(&Tensor::ones((rows, 16, 200), DType::F32, &Device::Cpu)?, true)
    }))
}
