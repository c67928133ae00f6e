//! The routes of a server that embeds text. A request that is cancelled leaves its session behind.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use candle_core::{DType, Device, Module, Result, Tensor};
use leakfinder::{checkpoint, in_current};
use tokio::sync::Semaphore;
use trainer::{Transformer, TransformerConfig, VOCABULARY, Weights};

const CONFIG: TransformerConfig = TransformerConfig { width: 96, heads: 2, layers: 2, context: 48 };
const MODEL_THREADS: usize = 2;

struct Server {
    model: Transformer,
    device: Device,
    turns: Semaphore,
    next_id: AtomicU64,
    /// The memory that each running request has reserved, as for its keys and values.
    sessions: Mutex<HashMap<u64, Tensor>>,
    fixed: bool,
}

/// The fix: a future that is dropped runs no more of its code, but it drops its variables.
struct CloseOnDrop<'a>(&'a Server, u64);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.sessions.lock().unwrap().remove(&self.1);
    }
}

pub(crate) fn router(device: Device, fixed: bool) -> Result<Router> {
    let weights = Weights::new(0, &device);
    Transformer::new(CONFIG, weights.builder())?;
    let model = Transformer::new(CONFIG, weights.detached()?)?;
    let (turns, next_id, sessions) =
        (Semaphore::new(MODEL_THREADS), AtomicU64::new(0), Mutex::default());
    let server = Arc::new(Server { model, device, turns, next_id, sessions, fixed });
    let handler = |State(server), text| async {
        embed(server, text)
            .await
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    Ok(Router::new()
        .route("/embed", post(handler))
        .route("/health", post(async || "ok"))
        .with_state(server))
}

async fn embed(server: Arc<Server>, text: String) -> Result<String> {
    let tokens = text.bytes().take(CONFIG.context).map(|byte| u32::from(byte) % VOCABULARY as u32);
    let tokens = Tensor::from_iter(tokens, &server.device)?.unsqueeze(0)?;
    let reserved = Tensor::zeros(
        (CONFIG.layers, 2, CONFIG.context, CONFIG.width),
        DType::F32,
        &server.device,
    )?;
    checkpoint!("tokenize");

    let id = server.next_id.fetch_add(1, Ordering::Relaxed);
    server.sessions.lock().unwrap().insert(id, reserved); // the fault
    let _close = server.fixed.then(|| CloseOnDrop(&server, id));
    checkpoint!("admit");

    let _turn = server.turns.acquire().await.map_err(candle_core::Error::wrap)?;
    let shared = Arc::clone(&server);
    let infer =
        in_current(move || shared.model.forward(&tokens)?.mean(1)?.squeeze(0)?.to_vec1::<f32>());
    let embedding =
        tokio::task::spawn_blocking(infer).await.map_err(candle_core::Error::wrap)??;
    checkpoint!("infer");

    server.sessions.lock().unwrap().remove(&id);
    Ok(format!("{embedding:?}"))
}

/// A runtime with no more blocking threads than the model uses.
///
/// Each thread that multiplies matrices keeps a buffer of its own. tokio's default pool adds threads
/// at random moments, up to 512, so memory would go on rising for a long time.
pub(crate) fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(MODEL_THREADS)
        .enable_all()
        .build()
}
