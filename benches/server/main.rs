//! What watching costs a server, beside a bare one: `cargo bench --bench server [-- PART…]`.
//!
//! With `--features pretrained`, it also measures a server with a real model, which it downloads.

#[path = "../../examples/server/app.rs"]
mod app;
#[path = "../../examples/server/load.rs"]
mod load;
#[cfg(feature = "pretrained")]
mod minilm;
#[path = "../support/mod.rs"]
mod support;

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leakfinder::{LeakFinder, TowerLayer};
use load::Load;
use serde_json::Value;
use support::allocator::{Choice, Chosen};
use support::worker::{own_program, status_bytes};
use support::{Result, judge, median, run_parts, show, size, time};
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: Chosen = Chosen;

/// Makes this process a server. Its value is `bare` or `watched`.
const ROLE: &str = "BENCH_SERVER";
/// The name of the [`Model`] that this process serves.
const MODEL: &str = "BENCH_MODEL";
const TURNS: usize = 20;
/// In a run that leaks, one request in this many is cancelled.
const IMPATIENT: usize = 11;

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
        return serve(role == "watched");
    }
    run_parts(
        &[
            ("clean", || clean(&EXAMPLE)),
            ("leaking", || leaking(&EXAMPLE)),
            ("allocator", allocator_alone),
            #[cfg(feature = "pretrained")]
            ("minilm-clean", || clean(&MINILM)),
            #[cfg(feature = "pretrained")]
            ("minilm-leaking", || leaking(&MINILM)),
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

struct Server {
    child: Child,
    output: BufReader<ChildStdout>,
    address: SocketAddr,
    seconds: Vec<f64>,
    latencies: Vec<Duration>,
}

impl Server {
    fn start(model: &Model, role: &str, allocator: Choice) -> Result<Self> {
        let mut command = own_program(&[], allocator)?;
        let mut child =
            command.env(MODEL, model.name).env(ROLE, role).stderr(Stdio::null()).spawn()?;
        let (mut output, mut line) =
            (BufReader::new(child.stdout.take().ok_or("no pipe")?), String::new());
        output.read_line(&mut line)?;
        Ok(Self {
            child,
            output,
            address: line.trim().parse()?,
            seconds: Vec::new(),
            latencies: Vec::new(),
        })
    }

    fn latency(&mut self, quantile: f64) -> f64 {
        self.latencies.sort();
        self.latencies[((self.latencies.len() - 1) as f64 * quantile) as usize].as_secs_f64()
    }

    fn report(mut self) -> Result<Value> {
        drop(self.child.stdin.take());
        let report = serde_json::from_reader(self.output)?;
        self.child.wait()?;
        Ok(report)
    }
}

fn start(model: &Model) -> Result<[Server; 2]> {
    Ok([
        Server::start(model, "bare", Choice::SYSTEM)?,
        Server::start(model, "watched", Choice::SYSTEM.watched())?,
    ])
}

/// Loads a bare and a watched server in turns.
fn duel(
    mut servers: [Server; 2],
    path: &'static str,
    requests: usize,
    impatient: Option<usize>,
) -> Result<[Server; 2]> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    for turn in 0..TURNS {
        for side in [turn % 2, 1 - turn % 2] {
            let (server, start) = (&mut servers[side], Instant::now());
            let load = Load { server: server.address, path, requests, impatient };
            server.latencies.extend(runtime.block_on(load.send())?);
            server.seconds.push(start.elapsed().as_secs_f64());
        }
    }
    Ok(servers)
}

fn count(report: &Value, sent: usize) {
    judge("requests counted", &report["iterations"], sent, report["iterations"] == sent);
    show("verdict", &report["verdict"]);
}

fn clean(model: &Model) -> Result {
    let mut servers = duel(start(model)?, "/embed", model.requests_per_turn, None)?;
    compare(model, &mut servers);
    let [bare, watched] = servers;
    bare.report()?;
    count(&watched.report()?, TURNS * model.requests_per_turn);
    Ok(())
}

/// The part of the cost that the records of blocks make: the allocator is installed, and no finder.
fn allocator_alone() -> Result {
    let servers = [
        Server::start(&EXAMPLE, "bare", Choice::SYSTEM)?,
        Server::start(&EXAMPLE, "bare", Choice::SYSTEM.watched())?,
    ];
    let mut servers = duel(servers, "/embed", EXAMPLE.requests_per_turn, None)?;
    compare(&EXAMPLE, &mut servers);
    for server in servers {
        server.report()?;
    }
    Ok(())
}

fn compare(model: &Model, [bare, watched]: &mut [Server; 2]) {
    let total = |server: &Server| server.seconds.iter().sum::<f64>();
    let typical =
        median(bare.seconds.iter().zip(&watched.seconds).map(|(bare, watched)| bare / watched));
    let (in_all, rate) = (total(bare) / total(watched), bare.latencies.len() as f64 / total(bare));
    let figure =
        format!("baseline {rate:.0} a second; median turn {typical:.3}×, in all {in_all:.3}×");
    judge("throughput", figure, format!("{:.2}×", model.throughput), in_all >= model.throughput);
    let ratio = watched.latency(0.99) / bare.latency(0.99);
    judge(
        "p99 latency",
        format!("baseline {}; {ratio:.3}×", time(bare.latency(0.99))),
        format!("{:.2}×", model.p99),
        ratio <= model.p99,
    );
}

fn leaking(model: &Model) -> Result {
    let mut servers = duel(start(model)?, "/embed", model.requests_per_turn, Some(IMPATIENT))?;
    compare(model, &mut servers);
    let [mut bare, mut watched] = servers;
    let (slowest, held_up) = (bare.latency(1.0), watched.latency(1.0) - bare.latency(1.0));
    let figure = format!("baseline {}; {:+.0} ms", time(slowest), held_up * 1e3);
    judge("the slowest request", figure, "+50 ms", held_up <= 0.05);
    bare.report()?;
    let leak = &watched.report()?["leaks"][0];
    let (file, line) = (&leak["kept_at"]["file"], &leak["kept_at"]["line"]);
    show("found", format!("{} at line {line} of {file}, {}", leak["step"], leak["when"]));
    Ok(())
}

fn million() -> Result {
    const REQUESTS: usize = 1_000_000;
    let [bare, watched] = duel(start(&EXAMPLE)?, "/health", REQUESTS / TURNS, None)?;
    let peak =
        |server: &Server| status_bytes(server.child.id(), "VmHWM:").ok_or("no peak is known");
    let added = peak(&watched)?.saturating_sub(peak(&bare)?);
    judge("peak resident memory, added", size(added), "32 MiB", added < 32 << 20);
    let extra =
        (watched.seconds.iter().sum::<f64>() - bare.seconds.iter().sum::<f64>()) / REQUESTS as f64;
    show("time added to an empty request", time(extra));
    bare.report()?;
    count(&watched.report()?, REQUESTS);
    Ok(())
}
