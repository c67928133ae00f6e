//! Embeds with ONNX Runtime, and keeps each output unless it is `--fixed`. The outputs' memory is C++'s.
//!
//! Its arguments are the path of all-MiniLM-L6-v2, and `--arena` to leave ONNX Runtime's arena on.

use leakfinder::{LeakFinder, checkpoint};
use ort::execution_providers::CPUExecutionProvider;
use ort::session::Session;
use ort::value::Tensor;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const TOKENS: usize = 32;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let has = |option| std::env::args().any(|argument| argument == option);
    let (model, fixed) = (std::env::args().nth(1).ok_or("no model was named")?, has("--fixed"));
    let cpu = CPUExecutionProvider::default().with_arena_allocator(has("--arena"));
    let mut session =
        Session::builder()?.with_execution_providers([cpu.build()])?.commit_from_file(model)?;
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

        if fixed {
            history.clear();
        }
        history.push(embedding); // the fault
        checkpoint!("log");
    }
    println!("{}", finder.finish());
    Ok(())
}
