//! Redirects the calls that loaded objects make to functions of other objects.
//!
//! Such a call jumps through a slot that the loader has filled, and a relocation names each slot.

use std::ffi::{CStr, CString, c_char};
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::{ptr, slice};

use super::counters::page_size;
use super::loader::{Library, find_object, with_loader};
use crate::os::lock::Lock;

/// The types of relocation that store a function's address: a pointer in data, one in the table of
/// offsets, and one that may be filled only at its first call.
const RELOCATIONS: [u32; 3] =
    if cfg!(target_arch = "x86_64") { [1, 6, 7] } else { [257, 1025, 1026] };
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
/// The dynamic tags of the two tables of relocations, and of their sizes.
const TABLES: [(usize, usize); 2] = [(7, 8), (23, 2)];

/// Held while a read-only page is writable. Nothing is asked of the loader under it, and since it
/// is taken within [`with_loader`], no fork finds it held.
static UNPROTECTING: Lock<()> = Lock::new(());

/// An executable or library that is fully loaded, and stays so.
pub(crate) struct Object {
    pub(crate) name: CString,
    library: Library,
    bias: usize,
    segments: Vec<libc::Elf64_Phdr>,
}

/// A slot through which an object calls a function.
pub(crate) struct Import<'a> {
    pub(crate) name: &'a CStr,
    slot: usize,
    is_lazy: bool,
}

/// A number that changes whenever an object has been loaded.
pub(crate) fn loads() -> u64 {
    let mut loads = 0;
    find_object(|object| {
        loads = object.dlpi_adds;
        true
    });
    loads
}

impl Object {
    /// Opening each waits for a thread that is still loading it.
    pub(crate) fn all() -> Vec<Self> {
        let name_of = |object: &libc::dl_phdr_info| {
            // SAFETY: the name is null or a C string.
            let name =
                (!object.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(object.dlpi_name) });
            name.unwrap_or_default().to_owned()
        };
        let (mut names, mut objects) = (Vec::new(), Vec::new());
        find_object(|object| {
            names.push(name_of(object));
            false
        });
        let opened = names.into_iter().filter_map(|name| Some((Library::loaded(&name)?, name)));
        let mut opened: Vec<_> = opened.collect();
        find_object(|object| {
            let name = name_of(object);
            if let Some(index) = opened.iter().position(|known| known.1 == name) {
                // SAFETY: the loader describes a loaded object.
                let segments =
                    unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
                let (library, bias) = (opened.swap_remove(index).0, object.dlpi_addr as usize);
                objects.push(Self { name, library, bias, segments: segments.to_vec() });
            }
            false
        });
        objects
    }

    fn spans(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let segments =
            self.segments.iter().filter(move |s| s.p_type == kind && s.p_flags & flags == flags);
        segments
            .map(|s| self.bias + s.p_vaddr as usize..self.bias + (s.p_vaddr + s.p_memsz) as usize)
    }

    pub(crate) fn contains(&self, address: usize) -> bool {
        self.spans(libc::PT_LOAD, 0).any(|span| span.contains(&address))
    }

    /// Whether it was linked for one address. A function's address may then be its own stub's.
    pub(crate) fn is_fixed(&self) -> bool {
        self.bias == 0
    }

    /// Whether its file's name begins so.
    pub(crate) fn is_named(&self, start: &str) -> bool {
        let mut parts = self.name.to_bytes().rsplit(|&byte| byte == b'/');
        parts.next().is_some_and(|file| file.starts_with(start.as_bytes()))
    }

    /// Keeps it loaded for good.
    pub(crate) fn pin(self) {
        std::mem::forget(self.library);
    }

    fn dynamic(&self, tag: usize) -> Option<usize> {
        let span = self.spans(libc::PT_DYNAMIC, 0).next()?;
        let start = ptr::with_exposed_provenance::<[usize; 2]>(span.start);
        // SAFETY: the segment is loaded, and is a list of tags and values that nobody writes to now.
        let entries = unsafe { slice::from_raw_parts(start, span.len() / size_of::<[usize; 2]>()) };
        entries
            .iter()
            .take_while(|entry| entry[0] != 0)
            .find(|entry| entry[0] == tag)
            .map(|entry| entry[1])
    }

    /// The loader has added the bias already, unless the segment is read-only.
    fn table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.dynamic(tag)?;
        let address =
            [value, value.wrapping_add(self.bias)].into_iter().find(|&at| self.contains(at))?;
        Some(ptr::with_exposed_provenance(address))
    }

    pub(crate) fn imports(&self) -> impl Iterator<Item = Import<'_>> {
        let names = self.table::<libc::Elf64_Sym>(SYMBOLS).zip(self.table::<c_char>(STRINGS));
        let tables = TABLES.into_iter().filter_map(|(table, size)| {
            let (start, len) = (self.table(table)?, self.dynamic(size)? / size_of::<[u64; 3]>());
            // SAFETY: the table is loaded, and each entry is an offset, a symbol with a type, and an addend.
            Some(unsafe { slice::from_raw_parts::<[u64; 3]>(start, len) })
        });
        tables.flatten().filter_map(move |&[offset, about, addend]| {
            let kind = RELOCATIONS.iter().position(|&kind| kind == about as u32)?;
            let (symbols, strings) = names.filter(|_| addend == 0)?;
            // SAFETY: the loader has followed the same indices.
            let name = unsafe {
                CStr::from_ptr(strings.add((*symbols.add((about >> 32) as usize)).st_name as usize))
            };
            Some(Import { name, slot: self.bias + offset as usize, is_lazy: kind == 2 })
        })
    }

    /// The address in an import's slot. `None` if the slot is unaligned or outside a writable segment.
    fn target(&self, import: &Import<'_>) -> Option<usize> {
        let is_writable =
            self.spans(libc::PT_LOAD, libc::PF_W).any(|span| span.contains(&import.slot));
        let slot = ptr::with_exposed_provenance::<usize>(import.slot);
        // SAFETY: it is an aligned word of a loaded segment. An atomic load would be allowed to write.
        (is_writable && slot.is_aligned()).then(|| unsafe { slot.read_volatile() })
    }

    /// An import's function in the global scope, and among the libraries that this object needs.
    /// The two differ under a preloaded library.
    fn definitions(&self, import: &Import<'_>) -> [Option<usize>; 2] {
        let address = |library: &Library| Some(library.symbol(import.name)?.addr().get());
        [Library::loaded(c"").as_ref().and_then(address), address(&self.library)]
    }

    /// Whether an import was bound to this object's own dependency, though the global scope has another.
    pub(crate) fn has_bypassed_global_scope(&self, import: &Import<'_>) -> bool {
        matches!(self.definitions(import), [Some(global), Some(own)] if global != own && self.target(import) == Some(own))
    }

    /// Has an import lead to `to` if it leads to `from`, or will at its first call. Returns `false`
    /// if the system forbids that.
    pub(crate) fn redirect(
        &self,
        import: &Import<'_>,
        prefers_own_scope: bool,
        from: usize,
        to: usize,
    ) -> bool {
        let Some(now) = self.target(import) else { return true };
        let will_lead_there = || {
            let [global, own] = self.definitions(import);
            Some(from) == if prefers_own_scope { own.or(global) } else { global.or(own) }
        };
        let is_unbound = import.is_lazy && now != to && self.contains(now);
        if now != from && !(is_unbound && will_lead_there()) {
            return true;
        }
        // SAFETY: `target` has found the slot to be an aligned word of a loaded segment.
        let slot = unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(import.slot)) };
        let size = page_size();
        let page = import.slot / size * size;
        let is_protected = self
            .spans(libc::PT_GNU_RELRO, 0)
            .any(|span| (span.start / size * size..span.end / size * size).contains(&page));
        let protect = |access| {
            // SAFETY: the page stays readable, and gets back the protection that the loader gave it.
            let call =
                || unsafe { libc::mprotect(ptr::without_provenance_mut(page), size, access) };
            !is_protected || call() == 0
        };
        let write = || {
            let _alone = UNPROTECTING.lock();
            protect(libc::PROT_READ | libc::PROT_WRITE) && {
                _ = slot.compare_exchange(now, to, SeqCst, Relaxed);
                protect(libc::PROT_READ)
            }
        };
        with_loader(write) == Some(true)
    }
}
