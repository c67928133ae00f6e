//! Looks addresses up in the program's debug information.

#[cfg(target_os = "linux")]
mod dwarf;
#[cfg(target_os = "linux")]
mod image;

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use leakfinder_recording::{DebugInfo, Symbol};
use rustc_hash::FxHashMap;

use crate::os;
use crate::os::lock::Lock;
use crate::own::OwnMemory;

/// Held while the symbolizer holds a lock of its own, which no forked child could take back.
static IN_USE: Lock<()> = Lock::new(());
static IS_LOST: AtomicBool = AtomicBool::new(false);
/// How many threads are inside [`without_symbolizer`].
static SUSPENSIONS: AtomicUsize = AtomicUsize::new(0);

/// Runs `work`, which must not unwind, and meanwhile keeps the finder out of the `backtrace` crate's
/// symbolizer on all threads.
///
/// A failed allocation needs this, because it may have failed inside the program's own call of
/// `backtrace::resolve`. That crate's lock is reentrant, so this thread would change a cache that is
/// in use, and any other thread would wait for this one.
pub(crate) fn without_symbolizer(work: impl FnOnce()) {
    SUSPENSIONS.fetch_add(1, Relaxed);
    work();
    SUSPENSIONS.fetch_sub(1, Relaxed);
}

/// What it takes to read symbols now, or `None` if they cannot be read.
///
/// They cannot if another thread was reading them at a fork. During a failed allocation they can
/// only if the finder's own reader understands the binary.
pub fn reader() -> Option<Reader> {
    let _own = OwnMemory::enter();
    // Another file would give wrong lines.
    if IS_LOST.load(Relaxed) || matches!(obstacle(), Some(DebugInfo::Replaced(_))) {
        return None;
    }
    if in_own_binary(&[], &mut || {}).is_some() {
        return Some(Reader::Streaming);
    }
    (SUSPENSIONS.load(Relaxed) == 0).then_some(Reader::WithTables)
}

/// What keeps the finder's own binary from giving its lines, if anything does.
pub fn obstacle() -> Option<DebugInfo> {
    let _own = OwnMemory::enter();
    #[cfg(target_os = "linux")]
    return image::obstacle(&os::binary()?);
    #[cfg(not(target_os = "linux"))]
    None
}

/// How the binary's debug information is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// By the finder's own reader, which maps the binary and keeps little of it in memory.
    Streaming,
    /// By the `backtrace` crate, which builds tables of about twice the binary's size.
    WithTables,
}

/// The calls at each return address, innermost first.
///
/// Nothing that is loaded for this stays, as it is far larger than the answers.
/// The [streaming](Reader::Streaming) reader calls `after_unit` after each compilation unit. It holds
/// no lock then, so the caller may sleep there. The other reader never calls it.
pub fn resolve(addresses: &[usize], after_unit: &mut dyn FnMut()) -> Vec<Vec<Symbol>> {
    let _own = OwnMemory::enter();
    let own = in_own_binary(addresses, after_unit).unwrap_or_default();
    let wants_symbolizer = addresses.iter().any(|address| !own.contains_key(address))
        && !IS_LOST.load(Relaxed)
        && SUSPENSIONS.load(Relaxed) == 0;
    let _in_use = wants_symbolizer.then(|| IN_USE.lock());
    // The symbolizer lists the loaded objects when it is first used.
    let is_usable = wants_symbolizer
        && os::with_loader(|| backtrace::resolve(ptr::dangling_mut(), |_| {})).is_some();
    // The check reads the library's file, and a library has many addresses.
    let mut replaced = FxHashMap::default();
    let calls_at = |&address: &usize| {
        if let Some(calls) = own.get(&address) {
            return calls.clone();
        }
        let (library, exported) = os::exported_at(address).unzip();
        // The debug symbols of the C library, where installed, take 35 MiB to unpack.
        let is_libc = library.as_ref().is_some_and(|file| file.ends_with("/libc.so.6"));
        let is_readable = is_usable
            && !is_libc
            && !*replaced.entry(library.clone()).or_insert_with(|| is_replaced(address));
        let mut calls = if is_readable { by_symbolizer(address) } else { Vec::new() };
        if let Some(library) = library.filter(|file| calls.is_empty() && file.contains(".so")) {
            calls.push(Symbol {
                function: exported.flatten(),
                file: Some(library.into()),
                ..Symbol::default()
            });
        }
        calls
    };
    let calls = addresses.iter().map(calls_at).collect();
    if is_usable {
        backtrace::clear_symbol_cache();
    }
    calls
}

/// The calls at those addresses that are in the finder's own binary, which nearly all are.
#[cfg(target_os = "linux")]
fn in_own_binary(
    addresses: &[usize],
    after_unit: &mut dyn FnMut(),
) -> Option<FxHashMap<usize, Vec<Symbol>>> {
    let binary = os::binary()?;
    let mut own: Vec<_> =
        addresses.iter().copied().filter(|address| binary.span.contains(address)).collect();
    own.sort_unstable();
    own.dedup();
    // The call lies before the address to which it returns.
    let offsets: Vec<_> = own.iter().map(|address| (address - binary.bias - 1) as u64).collect();
    Some(own.into_iter().zip(image::calls_at(&binary.path, &offsets, after_unit)?).collect())
}

#[cfg(not(target_os = "linux"))]
fn in_own_binary(_: &[usize], _: &mut dyn FnMut()) -> Option<FxHashMap<usize, Vec<Symbol>>> {
    None
}

/// True if the file of the binary at `address` was rebuilt or deleted after it was loaded.
/// A new file would give wrong lines. Only a binary with a build ID shows that it was rebuilt.
#[cfg(target_os = "linux")]
fn is_replaced(address: usize) -> bool {
    let obstacle = os::binary_at(address).and_then(|binary| image::obstacle(&binary));
    matches!(obstacle, Some(DebugInfo::Replaced(_)))
}

#[cfg(not(target_os = "linux"))]
fn is_replaced(_: usize) -> bool {
    false
}

/// It reads any library and any form of debug information, but keeps all of that while it works.
fn by_symbolizer(address: usize) -> Vec<Symbol> {
    let mut calls = Vec::new();
    backtrace::resolve(ptr::without_provenance_mut(address), |symbol| {
        calls.push(Symbol {
            function: symbol.name().map(|name| format!("{name:#}")),
            file: symbol.filename().map(Into::into),
            line: symbol.lineno(),
            column: symbol.colno(),
        });
    });
    calls
}

/// # Safety
/// As for [`Lock::recover`].
pub(crate) unsafe fn recover() {
    // SAFETY: passed on to the caller.
    IS_LOST.fetch_or(unsafe { IN_USE.recover(()) }, Relaxed);
    SUSPENSIONS.store(0, Relaxed);
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn all_over_its_own_binary_it_agrees_with_the_symbolizer() {
        let span = os::binary().unwrap().span;
        let addresses: Vec<_> = span.clone().skip(1).step_by(span.len() / 1500).collect();
        let mut units = 0;
        let own = in_own_binary(&addresses, &mut || units += 1).unwrap();
        assert!(units > 1);
        let has_line = |calls: &Vec<Symbol>| calls.first().is_some_and(|call| call.line.is_some());
        let pairs = addresses.iter().map(|address| (&own[address], by_symbolizer(*address)));
        let pairs: Vec<_> = pairs.filter(|(_, theirs)| has_line(theirs)).collect();
        let differing: Vec<_> = pairs.iter().filter(|(ours, theirs)| *ours != theirs).collect();
        assert!(pairs.iter().filter(|(ours, _)| ours.len() > 1).count() > 50);
        // Of functions that were merged, either may be named.
        assert!(
            50 * differing.len() < pairs.len(),
            "{} of {}: {:#?}",
            differing.len(),
            pairs.len(),
            &differing[..3]
        );
    }
}
