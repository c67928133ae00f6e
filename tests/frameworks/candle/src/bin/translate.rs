//! Translates sentences with T5, and never clears the decoder's KV cache between them.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::t5::{Config, T5ForConditionalGeneration};
use leakfinder::{LeakFinder, checkpoint};
use tokenizers::Tokenizer;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const SENTENCES: [&str; 4] = [
    "The house is small.",
    "We will meet at the station tomorrow morning.",
    "Thank you.",
    "The weather has been cold for a week.",
];
const NEW_TOKENS: usize = 3;

fn main() -> trial::Result {
    let (device, folder) = (Device::Cpu, trial::model_file("google-t5/t5-small"));
    let config: Config = serde_json::from_slice(&std::fs::read(folder.join("config.json"))?)?;
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))?;
    let weights = std::fs::read(folder.join("model.safetensors"))?;
    let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &device)?;
    let mut model = T5ForConditionalGeneration::load(weights, &config)?;

    let finder = LeakFinder::new();
    for sentence in finder.watch(SENTENCES.iter().cycle().take(40)) {
        let prompt = tokenizer.encode(format!("translate English to German: {sentence}"), true)?;
        let encoded = model.encode(&Tensor::new(prompt.get_ids(), &device)?.unsqueeze(0)?)?;
        checkpoint!("encode");

        let mut token = config.pad_token_id as u32;
        for _ in 0..NEW_TOKENS {
            let logits = model.decode(&Tensor::new(&[[token]], &device)?, &encoded)?; // the fault
            token = logits.squeeze(0)?.argmax(0)?.to_scalar()?;
        }
        checkpoint!("decode");

        if trial::is_fixed() {
            model.clear_kv_cache();
        }
    }
    trial::check(&finder.finish(), &["src/models/t5.rs:483", "src/models/t5.rs:484"])
}
