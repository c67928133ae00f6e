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
        if !is_already_aborting(failure.site) {
            crate::symbols::without_symbolizer(|| listener(&mut failure));
        }
    }
    failure.is_averted();
}

/// Whether std is reporting an earlier failure. Printing its backtrace may fail too, and that
/// request is not what ends the program.
fn is_already_aborting(site: SiteId) -> bool {
    /// The function only makes one call, so its return address lies this near its start.
    const LENGTH: usize = 64;
    let start = (std::alloc::handle_alloc_error as *const ()).addr();
    site.addresses().iter().any(|address| (start + 1..start + LENGTH).contains(address))
}
