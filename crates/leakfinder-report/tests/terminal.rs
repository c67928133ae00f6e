//! The terminal report and the JSON, on findings that are written out in full.

mod common;

use common::{HOSTILE, full, odd, typical};
use insta::assert_snapshot;
use leakfinder_analysis::{StepRow, Verdict};
use leakfinder_report::Findings;
use leakfinder_report::{Colour, Layout, census, headline, json, terminal};
use serde_json::{Value, json};

fn plain(findings: &Findings) -> String {
    terminal(findings, Layout::FULL)
}

fn diagnostic(findings: &Findings) -> String {
    plain(findings).split("\n\n").next().unwrap().to_owned()
}

#[test]
fn typical_leak() {
    assert_snapshot!(plain(&typical()));
}

#[test]
fn every_section() {
    assert_snapshot!(plain(&full()));
}

#[test]
fn without_source() {
    assert_snapshot!(diagnostic(&Findings { sources: Vec::new(), ..typical() }));
}

#[test]
fn without_lines() {
    let mut findings = typical();
    let leak = &mut findings.leaks[0];
    leak.kept_at = None;
    leak.allocation_sites[0].frame.at = None;
    leak.call_path.iter_mut().for_each(|frame| frame.at = None);
    assert_snapshot!(diagnostic(&findings));
}

#[test]
fn no_leak() {
    let mut findings =
        Findings { verdict: Verdict::NoLeak, leaks: Vec::new(), minor: full().minor, ..typical() };
    (findings.usage[0].iterations_left, findings.usage[0].seconds_left) = (None, None);
    assert_snapshot!(plain(&findings));
}

#[test]
fn a_peak_is_a_short_table_with_advice() {
    assert_snapshot!(plain(&common::peak::one_iteration("forward")));
}

#[test]
fn inconclusive_gives_its_reason() {
    let findings =
        Findings { iterations: 3, reason: Some("run more".into()), ..Findings::default() };
    assert_eq!(
        plain(&findings),
        "inconclusive after 3 iterations (unfinished)\n  reason: run more\n"
    );
}

#[test]
fn an_unknown_line_between_two_marks_is_not_shown_as_empty() {
    let mut findings = typical();
    findings.sources[0].line = 19;
    findings.leaks[0].allocation_sites[0].frame.at = common::at(19, Some(41));
    assert!(plain(&findings).contains("20 | ...\n21 |"));
}

#[test]
fn thousands_of_steps_are_capped_and_the_blamed_one_stays() {
    let mut findings = typical();
    let busy = findings.steps[1].clone();
    findings
        .steps
        .splice(0..0, (0..4000).map(|n| StepRow { step: format!("layer {n}"), ..busy.clone() }));
    let report = plain(&findings);
    assert!(report.lines().count() < 70, "{report}");
    assert!(report.contains("<- leak") && report.contains("and 3,980 more rows"), "{report}");
}

#[test]
fn colour_changes_nothing_but_colour() {
    let coloured = terminal(&full(), Layout { colour: Colour::Ansi, ..Layout::FULL });
    let mut pieces = coloured.split('\x1b');
    let mut stripped = pieces.next().unwrap().to_owned();
    stripped.extend(pieces.map(|piece| piece.split_once('m').unwrap().1));
    assert_ne!(coloured, stripped);
    assert_eq!(stripped, plain(&full()));
}

#[test]
fn a_headline_has_memory_rate_step_and_line() {
    let line = headline(&typical().leaks[0]);
    assert_eq!(line, "heap grows by 238 KiB per iteration, in step `log`, kept at src/train.rs:21");
}

#[test]
fn odd_findings_come_out_as_text() {
    for seed in 0..300 {
        let findings = odd(seed);
        let headlines: String = findings.leaks.iter().map(headline).collect();
        assert!(!headlines.contains('\n'), "seed {seed}");
        let census = census(findings.census.as_ref().unwrap());
        for text in [plain(&findings), json(&findings), census, headlines] {
            let acts = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
            assert!(!text.contains(acts), "seed {seed}: {text:?}");
            assert!(!text.contains("\n\\u{9b}"), "seed {seed}: a name broke its line");
        }
    }
}

#[test]
fn json_has_the_documented_shape() {
    let mut findings = full();
    findings.program = HOSTILE.into();
    findings.seconds = Some(f64::NAN);
    let report: Value = serde_json::from_str(&json(&findings)).unwrap();
    for (pointer, expected) in [
        ("/schema", json!(1)),
        ("/verdict", json!("leak")),
        ("/iterations", json!(400)),
        ("/program", json!(HOSTILE)),
        ("/seconds", Value::Null),
        ("/leaks/0/memory", json!("cuda:0")),
        ("/leaks/1/bytes_per_iteration", json!(243_712)),
        ("/leaks/1/step", json!("log")),
        ("/leaks/1/allocated_in", json!(["forward", "next"])),
        ("/leaks/1/kind", json!("retained_graph")),
        ("/leaks/1/kept_at/line", json!(21)),
        ("/leaks/2/kept_at", Value::Null),
        ("/minor/0/bytes_per_iteration", json!(4)),
        ("/tree/r2", json!(0.99)),
        ("/bisection/at/file", json!("src/train.rs")),
    ] {
        assert_eq!(report.pointer(pointer), Some(&expected), "{pointer}");
    }
}

#[test]
fn cutting_and_watching_agree_only_on_the_same_step() {
    let says_so = |watched: &str| {
        let mut findings = common::full();
        let search = findings.bisection.as_mut().unwrap();
        (search.watched, search.agrees) = (Some(watched.into()), Some(true));
        terminal(&findings, Layout::FULL).split_whitespace().any(|word| word == "agree")
    };
    assert_eq!(["backward", "log"].map(says_so), [true, false]);
}
