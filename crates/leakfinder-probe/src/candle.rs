//! What the words of candle's blocks mean. Nothing here reads memory.
//!
//! A tensor is an `Arc` with two lists, its dimensions and its strides, and with a pointer to its
//! storage. The storage is an `Arc` around an enum of buffers, one variant for each dtype. The
//! compiler chooses the order of fields, so each is found by its values. The order within a `Vec` and a
//! layout is assumed, and all that is read is checked against the size of the buffer.

use leakfinder_recording::{DType, Memory};

pub(crate) const WORD: usize = size_of::<usize>();
/// No tensor's or storage's block is longer, on a device either.
pub(crate) const MAX_WORDS: usize = 32;
/// Tensors with more dimensions are not read.
pub(crate) const MAX_RANK: usize = 8;
/// An `Arc` begins with its two counts.
pub(crate) const FIRST_FIELD: usize = 2;

/// The dtypes by the number of their variant and the size of an element. candle 0.9.2 added variants
/// in the middle, but no pair has changed its meaning.
const DTYPES: [(usize, usize, DType); 17] = [
    (0, 1, DType::U8),
    (1, 4, DType::U32),
    (2, 2, DType::I16),
    (3, 4, DType::I32),
    (4, 8, DType::I64),
    (5, 2, DType::BF16),
    (6, 2, DType::F16),
    (7, 4, DType::F32),
    (8, 8, DType::F64),
    (9, 1, DType::F8E4M3),
    (13, 1, DType::F8E8M0),
    // These are the numbers of earlier versions.
    (2, 8, DType::I64),
    (3, 2, DType::BF16),
    (4, 2, DType::F16),
    (5, 4, DType::F32),
    (6, 8, DType::F64),
    (7, 1, DType::F8E4M3),
];

/// The buffer of a storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Elements {
    pub(crate) dtype: DType,
    pub(crate) count: usize,
}

impl Elements {
    /// Reads a storage whose word at index `at` points to a buffer of `size` bytes in `memory`.
    pub(crate) fn of(storage: &[usize], at: usize, memory: Memory, size: usize) -> Option<Self> {
        let (count, before) = (*storage.get(at + 1)?, storage.get(FIRST_FIELD..at)?);
        let (variant, capacity) = match (memory, before) {
            // A `Vec` is its capacity, its pointer and its length.
            (Memory::Heap, &[.., variant, capacity]) => (variant, capacity),
            // A device's buffer has handles before its pointer, which are addresses or null.
            (Memory::Cuda(_), _) => {
                let number = before.iter().rfind(|&&word| (1..=u8::MAX.into()).contains(&word));
                (number.copied().unwrap_or(0), count)
            }
            _ => return None,
        };
        let is_it = |known: &&(usize, usize, DType)| {
            known.0 == variant && capacity.checked_mul(known.1) == Some(size) && count <= capacity
        };
        DTYPES.iter().find(is_it).map(|known| Self { dtype: known.2, count })
    }
}

/// A `Vec<usize>` as it lies in a tensor.
#[derive(Clone, Copy)]
pub(crate) struct List {
    pub(crate) capacity: usize,
    pub(crate) address: usize,
}

/// The part of a tensor that says how it views its storage.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) rank: usize,
    pub(crate) dimensions: List,
    pub(crate) strides: List,
    first_element: usize,
}

impl Layout {
    /// The layout that begins at index `at` of a tensor's words, if they could be one.
    pub(crate) fn at(tensor: &[usize], at: usize) -> Option<Self> {
        let &[capacity, address, rank, strides_capacity, strides, strides_len, first_element] =
            tensor.get(at..)?.first_chunk()?;
        let fits = rank <= capacity.min(strides_capacity).min(MAX_RANK) && rank == strides_len;
        fits.then_some(Self {
            rank,
            dimensions: List { capacity, address },
            strides: List { capacity: strides_capacity, address: strides },
            first_element,
        })
    }

    /// The indices of the words that a layout takes up, if it begins at `at`.
    pub(crate) fn span(at: usize) -> std::ops::Range<usize> {
        at..at + 7
    }

    /// Whether a view with these lists stays within a storage of `count` elements.
    pub(crate) fn is_within(&self, dimensions: &[usize], strides: &[usize], count: usize) -> bool {
        let mut last = self.first_element;
        for (dimension, stride) in dimensions.iter().zip(strides) {
            last = last.saturating_add(dimension.saturating_sub(1).saturating_mul(*stride));
        }
        last < count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADDRESS: usize = 0x7000_0000;

    fn on_the_heap(variant: usize, size: usize) -> Option<DType> {
        let storage = [1, 1, 0, variant, 100, ADDRESS, 100];
        Some(Elements::of(&storage, 5, Memory::Heap, size)?.dtype)
    }

    #[test]
    fn the_size_of_an_element_tells_the_versions_of_candle_apart() {
        assert_eq!(on_the_heap(5, 200), Some(DType::BF16));
        assert_eq!(on_the_heap(5, 400), Some(DType::F32));
        for (index, a) in DTYPES.iter().enumerate() {
            assert!(DTYPES[..index].iter().all(|b| (a.0, a.1) != (b.0, b.1)), "{a:?}");
        }
    }

    #[test]
    fn a_storage_that_does_not_match_its_buffer_is_not_read() {
        assert_eq!(on_the_heap(7, 404), None);
        assert_eq!(on_the_heap(20, 400), None);
    }

    #[test]
    fn a_view_must_lie_within_its_storage() {
        let layout = Layout::at(&[2, ADDRESS, 2, 2, ADDRESS + 32, 2, 10], 0).unwrap();
        assert!(layout.is_within(&[3, 10], &[10, 1], 40));
        assert!(!layout.is_within(&[3, 10], &[10, 1], 39));
        assert!(layout.is_within(&[1000, 10], &[0, 1], 20), "a broadcast has a stride of 0");
    }
}
