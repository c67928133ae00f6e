//! Reads a stack as the user would: their own line, the calls inside dependencies, and the op.

mod call;
mod owner;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use leakfinder_recording::scan::{Site, Stack};
use leakfinder_recording::{Container, Symbol, UserCode};
use rustc_hash::FxHashMap;

use self::call::Call;
use self::owner::{Owner, owner};

/// The most calls of the user's that a site keeps, from the innermost on.
const MAX_PATH: usize = 8;
/// The most calls inside dependencies that it keeps. More are dropped from the middle.
const MAX_INSIDE: usize = 16;

/// The symbols that have been read of one binary, and what they say of stacks.
#[derive(Debug, Default)]
pub struct Sites {
    /// What is known to be the user's.
    pub user_code: UserCode,
    symbols: FxHashMap<u64, Vec<Symbol>>,
    workspace: Option<PathBuf>,
    /// What has been worked out already, and the workspace and the number of crates known then.
    calls: FxHashMap<u64, Vec<Call>>,
    described: FxHashMap<Vec<u64>, Arc<Site>>,
    premises: (Option<PathBuf>, usize),
}

impl Sites {
    /// The addresses of `stacks` whose symbols have not been read, in order.
    pub fn unknown(&self, stacks: &[Stack]) -> Vec<u64> {
        let new = stacks.iter().filter(|stack| !self.described.contains_key(&stack.addresses));
        let addresses = new.flat_map(|stack| &stack.addresses).copied();
        let mut unknown: Vec<_> = addresses.filter(|a| !self.symbols.contains_key(a)).collect();
        unknown.sort_unstable();
        unknown.dedup();
        unknown
    }

    /// Takes the calls at some addresses, innermost first.
    pub fn learn(&mut self, symbols: impl IntoIterator<Item = (u64, Vec<Symbol>)>) {
        self.symbols.extend(symbols);
    }

    /// Where a file lay when the binary was built, if its symbols say so. A dependency's file is
    /// named as by `DependencyCall::source_location`.
    pub fn source_path(&self, file: &str) -> Option<PathBuf> {
        let in_workspace = self.workspace.as_deref().unwrap_or(Path::new("")).join(file);
        let paths = || self.symbols.values().flatten().filter_map(|symbol| symbol.file.as_ref());
        let in_dependency =
            || paths().filter(|path| !file.starts_with("src/") && path.ends_with(file)).min();
        paths().find(|&path| *path == in_workspace).or_else(in_dependency).cloned()
    }

    /// Fills in the site of each stack whose symbols have all been read.
    pub fn describe(&mut self, stacks: &mut [Stack]) {
        if self.workspace.is_none() {
            // The loop's file comes first, but is on no stack if a helper there calls `watch`.
            self.workspace =
                self.user_code.files.iter().find_map(|file| self.workspace_of(file, stacks));
        }
        let premises = (self.workspace.clone(), self.user_code.crates.len());
        if self.premises != premises {
            (self.premises, self.calls, self.described) =
                (premises, Default::default(), Default::default());
        }
        for Stack { addresses, site, .. } in stacks {
            if let Some(known) = self.described.get(addresses) {
                *site = Arc::clone(known);
            } else if addresses.iter().all(|address| self.symbols.contains_key(address)) {
                *site = Arc::new(self.site_at(addresses));
                self.described.insert(addresses.clone(), Arc::clone(site));
            }
        }
    }

    /// The root that makes a path on some stack of `relative`, which is one of the user's files.
    fn workspace_of(&self, relative: &str, stacks: &[Stack]) -> Option<PathBuf> {
        let relative = Path::new(relative);
        let addresses = stacks.iter().flat_map(|stack| stack.addresses.iter().rev());
        let symbols = addresses.filter_map(|address| self.symbols.get(address)).flatten();
        // A dependency may have a `src/lib.rs` too.
        let is_users = |symbol: &&Symbol| {
            let by_name = Symbol { function: symbol.function.clone(), ..Symbol::default() };
            [symbol, &&by_name]
                .iter()
                .any(|s| owner(s, None, &self.user_code.crates) == Owner::User)
        };
        let mut matching =
            symbols.filter(|s| s.file.as_ref().is_some_and(|file| file.ends_with(relative)));
        let file = matching.find(is_users)?.file.as_ref()?;
        file.ancestors().nth(relative.components().count()).map(Path::to_owned)
    }

    fn site_at(&mut self, addresses: &[u64]) -> Site {
        for address in addresses {
            let call =
                |symbol| Call::new(symbol, self.workspace.as_deref(), &self.user_code.crates);
            self.calls
                .entry(*address)
                .or_insert_with(|| self.symbols[address].iter().map(call).collect());
        }
        site(&Vec::from_iter(addresses.iter().flat_map(|address| &self.calls[address])))
    }
}

/// `calls` are innermost first.
fn site(calls: &[&Call]) -> Site {
    let probe_end =
        calls.iter().rposition(|call| call.owner == Owner::Probe).map_or(0, |last| last + 1);
    let (of_probe, calls) = calls.split_at(probe_end);
    let is_resized_by_c = of_probe.last().is_some_and(|hook| {
        let is_a_hook = hook.file_name.as_deref() == Some("hook.rs")
            || hook.frame.function.as_ref().is_some_and(|name| name.contains("::malloc::"));
        is_a_hook && hook.is_named(&["realloc"])
    });
    let users = || calls.iter().filter(|call| call.owner == Owner::User);
    // These are the calls that the user's line has made.
    let callees =
        &calls[..calls.iter().position(|c| c.owner == Owner::User).unwrap_or(calls.len())];
    let below_candle = || callees.iter().take_while(|call| call.owner != Owner::Candle);
    let regrown = is_resized_by_c || below_candle().any(|call| call.regrows);

    // A `Box` or an `Arc` is the container only if the user's line has asked for it.
    let containers = callees.iter().enumerate().filter_map(|(depth, call)| {
        call.container.filter(|&(_, kind)| kind != Container::Links || depth + 1 == callees.len())
    });

    Site {
        path: users().take(MAX_PATH).map(|call| call.frame.clone()).collect(),
        inside: inside(callees),
        op: op(callees),
        c_function: c_function(calls),
        pass: calls.iter().filter_map(|call| call.pass).min(),
        is_delegated: users().next().is_none() && calls.iter().any(|call| call.computes()),
        by_candle: callees
            .iter()
            .find(|c| c.owner != Owner::Std)
            .is_some_and(|c| c.owner == Owner::Candle),
        starts_thread: callees
            .iter()
            .any(|call| call.is_named(&["spawn_unchecked", "spawn_unchecked_"])),
        regrown,
        reserved: !regrown && below_candle().any(|call| call.reserves),
        container: containers.min_by_key(|&(rank, _)| rank).map(|(_, kind)| kind),
    }
}

/// The op that the model called. `callees` are innermost first.
fn op(callees: &[&Call]) -> Option<String> {
    let outermost = callees.iter().rposition(|call| call.is_op())?;
    let name = callees[outermost].short_name.clone()?;
    // A custom op, such as softmax, enters the core through a general function. Its caller has the name.
    let caller = callees[outermost + 1..].iter().find(|call| call.owner != Owner::Std);
    match caller.filter(|_| name.starts_with("apply_op")) {
        // The only custom op that the core itself offers as a module is the product with quantized weights.
        Some(caller) if caller.owner == Owner::Candle => Some("matmul".to_owned()),
        Some(caller) if !caller.is_forwarding() => caller.short_name.clone(),
        _ => Some(name),
    }
}

/// The calls in dependencies, outermost first, until candle's core takes over.
fn inside(callees: &[&Call]) -> Vec<leakfinder_recording::DependencyCall> {
    let above_op = callees.iter().rev().take_while(|call| !call.is_op());
    let mut inside: Vec<_> = above_op.filter_map(|call| call.in_dependency()).collect();
    if inside.len() > MAX_INSIDE {
        inside.drain(MAX_INSIDE / 2..inside.len() - MAX_INSIDE / 2);
    }
    inside
}

/// The function by which Rust's code has left Rust, or else its library. On a thread of C's own, it
/// is the one that allocates.
fn c_function(calls: &[&Call]) -> Option<String> {
    let foreign = &calls[..calls.iter().take_while(|call| call.owner == Owner::Foreign).count()];
    let entry = if foreign.len() < calls.len() { foreign.last() } else { foreign.first() }?;
    match &entry.frame.function {
        Some(function) => Some(qualified_cpp_name(function).unwrap_or_else(|| function.clone())),
        None => entry.file_name.clone(),
    }
}

/// `OrtApis::Run` of the mangled `_ZN7OrtApis3RunEP10OrtSession`. The arguments' types are left out.
fn qualified_cpp_name(symbol: &str) -> Option<String> {
    let mangled = symbol.strip_prefix("_Z")?;
    let is_nested = mangled.starts_with('N');
    let (mut rest, mut names) = (mangled.trim_start_matches(['N', 'K']), Vec::new());
    // Each name follows its length.
    while let Some(digits) = rest.find(|c: char| !c.is_ascii_digit()).filter(|&digits| digits > 0) {
        let (name, after) = rest[digits..].split_at_checked(rest[..digits].parse().ok()?)?;
        names.push(name);
        rest = if is_nested { after } else { "" };
    }
    // A template or an operator ends the plain names early, and those alone would name only a class.
    let is_whole = !is_nested || rest.starts_with('E');
    (is_whole && !names.is_empty()).then(|| names.join("::"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_of_cpp_is_named_without_its_mangling() {
        let name = |symbol| qualified_cpp_name(symbol).unwrap_or_default();
        assert_eq!(name("_ZN7OrtApis3RunEP10OrtSession"), "OrtApis::Run");
        assert_eq!(name("_ZNK2at6Tensor3sumEv"), "at::Tensor::sum");
        assert_eq!(name("_Z6decode5Image"), "decode");
        assert_eq!(["png_decode", "_Znwm", "_ZN99short", "_ZN3FooIiE4makeEv"].map(name), [""; 4]);
    }
}
