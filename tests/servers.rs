//! The tower layer, spans of futures and metrics, on tokio.

#[path = "../examples/server/app.rs"]
mod app;
#[path = "../examples/server/load.rs"]
mod load;
#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use std::convert::Infallible;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Path;
use axum::http::{Request, StatusCode};
use axum::routing::{get, post};
use futures_util::StreamExt;
use leakfinder::{LeakFinder, Report, SpanLayer, TowerLayer, Verdict, checkpoint};
use metrics_exporter_prometheus::PrometheusBuilder;
use support::{assert_blamed, assert_near, assert_verdict, block, isolated, only_leak, scattered};
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, yield_now};
use tower_service::Service;
use tracing::{Instrument, info_span};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());
const KEEPER_LINE: u32 = line!() + 2;
fn keep(bytes: usize) {
    KEPT.lock().unwrap().push(block(bytes));
}

fn assert_kept_in(report: &Report, step: &str) {
    assert_eq!(
        only_leak(report, step).kept_at.as_ref().map(|at| at.line),
        Some(KEEPER_LINE),
        "{report}"
    );
}

/// Runs 2,000 tasks, 16 at a time.
fn run_tasks<F: Future<Output = ()> + Send + 'static>(task: impl Fn(usize) -> F) {
    Runtime::new().unwrap().block_on(async {
        let mut tasks = JoinSet::new();
        for id in 0..2000 {
            tasks.spawn(task(id));
            if tasks.len() == 16 {
                tasks.join_next().await.unwrap().unwrap();
            }
        }
        tasks.join_all().await;
    });
}

/// Gets each path, and reads the whole answer.
fn report_on(app: Router, path: impl Fn(usize) -> String) -> Report {
    let finder = Arc::new(LeakFinder::new());
    let app = app.layer(TowerLayer::new(finder.clone()));
    run_tasks(|id| {
        let (mut app, request) = (app.clone(), Request::get(path(id)).body(Body::empty()).unwrap());
        async move { _ = to_bytes(app.call(request).await.unwrap().into_body(), usize::MAX).await }
    });
    let report = finder.report();
    assert_eq!((report.findings().iterations, report.findings().in_flight), (2000, Some(0)));
    report
}

#[test]
fn a_leak_on_one_route_has_that_route_and_its_rate() {
    isolated(|| {
        let user = async || (keep(8192), checkpoint!("remember")).0;
        let app =
            Router::new().route("/users/{id}", get(user)).route("/health", get(async || "ok"));
        let report = report_on(app, |id| match scattered(id, 4) {
            0 => format!("/users/{id}"),
            _ => "/health".to_owned(),
        });
        assert_kept_in(&report, "remember");
        let leak = &report.leaks()[0];
        assert!(leak.when.as_ref().is_some_and(|when| when.contains("/users/{id}")), "{report}");
        assert_eq!(leak.routes[0].route, "/users/{id}");
        assert_near(leak.routes[0].bytes_per_request, 8192, 5);
        assert_near(leak.bytes_per_iteration, 2048, 20);
    });
}

#[test]
fn a_leak_on_the_error_path_says_so() {
    isolated(|| {
        let handler = async |Path(id): Path<usize>| {
            let fails = scattered(id, 8) == 0;
            fails.then(|| keep(32_768));
            checkpoint!("validate");
            if fails { StatusCode::BAD_GATEWAY } else { StatusCode::OK }
        };
        let report = report_on(Router::new().route("/{id}", get(handler)), |id| format!("/{id}"));
        assert_kept_in(&report, "validate");
        assert!(
            report.leaks()[0].when.as_ref().is_some_and(|when| when.contains("fails")),
            "{report}"
        );
    });
}

#[test]
fn a_streamed_body_belongs_to_its_request() {
    isolated(|| {
        let token = async |_| {
            yield_now().await;
            keep(2048);
            checkpoint!("decode");
            Ok::<_, Infallible>("token")
        };
        let handler = async move || Body::from_stream(futures_util::stream::iter(0..3).then(token));
        let report = report_on(Router::new().route("/", get(handler)), |_| "/".to_owned());
        assert_kept_in(&report, "decode");
        assert_near(report.leaks()[0].bytes_per_iteration, 3 * 2048, 5);
        assert_eq!(report.leaks()[0].when, None);
    });
}

#[test]
fn a_streamed_body_of_a_declared_length_completes_on_a_real_connection() {
    isolated(|| {
        let (finder, runtime) = (Arc::new(LeakFinder::new()), Runtime::new().unwrap());
        let answer = async |Path(kind): Path<String>| {
            if kind == "whole" {
                return ([("content-length", "5")], Body::from("token"));
            }
            keep(8192);
            checkpoint!("remember");
            let chunks = futures_util::stream::iter(["to", "ken"].map(Ok::<_, Infallible>));
            ([("content-length", "5")], Body::from_stream(chunks))
        };
        let app = Router::new().route("/{kind}", post(answer));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let server = listener.local_addr().unwrap();
        runtime
            .spawn(axum::serve(listener, app.layer(TowerLayer::new(finder.clone()))).into_future());
        let load = |path| load::Load { server, path, requests: 1000, impatient: None }.send();
        runtime.block_on(futures_util::future::try_join(load("/stream"), load("/whole"))).unwrap();
        let report = finder.report();
        // Had those requests counted as cancelled, that would be the only kind that leaks.
        let when = only_leak(&report, "remember").when.as_deref().unwrap_or_default();
        assert!(!when.contains("cancelled"), "{report}");
    });
}

#[test]
fn the_spans_of_instrumented_futures_are_requests_and_steps() {
    isolated(|| {
        let finder = Arc::new(LeakFinder::new());
        tracing_subscriber::registry().with(SpanLayer::new(finder.clone(), "request")).init();
        let handle = async || {
            let _prompt =
                async { (block(50_000), yield_now().await) }.instrument(info_span!("parse")).await;
            async { (yield_now().await, keep(4096)) }.instrument(info_span!("log")).await;
        };
        run_tasks(|_| handle().instrument(info_span!("request")));
        let report = finder.report();
        assert_eq!(report.findings().iterations, 2000);
        assert_kept_in(&report, "log");
        assert_near(report.leaks()[0].bytes_per_iteration, 4096, 5);
    });
}

#[test]
fn the_example_leaks_when_clients_hang_up_until_it_is_fixed() {
    isolated(|| {
        let run = |fixed| {
            let (finder, runtime) = (Arc::new(LeakFinder::new()), app::runtime().unwrap());
            let app = app::router(candle_core::Device::Cpu, fixed).unwrap();
            let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
            let server = listener.local_addr().unwrap();
            runtime.spawn(
                axum::serve(listener, app.layer(TowerLayer::new(finder.clone()))).into_future(),
            );
            let load = load::Load { server, path: "/embed", requests: 1000, impatient: Some(3) };
            runtime.block_on(load.send()).unwrap();
            finder.report()
        };
        let report = run(false);
        assert_eq!(
            only_leak(&report, "admit").when.as_deref(),
            Some("when a request is cancelled")
        );
        assert!(report.to_string().contains("// the fault"), "{report}");
        assert_verdict(&run(true), Verdict::NoLeak);
    });
}

#[test]
fn a_stream_that_keeps_growing_has_its_route() {
    isolated(|| {
        let (sender, mut messages) = tokio::sync::mpsc::channel::<()>(1);
        let events = futures_util::stream::poll_fn(move |context| messages.poll_recv(context));
        let events =
            Arc::new(Mutex::new(Some(events.map(|()| Ok::<_, Infallible>((keep(8192), "").1)))));
        let app = Router::new()
            .route(
                "/events",
                get(async move || Body::from_stream(events.lock().unwrap().take().unwrap())),
            )
            .route("/publish", get(async move || sender.send(()).await.unwrap()));
        let finder = Arc::new(LeakFinder::new());
        let mut app = app.layer(TowerLayer::new(finder.clone()));
        let mut call = |path| app.call(Request::get(path).body(Body::empty()).unwrap());
        let runtime = Runtime::new().unwrap();
        runtime.block_on(async {
            tokio::spawn(to_bytes(call("/events").await.unwrap().into_body(), usize::MAX));
            for _ in 0..2000 {
                call("/publish").await.unwrap();
            }
        });
        let report = finder.report();
        assert_kept_in(&report, "open:/events");
        let when = report.leaks()[0].when.as_deref();
        assert_eq!(when, Some("in one request to `/events` that stays open"));
    });
}

#[test]
fn tasks_that_never_end_are_told_as_such_at_their_spawn() {
    isolated(|| {
        let (finder, runtime) = (LeakFinder::new(), Runtime::new().unwrap());
        let _in_runtime = runtime.enter();
        for _ in 0..2000 {
            finder.iteration(|| {
                let prompt = block(4096);
                tokio::spawn(async move { (std::future::pending::<()>().await, prompt) });
            });
        }
        let report = finder.report();
        assert_blamed(&report, &["tokio::spawn("]);
        let cause = &report.leaks()[0].cause;
        let count = cause.strip_prefix("the tasks spawned here do not end; ").expect(cause);
        let count: u64 = count.split(' ').next().unwrap().replace(',', "").parse().unwrap();
        assert!((1500..=2000).contains(&count), "{report}");
    });
}

#[test]
fn go_tool_pprof_reads_the_live_bytes_of_a_line() {
    isolated(|| {
        let (finder, folder) = (LeakFinder::new(), tempfile::tempdir().unwrap());
        // No request has come yet.
        for _ in 0..10 {
            keep(1 << 20);
        }
        let path = folder.path().join("heap.pb.gz");
        std::fs::write(&path, finder.pprof()).unwrap();
        let mut go = Command::new("go");
        let Ok(output) =
            go.args(["tool", "pprof", "-top", "-lines", "-unit=MB"]).arg(path).output()
        else {
            return assert!(std::env::var_os("CI").is_none(), "go is missing");
        };
        let top = String::from_utf8(output.stdout).unwrap();
        assert!(
            top.contains("Type: inuse_space"),
            "{top}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let row = top.lines().find(|row| row.contains(&format!("tests/servers.rs:{KEEPER_LINE}")));
        // The fourth column has what the line and its callees hold.
        assert_eq!(row.and_then(|row| row.split_whitespace().nth(3)), Some("10MB"), "{top}");
    });
}

/// Has promtool check its input. Only CI must have it.
fn promtool(arguments: &[&str], input: &str) {
    let mut command = Command::new("promtool");
    let Ok(mut child) =
        command.args(arguments).stdin(Stdio::piped()).stdout(std::io::stderr()).spawn()
    else {
        return assert!(std::env::var_os("CI").is_none(), "promtool is missing");
    };
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    assert!(child.wait().unwrap().success(), "{input}");
}

#[test]
fn the_metrics_give_the_verdict_and_the_rate_under_a_bounded_number_of_labels() {
    isolated(|| {
        let exporter = PrometheusBuilder::new().set_enable_unit_suffix(true);
        let metrics = exporter.install_recorder().unwrap();
        let (finder, mut states) = (LeakFinder::new(), [0; 100].map(block));
        for _ in finder.watch(0..200) {
            keep(4096);
            checkpoint!("a \"quoted\"\nstep");
            for (layer, state) in states.iter_mut().enumerate() {
                *state = block(100);
                checkpoint!(&format!("layer {layer}"));
            }
        }
        let report = finder.finish();
        let text = metrics.render();
        let rate = format!(
            "leakfinder_leak_bytes{{memory=\"heap\"}} {}",
            report.leaks()[0].bytes_per_iteration
        );
        for line in
            ["leakfinder_verdict{verdict=\"leak\"} 1", "leakfinder_iterations_total 200", &rate]
        {
            assert!(text.lines().any(|known| known == line), "{line} is not in:\n{text}");
        }
        let steps =
            text.lines().filter(|line| line.starts_with("leakfinder_live_bytes{memory=\"heap\""));
        assert!((30..=33).contains(&steps.count()), "{text}");
        promtool(&["check", "metrics"], &text);

        let manual = include_str!("../docs/servers.md");
        let rules =
            manual.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
        promtool(&["check", "rules", "/dev/stdin"], rules);
        let mut names = rules
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| word.starts_with("leakfinder_"));
        assert!(names.all(|name| text.contains(&format!("# TYPE {name} "))), "{text}");
    });
}
