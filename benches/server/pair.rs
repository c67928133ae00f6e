//! Two server processes that take turns to answer a burst of requests.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::runtime::Builder;

use crate::load::Load;
use crate::support::Result;
use crate::support::allocator::Choice;
use crate::support::worker::{own_program, status_bytes};

/// This environment variable makes the process a server. Its value is `finder` or `no-finder`.
pub(crate) const ROLE_VARIABLE: &str = "BENCH_SERVER";
/// This environment variable names the model to serve.
pub(crate) const MODEL_VARIABLE: &str = "BENCH_MODEL";
/// How many bursts each server gets.
pub(crate) const TURNS: usize = 20;

/// How much of leakfinder a server runs with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Setup {
    Bare,
    AllocatorAlone,
    Watched,
}

/// What the clients send to a server in each turn.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    pub(crate) path: &'static str,
    pub(crate) requests: usize,
    pub(crate) cancel_one_in: Option<usize>,
}

/// What was measured of one server.
pub(crate) struct Side {
    /// The time of all its turns.
    pub(crate) seconds: f64,
    /// The latencies of the answered requests, in ascending order.
    latencies: Vec<Duration>,
    pub(crate) peak_bytes: Option<u64>,
    /// Its finder's report, or null.
    pub(crate) report: Value,
}

impl Side {
    pub(crate) fn answers_per_second(&self) -> f64 {
        self.latencies.len() as f64 / self.seconds
    }

    pub(crate) fn latency_seconds(&self, quantile: f64) -> f64 {
        self.latencies[((self.latencies.len() - 1) as f64 * quantile) as usize].as_secs_f64()
    }
}

pub(crate) struct Pair {
    pub(crate) bare: Side,
    pub(crate) other: Side,
}

impl Pair {
    /// Starts a bare server and another, and loads them in turns.
    pub(crate) fn run(model: &str, other: Setup, turn: Turn) -> Result<Self> {
        let mut servers = [Server::start(model, Setup::Bare)?, Server::start(model, other)?];
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let Turn { path, requests, cancel_one_in } = turn;
        for round in 0..TURNS {
            // Each goes first in every other round, so that a drift of the machine favours neither.
            for side in [round % 2, 1 - round % 2] {
                let (server, start) = (&mut servers[side], Instant::now());
                let load =
                    Load { server: server.address, path, requests, impatient: cancel_one_in };
                server.latencies.extend(runtime.block_on(load.send())?);
                server.seconds += start.elapsed().as_secs_f64();
            }
        }
        let [bare, other] = servers;
        Ok(Self { bare: bare.stop()?, other: other.stop()? })
    }

    /// Both servers answer the same requests, so this is the inverse ratio of their times.
    pub(crate) fn throughput_ratio(&self) -> f64 {
        self.bare.seconds / self.other.seconds
    }

    pub(crate) fn p99_ratio(&self) -> f64 {
        self.other.latency_seconds(0.99) / self.bare.latency_seconds(0.99)
    }

    /// How many milliseconds longer the other server's slowest request took.
    pub(crate) fn slowest_added_ms(&self) -> f64 {
        (self.other.latency_seconds(1.0) - self.bare.latency_seconds(1.0)) * 1e3
    }
}

struct Server {
    child: Child,
    output: BufReader<ChildStdout>,
    address: SocketAddr,
    seconds: f64,
    latencies: Vec<Duration>,
}

impl Server {
    fn start(model: &str, setup: Setup) -> Result<Self> {
        let (allocator, role) = match setup {
            Setup::Bare => (Choice::SYSTEM, "no-finder"),
            Setup::AllocatorAlone => (Choice::SYSTEM.watched(), "no-finder"),
            Setup::Watched => (Choice::SYSTEM.watched(), "finder"),
        };
        let mut command = own_program(&[], allocator)?;
        let mut child = command
            .env(MODEL_VARIABLE, model)
            .env(ROLE_VARIABLE, role)
            .stderr(Stdio::null())
            .spawn()?;
        let mut output = BufReader::new(child.stdout.take().ok_or("no pipe")?);
        let mut line = String::new();
        output.read_line(&mut line)?;
        let address =
            line.trim().parse().map_err(|_| format!("the {model} server did not start"))?;
        Ok(Self { child, output, address, seconds: 0.0, latencies: Vec::new() })
    }

    fn stop(mut self) -> Result<Side> {
        // The peak is read first, since making the report is no part of serving.
        let peak_bytes = status_bytes(self.child.id(), "VmHWM:");
        drop(self.child.stdin.take());
        let report = serde_json::from_reader(self.output)?;
        self.child.wait()?;
        self.latencies.sort();
        Ok(Side { seconds: self.seconds, latencies: self.latencies, peak_bytes, report })
    }
}
