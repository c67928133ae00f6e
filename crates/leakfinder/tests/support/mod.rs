//! Runs a test in a process of its own, and plants leaks of a known size.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::hint::black_box;
use std::path::Path;
use std::process::{self, Command, Output};
use std::time::Duration;
use std::{env, fs, thread};

use leakfinder::{Findings, Held, Leak, Location, Pattern, Report, Verdict};

const IS_CHILD: &str = "ISOLATED_TEST";
const MARK: &str = "<<isolated>>";
/// Far beyond any test's running time: it only turns a deadlock into a failure.
const PATIENCE: Duration = Duration::from_secs(300);

/// Runs `body` alone in a process, since a finder answers for all of its process's memory.
pub(crate) fn isolated(body: impl FnOnce()) {
    stderr_of(&[], body);
}

/// The same, under these environment variables. It also checks that stdout stays empty.
pub(crate) fn stderr_of(variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    let output = output_of(variables, body);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{}\n{stderr}", output.status);
    let stdout = String::from_utf8(output.stdout).unwrap();
    // On a slow machine the test harness prints this line of its own.
    let lines = stdout.split_inclusive('\n');
    let stdout: String = lines.filter(|line| !line.contains("has been running for over")).collect();
    assert_eq!(stdout.split(MARK).skip(1).collect::<Vec<_>>(), ["\n", "\n"], "{stdout}");
    stderr
}

/// Runs `body` alone in a process, and returns how that process ended, even if it failed.
pub(crate) fn output_of(variables: &[(&str, &str)], body: impl FnOnce()) -> Output {
    if env::var_os(IS_CHILD).is_some() {
        thread::spawn(|| {
            thread::sleep(PATIENCE);
            eprintln!("the test hangs");
            process::abort();
        });
        println!("{MARK}");
        body();
        println!("{MARK}");
        process::exit(0);
    }
    let mut command = this_binary();
    for name in ["LEAKFINDER", "LEAKFINDER_OUT", "LEAKFINDER_BISECT", "CLICOLOR_FORCE"] {
        command.env_remove(name);
    }
    command
        .args([thread::current().name().unwrap(), "--exact", "--nocapture"])
        .env(IS_CHILD, "1")
        .envs(variables.iter().copied())
        .output()
        .unwrap()
}

/// A command that starts this test binary as Cargo did.
///
/// A binary for another processor can start only through an emulator, which Cargo takes from a
/// variable such as `CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER`.
fn this_binary() -> Command {
    let prefix = format!("CARGO_TARGET_{}_", env::consts::ARCH.to_uppercase());
    let runner = env::vars_os().find_map(|(name, value)| {
        let name = name.to_str()?;
        (name.starts_with(&prefix) && name.ends_with("_RUNNER")).then_some(value)
    });
    let runner = runner.unwrap_or_default();
    let mut words = runner.to_str().unwrap().split_whitespace();
    let binary = env::current_exe().unwrap();
    let Some(program) = words.next() else { return Command::new(binary) };
    let mut command = Command::new(program);
    command.args(words).arg(binary);
    command
}

/// A heap block that the optimiser cannot remove.
pub(crate) fn block(bytes: usize) -> Vec<u8> {
    black_box(vec![1; bytes])
}

/// A fixed number in `0..limit` that looks random.
pub(crate) fn scattered(index: usize, limit: usize) -> usize {
    let mixed = (index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 33) as usize % limit
}

/// Leaks exactly `bytes`, with no collection whose own growth would add to them.
pub(crate) fn lose(bytes: usize) {
    std::mem::forget(block(bytes));
}

/// Leaks `bytes` as C code would.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub(crate) fn lose_native(bytes: usize) {
    // SAFETY: the block is checked for null, and written only within its size.
    unsafe {
        let block = libc::malloc(bytes).cast::<u8>();
        assert!(!block.is_null());
        block.write_bytes(1, bytes);
        black_box(block);
    }
}

/// Leaks a mapping of `bytes`, all of it resident. `sharing` is `MAP_PRIVATE` or `MAP_SHARED`.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(crate) fn lose_mapping(bytes: usize, sharing: i32) {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_ANONYMOUS | sharing);
    // SAFETY: the mapping is new, checked for failure, and written only within its size.
    unsafe {
        let mapping = libc::mmap(std::ptr::null_mut(), bytes, access, flags, -1, 0);
        assert_ne!(mapping, libc::MAP_FAILED);
        mapping.cast::<u8>().write_bytes(1, bytes);
    }
}

/// Leaves the process `room` more bytes under a limit, whose use is a field of its status.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub(crate) fn leave_room(resource: libc::__rlimit_resource_t, field: &str, room: u64) {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let used = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    let used: u64 = used.trim_end_matches("kB").trim().parse().unwrap();
    let limit = libc::rlimit { rlim_cur: used * 1024 + room, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call only reads `limit`.
    assert_eq!(unsafe { libc::setrlimit(resource, &limit) }, 0);
}

#[track_caller]
pub(crate) fn assert_verdict(report: &Report, verdict: Verdict) {
    assert_eq!(report.verdict(), verdict, "{report}");
}

/// The report's one leak, which must be in `step`.
#[track_caller]
pub(crate) fn only_leak<'a>(report: &'a Report, step: &str) -> &'a Leak {
    assert_verdict(report, Verdict::Leak);
    let steps: Vec<_> = report.leaks().iter().map(|leak| leak.step.as_deref()).collect();
    assert_eq!(steps, [Some(step)], "{report}");
    &report.leaks()[0]
}

pub(crate) fn kept_line(leak: &Leak) -> Option<u32> {
    leak.kept_at.as_ref().map(|at| at.line)
}

/// The text of a line of the tests' own source.
pub(crate) fn text_of(at: &Location) -> String {
    let root =
        Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().find(|p| p.join(&at.file).exists());
    let source = fs::read_to_string(root.unwrap().join(&at.file)).unwrap();
    source.lines().nth(at.line as usize - 1).unwrap().to_owned()
}

/// Checks that the report has one leak for each of `lines`, largest first, given by a part of its text.
#[track_caller]
pub(crate) fn assert_blamed(report: &Report, lines: &[&str]) {
    assert_verdict(report, Verdict::Leak);
    assert_eq!(report.leaks().len(), lines.len(), "{report}");
    for (leak, line) in report.leaks().iter().zip(lines) {
        assert!(leak.kept_at.as_ref().is_some_and(|at| text_of(at).contains(line)), "{report}");
    }
}

/// The one thing that a report without a leak says is held, by a line with this text in it.
#[track_caller]
pub(crate) fn only_held<'a>(report: &'a Report, pattern: Pattern, line: &str) -> &'a Held {
    assert_verdict(report, Verdict::NoLeak);
    let [held] = report.held() else { panic!("expected one entry in `held`:\n{report}") };
    assert_eq!(held.pattern, pattern, "{report}");
    assert!(held.kept_at.as_ref().is_some_and(|at| text_of(at).contains(line)), "{report}");
    held
}

#[track_caller]
pub(crate) fn assert_near(found: u64, planted: u64, percent: u64) {
    let is_near = found.abs_diff(planted) * 100 <= planted * percent;
    assert!(is_near, "{found} is not within {percent}% of {planted}");
}

/// How often `step` ran, if it is in the table.
pub(crate) fn runs(findings: &Findings, step: &str) -> Option<u64> {
    findings.steps.iter().find(|row| row.step == step)?.runs
}

#[track_caller]
pub(crate) fn assert_note(report: &Report, words: &str) {
    let notes = &report.findings().notes;
    assert!(notes.iter().any(|note| note.contains(words)), "no {words:?} in {notes:#?}");
}
