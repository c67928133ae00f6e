//! Leads every way of finding the driver's calls to their hooks: linking, `dlsym` and `cuGetProcAddress`.
//!
//! Addresses that were looked up cannot be found again, so this begins when the program starts.

#[cfg(test)]
mod tests;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

use super::driver::{self, SUCCESS};
use super::{allocations, contexts, launches};
use crate::os::{self, Library, Object};
use crate::own::OwnMemory;
use crate::source::hook::{self, Hook, hooks};

/// The version of CUDA whose signatures the hooks have.
const KNOWN_VERSION: c_int = 12_000;
const PER_THREAD_STREAM: u64 = 2;

type Found = *mut *mut c_void;

#[cfg(not(feature = "off"))]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = {
    extern "C" fn at_start() {
        hook_new_libraries();
    }
    at_start
};

static REAL_DLSYM: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static DLSYM: [Hook; 1] =
    [Hook { name: c"dlsym", stand_in: dlsym as *const (), real: &REAL_DLSYM }];

hooks! {
    static HOOKS;
    fn cuGetProcAddress(name: *const c_char, found: Found, version: c_int, flags: u64) -> c_int =
        |real| substitute(name, found, version, flags, |found, version| real(name, found, version, flags));
    fn cuGetProcAddress_v2(name: *const c_char, found: Found, version: c_int, flags: u64, why: *mut c_int) -> c_int =
        |real| substitute(name, found, version, flags, |found, version| real(name, found, version, flags, why));
}

fn lists() -> [&'static [Hook]; 4] {
    [allocations::HOOKS, contexts::HOOKS, launches::HOOKS, HOOKS]
}

fn of_driver() -> impl Iterator<Item = &'static Hook> + Clone {
    lists().into_iter().flatten()
}

pub(super) fn hook_new_libraries() {
    static LOADS: AtomicU64 = AtomicU64::new(0);
    let (_own, loads) = (OwnMemory::enter(), os::loads());
    if os::switched_off() || LOADS.load(Relaxed) == loads {
        return;
    }
    let objects = Object::all();
    Library::loaded(c"").iter().for_each(|program| DLSYM[0].resolve(program));
    if let Some(driver) =
        objects.iter().any(|object| object.is_named("libcuda.so")).then(driver::library).flatten()
    {
        of_driver().for_each(|hook| hook.resolve(driver));
    }
    let is_a_stub =
        objects.iter().any(|object| object.is_fixed() && object.contains(DLSYM[0].real()));
    for object in objects.iter().filter(|object| !object.is_named("libcuda.so")) {
        if !is_a_stub {
            hook::set(object, &DLSYM);
        }
        for hooks in lists() {
            hook::set(object, hooks);
        }
    }
    hook::pin_own(objects);
    LOADS.store(loads, Relaxed);
}

/// Has `look_up` answer, and gives the hook in place of a function that has one.
///
/// # Safety
/// `name` and `found` are valid if `look_up` succeeds with them.
unsafe fn substitute(
    name: *const c_char,
    found: Found,
    version: c_int,
    flags: u64,
    look_up: impl Fn(Found, c_int) -> c_int,
) -> c_int {
    let status = look_up(found, version);
    if status != SUCCESS {
        return status;
    }
    // SAFETY: passed on to the caller.
    let (name, found) = unsafe { (CStr::from_ptr(name).to_bytes(), &mut *found) };
    let hooks = of_driver().filter(|hook| hook.real() != 0);
    let with_suffix = |suffix: &[u8]| {
        hooks.clone().find(|hook| hook.name.to_bytes().strip_prefix(name) == Some(suffix))
    };
    // The driver may answer with another entry than the one that it exports. That has the hook's
    // signature if the known version gets the same.
    let by_name = || {
        let per_thread = with_suffix(b"_ptsz").filter(|_| flags & PER_THREAD_STREAM != 0);
        let hook = per_thread.or_else(|| with_suffix(b"_v2")).or_else(|| with_suffix(b""))?;
        (driver::ask(ptr::null_mut(), |known| Some(look_up(known, KNOWN_VERSION))) == Some(*found))
            .then_some(hook)
    };
    let is_found = !found.is_null();
    if let Some(hook) = is_found
        .then(|| hooks.clone().find(|hook| hook.real() == found.addr()).or_else(by_name))
        .flatten()
    {
        *found = hook.stand_in.cast_mut().cast();
    }
    status
}

/// Two addresses, which come back in registers.
#[repr(C)]
struct Answer {
    /// What `dlsym` is to give, or null if the real one has to answer.
    hook: *const (),
    real_dlsym: usize,
}

unsafe extern "C" fn answer(handle: *mut c_void, name: *const c_char) -> Answer {
    // SAFETY: these are the arguments of `dlsym`.
    Answer { hook: unsafe { hook_for(handle, name) }, real_dlsym: DLSYM[0].real() }
}

/// # Safety
/// As for `dlsym`.
unsafe fn hook_for(handle: *mut c_void, name: *const c_char) -> *const () {
    if os::is_calling_loader() || handle == libc::RTLD_NEXT || name.is_null() {
        return ptr::null();
    }
    // A library is asked for a symbol as soon as it is loaded, and before it has done any work.
    if handle != libc::RTLD_DEFAULT {
        hook_new_libraries();
    }
    // SAFETY: the caller of `dlsym` passes a C string and a handle.
    let is_asked_for = |hook: &&Hook| unsafe {
        let look_up = || libc::dlsym(handle, name).addr();
        hook.name == CStr::from_ptr(name)
            && hook.real() != 0
            && os::with_loader(look_up) == Some(hook.real())
    };
    of_driver().find(is_asked_for).map_or(ptr::null(), |hook| hook.stand_in)
}

/// The real `dlsym` goes by its return address, so it is jumped to, not called.
// SAFETY: it keeps the arguments and the stack's alignment across the call, and leaves no frame.
#[unsafe(naked)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "push rdi", "push rsi", "push rax",
        "call {answer}",
        "pop rcx", "pop rsi", "pop rdi",
        "test rax, rax", "jz 2f", "ret",
        "2:", "jmp rdx",
        answer = sym answer,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-32]!", "stp x0, x1, [sp, #16]",
        "bl {answer}",
        "mov x9, x0", "mov x16, x1",
        "ldp x0, x1, [sp, #16]", "ldp x29, x30, [sp], #32",
        "cbz x9, 2f", "mov x0, x9", "ret",
        "2:",  "br x16",
        answer = sym answer,
    );
}
