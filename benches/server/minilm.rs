//! The example's server with all-MiniLM-L6-v2 as its model, and with the same fault.

#[path = "../../examples/pretrained/hub.rs"]
mod hub;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use candle_core::{Device, Tensor};
use candle_transformers::models::bert::{BertModel, Config};
use hub::Result;
use leakfinder::{checkpoint, in_current};
use tokenizers::Tokenizer;
use tokio::sync::Semaphore;

const MODEL: &str = "sentence-transformers/all-MiniLM-L6-v2";
const MODEL_THREADS: usize = 2;
const SESSION_BYTES: usize = 72 << 10;

struct Server {
    tokenizer: Tokenizer,
    model: BertModel,
    turns: Semaphore,
    next_id: AtomicU64,
    sessions: Mutex<HashMap<u64, Vec<u8>>>,
}

pub(crate) fn router() -> Result<Router> {
    let (config, mut tokenizer, weights) = hub::load::<Config>(MODEL, &Device::Cpu)?;
    // The tokenizer's file pads every text to 128 tokens.
    tokenizer.with_padding(None);
    let server = Arc::new(Server {
        tokenizer,
        model: BertModel::load(weights, &config)?,
        turns: Semaphore::new(MODEL_THREADS),
        next_id: AtomicU64::new(0),
        sessions: Mutex::default(),
    });
    let handler = |State(server), text| async {
        embed(server, text)
            .await
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    };
    Ok(Router::new().route("/embed", post(handler)).with_state(server))
}

async fn embed(server: Arc<Server>, text: String) -> Result<String> {
    let encoding = server.tokenizer.encode(text, true)?;
    let tokens = Tensor::new(encoding.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
    checkpoint!("tokenize");

    let id = server.next_id.fetch_add(1, Ordering::Relaxed);
    let session = vec![1; SESSION_BYTES];
    server.sessions.lock().unwrap().insert(id, session);
    checkpoint!("admit");

    let _turn = server.turns.acquire().await?;
    let shared = Arc::clone(&server);
    let infer = in_current(move || {
        let hidden = shared.model.forward(&tokens, &tokens.zeros_like()?, None)?;
        hidden.mean(1)?.squeeze(0)?.to_vec1::<f32>()
    });
    let embedding = tokio::task::spawn_blocking(infer).await??;
    checkpoint!("infer");

    server.sessions.lock().unwrap().remove(&id);
    Ok(format!("{embedding:?}"))
}
