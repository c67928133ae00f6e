//! A sample has an account's spare bytes only where they have changed. This works out where.

use leakfinder_recording::in_key_order;
use rustc_hash::FxHashMap;

/// Both maps have the spare bytes by account.
#[derive(Default)]
pub(super) struct SpareChanges {
    recorded: FxHashMap<usize, i64>,
    current: FxHashMap<usize, i64>,
}

impl SpareChanges {
    /// Adds to the current reading. An account that gets nothing has nothing to spare.
    pub(super) fn add(&mut self, account: usize, bytes: i64) {
        *self.current.entry(account).or_default() += bytes;
    }

    /// Ends the current reading, and returns the accounts in which it differs from the one before.
    pub(super) fn take(&mut self) -> Vec<(usize, i64)> {
        let current = std::mem::take(&mut self.current);
        let mut changes = Vec::new();
        for &account in self.recorded.keys().filter(|account| !current.contains_key(account)) {
            changes.push((account, 0));
        }
        for (&account, &bytes) in &current {
            if self.recorded.get(&account) != Some(&bytes) {
                changes.push((account, bytes));
            }
        }
        self.recorded = current;
        in_key_order(changes)
    }
}
