//! `leakfinder report` and `leakfinder completions`.

use std::fs;
use std::io::Read;

use flate2::read::GzDecoder;
use serde_json::Value;

use crate::harness::Sandbox;

const LEAK: &str = include_str!("../samples/v1-leak.jsonl");
const BISECTION: &str = include_str!("../samples/v1-bisection.jsonl");

fn sandbox_with(files: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    files.iter().for_each(|(name, text)| fs::write(sandbox.path(name), text).unwrap());
    sandbox
}

#[test]
fn files_of_format_version_1_still_open() {
    let sandbox = sandbox_with(&[("leak.jsonl", LEAK), ("bisection.jsonl", BISECTION)]);
    sandbox.leakfinder(&["report", "leak.jsonl"]).exits(1).prints("history.push(batch)");
    let report = sandbox.leakfinder(&["report", "--json", "leak.jsonl"]).exits(1).json();
    assert_eq!((&report["schema"], &report["iterations"]), (&1.into(), &200.into()));
    assert_eq!(report["leaks"][0]["step"], "log");
    assert_eq!(report["leaks"][0]["kind"], "growing_collection");

    let report = sandbox.leakfinder(&["report", "--json", "bisection.jsonl"]).exits(1).json();
    assert_eq!(report["bisection"]["step"], "log");
}

#[test]
fn a_file_saved_on_windows_and_cut_off_gives_the_same_report() {
    let worn = format!("\u{feff}{}", LEAK[..LEAK.len() - 10].replace('\n', "\r\n\r\n"));
    let sandbox = sandbox_with(&[("clean.jsonl", LEAK), ("worn.jsonl", &worn)]);
    let report = |name| sandbox.leakfinder(&["report", "--json", name]).exits(1).stdout;
    assert_eq!(report("worn.jsonl"), report("clean.jsonl"));
}

#[test]
fn a_bad_file_is_named_with_its_line() {
    let damaged = LEAK.replacen("\n", "\n\n{\"sample\":7}\n", 1);
    let sandbox = sandbox_with(&[("empty", ""), ("loss.csv", "a,b\n"), ("damaged", &damaged)]);
    for (name, message) in [
        ("missing", "missing: cannot be read"),
        ("empty", "empty:1: the file is empty"),
        ("loss.csv", "loss.csv:1: not a leakfinder recording"),
        ("damaged", "damaged:3: damaged line"),
    ] {
        assert_eq!(
            sandbox.leakfinder(&["report", "--json", name]).exits(2).says(message).stdout,
            ""
        );
    }
    Sandbox::new().leakfinder(&["report", "."]).exits(2).says("holds no recording");
}

#[test]
fn a_bad_file_hides_no_leak_but_rules_out_no_leak() {
    let sandbox = sandbox_with(&[("bad.jsonl", "?"), ("train.log", "epoch 1\n")]);
    sandbox.record("clean", "clean.jsonl").exits(0);
    let report = sandbox.leakfinder(&["report", "--json", "."]).exits(2).says("bad.jsonl:1");
    assert_eq!(report.json()["verdict"], "inconclusive");
    assert!(!report.stderr.contains("train.log"));

    fs::write(sandbox.path("leak.renamed"), LEAK).unwrap();
    let report = sandbox.leakfinder(&["report", "--json", ".", "clean.jsonl"]).exits(1).json();
    assert_eq!(report["ranks"].as_array().unwrap().len(), 2);
}

#[test]
fn a_log_of_metrics_in_the_folder_is_passed_over_but_a_headless_recording_is_not() {
    let sandbox = sandbox_with(&[("metrics.jsonl", "{\"step\":1,\"loss\":0.5}\n")]);
    sandbox.record("clean", "clean.jsonl").exits(0);
    sandbox.leakfinder(&["report", "."]).exits(0);
    sandbox.leakfinder(&["report", "metrics.jsonl"]).exits(2).says("not a leakfinder recording");

    fs::write(sandbox.path("headless.jsonl"), LEAK.split_once('\n').unwrap().1).unwrap();
    sandbox.leakfinder(&["report", "."]).exits(2).says("headless.jsonl:1");
}

#[test]
fn html_and_perfetto_are_written_but_never_over_a_recording() {
    let sandbox = sandbox_with(&[("a.jsonl", LEAK), ("b.jsonl", LEAK)]);
    let read = |name| fs::read_to_string(sandbox.path(name)).unwrap();
    sandbox.leakfinder(&["report", "--html", "out.html", "a.jsonl"]).exits(1);
    assert!(read("out.html").contains("<html"));
    sandbox.leakfinder(&["report", "--perfetto", "out.json", "a.jsonl"]).exits(1);
    assert!(serde_json::from_str::<Value>(&read("out.json")).unwrap()["traceEvents"].is_array());

    sandbox.leakfinder(&["report", "--html", "a.jsonl", "b.jsonl"]).exits(2).says("not overwrite");
    assert_eq!(read("a.jsonl"), LEAK);
    sandbox.leakfinder(&["report", "--html", "no/x", "a.jsonl"]).exits(2).says("cannot be written");
    sandbox.leakfinder(&["report", "--json", "--html", "x", "a.jsonl"]).exits(2);
}

#[test]
fn a_profile_has_the_programs_functions_and_an_old_recording_says_why_it_has_none() {
    let sandbox = sandbox_with(&[("old.jsonl", LEAK)]);
    sandbox.record("leak", "run.jsonl").exits(0);
    sandbox.leakfinder(&["report", "--pprof", "heap.pb.gz", "run.jsonl"]).exits(1);
    let mut profile = Vec::new();
    let file = fs::File::open(sandbox.path("heap.pb.gz")).unwrap();
    GzDecoder::new(file).read_to_end(&mut profile).unwrap();
    let strings = String::from_utf8_lossy(&profile);
    assert!(strings.contains("inuse_space") && strings.contains("cli_fixture::main"), "{strings}");

    let refused = sandbox.leakfinder(&["report", "--pprof", "old.pb.gz", "old.jsonl"]);
    refused.exits(2).says("has no live memory by stack");
    assert!(!sandbox.path("old.pb.gz").exists());
}

#[test]
fn hostile_names_stay_text() {
    let sandbox = sandbox_with(&[("\x1b]0;x\x07.jsonl", "?")]);
    sandbox.record("hostile", "run.jsonl").exits(0);
    let report = sandbox.leakfinder(&["report", "."]).exits(1).prints("<script>");
    assert!(!(report.stdout + &report.stderr).contains(['\x1b', '\x07', '\r', '\u{202e}']));

    sandbox.leakfinder(&["report", "--html", "out.html", "run.jsonl"]).exits(1);
    let html = fs::read_to_string(sandbox.path("out.html")).unwrap();
    assert!(html.contains("]0;x"));
    let opens_a_tag = |(at, _)| html[at..].chars().take(30).collect::<String>().contains("]0;x");
    assert!(!html.match_indices("<script>").any(opens_a_tag));
}

#[test]
fn a_recording_cannot_make_the_report_read_a_local_file() {
    let sandbox = sandbox_with(&[("private.rs", &"CONFIDENTIAL\n".repeat(200))]);
    let private = sandbox.path("private.rs");
    let recording = LEAK
        .replace("crates/leakfinder-cli/examples/cli_fixture.rs", private.to_str().unwrap())
        .replace(r#""sources":"#, r#""dropped":"#);
    fs::write(sandbox.path("run.jsonl"), recording).unwrap();

    let report = sandbox.leakfinder(&["report", "run.jsonl"]).exits(1).prints("private.rs");
    sandbox.leakfinder(&["report", "--html", "out.html", "run.jsonl"]).exits(1);
    let html = fs::read_to_string(sandbox.path("out.html")).unwrap();
    assert!(!(report.stdout + &html).contains("CONFIDENTIAL"));
}

#[test]
fn completions_know_the_options() {
    for shell in ["bash", "zsh", "fish"] {
        Sandbox::new().leakfinder(&["completions", shell]).exits(0).prints("perfetto");
    }
}
