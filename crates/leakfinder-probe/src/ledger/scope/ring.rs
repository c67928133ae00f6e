//! The entries that one slot has made, which it uses again when their blocks are gone.

use std::sync::atomic::Ordering::Relaxed;

use crate::ledger::account::{Account, Entry};
use crate::ledger::slot::Slot;

/// Only the slot's owner may use it.
#[derive(Clone, Copy)]
pub(super) struct Ring {
    pub(super) slot: &'static Slot,
    /// The account that the entries which it gives out point at.
    pub(super) open: &'static Account,
}

impl Ring {
    pub(super) fn len(self) -> usize {
        self.slot.ring_len.load(Relaxed)
    }

    #[inline]
    fn current(self) -> Option<&'static Entry> {
        Entry::at(self.slot.ring.load(Relaxed)).filter(|_| self.len() > 0)
    }

    pub(super) fn entries(self) -> impl Iterator<Item = &'static Entry> {
        let following = |entry: &&Entry| Entry::at(entry.next.load(Relaxed) as usize);
        std::iter::successors(self.current(), following).take(self.len())
    }

    /// Looks at the next few, which is enough to keep a good part of them in use.
    #[inline]
    pub(super) fn unused_entry(self) -> Option<usize> {
        (0..3).find_map(|_| {
            let number = self.current()?.next.load(Relaxed) as usize;
            let entry = Entry::at(number)?;
            self.slot.ring.store(number, Relaxed);
            entry.is_unused().then(|| entry.point_at(self.open)).map(|()| number)
        })
    }

    #[cold]
    pub(super) fn new_entry(self) -> Option<usize> {
        let (number, entry) = Entry::make(self.open)?;
        let next = self.current().map(|previous| previous.next.swap(number as u32, Relaxed));
        entry.next.store(next.unwrap_or(number as u32), Relaxed);
        self.slot.ring.store(number, Relaxed);
        self.slot.ring_len.fetch_add(1, Relaxed);
        Some(number)
    }

    /// Points an entry that is still open at the account of the step that has just ended.
    #[inline]
    pub(super) fn name(self, entry: &Entry, index: usize) -> Option<&'static Account> {
        entry.account().filter(|&account| std::ptr::eq(account, self.open))?;
        let account = self.slot.open_account(index)?;
        let _closing = self.slot.closing.lock();
        entry.point_at(account);
        self.open.move_to(account);
        Some(account)
    }
}
