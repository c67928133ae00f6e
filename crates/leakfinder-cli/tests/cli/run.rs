//! `leakfinder run`, and recording under hard conditions.

use std::process::Command;
use std::{env, fs};

use leakfinder_recording::file;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Sandbox, fixture, fixture_line, is_alive, send, wait_for};

#[test]
fn the_exit_status_is_the_verdict() {
    let sandbox = Sandbox::new();
    sandbox.leakfinder(&["run", "--", &fixture(), "clean"]).exits(0).prints("saved the model");
    sandbox.leakfinder(&["run", "--", &fixture(), "leak"]).exits(1).prints("history.push(batch)");
    sandbox.leakfinder(&["run", "--", &fixture(), "short"]).exits(3).says("exited with status 0");
}

#[test]
fn a_command_that_leaves_no_recording_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.leakfinder(&["run"]).exits(2);
    sandbox.leakfinder(&["run", "--", "./missing"]).exits(2).says("cannot run `./missing`");
    sandbox.leakfinder(&["run", "sh", "-c", "exit 5"]).exits(2).says("status 5").says("no finder");
    let off = sandbox.start_script(r#"LEAKFINDER=off "$LF" run -- "$FIXTURE" leak"#);
    off.finish().exits(2).says("LEAKFINDER=off");
    assert_eq!(fs::read_dir(sandbox.path("")).unwrap().count(), 0);
}

#[test]
fn older_runs_in_the_folder_are_kept_but_not_reported() {
    let sandbox = Sandbox::new();
    sandbox.leakfinder(&["run", "--out", "runs.d", "--", &fixture(), "leak"]).exits(1);
    sandbox.leakfinder(&["run", "--out", "runs.d", "--", &fixture(), "clean"]).exits(0);
    assert_eq!(fs::read_dir(sandbox.path("runs.d")).unwrap().count(), 2);
}

#[test]
fn the_next_command_names_only_this_runs_recordings() {
    let sandbox = Sandbox::new();
    let twice = format!("{0} clean; {0} clean; echo {{}} >'my runs/metrics.jsonl'", fixture());
    let run = || sandbox.leakfinder(&["run", "--out", "my runs", "sh", "-c", &twice]).exits(0);
    run().says("/my runs'\n");
    assert_eq!(run().stderr.matches(".jsonl'").count(), 2);
}

#[test]
fn the_keeper_is_known_while_the_run_lasts_and_after_sigkill() {
    let sandbox = Sandbox::new();
    let run = sandbox.start_leakfinder(&["run", "--json", "--out", "o", "--", &fixture(), "slow"]);
    let pid = run.fixture_pid();
    wait_for("the keeper's line in the growing file", || {
        let report = sandbox.leakfinder(&["report", "--json", "o"]);
        (report.code == Some(1) && report.json()["leaks"][0]["kept_at"].is_object()).then_some(())
    });
    send(pid, Signal::KILL);

    let report = run.finish().exits(1).says("killed by SIGKILL").json();
    assert_eq!(report["ended"], false);
    assert_eq!(report["leaks"][0]["step"], "log");
    assert_eq!(report["leaks"][0]["kept_at"]["line"], fixture_line("// keeper"));
}

#[test]
fn signals_reach_the_command() {
    for (signal, name) in [
        (Signal::TERM, "TERM"),
        (Signal::INT, "INT"),
        (Signal::USR1, "USR1"),
        (Signal::USR2, "USR2"),
    ] {
        let script = format!(
            r#""$FIXTURE" leak; trap 'exit 9' {name}; echo ready; for _ in $(seq 600); do sleep 0.1; done"#
        );
        let sandbox = Sandbox::new();
        let run = sandbox.start_leakfinder(&["run", "--", "sh", "-c", &script]);
        run.wait_for_line("ready");
        run.signal(signal);
        run.finish().exits(1).says("exited with status 9");
    }
}

#[test]
fn a_signal_passes_a_wrapper_script() {
    let sandbox = Sandbox::new();
    let run = sandbox.start_leakfinder(&["run", "--", "sh", "-c", r#""$FIXTURE" slow; true"#]);
    let pid = run.fixture_pid();
    run.signal(Signal::TERM);
    run.finish().says("killed by SIGTERM");
    assert!(!is_alive(pid));
}

#[test]
fn nohup_still_shields_the_command() {
    let script =
        r#"exec nohup "$LF" run -- sh -c 'kill -HUP $PPID $$; sleep 0.2; "$FIXTURE" clean'"#;
    Sandbox::new().start_script(script).finish().exits(0);
}

#[test]
fn a_path_that_cannot_be_written_gives_one_warning_and_training_goes_on() {
    let sandbox = Sandbox::new();
    fs::write(sandbox.path("file"), "").unwrap();
    let run = sandbox.record("clean", "file/run.jsonl").exits(0).prints("saved the model");
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    run.says("file/run.jsonl");
    sandbox.leakfinder(&["run", "--out", "file/o", "--", "true"]).exits(2).says("cannot record");
}

#[test]
fn a_full_disk_gives_one_warning_and_leaves_a_readable_file() {
    let sandbox = Sandbox::new();
    let run = sandbox.start_script(r#"ulimit -f 16; LEAKFINDER_OUT=run.jsonl "$FIXTURE" clean"#);
    let run = run.finish().exits(0).prints("saved the model");
    assert_eq!(run.stderr.lines().count(), 1, "{}", run.stderr);
    let recording = file::read(sandbox.path("run.jsonl")).unwrap();
    assert!(!recording.samples.is_empty() && recording.evidence.ending.is_none());
}

#[test]
fn under_mpirun_the_one_leaking_rank_of_four_is_named() {
    if Command::new("mpirun").arg("--version").output().is_err() {
        assert!(env::var("CI").as_deref() != Ok("true"), "CI must install Open MPI's mpirun");
        eprintln!("skipped: mpirun is not installed");
        return;
    }
    let sandbox = Sandbox::new();
    let mpirun = r#"mpirun --allow-run-as-root --oversubscribe -n 4 "$FIXTURE" rank-2-leaks"#;
    let run = sandbox.start_script(&format!(r#""$LF" run --out ranks -- {mpirun}"#));
    run.finish().exits(1).prints("rank 2");

    let report = sandbox.leakfinder(&["report", "--json", "ranks"]).exits(1).json();
    assert_eq!(report["ranks"].as_array().unwrap().len(), 4);
    assert_eq!(report["leaks"].as_array().unwrap().len(), 1);
    assert_eq!(report["leaks"][0]["rank"], 2);
    assert_eq!(report["leaks"][0]["ranks"], json!([2]));
}

#[test]
fn a_report_is_printed_once_whoever_prints_it() {
    for scenario in ["prints", "leak"] {
        let run = Sandbox::new().leakfinder(&["run", "--", &fixture(), scenario]).exits(1);
        let all = run.stdout + &run.stderr;
        assert_eq!(all.matches("= help:").count(), 1, "{all}");
    }
}
