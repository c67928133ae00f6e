//! Keeps text from a recording from acting on the terminal or page that shows it.

use std::borrow::Cow;

/// Names longer than this lose their middle.
const MAX_NAME: usize = 72;
/// An editor must be able to open a path, so only an absurd one is shortened.
const MAX_PATH: usize = 320;

/// Escapes the characters that move the cursor, reorder text or hide it.
///
/// ```
/// use leakfinder_report::printable;
///
/// assert_eq!(printable("naïve"), "naïve");
/// assert_eq!(printable("log\n\x1b[2J"), r"log\n\u{1b}[2J");
/// ```
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    Cow::Owned(escaped)
}

pub(crate) fn is_unprintable(character: char) -> bool {
    let reorders = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}'
    );
    let breaks_line = matches!(character, '\u{2028}' | '\u{2029}');
    let invisible = matches!(
        character,
        '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}'
    );
    character.is_control() || reorders || breaks_line || invisible
}

pub(crate) fn shortened(name: &str) -> String {
    without_middle(name, MAX_NAME)
}

pub(crate) fn shortened_path(path: &str) -> String {
    without_middle(path, MAX_PATH)
}

/// A path's end tells as much as a statement's start.
pub(crate) fn without_middle(name: &str, most: usize) -> String {
    let length = name.chars().count();
    if length <= most {
        return name.to_owned();
    }
    let kept = most / 2 - 1;
    name.chars().take(kept).chain(['…']).chain(name.chars().skip(length - kept)).collect()
}

/// A step's or function's name as it stands in a sentence.
pub(crate) fn quoted(name: &str) -> String {
    format!("`{}`", shortened(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_bidi_overrides_are_escaped() {
        assert_eq!(printable("a\r\u{9b}\u{202e}\u{2028}b"), r"a\r\u{9b}\u{202e}\u{2028}b");
        assert!(matches!(printable("前向 <b>"), Cow::Borrowed("前向 <b>")));
    }

    #[test]
    fn a_long_name_keeps_both_ends() {
        let name = shortened(&format!("start{}end", "é".repeat(1000)));
        assert!(name.starts_with("start") && name.ends_with("end"));
        assert!(name.chars().count() <= MAX_NAME);
    }
}
