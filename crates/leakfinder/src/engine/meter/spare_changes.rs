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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(changes: &mut SpareChanges, reading: &[(usize, i64)]) -> Vec<(usize, i64)> {
        for &(account, bytes) in reading {
            changes.add(account, bytes);
        }
        changes.take()
    }

    #[test]
    fn only_accounts_whose_sum_has_changed_are_given_and_in_order() {
        let mut changes = SpareChanges::default();
        assert_eq!(read(&mut changes, &[(7, 10), (2, 5), (7, 20)]), [(2, 5), (7, 30)]);
        assert_eq!(read(&mut changes, &[(7, 30), (2, 5)]), []);
        assert_eq!(read(&mut changes, &[(7, 29), (2, 5)]), [(7, 29)]);
    }

    #[test]
    fn an_account_that_drops_out_is_set_to_zero_once() {
        let mut changes = SpareChanges::default();
        read(&mut changes, &[(3, 100)]);
        assert_eq!(read(&mut changes, &[]), [(3, 0)]);
        assert_eq!(read(&mut changes, &[]), []);
    }
}
