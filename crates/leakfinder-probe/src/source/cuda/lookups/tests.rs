//! The look-ups against NVIDIA's own libraries, which answer them without a GPU.
//! `tests/cuda/real-libraries.sh` fetches those and runs these tests.

use std::ffi::CString;
use std::mem::transmute;

use super::*;

const VERSION: c_int = 13_000;

type LookUp = unsafe extern "C" fn(*const c_char, Found, c_int, u64, *mut c_int) -> c_int;

/// Finds a symbol as a program does.
fn symbol(library: &CStr, name: &CStr) -> *mut c_void {
    // SAFETY: both are C strings, and the library stays loaded.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        assert!(!handle.is_null(), "{library:?} cannot be loaded");
        libc::dlsym(handle, name.as_ptr())
    }
}

fn named(name: &CStr) -> &'static Hook {
    of_driver().find(|hook| hook.name == name).unwrap()
}

#[test]
#[ignore = "it needs NVIDIA's libraries"]
fn dlsym_gives_the_hook_of_every_call() {
    for hook in of_driver() {
        assert_eq!(
            symbol(c"libcuda.so.1", hook.name).addr(),
            hook.stand_in.addr(),
            "{:?}",
            hook.name
        );
    }
}

#[test]
#[ignore = "it needs NVIDIA's libraries"]
fn the_drivers_own_look_up_gives_the_hook_of_the_function_that_it_would_have_given() {
    let hooked = symbol(c"libcuda.so.1", c"cuGetProcAddress_v2");
    let real = named(c"cuGetProcAddress_v2").real.load(Relaxed);
    let answer = |look_up: *mut c_void, name: &CStr, flags| {
        let mut found = ptr::null_mut();
        // SAFETY: both functions have this signature, and the reason is optional.
        unsafe {
            transmute::<*mut c_void, LookUp>(look_up)(
                name.as_ptr(),
                &mut found,
                VERSION,
                flags,
                ptr::null_mut(),
            )
        };
        found.addr()
    };
    for hook in of_driver() {
        let name = hook.name.to_str().unwrap().trim_end_matches("_ptsz").trim_end_matches("_v2");
        let name = CString::new(name).unwrap();
        for flags in [0, PER_THREAD_STREAM] {
            let given = answer(hooked, &name, flags);
            let leads_to = of_driver().find(|hook| hook.stand_in.addr() == given).map(Hook::real);
            assert_eq!(leads_to, Some(answer(real, &name, flags)), "{name:?} with flags {flags}");
        }
    }
}

#[test]
#[ignore = "it needs NVIDIA's libraries"]
fn the_runtime_and_cublas_are_given_the_hooks() {
    type Call = unsafe extern "C" fn(*mut *mut c_void, usize) -> c_int;
    for (library, call) in
        [(c"libcudart.so.13", c"cudaMalloc"), (c"libcublas.so.13", c"cublasCreate_v2")]
    {
        // SAFETY: each writes to its first argument at most. Without a GPU it fails, after its look-ups.
        unsafe { transmute::<*mut c_void, Call>(symbol(library, call))(&mut ptr::null_mut(), 1) };
        let object =
            Object::all().into_iter().find(|o| o.is_named(library.to_str().unwrap())).unwrap();
        let mut statics = Vec::new();
        for mapping in
            os::private_mappings().unwrap().into_iter().filter(|m| object.contains(m.start))
        {
            os::Reader::open().unwrap().words(mapping, None, |_, word| statics.push(word));
        }
        for name in [c"cuMemAlloc_v2", c"cuMemFree_v2", c"cuLaunchKernel"] {
            assert!(statics.contains(&named(name).stand_in.addr()), "{library:?} lacks {name:?}");
        }
    }
}
