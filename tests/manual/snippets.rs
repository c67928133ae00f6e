//! The manual's snippets, among what they take for granted.

use std::sync::Arc;
use std::time::Duration;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::{Router, routing::get, routing::post};
use candle_core::{Module, Result, Tensor};
use candle_nn::{AdamW, Optimizer, VarMap, loss::cross_entropy};
use leakfinder::{LeakFinder, SpanLayer, checkpoint};
use tracing_subscriber::prelude::*;
use trainer::Mlp;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();
// or: static ALLOC: Allocator<Jemalloc> = Allocator::new(Jemalloc);

fn readme(loader: Vec<(Tensor, Tensor)>, model: Mlp, mut optimizer: AdamW, mut history: Vec<Tensor>) -> Result<()> {
    use leakfinder::{LeakFinder, checkpoint};

    let finder = LeakFinder::new();
    for (x, y) in finder.watch(loader) {
        let loss = cross_entropy(&model.forward(&x)?, &y)?;
        checkpoint!("forward"); // names the step that has just ended
        optimizer.backward_step(&loss)?;
        checkpoint!("backward");
        history.push(loss);
        checkpoint!("log");
    }
    println!("{}", finder.finish());
    Ok(())
}

fn how_it_works([x, y]: [Tensor; 2], model: Mlp, mut optimizer: AdamW, mut history: Vec<Tensor>) -> Result<()> {
    let loss = cross_entropy(&model.forward(&x)?, &y)?;
    checkpoint!("forward");
    optimizer.backward_step(&loss)?;
    checkpoint!("backward");
    history.push(loss);
    checkpoint!("log");
    Ok(())
}

fn causes() {
    let finder = LeakFinder::builder().bound("replay", 512 << 20).build();

    let finder = LeakFinder::new();
    // … in the loop:
    println!("{}", finder.census());
}

fn peak(inputs: Tensor, finder: LeakFinder) -> Result<()> {
    checkpoint!("load", rows = inputs.dim(0)?);

    finder.finish().assert_peak_below(512 << 20);
    Ok(())
}

#[leakfinder::steps]
fn train(finder: &LeakFinder, loader: Vec<Tensor>) -> Result<()> {
    for batch in finder.watch(loader) {
        // …
    }
    Ok(())
}

fn long_runs(loader: Vec<Tensor>, train: fn(Tensor) -> Result<()>, varmap: VarMap) -> Result<()> {
    let stop = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&stop);
    let finder = LeakFinder::builder()
        .on_low_memory(500, move |_| flag.store(true, Ordering::Relaxed))
        .build();

    for batch in finder.watch(loader) {
        train(batch)?;
        if stop.load(Ordering::Relaxed) {
            varmap.save("model.safetensors")?;
            break;
        }
    }
    Ok(())
}

struct Trainer(Vec<u8>);

impl Trainer {
    fn new() -> Self {
        Self(Vec::new())
    }

    fn step(&mut self) {
        self.0 = vec![0; 4096];
    }
}

#[test]
fn training_does_not_leak() {
    let mut trainer = Trainer::new();
    leakfinder::assert_no_leak(100, |_| trainer.step());
}

fn spans(train: fn() -> Result<()>) -> Result<()> {
    let finder = Arc::new(LeakFinder::new());
    tracing_subscriber::registry().with(SpanLayer::new(finder.clone(), "batch")).init();
    train()?;
    println!("{}", finder.report());
    Ok(())
}

async fn embed(text: String) -> String {
    text
}

fn infer() {}

async fn servers(text: String) {
    let finder = Arc::new(LeakFinder::new());
    let app: Router = Router::new()
        .route("/embed", post(embed))
        .layer(leakfinder::TowerLayer::new(finder.clone()));

    // A future is one iteration, until it completes or is dropped.
    let reply = finder.track(embed(text)).await;
    // So is a closure, on any thread.
    finder.iteration(infer);
    // Work that a request hands to another thread stays a part of that request and its step.
    tokio::task::spawn_blocking(leakfinder::in_current(infer));
}

fn heap_profiles(finder: Arc<LeakFinder>) {
    let heap = async move || tokio::task::spawn_blocking(move || finder.pprof()).await.unwrap_or_default();
    let app: Router = Router::new().route("/debug/pprof/heap", get(heap));
}

fn by_the_clock() {
    let _finder = LeakFinder::builder().every(Duration::from_secs(1)).build();
}

fn generation(prompts: Vec<String>, max_tokens: usize, tokenize: fn(String) -> Result<Vec<u32>>, next_token: fn(&[u32]) -> Result<u32>) -> Result<()> {
    let finder = LeakFinder::new();
    for prompt in finder.watch(prompts) {
        let mut tokens = tokenize(prompt)?;
        checkpoint!("tokenize", len = tokens.len());
        for _ in 0..max_tokens {
            tokens.push(next_token(&tokens)?);
            checkpoint!("decode");
        }
    }
    println!("{}", finder.finish());

    let finder = LeakFinder::builder().bound_at("bpe/model.rs:583", 8 << 20).build();
    Ok(())
}
