//! The report JSON.

use serde::Serialize;

use crate::findings::Findings;
use crate::text::is_unprintable;

/// Raised only when a field changes its meaning or goes away.
const SCHEMA: u32 = 1;

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    #[serde(flatten)]
    findings: &'a Findings,
}

/// The findings as one JSON object. What was not measured is `null`.
///
/// ```
/// let json = leakfinder_report::json(&Default::default());
/// assert!(json.contains(r#""schema": 1"#));
/// assert!(json.contains(r#""verdict": "inconclusive""#));
/// ```
// Inlined so that only a program which asks for JSON compiles the serializers.
#[inline]
pub fn json(findings: &Findings) -> String {
    // Serialising to a string fails only on a map whose keys are not strings, and there is none.
    let json = serde_json::to_string_pretty(&Document { schema: SCHEMA, findings });
    escape_unprintable(&json.unwrap_or_default())
}

/// JSON is read in terminals too, and serde_json escapes only the ASCII controls. The others can
/// occur only inside strings, so the result parses to the same value.
fn escape_unprintable(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character != '\n' && is_unprintable(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                escaped.push_str(&format!("\\u{unit:04x}"));
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}
