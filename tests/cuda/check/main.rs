//! One check of leakfinder against the CUDA driver that is loaded, real or stand-in.
//!
//! `tests/cuda/test.sh` and the bundle's `run.sh` run it. It fails if the check does.

mod calls;
mod capture;
mod driver;
mod example;
mod facts;
mod fragmentation;
mod graphs;
mod ledger;
mod look_alikes;
mod models;
mod pressure;
#[path = "../../shapes/compare.rs"]
mod shapes;
mod unseen;

use std::fmt::Display;
use std::process::ExitCode;

use leakfinder::{Allocator, Report};
use serde_json::Value;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator::system();

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str =
    "usage: cuda_check ledger | two-devices | high-reserve | capture | streams | shapes
       cuda_check facts | graphs | stranded | private-pool
       cuda_check new-shapes | managed-at-times | short-contexts | registered
       cuda_check call NAME
       cuda_check peak MODEL | random-lengths MODEL, with mlp, lstm or transformer
       cuda_check filled-by-leak | filled-by-peak | filled-by-others | early-death
       cuda_check leaks | is-clean | lacks-feature EXAMPLE [ARGUMENT…]";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
        ["ledger"] => ledger::check(1),
        ["two-devices"] => ledger::check(2),
        ["capture"] => capture::check(),
        ["facts"] => facts::check(),
        ["graphs"] => graphs::check(),
        ["stranded"] => fragmentation::failure(),
        ["private-pool"] => fragmentation::private_pool(),
        ["new-shapes"] => look_alikes::new_shapes(),
        ["managed-at-times"] => look_alikes::managed_at_times(),
        ["short-contexts"] => look_alikes::short_contexts(),
        ["registered"] => look_alikes::registered(),
        ["call", name] => calls::check(name),
        ["shapes"] => check_shapes(),
        ["streams"] => unseen::check(),
        ["peak", model] => models::peak(model),
        ["random-lengths", model] => models::random_lengths(model),
        ["high-reserve"] => pressure::high_reserve(),
        ["filled-by-leak"] => pressure::filled_by_leak(),
        ["filled-by-peak"] => pressure::filled_by_peak(),
        ["filled-by-others"] => pressure::filled_by_others(),
        ["early-death"] => pressure::early_death(),
        ["leaks", command @ ..] => example::leaks(command),
        ["is-clean", command @ ..] => example::is_clean(command),
        ["lacks-feature", command @ ..] => example::lacks_feature(command),
        _ => Err(USAGE.into()),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn check_shapes() -> Result {
    let device = candle_core::Device::new_cuda(0)?;
    shapes::check_peak(&device)?;
    println!("{} tensors were read right", shapes::check_models(&device)?);
    Ok(())
}

/// Prints a report, for whoever must find out why a check failed, and gives its JSON.
fn parse(report: &Report) -> Result<Value> {
    println!("{report}");
    Ok(serde_json::from_str(&report.to_json())?)
}

fn is_on_device(leak: &Value) -> bool {
    leak["memory"].as_str().is_some_and(|memory| memory.starts_with("cuda:"))
}

fn ensure(holds: bool, complaint: impl Display) -> Result {
    if holds { Ok(()) } else { Err(complaint.to_string().into()) }
}

fn expect(json: &Value, pointer: &str, expected: impl Into<Value>) -> Result {
    let (seen, expected) = (json.pointer(pointer).unwrap_or(&Value::Null), expected.into());
    ensure(*seen == expected, format_args!("{pointer} is {seen}, not {expected}"))
}
