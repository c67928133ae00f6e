//! The one way into a session. It keeps the finder's memory, locks and faults away from the loop.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use leakfinder_probe::os::SpareStack;
use leakfinder_probe::{Failure, OwnMemory, forks, scrub_stack};
use leakfinder_recording::{Gap, Note};

use crate::engine::journal::Journal;
use crate::engine::notice::{self, Event, Notice};
use crate::engine::session::Session;
use crate::lock::lock;
use crate::low_memory::LowMemoryCallback;
use crate::options::Options;

/// How long a failed allocation waits for a busy session. The failing thread may hold any lock of the
/// program's, such as the symbolizer's, and the session's thread may be waiting for that very lock.
const FAILURE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Handle {
    session: Mutex<(Session, SpareStack)>,
    journal: Journal,
    on_low_memory: Mutex<Option<LowMemoryCallback>>,
    /// Held until a failure is on file and told of, so that another thread's cannot abort before.
    failing: Mutex<()>,
    made_after_forks: u32,
    pub(crate) this_thread_only: bool,
}

pub(crate) type Action<'a> = &'a mut dyn FnMut(&mut Session);

/// Has `run` call `action`, then scrubs the frames that they used. So `run` must not be inlined.
#[inline]
pub(crate) fn call<T>(
    action: impl FnOnce(&mut Session) -> T,
    run: impl FnOnce(Action<'_>),
) -> Option<T> {
    let (mut action, mut result) = (Some(action), None);
    run(&mut |session| result = action.take().map(|action| action(session)));
    scrub_stack();
    result
}

impl Handle {
    pub(crate) fn new(options: Options, on_low_memory: Option<LowMemoryCallback>) -> Arc<Self> {
        let path = options.record_to.clone();
        let handle = Arc::new(Self {
            this_thread_only: options.this_thread_only,
            session: Mutex::new((Session::new(options), SpareStack::default())),
            journal: Journal::default(),
            on_low_memory: Mutex::new(on_low_memory),
            failing: Mutex::new(()),
            made_after_forks: forks(),
        });
        if let Some(path) = path {
            handle.start_journal(&path);
        }
        handle
    }

    /// True if this handle was made before a fork, in the parent. The holder of its lock may not exist here.
    #[inline]
    pub(crate) fn is_inherited(&self) -> bool {
        self.made_after_forks != forks()
    }

    /// Runs `action`, then delivers what it has to tell. A panic in it stops the finder, not the loop.
    #[inline]
    pub(crate) fn with<T>(&self, action: impl FnOnce(&mut Session) -> T) -> Option<T> {
        call(action, |action| self.run(action))
    }

    #[inline(never)]
    pub(crate) fn run(&self, action: Action<'_>) {
        let notices = self.run_quietly(action);
        if !notices.is_empty() {
            self.deliver(notices);
        }
    }

    /// Returns the notices, since a subscriber or a callback may well ask the finder for a report.
    #[inline]
    fn run_quietly(&self, action: Action<'_>) -> Vec<Notice> {
        if self.is_inherited() { Vec::new() } else { Self::run_locked(lock(&self.session), action) }
    }

    /// Runs `action` unless the session is busy.
    pub(crate) fn run_unless_busy(&self, action: fn(&mut Session)) {
        if let Some(guard) = self.session.try_lock().ok().filter(|_| !self.is_inherited()) {
            let notices = Self::run_locked(guard, &mut |session| action(session));
            if !notices.is_empty() {
                self.deliver(notices);
            }
        }
    }

    #[inline]
    fn run_locked(
        mut guard: MutexGuard<'_, (Session, SpareStack)>,
        action: Action<'_>,
    ) -> Vec<Notice> {
        let _own = OwnMemory::enter();
        let (session, stack) = &mut *guard;
        run_guarded(session, stack, action);
        if session.has_notices() { session.take_notices() } else { Vec::new() }
    }

    /// Runs `action`, and leaves the session's notices for its next caller, since the journal's
    /// thread must not run the user's code. Returns whether `action` ran to its end.
    fn run_for_journal(&self, action: Action<'_>) -> bool {
        let _own = OwnMemory::enter();
        let (session, stack) = &mut *lock(&self.session);
        run_guarded(session, stack, action)
    }

    #[cold]
    fn deliver(&self, notices: Vec<Notice>) {
        for notice in notices {
            let own = OwnMemory::enter();
            match notice {
                Notice::Event(event) => event.emit(),
                Notice::LowMemory(low) => {
                    let callback = lock(&self.on_low_memory).take();
                    // What the user's code allocates is the user's.
                    drop(own);
                    if let Some(callback) = callback {
                        callback(&low);
                    }
                }
                Notice::Save => {
                    if let Some(note) = self.save() {
                        Event::Trouble(note).emit();
                    }
                }
                #[cfg(feature = "metrics")]
                Notice::Metrics(figures) => figures.publish(),
                Notice::Failure { .. } => {}
                Notice::Exit(findings) => {
                    self.close_journal();
                    if !self.journal.was_started() {
                        notice::report_to_stderr(&findings);
                    }
                    std::process::exit(0);
                }
            }
        }
    }

    /// Runs inside the allocator, where no code of the user's may: not even a tracing subscriber.
    pub(crate) fn allocation_failed(&self, failure: &mut Failure<'_>) {
        if self.is_inherited() {
            return;
        }
        let _failing = lock(&self.failing);
        let Some(guard) = lock_within(&self.session, FAILURE_TIMEOUT) else { return };
        let notices = Self::run_locked(guard, &mut |session| session.allocation_failed(failure));
        self.save();
        for notice in notices {
            if let Notice::Failure { findings, in_full } = notice {
                self.run_quietly(&mut |_| notice::failure_to_stderr(&findings, in_full));
            }
        }
    }

    fn start_journal(self: &Arc<Self>, path: &Path) {
        let mut run = None;
        self.run_for_journal(&mut |session| run = Some(session.recording().run.clone()));
        let Some(run) = run else { return };
        let weak = Arc::downgrade(self);
        let save =
            move || weak.upgrade().inspect(|handle| handle.deliver(vec![Notice::Save])).is_some();
        if let Err(note) = self.journal.start(path, &run, save) {
            Event::Trouble(self.give_up(note)).emit();
        }
    }

    /// Returns the note, if the recording has had to be given up.
    fn save(&self) -> Option<Note> {
        if self.is_inherited() {
            return None;
        }
        let saved = self.journal.save(|writer| {
            if !self.run_for_journal(&mut |session| writer.stage(session.recording())) {
                // The journal's thread would meet the same fault several times a second.
                self.journal.stop();
            }
        });
        saved.err().map(|note| self.give_up(note))
    }

    fn give_up(&self, note: Note) -> Note {
        self.run_for_journal(&mut |session| session.note(note.clone()));
        note
    }

    pub(crate) fn close_journal(&self) {
        self.deliver(vec![Notice::Save]);
        if !self.is_inherited() {
            self.journal.stop();
        }
    }
}

/// Runs `action` on a stack that has room for it, and returns whether it ran to its end. If it
/// panics, or there is no such stack, the session stops.
#[inline]
fn run_guarded(session: &mut Session, stack: &mut SpareStack, action: Action<'_>) -> bool {
    let mut has_ended = false;
    let had_stack = stack.run(&mut || {
        has_ended = catch_unwind(AssertUnwindSafe(|| action(session))).is_ok();
        if !has_ended {
            stop(session, Gap::InternalError);
        }
    });
    if !had_stack {
        stop(session, Gap::NoLedger);
    }
    has_ended
}

#[cold]
fn stop(session: &mut Session, gap: Gap) {
    _ = catch_unwind(AssertUnwindSafe(|| session.stop(gap)));
}

/// Takes the lock, or returns `None` if others have held it throughout `timeout`.
fn lock_within<T>(mutex: &Mutex<T>, timeout: Duration) -> Option<MutexGuard<'_, T>> {
    let start = Instant::now();
    loop {
        match mutex.try_lock() {
            Ok(guard) => return Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) if start.elapsed() >= timeout => return None,
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_micros(100)),
        }
    }
}
