//! Starts the binary and the fixture in a folder of their own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Once;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_leakfinder");
/// Only a hang takes this long, however busy the machine.
const PATIENCE: Duration = Duration::from_secs(50);

pub(crate) fn fixture() -> String {
    static BUILT: Once = Once::new();
    let path = Path::new(BINARY).with_file_name("examples/cli_fixture");
    // Plain `cargo test` builds examples, but `--test` and `--all-targets` do not.
    BUILT.call_once(|| {
        if !path.exists() {
            let mut cargo = Command::new(env!("CARGO"));
            cargo.args(["build", "--example", "cli_fixture", "--target-dir"]);
            cargo.arg(path.ancestors().nth(3).unwrap());
            cargo.args((!cfg!(debug_assertions)).then_some("--release"));
            assert!(cargo.status().unwrap().success());
        }
    });
    path.to_str().unwrap().to_owned()
}

/// The fixture's line that ends in `comment`.
pub(crate) fn fixture_line(comment: &str) -> usize {
    let mut lines = include_str!("../../examples/cli_fixture.rs").lines();
    lines.position(|line| line.ends_with(comment)).unwrap() + 1
}

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

pub(crate) fn send(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), signal).unwrap();
}

pub(crate) fn is_alive(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

/// The current and the temporary directory of all that a test starts.
pub(crate) struct Sandbox(TempDir);

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn leakfinder(&self, args: &[&str]) -> Finished {
        self.start_leakfinder(args).finish()
    }

    pub(crate) fn start_leakfinder(&self, args: &[&str]) -> Running {
        self.start(Command::new(BINARY).args(args))
    }

    /// Runs a shell script in which `$LF` is the binary and `$FIXTURE` the fixture.
    pub(crate) fn start_script(&self, script: &str) -> Running {
        self.start(Command::new("sh").args(["-c", script]).env("LF", BINARY))
    }

    /// Runs the fixture by itself.
    pub(crate) fn record(&self, scenario: &str, out: &str) -> Finished {
        self.start(Command::new(fixture()).arg(scenario).env("LEAKFINDER_OUT", out)).finish()
    }

    fn start(&self, command: &mut Command) -> Running {
        for name in ["LEAKFINDER", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"] {
            command.env_remove(name);
        }
        let streams = tempfile::tempdir().unwrap();
        let stream = |name| File::create(streams.path().join(name)).unwrap();
        command.current_dir(&self.0).env("TMPDIR", self.0.path()).env("FIXTURE", fixture());
        let child = command.stdout(stream("out")).stderr(stream("err")).spawn().unwrap();
        Running { child, streams }
    }
}

pub(crate) struct Running {
    child: Child,
    streams: TempDir,
}

impl Running {
    pub(crate) fn signal(&self, signal: Signal) {
        send(self.child.id(), signal);
    }

    /// Waits for a line with `start`, on either stream, and returns its rest.
    #[track_caller]
    pub(crate) fn wait_for_line(&self, start: &str) -> String {
        wait_for(start, || {
            let text = self.read("out") + &self.read("err");
            let mut lines = text.split_inclusive('\n');
            lines.find_map(|line| Some(line.strip_prefix(start)?.strip_suffix('\n')?.to_owned()))
        })
    }

    pub(crate) fn fixture_pid(&self) -> u32 {
        self.wait_for_line("started ").parse().unwrap()
    }

    pub(crate) fn finish(mut self) -> Finished {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        Finished { code: status.code(), stdout: self.read("out"), stderr: self.read("err") }
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(stream)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[derive(Debug)]
pub(crate) struct Finished {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Finished {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in stdout:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in stderr:\n{}", self.stderr);
        self
    }

    /// All of stdout, which must be one JSON value.
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
