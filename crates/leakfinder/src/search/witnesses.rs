//! Follows a keeper's oldest items. For a few iterations, a bounded collection looks like a leak.

use leakfinder_probe::{LiveBlock, scan, traced_blocks};

const MAX_ITEMS: usize = 5;
/// Bounds the time of one look.
const MAX_READ_BYTES: usize = 1 << 20;

/// What has become of the items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Freed,
    /// They have left the collection and still live, so something else keeps them.
    PassedOn,
}

#[derive(Default)]
pub(super) struct Witnesses {
    items: Vec<LiveBlock>,
    /// The collection's buffer, if it has only one.
    holder: Option<LiveBlock>,
    found_at: u64,
    next_look: u64,
}

impl Witnesses {
    pub(super) fn new(
        oldest_first: impl Iterator<Item = LiveBlock>,
        holder: Option<LiveBlock>,
        found_at: u64,
    ) -> Self {
        Self { items: oldest_first.take(MAX_ITEMS).collect(), holder, found_at, next_look: 0 }
    }

    /// The blocks that must stay listed.
    pub(super) fn blocks(&self) -> impl Iterator<Item = LiveBlock> {
        self.items.iter().chain(&self.holder).copied()
    }

    /// Looks ever less often, and gives a fate once at most.
    pub(super) fn look(&mut self, iteration: u64) -> Option<Fate> {
        if self.items.is_empty() || iteration < self.next_look {
            return None;
        }
        self.next_look = iteration + iteration.saturating_sub(self.found_at) / 4;
        let freed = self.items.iter().filter(|item| !item.is_live()).count();
        let fate = if 2 * freed > self.items.len() {
            Fate::Freed
        } else if freed == 0 && self.have_left() {
            Fate::PassedOn
        } else {
            return None;
        };
        *self = Self::default();
        Some(fate)
    }

    fn have_left(&mut self) -> bool {
        let Some(holder) = self.holder.take() else { return false };
        let mut buffers = vec![holder];
        if !holder.is_live() {
            // It may have been regrown, by the same call.
            buffers = traced_blocks();
            buffers.retain(|block| block.stack == holder.stack && block.serial > holder.serial);
        }
        let bytes: usize = buffers.iter().map(|buffer| buffer.size).sum();
        if buffers.is_empty() || bytes > MAX_READ_BYTES {
            return false;
        }
        self.holder =
            buffers.into_iter().find(|buffer| scan::points_to(buffer, &self.items) != Some(false));
        self.holder.is_none()
    }
}
