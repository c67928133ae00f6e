//! Records the length of each token in a Prometheus histogram that nobody scrapes.
//!
//! metrics-exporter-prometheus keeps every sample until a scrape or `run_upkeep` drains them, and
//! `install_recorder` starts nothing that would.

use leakfinder::{LeakFinder, checkpoint};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokenizers::Tokenizer;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> trial::Result {
    let file = trial::model_file("HuggingFaceTB/SmolLM2-135M/tokenizer.json");
    let tokenizer = Tokenizer::from_file(file)?;
    let exporter = PrometheusBuilder::new().install_recorder()?;

    let finder = LeakFinder::new();
    for request in finder.watch(0..400) {
        let encoding = tokenizer.encode(&trial::TEXT[request % 8 * 900..][..4000], true)?;
        checkpoint!("tokenize");

        for token in encoding.get_tokens() {
            metrics::histogram!("token_bytes").record(token.len() as f64); // the fault
        }
        checkpoint!("count");

        if trial::is_fixed() && request % 10 == 0 {
            exporter.run_upkeep();
        }
    }
    trial::check(&finder.finish(), &["src/storage/bucket.rs:246"])
}
