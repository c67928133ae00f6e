//! Whatever is written, whenever it is written, reads back as the live recording.

use std::fs;
use std::path::Path;

use leakfinder_recording::file::{self, Writer};
use leakfinder_recording::{
    Account, Aged, Ending, Flow, Level, Memory, Note, Recording, Run, Sample, Step, StepRole, Visit,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// A recording that grows at random, as a finder's does.
struct Simulation {
    rng: StdRng,
    live: Recording,
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let run = Run { program: "train".into(), pid: 7, ..Run::default() };
        let mut simulation = Self {
            rng: StdRng::seed_from_u64(seed),
            live: Recording { run, ..Recording::default() },
        };
        simulation.add_step();
        simulation
    }

    fn add_step(&mut self) {
        let id = self.live.steps.len();
        let name = format!("step {id} \"é\"\n\\[{{");
        let step = Step { name, role: StepRole::Checkpoint, at: None, after: id.checked_sub(1) };
        self.live.steps.push(step);
        self.live.accounts.push(Account { memory: Memory::Heap, step: Some(id) });
    }

    fn iterate(&mut self) {
        match self.rng.random_range(0..400) {
            // Large tables make thinning start early, and change its stride in mid-run.
            0 => (0..self.rng.random_range(1..150)).for_each(|_| self.add_step()),
            1 => self.live.fields.push(format!("field {}", self.live.fields.len())),
            2 => self.live.evidence.notes.push(Note::Text("a note".into())),
            _ => {}
        }
        let Self { rng, live } = self;
        let first = live.sampled_iterations() + u64::from(rng.random_ratio(1, 200));
        let step = rng.random_range(0..live.steps.len().min(4));
        let level = Level::new(rng.random_range(-9..1 << 40), 1);
        let delta = rng.random_range(-999..999);
        live.push(Sample {
            first,
            count: 1,
            nanos: first * 1000,
            levels: vec![rng.random_ratio(9, 10).then_some(level)],
            visits: vec![Visit { step, runs: 1, nanos: 5 }],
            flows: vec![Flow { step, memory: Memory::Cuda(1), delta, allocated: None, peak: None }],
            fields: live.fields.iter().map(|_| Some(rng.random::<f64>() * 1e-7)).collect(),
            aged: vec![Aged {
                account: 0,
                age: 16 << (first % 3),
                bytes: delta,
                blocks: delta / 64,
            }],
            ..Sample::default()
        });
    }

    fn end(&mut self) {
        let iterations = self.live.iterations();
        self.live.evidence.ending = Some(Ending { iterations, symbol_nanos: 0 });
    }

    fn write(&self, writer: &mut Writer) {
        writer.stage(&self.live);
        writer.flush().unwrap();
    }

    #[track_caller]
    fn assert_is_in(&self, path: &Path) {
        let mut expected = self.live.clone();
        expected.thin();
        assert!(file::read(path).unwrap() == expected, "{} differs", path.display());
    }
}

#[test]
fn the_file_equals_the_live_recording_after_every_flush() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..16 {
        let mut run = Simulation::new(seed);
        let path = folder.path().join(format!("seed{seed}.jsonl"));
        let mut writer = Writer::create(&path, &run.live.run).unwrap();
        for _ in 0..8 {
            let most = 1 << run.rng.random_range(0..12);
            (0..run.rng.random_range(0..most)).for_each(|_| run.iterate());
            if run.rng.random_ratio(1, 4) {
                writer.stage(&run.live);
            } else {
                run.write(&mut writer);
                run.assert_is_in(&path);
            }
        }
        run.end();
        run.write(&mut writer);
        run.assert_is_in(&path);
    }
}

#[test]
fn every_prefix_of_a_file_is_an_earlier_state_of_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Simulation::new(1);
    let mut writer = Writer::create(folder.path(), &run.live.run).unwrap();
    (0..5).for_each(|_| run.iterate());
    run.end();
    run.write(&mut writer);

    let bytes = fs::read(writer.path()).unwrap();
    let header = bytes.iter().position(|&byte| byte == b'\n').unwrap();
    let cut = folder.path().join("cut.jsonl");
    for length in header..bytes.len() {
        fs::write(&cut, &bytes[..length]).unwrap();
        let read = file::read(&cut).unwrap();
        assert!(run.live.samples.starts_with(&read.samples));
        assert!(read.evidence.ending.is_none() || read == run.live);
    }
}

/// Makes the next write add a mebibyte.
fn change_a_long_note(run: &mut Simulation, round: usize) {
    run.iterate();
    run.live.evidence.notes = [round.to_string(), "x".repeat(1 << 20)].map(Note::Text).into();
}

#[test]
fn a_file_is_appended_to_until_it_is_large_and_then_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Simulation::new(2);
    let mut writer = Writer::create(folder.path(), &run.live.run).unwrap();
    let (mut before, mut replaced) = (Vec::new(), 0);
    for round in 0..10 {
        change_a_long_note(&mut run, round);
        run.write(&mut writer);
        let now = fs::read(writer.path()).unwrap();
        if !now.starts_with(&before) {
            assert!(before.len() > 4 << 20 && now.len() < before.len());
            replaced += 1;
        }
        before = now;
    }
    assert_eq!(replaced, 2);
    run.assert_is_in(writer.path());
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_file_that_took_the_name_is_not_replaced_and_writing_resumes_once_it_is_gone() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = Simulation::new(3);
    let mut writer = Writer::create(folder.path(), &run.live.run).unwrap();
    for round in 0..4 {
        change_a_long_note(&mut run, round);
        run.write(&mut writer);
    }
    fs::remove_file(writer.path()).unwrap();
    fs::write(writer.path(), "another run").unwrap();

    writer.stage(&run.live);
    assert!(writer.flush().is_err());
    assert_eq!(fs::read_to_string(writer.path()).unwrap(), "another run");

    fs::remove_file(writer.path()).unwrap();
    run.write(&mut writer);
    run.assert_is_in(writer.path());
}
