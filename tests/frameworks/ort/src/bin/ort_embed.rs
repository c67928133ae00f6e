//! Embeds with ONNX Runtime, and keeps each output.
//!
//! The outputs' memory is C++'s. It lies in the runtime's arena, unless `--no-arena` is given.

use leakfinder::{LeakFinder, checkpoint};
use ort::execution_providers::CPUExecutionProvider;
use ort::session::Session;
use ort::value::Tensor;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const TOKENS: usize = 32;

fn main() -> trial::Result {
    let has_arena = !std::env::args().any(|argument| argument == "--no-arena");
    let cpu = CPUExecutionProvider::default().with_arena_allocator(has_arena).build();
    let model = trial::model_file("Xenova/all-MiniLM-L6-v2/onnx/model.onnx");
    let mut session =
        Session::builder()?.with_execution_providers([cpu])?.commit_from_file(model)?;
    let mut history = Vec::new();

    let finder = LeakFinder::new();
    for request in finder.watch(0..600) {
        let row = |value: i64| Tensor::from_array(([1, TOKENS], vec![value; TOKENS]));
        let inputs = ort::inputs![
            "input_ids" => row(1000 + request)?,
            "attention_mask" => row(1)?,
            "token_type_ids" => row(0)?,
        ];
        checkpoint!("tokenize");

        let embedding = session.run(inputs)?.remove("last_hidden_state").ok_or("no output")?;
        checkpoint!("infer");

        if trial::is_fixed() {
            history.clear();
        }
        history.push(embedding); // the fault
        checkpoint!("log");
    }
    trial::check(&finder.finish(), &[])
}
