//! The iterator that marks iterations.

use std::fmt;
use std::sync::Arc;

use crate::binding::Binding;
use crate::bisect::Exit;
use crate::caller::Caller;

/// The iterator that [`LeakFinder::watch`](crate::LeakFinder::watch) returns.
#[must_use = "nothing is watched unless it is iterated"]
pub struct Watch<'a, I> {
    /// `None` once it only passes items on.
    binding: Option<&'a Arc<Binding>>,
    items: I,
    caller: Caller,
    entered: bool,
}

impl<'a, I> Watch<'a, I> {
    pub(crate) fn new(binding: Option<&'a Arc<Binding>>, items: I, caller: Caller) -> Self {
        Self { binding, items, caller, entered: false }
    }

    fn leave(&mut self, exit: Exit) {
        if let Some(binding) = self.binding.take().filter(|_| self.entered) {
            binding.handle.with(|session| session.leave_loop(exit));
        }
    }
}

impl<I: Iterator> Iterator for Watch<'_, I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        if !self.entered {
            let enters = |binding: &&Arc<Binding>| {
                binding.claim_thread()
                    && binding.handle.with(|s| s.enter_loop(self.caller)) == Some(true)
            };
            self.binding = self.binding.filter(enters);
            self.entered = true;
        }
        let Some(binding) = self.binding else { return self.items.next() };
        loop {
            let remaining = self.items.size_hint();
            binding.handle.with(|session| session.end_iteration(remaining));
            let Some(item) = self.items.next() else {
                self.leave(Exit::Exhausted);
                return None;
            };
            // Bisection may cut here, before the body has seen the item.
            if binding.handle.with(|session| session.after_next()) != Some(true) {
                return Some(item);
            }
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.items.size_hint()
    }
}

impl<I: ExactSizeIterator> ExactSizeIterator for Watch<'_, I> {}

impl<I> Drop for Watch<'_, I> {
    fn drop(&mut self) {
        self.leave(if std::thread::panicking() { Exit::Panicked } else { Exit::Left });
    }
}

impl<I: fmt::Debug> fmt::Debug for Watch<'_, I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("items", &self.items).finish_non_exhaustive()
    }
}
