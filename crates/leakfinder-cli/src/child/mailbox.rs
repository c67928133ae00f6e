//! The temporary folders in which a command's finders leave word for `leakfinder run`.

use std::io;
use std::path::PathBuf;

use leakfinder_report::{Findings, live};
use tempfile::TempDir;

pub(crate) struct Mailbox(TempDir);

impl Mailbox {
    pub(crate) fn new() -> io::Result<Self> {
        let mailbox = Self(TempDir::with_prefix("leakfinder-run-")?);
        std::fs::create_dir(mailbox.binaries())?;
        std::fs::create_dir(mailbox.shown())?;
        Ok(mailbox)
    }

    /// The folder that gets a link to each binary whose symbols a finder could not read.
    pub(crate) fn binaries(&self) -> PathBuf {
        self.0.path().join("binaries")
    }

    /// The folder that gets an empty file for each report that the program has formatted.
    pub(super) fn shown(&self) -> PathBuf {
        self.0.path().join("shown")
    }

    /// Whether the program itself has already shown a report with the same answer.
    pub(crate) fn has_shown(&self, findings: &Findings) -> bool {
        self.shown().join(live::fingerprint(findings)).exists()
    }
}
