//! The training rows, sorted once by each feature, and the search for a split among them.

use std::ops::Range;

use linfa::Float;
use ndarray::{ArrayView1, ArrayView2};

use super::RegressionTreeError;

/// Gains that differ by less than this part of a node's error are equal. The same division of
/// rows is summed in another order for each feature, and rounding must not pick among them.
const TIE: f64 = 1e-12;

/// The rows of one node occupy the same range of every column.
pub(super) struct Rows<F> {
    columns: Vec<Vec<Cell<F>>>,
    /// The targets divided by `scale`, so that their squares neither overflow nor vanish.
    targets: Vec<f64>,
    scale: f64,
    weights: Vec<f64>,
    /// This and `right_cells` are scratch space for `divide`.
    goes_left: Vec<bool>,
    right_cells: Vec<Cell<F>>,
}

#[derive(Clone, Copy)]
struct Cell<F> {
    value: F,
    row: usize,
}

/// The total weight, mean and squared error of a node's targets.
pub(super) struct Moments {
    weight: f64,
    mean: f64,
    squared_error: f64,
}

/// The best way to divide a node.
#[derive(Clone, Copy)]
pub(super) struct Division<F> {
    pub(super) feature: usize,
    pub(super) threshold: F,
    /// The index at which the right child's range begins.
    pub(super) middle: usize,
    /// The squared error that it removes.
    pub(super) gain: f64,
}

impl<F: Float> Rows<F> {
    /// Checks a dataset and sorts it, leaving out rows of no weight.
    pub(super) fn new(
        records: ArrayView2<F>,
        targets: ArrayView1<F>,
        weights: Option<&[f32]>,
    ) -> Result<Self, RegressionTreeError> {
        let mut targets: Vec<f64> = targets.iter().copied().map(widen).collect();
        let weights = match weights {
            Some(weights) => weights.iter().copied().map(f64::from).collect(),
            None => vec![1.0; records.nrows()],
        };
        check(records, &targets, &weights)?;

        let rows = || (0..weights.len()).filter(|&row| weights[row] > 0.0);
        let largest = rows().map(|row| targets[row].abs()).fold(f64::MIN_POSITIVE, f64::max);
        let scale = power_of_two_below(largest);
        for target in &mut targets {
            *target /= scale;
        }

        let sorted = |column: ArrayView1<F>| {
            let mut cells: Vec<_> = rows().map(|row| Cell { value: column[row], row }).collect();
            cells.sort_by(|a, b| widen(a.value).total_cmp(&widen(b.value)));
            cells
        };
        let mut columns: Vec<_> = records.columns().into_iter().map(sorted).collect();
        if columns.is_empty() {
            // A constant column lists the rows and offers no split.
            columns.push(rows().map(|row| Cell { value: F::zero(), row }).collect());
        }
        let goes_left = vec![false; targets.len()];
        Ok(Self { columns, targets, scale, weights, goes_left, right_cells: Vec::new() })
    }

    /// The range of the root.
    pub(super) fn all(&self) -> Range<usize> {
        0..self.columns[0].len()
    }

    pub(super) fn moments(&self, range: Range<usize>) -> Moments {
        // Welford's method: equal targets give exactly their value, and exactly no error.
        let mut moments = Moments { weight: 0.0, mean: 0.0, squared_error: 0.0 };
        for cell in &self.columns[0][range] {
            let (target, weight) = (self.targets[cell.row], self.weights[cell.row]);
            let deviation = target - moments.mean;
            let share = weight / (moments.weight + weight);
            moments.squared_error += moments.weight * share * deviation * deviation;
            moments.mean += deviation * share;
            moments.weight += weight;
        }
        moments
    }

    /// The mean target, in the dataset's own units.
    pub(super) fn value(&self, moments: &Moments) -> F {
        F::from_f64(moments.mean * self.scale).unwrap_or_else(F::nan)
    }

    /// The division of `range` that removes most error. One that removes none is still returned,
    /// since the next division may then gain, as with exclusive or.
    pub(super) fn best_division(
        &self,
        range: Range<usize>,
        moments: &Moments,
        min_leaf: usize,
    ) -> Option<Division<F>> {
        if moments.squared_error == 0.0 || range.len() / 2 < min_leaf {
            return None;
        }
        let margin = TIE * moments.squared_error;
        let mut best = None;
        let mut to_beat = f64::NEG_INFINITY;
        for (feature, column) in self.columns.iter().enumerate() {
            let candidates = &column[range.start..=range.end - min_leaf];
            let (mut left_weight, mut left_deviation) = (0.0, 0.0);
            for (left_rows, pair) in (1..).zip(candidates.windows(2)) {
                let (last, next) = (pair[0], pair[1]);
                left_weight += self.weights[last.row];
                left_deviation += self.weights[last.row] * (self.targets[last.row] - moments.mean);
                let right_weight = moments.weight - left_weight;
                if left_rows < min_leaf || last.value == next.value || right_weight <= 0.0 {
                    continue;
                }
                let gain = left_deviation.powi(2) * moments.weight / (left_weight * right_weight);
                if gain > to_beat {
                    to_beat = gain + margin;
                    best = Some(Division {
                        feature,
                        threshold: between(last.value, next.value),
                        middle: range.start + left_rows,
                        gain: if gain > margin { gain } else { 0.0 },
                    });
                }
            }
        }
        best
    }

    /// Moves the left child's rows to the front of `range` in every column, keeping them sorted.
    pub(super) fn divide(&mut self, range: Range<usize>, division: &Division<F>) {
        for cell in &self.columns[division.feature][range.clone()] {
            self.goes_left[cell.row] = cell.value <= division.threshold;
        }
        for column in &mut self.columns {
            let mut next_left = range.start;
            self.right_cells.clear();
            for index in range.clone() {
                let cell = column[index];
                if self.goes_left[cell.row] {
                    column[next_left] = cell;
                    next_left += 1;
                } else {
                    self.right_cells.push(cell);
                }
            }
            column[next_left..range.end].copy_from_slice(&self.right_cells);
        }
    }
}

fn check<F: Float>(
    records: ArrayView2<F>,
    targets: &[f64],
    weights: &[f64],
) -> Result<(), RegressionTreeError> {
    let rows = records.nrows();
    for (of, found) in [("target", targets.len()), ("weight", weights.len())] {
        if found != rows {
            return Err(RegressionTreeError::Length { of, rows, found });
        }
    }
    if let Some(((row, feature), &value)) = records.indexed_iter().find(|(_, x)| !x.is_finite()) {
        return Err(RegressionTreeError::Feature { row, feature, value: widen(value) });
    }
    if let Some(row) = targets.iter().position(|target| !target.is_finite()) {
        return Err(RegressionTreeError::Target { row, value: targets[row] });
    }
    if let Some(row) = weights.iter().position(|weight| !(0.0..f64::INFINITY).contains(weight)) {
        return Err(RegressionTreeError::Weight { row, value: weights[row] });
    }
    if weights.iter().all(|&weight| weight == 0.0) {
        return Err(RegressionTreeError::NoRows);
    }
    Ok(())
}

fn widen<F: Float>(value: F) -> f64 {
    value.to_f64().unwrap_or(f64::NAN)
}

/// Rounds `value` down to a power of two, by which targets can be divided without rounding.
fn power_of_two_below(value: f64) -> f64 {
    let exponent_bits = f64::INFINITY.to_bits();
    f64::from_bits(value.to_bits() & exponent_bits)
}

/// A value that is at least `low` and under `high`, even when no float lies between them.
fn between<F: Float>(low: F, high: F) -> F {
    let two = F::one() + F::one();
    let middle = low / two + high / two;
    if (low..high).contains(&middle) { middle } else { low }
}
