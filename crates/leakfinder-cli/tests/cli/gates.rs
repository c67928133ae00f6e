//! `--deny`, `--max-peak` and `--csv`.

use rustix::process::Signal;

use crate::harness::{Sandbox, fixture};

#[test]
fn each_gate_fails_only_its_own_kind_of_run() {
    let (sandbox, fixture) = (Sandbox::new(), fixture());
    for kind in ["held", "minor"] {
        sandbox.leakfinder(&["run", "--out", kind, &fixture, kind]).exits(0);
        sandbox
            .leakfinder(&["run", "--deny", kind, &fixture, kind])
            .exits(1)
            .says(&format!("--deny {kind}: "));
    }
    sandbox.leakfinder(&["run", "--deny", "crash,held,minor", &fixture, "clean"]).exits(0);
    sandbox.leakfinder(&["report", "--deny", "held,minor", "minor"]).exits(1);
    sandbox.leakfinder(&["report", "--deny", "crash,held", "minor"]).exits(0);
    sandbox.start_script("grep -v '^{.ending' minor/*.jsonl >cut.jsonl").finish().exits(0);
    sandbox.leakfinder(&["report", "--deny", "crash", "cut.jsonl"]).exits(1).says("no ending");
}

#[test]
fn the_users_own_signal_counts_as_a_crash_only_if_that_is_denied() {
    let script = r#""$FIXTURE" clean; echo ready; exec sleep 600"#;
    let interrupted = |options: &[&str]| {
        let sandbox = Sandbox::new();
        let run = sandbox.start_leakfinder(&[options, &["--", "sh", "-c", script]].concat());
        run.wait_for_line("ready");
        run.signal(Signal::TERM);
        run.finish()
    };
    interrupted(&["run"]).exits(0);
    interrupted(&["run", "--deny", "crash"]).exits(1).says("--deny crash: ");
}

#[test]
fn the_highest_peak_of_any_rank_is_held_to_the_limit() {
    let sandbox = Sandbox::new();
    sandbox
        .start_script("export LEAKFINDER_OUT=job/; RANK=0 $FIXTURE minor; RANK=1 $FIXTURE higher")
        .finish();
    sandbox.leakfinder(&["report", "--max-peak", "4MiB", "job"]).exits(1).says("over 4.0 MiB");
    sandbox.leakfinder(&["report", "--max-peak", "0.5 GB", "job"]).exits(0);
}

#[test]
fn a_bad_size_or_kind_gets_what_is_accepted() {
    let sandbox = Sandbox::new();
    for size in ["lots", "-1MiB", "12 parsecs", ""] {
        sandbox.leakfinder(&["report", "--max-peak", size, "."]).exits(2).says("KiB, MiB, GiB");
    }
    sandbox.leakfinder(&["report", "--deny", "leaks", "."]).exits(2).says("crash, held, minor");
}

#[test]
fn csv_has_the_curves_and_no_formula() {
    let sandbox = Sandbox::new();
    sandbox.record("formula", "run.jsonl");
    let rows = sandbox.leakfinder(&["report", "--csv", "run.jsonl"]).exits(1).stdout;
    assert!(rows.starts_with("rank,pid,iteration,seconds,memory,step,bytes\n"), "{rows}");
    assert!(
        rows.contains(r#",heap,"'=SUM(A1,""x"")","#) && rows.contains(",heap,forward,819200\n"),
        "{rows}"
    );
    sandbox.leakfinder(&["report", "--csv", "curves.csv", "run.jsonl"]).exits(1);
    assert_eq!(std::fs::read_to_string(sandbox.path("curves.csv")).unwrap(), rows);
}
