//! Works out from one iteration's shapes how its need grows with one of the user's fields.
//!
//! With `len` at 256, a tensor `[8, 6, 256, 256]` grows with the square of `len`, and `[2048, 384]` in
//! proportion to it. A tensor that has the shape of a weight, as a gradient does, stays as it is.

use leakfinder_recording::{Part, Peak, PeakShare, Recording};

use super::field::{FieldFit, USABLE};
use super::levers::has_died;

/// A failed request adds to the peak's tensors if this share of the peak was still live.
const STILL_LIVE: f64 = 0.9;

/// The shapes of the tensors that were there before the loop.
struct Weights {
    shapes: Vec<Vec<u64>>,
}

impl Weights {
    fn of(peak: &Peak) -> Self {
        let before = peak.shares.iter().filter(|share| share.part == Part::BeforeLoop);
        Self {
            shapes: before
                .filter_map(|share| Some(essence(&share.tensors.as_ref()?.shape)))
                .collect(),
        }
    }

    fn have_dimension(&self, length: u64) -> bool {
        self.shapes.iter().any(|shape| shape.contains(&length))
    }
}

/// A shape without its order and its dimensions of 1, which views change.
fn essence(shape: &[u64]) -> Vec<u64> {
    let mut essence: Vec<_> = shape.iter().copied().filter(|&length| length > 1).collect();
    essence.sort_unstable();
    essence
}

/// With which power of a field a tensor of `shape` grows, where the field has `value`.
fn power(shape: &[u64], value: u64, weights: &Weights) -> usize {
    let is_square = match *shape {
        // The scores of attention, or an image that may have been scaled down.
        [rows, _, a, b] => {
            a == b
                && a > 1
                && (a == value || (value.is_multiple_of(a) && !rows.is_multiple_of(value)))
        }
        [.., a, b] => a == value && b == value && !weights.have_dimension(value),
        _ => false,
    };
    match shape {
        _ if is_square => 2,
        [_, _] | [_] if weights.shapes.contains(&essence(shape)) && shape[0] != value => 0,
        _ => 1,
    }
}

/// The fit for the first field that shows in a good part of the peak's own tensors.
/// `room` is what an iteration may add.
pub(super) fn best_fit(
    recording: &Recording,
    peak: &Peak,
    room: Option<f64>,
    is_training: bool,
) -> Option<FieldFit> {
    let weights = Weights::of(peak);
    let is_own = |share: &&PeakShare| !matches!(share.part, Part::BeforeLoop | Part::Earlier);
    let own: Vec<_> = peak.shares.iter().filter(is_own).collect();
    let added: f64 = own.iter().map(|share| share.bytes as f64).sum();
    let bytes_where = |is_wanted: &dyn Fn(&[u64]) -> bool| -> f64 {
        let wanted =
            own.iter().filter(|share| share.tensors.as_ref().is_some_and(|t| is_wanted(&t.shape)));
        wanted.map(|share| share.bytes as f64).sum()
    };

    // A field that is no size, such as a loss, shows in no shape. Nor can a 1 be told from any other.
    let sizes = peak.fields.iter().filter(|(_, value)| *value > 1.0 && value.fract() == 0.0);
    let shows = |&(_, value): &(&String, u64)| {
        let is_square = |shape: &[u64]| power(shape, value, &weights) == 2;
        let is_a_factor = |shape: &[u64]| shape.iter().any(|length| length.is_multiple_of(value));
        // Any small number divides most shapes, so some tensor has to have the value itself.
        bytes_where(&|shape| shape.contains(&value) || is_square(shape)) > 0.0
            && bytes_where(&|shape| is_a_factor(shape) || is_square(shape)) >= added / 4.0
    };
    let (name, value) = sizes.map(|(name, value)| (name, *value as u64)).find(shows)?;

    let mut terms = [0.0; 3];
    for share in &own {
        let power =
            share.tensors.as_ref().map_or(1, |tensors| power(&tensors.shape, value, &weights));
        terms[power] += share.bytes as f64;
    }
    let failure = recording.evidence.out_of_memory.as_ref().filter(|_| has_died(recording, peak));
    let mut room = room.map(|room| USABLE * room);
    if let Some(failure) = failure {
        let live: f64 = failure.live.iter().map(|step| step.bytes as f64).sum();
        room = failure.left.map(|left| (live + left as f64 - (peak.bytes as f64 - added)).max(0.0));
        if live < STILL_LIVE * peak.bytes as f64 {
            terms = [0.0; 3];
        }
        // The request has no shape yet. The higher power gives the higher bound.
        let may_be_square =
            value.checked_pow(2).is_some_and(|square| failure.requested.is_multiple_of(square));
        terms[if may_be_square { 2 } else { 1 }] += failure.requested as f64;
    }

    // Every moment of an iteration grows alike with its rows. With a length, attention may overtake the rest.
    let is_rows = bytes_where(&|shape| shape.len() > 2 && shape[0] == value) > 0.0
        || bytes_where(&|shape| shape.len() > 2) == 0.0;
    let x = value as f64;
    let mut fit = FieldFit {
        field: name.clone(),
        constant: terms[0],
        linear: terms[1] / x,
        square: terms[2] / (x * x),
        seen: [x, x],
        largest: None,
        is_upper_bound: failure.is_some() || (!is_rows && terms[2] == 0.0),
    };
    fit.largest = room.map(|room| match failure {
        Some(_) => fit.largest_within(room, false).floor().min(x - 1.0),
        None => fit.largest_within(room, is_training).floor().max(x),
    });
    (terms[1] + terms[2] > 0.0).then_some(fit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn power_beside_weights(shape: &[u64], value: u64) -> usize {
        power(shape, value, &Weights { shapes: vec![vec![64, 256], vec![64, 64]] })
    }

    #[test]
    fn scores_grow_with_the_square_of_the_length_and_in_proportion_to_the_rows() {
        assert_eq!(power_beside_weights(&[8, 6, 128, 128], 128), 2);
        assert_eq!(power_beside_weights(&[8, 6, 128, 128], 8), 1);
        assert_eq!(
            power_beside_weights(&[32, 16, 8, 8], 32),
            1,
            "an image whose side divides the rows"
        );
        assert_eq!(power_beside_weights(&[4, 16, 56, 56], 224), 2, "an image that was scaled down");
    }

    #[test]
    fn a_width_that_happens_to_equal_the_length_makes_no_square() {
        assert_eq!(power_beside_weights(&[8, 64, 64], 64), 1);
        assert_eq!(power_beside_weights(&[48, 100, 100], 100), 2);
    }

    #[test]
    fn a_gradient_of_a_weight_does_not_grow() {
        assert_eq!(power_beside_weights(&[256, 64], 32), 0);
        assert_eq!(power_beside_weights(&[32, 64], 32), 1);
    }
}
