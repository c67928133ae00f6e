//! What watching costs a server, beside a bare one: `cargo bench --bench server [-- PART…]`.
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
use pair::{MODEL, Pair, ROLE, Setup, TURNS, Turn};
use support::allocator::Chosen;
use support::{Result, judge, median, run_parts, show, size, time};

#[global_allocator]
static ALLOCATOR: Chosen = Chosen;

/// One slow turn sets a pair's p99 and its slowest request, so each figure is the median of several pairs.
const PAIRS: usize = 5;
/// In a run that leaks, one request in this many is cancelled.
const IMPATIENT: usize = 11;
const SLOWEST_TARGET_MS: f64 = 50.0;

/// A model to serve, and the targets beside the bare server.
struct Model {
    name: &'static str,
    requests_per_turn: usize,
    throughput: f64,
    p99: f64,
}

const EXAMPLE: Model =
    Model { name: "example", requests_per_turn: 1280, throughput: 0.9, p99: 1.15 };
#[cfg(feature = "pretrained")]
const MINILM: Model = Model { name: "minilm", requests_per_turn: 192, throughput: 0.98, p99: 1.05 };

fn main() -> Result {
    if let Ok(role) = std::env::var(ROLE) {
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

/// Prints its address, serves until stdin closes, and prints its report.
fn serve(is_watched: bool) -> Result {
    let finder = is_watched.then(|| Arc::new(LeakFinder::new()));
    let app = match std::env::var(MODEL)?.as_str() {
        #[cfg(feature = "pretrained")]
        "minilm" => minilm::router()?,
        _ => app::router(candle_core::Device::Cpu, false)?,
    };
    let app = finder.iter().fold(app, |app, finder| app.layer(TowerLayer::new(finder.clone())));
    let runtime = app::runtime()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    println!("{}", listener.local_addr()?);
    runtime.spawn(axum::serve(listener, app).into_future());
    std::io::read_to_string(std::io::stdin())?;
    println!("{}", finder.map_or("null".to_owned(), |finder| finder.report().to_json()));
    Ok(())
}

/// The median of a figure over the pairs, with its range as text.
struct Figure {
    median: f64,
    text: String,
}

impl Figure {
    fn over(pairs: &[Pair], of_pair: fn(&Pair) -> f64, format: fn(f64) -> String) -> Self {
        let values = || pairs.iter().map(of_pair);
        let median = median(values());
        let lowest = values().fold(f64::INFINITY, f64::min);
        let highest = values().fold(f64::NEG_INFINITY, f64::max);
        let text = format!("{} ({} to {})", format(median), format(lowest), format(highest));
        Self { median, text }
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
    /// It also shows the bare server's own figures.
    fn run(model: &Model, setup: Setup, impatient: Option<usize>) -> Result<Self> {
        let turn = Turn { path: "/embed", requests: model.requests_per_turn, impatient };
        let pairs: Vec<_> =
            (0..PAIRS).map(|_| Pair::run(model.name, setup, turn)).collect::<Result<_>>()?;
        let rate = median(pairs.iter().map(|pair| pair.bare.answers_per_second()));
        let p99 = median(pairs.iter().map(|pair| pair.bare.latency(0.99)));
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
        let is_met = throughput.median >= model.throughput;
        judge("throughput", &throughput.text, format!("{:.2}×", model.throughput), is_met);
        judge("p99 latency", &p99.text, format!("{:.2}×", model.p99), p99.median <= model.p99);
        let is_met = slowest.median <= SLOWEST_TARGET_MS;
        judge("the slowest request", &slowest.text, format!("+{SLOWEST_TARGET_MS} ms"), is_met);
    }
}

fn clean(model: &Model) -> Result {
    let comparison = Comparison::run(model, Setup::Watched, None)?;
    comparison.judge(model);
    for pair in &comparison.pairs {
        judge_count(pair, TURNS * model.requests_per_turn);
    }
    Ok(())
}

fn leaking(model: &Model) -> Result {
    let comparison = Comparison::run(model, Setup::Watched, Some(IMPATIENT))?;
    comparison.judge(model);
    for pair in &comparison.pairs {
        let leak = &pair.other.report["leaks"][0];
        let (file, line) = (&leak["kept_at"]["file"], &leak["kept_at"]["line"]);
        show("found", format!("{} at line {line} of {file}, {}", leak["step"], leak["when"]));
    }
    Ok(())
}

/// With the allocator alone, this is what the records of blocks cost. With two bare servers, it is the noise.
fn without_a_finder(model: &Model, setup: Setup) -> Result {
    let Comparison { throughput, p99, slowest, .. } = Comparison::run(model, setup, None)?;
    show("throughput", throughput.text);
    show("p99 latency", p99.text);
    show("the slowest request", slowest.text);
    Ok(())
}

fn million() -> Result {
    const REQUESTS: usize = 1_000_000;
    let turn = Turn { path: "/health", requests: REQUESTS / TURNS, impatient: None };
    let pair = Pair::run(EXAMPLE.name, Setup::Watched, turn)?;
    let peaks = pair.bare.peak_bytes.zip(pair.other.peak_bytes);
    let (bare_peak, watched_peak) = peaks.ok_or("no peak is known")?;
    let added = watched_peak.saturating_sub(bare_peak);
    judge("peak resident memory, added", size(added), "32 MiB", added < 32 << 20);
    let extra = (pair.other.seconds - pair.bare.seconds) / REQUESTS as f64;
    show("time added to an empty request", time(extra));
    judge_count(&pair, REQUESTS);
    Ok(())
}

fn judge_count(pair: &Pair, sent: usize) {
    let report = &pair.other.report;
    let figure = format!("{}, with the verdict {}", report["iterations"], report["verdict"]);
    judge("requests counted", figure, sent, report["iterations"] == sent);
}
