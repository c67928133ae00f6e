//! Endless, seeded streams of batches that a small model can learn.

use candle_core::{Device, Result, Tensor};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::Batching;

/// The side of a row of [`Clusters`], seen as a square image.
pub const IMAGE_SIDE: usize = 8;
/// The values in a row of [`Clusters`].
pub const FEATURES: usize = IMAGE_SIDE * IMAGE_SIDE;
/// The classes of [`Clusters`].
pub const CLASSES: usize = 10;
/// The distinct tokens of [`Text`].
pub const VOCABULARY: usize = 32;

/// Inputs and their targets.
pub type Batch = (Tensor, Tensor);

/// Noisy points around a centre per class: `(rows, FEATURES)` floats and `(rows,)` labels.
#[derive(Clone, Debug)]
pub struct Clusters {
    centres: Vec<[f32; FEATURES]>,
    batching: Batching,
    index: usize,
    rng: SmallRng,
    device: Device,
}

impl Clusters {
    /// The stream that `seed` gives.
    pub fn new(seed: u64, batching: Batching, device: &Device) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let centres =
            (0..CLASSES).map(|_| std::array::from_fn(|_| rng.random_range(-0.5..0.5))).collect();
        Self { centres, batching, index: 0, rng, device: device.clone() }
    }

    /// A batch of exactly `rows` rows, whatever the pattern.
    pub fn batch(&mut self, rows: usize) -> Result<Batch> {
        let labels: Vec<u32> =
            (0..rows).map(|_| self.rng.random_range(0..CLASSES as u32)).collect();
        let mut points = Vec::with_capacity(rows * FEATURES);
        for &label in &labels {
            let centre = &self.centres[label as usize];
            points.extend(centre.iter().map(|value| value + 2.0 * self.rng.random::<f32>() - 1.0));
        }
        let points = Tensor::from_vec(points, (rows, FEATURES), &self.device)?;
        Ok((points, Tensor::from_vec(labels, rows, &self.device)?))
    }
}

impl Iterator for Clusters {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = self.batching.rows(self.index, &mut self.rng);
        self.index += 1;
        Some(self.batch(rows))
    }
}

/// Text in which a token usually decides the next: `(rows, length)` tokens, and those that follow.
#[derive(Clone, Debug)]
pub struct Text {
    successors: [u32; VOCABULARY],
    length: usize,
    batching: Batching,
    index: usize,
    rng: SmallRng,
    device: Device,
}

impl Text {
    /// The stream that `seed` gives, in sequences of `length` tokens.
    pub fn new(seed: u64, batching: Batching, length: usize, device: &Device) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let successors = std::array::from_fn(|_| rng.random_range(0..VOCABULARY as u32));
        Self { successors, length, batching, index: 0, rng, device: device.clone() }
    }

    /// A batch of exactly this shape, whatever the pattern.
    pub fn batch(&mut self, rows: usize, length: usize) -> Result<Batch> {
        let mut inputs = Vec::with_capacity(rows * length);
        let mut targets = Vec::with_capacity(rows * length);
        for _ in 0..rows {
            let mut token = self.any_token();
            for _ in 0..length {
                inputs.push(token);
                let follows_rule = self.rng.random_bool(0.9);
                token =
                    if follows_rule { self.successors[token as usize] } else { self.any_token() };
                targets.push(token);
            }
        }
        let inputs = Tensor::from_vec(inputs, (rows, length), &self.device)?;
        Ok((inputs, Tensor::from_vec(targets, (rows, length), &self.device)?))
    }

    fn any_token(&mut self) -> u32 {
        self.rng.random_range(0..VOCABULARY as u32)
    }
}

impl Iterator for Text {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = self.batching.rows(self.index, &mut self.rng);
        self.index += 1;
        Some(self.batch(rows, self.length))
    }
}
