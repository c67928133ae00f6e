//! Builds a loop from a seed, runs it, and sets the report against what is true by construction.

use std::collections::VecDeque;
use std::fmt::Write;
use std::hint::black_box;
use std::sync::Arc;

use leakfinder::{Confidence, Leak, LeakFinder, Report, checkpoint};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use super::holders::{self, HOLDERS, Holder, Item};
use crate::support::shapes::{MORE_SHAPES, SHAPES, Sizes, Step};

const STEPS: [&str; 4] = ["load", "forward", "update", "log"];

/// What was planted, and what the finder made of it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) description: String,
    /// The bytes per iteration, if the loop leaks.
    pub(crate) planted: Option<u64>,
    pub(crate) verdict: String,
    pub(crate) could_hide: Option<u64>,
    /// For each leak reported, largest first: whether it has the line, and high confidence.
    pub(crate) answers: Vec<(bool, bool)>,
}

/// In which iterations an item is made.
#[derive(Clone, Copy, Debug)]
enum Rarity {
    Always,
    Every(usize),
    OneIn(usize),
    /// In the first five iterations of each period of this length.
    Bursts(usize),
}

impl Rarity {
    /// One that leaves at least four events, or ten on average, in `iterations`.
    fn pick(iterations: usize, rng: &mut SmallRng) -> Self {
        match rng.random_range(0..10) {
            0 | 1 => Self::Every(rng.random_range(2..=iterations / 5)),
            2 | 3 => Self::OneIn(rng.random_range(2..=iterations / 10)),
            4 => Self::Bursts(rng.random_range(10..=iterations / 5)),
            _ => Self::Always,
        }
    }

    fn occurs(self, iteration: usize, rng: &mut SmallRng) -> bool {
        match self {
            Self::Always => true,
            Self::Every(gap) => iteration % gap == gap - 1,
            Self::OneIn(gap) => rng.random_range(0..gap) == 0,
            Self::Bursts(gap) => iteration % gap < 5,
        }
    }

    fn gap(self) -> usize {
        match self {
            Self::Always => 1,
            Self::Every(gap) | Self::OneIn(gap) => gap,
            Self::Bursts(gap) => gap / 5,
        }
    }
}

/// A bounded collection that has the same items as the holder.
#[derive(Clone, Copy, Debug)]
enum Sharer {
    None,
    Window(usize),
    Table(usize),
}

/// The items' way from their making to their holder, or to their end.
#[derive(Debug)]
struct Route {
    onset: usize,
    rarity: Rarity,
    bytes: std::ops::RangeInclusive<usize>,
    parts: usize,
    /// For how long each of the collections on the way has an item.
    delays: Vec<usize>,
    sharer: Sharer,
    made_in: usize,
    kept_in: usize,
}

impl Route {
    fn pick(iterations: usize, rng: &mut SmallRng) -> Self {
        let onset = if rng.random_ratio(1, 4) { rng.random_range(0..iterations / 2) } else { 0 };
        let rarity = Rarity::pick((iterations - onset) * 3 / 4, rng);
        let mean = (2f64.powf(rng.random_range(11.5..15.5)) as usize * rarity.gap()).min(600_000);
        let hand_overs = *[0, 0, 0, 1, 2].choose(rng).unwrap_or(&0);
        let made_in = rng.random_range(0..STEPS.len());
        // One that is still filling at the end would be a leak for all that anyone can tell.
        let room = rng.random_range(1..=((iterations - onset) / 5 / rarity.gap()).clamp(1, 40));
        Self {
            onset,
            rarity,
            bytes: if rng.random() { mean..=mean } else { mean / 2..=mean * 3 / 2 },
            parts: rng.random_range(1..=4),
            delays: (0..hand_overs).map(|_| rng.random_range(1..=iterations / 16)).collect(),
            sharer: [Sharer::Window(room), Sharer::Table(room)]
                .get(rng.random_range(0..8))
                .map_or(Sharer::None, |&sharer| sharer),
            made_in,
            kept_in: rng.random_range(made_in..STEPS.len()),
        }
    }

    fn make(&self, iteration: usize, rng: &mut SmallRng) -> Option<Item> {
        (iteration >= self.onset && self.rarity.occurs(iteration, rng)).then(|| {
            let part = rng.random_range(self.bytes.clone()) / self.parts;
            black_box(Arc::new((0..self.parts).map(|_| vec![1; part]).collect()))
        })
    }
}

/// Three seeds in five make a loop that leaks.
pub(crate) fn run(seed: u64) -> (Outcome, Report) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let iterations = rng.random_range(300..=1_200);
    let route = Route::pick(iterations, &mut rng);
    let mut description = format!("{iterations} iterations; {route:?}");
    let mut holder: Option<Holder> = (seed % 5 < 3).then(|| {
        let (name, make) = HOLDERS[rng.random_range(0..HOLDERS.len())];
        _ = write!(description, "; kept by {name}");
        make()
    });
    let shapes: Vec<_> = SHAPES.iter().chain(&MORE_SHAPES).collect();
    let neighbour = |_| {
        let (name, make) = shapes[rng.random_range(0..shapes.len())];
        let step = *[route.made_in, route.kept_in, 0, 2].choose(&mut rng).unwrap_or(&0);
        _ = write!(description, "; {name} in {step}");
        (step, make(Sizes::new(rng.random(), iterations)))
    };
    let mut neighbours: Vec<(usize, Step)> = (0..seed / 5 % 4).map(neighbour).collect();
    let mut stations = vec![VecDeque::<(usize, Item)>::new(); route.delays.len()];
    let (mut shared, mut kept) = (VecDeque::new(), 0);

    let finder = LeakFinder::new();
    for iteration in finder.watch(0..iterations) {
        let mut item = None;
        for (index, step) in STEPS.iter().enumerate() {
            neighbours.iter_mut().filter(|n| n.0 == index).for_each(|n| n.1(iteration));
            if index == route.made_in {
                item = route.make(iteration, &mut rng);
                item.iter().for_each(|item| share(route.sharer, &mut shared, item, &mut rng));
                for (station, delay) in stations.iter_mut().zip(&route.delays) {
                    station.extend(item.take().map(|item| (iteration + delay, item)));
                    let is_due = station.front().is_some_and(|front| front.0 <= iteration);
                    item = is_due.then(|| station.pop_front()).flatten().map(|front| front.1);
                }
            }
            if let Some(((_, keep), item)) =
                holder.as_mut().zip(item.take_if(|_| index == route.kept_in))
            {
                kept += holders::bytes(&item);
                keep(rng.random(), item);
            }
            checkpoint!(step);
        }
    }
    let report = finder.finish();

    let line = holder.as_ref().map(|holder| holder.0);
    let answer = |leak: &Leak| {
        let at = leak.kept_at.as_ref().filter(|at| at.file.ends_with(holders::FILE));
        // A reserved holder is made on the line before its store, which allocates nothing.
        let is_right = at.is_some_and(|at| Some(at.line + u32::from(leak.reserved)) == line);
        (is_right, leak.confidence == Confidence::High)
    };
    let outcome = Outcome {
        description,
        planted: line.map(|_| (kept / (iterations - route.onset)) as u64),
        verdict: report.verdict().to_string(),
        could_hide: report.findings().could_hide,
        answers: report.leaks().iter().map(answer).collect(),
    };
    (outcome, report)
}

fn share(sharer: Sharer, shared: &mut VecDeque<Item>, item: &Item, rng: &mut SmallRng) {
    let room = match sharer {
        Sharer::None => return,
        Sharer::Window(room) | Sharer::Table(room) => room,
    };
    if shared.len() == room {
        shared.remove(if matches!(sharer, Sharer::Table(_)) {
            rng.random_range(0..room)
        } else {
            0
        });
    }
    shared.push_back(Arc::clone(item));
}
