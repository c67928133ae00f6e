//! Recognises the keys and values that a decoder keeps for the tokens so far.
//!
//! Models spell that cache in many ways, but it always looks the same: two sets of tensors without a
//! graph, alike but for their last dimension, that get longer in one dimension in the middle.

use std::ops::RangeInclusive;

use leakfinder_recording::{Holder, Kind, Memory, Recording, SourceLine, Tensors};

use crate::usage::room_left;

/// The tokens per iteration that count as one, which is the pace within a generation.
const ABOUT_ONE: RangeInclusive<f64> = 0.6..=1.7;
/// No model has more heads.
const MOST_HEADS: u64 = 128;

/// A KV cache, with its keys and its values together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KvCache {
    /// What each token adds, in all layers.
    pub bytes_per_token: u64,
    /// How many tokens it has, or has reserved room for.
    pub tokens: u64,
    /// The most tokens that fit under the limit, if that is known.
    pub tokens_that_fit: Option<u64>,
    /// True if it grows by one token in each iteration, as it does within one generation.
    pub is_one_generation: bool,
}

/// The keys or the values of some layers.
#[derive(Clone, Copy)]
pub(crate) struct Half<'a> {
    tensors: &'a Tensors,
    pub(crate) tokens: u64,
}

impl<'a> Half<'a> {
    /// `gained` is by how many bytes the tensors have grown, or 0. That tells which dimension grows.
    pub(crate) fn of(tensors: &'a Tensors, gained: u64) -> Option<Self> {
        let (_, outer) = tensors.shape.split_last().filter(|(_, outer)| outer.len() >= 2)?;
        let could_grow =
            |length: u64| length > 1 && gained.is_multiple_of((tensors.bytes / length).max(1));
        let (dimension, &tokens) =
            outer.iter().enumerate().max_by_key(|&(dimension, &length)| {
                // As a rule the tokens come after the heads, and the rows of a batch first.
                let is_the_longest = outer.iter().all(|&other| other <= length);
                (
                    could_grow(length),
                    is_the_longest && (dimension == 0 || length > MOST_HEADS),
                    dimension,
                )
            })?;
        (dimension > 0 && tokens > 1 && tensors.has_graph != Some(true))
            .then_some(Self { tensors, tokens })
    }

    pub(crate) fn bytes_per_token(&self) -> u64 {
        self.tensors.bytes / self.tokens
    }

    pub(crate) fn matches(&self, other: &Self) -> bool {
        let outer = |tensors: &'a Tensors| tensors.shape.split_last().map(|(_, outer)| outer);
        outer(self.tensors) == outer(other.tensors) && self.tensors.dtype == other.tensors.dtype
    }
}

/// A growing buffer that may be a half of a cache.
pub(crate) struct Buffer<'a> {
    holder: &'a Holder,
    memory: Memory,
    /// Its bytes per iteration.
    rate: f64,
    half: Half<'a>,
}

impl<'a> Buffer<'a> {
    pub(crate) fn new(holder: &'a Holder, memory: Memory, rate: f64) -> Option<Self> {
        let (_, tensors) = holder.tensors.iter().find(|tensors| tensors.0 == memory)?;
        let holdings = holder.holds.iter().filter(|holding| holding.memory == memory);
        let half =
            Half::of(tensors, holdings.map(|holding| holding.gained).fold(0, u64::saturating_add))?;
        (holder.kind == Kind::GrowingBuffer).then_some(Self { holder, memory, rate, half })
    }
}

/// For each of `buffers`, the cache that it is a half of.
pub(crate) fn recognise(
    recording: &Recording,
    buffers: &[Option<Buffer<'_>>],
) -> Vec<Option<KvCache>> {
    buffers.iter().map(|buffer| cache_of(recording, buffer.as_ref()?, buffers)).collect()
}

fn cache_of<'a>(
    recording: &Recording,
    own: &Buffer<'a>,
    all: &[Option<Buffer<'a>>],
) -> Option<KvCache> {
    let (mut halves, mut bytes_per_token, mut rate) = (0, 0_u64, 0.0);
    for other in all.iter().flatten() {
        if other.memory == own.memory && other.half.matches(&own.half) {
            halves += 1;
            bytes_per_token = bytes_per_token.saturating_add(other.half.bytes_per_token());
            rate += other.rate;
        }
    }
    // One line may make both halves, as candle-nn's `KvCache` does. Then only its name tells.
    if halves < 2 && !is_named_kv(recording, own.holder) {
        return None;
    }
    let tokens_per_iteration = rate / bytes_per_token as f64;
    Some(KvCache {
        bytes_per_token,
        tokens: own.half.tokens,
        tokens_that_fit: tokens_that_fit(recording, own.memory, own.half.tokens, bytes_per_token),
        is_one_generation: ABOUT_ONE.contains(&tokens_per_iteration),
    })
}

/// Whether the word "kv" is in the path of a call that leads to the holder, or in the text of the user's line.
fn is_named_kv(recording: &Recording, holder: &Holder) -> bool {
    let users = holder.path.first().and_then(|frame| frame.at.as_ref());
    let text =
        users.and_then(|at| SourceLine::find(&recording.evidence.sources, &at.file, at.line));
    let files =
        holder.inside.iter().filter_map(|call| call.at.as_ref()).chain(users).map(|at| &at.file);
    let names = files.map(String::as_str).chain(text);
    names
        .flat_map(|name| name.split(|c: char| !c.is_alphanumeric()))
        .any(|word| ["kv", "kvs", "KvCache"].contains(&word))
}

/// How many tokens a cache that has `tokens` now can have before memory is full.
pub(crate) fn tokens_that_fit(
    recording: &Recording,
    memory: Memory,
    tokens: u64,
    bytes_per_token: u64,
) -> Option<u64> {
    Some(tokens.saturating_add(room_left(recording, memory.place())?.checked_div(bytes_per_token)?))
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::DType;

    use super::*;

    fn tokens(shape: &[u64], gained_elements: u64) -> Option<u64> {
        let tensors = Tensors::one(
            shape.to_vec(),
            DType::F32,
            4 * shape.iter().product::<u64>(),
            Some(false),
        );
        Some(Half::of(&tensors, 4 * gained_elements)?.tokens)
    }

    #[test]
    fn the_dimension_of_the_tokens_is_the_one_that_grows() {
        assert_eq!(tokens(&[1, 8, 101, 64], 8 * 50 * 64), Some(101));
        assert_eq!(tokens(&[1, 101, 8, 64], 8 * 50 * 64), Some(101));
        assert_eq!(tokens(&[1, 32, 21, 64], 32 * 10 * 64), Some(21), "fewer tokens than heads");
        assert_eq!(tokens(&[1, 32, 20, 64], 32 * 10 * 64), Some(20), "either could have grown");
        assert_eq!(tokens(&[1, 500, 8, 64], 0), Some(500));
    }

    #[test]
    fn rows_that_are_collected_are_no_cache() {
        assert_eq!(tokens(&[301, 3, 32, 32], 150 * 3 * 32 * 32), None);
        assert_eq!(tokens(&[100, 3, 32, 32], 50 * 3 * 32 * 32), None);
        assert_eq!(tokens(&[301, 64], 150 * 64), None);
    }
}
