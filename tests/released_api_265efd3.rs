//! A program written against release 265efd3. It uses each name in that release's manual that
//! `released_api.rs` does not. It is never edited: a change that breaks it breaks users.

#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Debug, Display};
use std::future::{Future, Ready};
use std::hash::Hash;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use axum::body::{Body, HttpBody, to_bytes};
use axum::http::Request;
use axum::{Router, routing::post};
use leakfinder::findings::{FieldFit, Gauges, Part, PeakSite, RankVerdict, RouteRate};
use leakfinder::tower::{TrackedBody, TrackedResponse, TrackedService};
use leakfinder::{
    Allocator, Findings, Held, Leak, LeakFinder, Location, Memory, Pattern, Peak, Place,
    TowerLayer, Tracked, Verdict, checkpoint, in_current,
};
use metrics_exporter_prometheus::PrometheusBuilder;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use support::{block, isolated, stderr_of};
use tokio::runtime::Runtime;
use tower_service::Service;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOC: Allocator = Allocator::system();

/// Compiles only while each type has these fields, of these types.
macro_rules! fields {
    ($($owner:ty { $($field:ident: $type:ty),* })*) => {
        $(const _: fn(&$owner) = |value| { $(let _: &$type = &value.$field;)* };)*
    };
}

/// Compiles only while each type has these traits.
macro_rules! traits {
    ($([$($bound:tt)*] $($type:ty),*;)*) => {$(
        const _: fn() = || {
            fn has<T: $($bound)*>() {}
            $(has::<$type>();)*
        };
    )*};
}

fields! {
    Findings { in_flight: Option<u32>, held: Vec<Held>, could_hide: Option<u64>, peaks: Vec<Peak> }
    Leak {
        reserved_at: Option<Location>, stored_between: Option<[Location; 2]>,
        routes: Vec<RouteRate>, c_function: Option<String>
    }
    Held { pattern: Pattern, growth: Leak }
    RouteRate { route: String, bytes_per_request: u64 }
    Peak {
        memory: Memory, bytes: u64, iteration: u64, step: String, sites: Vec<PeakSite>, other: u64,
        older: u64, parts: BTreeMap<Part, u64>, fit: Option<FieldFit>, advice: Vec<String>
    }
    PeakSite {
        at: Option<Location>, function: Option<String>, op: Option<String>, bytes: u64, blocks: u64,
        step: String, part: Part
    }
    FieldFit {
        field: String, constant: f64, linear: f64, square: f64, seen: [f64; 2], largest: Option<f64>
    }
    Gauges { stacks: Option<u64> }
    RankVerdict { twin: Option<u32> }
}

traits! {
    [Clone + Debug + PartialEq + Serialize + Send + Sync] Held, Peak, FieldFit;
    [Clone + Debug + Eq + Serialize + Send + Sync] PeakSite, RouteRate;
    [Deref<Target = Leak>] Held;
    [Copy + Debug + Display + Eq + Hash + Serialize] Pattern;
    [Copy + Debug + Ord + Hash + Serialize + DeserializeOwned] Part;
    [Clone + Debug + Send + Sync] TowerLayer, TrackedService<Router>;
    [Service<Request<Body>>] TrackedService<Router>;
    [Debug + Send + Future<Output = u8>] Tracked<Ready<u8>>;
    [Debug + Send + Future] TrackedResponse<<Router as Service<Request<Body>>>::Future>;
    [Debug + Send + HttpBody] TrackedBody<Body>;
}

const _: fn(&Findings) -> Option<&str> = Findings::likely_step;

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

fn keep(bytes: usize) {
    KEPT.lock().unwrap().push(block(bytes));
}

/// Fails for the first of the space-separated `keys` that `object` lacks.
#[track_caller]
fn assert_keys(object: &Value, keys: &str) {
    for key in keys.split_whitespace() {
        assert!(object.get(key).is_some(), "`{key}` is not in {object:#}");
    }
}

#[test]
fn the_variants_keep_their_names() {
    fn names<T: Serialize>(variants: &[T]) -> String {
        serde_json::to_string(variants).unwrap().replace(['"', '[', ']'], "")
    }
    assert_eq!(
        names(&[Pattern::Cycle, Pattern::Stopped, Pattern::Bounded]),
        "cycle,stopped,bounded"
    );
    use Part::{Backward, BeforeLoop, Earlier, Graph, Optimizer, Rest, Unknown};
    assert_eq!(
        names(&[BeforeLoop, Earlier, Graph, Backward, Optimizer, Rest, Unknown]),
        "before_loop,earlier,graph,backward,optimizer,rest,unknown"
    );
    assert_eq!((names(&[Memory::Pinned]), Memory::Pinned.place()), ("pinned".into(), Place::Host));
}

#[test]
fn held_memory_and_the_peak_are_read() {
    isolated(|| {
        let finder = LeakFinder::builder().bound("replay", 512 << 20).build();
        for _ in finder.watch(0..100) {
            drop(block(8 << 20));
            checkpoint!("forward");
            keep(20_000);
            checkpoint!("replay");
        }
        let report = finder.finish();
        report.assert_no_leak();
        let (held, peak): (&Held, &Peak) = (&report.held()[0], &report.peaks()[0]);
        assert_eq!((held.pattern, held.step.as_deref()), (Pattern::Bounded, Some("replay")));
        assert_eq!((peak.memory, peak.step.as_str()), (Memory::Heap, "forward"));
        let explained: u64 = peak.sites.iter().map(|site| site.bytes).sum();
        assert_eq!(explained + peak.other, peak.bytes);
        report.assert_peak_below(512 << 20);
        assert!(std::panic::catch_unwind(|| report.assert_peak_below(1 << 20)).is_err());

        let json: Value = report.to_json().parse().unwrap();
        assert_eq!(json["schema"], 1);
        assert_keys(
            &json,
            "verdict reason program iterations seconds in_flight ended leaks minor held could_hide
             peaks tree classic bisection out_of_memory usage steps gauges census ranks notes
             symbol_seconds",
        );
        assert_keys(
            &json["held"][0],
            "pattern memory bytes_per_iteration total_bytes onset step after before confidence
             evidence kept_at call_path reserved reserved_at stored_between allocated_in
             allocation_sites kind cause fix when view routes c_function problem rank ranks",
        );
        let peak = &json["peaks"][0];
        assert_keys(peak, "memory bytes iteration step sites other older parts fit advice");
        assert_keys(&peak["sites"][0], "at function op bytes blocks step part");
    });
}

#[test]
fn a_rank_names_its_recording() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let builder = LeakFinder::builder().rank(3).record_to(folder.path().join("run.jsonl"));
        let finder = builder.build();
        finder.watch(0..40).for_each(|_| keep(4096));
        assert_eq!(finder.finish().leaks()[0].rank, Some(3));
        assert!(folder.path().join("run.rank3.jsonl").is_file());
    });
}

#[test]
fn the_environment_turns_a_finder_off() {
    stderr_of(&[("LEAKFINDER", "off")], || {
        let finder = LeakFinder::new();
        finder.watch(0..40).for_each(|_| keep(4096));
        assert_eq!(finder.finish().verdict(), Verdict::Inconclusive);
    });
}

#[test]
fn futures_and_closures_are_requests() {
    isolated(|| {
        let (finder, runtime) = (LeakFinder::new(), Runtime::new().unwrap());
        for id in 0..20 {
            let request: Tracked<_> = finder.track(async move {
                tokio::task::spawn_blocking(in_current(move || id)).await.unwrap()
            });
            assert_eq!(runtime.block_on(request), id);
            assert_eq!(finder.iteration(|| id), id);
        }
        let report = finder.report();
        assert_eq!((report.findings().iterations, report.findings().in_flight), (40, Some(0)));
    });
}

#[test]
fn the_tower_layer_gives_routes_and_the_metrics_keep_their_names() {
    async fn embed() {
        keep(4096);
        checkpoint!("admit");
    }
    isolated(|| {
        let metrics = PrometheusBuilder::new().install_recorder().unwrap();
        let finder = Arc::new(LeakFinder::new());
        let mut app: Router =
            Router::new().route("/embed", post(embed)).layer(TowerLayer::new(finder.clone()));
        Runtime::new().unwrap().block_on(async {
            for _ in 0..2000 {
                let request = Request::post("/embed").body(Body::empty()).unwrap();
                to_bytes(app.call(request).await.unwrap().into_body(), usize::MAX).await.unwrap();
            }
        });
        drop(app);
        let report = Arc::into_inner(finder).unwrap().finish();
        assert_eq!(report.likely_step(), Some("admit"), "{report}");
        assert_eq!(report.leaks()[0].routes[0].route, "/embed");
        let json: Value = report.to_json().parse().unwrap();
        assert_keys(&json["leaks"][0]["routes"][0], "route bytes_per_request");

        let text = metrics.render();
        for start in [
            r#"leakfinder_verdict{verdict="leak"} 1"#,
            r#"leakfinder_verdict{verdict="no_leak"} 0"#,
            r#"leakfinder_verdict{verdict="inconclusive"} 0"#,
            r#"leakfinder_leak_bytes{memory="heap"} "#,
            r#"leakfinder_live_bytes{memory="heap",step="admit"} "#,
            r#"leakfinder_time_left_seconds{place="host"} "#,
            "leakfinder_iterations_total 2000",
            "leakfinder_requests_in_flight 0",
        ] {
            assert!(text.lines().any(|line| line.starts_with(start)), "{start} is not in:\n{text}");
        }
    });
}

/// The target, the level and the names of the fields of one kind of event.
type EventKind = (&'static str, Level, BTreeSet<&'static str>);

/// A layer that notes each kind of event that it sees.
struct EventKinds(Arc<Mutex<BTreeSet<EventKind>>>);

impl<S: Subscriber> tracing_subscriber::Layer<S> for EventKinds {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (metadata, fields) = (event.metadata(), event.fields().map(|field| field.name()));
        self.0.lock().unwrap().insert((metadata.target(), *metadata.level(), fields.collect()));
    }
}

#[test]
fn the_events_keep_their_targets_levels_and_fields() {
    isolated(|| {
        let seen = Arc::new(Mutex::new(BTreeSet::new()));
        tracing_subscriber::registry().with(EventKinds(seen.clone())).init();
        let finder = LeakFinder::builder().verbose(true).bound("replay", 512 << 20).build();
        let (mut history, mut replay) = (Vec::new(), Vec::new());
        for _ in finder.watch(0..1000) {
            history.push(block(20_000));
            checkpoint!("log");
            replay.push(block(4096));
            checkpoint!("replay");
        }
        drop(finder.finish());

        let seen = seen.lock().unwrap();
        let assert_seen = |target: &str, level: Level, fields: &str| {
            let fields: BTreeSet<&str> = fields.split_whitespace().collect();
            let matches = |kind: &EventKind| {
                (kind.0, kind.1) == (target, level) && kind.2.is_superset(&fields)
            };
            assert!(seen.iter().any(matches), "{target} {level} {fields:?} is not in {seen:#?}");
        };
        let warning = "iteration memory bytes_per_iteration step kind kept_at iterations_left";
        let progress = "iteration place bytes_per_iteration total_bytes used";
        let step = "iteration step memory allocated delta peak live";
        let leak = "minor memory bytes_per_iteration total_bytes step kind kept_at fix";
        assert_seen("leakfinder", Level::WARN, warning);
        assert_seen("leakfinder", Level::INFO, progress);
        assert_seen("leakfinder::steps", Level::DEBUG, step);
        assert_seen("leakfinder::findings", Level::INFO, "verdict iterations reason could_hide");
        assert_seen("leakfinder::findings", Level::INFO, leak);
        assert_seen("leakfinder::held", Level::INFO, &format!("{leak} pattern"));
    });
}
