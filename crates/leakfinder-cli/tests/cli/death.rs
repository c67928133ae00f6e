//! A large loop that aborts or is killed within a few iterations, and a server that is killed.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Sandbox, fixture, fixture_line, wait_for};

/// Room for the fixture's symbols and a dozen of its large batches.
const ROOMY: &str = "ulimit -c 0; ulimit -d 600000";
/// Room for a few of its smaller batches, and none for symbols.
const TIGHT: &str = "ulimit -c 0; ulimit -d 14000";

fn kept_line(report: &Value) -> Option<u64> {
    report["leaks"][0]["kept_at"]["line"].as_u64()
}

fn right_line() -> Option<u64> {
    Some(fixture_line("// fatal keeper") as u64)
}

#[test]
fn an_abort_without_a_recording_prints_the_report_first() {
    let run = Sandbox::new().start_script(&format!(r#"{ROOMY}; exec "$FIXTURE" large"#)).finish();
    assert_eq!(run.code, None);
    run.says("history.push(batch)").says("A leak filled it").says("memory allocation of");
}

#[test]
fn sigkill_after_three_iterations_loses_nothing() {
    let run = Sandbox::new().leakfinder(&["run", "--json", "--", &fixture(), "large-killed"]);
    let report = run.exits(1).says("SIGKILL").json();
    assert_eq!((kept_line(&report), report["iterations"].as_u64()), (right_line(), Some(3)));
}

#[test]
fn a_server_that_is_killed_without_traffic_has_its_line() {
    let sandbox = Sandbox::new();
    let server = sandbox.start_script(r#"LEAKFINDER_OUT=run.jsonl exec "$FIXTURE" idle"#);
    let report = || sandbox.leakfinder(&["report", "--json", "run.jsonl"]);
    wait_for("a line", || kept_line(&serde_json::from_str(&report().stdout).ok()?));
    server.signal(Signal::KILL);
    server.finish();
    let report = report().exits(1).json();
    assert_eq!(kept_line(&report), Some(fixture_line("// idle keeper") as u64));
    assert_eq!(report["leaks"][0]["follows"], "clock");
}

#[test]
fn a_killed_run_has_its_peak_by_line() {
    let run = Sandbox::new().leakfinder(&["run", "--json", "--", &fixture(), "large-killed"]);
    let peak = &run.json()["peaks"][0];
    assert_eq!(
        (&peak["iteration"], &peak["sites"][0]["at"]["line"]),
        (&2.into(), &fixture_line("// asks").into())
    );
}

#[test]
fn run_adds_the_lines_for_which_the_process_had_no_room() {
    let sandbox = Sandbox::new();
    let script = format!(r#""$LF" run --json --out o -- sh -c '{TIGHT}; exec "$FIXTURE" medium'"#);
    let report = sandbox.start_script(&script).finish().exits(1).json();
    assert_eq!(kept_line(&report), right_line());
    assert_eq!(report["out_of_memory"]["filled_by"], "leak");
    assert_eq!(report["out_of_memory"]["frame"]["at"]["line"], fixture_line("// asks"));
    assert_eq!(kept_line(&sandbox.leakfinder(&["report", "--json", "o"]).json()), right_line());
}

#[test]
fn report_adds_them_from_the_binary_that_ran_and_from_no_other() {
    let sandbox = Sandbox::new();
    sandbox.start_script(&format!(r#"{TIGHT}; LEAKFINDER_OUT=o exec "$FIXTURE" medium"#)).finish();
    let bare = sandbox.leakfinder(&["report", "--json", "o"]).exits(1).prints("--binary").json();
    assert_eq!((kept_line(&bare), &bare["leaks"][0]["step"]), (None, &"log".into()));

    let with = |binary: &str| sandbox.leakfinder(&["report", "--json", "--binary", binary, "o"]);
    assert_eq!(kept_line(&with(&fixture()).exits(1).json()), right_line());
    with("/bin/sh").exits(2).says("/bin/sh");
    with("missing").exits(2).says("missing");
}

#[test]
fn a_clean_loop_that_dies_of_one_request_does_not_fit() {
    let sandbox = Sandbox::new();
    // Printing a backtrace may fail to allocate too, which must not hide the request that was fatal.
    let script =
        format!(r#"{TIGHT}; RUST_BACKTRACE=1 LEAKFINDER_OUT=run.jsonl exec "$FIXTURE" too-large"#);
    sandbox
        .start_script(&script)
        .finish()
        .says("does not fit: a request for 4.0 GiB failed in iteration 50");
    sandbox
        .leakfinder(&["report", "run.jsonl"])
        .exits(1)
        .prints("does not fit: a request for 4.0 GiB");
    assert_eq!(sandbox.leakfinder(&["report", "--json", "run.jsonl"]).json()["verdict"], "no_leak");
}
