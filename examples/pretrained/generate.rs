//! Completes prompts with SmolLM2-135M, through the unchanged candle-transformers crate.
//!
//! One `Cache` serves all prompts, so it keeps the keys, values and attention masks of every earlier
//! prompt. The report names the call to `forward` here, and the three lines of `llama.rs` that keep them.
//! The first run downloads 270 MB:
//! `cargo run --release --features pretrained --example generate`, then add `-- --fixed`.

mod hub;

use candle_core::{DType, Tensor};
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use hub::Result;
use leakfinder::{LeakFinder, checkpoint};
use trainer::Options;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M";
const NEW_TOKENS: usize = 3;
const PROMPTS: [&str; 6] = [
    "The capital of Italy is Rome, and the capital of France is",
    "When water is cooled below zero degrees, it turns into",
    "The days of the week are Monday, Tuesday, Wednesday,",
    "The largest of all the planets in our solar system is",
    "Bees fly from flower to flower, and then return to their",
    "To bake a simple loaf of bread, you need water, salt and",
];

fn main() -> Result<()> {
    let options = Options::from_args(48);
    let device = &options.device;
    let (config, tokenizer, weights) = hub::load::<LlamaConfig>(MODEL, device)?;
    let config = config.into_config(false);
    let model = Llama::load(weights, &config)?;
    let empty_cache = Cache::new(true, DType::F32, &config, device)?;
    let mut cache = empty_cache.clone();
    // The number of tokens that the cache has seen.
    let mut position = 0;

    let finder = LeakFinder::new();
    let prompts = PROMPTS.into_iter().cycle().enumerate().take(options.iterations);
    for (index, prompt) in finder.watch(prompts) {
        let mut unseen = tokenizer.encode(prompt, false)?.get_ids().to_vec();
        checkpoint!("tokenize");

        if options.fixed {
            (cache, position) = (empty_cache.clone(), 0);
        }
        let mut answer = Vec::new();
        for _ in 0..NEW_TOKENS {
            let input = Tensor::new(unseen.as_slice(), device)?.unsqueeze(0)?;
            let logits = model.forward(&input, position, &mut cache)?; // the fault
            position += unseen.len();
            let token = logits.squeeze(0)?.argmax(0)?.to_scalar::<u32>()?;
            answer.push(token);
            unseen = vec![token];
        }
        checkpoint!("generate");

        let answer = tokenizer.decode(&answer, true)?;
        if index < PROMPTS.len() {
            eprintln!("{prompt}{}…", answer.trim_end());
        }
        checkpoint!("respond");
    }
    options.print(&finder.finish());
    Ok(())
}
