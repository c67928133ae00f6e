//! How exact the peak is, and whether its prediction holds:
//! `cargo bench --features bench-profilers --bench peak [-- exact | prediction]`.
//!
//! With the feature `pretrained`, it also downloads and fine-tunes all-MiniLM-L6-v2.

mod loops;
#[path = "../support/mod.rs"]
mod support;

use std::process::{Command, Stdio};

use leakfinder::LeakFinder;
use loops::{LOOPS, Size};
use serde_json::Value;
use support::allocator::{Choice, Chosen, VARIABLE};
use support::{Result, judge, run_parts, show, size};

#[global_allocator]
static ALLOCATOR: Chosen = Chosen;

/// The limit on data under which predictions are made and tried, in KiB.
const LIMIT_KIB: u64 = 1_000_000;

fn main() -> Result {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [mode, name, fixed @ ..] if mode.starts_with("--under-") => {
            serve(mode == "--under-dhat", name, fixed.first().map(|size| size.parse()).transpose()?)
        }
        _ => run_parts(&[("exact", exact), ("prediction", prediction)], &[]),
    }
}

/// Runs one loop, and prints dhat's peak or the finder's.
fn serve(under_dhat: bool, name: &str, fixed: Size) -> Result {
    let (_, run) = LOOPS.iter().find(|known| known.0 == name).ok_or("no such loop")?;
    let profiler =
        under_dhat.then(|| dhat::Profiler::builder().testing().trim_backtraces(Some(4)).build());
    let finder = LeakFinder::new();
    run(&finder, fixed)?;
    match profiler {
        Some(_profiler) => println!("{}", dhat::HeapStats::get().max_bytes),
        None => println!("{}", serde_json::to_string(&finder.finish().peaks()[0])?),
    }
    Ok(())
}

/// What a loop prints, or `None` if it dies.
fn run(under_dhat: bool, limit: Option<u64>, arguments: &[&str]) -> Result<Option<Value>> {
    let (mode, Choice(letter)) = if under_dhat {
        ("--under-dhat", Choice::DHAT)
    } else {
        ("--under-finder", Choice::SYSTEM.watched())
    };
    let limit = limit.map(|kib| format!("ulimit -d {kib}; ")).unwrap_or_default();
    let output = Command::new("sh")
        .args(["-c", &format!(r#"{limit}exec "$0" "$@""#)])
        .arg(std::env::current_exe()?)
        .arg(mode)
        .args(arguments)
        .env(VARIABLE.to_str()?, char::from(letter).to_string())
        .env("LEAKFINDER", if under_dhat { "off" } else { "on" })
        .stderr(Stdio::null())
        .output()?;
    Ok(output.status.success().then(|| serde_json::from_slice(&output.stdout)).transpose()?)
}

fn exact() -> Result {
    for (name, _) in LOOPS {
        let both = run(true, None, &[name])?.zip(run(false, None, &[name])?);
        let (counted, peak) = both.ok_or_else(|| format!("{name} failed"))?;
        let figure = |value: &Value| value.as_f64().ok_or("a figure is missing");
        let (bytes, other) = (figure(&peak["bytes"])?, figure(&peak["other"])?);
        let error = 100.0 * (bytes / figure(&counted)? - 1.0);
        let explained = 100.0 * (bytes - other) / bytes;
        show(name, format!("{} in iteration {}", size(bytes as u64), peak["iteration"]));
        judge("  against dhat", format!("{error:+.2}%"), "within 1%", error.abs() <= 1.0);
        judge("  explained by sites", format!("{explained:.1}%"), "99%", explained >= 99.0);
    }
    Ok(())
}

fn prediction() -> Result {
    for name in ["transformer by rows", "transformer by len"] {
        let peak = run(false, Some(LIMIT_KIB), &[name])?.ok_or("the loop failed")?;
        let largest = peak["fit"]["largest"].as_f64().ok_or("there is no prediction")?;
        let fits = |times: f64| {
            Result::Ok(
                run(false, Some(LIMIT_KIB), &[name, &((times * largest) as u64).to_string()])?
                    .is_some(),
            )
        };
        show(name, format!("seen {}, predicted {largest}", peak["fit"]["seen"]));
        let (does_fit, larger_fits) = (fits(1.0)?, fits(1.25)?);
        judge("  that size runs", does_fit, true, does_fit);
        judge("  a quarter more dies", !larger_fits, true, !larger_fits);
    }
    Ok(())
}
