//! Serves chat requests with SmolLM2-135M-Instruct.
//!
//! Each conversation's key-value cache is kept for a follow-up question, and none is ever evicted.
//! The first run downloads 270 MB:
//! `cargo run --release --features pretrained --example smollm`, then add `-- --fixed`.

mod hub;

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use candle_transformers::models::llama::{Cache, Llama, LlamaConfig};
use hub::Result;
use leakfinder::{LeakFinder, checkpoint};
use trainer::Options;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const MOST_NEW_TOKENS: usize = 3;
const MOST_SESSIONS: usize = 4;
const QUESTIONS: [&str; 5] = [
    "Hello!",
    "What is the capital of France?",
    "Name a fruit.",
    "How many legs does a spider have?",
    "Is the sun a star?",
];

fn main() -> Result<()> {
    let options = Options::from_args(100);
    let device = &options.device;
    let (config, tokenizer, weights) = hub::load::<LlamaConfig>(MODEL, device)?;
    let config = config.into_config(false);
    let model = Llama::load(weights, &config)?;
    let end_of_turn = tokenizer.token_to_id("<|im_end|>").ok_or("this is not a chat model")?;
    let empty_cache = Cache::new(true, DType::F32, &config, device)?;
    let mut sessions = HashMap::new();

    let finder = LeakFinder::new();
    let requests = QUESTIONS.iter().cycle().enumerate().take(options.iterations);
    for (session, question) in finder.watch(requests) {
        let prompt = format!("<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n");
        let mut tokens = tokenizer.encode(prompt, false)?.get_ids().to_vec();
        let prompt_length = tokens.len();
        checkpoint!("tokenize", tokens = prompt_length);

        let mut cache = empty_cache.clone();
        tokens.push(next_token(&model, &tokens, 0, &mut cache, device)?);
        checkpoint!("prefill");

        while tokens.len() < prompt_length + MOST_NEW_TOKENS && !tokens.ends_with(&[end_of_turn]) {
            tokens.push(next_token(&model, &tokens, tokens.len() - 1, &mut cache, device)?);
            checkpoint!("decode");
        }

        let answer = tokenizer.decode(&tokens[prompt_length..], true)?;
        if session < QUESTIONS.len() {
            eprintln!("{question} {answer}…");
        }
        checkpoint!("respond");

        sessions.insert(session, cache); // the fault
        if options.fixed {
            sessions.retain(|older, _| session - older < MOST_SESSIONS);
        }
        checkpoint!("remember");
    }
    options.print(&finder.finish());
    Ok(())
}

/// The likeliest token after `tokens`, of which `cache` has seen the first `seen`.
fn next_token(
    model: &Llama,
    tokens: &[u32],
    seen: usize,
    cache: &mut Cache,
    device: &Device,
) -> Result<u32> {
    let unseen = Tensor::new(&tokens[seen..], device)?.unsqueeze(0)?;
    Ok(model.forward(&unseen, seen, cache)?.squeeze(0)?.argmax(0)?.to_scalar()?)
}
