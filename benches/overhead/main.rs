//! What watching costs: `cargo bench --bench overhead [-- PART…]`.
//!
//! With the `cuda` feature, `BENCH_DEVICE=cuda` runs the loops on a GPU.

mod duel;
#[path = "../support/mod.rs"]
mod support;

use std::hint::black_box;
use std::time::Instant;

use duel::{Duel, Length, Plan};
use leakfinder::checkpoint;
use leakfinder_recording::Bytes;
use support::allocator::{Choice, Chosen};
use support::worker::{self, Job, Outcome};
use support::workload::{Model, is_keeper};
use support::{Result, aim, judge, median, run_parts, show, time};

#[global_allocator]
static ALLOCATOR: Chosen = Chosen;

const TINY_TARGET: f64 = 1.20;
const MID_TARGET: f64 = 1.03;
const TRANSFORMER_TARGET: f64 = 1.02;
/// What the snapshots of a leaking loop may add to the ratio of a clean one.
const SNAPSHOTS_TARGET: f64 = 0.05;
const MEMORY_TARGET: f64 = 1.02;

fn main() -> Result {
    worker::serve().unwrap_or_else(|| {
        run_parts(
            &[
                ("idle", idle),
                ("tiny", || clean("batch 32, width 64", Job::bare(Model::TINY), TINY_TARGET)),
                ("mid", || clean("batch 128, width 512", Job::bare(Model::MID), MID_TARGET)),
                ("transformer", transformer),
                ("large", large),
                ("threads", threads),
                ("leaking", leaking),
                ("recording", recording),
            ],
            &[
                ("small-transformer", || {
                    clean("width 32, 2 layers", Job::bare(Model::SMALL_TRANSFORMER), TINY_TARGET)
                }),
                ("length", length),
                ("blocks", || ballast("live blocks", None)),
                ("fragmented", || ballast("holes", Some(worker::ALL_SMALL_SIZES))),
                ("few-holes", || ballast("holes of 7 sizes", Some(7))),
                ("allocators", allocators),
            ],
        )
    })
}

fn idle() -> Result {
    const CALLS: u32 = 10_000_000;
    fn nanos_per_call(call: impl Fn()) -> f64 {
        median((0..15).map(|_| {
            let start = Instant::now();
            for index in 0..CALLS {
                call();
                black_box(index);
            }
            start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS)
        }))
    }
    let (empty, idle) = (nanos_per_call(|| {}), nanos_per_call(|| checkpoint!("idle")));
    let figure = format!("empty loop {empty:.2} ns; with it {idle:.2} ns");
    judge("a checkpoint with no finder", figure, "under 2 ns", idle < 2.0);
    Ok(())
}

fn clean(label: &str, bare: Job, target: f64) -> Result {
    against_bare(label, &bare, Plan::default(), target).map(drop)
}

fn against_bare(label: &str, bare: &Job, plan: Plan, target: f64) -> Result<Duel> {
    let duel = Duel::run(bare, &bare.watched(), plan)?;
    judge(label, &duel, format!("{target}×"), duel.typical_ratio() <= target);
    if !bare.leaking && duel.outcomes().any(|end| end.verdict.as_deref() == Some("leak")) {
        show("", "FALSE ALARM: a clean run was called a leak");
    }
    Ok(duel)
}

fn transformer() -> Result {
    time_and_peak("width 128, 2 layers", &Job::bare(Model::TRANSFORMER))
}

fn time_and_peak(label: &str, bare: &Job) -> Result {
    // The ratios of single pairs spread over 0.04, which is twice the overhead that the target allows.
    let plan = Plan { pairs: 21, ..Plan::default() };
    let duel = against_bare(label, bare, plan, TRANSFORMER_TARGET)?;
    let whole: fn(&Outcome) -> _ = |end| end.loop_peak_bytes;
    let with_report: fn(&Outcome) -> _ = |end| end.peak_bytes;
    let without_code: fn(&Outcome) -> _ = |end| end.loop_peak_bytes?.checked_sub(end.file_bytes?);
    for (label, bytes) in [
        ("peak resident memory", whole),
        ("without pages of code", without_code),
        ("with the final report", with_report),
    ] {
        if duel.outcomes().any(|end| bytes(end).is_none()) {
            continue;
        }
        let peak =
            |side: usize| duel.median(|pair| bytes(&pair.outcomes[side]).unwrap_or(0) as f64);
        let ratio = peak(1) / peak(0);
        let figure =
            format!("baseline {}; watched {}, {ratio:.3}×", Bytes(peak(0)), Bytes(peak(1)));
        aim(label, figure, format!("{MEMORY_TARGET}×"), ratio <= MEMORY_TARGET);
    }
    Ok(())
}

fn large() -> Result {
    let opening = Plan { pairs: 5, warm_up: 0, length: Length::Iterations(10) };
    for (label, leaking) in [("first ten, clean", false), ("first ten, leaking", true)] {
        let bare = Job { leaking, ..Job::bare(Model::LARGE) };
        let duel = Duel::run(&bare, &bare.watched(), opening)?;
        let extra = duel.median(|pair| pair.total(1) - pair.total(0));
        let figure = format!("baseline {}; {extra:+.2} s", time(duel.median(|pair| pair.total(0))));
        judge(label, figure, "+1 s", extra <= 1.0);
    }
    let later = Plan { pairs: 5, warm_up: 10, length: Length::Iterations(30) };
    against_bare("later ones", &Job::bare(Model::LARGE), later, TRANSFORMER_TARGET).map(drop)
}

fn threads() -> Result {
    let plan = Plan { pairs: 3, ..Plan::default() };
    against_bare("8 threads, tiny MLPs", &Job::bare(Model::TINY_THREADS), plan, TINY_TARGET)?;
    against_bare("8 threads, mid-sized MLPs", &Job::bare(Model::MID_THREADS), plan, MID_TARGET)?;
    Ok(())
}

fn leaking() -> Result {
    const ITERATIONS: u64 = 2_000;
    let bare = Job { leaking: true, ..Job::bare(Model::TINY) };
    let search = Plan { pairs: 5, warm_up: 0, length: Length::Iterations(ITERATIONS) };
    let duel = Duel::run(&bare, &bare.watched(), search)?;
    let symbols = |pair: &duel::Pair| pair.outcomes[1].symbol_seconds.unwrap_or(0.0);
    let ratio = duel.median(|pair| (pair.total(1) - symbols(pair)) / pair.total(0));
    show("tiny MLP, 2,000 iterations", &duel);
    show("loading symbols, once", time(duel.median(symbols)));
    let of_clean = Job::bare(Model::TINY);
    let of_clean = Duel::run(&of_clean, &of_clean.watched(), search)?.total_ratio();
    let figure = format!("{ratio:.3}×, and the clean loop {of_clean:.3}×");
    let is_met = ratio <= of_clean + SNAPSHOTS_TARGET;
    judge("in all, without that", figure, format!("{SNAPSHOTS_TARGET}× more"), is_met);
    show("finish()", time(duel.median(|pair| pair.outcomes[1].finish_seconds)));
    let peak = |side: usize| duel.median(|pair| pair.outcomes[side].peak_bytes.unwrap_or(0) as f64);
    let figure = format!("baseline {}; {} more", Bytes(peak(0)), Bytes(peak(1) - peak(0)));
    aim("peak resident memory", figure, "16 MiB more", peak(1) - peak(0) <= f64::from(16 << 20));
    let right = duel.outcomes().filter(|end| end.kept_at.as_deref().is_some_and(is_keeper)).count();
    judge("runs that name the line", right, search.pairs, right == search.pairs);

    let afterwards = Plan { warm_up: ITERATIONS, ..search };
    against_bare("the next 2,000", &bare, afterwards, TINY_TARGET).map(drop)
}

fn recording() -> Result {
    let folder = tempfile::tempdir()?;
    let watched = Job::bare(Model::MID).watched();
    let recorded = Job { output: Some(folder.path().into()), ..watched.clone() };
    // The file is written only now and then, so the median turn would not show it.
    let plan = Plan { pairs: 3, length: Length::Seconds(3.0), ..Plan::default() };
    let duel = Duel::run(&watched, &recorded, plan)?;
    judge("mid-sized, against watched", &duel, "1.01× in all", duel.total_ratio() < 1.01);
    Ok(())
}

fn length() -> Result {
    for warm_up in [10_000, 100_000] {
        let plan = Plan { pairs: 3, warm_up, ..Plan::default() };
        let label = format!("after {warm_up} iterations");
        against_bare(&label, &Job::bare(Model::TINY), plan, TINY_TARGET)?;
    }
    Ok(())
}

fn ballast(name: &str, hole_sizes: Option<usize>) -> Result {
    for live_blocks in [100_000, 1_000_000] {
        let bare = Job { live_blocks, hole_sizes, ..Job::bare(Model::TINY) };
        let plan = Plan { pairs: 3, length: Length::Seconds(3.0), ..Plan::default() };
        against_bare(&format!("{live_blocks} {name}"), &bare, plan, TINY_TARGET)?;
    }
    Ok(())
}

fn allocators() -> Result {
    if !cfg!(feature = "bench-allocators") {
        return Err("this part needs `--features bench-allocators`".into());
    }
    for (name, allocator) in [("jemalloc", Choice::JEMALLOC), ("mimalloc", Choice::MIMALLOC)] {
        let bare = |model| Job { allocator, ..Job::bare(model) };
        clean(&format!("{name}, tiny MLP"), bare(Model::TINY), TINY_TARGET)?;
        clean(&format!("{name}, mid-sized MLP"), bare(Model::MID), MID_TARGET)?;
        time_and_peak(&format!("{name}, transformer"), &bare(Model::TRANSFORMER))?;
    }
    Ok(())
}
