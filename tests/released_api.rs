//! A program written against release 6ed0103 that uses all of its public API. It is never edited:
//! a change that breaks it breaks users.

#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::sync::Arc;

use candle_core::{DType, Device, Tensor, Var};
use leakfinder::findings::{
    AllocationSite, BisectionEnd, BisectionFinding, Boundary, CensusLine, Checkpoint, Cut,
    FilledBy, Frame, Gauges, OutOfMemory, OutOfMemoryFinding, PinnedView, Pool, RankVerdict,
    StepBytes, StepRow, TreeFit, TreeNode, TreeSplit, Trial, TrialOutcome, Usage,
};
use leakfinder::{
    Allocator, Builder, Census, Confidence, Findings, Kind, Leak, LeakFinder, Location, LowMemory,
    Memory, Place, Report, SpanLayer, Verdict, Watch, checkpoint,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use support::{block, isolated};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOC: Allocator = Allocator::system();
const _: Allocator<std::alloc::System> = Allocator::new(std::alloc::System);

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
    Findings {
        verdict: Verdict, reason: Option<String>, iterations: u64, seconds: Option<f64>,
        program: String, ended: bool, leaks: Vec<Leak>, minor: Vec<Leak>, tree: Option<TreeFit>,
        classic: Option<TreeFit>, bisection: Option<BisectionFinding>,
        out_of_memory: Option<OutOfMemoryFinding>, usage: Vec<Usage>, gauges: Option<Gauges>,
        steps: Vec<StepRow>, census: Option<leakfinder::findings::Census>, ranks: Vec<RankVerdict>,
        notes: Vec<String>, symbol_seconds: Option<f64>
    }
    Leak {
        memory: Memory, bytes_per_iteration: u64, step: Option<String>, allocated_in: Vec<String>,
        kind: Kind, kept_at: Option<Location>, reserved: bool, call_path: Vec<Frame>,
        allocation_sites: Vec<AllocationSite>, after: Option<Checkpoint>,
        before: Option<Checkpoint>, onset: u64, total_bytes: u64, when: Option<String>,
        view: Option<PinnedView>, confidence: Confidence, evidence: String, cause: String,
        fix: String, problem: usize, rank: Option<u32>, ranks: Vec<u32>
    }
    LowMemory {
        place: Place, used: u64, limit: u64, bytes_per_iteration: u64, iterations_left: u64,
        seconds_left: Option<f64>
    }
    Location { file: String, line: u32, column: Option<u32> }
    Frame { function: Option<String>, at: Option<Location> }
    AllocationSite { frame: Frame, step: String, share: f64 }
    Checkpoint { name: String, at: Option<Location> }
    PinnedView { elements: u64, storage_bytes: u64 }
    TreeFit {
        step: Option<String>, rule: String, importances: BTreeMap<String, f64>, mse: Option<f64>,
        r2: Option<f64>, root: TreeNode
    }
    TreeNode { value: f64, rows: usize, predicted: bool, split: Option<Box<TreeSplit>> }
    TreeSplit { condition: String, yes: TreeNode, no: TreeNode }
    BisectionFinding {
        step: Option<String>, at: Option<Location>, trials: Vec<Trial>, boundaries: Vec<Boundary>,
        cut_points: usize, end: Option<BisectionEnd>, watched: Option<String>,
        agrees: Option<bool>, summary: String
    }
    Cut { step: String, at: Option<Location> }
    Trial { cut: Cut, iterations: u64, bytes_per_iteration: Option<f64>, outcome: TrialOutcome }
    Boundary {
        after: Option<Cut>, through: Option<Cut>, steps: Vec<String>, exact: bool, memory: Memory,
        bytes_per_iteration: f64
    }
    OutOfMemoryFinding { failure: OutOfMemory, filled_by: FilledBy, explanation: String }
    OutOfMemory {
        memory: Memory, iteration: u64, step: String, frame: Option<Frame>, requested: u64,
        live: Vec<StepBytes>, lines: Vec<CensusLine>, failures: u64
    }
    Usage {
        place: Place, used: Option<u64>, limit: Option<u64>, limit_source: Option<String>,
        share: Option<f64>, bytes_per_iteration: u64, iterations_left: Option<u64>,
        seconds_left: Option<f64>
    }
    Gauges {
        anonymous: Option<u64>, shared: Option<u64>, file: Option<u64>, malloc_free: Option<u64>,
        own: Option<u64>, busy_threads: Option<u64>, pools: Vec<Pool>
    }
    Pool { device: u16, used: u64, reserved: u64 }
    StepRow {
        step: String, at: Option<Location>, memory: Memory, runs: Option<u64>,
        allocated: Option<u64>, kept: Option<u64>, peak: Option<u64>
    }
    leakfinder::findings::Census { iteration: u64, lines: Vec<CensusLine>, other: Vec<StepBytes> }
    CensusLine { frame: Option<Frame>, op: Option<String>, memory: Memory, count: u64, bytes: u64 }
    StepBytes { step: String, memory: Memory, bytes: u64 }
    RankVerdict { rank: Option<u32>, pid: u32, verdict: Verdict, iterations: u64 }
    leakfinder_candle::Footprint { nodes: usize, bytes: usize }
}

traits! {
    [Debug + Default + Send + Sync] LeakFinder, Allocator;
    [std::panic::RefUnwindSafe + std::panic::UnwindSafe] LeakFinder, Report;
    [Debug + Default + Send] Builder;
    [Debug + Send + Sync] SpanLayer;
    [Debug + Send + ExactSizeIterator] Watch<'static, std::ops::Range<u32>>;
    [Clone + Debug + Display + Send + Sync] Report, Census;
    [Clone + Debug + PartialEq + Send + Sync] LowMemory;
    [Clone + Debug + PartialEq + Serialize + Send + Sync] Findings, Leak, AllocationSite, TreeFit,
        TreeNode, TreeSplit, BisectionFinding, OutOfMemoryFinding, Usage, StepRow;
    [Clone + Debug + Eq + Serialize] Checkpoint, RankVerdict;
    [Clone + Debug + PartialEq + Serialize + DeserializeOwned] Trial, Boundary;
    [Clone + Debug + Eq + Serialize + DeserializeOwned] Cut, OutOfMemory, Gauges, CensusLine,
        StepBytes, leakfinder::findings::Census, Frame, Location;
    [Copy + Debug + Eq + Serialize + DeserializeOwned] PinnedView, Pool, TrialOutcome, BisectionEnd,
        Kind, Memory;
    [Copy + Debug + Eq + Serialize] FilledBy, Verdict, Confidence, Place;
    [Default] Findings, Verdict, Gauges, leakfinder::findings::Census;
    [Display] Verdict, Confidence, Kind, Memory, Place, Location;
    [Hash] Verdict, Kind, Memory, Place, Location, Frame;
    [Ord] Confidence, Memory, Place, Location;
}

#[test]
fn the_variants_keep_their_names() {
    fn names<T: Serialize>(variants: &[T]) -> String {
        serde_json::to_string(variants).unwrap().replace(['"', '[', ']'], "")
    }
    // These two are exhaustive, so a new variant would break a `match`.
    let _ = |verdict| match verdict {
        Verdict::Leak | Verdict::NoLeak | Verdict::Inconclusive => (),
    };
    let _ = |confidence| match confidence {
        Confidence::Low | Confidence::Medium | Confidence::High => (),
    };
    assert_eq!(
        names(&[Verdict::Leak, Verdict::NoLeak, Verdict::Inconclusive]),
        "leak,no_leak,inconclusive"
    );
    assert_eq!(names(&[Confidence::Low, Confidence::Medium, Confidence::High]), "low,medium,high");
    assert_eq!(
        names(&[Kind::GraphChain, Kind::RetainedGraph, Kind::GrowingCollection]),
        "graph_chain,retained_graph,growing_collection"
    );
    assert_eq!(
        names(&[
            Kind::GrowingBuffer,
            Kind::Unreachable,
            Kind::Native,
            Kind::Mapping,
            Kind::Unknown
        ]),
        "growing_buffer,unreachable,native,mapping,unknown"
    );
    assert_eq!(
        names(&[Memory::Heap, Memory::Native, Memory::Mapped, Memory::Cuda(1)]),
        "heap,native,mapped,cuda:1"
    );
    assert_eq!(names(&[Place::Host, Place::Cuda(1)]), "host,cuda:1");
    assert_eq!(
        names(&[FilledBy::Leak, FilledBy::Peak, FilledBy::Elsewhere]),
        "leak,peak,elsewhere"
    );
    use TrialOutcome::{CutOnlyGrowth, DoesNotCut, Flat, Leaks};
    assert_eq!(
        names(&[Flat, Leaks, CutOnlyGrowth, DoesNotCut]),
        "flat,leaks,cut_only_growth,does_not_cut"
    );
    use BisectionEnd::{DataRanOut, Done, GrowthStopped, LoopFailed, MemoryLow, NoCuts, NoGrowth};
    assert_eq!(
        names(&[Done, NoGrowth, GrowthStopped, NoCuts, DataRanOut, LoopFailed, MemoryLow]),
        "done,no_growth,growth_stopped,no_cuts,data_ran_out,loop_failed,memory_low"
    );
    assert_eq!((Memory::Native.place(), Memory::Cuda(0).is_host()), (Place::Host, false));
    assert_eq!(Memory::try_from(String::from(Memory::Cuda(3))), Ok(Memory::Cuda(3)));
}

#[test]
fn every_option_checkpoint_and_reader_works() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let finder = LeakFinder::builder()
            .tolerance(512)
            .predict_every(10)
            .verbose(false)
            .bound(String::from("load"), 1 << 20)
            .census(true)
            .record_to(folder.path().join("run.jsonl"))
            .bisect(false)
            .this_thread_only(false)
            .on_low_memory(1, |low: &LowMemory| panic!("{low:?}"))
            .build();
        let (mut history, mut line) = (Vec::new(), 0);
        let step = |rows: usize| -> Result<(), ()> {
            checkpoint!();
            checkpoint!(cut: return Ok(()));
            checkpoint!(format!("layer {}", rows % 2), rows = rows, rate = 0.5_f32, cut: return Ok(()));
            Ok(())
        };
        for rows in finder.watch(0..100) {
            let batch = block(8192);
            checkpoint!("load");
            step(rows).unwrap();
            line = line!() + 1;
            history.push(batch);
            checkpoint!("log", cut: continue);
        }
        let census: Census = finder.census();
        assert!(census.lines().is_empty() && census.other()[0].bytes > 0, "{census}");
        assert_eq!(finder.report().verdict(), Verdict::Leak);

        let report: Report = finder.finish();
        let (leak, minor): (&Leak, &[Leak]) = (&report.leaks()[0], report.minor());
        let here = Location { file: file!().into(), line, column: None };
        assert!(leak.kept_at.as_ref().is_some_and(|at| at.same_line(&here)), "{report:#}");
        assert_eq!((report.likely_step(), minor), (Some("log"), &[][..]));
        assert!(report.findings().gauges.as_ref().and_then(Gauges::resident).is_some());
        assert!(report.to_json().contains(r#""verdict": "leak""#));
        assert!(std::panic::catch_unwind(|| report.assert_no_leak()).is_err());
        assert!(folder.path().join("run.jsonl").is_file());
    });
}

#[test]
fn every_kind_of_loop_is_counted() {
    #[leakfinder::steps]
    fn annotated(finder: &LeakFinder) {
        for _ in finder.watch(0..40) {
            let batch = block(100);
            #[no_cut]
            drop(batch);
        }
    }
    fn by_hand(finder: &LeakFinder) {
        (0..40).for_each(|_| finder.next_iteration());
    }
    isolated(|| {
        for train in [annotated, by_hand] {
            let finder = LeakFinder::default();
            train(&finder);
            let report = finder.finish();
            report.assert_no_leak();
            assert_eq!(report.findings().iterations, 40);
        }
        leakfinder::assert_no_leak(40, |iteration: u64| drop(block(iteration as usize)));

        let finder = Arc::new(LeakFinder::new());
        let layer = SpanLayer::new(finder.clone(), "batch");
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
            (0..40).for_each(|_| tracing::info_span!("batch").in_scope(|| ()));
        });
        assert_eq!(finder.report().findings().iterations, 40);
    });
}

#[test]
fn the_helpers_for_tensors_work() -> candle_core::Result<()> {
    use leakfinder_candle::{compact, drop_graph, footprint, has_graph, is_view, storage_bytes};

    let output: Tensor = Var::ones((4, 8), DType::F32, &Device::Cpu)?.sqr()?;
    let row = output.get(0)?;
    assert!(has_graph(&row) && footprint(&row)?.nodes > 1);
    assert_eq!((is_view(&row), storage_bytes(&row)), (Some(true), Some(128)));
    assert_eq!(storage_bytes(&compact(&row)?), Some(32));
    drop_graph(output)
}
