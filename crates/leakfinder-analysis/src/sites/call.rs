//! What one call on a stack says of an allocation. It is worked out once for each address.

use std::path::Path;

use leakfinder_recording::{Container, DependencyCall, Frame, Location, Part, Symbol};

use super::owner::{Owner, owner};

/// Parts of the paths of the files that define each container, those built on others first.
const CONTAINERS: [(&str, Container); 10] = [
    ("/mpmc/", Container::Channel),
    ("/mpsc/", Container::Channel),
    ("-channel", Container::Channel),
    ("hashbrown", Container::Map),
    ("/btree/", Container::Map),
    ("/vec_deque/", Container::Queue),
    ("/binary_heap/", Container::Queue),
    ("alloc/src/sync.rs", Container::Links),
    ("alloc/src/rc.rs", Container::Links),
    ("alloc/src/boxed.rs", Container::Links),
];
/// The functions in which tokio and async-task allocate a task, with a part of their files' paths.
const SPAWNING: [(&str, &str); 2] = [("new_task", "/runtime/task/"), ("allocate", "/async-task")];
/// The functions in which a collection outgrows its buffer.
const REGROWING: [&str; 4] = ["finish_grow", "grow_amortized", "grow_one", "reserve_rehash"];
/// candle's functions that only pass a call on to a module.
const FORWARDING: [&str; 4] = ["apply", "apply_t", "forward", "forward_t"];

#[derive(Debug)]
pub(super) struct Call {
    pub(super) owner: Owner,
    pub(super) frame: Frame,
    /// The last name in the function's path.
    pub(super) short_name: Option<String>,
    /// The file's name, which for a library without symbols is the library's.
    pub(super) file_name: Option<String>,
    /// The container whose code this is, with its rank: the lowest counts.
    pub(super) container: Option<(usize, Container)>,
    pub(super) pass: Option<Part>,
    pub(super) regrows: bool,
    pub(super) reserves: bool,
}

impl Call {
    pub(super) fn new(symbol: &Symbol, workspace: Option<&Path>, crates: &[String]) -> Self {
        let owner = owner(symbol, workspace, crates);
        let function = symbol.function.as_deref().unwrap_or_default();
        let path = symbol.file.as_deref().map(Path::to_string_lossy).unwrap_or_default();
        let file = match (&owner, &symbol.file) {
            (Owner::Dependency(package), _) => package.file.clone(),
            (_, Some(file)) => {
                let relative = workspace.and_then(|workspace| file.strip_prefix(workspace).ok());
                Some(relative.unwrap_or(file).to_string_lossy().into_owned())
            }
            _ => None,
        };
        let column = symbol.column.filter(|&column| column > 0);
        let at = file.zip(symbol.line.filter(|&line| line > 0));
        let is_in = |module: &str| {
            path.ends_with(&format!("/{module}.rs")) || function.contains(&format!("::{module}::"))
        };
        let pass = match &owner {
            Owner::Candle if is_in("backprop") => Some(Part::Backward),
            Owner::Dependency(p) if p.name == "candle-nn" && is_in("optim") => {
                Some(Part::Optimizer)
            }
            _ => None,
        };
        let short_name = short_name(function);
        let spawns = |&(name, part): &(&str, &str)| {
            short_name.as_deref() == Some(name) && path.contains(part)
        };
        let container = if SPAWNING.iter().any(spawns) {
            Some((0, Container::Tasks))
        } else {
            let rank = CONTAINERS.iter().position(|(part, _)| from_package(&path).contains(part));
            rank.map(|rank| (rank + 1, CONTAINERS[rank].1))
        };
        Self {
            frame: Frame {
                function: symbol.function.clone(),
                at: at.map(|(file, line)| Location { file, line, column }),
            },
            short_name,
            file_name: path.rsplit('/').next().filter(|name| !name.is_empty()).map(Into::into),
            container,
            pass,
            regrows: REGROWING.iter().any(|name| function.contains(name)),
            reserves: function.contains("with_capacity"),
            owner,
        }
    }

    pub(super) fn is_named(&self, names: &[&str]) -> bool {
        self.short_name.as_deref().is_some_and(|name| names.contains(&name))
    }

    /// Whether candle does the work itself from here on.
    pub(super) fn is_op(&self) -> bool {
        self.owner == Owner::Candle && !self.is_forwarding()
    }

    /// Whether the function has one of the names that every module has.
    pub(super) fn is_forwarding(&self) -> bool {
        self.is_named(&FORWARDING)
    }

    /// True if this call is in candle-core, or in the gemm crates that multiply its matrices.
    pub(super) fn computes(&self) -> bool {
        match &self.owner {
            Owner::Dependency(package) => package.name.starts_with("gemm"),
            other => *other == Owner::Candle,
        }
    }

    pub(super) fn in_dependency(&self) -> Option<DependencyCall> {
        let Owner::Dependency(package) = &self.owner else { return None };
        Some(DependencyCall::new(package.name.clone(), package.version.clone(), self.frame.clone()))
    }
}

/// A file's path from its package's folder on. The folders above that may have any name.
fn from_package(path: &str) -> &str {
    let folder = path.rfind("/src/").map_or("", |end| &path[..end]);
    &path[folder.rfind('/').unwrap_or(0)..]
}

/// The last name in a path, without generic arguments: `add` of `<Tensor as Add<B>>::add<f32>`.
fn short_name(function: &str) -> Option<String> {
    let (mut depth, mut path) = (0_usize, String::new());
    for character in function.chars() {
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ if depth == 0 => path.push(character),
            _ => {}
        }
    }
    path.rsplit("::").find(|name| !name.is_empty() && !name.starts_with('{')).map(str::to_owned)
}
