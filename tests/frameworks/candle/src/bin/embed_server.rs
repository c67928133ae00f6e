//! Serves MiniLM embeddings with axum, and caches each answer for good.
//!
//! An answer is the first token's row, which is a view of the whole output.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, Mutex};

use axum::{Router, extract::State, routing::post};
use candle_core::{DType, Device, IndexOp, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::bert::BertModel;
use leakfinder::{LeakFinder, TowerLayer, checkpoint, in_current};
use tokenizers::Tokenizer;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const CLIENTS: usize = 4;
const REQUESTS: usize = 600;
const FIXED_CACHE_ENTRIES: usize = 32;

struct Server {
    model: BertModel,
    tokenizer: Tokenizer,
    cache: Mutex<HashMap<String, Tensor>>,
}

impl Server {
    fn embed(&self, text: String) -> trial::Result<Vec<f32>> {
        let encoding = self.tokenizer.encode(text.as_str(), true)?;
        let tokens = Tensor::new(encoding.get_ids(), &Device::Cpu)?.unsqueeze(0)?;
        checkpoint!("tokenize");

        let embedding = self.model.forward(&tokens, &tokens.zeros_like()?, None)?.i((0, 0))?;
        checkpoint!("infer");

        let mut cache = self.cache.lock().unwrap();
        if trial::is_fixed() && cache.len() == FIXED_CACHE_ENTRIES {
            cache.clear();
        }
        cache.insert(text, embedding.clone()); // the fault
        checkpoint!("cache");
        Ok(embedding.to_vec1()?)
    }
}

async fn answer(State(server): State<Arc<Server>>, text: String) -> String {
    let embedding = tokio::task::spawn_blocking(in_current(move || server.embed(text))).await;
    format!("{:?}", embedding.unwrap().unwrap())
}

fn main() -> trial::Result {
    let folder = trial::model_file("sentence-transformers/all-MiniLM-L6-v2");
    let read = |file| std::fs::read(folder.join(file));
    let weights = read("model.safetensors")?;
    let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu)?;
    let model = BertModel::load(weights, &serde_json::from_slice(&read("config.json")?)?)?;
    let mut tokenizer = Tokenizer::from_bytes(read("tokenizer.json")?)?;
    tokenizer.with_padding(None);
    let server = Arc::new(Server { model, tokenizer, cache: Mutex::default() });

    let finder = Arc::new(LeakFinder::new());
    let app = Router::new().route("/embed", post(answer)).with_state(server);
    let app = app.layer(TowerLayer::new(finder.clone()));
    let runtime = tokio::runtime::Runtime::new()?;
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let address = listener.local_addr()?;
    runtime.spawn(axum::serve(listener, app).into_future());

    let clients: Vec<_> =
        (0..CLIENTS).map(|client| std::thread::spawn(move || ask(address, client))).collect();
    for client in clients {
        client.join().unwrap()?;
    }
    trial::check(&finder.report(), &[])
}

/// Sends one client's share of the requests, each with a text of its own.
fn ask(server: SocketAddr, client: usize) -> trial::Result {
    let words: Vec<_> = trial::TEXT.split_whitespace().collect();
    for request in (client..REQUESTS).step_by(CLIENTS) {
        let text = words[request..][..4 + request % 13].join(" ");
        let head = format!("connection: close\r\ncontent-length: {}", text.len());
        let (mut stream, mut response) = (TcpStream::connect(server)?, String::new());
        stream.write_all(format!("POST /embed HTTP/1.1\r\n{head}\r\n\r\n{text}").as_bytes())?;
        stream.read_to_string(&mut response)?;
        if !response.starts_with("HTTP/1.1 200") {
            return Err(format!("the server answered {response:?}").into());
        }
    }
    Ok(())
}
