//! Writes the recording. A thread of its own does so regularly, so that a slow disk seldom holds
//! the loop up and a loop that hangs still has its last iterations on file.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use leakfinder_probe::OwnMemory;
use leakfinder_recording::file::Writer;
use leakfinder_recording::{Note, Run};

use crate::engine::own_thread;
use crate::lock::lock;

const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Journal {
    /// Taken before the session's lock, never after.
    writer: Mutex<Option<Writer>>,
    /// Wakes the thread when it is to end.
    stop: OnceLock<mpsc::Sender<()>>,
}

impl Journal {
    /// Makes the file, and calls `save` regularly until that returns `false`.
    pub(crate) fn start(
        &self,
        path: &Path,
        run: &Run,
        save: impl Fn() -> bool + Send + 'static,
    ) -> Result<(), Note> {
        let (stop, stopped) = mpsc::channel();
        let keep_saving = move || {
            let _own = OwnMemory::enter();
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) && save() {}
        };
        let started = Writer::create(path, run).and_then(|writer| {
            *lock(&self.writer) = Some(writer);
            own_thread::spawn(keep_saving)
        });
        started.map(|_| _ = self.stop.set(stop)).map_err(|error| not_recorded(path, &error))
    }

    pub(crate) fn was_started(&self) -> bool {
        self.stop.get().is_some()
    }

    /// Writes what `stage` hands to the writer. After an error it writes no more.
    pub(crate) fn save(&self, stage: impl FnOnce(&mut Writer)) -> Result<(), Note> {
        if !self.was_started() {
            return Ok(());
        }
        let mut slot = lock(&self.writer);
        let Some(writer) = slot.as_mut() else { return Ok(()) };
        stage(writer);
        let saved = writer.flush().map_err(|error| not_recorded(writer.path(), &error));
        saved.inspect_err(|_| *slot = None)
    }

    pub(crate) fn stop(&self) {
        if let Some(stop) = self.stop.get() {
            _ = stop.send(());
        }
    }
}

fn not_recorded(path: &Path, error: &io::Error) -> Note {
    Note::NotRecorded { path: path.display().to_string(), error: error.to_string() }
}
