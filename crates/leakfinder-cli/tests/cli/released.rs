//! Recordings that releases wrote, each beside the report that its release gave for it.

use std::io::Read;
use std::path::Path;
use std::{fs, iter};

use flate2::read::GzDecoder;
use serde_json::Value;

use crate::harness::Sandbox;

fn unpack(path: &Path) -> String {
    let mut text = String::new();
    GzDecoder::new(fs::File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    text
}

fn pick(value: &Value, pointers: &[&str]) -> Value {
    pointers.iter().map(|pointer| value.pointer(pointer).cloned()).collect()
}

/// What a later release must still say of held memory. The first release's reports have no such list.
fn held(report: &Value) -> Option<Vec<Value>> {
    let pointers = ["/pattern", "/memory", "/step", "/kind", "/kept_at"];
    Some(report["held"].as_array()?.iter().map(|held| pick(held, &pointers)).collect())
}

/// What a later release must still say of a recording.
fn answer(report: &Value) -> Vec<Value> {
    let whole = [
        "/verdict",
        "/iterations",
        "/ended",
        "/out_of_memory/filled_by",
        "/gauges",
        "/bisection/step",
        "/bisection/end",
        "/census/lines/0/frame/at",
        "/census/lines/0/count",
    ];
    let of_leak = ["/memory", "/step", "/kind", "/kept_at"];
    // Beyond its largest entry, a server's minor growth is a few stray bytes.
    let [leaks, minor] = ["leaks", "minor"].map(|list| report[list].as_array().unwrap());
    let leaks = leaks.iter().chain(minor.first());
    iter::once(pick(report, &whole)).chain(leaks.map(|leak| pick(leak, &of_leak))).collect()
}

/// The sites of the first peak, without the empty fields that earlier releases did not write.
fn peak_sites(report: &Value) -> Vec<Value> {
    let mut sites = report["peaks"][0]["sites"].as_array().cloned().unwrap_or_default();
    for site in &mut sites {
        let is_empty =
            |field: &Value| field.is_null() || field.as_array().is_some_and(Vec::is_empty);
        site.as_object_mut().unwrap().retain(|_, field| !is_empty(field));
    }
    sites
}

/// Fails for a field of `released` that `now` lacks.
fn assert_same_fields(released: &Value, now: &Value, path: &str) {
    match (released, now) {
        // The keys of `importances` are data.
        (Value::Object(released), Value::Object(now)) if !path.ends_with("importances") => {
            for (key, value) in released {
                let path = format!("{path}/{key}");
                assert_same_fields(value, now.get(key).unwrap_or_else(|| panic!("{path}")), &path);
            }
        }
        (Value::Array(released), Value::Array(now)) => {
            iter::zip(released, now)
                .for_each(|(released, now)| assert_same_fields(released, now, path));
        }
        _ => {}
    }
}

#[test]
fn each_recording_gives_the_answer_and_the_fields_that_its_release_gave() {
    let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples");
    let versions = fs::read_dir(samples).unwrap().map(|entry| entry.unwrap().path());
    let files = versions.filter_map(|version| fs::read_dir(version).ok()).flatten();
    let mut checked = 0;
    for path in files.map(|entry| entry.unwrap().path()) {
        let Some(stem) = path.to_str().unwrap().strip_suffix(".jsonl.gz") else { continue };
        let released: Value = unpack(Path::new(&format!("{stem}.json.gz"))).parse().unwrap();
        let sandbox = Sandbox::new();
        fs::write(sandbox.path("run.jsonl"), unpack(&path)).unwrap();
        let now = sandbox.leakfinder(&["report", "--json", "run.jsonl"]).json();
        assert_eq!(answer(&now), answer(&released), "{stem}");
        if released.get("peaks").is_some() {
            assert_eq!(peak_sites(&now), peak_sites(&released), "{stem}");
        }
        if let Some(released) = held(&released) {
            assert_eq!(held(&now), Some(released), "{stem}");
        }
        assert_same_fields(&released, &now, stem);
        checked += 1;
    }
    assert!(checked >= 40, "only {checked} samples were found");
}
