//! Tensors, as they stand in a sentence or a cell.

use leakfinder_recording::Tensors;

use crate::text::shortened;
use crate::units::{bytes, count, counted, roughly};

/// One entry for each shape. Tensors with a graph and without are listed apart, but would read alike.
pub(super) fn by_shape(tensors: &[Tensors]) -> Vec<Tensors> {
    let mut merged = Vec::<Tensors>::new();
    for next in tensors {
        match merged.iter_mut().find(|known| known.is_like(next)) {
            Some(known) => known.absorb(next),
            None => merged.push(next.clone()),
        }
    }
    merged
}

/// The first `most` shapes: "30 × f32[32, 256], f32[10], …".
pub(crate) fn shapes(tensors: &[Tensors], most: usize) -> String {
    let merged = by_shape(tensors);
    let shown: Vec<_> =
        merged.iter().take(most).map(|tensors| shortened(&tensors.to_string())).collect();
    shown.join(", ") + if merged.len() > most { ", …" } else { "" }
}

/// "45.0 KiB per token, for 410 tokens; at most 52,000 fit under the limit".
pub(crate) fn kv_figures(
    bytes_per_token: u64,
    tokens: u64,
    tokens_that_fit: Option<u64>,
) -> String {
    let fit = tokens_that_fit
        .map(|most| format!("; at most {} fit under the limit", count(roughly(most))));
    format!(
        "{} per token, for {}{}",
        bytes(bytes_per_token),
        counted(tokens, "token"),
        fit.unwrap_or_default()
    )
}
