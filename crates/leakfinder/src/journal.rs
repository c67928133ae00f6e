//! Writes the recording from a thread of its own, so that a slow disk never holds the loop up and
//! a loop that hangs still has its last iterations on file.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use leakfinder_probe::OwnMemory;
use leakfinder_recording::file::Writer;

use crate::handle::{Handle, lock};
use crate::notice::Event;

const INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Journal {
    /// Taken before the session's lock, never after.
    writer: Mutex<Option<Writer>>,
    /// Wakes the thread when it is to end.
    stop: OnceLock<mpsc::Sender<()>>,
}

impl Journal {
    pub(crate) fn start(&self, handle: &Arc<Handle>, path: &Path) {
        let Some(run) = handle.session().map(|mut session| session.recording().run.clone()) else {
            return;
        };
        let (stop, stopped) = mpsc::channel();
        let weak = Arc::downgrade(handle);
        let keep_saving = move || {
            let _own = OwnMemory::enter();
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let Some(handle) = weak.upgrade() else { return };
                handle.journal.save(&handle);
            }
        };
        let started = Writer::create(path, &run).and_then(|writer| {
            *lock(&self.writer) = Some(writer);
            // Unnamed: std copies a name on the new thread, where it would count as the program's.
            std::thread::Builder::new().spawn(keep_saving)
        });
        match started {
            Ok(_) => _ = self.stop.set(stop),
            Err(error) => give_up(handle, path, &error),
        }
    }

    pub(crate) fn was_started(&self) -> bool {
        self.stop.get().is_some()
    }

    pub(crate) fn save(&self, handle: &Handle) {
        // In a forked child there is no session, and the writer's lock may be held for good.
        if !self.was_started() || handle.session().is_none() {
            return;
        }
        let mut slot = lock(&self.writer);
        let Some(writer) = slot.as_mut() else { return };
        handle.session().into_iter().for_each(|mut session| writer.stage(session.recording()));
        if let Err(error) = writer.flush() {
            let path = writer.path().to_owned();
            *slot = None;
            drop(slot);
            give_up(handle, &path, &error);
        }
    }

    pub(crate) fn close(&self, handle: &Handle) {
        self.save(handle);
        if let Some(stop) = self.stop.get() {
            _ = stop.send(());
        }
    }
}

fn give_up(handle: &Handle, path: &Path, error: &io::Error) {
    let text = format!("The recording cannot be written to {}: {error}.", path.display());
    handle.session().into_iter().for_each(|mut session| session.note(&text));
    Event::Trouble(format!("{text} The loop goes on without it.")).emit();
}
