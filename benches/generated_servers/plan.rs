//! What a seed says of a server: its traffic, its features and its fault.

use std::time::Duration;

use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;

use crate::holders::HOLDERS;
use crate::support::shapes::{MORE_SHAPES, SHAPES, Shape};

/// No server leaks more than this, so that a dozen can run at once.
const MOST_LEAKED: usize = 200 << 20;
/// How often the timer of a server fires.
pub(crate) const TIMER: Duration = Duration::from_millis(25);

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) requests: usize,
    pub(crate) per_second: f64,
    /// How many requests arrive together.
    pub(crate) burst: usize,
    /// After how many requests the traffic pauses, and for how long.
    pub(crate) pauses: Vec<(usize, Duration)>,
    /// One request in this many is followed by a stream that never ends, and holds a fixed amount.
    pub(crate) open_streams: Option<usize>,
    /// One request in this many is a stream that collects its output for a while, and then ends.
    pub(crate) long_streams: Option<usize>,
    /// One request in this many is dropped half-way.
    pub(crate) cancelled: Option<usize>,
    /// Whether each request spawns a task that ends soon after it.
    pub(crate) spawns: bool,
    /// Whether each request waits for a task that serves many at once.
    pub(crate) batches: bool,
    /// The names of the bounded structures that each request adds to.
    pub(crate) neighbours: Vec<&'static str>,
    pub(crate) fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Fault {
    pub(crate) place: Place,
    /// The name of one of the [`HOLDERS`].
    pub(crate) holder: &'static str,
    /// The size of each item that is kept.
    pub(crate) bytes: usize,
}

/// The code that keeps the items.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Handler,
    /// The handler of a request that is cancelled.
    Cancellation,
    Batcher,
    /// Each request spawns a task that has an item and never ends. There is no other holder.
    ParkedTask,
    /// One request that never ends, and gets a message from each of the others.
    EndlessStream,
    /// A task that needs no requests.
    Timer,
}

impl Plan {
    pub(crate) fn new(rng: &mut SmallRng) -> Self {
        let per_second = 10.0 * 5000_f64.powf(rng.random());
        let requests = ((per_second * rng.random_range(2.0..4.0)) as usize).clamp(150, 30_000);
        let mut plan = Self {
            requests,
            per_second,
            burst: if rng.random_bool(0.4) {
                rng.random_range(2..=requests.min(1280) / 20)
            } else {
                1
            },
            pauses: Vec::new(),
            open_streams: rng.random_bool(0.3).then(|| rng.random_range(10..200)),
            long_streams: rng.random_bool(0.3).then(|| rng.random_range(10..200)),
            cancelled: rng.random_bool(0.4).then(|| rng.random_range(3..10)),
            spawns: rng.random_bool(0.3),
            batches: rng.random_bool(0.3),
            neighbours: Vec::new(),
            fault: None,
        };
        for _ in 0..rng.random_range(0..=3) {
            let length = Duration::from_millis(rng.random_range(300..1500));
            // A quarter of the pauses come after the last request.
            plan.pauses.push((rng.random_range(1..requests * 4 / 3).min(requests), length));
        }
        // A model would not let a server answer thousands of requests in a second.
        let shapes: Vec<_> = shapes().filter(|shape| shape.0 != "candle MLP").collect();
        let count = rng.random_range(0..=2);
        plan.neighbours.extend(shapes.choose_multiple(rng, count).map(|shape| shape.0));
        if rng.random_bool(0.6) {
            plan.add_fault(rng);
        }
        plan
    }

    fn add_fault(&mut self, rng: &mut SmallRng) {
        use Place::{Batcher, Cancellation, EndlessStream, Handler, ParkedTask, Timer};
        let places = [Handler, Handler, Cancellation, Batcher, ParkedTask, EndlessStream, Timer];
        let place = places[rng.random_range(0..places.len())];
        let mut bytes = (4096.0 * 16_f64.powf(rng.random())) as usize;
        match place {
            // The leak is to be over the tolerance, though only some requests cause it.
            Cancellation => bytes *= *self.cancelled.get_or_insert(5) / 2,
            Batcher => self.batches = true,
            Timer => self.pauses.push((self.requests, Duration::from_millis(2500))),
            _ => {}
        }
        let mut holder = HOLDERS[rng.random_range(0..HOLDERS.len())].0;
        // Copying all that has leaked for each request would take minutes.
        if holder == "copied buffer" && self.requests * bytes > 20 << 20 {
            holder = "copies";
        }
        let items = if place == Cancellation { self.requests / 3 } else { self.requests };
        self.fault = Some(Fault { place, holder, bytes: bytes.min(MOST_LEAKED / items) });
    }
}

pub(crate) fn shapes() -> impl Iterator<Item = Shape> {
    SHAPES.into_iter().chain(MORE_SHAPES)
}
