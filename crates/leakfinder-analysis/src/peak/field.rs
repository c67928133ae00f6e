//! Fits what an iteration needs against one of the user's fields.

use leakfinder_recording::{Arrange, Memory, Recording, Sample};
use serde::Serialize;

use super::polynomial::{Polynomial, least_squares};
use crate::levels::Levels;

const FEWEST_VALUES: usize = 3;
/// A peak is the highest of several moments, each with a law of its own. Of this many values or more
/// only the upper half is fitted, since its law is the one that goes on.
const MANY_VALUES: usize = 8;
/// The share of the variance that a fit must explain.
const GOOD_FIT: f64 = 0.99;
/// A square is fitted if it leaves no more than this share of a line's error.
const CURVED: f64 = 0.25;
/// The need must vary by this share of itself.
const NOTABLE: f64 = 0.1;
/// Only this share of the room is counted on, since no allocator wastes nothing.
pub(super) const USABLE: f64 = 0.9;

/// A backward pass holds about a gradient for each activation at most.
const WITH_GRADIENTS: f64 = 2.0;

/// An iteration needs `constant + linear·x + square·x²` bytes beyond what it begins with.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FieldFit {
    /// The name of the field `x`.
    pub field: String,
    /// The bytes that do not depend on it.
    pub constant: f64,
    /// The bytes for each unit of it.
    pub linear: f64,
    /// The bytes for each unit of its square; 0 if a line fits.
    pub square: f64,
    /// The least and the greatest value that was seen.
    pub seen: [f64; 2],
    /// The largest value that fits under the limit, if that is known.
    pub largest: Option<f64>,
    /// True if `largest` is only an upper bound, since a part of the iteration was not seen at its worst.
    pub is_upper_bound: bool,
}

impl FieldFit {
    /// The largest value whose need stays within `room` bytes.
    pub(super) fn largest_within(&self, room: f64, is_training: bool) -> f64 {
        let &Self { constant, linear, square, seen: [_, most], .. } = self;
        // Small batches peak late in training, among the weights' gradients, and large ones earlier,
        // among those of the activations. That law is steeper, and has been no higher so far.
        let varying = linear * most + square * most * most;
        let fastest = if square > 0.0 { square * most * most } else { varying };
        let steeper =
            if is_training { (1.0 + constant.max(0.0) / fastest).min(WITH_GRADIENTS) } else { 1.0 };
        let free = (varying + (room - constant - varying) / steeper).max(0.0);
        if free == 0.0 {
            return 0.0;
        }
        2.0 * free / (linear + (linear * linear + 4.0 * square * free).sqrt())
    }
}

pub(super) fn best_fit(
    recording: &Recording,
    memory: Memory,
    room: Option<f64>,
    is_training: bool,
) -> Option<FieldFit> {
    let ledger = Levels::of_ledger(recording, |other| other == memory);
    let need = |pair: &[Sample]| {
        let flows = pair[1].flows.iter().filter(|flow| flow.memory == memory);
        let peak = flows.filter_map(|flow| flow.peak).max().filter(|_| pair[1].count == 1)?;
        Some(peak as f64 - ledger.at(&pair[0])?.last as f64)
    };
    let needs: Vec<_> =
        recording.samples.windows(2).filter_map(|pair| Some((&pair[1], need(pair)?))).collect();

    let fits = recording.fields.iter().enumerate().filter_map(|(index, name)| {
        let points =
            needs.iter().filter_map(|(sample, need)| Some(((*sample.fields.get(index)?)?, *need)));
        fit(name, points.collect(), room, is_training)
    });
    fits.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(fit, _)| fit)
}

/// The fit, and the share of the variance that it explains.
fn fit(
    name: &str,
    mut points: Vec<(f64, f64)>,
    room: Option<f64>,
    is_training: bool,
) -> Option<(FieldFit, f64)> {
    points.arrange_by(|a, b| a.0.total_cmp(&b.0));
    let mut values: Vec<_> = points.iter().map(|point| point.0).collect();
    values.dedup();
    let seen = [*values.first().filter(|&&least| least >= 0.0)?, *values.last()?];
    let (least, most) = points.iter().fold((f64::MAX, 0.0), |(a, b), p| (p.1.min(a), p.1.max(b)));
    if values.len() < FEWEST_VALUES || most - least <= NOTABLE * most {
        return None;
    }
    let upper = &values[if values.len() >= MANY_VALUES { values.len() / 2 } else { 0 }..];
    points.retain(|point| point.0 >= upper[0]);
    let (line, curve) = least_squares(&points);
    let is_curved = upper.len() > FEWEST_VALUES
        && curve.terms[2] > 0.0
        && curve.unexplained < CURVED * line.unexplained
        && line.unexplained > f64::EPSILON.sqrt();
    let Polynomial { terms: [constant, linear, square], unexplained } =
        if is_curved { curve } else { line };
    let is_whole = values.iter().all(|value| value.fract() == 0.0);
    let mut fit = FieldFit {
        field: name.to_owned(),
        constant,
        linear,
        square,
        seen,
        largest: None,
        is_upper_bound: false,
    };
    fit.largest = room.map(|room| {
        let largest = fit.largest_within(USABLE * room, is_training);
        // What has run does fit.
        if is_whole { largest.floor() } else { largest }.max(seen[1])
    });
    let is_good = unexplained <= 1.0 - GOOD_FIT && linear + 2.0 * square * upper[0] > 0.0;
    is_good.then_some((fit, 1.0 - unexplained))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit_of(need: impl Fn(f64) -> f64) -> Option<FieldFit> {
        let points = (1..=20).map(|x| f64::from(8 * x)).map(|x| (x, need(x)));
        fit("len", points.collect(), Some(1e9 / USABLE + 1.0), false).map(|(fit, _)| fit)
    }

    #[test]
    fn a_line_and_a_parabola_are_followed_to_the_limit() {
        let line = fit_of(|x| 2e8 + 1e6 * x).unwrap();
        assert_eq!((line.square, line.largest, line.seen), (0.0, Some(800.0), [8.0, 160.0]));
        assert_eq!(fit_of(|x| 5e5 * x + 500.0 * x * x).unwrap().largest, Some(1000.0));
    }

    #[test]
    fn unevenly_spaced_values_give_the_same_parabola() {
        let points = [1.0, 2.0, 4.0, 8.0, 32.0].map(|x| (x, 7.0 + 5.0 * x + 3.0 * x * x));
        assert_eq!(
            least_squares(&points).1.terms.map(|term| (1e6 * term).round()),
            [7e6, 5e6, 3e6]
        );
    }

    #[test]
    fn only_the_law_of_the_larger_values_goes_on() {
        assert_eq!(fit_of(|x| f64::max(5e7, 1e6 * x)).unwrap().largest, Some(1000.0));
    }

    #[test]
    fn in_training_a_steeper_law_may_lie_just_under_the_one_that_was_seen() {
        let points = || (1..=10).map(f64::from).map(|x| (x, 5e6 + 1e6 * x)).collect();
        let largest =
            |is_training| fit("rows", points(), Some(3e8 / USABLE + 1.0), is_training)?.0.largest;
        assert_eq!([largest(false), largest(true)], [Some(295.0), Some(200.0)]);
    }

    #[test]
    fn a_need_that_is_flat_or_falls_or_is_scattered_has_no_fit() {
        assert_eq!(fit_of(|x| 1e8 + x), None);
        assert_eq!(fit_of(|x| 1e9 - 5e6 * x), None);
        assert_eq!(fit_of(|x| 1e6 * (x * 7919.0 % 101.0)), None);
    }
}
