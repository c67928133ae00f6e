//! What every scope has to tell.

use leakfinder_recording::Memory;

use crate::ledger::ages::Ages;
use crate::ledger::amount::Amount;
use crate::ledger::slot::Slot;

/// A set of accounts that a [`Ledger`](crate::Ledger) answers for.
pub(crate) trait Scope {
    /// Gives new blocks this time of birth.
    fn set_time(&mut self, now: u64);

    /// Calls `each` with what is live of `memory`, and with its ages if this scope keeps the time.
    fn read(&self, memory: Memory, each: impl FnMut(Origin, Amount, Option<&Ages>));
}

/// Where memory was born, as one [`Ledger`](crate::Ledger) sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// On the loop's thread, before the ledger was opened.
    BeforeLoop,
    /// In the step that has not ended yet.
    RunningStep,
    /// In the step of this number.
    Step(usize),
    /// On another thread.
    Thread(ThreadId),
    /// In a request that has ended. The number is the one that its [`Lane`](crate::Lane) was closed with.
    Request(usize),
    /// In a request that is in flight, and in its ended step of this number.
    InFlight(usize),
    /// In the running step of a request, after the step of this number if there was one.
    RunningRequest(Option<usize>),
    /// In a request that stays open and keeps growing. The number is its route's.
    OpenRequest(u16),
}

/// A thread, or a succession of threads of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(pub(crate) u32);

impl ThreadId {
    /// A small number that is unique to it.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The first 15 bytes of its name, if the system knows one.
    pub fn name(self) -> Option<String> {
        let name = Slot::numbered(self.0)?.name();
        let name = name.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}
