//! Ways of using memory that look like leaks and are not.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::hint::black_box;

use candle_core::Device;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::support::workload::{Model, Workload};

/// What a shape does in the iteration with this index.
pub(crate) type Step = Box<dyn FnMut(usize) + Send>;
/// A shape's name, and what makes one of that size.
pub(crate) type Shape = (&'static str, fn(Sizes) -> Step);

pub(crate) const SHAPES: [Shape; 12] = [
    ("warm-up", warm_up),
    ("single jump", single_jump),
    ("cache of shapes", cache_of_shapes),
    ("replay buffer", replay_buffer),
    ("LRU", lru),
    ("prefetch queue", prefetch_queue),
    ("cleared each epoch", cleared_each_epoch),
    ("cache per request", cache_per_request),
    ("ever rarer highs", ever_rarer_highs),
    ("fragmentation", fragmentation),
    ("list of losses", list_of_losses),
    ("candle MLP", candle_mlp),
];

/// Those that only the generated loops have.
pub(crate) const MORE_SHAPES: [Shape; 4] = [
    ("random eviction", random_eviction),
    ("longest so far", longest_so_far),
    ("wandering queue", wandering_queue),
    ("requests in flight", requests_in_flight),
];

/// The seeded dimensions of a shape.
pub(crate) struct Sizes {
    rng: SmallRng,
    /// The length of the run.
    iterations: usize,
    /// How many iterations it takes to fill or to come round: at most a fifth of the run.
    period: usize,
    /// The least and the most bytes in a block.
    bytes: std::ops::RangeInclusive<usize>,
}

impl Sizes {
    pub(crate) fn new(seed: u64, iterations: usize) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let most = 2f64.powf(rng.random_range(8.0..18.0)) as usize;
        let least = if rng.random() { most } else { most / 4 };
        Self { period: rng.random_range(2..=iterations / 5), bytes: least..=most, iterations, rng }
    }

    fn block(&mut self) -> Vec<u8> {
        black_box(vec![1; self.rng.random_range(self.bytes.clone())])
    }
}

fn warm_up(mut sizes: Sizes) -> Step {
    let mut state = Vec::new();
    Box::new(move |iteration| state.extend((iteration < sizes.period).then(|| sizes.block())))
}

fn single_jump(mut sizes: Sizes) -> Step {
    let (at, mut state) = (sizes.rng.random_range(0..sizes.iterations), Vec::new());
    Box::new(move |iteration| state.extend((iteration == at).then(|| sizes.block().repeat(64))))
}

fn cache_of_shapes(mut sizes: Sizes) -> Step {
    let mut cache = HashMap::new();
    Box::new(move |_| {
        let shape = sizes.rng.random_range(0..=sizes.period / 3);
        cache.entry(shape).or_insert_with(|| sizes.block());
    })
}

fn replay_buffer(mut sizes: Sizes) -> Step {
    let mut buffer = VecDeque::new();
    Box::new(move |_| {
        buffer.push_front(sizes.block());
        buffer.truncate(sizes.period);
    })
}

fn lru(mut sizes: Sizes) -> Step {
    let mut entries = VecDeque::<(usize, Vec<u8>)>::new();
    Box::new(move |_| {
        let key = sizes.rng.random_range(0..sizes.period * 3);
        let hit = entries.iter().position(|entry| entry.0 == key).and_then(|at| entries.remove(at));
        entries.push_front(hit.unwrap_or_else(|| (key, sizes.block())));
        entries.truncate(sizes.period);
    })
}

fn prefetch_queue(mut sizes: Sizes) -> Step {
    let (queue, batches) = std::sync::mpsc::sync_channel(sizes.period.min(32));
    std::thread::spawn(move || while queue.send(sizes.block()).is_ok() {});
    Box::new(move |_| drop(batches.recv()))
}

fn cleared_each_epoch(mut sizes: Sizes) -> Step {
    let mut outputs = Vec::new();
    Box::new(move |_| {
        outputs.push(sizes.block());
        if outputs.len() == sizes.period {
            outputs.clear();
        }
    })
}

fn cache_per_request(mut sizes: Sizes) -> Step {
    let (mut cache, mut tokens_left) = (Vec::new(), 0);
    Box::new(move |_| {
        if tokens_left == 0 {
            (cache, tokens_left) = (Vec::new(), sizes.rng.random_range(1..=sizes.period.min(64)));
        }
        cache = [cache.as_slice(), &sizes.block()].concat();
        tokens_left -= 1;
    })
}

fn ever_rarer_highs(mut sizes: Sizes) -> Step {
    let mut scratch = Vec::new();
    Box::new(move |_| {
        let length = -sizes.rng.random_range(1e-9..1.0f64).ln() * *sizes.bytes.end() as f64;
        scratch.clear();
        scratch.resize(length as usize, 1u8);
        black_box(&scratch);
    })
}

fn fragmentation(mut sizes: Sizes) -> Step {
    let mut slots: Vec<_> = (0..sizes.period).map(|_| sizes.block()).collect();
    Box::new(move |_| {
        let temporaries: Vec<_> = (0..8).map(|_| sizes.block()).collect();
        let slot = sizes.rng.random_range(0..slots.len());
        slots[slot] = sizes.block();
        drop(temporaries);
    })
}

fn list_of_losses(mut sizes: Sizes) -> Step {
    let mut losses = Vec::<f32>::new();
    Box::new(move |_| losses.push(sizes.rng.random()))
}

fn candle_mlp(mut sizes: Sizes) -> Step {
    let model =
        Model::Mlp { rows: sizes.rng.random_range(4..48), width: sizes.rng.random_range(8..96) };
    let mut workload = Workload::new(model, false, &Device::Cpu).expect("the model is valid");
    Box::new(move |_| workload.step().expect("a step of a valid model succeeds"))
}

fn random_eviction(mut sizes: Sizes) -> Step {
    let mut entries = Vec::new();
    Box::new(move |_| {
        if entries.len() == sizes.period {
            entries.swap_remove(sizes.rng.random_range(0..sizes.period));
        }
        entries.push(sizes.block());
    })
}

fn longest_so_far(mut sizes: Sizes) -> Step {
    let mut longest = BinaryHeap::new();
    Box::new(move |_| {
        let block = sizes.block();
        longest.push(Reverse((block.len(), block)));
        if longest.len() > sizes.period {
            longest.pop();
        }
    })
}

fn wandering_queue(mut sizes: Sizes) -> Step {
    let (mut queue, mut length) = (VecDeque::new(), 8_usize);
    Box::new(move |_| {
        length = (length + sizes.rng.random_range(0..3)).saturating_sub(1).min(16);
        queue.pop_front();
        queue.resize_with(length, || sizes.block());
    })
}

fn requests_in_flight(mut sizes: Sizes) -> Step {
    let mut requests = HashMap::new();
    Box::new(move |now| {
        let ends = now + sizes.rng.random_range(1..=sizes.period);
        requests.insert(now, (ends, sizes.block()));
        requests.retain(|_, request| request.0 > now);
    })
}
