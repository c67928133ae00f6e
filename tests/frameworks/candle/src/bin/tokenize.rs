//! Clones a tokenizer for each request, as servers do to set its truncation.
//!
//! The fault is the crate's own: tokenizers 0.23.2 keeps a cache in each thread for every clone that
//! has ever encoded.

use leakfinder::{LeakFinder, checkpoint};
use tokenizers::{Tokenizer, TruncationParams};

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> trial::Result {
    let file = trial::model_file("HuggingFaceTB/SmolLM2-135M/tokenizer.json");
    let mut shared = Tokenizer::from_file(file)?;

    let finder = LeakFinder::new();
    for request in finder.watch(0..100) {
        let mut copy = (!trial::is_fixed()).then(|| shared.clone());
        let tokenizer = copy.as_mut().unwrap_or(&mut shared);
        tokenizer.with_truncation(Some(TruncationParams::default()))?;
        checkpoint!("prepare");

        let text = &trial::TEXT[request % 10 * 900..][..2000];
        let encoding = tokenizer.encode(text, true)?; // the fault
        checkpoint!("tokenize", len = encoding.len());
    }
    trial::check(&finder.finish(), &["src/models/bpe/model.rs:576"])
}
