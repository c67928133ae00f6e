//! Keeps a report from being printed twice under `leakfinder run`, which prints one when the program ends.

use std::path::PathBuf;

use leakfinder_report::{Findings, live};

/// The folder in which `leakfinder run` looks for word of the reports that the program has shown.
fn folder() -> Option<PathBuf> {
    std::env::var_os("LEAKFINDER_SHOWN").map(PathBuf::from)
}

/// True if `leakfinder run` will print the report, so that the finder need not do so unasked.
#[cfg_attr(feature = "off", allow(dead_code))]
pub(crate) fn will_report() -> bool {
    folder().is_some()
}

/// Tells `leakfinder run` that the program has formatted these findings for a reader.
pub(crate) fn tell_shown(findings: &Findings) {
    if let Some(folder) = folder() {
        // If this fails, the reader only sees the report again.
        _ = std::fs::File::create(folder.join(live::fingerprint(findings)));
    }
}
