//! Fits a line and a parabola to some points.

pub(super) struct Polynomial {
    pub(super) terms: [f64; 3],
    /// The share of the variance that it leaves.
    pub(super) unexplained: f64,
}

/// The best line and the best parabola, by way of orthogonal terms.
pub(super) fn least_squares(points: &[(f64, f64)]) -> (Polynomial, Polynomial) {
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        points.iter().map(|p| of(p.0, p.1)).sum::<f64>() / points.len() as f64
    };
    let (middle, level) = (mean(&|x, _| x), mean(&|_, y| y));
    let (spread, variance) =
        (mean(&|x, _| (x - middle).powi(2)), mean(&|_, y| (y - level).powi(2)));
    let skew = mean(&|x, _| (x - middle).powi(3)) / spread;
    let bend = |x: f64| (x - middle).powi(2) - skew * (x - middle) - spread;
    let slope = mean(&|x, y| (x - middle) * y) / spread;
    let square = mean(&|x, y| bend(x) * y) / mean(&|x, _| bend(x).powi(2));
    let with = |square: f64| {
        let linear = slope - square * (2.0 * middle + skew);
        let constant = level - slope * middle + square * bend(0.0);
        let error = mean(&|x, y| (y - constant - linear * x - square * x * x).powi(2));
        Polynomial { terms: [constant, linear, square], unexplained: error / variance }
    };
    (with(0.0), with(square))
}
