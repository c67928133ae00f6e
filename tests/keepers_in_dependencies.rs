//! Keepers inside candle-transformers and tokenizers. Nothing is downloaded.
//!
//! The expected line numbers are those of the versions in `Cargo.lock`. Run these tests with
//! `cargo test --features pretrained --test keepers_in_dependencies`.
#![cfg(target_os = "linux")]

#[path = "../crates/leakfinder/tests/support/mod.rs"]
mod support;

use std::ops::Range;

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use candle_transformers::models::llama::{Cache, Config, Llama};
use leakfinder::{Leak, LeakFinder, Report, Verdict, checkpoint};
use support::{assert_blamed, assert_near, assert_verdict, isolated, scattered};
use tokenizers::Tokenizer;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::pre_tokenizers::whitespace::WhitespaceSplit;

#[global_allocator]
static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();

const USERS_CALL: &str = "// the user's call";

const KEYS: &str = "candle-transformers 0.11.1 src/models/llama.rs:300";
const VALUES: &str = "candle-transformers 0.11.1 src/models/llama.rs:301";
const MASKS: &str = "candle-transformers 0.11.1 src/models/llama.rs:224";
const MAP_OF_WORD_CACHES: &str = "tokenizers 0.23.2 src/models/bpe/model.rs:576";
const WORD_CACHE: &str = "tokenizers 0.23.2 src/models/bpe/model.rs:583";

const LAYERS: usize = 3;
const WIDTH: usize = 64;
const PROMPT_TOKENS: usize = 20;
const PROMPTS: usize = 64;

/// The package, version and line of a leak's innermost call in a dependency.
fn innermost(leak: &Leak) -> Option<String> {
    let call = leak.inside.last()?;
    Some(format!("{} {} {}", call.package, call.version.as_ref()?, call.at.as_ref()?))
}

#[track_caller]
fn leak_inside<'a>(report: &'a Report, line: &str) -> &'a Leak {
    let found = report.leaks().iter().find(|leak| innermost(leak).as_deref() == Some(line));
    found.unwrap_or_else(|| panic!("no leak inside {line}:\n{report}"))
}

/// A tokenizer that splits words into letters, and joins `t` and `h` again.
fn small_tokenizer() -> Tokenizer {
    let tokens = ('a'..='z').map(String::from).chain(["th".to_owned()]);
    let vocabulary: Vocab = tokens.zip(0_u32..).collect();
    let merges = vec![("t".to_owned(), "h".to_owned())];
    let mut tokenizer = Tokenizer::new(BPE::new(vocabulary, merges));
    tokenizer.with_pre_tokenizer(Some(WhitespaceSplit));
    tokenizer
}

/// A made-up word of seven letters for each of `numbers`, with spaces between them.
fn words(numbers: Range<usize>) -> String {
    let mut text = String::new();
    for number in numbers {
        for position in 0..7 {
            text.push(char::from(b'a' + scattered(number * 7 + position, 26) as u8));
        }
        text.push(' ');
    }
    text
}

/// Runs prompts through a tiny Llama whose weights are zero.
fn run_prompts(shares_cache: bool) -> Report {
    let config = Config {
        vocab_size: 32,
        hidden_size: WIDTH,
        intermediate_size: 32,
        num_hidden_layers: LAYERS,
        num_attention_heads: 2,
        num_key_value_heads: 2,
        max_position_embeddings: PROMPTS * PROMPT_TOKENS,
        ..Config::config_7b_v1(false)
    };
    let model = Llama::load(VarBuilder::zeros(DType::F32, &Device::Cpu), &config).unwrap();
    let empty_cache = Cache::new(true, DType::F32, &config, &Device::Cpu).unwrap();
    // The loop never touches the tokenizer, so its many blocks must take no blame.
    let tokenizer = small_tokenizer();
    let encoding = tokenizer.encode(words(0..3000), false).unwrap();

    let (mut cache, mut position) = (empty_cache.clone(), 0);
    let finder = LeakFinder::new();
    for tokens in finder.watch(encoding.get_ids().chunks(PROMPT_TOKENS).take(PROMPTS)) {
        if !shares_cache {
            (cache, position) = (empty_cache.clone(), 0);
        }
        let input = Tensor::new(tokens, &Device::Cpu).unwrap().unsqueeze(0).unwrap();
        model.forward(&input, position, &mut cache).unwrap(); // the user's call
        position += tokens.len();
        checkpoint!("forward");
    }
    finder.finish()
}

#[test]
fn one_cache_for_all_prompts_has_three_keepers_under_one_call() {
    isolated(|| {
        let report = run_prompts(true);
        assert_blamed(&report, &[USERS_CALL; 3]);
        let bytes_per_prompt = (LAYERS * PROMPT_TOKENS * WIDTH * size_of::<f32>()) as u64;
        for line in [KEYS, VALUES] {
            let leak = leak_inside(&report, line);
            assert_near(leak.bytes_per_iteration, bytes_per_prompt, 10);
            let outermost = leak.inside[0].function.as_deref().unwrap();
            assert!(outermost.contains("forward"), "{:#?}", leak.inside);
        }
        leak_inside(&report, MASKS);
    });
}

#[test]
fn a_fresh_cache_for_each_prompt_is_clean() {
    isolated(|| assert_verdict(&run_prompts(false), Verdict::NoLeak));
}

/// Encodes texts in which new words get rarer, as they do in real text. The tokenizer's cache has
/// room for 10,000 words, so it is still filling at the end.
fn encode_texts(clones_tokenizer: bool) -> Report {
    let shared = small_tokenizer();
    let finder = LeakFinder::new();
    for index in finder.watch(0..120) {
        let first = index * 40 - index * index / 10;
        let text = words(first..first + 120);
        let clone = clones_tokenizer.then(|| shared.clone());
        let tokenizer = clone.as_ref().unwrap_or(&shared);
        tokenizer.encode(text, false).unwrap(); // the user's call
        checkpoint!("encode");
    }
    finder.finish()
}

/// Each clone gets a cache of its own in a thread-local map, from which none is ever removed.
#[test]
fn a_tokenizer_that_is_cloned_for_each_text_leaks_in_the_map_of_caches() {
    isolated(|| {
        let report = encode_texts(true);
        assert_blamed(&report, &[USERS_CALL]);
        assert!(!leak_inside(&report, MAP_OF_WORD_CACHES).cause.contains("cache"), "{report}");
    });
}

#[test]
fn a_shared_tokenizer_grows_only_in_its_cache_of_words() {
    isolated(|| {
        let report = encode_texts(false);
        assert_blamed(&report, &[USERS_CALL]);
        assert!(leak_inside(&report, WORD_CACHE).cause.contains("like a cache"), "{report}");
    });
}
