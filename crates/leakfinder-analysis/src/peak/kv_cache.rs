//! Finds the KV cache among the tensors of a peak, where there is no growth to tell it by.

use leakfinder_recording::{Memory, Recording};

use super::lines::PeakLine;
use crate::kv_cache::{Half, KvCache, tokens_that_fit};

/// What candle-nn's caches hold, or what two lines `cat` alike. The lines come largest first.
pub(super) fn among(recording: &Recording, memory: Memory, lines: &[PeakLine]) -> Option<KvCache> {
    let halves: Vec<_> = lines
        .iter()
        .filter(|line| is_in_a_cache(line) || is_joined_and_kept(line))
        .filter_map(|line| Some((line, Half::of(line.tensors.as_ref()?, 0)?)))
        .collect();
    let (first_line, first) = halves.first()?;
    let alike: Vec<_> = halves.iter().filter(|(_, half)| half.matches(first)).collect();
    let bytes = alike.iter().map(|(line, _)| line.bytes).fold(0, u64::saturating_add);
    let (tokens, bytes_per_token) = (first.tokens, bytes / first.tokens);
    let has_cat = alike.iter().any(|(line, _)| line.op.as_deref() == Some("cat"));
    ((alike.len() > 1 && has_cat) || is_in_a_cache(first_line)).then(|| KvCache {
        bytes_per_token,
        tokens,
        // The cache may be gone by now or not, but it did fit.
        tokens_that_fit: tokens_that_fit(recording, memory, 0, bytes_per_token)
            .map(|most| most.max(tokens)),
        is_one_generation: false,
    })
}

fn is_in_a_cache(line: &PeakLine) -> bool {
    let mut calls = line.inside.iter().filter_map(|call| call.at.as_ref());
    calls.any(|at| at.file.ends_with("kv_cache.rs"))
}

/// A result that several layers hold at once is kept, and no temporary.
fn is_joined_and_kept(line: &PeakLine) -> bool {
    matches!(line.op.as_deref(), Some("cat" | "contiguous")) && line.results() > 1
}
