//! Mutates real recordings, and takes what the reader accepts through every renderer.
//!
//! `FUZZ_CASES=100000 cargo test -p leakfinder-cli --test fuzz` runs it for longer.

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, io, panic};

use flate2::read::GzDecoder;
use leakfinder_recording::file;
use leakfinder_report::{Layout, findings, merge_ranks};
use rand::rngs::StdRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

static SAMPLES: LazyLock<[String; 3]> = LazyLock::new(|| {
    let server = GzDecoder::new(&include_bytes!("samples/v4/idle_server.jsonl.gz")[..]);
    [
        include_str!("samples/v1-leak.jsonl").to_owned(),
        include_str!("samples/v1-bisection.jsonl").to_owned(),
        io::read_to_string(server).unwrap(),
    ]
});
const QUICK_CASES: u64 = 300;

#[test]
fn no_file_makes_a_report_panic() {
    let cases = env::var("FUZZ_CASES").map_or(QUICK_CASES, |cases| cases.parse().unwrap());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("mutant.jsonl");
    let (mut accepted, mut failed) = (0, Vec::new());
    for seed in 0..cases {
        fs::write(&path, mutant(&mut StdRng::seed_from_u64(seed))).unwrap();
        match panic::catch_unwind(|| report(&path)) {
            Ok(was_read) => accepted += u64::from(was_read),
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "these seeds panic: {failed:?}");
    assert!(accepted > cases / 10 && accepted < cases, "{accepted} of {cases} mutants were read");
}

/// Returns whether the reader accepts the file.
fn report(path: &Path) -> bool {
    let recording = match file::read(path) {
        Ok(recording) => recording,
        Err(error) => {
            assert!(error.line().is_some(), "{error}");
            return false;
        }
    };
    let one = (recording.run.clone(), findings(&recording));
    for findings in [merge_ranks([one.clone()]), merge_ranks([one.clone(), one])] {
        let text = leakfinder_report::terminal(&findings, Layout::FULL);
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{text:?}");
        serde_json::from_str::<Value>(&leakfinder_report::json(&findings)).unwrap();
        assert!(!leakfinder_report::html(&findings).contains("<img onerror"));
    }
    leakfinder_report::pprof(recording.profile.as_deref(), io::sink()).unwrap();
    leakfinder_report::perfetto(&[recording], io::sink()).unwrap();
    true
}

fn mutant(rng: &mut StdRng) -> Vec<u8> {
    let mut lines: Vec<String> = SAMPLES.choose(rng).unwrap().lines().map(String::from).collect();
    for _ in 0..*[1, 1, 2, 3].choose(rng).unwrap() {
        mutate_lines(&mut lines, rng);
    }
    let mut bytes = lines.join("\n").into_bytes();
    if rng.random_ratio(1, 10) {
        *bytes.choose_mut(rng).unwrap() = rng.random();
    }
    if rng.random_ratio(1, 10) {
        bytes.truncate(rng.random_range(0..bytes.len()));
    }
    bytes
}

fn mutate_lines(lines: &mut Vec<String>, rng: &mut StdRng) {
    // Samples far outnumber the other lines, which hold more kinds of value.
    let keys = ["sample", "tick", "evidence", "evidence", "snapshot", "profile", "step", ""];
    let prefix = &format!("{{\"{}", keys.choose(rng).unwrap());
    let kind: Vec<_> = (0..lines.len()).filter(|&at| lines[at].starts_with(prefix)).collect();
    let Some(&at) = kind.choose(rng) else { return };
    match rng.random_range(0..10) {
        0 if at > 0 => drop(lines.drain(at..rng.random_range(at..=lines.len()))),
        1 => lines.insert(rng.random_range(0..lines.len()), lines[at].clone()),
        2 | 3 => mutate_value(&mut lines[at], &mut StdRng::seed_from_u64(rng.random())),
        // One change to many lines alike gets past an analysis that ignores outliers.
        _ => {
            let seed = rng.random();
            for &at in kind.iter().filter(|&&other| other >= at) {
                mutate_value(&mut lines[at], &mut StdRng::seed_from_u64(seed));
            }
        }
    }
}

fn mutate_value(line: &mut String, rng: &mut StdRng) {
    let mut root: Value = serde_json::from_str(line).unwrap();
    let mut pointers = Vec::new();
    list_pointers(&root, "", &mut pointers);
    let Some(value) = pointers.choose(rng).and_then(|at| root.pointer_mut(at)) else { return };
    *value = match &*value {
        _ if rng.random_ratio(1, 16) => Value::Null,
        Value::Number(number) if number.is_f64() => json!([0.0, 1e-300, 1e308, -1e308].choose(rng)),
        Value::Number(_) => extreme_integer(rng),
        Value::String(_) => {
            let hostile = ["", "\x1b[2J\r\n", "<img onerror>", "é\t字\u{202e}", "cuda:9", "end"];
            json!(hostile.choose(rng).unwrap().repeat(*[1, 1, 300].choose(rng).unwrap()))
        }
        Value::Bool(flag) => json!(!flag),
        // A level is only valid while its readings are in order.
        Value::Array(items) if items.len() == 4 && items[0].is_number() => {
            json!(vec![extreme_integer(rng); 4])
        }
        Value::Array(items) if rng.random() => json!([&items[..], &items[..]].concat()),
        Value::Array(_) => json!([]),
        Value::Null => extreme_integer(rng),
        Value::Object(_) => Value::Null,
    };
    *line = root.to_string();
}

fn extreme_integer(rng: &mut StdRng) -> Value {
    let unsigned = [0, 1, 2, 65_535, u32::MAX.into(), 1 << 50, i64::MAX as u64, u64::MAX];
    if rng.random_ratio(1, 6) {
        json!([-1, -(1 << 50), i64::MIN].choose(rng))
    } else {
        json!(unsigned.choose(rng))
    }
}

fn list_pointers(value: &Value, at: &str, pointers: &mut Vec<String>) {
    let children: Vec<(String, &Value)> = match value {
        Value::Array(items) => (0..).zip(items).map(|(i, item)| (i.to_string(), item)).collect(),
        Value::Object(entries) => entries.iter().map(|(key, item)| (key.clone(), item)).collect(),
        _ => Vec::new(),
    };
    for (key, child) in children {
        let pointer = format!("{at}/{key}");
        list_pointers(child, &pointer, pointers);
        pointers.push(pointer);
    }
}
