//! Fetches a pretrained model's files.

use std::path::{Path, PathBuf};

use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use hf_hub::Cache;
use hf_hub::api::sync::{ApiBuilder, ApiError};
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A model's configuration, tokenizer and weights.
///
/// They come from the Hugging Face hub, or from the folder that `MODEL_FOLDER` names.
pub(crate) fn load<Config: DeserializeOwned>(
    model: &str,
    device: &Device,
) -> Result<(Config, Tokenizer, VarBuilder<'static>)> {
    let config = serde_json::from_slice(&read(model, "config.json")?)?;
    let tokenizer = Tokenizer::from_bytes(read(model, "tokenizer.json")?)?;
    let weights = read(model, "model.safetensors")?;
    Ok((config, tokenizer, VarBuilder::from_buffered_safetensors(weights, DType::F32, device)?))
}

fn read(model: &str, file: &str) -> Result<Vec<u8>> {
    let path = match std::env::var_os("MODEL_FOLDER") {
        Some(folder) => Path::new(&folder).join(file),
        None => download(model, file).map_err(|cause| {
            format!("cannot download {file} of {model}: {cause}; set MODEL_FOLDER to use a copy")
        })?,
    };
    std::fs::read(&path).map_err(|cause| format!("cannot read {}: {cause}", path.display()).into())
}

fn download(model: &str, file: &str) -> Result<PathBuf> {
    let repository = ApiBuilder::from_env().build()?.model(model.into());
    match repository.get(file) {
        // hf-hub needs an ETag in the answer to a range request, which some mirrors leave out.
        Err(ApiError::MissingHeader(_)) => {
            let path = Cache::from_env().path().join("without-etag").join(model).join(file);
            download_whole(&repository.url(file), &path).map(|()| path)
        }
        other => Ok(other?),
    }
}

fn download_whole(url: &str, path: &Path) -> Result<()> {
    if let Some(folder) = path.parent().filter(|_| !path.exists()) {
        std::fs::create_dir_all(folder)?;
        let mut partial = tempfile::NamedTempFile::new_in(folder)?;
        std::io::copy(&mut ureq::get(url).call()?.into_reader(), &mut partial)?;
        partial.persist(path)?;
    }
    Ok(())
}
