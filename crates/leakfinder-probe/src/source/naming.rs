//! The hook that tells when a thread names itself, which may be after its first allocation.

use std::ffi::{c_char, c_int};

use super::hook::hooks;
use crate::ledger::thread;

hooks! {
    static HOOKS;
    fn pthread_setname_np(named: libc::pthread_t, name: *const c_char) -> c_int = |real| {
        let status = real(named, name);
        if status == 0 && named == libc::pthread_self() {
            thread::release_slot_if_renamed();
        }
        status
    };
}
