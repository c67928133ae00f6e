//! The hooks of the calls that destroy a context, which frees its blocks without a word.

use std::ffi::c_int;

use leakfinder_recording::Memory;

use super::driver::{self, Handle, SUCCESS};
use crate::blocks::foreign::{self as table, Backing, ForeignRecord};
use crate::own::OwnMemory;
use crate::source::foreign;
use crate::source::hook::hooks;

/// What the driver says of an address that it does not know.
const INVALID_VALUE: c_int = 1;

hooks! {
    static HOOKS;
    fn cuCtxDestroy_v2(context: Handle) -> c_int = |real| destroyed(real(context));
    fn cuDevicePrimaryCtxReset_v2(device: c_int) -> c_int = |real| destroyed(real(device));
    fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> c_int = |real| {
        let status = real(device);
        let is_in_use = driver::beside_captures(|| driver::is_active(device));
        if is_in_use { status } else { destroyed(status) }
    };
}

/// A record does not have its block's context, so the driver is asked which blocks are gone.
/// Those of pools and of virtual memory belong to no context.
fn destroyed(status: c_int) -> c_int {
    let _own = OwnMemory::enter();
    let has_context = |block: &ForeignRecord| {
        matches!(block.memory, Memory::Cuda(_) | Memory::Pinned)
            && matches!(block.backing, Backing::Plain | Backing::Managed | Backing::Registered)
    };
    if status == SUCCESS {
        for address in table::addresses(has_context) {
            if driver::locate(address.get() as u64).0 == Some(INVALID_VALUE) {
                foreign::dying(address.get());
            }
        }
    }
    status
}
