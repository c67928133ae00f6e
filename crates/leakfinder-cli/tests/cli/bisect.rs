//! `leakfinder bisect`.

use rustix::process::Signal;

use crate::harness::{Finished, Sandbox, fixture, is_alive};

fn bisect(scenario: &str) -> Finished {
    Sandbox::new().leakfinder(&["bisect", "--json", "--", &fixture(), scenario])
}

#[test]
fn the_leaking_step_is_proved_and_the_program_goes_no_further() {
    let run = bisect("cuts").exits(1).says("started");
    assert!(!run.stderr.contains("saved the model"));
    let bisection = &run.json()["bisection"];
    assert_eq!(bisection["step"], "log");
    assert!((1..=4).contains(&bisection["trials"].as_array().unwrap().len()));
}

#[test]
fn the_full_report_has_the_trials() {
    let run =
        Sandbox::new().leakfinder(&["bisect", "--full", "--", "sh", "-c", r#""$FIXTURE" cuts"#]);
    run.exits(1).prints("started").prints("trial");
}

#[test]
fn a_loop_that_does_not_grow_is_not_cut() {
    let report = bisect("cuts-clean").exits(0).json();
    assert_eq!(report["verdict"], "no_leak");
    assert!(report["bisection"]["trials"].as_array().unwrap().is_empty());
}

#[test]
fn what_cannot_be_searched_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.leakfinder(&["bisect", "--", "./missing"]).exits(2).says("cannot run `./missing`");
    sandbox.leakfinder(&["bisect", "--", "true"]).exits(2).says("no finder");
    sandbox.leakfinder(&["bisect", "--", "false"]).exits(2).says("exited with status 1");
    bisect("no-cuts").exits(2).says("no cut points");
}

#[test]
fn too_little_data_is_inconclusive() {
    assert_eq!(bisect("short").exits(3).json()["bisection"]["end"], "data_ran_out");
}

#[test]
fn a_cut_that_breaks_the_loop_is_named() {
    for scenario in ["cuts-exit", "cuts-panic"] {
        let run = bisect(scenario).exits(2).says("the cut after `").says("made the loop fail");
        assert_eq!(run.json()["bisection"]["end"], "loop_failed");
    }
}

#[test]
fn ctrl_c_ends_even_a_grandchild_that_ignores_it() {
    let script = r#"trap '' INT; "$FIXTURE" cuts-hang & wait"#;
    let sandbox = Sandbox::new();
    let run = sandbox.start_leakfinder(&["bisect", "--json", "--", "sh", "-c", script]);
    let pid = run.fixture_pid();
    run.wait_for_line("leakfinder: trial ");
    run.signal(Signal::INT);
    let run = run.finish().exits(2).says("interrupted");
    assert!(run.json()["bisection"]["end"].is_null());
    assert!(!is_alive(pid));
}
