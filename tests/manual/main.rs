//! Keeps the manual true. Each Rust snippet stands, word for word, in `snippets.rs`, and so compiles.

#[cfg(target_os = "linux")]
mod outputs;
#[rustfmt::skip]
#[allow(unused, reason = "they are compiled, and never run")]
mod snippets;

use std::fs;
use std::path::Path;

fn without_spaces(code: &str) -> String {
    code.split_whitespace().collect()
}

#[test]
fn each_snippet_of_the_manual_is_compiled() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let compiled = without_spaces(include_str!("snippets.rs"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut checked = 0;
    for page in pages.chain([root.join("README.md")]) {
        for rest in fs::read_to_string(&page).unwrap().split("```rust").skip(1) {
            let (snippet, _) = rest.split_once("```").unwrap();
            // A program has one allocator, so that is installed apart from the rest.
            for part in without_spaces(snippet).split(&without_spaces(ALLOCATOR)) {
                assert!(compiled.contains(part), "{}: not compiled: {snippet}", page.display());
            }
            checked += 1;
        }
    }
    assert!(checked >= 10, "only {checked} snippets were found");
}

const ALLOCATOR: &str = "#[global_allocator]
    static ALLOC: leakfinder::Allocator = leakfinder::Allocator::system();";
