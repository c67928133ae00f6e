//! Transcribes a stream with Whisper, a second at a time, and never drops the audio that it is done with.

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::whisper::{self, Config, audio, model::Whisper};
use leakfinder::{LeakFinder, checkpoint};
use tokenizers::Tokenizer;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const FRAMES_PER_SECOND: usize = whisper::SAMPLE_RATE / whisper::HOP_LENGTH;

fn main() -> trial::Result {
    let (device, folder) = (Device::Cpu, trial::model_file("openai/whisper-tiny"));
    let read = |file| std::fs::read(folder.join(file));
    let config: Config = serde_json::from_slice(&read("config.json")?)?;
    let mut preprocessor: serde_json::Value =
        serde_json::from_slice(&read("preprocessor_config.json")?)?;
    let filters: Vec<Vec<f32>> = serde_json::from_value(preprocessor["mel_filters"].take())?;
    let filters = filters.concat();
    let tokenizer = Tokenizer::from_bytes(read("tokenizer.json")?)?;
    let start = tokenizer.token_to_id(whisper::SOT_TOKEN).ok_or("no start token")?;
    let weights = read("model.safetensors")?;
    let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &device)?;
    let mut model = Whisper::load(&weights, config.clone())?;
    let (mut heard, mut transcript) = (Vec::new(), String::new());

    let finder = LeakFinder::new();
    for second in finder.watch(0..40) {
        if trial::is_fixed() {
            heard.clear();
        }
        let tone = |sample| (sample as f32 * 0.01 * (1 + second % 7) as f32).sin();
        heard.extend((0..whisper::SAMPLE_RATE).map(tone)); // the fault
        checkpoint!("listen");

        let mel =
            audio::pcm_to_mel(&config, &heard[heard.len() - whisper::SAMPLE_RATE..], &filters);
        let mel = Tensor::from_vec(mel, (1, config.num_mel_bins, ()), &device)?;
        let features = model.encoder.forward(&mel.narrow(2, 0, FRAMES_PER_SECOND)?, true)?;
        checkpoint!("encode");

        let hidden = model.decoder.forward(&Tensor::new(&[[start]], &device)?, &features, true)?;
        let token = model.decoder.final_linear(&hidden)?.flatten_all()?.argmax(0)?.to_scalar()?;
        transcript += &tokenizer.decode(&[token], false)?;
        checkpoint!("decode");
    }
    trial::check(&finder.finish(), &[])
}
