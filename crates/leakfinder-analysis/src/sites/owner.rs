//! Says whose code a frame is.
//!
//! Where the sources lay depends on the toolchain and on `--remap-path-prefix`. So no prefix is
//! relied on, only the last folders: `library/std/src`, or a package's name and `src`.

use std::path::Path;

use leakfinder_recording::Symbol;

/// The crates of the standard library, with its hash table.
const STD_CRATES: [&str; 4] = ["std", "core", "alloc", "hashbrown"];
/// These count as the standard library too: a collection's line says nothing of who fills it.
const COLLECTION_PACKAGES: [&str; 7] =
    ["ahash", "crossbeam-epoch", "dashmap", "hashbrown", "indexmap", "slab", "smallvec"];
const FINDER_PACKAGES: [&str; 2] = ["leakfinder", "leakfinder-candle"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    User,
    Dependency(Package),
    /// candle's core, whose outermost function is the op.
    Candle,
    Std,
    /// C, C++ or assembly.
    Foreign,
    /// The allocator and the hooks.
    Probe,
    /// The rest of leakfinder.
    Finder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Package {
    pub(super) name: String,
    pub(super) version: Option<String>,
    /// The frame's file, from the package's root.
    pub(super) file: Option<String>,
}

/// `workspace` is the root of the user's, if it is known. `crates` are the user's, for frames without a file.
pub(super) fn owner(symbol: &Symbol, workspace: Option<&Path>, crates: &[String]) -> Owner {
    let function = symbol.function.as_deref().unwrap_or_default();
    // The allocator's shim counts as code of the crate that installs it.
    if ["__rust_alloc", "__rust_realloc"].iter().any(|shim| function.contains(shim)) {
        return Owner::Probe;
    }
    let Some(file) = &symbol.file else { return by_function(function, crates) };
    if file.extension().is_none_or(|extension| extension != "rs") {
        return Owner::Foreign;
    }
    let in_workspace = workspace.and_then(|workspace| file.strip_prefix(workspace).ok());
    // An empty root is a prefix of every path, and says nothing of an absolute one.
    let in_workspace = in_workspace.filter(|path| path.is_relative());
    let text = in_workspace.unwrap_or(file).to_string_lossy();
    let parts: Vec<_> = text.split('/').collect();

    let is_in_library =
        |w: &[&str]| w[0] == "library" && (w[2] == "src" && STD_CRATES.contains(&w[1]));
    let is_of_toolchain = |w: &[&str]| matches!(w, ["rustc", _, "library"] | ["rust", "deps", _]);
    if parts.windows(3).any(|window| is_in_library(window) || is_of_toolchain(window)) {
        return Owner::Std;
    }
    let package = package_of(&parts);
    let is_fetched = package.as_ref().is_some_and(|package| package.version.is_some())
        || parts.contains(&"checkouts")
        || (in_workspace.is_some() && parts[0] == "vendor");
    let is_users = !is_fetched && (in_workspace.is_some() || workspace.is_none());
    match package.map(by_package) {
        Some(Owner::Dependency(_)) | None if is_users => Owner::User,
        Some(owner) => owner,
        None => Owner::Foreign,
    }
}

fn by_package(package: Package) -> Owner {
    match &*package.name {
        "candle-core" => Owner::Candle,
        "leakfinder-probe" => Owner::Probe,
        name if COLLECTION_PACKAGES.contains(&name) => Owner::Std,
        name if FINDER_PACKAGES.contains(&name) => Owner::Finder,
        _ => Owner::Dependency(package),
    }
}

fn by_function(function: &str, crates: &[String]) -> Owner {
    let path = function.trim_start_matches(['<', '&']).trim_start_matches("mut ");
    match path.split_once("::") {
        _ if function.contains("leakfinder_probe::") => Owner::Probe,
        _ if function.is_empty() => Owner::Std,
        None => Owner::Foreign,
        Some((name, _)) if STD_CRATES.contains(&name) || name.contains(' ') => Owner::Std,
        Some((name, _)) if crates.iter().any(|known| known == name) => Owner::User,
        Some((name, _)) => {
            by_package(Package { name: name.replace('_', "-"), version: None, file: None })
        }
    }
}

/// The package is the last folder with a version in its name, or else the one that has `src`.
fn package_of(parts: &[&str]) -> Option<Package> {
    let folders = &parts[..parts.len() - 1];
    let file = |root: usize| Some(parts[root + 1..].join("/"));
    let source = folders.iter().rposition(|&folder| folder == "src");
    let mut versioned = folders.iter().enumerate().rev();
    if let Some((root, (name, version))) = versioned.find_map(|(i, f)| Some((i, split_version(f)?)))
        // A folder further up, such as an unpacked release of the user's project, is no package.
        && folders.iter().skip(root + 1).position(|&folder| folder == "src").is_none_or(|at| at == 0)
    {
        return Some(Package {
            name: name.into(),
            version: Some(version.into()),
            file: file(root),
        });
    }
    let root = source?.checked_sub(1)?;
    // Cargo checks a repository out as `checkouts/NAME-HASH/REVISION`.
    let name = match folders[..=root] {
        [.., "checkouts", repository, _] => repository.rsplit_once('-').map_or(repository, |s| s.0),
        _ => folders[root],
    };
    Some(Package { name: name.into(), version: None, file: file(root) })
}

/// Splits `sha-1-0.10.1-rc.2` into `sha-1` and `0.10.1-rc.2`.
fn split_version(folder: &str) -> Option<(&str, &str)> {
    let mut splits = folder.match_indices('-').map(|(at, _)| (&folder[..at], &folder[at + 1..]));
    splits.find(|(_, version)| {
        let numbers: Vec<_> =
            version.split(['-', '+']).next().unwrap_or_default().split('.').collect();
        numbers.len() == 3 && numbers.iter().all(|number| number.parse::<u64>().is_ok())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_file(file: &str, workspace: Option<&str>) -> Owner {
        let symbol = Symbol { file: Some(file.into()), ..Symbol::default() };
        owner(&symbol, workspace.map(Path::new), &[])
    }

    fn dependency(name: &str, version: Option<&str>, file: &str) -> Owner {
        let (name, version, file) = (name.into(), version.map(Into::into), Some(file.into()));
        Owner::Dependency(Package { name, version, file })
    }

    #[test]
    fn std_is_known_wherever_the_toolchain_has_put_it() {
        for file in [
            "/rustc/59807616e1fa/library/alloc/src/raw_vec/mod.rs",
            "/rustc/59807616e1fa/library/test/src/lib.rs",
            "/usr/src/rustc-1.96.0/library/std/src/rt.rs",
            "/usr/src/rustc-1.96.0/vendor/hashbrown-0.16.1/src/raw/mod.rs",
            "/home/a/.rustup/toolchains/stable/lib/rustlib/src/rust/library/core/src/option.rs",
            "/rust/deps/hashbrown-0.16.1/src/map.rs",
            "library/core/src/ops/function.rs",
        ] {
            for workspace in [None, Some("/app"), Some("")] {
                assert_eq!(of_file(file, workspace), Owner::Std, "{file}");
            }
        }
    }

    #[test]
    fn a_package_is_known_whatever_its_prefix() {
        for prefix in
            ["/home/a/.cargo/registry/src/index-1f/", "", "/app/", "/deps/", "/app/vendor/"]
        {
            for workspace in [None, Some("/app"), Some("")] {
                let of = |file: &str| of_file(&format!("{prefix}{file}"), workspace);
                assert_eq!(of("candle-core-0.11.1/src/tensor.rs"), Owner::Candle);
                assert_eq!(of("leakfinder-probe-0.1.0/src/source/heap.rs"), Owner::Probe);
                assert_eq!(
                    of("sha-1-0.10.1-rc.2/src/compress/soft.rs"),
                    dependency("sha-1", Some("0.10.1-rc.2"), "src/compress/soft.rs")
                );
            }
        }
    }

    #[test]
    fn a_dependency_from_git_or_a_path_has_no_version() {
        let of = |file| of_file(file, Some("/app"));
        let expected = dependency("models", None, "src/llama.rs");
        assert_eq!(of("/c/git/checkouts/models-5b4d/9a62c91/src/llama.rs"), expected);
        assert_eq!(of("/c/git/checkouts/all-5b4d/9a62c91/models/src/llama.rs"), expected);
        assert_eq!(of("/elsewhere/models/src/llama.rs"), expected);
        assert_eq!(of("/app/vendor/models/src/llama.rs"), expected);
    }

    #[test]
    fn the_workspace_is_the_users_but_for_candle_and_the_finder() {
        for root in ["/app", "/build/app-1.2.3", "/usr/src/app"] {
            let of = |file| of_file(&format!("{root}/{file}"), Some(root));
            for file in ["src/main.rs", "examples/train.rs", "candle-core/examples/basics.rs"] {
                assert_eq!(of(file), Owner::User, "{root} {file}");
            }
            assert_eq!(of("candle-core/src/tensor.rs"), Owner::Candle);
            assert_eq!(of("crates/leakfinder/src/watch.rs"), Owner::Finder);
            assert_eq!(of("c/decode.c"), Owner::Foreign);
        }
    }

    #[test]
    fn without_line_tables_the_function_tells() {
        let of = |function: &str| {
            owner(
                &Symbol { function: Some(function.into()), ..Symbol::default() },
                None,
                &["app".into()],
            )
        };
        assert_eq!(of("<app::Model as candle_core::Module>::forward"), Owner::User);
        assert_eq!(of("candle_core::tensor::Tensor::matmul"), Owner::Candle);
        assert_eq!(of("<T as alloc::string::ToString>::to_string"), Owner::Std);
        assert_eq!(of("__rustc::__rust_alloc"), Owner::Probe);
        assert_eq!(of("png_decode"), Owner::Foreign);
    }
}
