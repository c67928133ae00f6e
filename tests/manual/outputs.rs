//! Runs the worked example at the top of each page, and compares what it prints with the page.
//!
//! `cargo test --workspace` builds the examples and the command that this needs.

use std::path::Path;
use std::process::Command;

/// A size or a share may differ by this much, since buffers depend on the number of cores.
const TOLERANCE: f64 = 0.2;

/// The text of the first fenced block of a language.
fn block<'a>(page: &'a str, language: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

/// Runs a line of the manual with this build's programs. Returns its stdout and its stderr.
fn run(line: &str) -> String {
    let this_test = std::env::current_exe().unwrap();
    let built = this_test.ancestors().nth(2).unwrap();
    let line =
        line.replace("cargo run --release --example ", &format!("'{}'/examples/", built.display()));
    let output = Command::new("sh")
        .args(["-c", &format!("exec 2>&1; {line}")])
        .env("PATH", format!("{}:{}", built.display(), std::env::var("PATH").unwrap()))
        .output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

fn is_same_word(shown: &str, printed: &str) -> bool {
    let figure = |word: &str| word.trim_end_matches('%').parse::<f64>().ok();
    match figure(shown).zip(figure(printed)) {
        Some((a, b)) if shown.contains(['.', '%']) => (a - b).abs() <= TOLERANCE * a,
        _ => shown == printed,
    }
}

/// A line that ends in `…` stands for any that begins with its words.
fn is_same_line(shown: &str, printed: &str) -> bool {
    let mut printed = printed.split_whitespace();
    for word in shown.split_whitespace() {
        if word == "…" {
            return true;
        }
        if !printed.next().is_some_and(|printed| is_same_word(word, printed)) {
            return false;
        }
    }
    printed.next().is_none()
}

/// The page's lines must be among the printed ones, in the same order.
#[track_caller]
fn assert_true(file: &str) {
    let page = std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(file)).unwrap();
    let output = run(block(&page, "sh").lines().find(|line| line.contains("--example")).unwrap());
    let mut printed = output.lines();
    for shown in block(&page, "text").lines() {
        assert!(
            printed.any(|line| is_same_line(shown, line)),
            "{file} shows\n{shown}\n\nbut it prints\n{output}"
        );
    }
}

#[test]
fn a_wrong_line_number_or_size_is_noticed() {
    assert!(is_same_line("31 | grows by 44.2 KiB …", " 31 |  grows by 45.0 KiB per iteration"));
    assert!(!is_same_line("31 | grows", "32 | grows") && !is_same_line("44.2 KiB", "88.4 KiB"));
    assert!(!is_same_line("no leak", "no leak in 3"));
}

#[test]
fn the_trainers_leak() {
    assert_true("README.md");
    assert_true("docs/training.md");
}

#[test]
fn the_peak() {
    assert_true("docs/peak.md");
}

#[test]
fn the_kv_cache() {
    assert_true("docs/inference.md");
    assert!(run("cargo run --release --example prompts --fixed").starts_with("no leak"));
}

#[test]
fn the_server() {
    assert_true("docs/servers.md");
}

#[test]
fn the_gate() {
    assert_true("docs/ci.md");
}
