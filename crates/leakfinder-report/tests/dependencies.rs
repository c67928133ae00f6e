//! Keepers and sites inside dependencies: how they are shown, compared and merged.

#[allow(dead_code, unused_imports, reason = "these tests use only some of the findings")]
mod common;

use std::sync::Arc;

use insta::assert_snapshot;
use leakfinder_recording::{DependencyCall, Frame, Location, Run, SourceLine};
use leakfinder_report::diff::{Change, diff};
use leakfinder_report::{Findings, Layout, findings, html, json, live, merge_ranks, terminal};
use serde_json::{Value, json};

const KEYS: &str = "        keys = Tensor::cat(&[old_keys, &keys], 2)?;";
const VALUES: &str = "        values = Tensor::cat(&[old_values, &values], 2)?;";

/// A call of the model's `forward` that leads to `line` of its attention.
fn calls(version: &str, line: u32) -> Vec<DependencyCall> {
    let call = |function: &str, line, column| {
        let at = Location { file: "src/models/decoder.rs".into(), line, column };
        let frame = Frame { function: Some(function.into()), at: Some(at) };
        DependencyCall::new("zoo".into(), Some(version.into()), frame)
    };
    vec![call("zoo::Decoder::forward", 507, None), call("zoo::Attention::forward", line, Some(16))]
}

fn source(version: &str, line: u32, text: &str) -> SourceLine {
    SourceLine { file: format!("zoo-{version}/src/models/decoder.rs"), line, text: text.into() }
}

/// A run with one keeper for each line, text and rate, all under one call of the user's.
fn run(version: &str, keepers: &[(u32, &str, u64)]) -> Findings {
    let mut run = common::typical();
    let users_call = run.leaks.remove(0);
    for (problem, &(line, text, rate)) in keepers.iter().enumerate() {
        let mut leak = users_call.clone();
        (leak.inside, leak.bytes_per_iteration, leak.problem) =
            (calls(version, line), rate, problem);
        run.leaks.push(leak);
        run.sources.push(source(version, line, text));
    }
    run
}

/// A run of a format that has no dependency calls.
fn run_of_earlier_format(rate: u64) -> Findings {
    let mut run = common::typical();
    run.leaks[0].bytes_per_iteration = rate;
    run
}

/// A run whose two largest shares of the peak come from one call of the user's.
fn run_with_peak(version: &str, lines: [u32; 2]) -> Findings {
    let mut recording = common::peak::recording("forward");
    let shares = &mut Arc::make_mut(&mut recording.peaks[0]).shares;
    (shares[2].path, shares[2].op) = (shares[0].path.clone(), shares[0].op.clone());
    (shares[0].inside, shares[2].inside) = (calls(version, lines[0]), calls(version, lines[1]));
    recording.evidence.sources.push(source(version, lines[0], KEYS));
    findings(&recording)
}

fn plain(findings: &Findings) -> String {
    terminal(findings, Layout::FULL)
}

fn unwrapped(report: &str) -> String {
    Vec::from_iter(report.split_whitespace()).join(" ")
}

fn changes(before: &Findings, after: &Findings) -> Vec<Change> {
    diff(before, after).leaks.iter().map(|leak| leak.change).collect()
}

/// The dependency's line and the ranks of each leak, once the runs are merged as ranks 0, 1, ….
fn merged<const N: usize>(runs: [Findings; N]) -> Vec<(Option<u32>, Vec<u32>)> {
    let ranks = (0..).map(|rank| Run { rank: Some(rank), ..Run::default() });
    let leaks = merge_ranks(ranks.zip(runs)).leaks.into_iter();
    leaks
        .map(|leak| (leak.inside.last().map(|call| call.at.as_ref().unwrap().line), leak.ranks))
        .collect()
}

#[test]
fn a_leak_shows_the_users_call_and_then_the_dependencys_line() {
    let report = plain(&run("1.0.0", &[(300, KEYS, 9000)]));
    assert_snapshot!(report.split("\n\n").next().unwrap());
    assert!(
        unwrapped(&report)
            .ends_with("src/train.rs:21, inside zoo 1.0.0 (src/models/decoder.rs:300)")
    );
}

#[test]
fn without_its_source_the_dependencys_line_is_still_named() {
    let report = plain(&Findings { sources: Vec::new(), ..run("1.0.0", &[(300, KEYS, 9000)]) });
    assert!(report.contains("= inside: zoo 1.0.0 (src/models/decoder.rs:300)"), "{report}");
}

#[test]
fn the_rows_of_a_peak_differ_by_the_dependencys_line() {
    assert_snapshot!(plain(&run_with_peak("1.0.0", [300, 341])));
}

#[test]
fn minor_growth_and_a_failed_allocation_name_the_crate_and_show_the_source() {
    let mut findings = common::full();
    findings.minor[0].inside = calls("1.0.0", 300);
    findings.out_of_memory.as_mut().unwrap().failure.inside = calls("1.0.0", 301);
    findings.sources.extend([source("1.0.0", 300, KEYS), source("1.0.0", 301, VALUES)]);
    let report = plain(&findings);
    for expected in [
        "src/train.rs:23 > decoder.rs:300",
        "decoder.rs:300 zoo 1.0.0 keys = Tensor::cat(",
        "at src/train.rs:17, inside zoo 1.0.0 (src/models/decoder.rs:301)",
        "decoder.rs:301 is `values = Tensor::cat(",
    ] {
        assert!(unwrapped(&report).contains(expected), "no {expected:?} in\n{report}");
    }
}

#[test]
fn the_page_shows_the_crate_and_its_source() {
    for findings in [run("1.0.0", &[(300, KEYS, 9000)]), run_with_peak("1.0.0", [300, 341])] {
        let page = html(&findings);
        assert!(page.contains("zoo 1.0.0") && page.contains("old_keys"), "{page}");
    }
}

#[test]
fn a_second_keeper_under_the_same_call_is_warned_of() {
    let earlier = run("1.0.0", &[(300, KEYS, 9000)]);
    let now = run("1.0.0", &[(300, KEYS, 9000), (301, VALUES, 9000)]);
    let [warning] = &live::changes(Some(&earlier), &now)[..] else { panic!("expected one line") };
    assert!(warning.contains("train.rs:21, inside zoo 1.0.0 (src/models/decoder.rs:301)"));
}

#[test]
fn the_json_always_has_inside() {
    let parsed = |findings: &Findings| json(findings).parse::<Value>().unwrap();
    let report = parsed(&run("1.0.0", &[(300, KEYS, 9000)]));
    let innermost = json!({
        "package": "zoo",
        "version": "1.0.0",
        "function": "zoo::Attention::forward",
        "at": {"file": "src/models/decoder.rs", "line": 300, "column": 16},
    });
    assert_eq!(report["leaks"][0]["inside"][1], innermost);
    assert_eq!(report["leaks"][0]["kept_at"]["file"], "src/train.rs");

    let sites = &parsed(&run_with_peak("1.0.0", [300, 341]))["peaks"][0]["sites"];
    assert_eq!((&sites[0]["inside"][1], &sites[1]["inside"]), (&innermost, &json!([])));
    let report = parsed(&common::full());
    for pointer in ["/leaks/0/inside", "/minor/0/inside", "/out_of_memory/inside"] {
        assert_eq!(report.pointer(pointer), Some(&json!([])), "{pointer}");
    }
}

#[test]
fn a_diff_tells_two_lines_of_one_function_apart() {
    let keys = run("1.0.0", &[(300, KEYS, 9000)]);
    for values in [run("1.0.0", &[(301, VALUES, 9000)]), run("2.0.0", &[(300, VALUES, 9000)])] {
        assert_eq!(changes(&keys, &values), [Change::New, Change::Fixed]);
    }
}

#[test]
fn a_diff_follows_lines_that_a_new_version_has_moved() {
    let mut before = run("1.0.0", &[(300, KEYS, 9000), (301, VALUES, 4000)]);
    let after = run("2.0.0", &[(302, VALUES, 4000), (301, KEYS, 9000)]);
    assert_eq!(changes(&before, &after), [Change::Same; 2]);

    before.leaks.truncate(1);
    before.sources.clear();
    assert_eq!(changes(&before, &run("2.0.0", &[(320, KEYS, 9000)])), [Change::Same]);
}

#[test]
fn a_leak_of_an_earlier_format_is_compared_with_all_keepers_under_its_call() {
    let both = run("1.0.0", &[(300, KEYS, 9000), (301, VALUES, 9000)]);
    assert_eq!(changes(&run_of_earlier_format(18_000), &both), [Change::Same; 2]);
    assert_eq!(changes(&both, &run_of_earlier_format(18_000)), [Change::Same; 2]);
    assert_eq!(changes(&run_of_earlier_format(9000), &both), [Change::Faster; 2]);
}

#[test]
fn the_users_own_keeper_is_not_a_dependencys_on_the_same_line() {
    let mut before = run("1.0.0", &[(300, KEYS, 9000), (301, VALUES, 9000)]);
    let after = before.clone();
    before.leaks[1].inside.clear();
    assert_eq!(changes(&before, &after), [Change::New, Change::Same, Change::Fixed]);
}

#[test]
fn a_diff_of_peaks_lists_the_dependencys_lines_and_survives_a_new_version() {
    let before = run_with_peak("1.0.0", [300, 341]);
    let swapped = diff(&before, &run_with_peak("1.0.0", [341, 300])).to_string();
    let row = "+400 MiB  src/model.rs:40, inside zoo 1.0.0 (src/models/decoder.rs:341)";
    assert!(swapped.contains(row), "{swapped}");
    assert!(diff(&before, &run_with_peak("2.0.0", [310, 351])).peaks[0].sites.is_empty());

    let mut earlier_format = before.clone();
    for site in &mut earlier_format.peaks[0].sites {
        site.inside.clear();
    }
    assert!(diff(&earlier_format, &before).peaks[0].sites.is_empty());
}

#[test]
fn ranks_merge_each_keeper_with_its_own_kind() {
    let both = run("1.0.0", &[(300, KEYS, 9000), (301, VALUES, 8000)]);
    let values = run("1.0.0", &[(301, VALUES, 7000)]);
    let newer = run("2.0.0", &[(300, VALUES, 6000)]);
    let expected = [(Some(300), vec![0, 3]), (Some(301), vec![0, 1, 2])];
    assert_eq!(merged([both, values, newer, run_of_earlier_format(5000)]), expected);
}
