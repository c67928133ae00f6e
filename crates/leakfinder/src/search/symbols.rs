//! Resolves stacks, and tells the user's frames from those of std and of dependencies.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use leakfinder_probe::{RawFrame, StackId, release_symbols, resolve};
use leakfinder_recording::heap::Stack;
use leakfinder_recording::{Evidence, Frame, Location, SourceLine};
use rustc_hash::FxHashMap;

use crate::checkpoint::Site;

const MAX_PATH: usize = 8;
const MAX_SOURCE_BYTES: u64 = 4 << 20;
const MAX_LINE_CHARS: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Std,
    Candle,
    /// Another dependency, or leakfinder itself.
    Other,
    User,
}

pub(super) struct Symbols {
    frames: FxHashMap<usize, Vec<RawFrame>>,
    /// The files of the loop and its checkpoints, as the compiler named them: relative to the user's
    /// workspace. The loop's comes first, but is on no stack if a helper there calls `watch`.
    user_files: Vec<&'static Path>,
    workspace: Option<PathBuf>,
    /// Without line tables, the user's frames are known by their crate.
    user_crates: Vec<String>,
    time: Duration,
    loaded: bool,
}

impl Symbols {
    pub(super) fn new(program: &str) -> Self {
        // Cargo ends the name of a test's executable with a hash.
        let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
        let name = program
            .rsplit_once('-')
            .filter(|(_, end)| is_hash(end))
            .map_or(program, |split| split.0);
        Self {
            frames: FxHashMap::default(),
            user_files: Vec::new(),
            workspace: None,
            user_crates: vec![name.replace('-', "_")],
            time: Duration::ZERO,
            loaded: false,
        }
    }

    pub(super) fn add_user_site(&mut self, site: &Site) {
        let file = Path::new(site.file);
        if file.is_relative() && file.file_name().is_some() && !self.user_files.contains(&file) {
            self.user_files.push(file);
        }
        let name = site.module.split("::").next().unwrap_or_default();
        if !name.is_empty() && self.user_crates.iter().all(|known| known != name) {
            self.user_crates.push(name.to_owned());
        }
    }

    pub(super) fn time(&self) -> Duration {
        self.time
    }

    /// Frees the debug information, which is far larger than the frames taken from it.
    pub(super) fn release(&mut self) {
        if std::mem::take(&mut self.loaded) {
            let start = Instant::now();
            release_symbols();
            self.time += start.elapsed();
        }
    }

    pub(super) fn describe(&mut self, stacks: &[Option<StackId>]) -> Vec<Stack> {
        let stacks: Vec<_> =
            stacks.iter().map(|id| id.map(StackId::addresses).unwrap_or_default()).collect();
        let start = Instant::now();
        for &address in stacks.iter().flatten() {
            self.frames.entry(address).or_insert_with(|| {
                self.loaded = true;
                resolve(address)
            });
        }
        self.time += start.elapsed();
        if self.workspace.is_none() {
            self.workspace = self.user_files.iter().find_map(|file| {
                stacks.iter().find_map(|addresses| self.workspace_of(file, addresses))
            });
        }
        let mut owners = FxHashMap::default();
        for (&address, frames) in &self.frames {
            owners
                .insert(address, frames.iter().map(|frame| self.owner(frame)).collect::<Vec<_>>());
        }
        let owned =
            |address: &usize| self.frames[address].iter().zip(owners[address].iter().copied());
        stacks
            .iter()
            .map(|addresses| self.stack(addresses.iter().flat_map(owned).collect()))
            .collect()
    }

    fn workspace_of(&self, relative: &Path, addresses: &[usize]) -> Option<PathBuf> {
        let frames = addresses.iter().rev().flat_map(|address| &self.frames[address]);
        let mut files =
            frames.filter(|frame| self.owner(frame) == Owner::User).filter_map(|f| f.file.as_ref());
        let file = files.find(|file| file.ends_with(relative))?;
        file.ancestors().nth(relative.components().count()).map(Path::to_owned)
    }

    fn owner(&self, frame: &RawFrame) -> Owner {
        let Some(file) = &frame.file else {
            let name = frame.function.as_deref().unwrap_or_default();
            let name = name.trim_start_matches(['<', '&']).trim_start_matches("mut ");
            return match name.split("::").next().unwrap_or_default() {
                "std" | "core" | "alloc" | "hashbrown" | "" => Owner::Std,
                "candle_core" => Owner::Candle,
                name if self.user_crates.iter().any(|known| known == name) => Owner::User,
                _ => Owner::Other,
            };
        };
        let within = self.workspace.as_ref().map(|workspace| file.strip_prefix(workspace));
        let text = file.to_string_lossy();
        let has = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
        if has(&["/rustc/", "/rust/deps/", "/rustlib/src/"]) {
            Owner::Std
        } else if has(&["/candle-core"]) && !has(&["/examples/", "/tests/"]) {
            Owner::Candle
        } else if has(&[
            "/registry/src/",
            "/git/checkouts/",
            "/leakfinder/src/watch.rs",
            "/leakfinder/src/finder.rs",
        ]) || !text.ends_with(".rs")
            || within.is_some_and(|path| {
                path.is_err() || path.is_ok_and(|path| path.starts_with("vendor"))
            })
        {
            Owner::Other
        } else {
            Owner::User
        }
    }

    fn stack(&self, frames: Vec<(&RawFrame, Owner)>) -> Stack {
        let name = |frame: &RawFrame| frame.function.clone().unwrap_or_default();
        // The allocator's shim counts as code of the crate that installs it.
        let is_ours = |(frame, _): &(&RawFrame, Owner)| {
            let function = frame.function.as_deref().unwrap_or_default();
            ["__rust_alloc", "__rust_realloc", "leakfinder_probe::"]
                .iter()
                .any(|part| function.contains(part))
                || frame
                    .file
                    .as_ref()
                    .is_some_and(|file| file.to_string_lossy().contains("leakfinder-probe"))
        };
        let frames = &frames[frames.iter().rposition(is_ours).map_or(0, |last| last + 1)..];
        let callees =
            &frames[..frames.iter().position(|f| f.1 == Owner::User).unwrap_or(frames.len())];

        let by_candle =
            callees.iter().find(|f| f.1 != Owner::Std).is_some_and(|f| f.1 == Owner::Candle);
        let calls = |parts: &[&str]| {
            let mut of_std = callees.iter().take_while(|f| f.1 != Owner::Candle);
            of_std.any(|(frame, _)| parts.iter().any(|part| name(frame).contains(part)))
        };
        let regrown = calls(&["finish_grow", "grow_amortized", "grow_one", "reserve_rehash"]);
        let mut ops = callees.iter().rev().filter(|f| f.1 == Owner::Candle);
        let users = frames.iter().filter(|f| f.1 == Owner::User);
        Stack {
            path: users.take(MAX_PATH).map(|(frame, _)| self.frame(frame)).collect(),
            op: ops.find_map(|(frame, _)| short_name(frame.function.as_deref()?)),
            by_candle,
            regrown,
            reserved: !regrown && calls(&["with_capacity"]),
        }
    }

    fn frame(&self, frame: &RawFrame) -> Frame {
        let at =
            frame.file.as_ref().zip(frame.line.filter(|&line| line > 0)).map(|(file, line)| {
                let relative =
                    self.workspace.as_ref().and_then(|workspace| file.strip_prefix(workspace).ok());
                let file = relative.unwrap_or(file).to_string_lossy().into_owned();
                Location { file, line, column: frame.column.filter(|&column| column > 0) }
            });
        Frame { function: frame.function.clone(), at }
    }

    /// Copies the lines that the evidence refers to, so that a reader needs no source.
    pub(super) fn copy_sources(&self, evidence: &mut Evidence) {
        let of_keepers = evidence.keepers.iter().flat_map(|keeper| {
            keeper.path.iter().take(1).chain(keeper.sites.iter().map(|site| &site.frame))
        });
        let frames =
            of_keepers.chain(evidence.out_of_memory.iter().filter_map(|oom| oom.frame.as_ref()));
        let mut wanted: Vec<_> =
            frames.filter_map(|f| f.at.as_ref()).map(|at| (&at.file, at.line)).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let mut sources = Vec::new();
        for lines in wanted.chunk_by(|a, b| a.0 == b.0) {
            let file = lines[0].0;
            let in_workspace =
                self.workspace.as_ref().and_then(|workspace| read(&workspace.join(file)));
            let text = in_workspace.or_else(|| read(Path::new(file))).unwrap_or_default();
            sources.extend(lines.iter().filter_map(|&(_, line)| {
                let text =
                    text.lines().nth(line as usize - 1)?.chars().take(MAX_LINE_CHARS).collect();
                Some(SourceLine { file: file.clone(), line, text })
            }));
        }
        evidence.sources = sources;
    }
}

fn read(path: &Path) -> Option<String> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_SOURCE_BYTES)?;
    std::fs::read_to_string(path).ok()
}

/// The last name in a path, without generic arguments: `add` of `<Tensor as Add<B>>::add<f32>`.
fn short_name(function: &str) -> Option<String> {
    let mut depth = 0_usize;
    let outside = |&character: &char| {
        depth += usize::from(character == '<');
        let outside = depth == 0;
        depth = depth.saturating_sub(usize::from(character == '>'));
        outside
    };
    let path: String = function.chars().filter(outside).collect();
    path.rsplit("::").find(|name| !name.is_empty() && !name.starts_with('{')).map(str::to_owned)
}
