//! Adds the lines that a program had no memory to look up, from its binary.
//!
//! The binary is named by the user or by the program that `run` started, never by a recording.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use addr2line::Loader;
use anyhow::{Context, anyhow};
use leakfinder_analysis::{Sites, resolve};
use leakfinder_recording::{Build, Recording, Symbol};
use object::{Object, ReadCache};

/// A program's executable file.
#[derive(Debug)]
pub(crate) struct Binary {
    path: PathBuf,
    id: String,
}

impl Binary {
    pub(crate) fn open(path: &Path) -> anyhow::Result<Self> {
        let identify = || -> anyhow::Result<String> {
            let file = File::open(path)?;
            let size = file.metadata()?.len();
            let cache = ReadCache::new(file);
            Ok(Build::identify(object::File::parse(&cache)?.build_id()?, size))
        };
        let id = identify()
            .with_context(|| format!("{}: cannot be read as a program", path.display()))?;
        Ok(Self { path: path.to_owned(), id })
    }

    /// The binaries that programs have linked to from `folder`.
    pub(crate) fn all_in(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::open(&entry.path()).ok()).collect()
    }

    /// Whether `recording` has addresses of this very build.
    pub(crate) fn made(&self, recording: &Recording) -> bool {
        recording.unresolved().any(|(build, _)| build.binary == self.id)
    }

    /// Turns the recording's addresses into lines, if it has any.
    pub(crate) fn add_lines(&self, recording: &mut Recording) -> anyhow::Result<()> {
        let Some((latest, _)) = recording.unresolved().last() else { return Ok(()) };
        let path = self.path.display();
        if !self.made(recording) {
            let program = &recording.run.program;
            return Err(anyhow!("{path}: is not the build of `{program}` that made the recording"));
        }
        let loader = Loader::new(&self.path)
            .map_err(|error| anyhow!("{path}: its symbols cannot be read: {error}"))?;
        let mut sites = Sites::default();
        sites.user_code = latest.user_code.clone();
        for (_, stacks) in recording.unresolved() {
            let addresses = sites.unknown(&stacks).into_iter();
            sites.learn(addresses.map(|address| (address, calls_at(&loader, address))));
        }
        resolve(recording, &mut sites);
        recording.copy_sources(|file| sites.source_path(file).into_iter().collect());
        Ok(())
    }
}

/// The calls that return to `address`, innermost first.
fn calls_at(loader: &Loader, address: u64) -> Vec<Symbol> {
    let call = address.wrapping_sub(1);
    let mut frames = loader.find_frames(call).ok();
    let frames = std::iter::from_fn(|| frames.as_mut()?.next().ok()?);
    let symbol = |frame: addr2line::Frame<'_, _>| Symbol {
        function: frame.function.and_then(|name| Some(name.demangle().ok()?.into_owned())),
        file: frame.location.as_ref().and_then(|at| at.file).map(PathBuf::from),
        line: frame.location.as_ref().and_then(|at| at.line),
        column: frame.location.as_ref().and_then(|at| at.column),
    };
    let mut calls: Vec<_> = frames.map(symbol).collect();
    // Line tables name only inlined functions. An address in another library has no name at all.
    let is_ours = loader
        .get_section_range(b".text")
        .is_some_and(|text| (text.begin..text.end).contains(&call));
    if let Some(name) = loader.find_symbol(call).filter(|_| is_ours) {
        let mut outermost = calls.pop().unwrap_or_default();
        let demangle = || addr2line::demangle_auto(name.into(), None).into();
        outermost.function.get_or_insert_with(demangle);
        calls.push(outermost);
    }
    calls
}
