//! Lines in libraries other than the finder's own binary.
#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code, reason = "the test loads a C library")]

use std::ffi::CString;
use std::fs;
use std::path::Path;
use std::process::Command;

use leakfinder_probe::symbols::resolve;

/// Builds `libcodec.so`, whose one function is on `line`. The linker makes a new file each time.
fn build(folder: &Path, line: usize) {
    let source = "\n".repeat(line - 1) + "int decode(void) { return __LINE__; }";
    fs::write(folder.join("codec.c"), source).unwrap();
    let arguments = ["-g", "-shared", "-fPIC", "-Wl,--build-id", "codec.c", "-o", "libcodec.so"];
    assert!(Command::new("cc").args(arguments).current_dir(folder).status().unwrap().success());
}

#[test]
fn a_library_that_was_rebuilt_since_it_was_loaded_gives_its_function_and_no_line() {
    let folder = tempfile::tempdir().unwrap();
    build(folder.path(), 3);
    let path = CString::new(folder.path().join("libcodec.so").to_str().unwrap()).unwrap();
    // SAFETY: the names are C strings, and the library is never closed.
    let decode =
        unsafe { libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), c"decode".as_ptr()) };
    let function_and_line = || {
        // `resolve` takes return addresses, which lie after their instruction.
        let call = resolve(&[decode.addr() + 1], &mut || {}).remove(0).remove(0);
        (call.function, call.line)
    };
    assert_eq!(function_and_line(), (Some("decode".into()), Some(3)));

    build(folder.path(), 9);
    assert_eq!(function_and_line(), (Some("decode".into()), None));
}
