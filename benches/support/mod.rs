//! What the benchmarks share.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub(crate) mod allocator;
pub(crate) mod cli;
pub(crate) mod shapes;
pub(crate) mod worker;
pub(crate) mod workload;

use std::fmt::Display;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

pub(crate) type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

static MISSES: AtomicUsize = AtomicUsize::new(0);

/// A part of a benchmark that can be run by name.
pub(crate) type Part = (&'static str, fn() -> Result);

/// Runs the parts that the command line names, or else the `usual` ones; `all` names them all.
pub(crate) fn run_parts(usual: &[Part], by_name: &[Part]) -> Result {
    // `cargo test --all-targets` runs benchmarks too, unoptimised and without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let names: Vec<_> = std::env::args().skip(1).filter(|name| !name.starts_with("--")).collect();
    let all = [usual, by_name].concat();
    let mut chosen = if names.is_empty() { usual.to_vec() } else { Vec::new() };
    for name in names {
        match all.iter().find(|(known, _)| *known == name) {
            Some(part) => chosen.push(*part),
            None if name == "all" => chosen.extend(&all),
            None => {
                let known: Vec<_> = all.iter().map(|(known, _)| *known).collect();
                return Err(
                    format!("no part is called {name}: use all, {}", known.join(", ")).into()
                );
            }
        }
    }
    for (name, run) in chosen {
        println!("\n{name}");
        run()?;
    }
    outcome()
}

/// Fails if a figure that was [judged](judge) has missed its target.
pub(crate) fn outcome() -> Result {
    match MISSES.load(Relaxed) {
        0 => Ok(()),
        misses => Err(format!("targets missed: {misses}").into()),
    }
}

/// Runs each seed, on all cores.
pub(crate) fn in_parallel<T: Send>(seeds: Range<u64>, run: fn(u64) -> Result<T>) -> Result<Vec<T>> {
    seeds.into_par_iter().map(run).collect()
}

/// Prints a figure that has no target.
pub(crate) fn show(label: &str, figure: impl Display) {
    println!("  {label:<32} {figure}");
}

/// Prints a figure beside its target. If that is missed, the benchmark goes on, and fails at its end.
pub(crate) fn judge(label: &str, figure: impl Display, target: impl Display, met: bool) {
    MISSES.fetch_add(usize::from(!met), Relaxed);
    let outcome = if met { "met" } else { "MISSED" };
    show(label, format_args!("{figure}; target {target}: {outcome}"));
}

/// Prints a figure beside an aim. A miss stays in view, but fails nothing, since no release depends on it.
pub(crate) fn aim(label: &str, figure: impl Display, aim: impl Display, met: bool) {
    let outcome = if met { "met" } else { "not met" };
    show(label, format_args!("{figure}; aim {aim}: {outcome}"));
}

/// The upper median of values, of which there must be at least one.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A time in the unit that suits it.
pub(crate) fn time(seconds: f64) -> String {
    format!("{:.1?}", std::time::Duration::from_secs_f64(seconds.max(0.0)))
}

/// An amount of memory in the unit that suits it.
pub(crate) fn size(bytes: u64) -> leakfinder_recording::Bytes {
    leakfinder_recording::Bytes(bytes as f64)
}
