//! Runs the server of a plan on tokio, with a finder.

use std::future::pending;
use std::hint::black_box;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use leakfinder::{LeakFinder, Memory, Report, checkpoint};
use rand::Rng;
use rand::rngs::SmallRng;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::{interval, sleep, sleep_until};

use crate::holders::{self, HOLDERS, Holder, Item};
use crate::plan::{self, Fault, Place, Plan, TIMER};
use crate::support::Result;
use crate::support::shapes::{Sizes, Step};

/// Further requests wait to be accepted.
const MOST_IN_FLIGHT: u32 = 256;
const BATCH: usize = 16;
/// A bounded neighbour fills within a fifth of the run, and within a fifth of this many requests.
const LONGEST_FILLING: usize = 2000;

/// What was planted.
pub(crate) struct Truth {
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    pub(crate) per_request: f64,
    /// Set if the leak needs no requests.
    pub(crate) per_second: Option<f64>,
}

struct Server {
    plan: Plan,
    holder: Option<Mutex<Holder>>,
    /// How many items have been kept for good.
    kept: AtomicU64,
    /// How many requests the neighbours have seen, and what they do for each.
    neighbours: Mutex<(usize, Vec<Step>)>,
    to_batcher: mpsc::Sender<(Vec<u8>, oneshot::Sender<usize>)>,
    to_stream: mpsc::Sender<()>,
}

pub(crate) fn run(plan: Plan, rng: &mut SmallRng) -> Result<(Report, Option<Truth>)> {
    let bytes_per_item = plan.fault.map(bytes_per_item);
    let shapes = plan::shapes().filter(|shape| plan.neighbours.contains(&shape.0));
    let length = plan.requests.min(LONGEST_FILLING);
    let neighbours = shapes.map(|shape| shape.1(Sizes::new(rng.random(), length))).collect();
    let ((to_batcher, jobs), (to_stream, messages)) = (mpsc::channel(64), mpsc::channel(1));
    let server = Arc::new(Server {
        holder: plan.fault.map(|fault| Mutex::new(holder(fault))),
        kept: AtomicU64::new(0),
        neighbours: Mutex::new((0, neighbours)),
        to_batcher,
        to_stream,
        plan,
    });
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build()?;
    let (finder, start) = (LeakFinder::new(), Instant::now());
    runtime.spawn(Arc::clone(&server).batch(jobs));
    runtime.spawn(Arc::clone(&server).refresh());
    if server.leaks_in(Place::EndlessStream) {
        runtime.spawn(finder.track(Arc::clone(&server).stream_for_ever(messages)));
    }
    runtime.block_on(server.accept(&finder, rng))?;

    let (kept, seconds) = (server.kept.load(Relaxed) as f64, start.elapsed().as_secs_f64());
    let truth = bytes_per_item.zip(server.holder.as_ref()).map(|(bytes, holder)| {
        let (file, line) = match server.leaks_in(Place::ParkedTask) {
            true => ("server.rs", SPAWN_LINE),
            false => (holders::FILE, holder.lock().unwrap().0),
        };
        let per_second = server.leaks_in(Place::Timer).then(|| kept * bytes / seconds);
        Truth { file, line, per_request: kept * bytes / server.plan.requests as f64, per_second }
    });
    let report = finder.report();
    // Dropping a long chain would overflow the stack.
    std::mem::forget((runtime, server, finder));
    Ok((report, truth))
}

fn item(bytes: usize) -> Item {
    Arc::new(vec![black_box(vec![1; bytes])])
}

fn holder(fault: Fault) -> Holder {
    let way = HOLDERS.iter().find(|way| way.0 == fault.holder);
    way.expect("a plan names a known holder").1()
}

/// What a holder keeps for each item, its own nodes included, as measured on a second one.
fn bytes_per_item(fault: Fault) -> f64 {
    // A buffer that doubles is just full after a power of two.
    const ITEMS: u64 = 64;
    if fault.place == Place::ParkedTask {
        return fault.bytes as f64;
    }
    let (_, mut keep) = holder(fault);
    let before = leakfinder_probe::live(Memory::Heap).bytes;
    for key in 0..ITEMS {
        keep(u64::MAX - key, item(fault.bytes));
    }
    let after = leakfinder_probe::live(Memory::Heap).bytes;
    std::mem::forget(keep);
    (after - before) as f64 / ITEMS as f64
}

const SPAWN_LINE: u32 = line!() + 3;
#[inline(never)]
fn park(item: Item) {
    tokio::spawn(async move { (pending::<()>().await, item) });
    black_box(SPAWN_LINE);
}

impl Server {
    fn leaks_in(&self, place: Place) -> bool {
        self.plan.fault.is_some_and(|fault| fault.place == place)
    }

    /// Keeps one item, if the fault is in this place.
    fn pass(&self, place: Place) {
        let Some((fault, holder)) = self.plan.fault.zip(self.holder.as_ref()) else { return };
        if fault.place == place {
            let key = self.kept.fetch_add(1, Relaxed);
            match place {
                Place::ParkedTask => park(item(fault.bytes)),
                _ => holder.lock().unwrap().1(key, item(fault.bytes)),
            }
        }
    }

    /// Lets the requests arrive at random times, and returns when those that will end have ended.
    async fn accept(self: &Arc<Self>, finder: &LeakFinder, rng: &mut SmallRng) -> Result {
        let (plan, places) = (&self.plan, Arc::new(Semaphore::new(MOST_IN_FLIGHT as usize)));
        let mut next = tokio::time::Instant::now();
        for number in 0..plan.requests {
            if number % plan.burst == 0 {
                let wait =
                    -rng.random_range(1e-9..1.0_f64).ln() * plan.burst as f64 / plan.per_second;
                next += Duration::from_secs_f64(wait);
                if next > tokio::time::Instant::now() {
                    sleep_until(next).await;
                }
            }
            let mut one_in =
                |share: Option<usize>| share.is_some_and(|n| rng.random_range(0..n) == 0);
            if one_in(plan.open_streams) {
                let connection = black_box(vec![0_u8; 16 << 10]);
                let stream =
                    finder.track(async { (black_box(vec![0_u8; 8 << 10]), pending::<()>().await) });
                tokio::spawn(async move { (stream.await, connection) });
            }
            let (is_long, is_cancelled) = (one_in(plan.long_streams), one_in(plan.cancelled));
            let place = Arc::clone(&places).acquire_owned().await?;
            let (hang_up, has_hung_up) = oneshot::channel();
            let request =
                finder.track(Arc::clone(self).handle(is_long, is_cancelled.then_some(hang_up)));
            tokio::spawn(async move {
                let cancellation = async {
                    if has_hung_up.await.is_err() {
                        pending::<()>().await;
                    }
                };
                futures_util::future::select(Box::pin(request), Box::pin(cancellation)).await;
                drop(place);
            });
            for (_, length) in plan.pauses.iter().filter(|pause| pause.0 == number + 1) {
                sleep(*length).await;
                next = tokio::time::Instant::now();
            }
        }
        drop(places.acquire_many(MOST_IN_FLIGHT).await?);
        Ok(())
    }

    /// A request with `hang_up` has itself dropped half-way.
    async fn handle(self: Arc<Self>, is_long: bool, hang_up: Option<oneshot::Sender<()>>) {
        let prompt = black_box(vec![1_u8; 2000]);
        checkpoint!("parse");

        {
            let (seen, neighbours) = &mut *self.neighbours.lock().unwrap();
            for neighbour in neighbours {
                neighbour(*seen);
            }
            *seen += 1;
        }
        self.pass(Place::Handler);
        self.pass(Place::ParkedTask);
        if self.plan.spawns {
            let audit = prompt.clone();
            tokio::spawn(async move { (sleep(Duration::from_millis(2)).await, audit) });
        }
        checkpoint!("admit");

        if self.leaks_in(Place::EndlessStream) {
            _ = self.to_stream.send(()).await;
        }
        if self.plan.batches {
            let (answer, answered) = oneshot::channel();
            _ = self.to_batcher.send((prompt, answer)).await;
            _ = answered.await;
        }
        yield_now().await;
        checkpoint!("infer");

        if let Some(hang_up) = hang_up {
            self.pass(Place::Cancellation);
            _ = hang_up.send(());
            pending::<()>().await;
        }
        let mut output = Vec::new();
        for _ in 0..if is_long { 20 } else { 0 } {
            output.push(black_box(vec![1_u8; 4096]));
            sleep(Duration::from_millis(5)).await;
        }
        checkpoint!("reply");
    }

    async fn batch(self: Arc<Self>, mut jobs: mpsc::Receiver<(Vec<u8>, oneshot::Sender<usize>)>) {
        let mut batch = Vec::new();
        while jobs.recv_many(&mut batch, BATCH).await > 0 {
            let outputs = black_box(vec![1_u8; 4096 * batch.len()]);
            for (prompt, answer) in batch.drain(..) {
                self.pass(Place::Batcher);
                _ = answer.send(prompt.len() + outputs.len());
            }
        }
    }

    /// Replaces a table at each tick of the timer.
    async fn refresh(self: Arc<Self>) {
        let (mut timer, mut table) = (interval(TIMER), Vec::new());
        loop {
            timer.tick().await;
            drop(std::mem::replace(&mut table, black_box(vec![1_u8; 32 << 10])));
            self.pass(Place::Timer);
        }
    }

    async fn stream_for_ever(self: Arc<Self>, mut messages: mpsc::Receiver<()>) {
        while messages.recv().await.is_some() {
            self.pass(Place::EndlessStream);
        }
    }
}
