//! Tells the finder of an allocation that has failed, before the program can drop anything.

use std::sync::OnceLock;

use leakfinder_recording::Memory;

use crate::own::OwnMemory;
use crate::own::reserve;
use crate::stack::{self, SiteId};

static LISTENER: OnceLock<fn(&mut Failure<'_>)> = OnceLock::new();

/// An allocation that has failed for want of memory.
pub struct Failure<'a> {
    /// The source that was asked.
    pub memory: Memory,
    /// The bytes asked for.
    pub requested: u64,
    /// The call that asked.
    pub site: SiteId,
    retry: Option<&'a mut dyn FnMut() -> bool>,
    is_averted: bool,
}

impl Failure<'_> {
    /// Whether the program gets its memory after all, now that the finder's reserve is given up.
    ///
    /// The first call takes the room that the reserve had, so it comes after the finder's work.
    pub fn is_averted(&mut self) -> bool {
        self.is_averted |= self.retry.take().is_some_and(|retry| retry());
        self.is_averted
    }
}

/// Has `listener` called for each failure, on the failing thread and inside its allocator. It must
/// not unwind. Only the first listener counts.
pub fn on_failure(listener: fn(&mut Failure<'_>)) {
    LISTENER.get_or_init(|| listener);
}

/// Reports a failure. On the host it calls `retry` once, when the finder has given its memory up.
#[cold]
pub(crate) fn report(memory: Memory, requested: usize, retry: &mut dyn FnMut() -> bool) {
    if memory.is_host() {
        reserve::release();
    }
    let retry = memory.is_host().then_some(retry);
    let requested = requested as u64;
    let mut failure =
        Failure { memory, requested, site: SiteId::UNKNOWN, retry, is_averted: false };
    if let Some(listener) = LISTENER.get().filter(|_| !OwnMemory::is_entered()) {
        let _own = OwnMemory::enter();
        failure.site = stack::current_site();
        crate::symbols::without_symbolizer(|| listener(&mut failure));
    }
    failure.is_averted();
}
