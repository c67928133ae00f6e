//! Golden files of the short report, one for each kind of answer. A change to what users read shows
//! in their diff. After one, run `INSTA_UPDATE=always cargo test --package leakfinder-report`.

#[allow(dead_code, unused_imports, reason = "these tests use only some of the findings")]
mod common;

use insta::assert_snapshot;
use leakfinder_analysis::{FilledBy, Verdict};
use leakfinder_recording::Step;
use leakfinder_report::{Findings, Layout, findings, terminal};
use unicode_width::UnicodeWidthStr;

/// The report, which must have no more than `most` lines besides those of the source.
#[track_caller]
fn short(findings: &Findings, most: usize) -> String {
    let report = terminal(findings, Layout::default());
    let is_source = |line: &&str| {
        line.trim_start_matches(|c: char| c.is_ascii_digit() || c == ' ').starts_with('|')
    };
    let prose: Vec<_> = report.lines().filter(|line| !is_source(line)).collect();
    assert!(prose.len() <= most && prose.iter().all(|line| line.width() <= 100), "{report}");
    report
}

/// The findings of a recording that the command's tests keep as a sample.
fn sample(name: &str) -> Findings {
    let path =
        format!("{}/../leakfinder-cli/tests/samples/{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR"));
    let mut unpacked = tempfile::NamedTempFile::new().unwrap();
    let mut packed = flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap());
    std::io::copy(&mut packed, &mut unpacked).unwrap();
    findings(&leakfinder_recording::file::read(unpacked.path()).unwrap())
}

fn cleared() -> Findings {
    Findings {
        verdict: Verdict::NoLeak,
        leaks: Vec::new(),
        could_hide: Some(24),
        ..common::typical()
    }
}

#[test]
fn one_leak() {
    assert_snapshot!(short(&sample("v4/quickstart"), 25));
}

#[test]
fn a_kv_cache() {
    assert_snapshot!(short(&sample("v4/generate"), 25));
}

#[test]
fn a_server() {
    assert_snapshot!(short(&sample("v3/server"), 25));
}

#[test]
fn a_leak_that_has_filled_memory() {
    assert_snapshot!(short(&sample("v3/filled_by_leak"), 25));
}

#[test]
fn does_not_fit() {
    let findings = sample("v4/filled_by_peak");
    assert_eq!(findings.fatal_failure().map(|failed| failed.filled_by), Some(FilledBy::Peak));
    assert_snapshot!(short(&findings, 30));
}

#[test]
fn fragmentation() {
    use leakfinder_recording::{
        Account, Frame, Gauges, Level, Limit, Location, Memory, Pages, Pin, Place, Recording, Room,
        Sample, SourceLine, Step, StepRole,
    };
    let sample = |first: u64| {
        let used = (20 + first) << 20;
        Sample {
            first,
            count: 1,
            nanos: (first + 1) * 50_000_000,
            levels: vec![Some(Level::new(10 << 20, 1))],
            gauges: Some(Gauges {
                anonymous: Some(used),
                shared: Some(0),
                own: Some(0),
                ..Gauges::default()
            }),
            rooms: vec![Room {
                place: Place::Host,
                limit: Limit::CgroupV2,
                used,
                left: (1 << 30) - used,
            }],
            ..Sample::default()
        }
    };
    let mut recording = Recording {
        samples: (0..200).map(sample).collect(),
        steps: vec![Step {
            name: "embed".into(),
            at: None,
            role: StepRole::Checkpoint,
            after: None,
        }],
        accounts: vec![Account { memory: Memory::Heap, step: Some(0) }],
        ..Recording::default()
    };
    let at = Location { file: "src/main.rs".into(), line: 31, column: Some(11) };
    let pin = Pin { path: vec![Frame { function: None, at: Some(at) }], step: 0, bytes: 190 << 20 };
    recording.evidence.pages =
        Some(Pages { slack: 200 << 20, pins: vec![pin], ..Pages::default() });
    recording.evidence.sources = vec![SourceLine {
        file: "src/main.rs".into(),
        line: 31,
        text: "    cache.insert(id, pooled.to_vec());".into(),
    }];
    recording.evidence.coverage.ledger = true;
    assert_snapshot!(short(&findings(&recording), 25));
}

#[test]
fn held_memory() {
    assert_snapshot!(short(&sample("v3/held_cycle"), 25));
}

#[test]
fn clean() {
    assert_snapshot!(short(&cleared(), 5));
}

#[test]
fn clean_with_minor_growth() {
    assert_snapshot!(short(&Findings { minor: common::full().minor, ..cleared() }, 5));
}

#[test]
fn inconclusive() {
    assert_snapshot!(short(&sample("v1/short"), 5));
}

#[test]
fn a_loop_without_checkpoints_is_not_told_of_the_step_end() {
    let mut findings = common::typical();
    let leak = &mut findings.leaks[0];
    (leak.step, leak.is_whole_body) = (Some("end".into()), true);
    leak.allocation_sites[0].step = "end".into();
    let report = short(&findings, 25);
    assert!(report.contains("is allocated here") && !report.contains("`end`"), "{report}");

    let leak = &mut findings.leaks[0];
    (leak.kept_at, leak.allocated_in) = (None, vec!["end".into()]);
    leak.allocation_sites.clear();
    assert!(!short(&findings, 25).contains("allocated:"));
}

#[test]
fn a_title_names_only_the_users_own_checkpoints_as_the_ends_of_a_step() {
    let report = |after: &str, before: &str| {
        let mut findings = common::typical();
        let leak = &mut findings.leaks[0];
        leak.after.as_mut().unwrap().name = after.into();
        leak.before.as_mut().unwrap().name = before.into();
        short(&findings, 25)
    };
    assert!(report("backward", "log").contains("(between `backward` and `log`)"));
    assert!(report("backward", Step::END).contains("(after `backward`)"));
    assert!(!report(Step::NEXT, "log").contains("`next`"));
}

#[test]
fn a_peak_of_a_few_bytes_is_left_out() {
    let mut findings = sample("v4/quickstart");
    assert!(short(&findings, 25).contains("peak:"));
    findings.peaks[0].bytes = 548;
    assert!(!short(&findings, 25).contains("peak:"));
}

#[test]
fn prose_wraps_to_a_narrow_terminal() {
    let findings = Findings { sources: Vec::new(), ..common::typical() };
    let report = terminal(&findings, Layout { columns: Some(60), ..Layout::default() });
    assert!(report.lines().all(|line| line.width() <= 60), "{report}");
}
