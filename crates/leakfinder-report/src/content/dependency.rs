//! The line inside a dependency to which a call of the user's leads.
//!
//! A sentence names it in full. A table has room only for the end of its path, so a second table
//! follows with the crate, the version and the source text.

use leakfinder_recording::{Arrange, DependencyCall, SourceLine};

use super::places::file_and_line;
use super::table::Align::Left;
use super::table::Table;
use crate::text::{printable, quoted, shortened};

/// The words that follow the user's line in a sentence, or nothing if there are no `calls`.
///
/// ```
/// use leakfinder_recording::{DependencyCall, Frame, Location};
/// use leakfinder_report::inside_clause;
///
/// let at = Location { file: "src/cache.rs".into(), line: 40, column: None };
/// let frame = Frame { function: None, at: Some(at) };
/// let call = DependencyCall::new("loader".into(), Some("1.2.0".into()), frame);
/// assert_eq!(inside_clause(&[call]), ", inside loader 1.2.0 (src/cache.rs:40)");
/// assert_eq!(inside_clause(&[]), "");
/// ```
pub fn inside_clause(calls: &[DependencyCall]) -> String {
    match calls.last() {
        Some(call) => format!(", inside {}", printable(&full_name(call))),
        None => String::new(),
    }
}

/// For example, "candle-transformers 0.11.1 (src/models/llama.rs:300)".
pub(crate) fn full_name(call: &DependencyCall) -> String {
    let package = package_and_version(call);
    match (&call.at, &call.function) {
        (Some(at), _) => format!("{package} ({})", file_and_line(at)),
        (None, Some(function)) => format!("{package} ({})", quoted(function)),
        (None, None) => package,
    }
}

pub(super) fn package_and_version(call: &DependencyCall) -> String {
    match &call.version {
        Some(version) => format!("{} {}", shortened(&call.package), shortened(version)),
        None => shortened(&call.package),
    }
}

/// The file's name and the line, as in "llama.rs:300".
pub(crate) fn short_name(call: &DependencyCall) -> String {
    let Some(at) = &call.at else {
        return shortened(call.function.as_deref().unwrap_or(&call.package));
    };
    let mut components = at.file.rsplit(['/', '\\']);
    // These two names say nothing by themselves.
    let name = match (components.next().unwrap_or_default(), components.next()) {
        ("mod.rs", Some(folder)) => format!("{folder}/mod.rs"),
        ("lib.rs", _) => format!("{}/lib.rs", call.package),
        (name, _) => name.to_owned(),
    };
    format!("{}:{}", shortened(&name), at.line)
}

/// The calls up to the first that only wraps a layer, such as candle-nn's `Linear::forward`.
pub(super) fn of_model(calls: &[DependencyCall]) -> &[DependencyCall] {
    const WRAPPERS: [&str; 2] = ["src/models/with_tracing.rs", "src/quantized_nn.rs"];
    let is_wrapper = |call: &DependencyCall| {
        call.package == "candle-nn"
            || call.at.as_ref().is_some_and(|at| WRAPPERS.contains(&at.file.as_str()))
    };
    &calls[..calls.iter().position(is_wrapper).unwrap_or(calls.len())]
}

/// The call that a table names: the model's innermost, or else the wrapper's.
pub(super) fn shown(calls: &[DependencyCall]) -> Option<&DependencyCall> {
    of_model(calls).last().or(calls.last())
}

/// A table's cell for the user's line and the dependency's: "src/main.rs:21 > llama.rs:300".
pub(super) fn cell(users_line: String, calls: &[DependencyCall]) -> String {
    match shown(calls) {
        Some(call) => format!("{users_line} > {}", short_name(call)),
        None => users_line,
    }
}

/// The text of the call's line, if the recording has it.
pub(crate) fn source_text<'a>(call: &DependencyCall, sources: &'a [SourceLine]) -> Option<&'a str> {
    source_line(call, sources).map(str::trim)
}

/// The same with its indent, so that columns count.
pub(super) fn source_line<'a>(call: &DependencyCall, sources: &'a [SourceLine]) -> Option<&'a str> {
    let at = call.source_location()?;
    SourceLine::find(sources, &at.file, at.line)
}

/// The table that explains the short names of `calls`. It is `None` if there are no calls.
pub(super) fn legend<'a>(
    calls: impl Iterator<Item = &'a DependencyCall>,
    sources: &[SourceLine],
) -> Option<Table> {
    let mut rows = Vec::new();
    for call in calls {
        let text = source_text(call, sources).map(shortened).unwrap_or_default();
        let row = [short_name(call), package_and_version(call), text];
        if !rows.contains(&row) {
            rows.push(row);
        }
    }
    if rows.is_empty() {
        return None;
    }
    let has_text = rows.iter().any(|[.., text]| !text.is_empty());
    let columns = [("inside", Left), ("crate", Left), (if has_text { "source" } else { "" }, Left)];
    Some(Table::new(columns, &rows, |_| (), Clone::clone))
}

/// Says which crate each of the files is in: "llama.rs is in candle-transformers 0.11.1".
pub(super) fn files_and_crates<'a>(
    calls: impl Iterator<Item = &'a DependencyCall>,
) -> Option<String> {
    let mut files = Vec::new();
    for call in calls.filter(|call| call.at.is_some()) {
        let name = short_name(call);
        let file = name.rsplit_once(':').map_or(name.as_str(), |(file, _)| file);
        files.push((package_and_version(call), file.to_owned()));
    }
    files.arrange_by(Ord::cmp);
    files.dedup();
    let mut clauses = Vec::new();
    for of_package in files.chunk_by(|a, b| a.0 == b.0) {
        let names: Vec<_> = of_package.iter().map(|(_, file)| file.as_str()).collect();
        let verb = if names.len() == 1 { "is" } else { "are" };
        clauses.push(format!("{} {verb} in {}", names.join(", "), of_package[0].0));
    }
    (!clauses.is_empty()).then(|| clauses.join("; "))
}
