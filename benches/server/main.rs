//! Compares a server that runs leakfinder with a bare one: `cargo bench --bench server [-- PART…]`.
//!
//! With `--features pretrained`, it also measures a server with a real model, which it downloads.

#[path = "../../examples/server/app.rs"]
mod app;
#[path = "../../examples/server/load.rs"]
mod load;
#[cfg(feature = "pretrained")]
mod minilm;
mod pair;
#[path = "../support/mod.rs"]
mod support;

use std::sync::Arc;

use leakfinder::{LeakFinder, TowerLayer};
use pair::{MODEL_VARIABLE, Pair, ROLE_VARIABLE, Setup, TURNS, Turn};
use serde_json::Value;
use support::allocator::Chosen;
use support::{Result, judge, median, run_parts, show, size, time};

#[global_allocator]
static ALLOCATOR: Chosen = Chosen;

/// A brief stall can decide the p99 of one run, so each figure is the median of this many pairs of servers.
const PAIRS: usize = 5;
/// A cancelled request leaves its session behind, which is the leak.
const CANCEL_ONE_IN: usize = 11;
/// Both servers keep a session with this call.
const KEEPER: &str = ".insert(id, ";
const SLOWEST_TARGET_MS: f64 = 50.0;

/// A model to serve, and the targets beside the bare server.
struct Model {
    name: &'static str,
    requests_per_turn: usize,
    min_throughput: f64,
    max_p99: f64,
}

const EXAMPLE: Model =
    Model { name: "example", requests_per_turn: 1280, min_throughput: 0.9, max_p99: 1.15 };
#[cfg(feature = "pretrained")]
const MINILM: Model =
    Model { name: "minilm", requests_per_turn: 192, min_throughput: 0.98, max_p99: 1.05 };

fn main() -> Result {
    if let Ok(role) = std::env::var(ROLE_VARIABLE) {
        return serve(role == "finder");
    }
    run_parts(
        &[
            ("clean", || clean(&EXAMPLE)),
            ("leaking", || leaking(&EXAMPLE)),
            ("allocator", || without_a_finder(&EXAMPLE, Setup::AllocatorAlone)),
            ("noise", || without_a_finder(&EXAMPLE, Setup::Bare)),
            #[cfg(feature = "pretrained")]
            ("minilm-clean", || clean(&MINILM)),
            #[cfg(feature = "pretrained")]
            ("minilm-leaking", || leaking(&MINILM)),
            #[cfg(feature = "pretrained")]
            ("minilm-noise", || without_a_finder(&MINILM, Setup::Bare)),
            ("million", million),
        ],
        &[],
    )
}

/// The child process: prints its address, serves until stdin closes, and prints its report.
fn serve(is_watched: bool) -> Result {
    let finder = is_watched.then(|| Arc::new(LeakFinder::new()));
    let mut app = match std::env::var(MODEL_VARIABLE)?.as_str() {
        #[cfg(feature = "pretrained")]
        "minilm" => minilm::router()?,
        _ => app::router(candle_core::Device::Cpu, false)?,
    };
    if let Some(finder) = &finder {
        app = app.layer(TowerLayer::new(Arc::clone(finder)));
    }
    let runtime = app::runtime()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    println!("{}", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, app).into_future());
    std::io::read_to_string(std::io::stdin())?;
    println!("{}", finder.map_or("null".to_owned(), |finder| finder.report().to_json()));
    Ok(())
}

/// A figure over the pairs. Its text has the median and the range.
struct Figure {
    median: f64,
    highest: f64,
    text: String,
}

impl Figure {
    fn over(pairs: &[Pair], of_pair: fn(&Pair) -> f64, format: fn(f64) -> String) -> Self {
        let values = || pairs.iter().map(of_pair);
        let median = median(values());
        let lowest = values().fold(f64::INFINITY, f64::min);
        let highest = values().fold(f64::NEG_INFINITY, f64::max);
        let text = format!("{} ({} to {})", format(median), format(lowest), format(highest));
        Self { median, highest, text }
    }
}

/// A server against the bare one.
struct Comparison {
    pairs: Vec<Pair>,
    throughput: Figure,
    p99: Figure,
    slowest: Figure,
}

impl Comparison {
    /// Runs the pairs, and prints the bare server's throughput and p99.
    fn run(model: &Model, setup: Setup, cancel_one_in: Option<usize>) -> Result<Self> {
        let turn = Turn { path: "/embed", requests: model.requests_per_turn, cancel_one_in };
        let pairs: Vec<_> =
            (0..PAIRS).map(|_| Pair::run(model.name, setup, turn)).collect::<Result<_>>()?;
        let rate = median(pairs.iter().map(|pair| pair.bare.answers_per_second()));
        let p99 = median(pairs.iter().map(|pair| pair.bare.latency_seconds(0.99)));
        show("baseline", format!("{rate:.0} a second, p99 {}", time(p99)));
        let times = |ratio| format!("{ratio:.3}×");
        Ok(Self {
            throughput: Figure::over(&pairs, Pair::throughput_ratio, times),
            p99: Figure::over(&pairs, Pair::p99_ratio, times),
            slowest: Figure::over(&pairs, Pair::slowest_added_ms, |ms| format!("{ms:+.0} ms")),
            pairs,
        })
    }

    fn judge(&self, model: &Model) {
        let Self { throughput, p99, slowest, .. } = self;
        let is_met = throughput.median >= model.min_throughput;
        judge("throughput", &throughput.text, format!("{:.2}×", model.min_throughput), is_met);
        let is_met = p99.median <= model.max_p99;
        judge("p99 latency", &p99.text, format!("{:.2}×", model.max_p99), is_met);
        // This bound is on every request, so the worst pair decides.
        let is_met = slowest.highest <= SLOWEST_TARGET_MS;
        judge("the slowest request", &slowest.text, format!("+{SLOWEST_TARGET_MS} ms"), is_met);
    }
}

fn clean(model: &Model) -> Result {
    let comparison = Comparison::run(model, Setup::Watched, None)?;
    comparison.judge(model);
    for pair in &comparison.pairs {
        judge_clean_report(pair, TURNS * model.requests_per_turn);
    }
    Ok(())
}

fn leaking(model: &Model) -> Result {
    let comparison = Comparison::run(model, Setup::Watched, Some(CANCEL_ONE_IN))?;
    comparison.judge(model);
    for pair in &comparison.pairs {
        let blamed = blamed_code(&pair.other.report).unwrap_or_else(|| "nothing".to_owned());
        judge("the blamed line", &blamed, KEEPER, blamed.contains(KEEPER));
    }
    Ok(())
}

/// The source text of the line that keeps the first leak.
fn blamed_code(report: &Value) -> Option<String> {
    let kept_at = &report["leaks"][0]["kept_at"];
    let source = std::fs::read_to_string(kept_at["file"].as_str()?).ok()?;
    let index = kept_at["line"].as_u64()?.checked_sub(1)?;
    Some(source.lines().nth(index as usize)?.trim().to_owned())
}

/// Measures the allocator's bookkeeping (`AllocatorAlone`), or the noise between two bare servers (`Bare`).
fn without_a_finder(model: &Model, setup: Setup) -> Result {
    let Comparison { throughput, p99, slowest, .. } = Comparison::run(model, setup, None)?;
    show("throughput", throughput.text);
    show("p99 latency", p99.text);
    show("the slowest request", slowest.text);
    Ok(())
}

fn million() -> Result {
    const REQUESTS: usize = 1_000_000;
    let turn = Turn { path: "/health", requests: REQUESTS / TURNS, cancel_one_in: None };
    let pair = Pair::run(EXAMPLE.name, Setup::Watched, turn)?;
    let peaks = pair.bare.peak_bytes.zip(pair.other.peak_bytes);
    let (bare_peak, watched_peak) = peaks.ok_or("no peak is known")?;
    let added = watched_peak.saturating_sub(bare_peak);
    judge("peak resident memory, added", size(added), "32 MiB", added < 32 << 20);
    let extra = (pair.other.seconds - pair.bare.seconds) / REQUESTS as f64;
    show("time added to the run, per request", time(extra));
    judge_clean_report(&pair, REQUESTS);
    Ok(())
}

fn judge_clean_report(pair: &Pair, sent: usize) {
    let report = &pair.other.report;
    judge("requests counted", &report["iterations"], sent, report["iterations"] == sent);
    judge("the verdict", &report["verdict"], "not a leak", report["verdict"] != "leak");
}
