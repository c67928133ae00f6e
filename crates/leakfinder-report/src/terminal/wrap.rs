//! Wraps prose to the width of the terminal.

use textwrap::{Options, WordSplitter};

use crate::text::printable;

/// Breaks a sentence at its spaces, so that no path or name is split. `taken` columns of the first
/// line are in use already, and each later line begins with `indent`.
pub(super) fn wrapped(sentence: &str, columns: usize, taken: usize, indent: &str) -> String {
    let start = " ".repeat(taken);
    let options = Options::new(columns)
        .initial_indent(&start)
        .subsequent_indent(indent)
        .break_words(false)
        .word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(printable(sentence).trim(), options).trim_start().to_owned()
}
