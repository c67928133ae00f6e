//! A loop thread's live bytes by birth step.
//!
//! A step's name is known only when it ends. So each run of a step gets an entry of its own,
//! which points at [`OPEN`] until then, and at the step's account afterwards.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicU16;
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::{Flow, Memory};

use crate::slot::Tally;
use crate::tag::{ENTRIES, Tag};
use crate::{Amount, MAX_STEPS};

/// The account of blocks born outside the watched loop.
pub(crate) const BASE: usize = 0;
/// The account of the step that is running.
pub(crate) const OPEN: usize = 1;
pub(crate) const FIRST_STEP: usize = 2;
pub(crate) const ACCOUNTS: usize = FIRST_STEP + MAX_STEPS;

/// Its first [`ACCOUNTS`] entries point at the account of the same number, for good.
pub(crate) struct Book {
    local: [Tally; ACCOUNTS],
    remote: [Tally; ACCOUNTS],
    entries: [AtomicU16; ENTRIES],
}

impl Book {
    /// Makes a book that is never freed, since a block may be freed at any time. A slot's finders
    /// share one, and only the pages that they write become resident.
    pub(crate) fn leak() -> Option<&'static Self> {
        // SAFETY: the layout is not empty, all zeroes is a valid `Book`, and it is never freed.
        let book = unsafe { System.alloc_zeroed(Layout::new::<Self>()).cast::<Self>().as_ref() }?;
        (0..ACCOUNTS).for_each(|account| book.point(account, account));
        Some(book)
    }

    #[inline]
    pub(crate) fn account(&self, tag: Tag) -> usize {
        usize::from(self.entries[tag.entry()].load(Relaxed))
    }

    #[inline]
    pub(crate) fn point(&self, entry: usize, account: usize) {
        self.entries[entry].store(account as u16, Relaxed);
    }

    #[inline]
    pub(crate) fn local(&self, account: usize) -> &Tally {
        &self.local[account.min(ACCOUNTS - 1)]
    }

    #[inline]
    pub(crate) fn remote(&self, account: usize) -> &Tally {
        &self.remote[account.min(ACCOUNTS - 1)]
    }

    #[inline]
    pub(crate) fn live(&self, account: usize) -> Amount {
        self.remote(account).get() + self.local(account).get()
    }

    /// Empties an account and returns what it held.
    #[inline]
    pub(crate) fn take(&self, account: usize) -> Amount {
        let amount = self.live(account);
        self.local(account).set(Amount::default());
        self.remote(account).set(Amount::default());
        amount
    }
}

/// One thread's memory on one device.
#[derive(Debug, Default)]
pub(crate) struct DeviceBook {
    pub(crate) device: u16,
    pub(crate) accounts: Vec<Amount>,
    pub(crate) live: Amount,
    /// The live bytes that came from the device's pool.
    pub(crate) pooled: i64,
    /// What was allocated since the running step began.
    pub(crate) fresh: u64,
    pub(crate) at_step_start: i64,
    pub(crate) peak: i64,
}

impl DeviceBook {
    pub(crate) fn account(&mut self, account: usize) -> &mut Amount {
        if self.accounts.len() <= account {
            self.accounts.resize(account + 1, Amount::default());
        }
        &mut self.accounts[account]
    }

    /// Moves the running step's blocks to `account`, and begins the next step.
    pub(crate) fn end_step(&mut self, step: usize, account: usize) -> Flow {
        let open = std::mem::take(self.account(OPEN));
        *self.account(account) += open;
        let flow = Flow {
            step,
            memory: Memory::Cuda(self.device),
            delta: self.live.bytes - self.at_step_start,
            allocated: Some(self.fresh),
            peak: Some(self.peak),
        };
        self.begin_step();
        flow
    }

    pub(crate) fn begin_step(&mut self) {
        (self.fresh, self.at_step_start, self.peak) = (0, self.live.bytes, self.live.bytes);
    }
}
