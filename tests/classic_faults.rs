//! Runs each example in its own process: its fault is found, and its fixed twin is cleared.
//!
//! `cargo test` builds the examples. Before running this file alone, `cargo build --examples`.

use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use serde_json::{Value, json};

fn run(example: &str, args: &[&str]) -> Output {
    let this_test = env::current_exe().unwrap();
    let program = this_test.ancestors().nth(2).unwrap().join("examples").join(example);
    Command::new(&program).args(args).output().unwrap_or_else(|error| {
        panic!("cannot run {}: {error}; run `cargo build --examples`", program.display())
    })
}

fn report(example: &str, args: &[&str]) -> Value {
    let output = run(example, &[&["--json", "--device", "cpu"], args].concat());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report =
        serde_json::from_slice(&output.stdout).expect("stdout holds the report and nothing else");
    assert_lines_explain_the_peak(&report);
    report
}

fn assert_lines_explain_the_peak(report: &Value) {
    let peak = &report["peaks"][0];
    let has_line = |site: &&Value| !site["at"].is_null() || !site["inside"][0]["at"].is_null();
    let with_line = peak["sites"].as_array().unwrap().iter().filter(has_line);
    let explained: u64 = with_line.map(|site| site["bytes"].as_u64().unwrap()).sum();
    assert!(explained * 100 >= peak["bytes"].as_u64().unwrap() * 99, "{peak:#}");
}

/// The lines that the example marks as its faults, in order.
fn marked_lines(example: &str) -> Vec<usize> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/{example}.rs"));
    let source = fs::read_to_string(path).unwrap();
    let marked = source.lines().zip(1..).filter(|(text, _)| text.ends_with("// the fault"));
    marked.map(|(_, line)| line).collect()
}

fn assert_cleared_when_fixed(example: &str) {
    let report = report(example, &["--fixed"]);
    assert_eq!(report["verdict"], "no_leak", "{report:#}");
}

/// Checks that the report has exactly the marked lines, with these steps and kinds.
fn assert_found_and_fixed(example: &str, faults: &[(&str, &str)]) {
    let report = report(example, &[]);
    assert_eq!(report["verdict"], "leak", "{report:#}");

    let mut leaks: Vec<_> = report["leaks"].as_array().unwrap().iter().collect();
    leaks.sort_by_key(|leak| leak["kept_at"]["line"].as_u64());
    let summary = |leak: &Value| {
        json!([leak["kept_at"]["file"], leak["kept_at"]["line"], leak["step"], leak["kind"]])
    };
    let found: Vec<_> = leaks.into_iter().map(summary).collect();
    let expected: Vec<_> = (marked_lines(example).iter().zip(faults))
        .map(|(line, (step, kind))| json!([format!("examples/{example}.rs"), line, step, kind]))
        .collect();
    assert_eq!(found, expected);

    assert_cleared_when_fixed(example);
}

#[test]
fn list_of_losses() {
    assert_found_and_fixed("quickstart", &[("log", "retained_graph")]);
}

#[test]
fn stored_matrix() {
    assert_found_and_fixed("stored_matrix", &[("affinity", "graph_chain")]);
}

#[test]
fn penalty_average() {
    assert_found_and_fixed("penalty_average", &[("metrics", "graph_chain")]);
}

#[test]
fn error_path() {
    assert_found_and_fixed("error_path", &[("stash", "retained_graph")]);
}

#[test]
fn previous_feature() {
    assert_found_and_fixed("previous_feature", &[("fuse", "graph_chain")]);
}

#[test]
fn cycling_loader_and_running_total() {
    let faults = [("next", "growing_collection"), ("log", "graph_chain")];
    assert_found_and_fixed("cycling_loader", &faults);
}

#[test]
fn transformer_validation() {
    assert_found_and_fixed("transformer", &[("record", "retained_graph")]);
}

#[test]
fn lstm_state() {
    let report = report("lstm", &[]);
    let leak = &report["leaks"][0];
    assert_eq!(json!([leak["step"], leak["kind"]]), json!(["forward", "graph_chain"]));
    assert_cleared_when_fixed("lstm");
}

#[test]
fn bisection_passes_over_growth_that_a_cut_causes() {
    let report = report("bisect_cuts", &[]);
    assert_eq!(report["bisection"]["step"], "metrics", "{:#}", report["bisection"]);
    assert_cleared_when_fixed("bisect_cuts");
}

#[test]
fn bisection_narrows_thirty_statements_to_one() {
    let bisection = &report("bisect_steps", &[])["bisection"];
    assert_eq!(bisection["at"]["line"], marked_lines("bisect_steps")[0], "{bisection:#}");
    let most_trials = 30_usize.next_power_of_two().ilog2() as usize + 2;
    assert!(bisection["trials"].as_array().unwrap().len() <= most_trials, "{bisection:#}");
    assert_cleared_when_fixed("bisect_steps");
}

#[test]
fn bad_options_are_named() {
    for (args, cause) in [
        (["--device", "cuda:999"], "cannot use cuda:999"),
        (["--device", "tpu"], "use cpu, cuda or cuda:N"),
        (["--iterations", "many"], "many"),
        (["--epochs", "3"], "unexpected argument \"--epochs\""),
    ] {
        let output = run("quickstart", &args);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{message}");
        assert!(message.contains(cause), "{message}");
    }
}
