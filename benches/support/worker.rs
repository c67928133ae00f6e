//! A workload in a process of its own, which trains in turns when its parent says so.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Instant;

use leakfinder::{LeakFinder, Report};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trainer::DeviceChoice;

use super::Result;
use super::allocator::{self, Choice};
use super::workload::{Model, Workload};

const JOB_VARIABLE: &str = "BENCH_JOB";
/// Sets a worker's replies apart from what a profiler prints.
const REPLY: &str = "reply: ";

/// Blocks of this many sizes, 16 bytes apart, cover all that a tiny loop asks for often.
pub(crate) const ALL_SMALL_SIZES: usize = 21;

/// What a worker does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) model: Model,
    /// With one of leakfinder's allocators, a finder watches the loop.
    pub(crate) allocator: Choice,
    pub(crate) leaking: bool,
    /// Where leakfinder or dhat writes its file.
    pub(crate) output: Option<PathBuf>,
    /// How many small blocks stay alive beside the loop.
    pub(crate) live_blocks: usize,
    /// If a freed block lies between every two of those, how many sizes such holes have.
    pub(crate) hole_sizes: Option<usize>,
}

impl Job {
    /// A clean loop that nothing watches.
    pub(crate) fn bare(model: Model) -> Self {
        let allocator = Choice::SYSTEM;
        Self { model, allocator, leaking: false, output: None, live_blocks: 0, hole_sizes: None }
    }

    /// The same with leakfinder.
    pub(crate) fn watched(&self) -> Self {
        Self { allocator: self.allocator.watched(), ..self.clone() }
    }
}

/// What a worker says when it ends.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// The most resident memory that the process had, where the system tells.
    pub(crate) peak_bytes: Option<u64>,
    /// The same when the loop ended, before the finder read symbols for its report.
    pub(crate) loop_peak_bytes: Option<u64>,
    /// How much of the program's code and other files was resident then.
    pub(crate) file_bytes: Option<u64>,
    pub(crate) finish_seconds: f64,
    pub(crate) symbol_seconds: Option<f64>,
    pub(crate) verdict: Option<String>,
    /// The `file:line` of the largest leak.
    pub(crate) kept_at: Option<String>,
}

/// Runs this program again behind `wrapper`, with pipes, and in surroundings that keep its times steady.
pub(crate) fn own_program(wrapper: &[&str], allocator: Choice) -> Result<Command> {
    let program = std::env::current_exe()?;
    let mut words = wrapper.iter().map(AsRef::as_ref).chain([program.as_os_str()]);
    let mut command = Command::new(words.next().ok_or("no program")?);
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.env(allocator::VARIABLE.to_str()?, char::from(allocator.0).to_string());
    // glibc moves these as a program runs, and the page faults that follow would decide a ratio.
    command.env("MALLOC_TRIM_THRESHOLD_", (1u64 << 32).to_string());
    command.env("MALLOC_MMAP_THRESHOLD_", (32u64 << 20).to_string());
    // Unless it is told, candle counts the cores for each matrix product, which would more than
    // double a tiny loop's time. Its workers also spin, and would slow the other side down.
    command.env("RAYON_NUM_THREADS", "1").env("CANDLE_NUM_THREADS", "1");
    if !allocator.is_watched() {
        // The CUDA hook is linked in, whichever allocator is chosen.
        command.env("LEAKFINDER", "off");
    }
    Ok(command)
}

/// The parent's handle on a worker.
pub(crate) struct Worker {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub(crate) fn spawn(job: &Job) -> Result<Self> {
        Self::spawn_under(&[], job)
    }

    /// Starts it through `wrapper`, a command whose last argument is the program to run.
    pub(crate) fn spawn_under(wrapper: &[&str], job: &Job) -> Result<Self> {
        let mut command = own_program(wrapper, job.allocator)?;
        command.env(JOB_VARIABLE, serde_json::to_string(job)?);
        let mut child = command
            .spawn()
            .map_err(|cause| format!("cannot run {:?}: {cause}", command.get_program()))?;
        let replies = BufReader::new(child.stdout.take().ok_or("no pipe from the worker")?);
        let mut worker = Self { child, replies };
        worker.turn(0)?;
        Ok(worker)
    }

    /// Has it run some iterations, and gives the seconds that they took.
    pub(crate) fn turn(&mut self, iterations: u64) -> Result<f64> {
        writeln!(self.child.stdin.as_ref().ok_or("no pipe to the worker")?, "{iterations}")?;
        self.reply()
    }

    pub(crate) fn finish(mut self) -> Result<Outcome> {
        drop(self.child.stdin.take());
        let outcome = self.reply()?;
        match self.wait()? {
            status if status.success() => Ok(outcome),
            status => Err(format!("a worker ended with {status}").into()),
        }
    }

    pub(crate) fn wait(self) -> Result<ExitStatus> {
        Ok(self.child.wait_with_output()?.status)
    }

    fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        for line in (&mut self.replies).lines() {
            if let Some(reply) = line?.strip_prefix(REPLY) {
                return Ok(serde_json::from_str(reply)?);
            }
        }
        let said = self.child.stderr.take().map(std::io::read_to_string).transpose()?;
        Err(said.unwrap_or_default().trim().into())
    }
}

/// Does this process's job, if it is a worker.
pub(crate) fn serve() -> Option<Result> {
    let job = std::env::var(JOB_VARIABLE).ok()?;
    Some(serde_json::from_str(&job).map_err(Into::into).and_then(|job| work(&job)))
}

fn work(job: &Job) -> Result {
    #[cfg(feature = "bench-profilers")]
    let _profiler = job
        .output
        .as_ref()
        .filter(|_| job.allocator == Choice::DHAT)
        .map(|file| dhat::Profiler::builder().file_name(file).build());
    let device =
        std::env::var("BENCH_DEVICE").map_or(Ok(DeviceChoice::Cpu), |name| name.parse())?;
    let mut workload = Workload::new(job.model, job.leaking, &device.open()?)?;
    let _ballast = std::hint::black_box(ballast(job));

    let mut outcome = Outcome::default();
    if job.allocator.is_watched() {
        let builder = job.output.iter().fold(LeakFinder::builder(), |to, file| to.record_to(file));
        let finder = builder.build();
        for () in finder.watch(Turns::default()) {
            workload.step()?;
        }
        outcome.note_end_of_loop();
        let start = Instant::now();
        let report = finder.finish();
        outcome.finish_seconds = start.elapsed().as_secs_f64();
        outcome.take_in(&report);
    } else {
        Turns::default().try_for_each(|()| workload.step())?;
        outcome.note_end_of_loop();
    }
    outcome.peak_bytes = status_bytes(std::process::id(), "VmHWM:");
    println!("{REPLY}{}", serde_json::to_string(&outcome)?);
    // Heap profilers call a leak only what is alive when the process ends.
    std::mem::forget(workload);
    Ok(())
}

impl Outcome {
    fn note_end_of_loop(&mut self) {
        (self.loop_peak_bytes, self.file_bytes) = (
            status_bytes(std::process::id(), "VmHWM:"),
            status_bytes(std::process::id(), "RssFile:"),
        );
    }

    fn take_in(&mut self, report: &Report) {
        let kept_at = report.leaks().first().and_then(|leak| leak.kept_at.as_ref());
        self.kept_at = kept_at.map(|at| format!("{}:{}", at.file, at.line));
        self.verdict = Some(report.verdict().to_string());
        self.symbol_seconds = report.findings().symbol_seconds;
    }
}

fn ballast(job: &Job) -> Vec<Vec<u8>> {
    let (stride, sizes) = job.hole_sizes.map_or((1, ALL_SMALL_SIZES), |sizes| (2, sizes));
    let step = 16 * ALL_SMALL_SIZES / sizes;
    let blocks: Vec<_> =
        (0..job.live_blocks * stride).map(|n| vec![1; 8 + step / 2 + n % sizes * step]).collect();
    blocks.into_iter().step_by(stride).collect()
}

pub(crate) fn status_bytes(process: u32, key: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let figure = status.lines().find_map(|line| line.strip_prefix(key))?;
    Some(figure.trim_end_matches("kB").trim().parse::<u64>().ok()? * 1024)
}

/// Yields as many items as each line of stdin asks for, and replies with the time that they took.
#[derive(Default)]
struct Turns {
    left: u64,
    started: Option<Instant>,
}

impl Iterator for Turns {
    type Item = ();

    fn next(&mut self) -> Option<()> {
        while self.left == 0 {
            if let Some(started) = self.started.take() {
                println!("{REPLY}{}", started.elapsed().as_secs_f64());
            }
            self.left = std::io::stdin().lines().next()?.ok()?.parse().ok()?;
            self.started = Some(Instant::now());
        }
        self.left -= 1;
        Some(())
    }
}
