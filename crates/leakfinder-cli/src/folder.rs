//! Folders of recordings.

use std::collections::BTreeSet;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::Context;
use leakfinder_recording::file;
use tempfile::TempDir;

/// A file to read.
#[derive(Debug)]
pub(crate) struct Input {
    pub(crate) path: PathBuf,
    /// Whether the file may be no recording, such as a log in the same folder, without an error.
    pub(crate) optional: bool,
}

/// The files in a folder, sorted by name. Hidden ones are left out, since they are a writer's
/// drafts.
pub(crate) fn list(folder: &Path) -> anyhow::Result<Vec<Input>> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.with_context(|| format!("{}: cannot be listed", folder.display()))?;
    let paths: BTreeSet<_> = (entries.iter())
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(fs::DirEntry::path)
        .filter(|path| path.is_file())
        .collect();
    let optional = |path: &Path| {
        path.extension().is_none_or(|found| found != file::EXTENSION) || file::is_other_json(path)
    };
    Ok(paths.into_iter().map(|path| Input { optional: optional(&path), path }).collect())
}

/// The files that `paths` name, each once.
pub(crate) fn inputs(paths: &[PathBuf]) -> Vec<Input> {
    // What cannot be listed is read as a file, which either works or gives the cause.
    let as_file = |path: &PathBuf| vec![Input { path: path.clone(), optional: false }];
    let mut seen = BTreeSet::new();
    (paths.iter())
        .flat_map(|path| list(path).unwrap_or_else(|_| as_file(path)))
        .filter(|Input { path, .. }| seen.insert(fs::canonicalize(path).unwrap_or(path.clone())))
        .collect()
}

/// The folder that a command records into.
pub(crate) struct OutFolder {
    path: PathBuf,
    /// The files that were in the folder before the command ran.
    older: BTreeSet<PathBuf>,
    temporary: Option<TempDir>,
}

impl OutFolder {
    /// Makes the folder, or a temporary one that is removed unless it is kept.
    pub(crate) fn prepare(wanted: Option<&Path>) -> anyhow::Result<Self> {
        let Some(wanted) = wanted else {
            let temporary = TempDir::with_prefix("leakfinder-")
                .context("cannot make a temporary folder; name another with --out")?;
            let path = temporary.path().to_owned();
            return Ok(Self { path, older: BTreeSet::new(), temporary: Some(temporary) });
        };
        // Better to fail now than to find no recording after a night's run.
        let path = fs::create_dir_all(wanted)
            .and_then(|()| tempfile::tempfile_in(wanted))
            .and_then(|_| path::absolute(wanted))
            .with_context(|| format!("{}: cannot record into this folder", wanted.display()))?;
        let older = list(&path)?.into_iter().map(|input| input.path).collect();
        Ok(Self { path, older, temporary: None })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn keep(&mut self) {
        if let Some(temporary) = self.temporary.take() {
            _ = temporary.keep();
        }
    }

    pub(crate) fn was_empty(&self) -> bool {
        self.older.is_empty()
    }

    /// The recordings that have appeared since the folder was prepared.
    pub(crate) fn new_recordings(&self) -> anyhow::Result<Vec<Input>> {
        let mut inputs = list(&self.path)?;
        inputs.retain(|input| !input.optional && !self.older.contains(&input.path));
        Ok(inputs)
    }
}

/// Why a command may have left no recording.
pub(crate) fn why_no_recording() -> &'static str {
    if env::var("LEAKFINDER").is_ok_and(|switch| switch.eq_ignore_ascii_case("off")) {
        "LEAKFINDER=off is set, which turns every finder off"
    } else {
        "no finder ran in it; the program must make a `LeakFinder` and `watch` its loop, and be \
         built without the feature `off`"
    }
}
