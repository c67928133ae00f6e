//! The executable and the libraries, as they were loaded.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::slice;

use super::loader::find_object;
use crate::os::types::Binary;

const BUILD_ID: u32 = 3;

/// The binary that holds this code.
pub fn binary() -> Option<Binary> {
    binary_at((binary as *const ()).addr())
}

/// The binary that holds the code at `address`.
pub(crate) fn binary_at(address: usize) -> Option<Binary> {
    let mut found = None;
    find_object(|object| {
        // SAFETY: the loader keeps the object loaded during the call.
        found = unsafe { describe(object, address) };
        found.is_some()
    });
    found
}

/// Returns `None` if `address` is not in the object.
///
/// # Safety
/// `object` is loaded, and stays so.
unsafe fn describe(object: &libc::dl_phdr_info, address: usize) -> Option<Binary> {
    // SAFETY: passed on to the caller.
    let segments = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
    let bias = object.dlpi_addr as usize;
    let of_type = |kind| {
        let segments = segments.iter().filter(move |segment| segment.p_type == kind);
        segments.map(|s| bias + s.p_vaddr as usize..bias + (s.p_vaddr + s.p_memsz) as usize)
    };
    let span = of_type(libc::PT_LOAD).find(|span| span.contains(&address))?;
    let build_id = of_type(libc::PT_NOTE).find_map(|notes| {
        of_type(libc::PT_LOAD).find(|load| load.start <= notes.start && notes.end <= load.end)?;
        let start = std::ptr::with_exposed_provenance(notes.start);
        // SAFETY: the notes lie in a loaded segment, and nothing writes to them.
        find_build_id(unsafe { slice::from_raw_parts(start, notes.len()) })
    });
    // SAFETY: the name is null or a C string. That of the executable is empty.
    let name = (!object.dlpi_name.is_null()).then(|| unsafe { CStr::from_ptr(object.dlpi_name) });
    let name = name.filter(|name| !name.is_empty()).unwrap_or(c"/proc/self/exe");
    Some(Binary { span, bias, path: OsStr::from_bytes(name.to_bytes()).into(), build_id })
}

/// Each note is three words (the sizes of its name and text, and its type), a name and a text.
fn find_build_id(mut notes: &[u8]) -> Option<Vec<u8>> {
    loop {
        let (head, rest) = notes.split_first_chunk::<12>()?;
        let [name, text, kind] = [0, 1, 2].map(|i| u32::from_ne_bytes(head.as_chunks().0[i]));
        let (owner, rest) = rest.split_at_checked((name as usize).next_multiple_of(4))?;
        if kind == BUILD_ID && owner == b"GNU\0" {
            return rest.get(..text as usize).map(Vec::from);
        }
        notes = rest.get((text as usize).next_multiple_of(4)..)?;
    }
}
