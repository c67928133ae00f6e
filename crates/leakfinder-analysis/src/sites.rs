//! Makes sites of stacks, by telling the user's frames from those of std and of dependencies.

use std::path::{Path, PathBuf};

use leakfinder_recording::scan::{Site, Stack};
use leakfinder_recording::{Container, Frame, Location, Part, Symbol, UserCode};
use rustc_hash::FxHashMap;

const MAX_PATH: usize = 8;
/// Parts of the paths of the files that define each container, those built on others first.
const CONTAINERS: [(&str, Container); 10] = [
    ("/mpmc/", Container::Channel),
    ("/mpsc/", Container::Channel),
    ("channel", Container::Channel),
    ("hashbrown", Container::Map),
    ("/btree/", Container::Map),
    ("/vec_deque/", Container::Queue),
    ("/binary_heap/", Container::Queue),
    ("/alloc/src/sync.rs", Container::Links),
    ("/alloc/src/rc.rs", Container::Links),
    ("/alloc/src/boxed.rs", Container::Links),
];

/// The passes of training that a stack can show: a part of candle's path, its file, and its module.
const PASSES: [(&str, &str, &str, Part); 2] = [
    ("/candle-core", "/backprop.rs", "candle_core::backprop::", Part::Backward),
    ("/candle-nn", "/optim.rs", "candle_nn::optim::", Part::Optimizer),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Std,
    Candle,
    /// Another dependency, or leakfinder itself.
    Other,
    User,
}

/// The symbols that have been read of one binary, and what they say of stacks.
#[derive(Debug, Default)]
pub struct Sites {
    /// What is known to be the user's.
    pub user_code: UserCode,
    symbols: FxHashMap<u64, Vec<Symbol>>,
    workspace: Option<PathBuf>,
}

impl Sites {
    /// The addresses of `stacks` whose symbols have not been read, in order.
    pub fn unknown(&self, stacks: &[Stack]) -> Vec<u64> {
        let addresses = stacks.iter().flat_map(|stack| &stack.addresses).copied();
        let mut unknown: Vec<_> = addresses.filter(|a| !self.symbols.contains_key(a)).collect();
        unknown.sort_unstable();
        unknown.dedup();
        unknown
    }

    /// Takes the calls at some addresses, innermost first.
    pub fn learn(&mut self, symbols: impl IntoIterator<Item = (u64, Vec<Symbol>)>) {
        self.symbols.extend(symbols);
    }

    /// Where the file of a site lay when the binary was built, if its symbols say so.
    pub fn source_path(&self, file: &str) -> Option<PathBuf> {
        let path = self.workspace.as_deref().unwrap_or(Path::new("")).join(file);
        self.symbols.values().flatten().any(|s| s.file.as_ref() == Some(&path)).then_some(path)
    }

    /// Fills in the site of each stack whose symbols have all been read.
    pub fn describe(&mut self, stacks: &mut [Stack]) {
        if self.workspace.is_none() {
            // The loop's file comes first, but is on no stack if a helper there calls `watch`.
            self.workspace = self.user_code.files.iter().find_map(|file| {
                stacks.iter().find_map(|stack| self.workspace_of(Path::new(file), &stack.addresses))
            });
        }
        let owners = |symbols: &[Symbol]| symbols.iter().map(|s| self.owner(s)).collect::<Vec<_>>();
        let owners: FxHashMap<_, _> = self.symbols.iter().map(|(a, s)| (a, owners(s))).collect();
        let owned = |address| self.symbols[address].iter().zip(owners[address].iter().copied());
        for Stack { addresses, site, .. } in stacks {
            if addresses.iter().all(|address| self.symbols.contains_key(address)) {
                *site = self.site(addresses.iter().flat_map(owned).collect());
            }
        }
    }

    fn workspace_of(&self, relative: &Path, addresses: &[u64]) -> Option<PathBuf> {
        let frames =
            addresses.iter().rev().filter_map(|address| self.symbols.get(address)).flatten();
        let mut files =
            frames.filter(|frame| self.owner(frame) == Owner::User).filter_map(|f| f.file.as_ref());
        let file = files.find(|file| file.ends_with(relative))?;
        file.ancestors().nth(relative.components().count()).map(Path::to_owned)
    }

    fn owner(&self, frame: &Symbol) -> Owner {
        let Some(file) = &frame.file else {
            let name = frame.function.as_deref().unwrap_or_default();
            let name = name.trim_start_matches(['<', '&']).trim_start_matches("mut ");
            return match name.split("::").next().unwrap_or_default() {
                "std" | "core" | "alloc" | "hashbrown" | "" => Owner::Std,
                "candle_core" => Owner::Candle,
                name if self.user_code.crates.iter().any(|known| known == name) => Owner::User,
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
        } else if has(&["/registry/src/", "/git/checkouts/", "crates/leakfinder/src/"])
            || !text.ends_with(".rs")
            || within.is_some_and(|path| {
                path.is_err() || path.is_ok_and(|path| path.starts_with("vendor"))
            })
        {
            Owner::Other
        } else {
            Owner::User
        }
    }

    fn site(&self, frames: Vec<(&Symbol, Owner)>) -> Site {
        let name = |frame: &Symbol| frame.function.clone().unwrap_or_default();
        // The allocator's shim counts as code of the crate that installs it.
        let is_ours = |(frame, _): &(&Symbol, Owner)| {
            let function = frame.function.as_deref().unwrap_or_default();
            ["__rust_alloc", "__rust_realloc", "leakfinder_probe::"]
                .iter()
                .any(|part| function.contains(part))
                || frame
                    .file
                    .as_ref()
                    .is_some_and(|file| file.to_string_lossy().contains("leakfinder-probe"))
        };
        let (ours, frames) =
            frames.split_at(frames.iter().rposition(is_ours).map_or(0, |last| last + 1));
        let is_resized_by_c = ours.last().is_some_and(|(hook, _)| {
            short_name(&name(hook)).is_some_and(|name| name == "realloc")
                && (name(hook).contains("::malloc::")
                    || hook.file.as_ref().is_some_and(|file| file.ends_with("hook.rs")))
        });
        let callees =
            &frames[..frames.iter().position(|f| f.1 == Owner::User).unwrap_or(frames.len())];

        let by_candle =
            callees.iter().find(|f| f.1 != Owner::Std).is_some_and(|f| f.1 == Owner::Candle);
        let calls = |parts: &[&str]| {
            let mut of_std = callees.iter().take_while(|f| f.1 != Owner::Candle);
            of_std.any(|(frame, _)| parts.iter().any(|part| name(frame).contains(part)))
        };
        let regrown = is_resized_by_c
            || calls(&["finish_grow", "grow_amortized", "grow_one", "reserve_rehash"]);
        let mut ops = callees.iter().rev().filter(|f| f.1 == Owner::Candle);
        let users = frames.iter().filter(|f| f.1 == Owner::User);
        let defines = |part: &str, callees: &[(&Symbol, Owner)]| {
            let mut files = callees.iter().filter_map(|(frame, _)| frame.file.as_ref()?.to_str());
            files.any(|file| file.contains(part))
        };
        let container = CONTAINERS.iter().find(|&&(part, container)| match container {
            Container::Links => defines(part, &callees[callees.len().saturating_sub(1)..]),
            _ => defines(part, callees),
        });
        let is_in = |&&(package, file, module, _): &&(&str, &str, &str, Part)| {
            frames.iter().any(|(frame, _)| {
                match frame.file.as_ref().and_then(|path| path.to_str()) {
                    Some(path) => path.contains(package) && path.ends_with(file),
                    None => name(frame).contains(module),
                }
            })
        };
        let computes = |(frame, owner): &(&Symbol, Owner)| {
            let file = frame.file.as_ref().and_then(|file| file.to_str());
            *owner == Owner::Candle
                || file
                    .map_or_else(|| name(frame).starts_with("gemm"), |file| file.contains("/gemm-"))
        };
        Site {
            container: container.map(|container| container.1),
            is_delegated: callees.len() == frames.len() && frames.iter().any(computes),
            pass: PASSES.iter().find(is_in).map(|pass| pass.3),
            path: users.take(MAX_PATH).map(|(frame, _)| self.frame(frame)).collect(),
            inside: Vec::new(),
            op: ops.find_map(|(frame, _)| short_name(frame.function.as_deref()?)),
            c_function: c_function(frames),
            by_candle,
            regrown,
            reserved: !regrown && calls(&["with_capacity"]),
        }
    }

    fn frame(&self, frame: &Symbol) -> Frame {
        let at =
            frame.file.as_ref().zip(frame.line.filter(|&line| line > 0)).map(|(file, line)| {
                let relative =
                    self.workspace.as_ref().and_then(|workspace| file.strip_prefix(workspace).ok());
                let file = relative.unwrap_or(file).to_string_lossy().into_owned();
                Location { file, line, column: frame.column.filter(|&column| column > 0) }
            });
        Frame { function: frame.function.clone(), at }
    }
}

/// The function by which Rust's code has left Rust, or else its library. On a thread of C's own, it
/// is the one that allocates.
fn c_function(frames: &[(&Symbol, Owner)]) -> Option<String> {
    let is_foreign = |frame: &&Symbol| match &frame.file {
        Some(file) => file.extension().is_none_or(|extension| extension != "rs"),
        None => frame.function.as_ref().is_some_and(|name| !name.contains("::")),
    };
    let foreign: Vec<_> = frames.iter().map(|frame| frame.0).take_while(is_foreign).collect();
    let entry = if foreign.len() < frames.len() { foreign.last() } else { foreign.first() }?;
    entry
        .function
        .clone()
        .or_else(|| Some(entry.file.as_ref()?.file_name()?.to_string_lossy().into_owned()))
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
