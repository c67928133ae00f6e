//! An axum server on localhost that leaks whenever a client hangs up, with clients of its own.
//!
//! Run it with `cargo run --release --example server`, then add `-- --fixed`.

mod app;
mod load;

use std::error::Error;
use std::sync::Arc;

use axum::routing::get;
use leakfinder::{LeakFinder, TowerLayer};
use load::Load;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use trainer::Options;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::from_args(5_000);
    let metrics = PrometheusBuilder::new().install_recorder()?;

    let finder = Arc::new(LeakFinder::new());
    let profiled = Arc::clone(&finder);
    let heap = async move || {
        // Reading symbols takes a moment, so it is kept off the runtime's threads.
        tokio::task::spawn_blocking(move || profiled.pprof()).await.unwrap_or_default()
    };
    let app = app::router(options.device.clone(), options.fixed)?
        .layer(TowerLayer::new(finder.clone()))
        .route("/metrics", get(async move || metrics.render()))
        .route("/debug/pprof/heap", get(heap));

    let runtime = app::runtime()?;
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
    let server = listener.local_addr()?;
    eprintln!("see http://{server}/metrics and http://{server}/debug/pprof/heap");
    runtime.spawn(axum::serve(listener, app).into_future());

    let load = Load { server, path: "/embed", requests: options.iterations, impatient: Some(11) };
    let answers = runtime.block_on(load.send())?.len();
    eprintln!("{answers} of {} requests were answered", load.requests);
    options.print(&finder.report());
    Ok(())
}
