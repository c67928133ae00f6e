//! Functions that stand in for those of a C library, and call them.

use std::ffi::{CStr, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::os::{Import, Library, Object};

pub(super) struct Hook {
    pub(super) name: &'static CStr,
    pub(super) stand_in: *const (),
    /// Null until it is known, and no call is redirected before that.
    pub(super) real: &'static AtomicPtr<c_void>,
}

// SAFETY: the pointer is to a function.
unsafe impl Sync for Hook {}

/// Defines hooks, and a list of them. Each body has the real function under the name given.
macro_rules! hooks {
    (static $list:ident; $($hooks:tt)*) => {
        hooks! { extern "C" static $list; $($hooks)* }
    };
    (extern $abi:literal static $list:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = |$real:ident| $body:expr;)*) => {
        #[allow(non_upper_case_globals, reason = "they have C's names")]
        mod real {
            use std::sync::atomic::AtomicPtr;
            $(pub(super) static $name: AtomicPtr<std::ffi::c_void> = AtomicPtr::new(std::ptr::null_mut());)*
        }

        pub(in crate::source) static $list: &[$crate::source::hook::Hook] = &[$($crate::source::hook::Hook {
            name: match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            },
            stand_in: $name as *const (),
            real: &real::$name,
        }),*];

        $(#[allow(non_snake_case, reason = "it has C's name")]
        unsafe extern $abi fn $name($($argument: $type),*) -> $result {
            type Real = unsafe extern $abi fn($($type),*) -> $result;
            let real = real::$name.load(std::sync::atomic::Ordering::Acquire);
            // SAFETY: the real function is known by now, has this signature, and gets the caller's
            // arguments. Through a pointer among them, a body reads only what that has written.
            unsafe {
                let $real = std::mem::transmute::<*mut std::ffi::c_void, Real>(real);
                $body
            }
        })*
    };
}
pub(super) use hooks;

impl Hook {
    /// The real function, or 0.
    pub(super) fn real(&self) -> usize {
        self.real.load(Acquire).addr()
    }

    /// Looks the real function up, unless it is known.
    pub(super) fn resolve(&self, library: &Library) {
        if let Some(real) = (self.real() == 0).then(|| library.symbol(self.name)).flatten() {
            self.real.store(real.as_ptr(), Release);
        }
    }
}

/// Sets the hooks in `object`, and returns whether all could be set.
pub(super) fn set(object: &Object, hooks: &[Hook]) -> bool {
    let hook_of = |import: &Import<'_>| {
        hooks.iter().find(|hook| hook.name == import.name && hook.real() != 0)
    };
    let hooked: Vec<_> =
        object.imports().filter_map(|import| Some((hook_of(&import)?, import))).collect();
    // A library that was loaded with `RTLD_DEEPBIND` shows that by the slots that are filled already.
    let prefers_own_scope =
        hooked.iter().any(|(_, import)| object.has_bypassed_global_scope(import));
    let mut is_done = true;
    for (hook, import) in hooked {
        is_done &= object.redirect(&import, prefers_own_scope, hook.real(), hook.stand_in.addr());
    }
    is_done
}

/// Keeps the library that has the hooks loaded, since others may have copied their addresses.
pub(super) fn pin_own(objects: Vec<Object>) {
    objects
        .into_iter()
        .filter(|object| object.contains((pin_own as *const ()).addr()))
        .for_each(Object::pin);
}

/// Keeps `errno` as the real function has left it.
pub(super) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the location is this thread's, for as long as it lives.
    unsafe {
        let errno = *libc::__errno_location();
        let result = work();
        *libc::__errno_location() = errno;
        result
    }
}
