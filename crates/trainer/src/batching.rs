//! How many rows each batch has.

use rand::Rng;

/// How many batches an epoch of [`Batching::Ragged`] has.
const RAGGED_EPOCH: usize = 13;

/// A pattern of batch sizes, each with the size of a full batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Batching {
    /// Every batch is full.
    Fixed(usize),
    /// Every thirteenth batch, an epoch's last, has a third of the rows.
    Ragged(usize),
    /// Each batch has from a quarter of the rows to all of them.
    Random(usize),
}

impl Batching {
    /// The rows of the batch with this index; never 0.
    pub(crate) fn rows(self, index: usize, rng: &mut impl Rng) -> usize {
        let rows = match self {
            Self::Ragged(full) if (index + 1).is_multiple_of(RAGGED_EPOCH) => full / 3,
            Self::Fixed(full) | Self::Ragged(full) => full,
            Self::Random(full) => rng.random_range(full / 4..=full),
        };
        rows.max(1)
    }
}
