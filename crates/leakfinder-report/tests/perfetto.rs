//! The trace, read back as JSON.

use std::io::ErrorKind;

use leakfinder_recording::{Account, Level, Memory, Recording, Run, Sample, Step, StepRole, Visit};
use leakfinder_report::perfetto;
use serde_json::{Value, json};

/// Three iterations of 10 µs. `log` keeps 100 B in each; `forward` is read only in the first.
fn recording(rank: u32) -> Recording {
    let step =
        |name: &str| Step { name: name.into(), role: StepRole::Checkpoint, at: None, after: None };
    let heap = |step| Account { memory: Memory::Heap, step: Some(step) };
    let sample = |first: u64| Sample {
        first,
        count: 1,
        nanos: (first + 1) * 10_000,
        levels: vec![
            (first == 0).then_some(Level::new(7, 1)),
            Some(Level::new(100 * (first as i64 + 1), 1)),
        ],
        visits: vec![
            Visit { step: 0, runs: 1, nanos: 6_000 },
            Visit { step: 1, runs: 2, nanos: 4_000 },
        ],
        ..Sample::default()
    };
    Recording {
        run: Run { program: "train".into(), pid: 9, rank: Some(rank), ..Run::default() },
        steps: vec![step("forward"), step("log")],
        accounts: vec![heap(0), heap(1)],
        samples: (0..3).map(sample).collect(),
        ..Recording::default()
    }
}

fn events(recordings: &[Recording]) -> Vec<Value> {
    let mut trace = Vec::new();
    perfetto(recordings, &mut trace).unwrap();
    let trace: Value = serde_json::from_slice(&trace).unwrap();
    trace["traceEvents"].as_array().unwrap().clone()
}

fn values(events: &[Value], name: &str, pointer: &str) -> Value {
    let named = events.iter().filter(|event| event["name"] == name);
    named.map(|event| event.pointer(pointer).unwrap().clone()).collect()
}

#[test]
fn steps_follow_one_another_inside_their_iteration() {
    let events = events(&[recording(0)]);
    assert_eq!(values(&events, "iteration", "/ts"), json!([0.0, 10.0, 20.0]));
    assert_eq!(values(&events, "log", "/ts"), json!([6.0, 16.0, 26.0]));
    assert_eq!(values(&events, "log", "/dur"), json!([4.0, 4.0, 4.0]));
}

#[test]
fn counters_carry_an_unread_account_forward() {
    let events = events(&[recording(0)]);
    assert_eq!(values(&events, "heap", "/args/bytes"), json!([107, 207, 307]));
    assert_eq!(values(&events, "heap born in log", "/args/bytes"), json!([100, 200, 300]));
    assert_eq!(values(&events, "heap born in forward", "/args/bytes"), json!([7]));
}

#[test]
fn ranks_with_one_process_id_stay_apart() {
    let events = events(&[recording(0), recording(1)]);
    assert_eq!(values(&events, "process_name", "/pid"), json!([1, 2]));
    let names = json!(["rank 0: train (pid 9)", "rank 1: train (pid 9)"]);
    assert_eq!(values(&events, "process_name", "/args/name"), names);
}

#[test]
fn an_odd_recording_gives_a_well_formed_trace() {
    assert!(events(&[]).is_empty());
    let mut odd = recording(0);
    odd.steps[1].name = "\"\u{202e}".into();
    odd.accounts[0].step = Some(99);
    odd.samples[1].nanos = 0;
    odd.samples[2].visits = [0, 99].map(|step| Visit { step, runs: 0, nanos: u64::MAX }).into();
    odd.samples[2].levels = vec![Some(Level::new(i64::MAX, 0)); 5];
    let events = events(&[odd]);
    assert_eq!(values(&events, r#""\u{202e}"#, "/dur"), json!([4.0, 0.0]));
    assert_eq!(values(&events, "forward", "/dur"), json!([6.0, 0.0, 20.0]));
}

#[test]
fn a_full_disk_is_an_error() {
    let error = perfetto(&[recording(0)], &mut [0_u8; 64][..]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::WriteZero);
}
