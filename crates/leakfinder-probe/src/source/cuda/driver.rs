//! Questions to a CUDA driver that the program has loaded. Any call may be missing from it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::Device;

use crate::ledger::account::MAX_DEVICES;
use crate::os::Library;

pub(super) type Handle = *mut c_void;

pub(super) const SUCCESS: c_int = 0;
#[cfg(all(has_hooks, feature = "cuda"))]
pub(super) const OUT_OF_MEMORY: c_int = 2;
const CAPTURE_MODE_RELAXED: c_int = 2;

/// Declares driver calls that give `None` if the driver or the symbol is missing.
macro_rules! driver_calls {
    ($($(#[$cfg:meta])* fn $name:ident = $symbol:literal ($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// The arguments must be valid for the driver's function.
        $(#[$cfg])*
        pub(super) unsafe fn $name($($argument: $type),*) -> Option<std::ffi::c_int> {
            type Function = unsafe extern "C" fn($($type),*) -> std::ffi::c_int;
            static FUNCTION: std::sync::OnceLock<Option<Function>> = std::sync::OnceLock::new();
            let function = match FUNCTION.get() {
                Some(function) => *function,
                None => {
                    let symbol = library()?.symbol($symbol).map_or(ptr::null_mut(), |symbol| symbol.as_ptr());
                    // SAFETY: the signature is the one in `cuda.h`, and null becomes `None`.
                    *FUNCTION.get_or_init(|| unsafe {
                        std::mem::transmute::<*mut std::ffi::c_void, Option<Function>>(symbol)
                    })
                }
            };
            // SAFETY: passed on to the caller.
            Some(unsafe { function?($($argument),*) })
        }
    )*};
}

driver_calls! {
    fn device_count = c"cuDeviceGetCount"(count: *mut c_int);
    fn device_get = c"cuDeviceGet"(device: *mut c_int, ordinal: c_int);
    fn device_name = c"cuDeviceGetName"(name: *mut c_char, len: c_int, device: c_int);
    fn device_bus = c"cuDeviceGetPCIBusId"(id: *mut c_char, len: c_int, device: c_int);
    #[cfg(all(has_hooks, feature = "cuda"))]
    fn pointer_attribute = c"cuPointerGetAttribute"(value: *mut c_int, attribute: c_int, block: u64);
    fn device_memory = c"cuDeviceTotalMem_v2"(bytes: *mut usize, device: c_int);
    fn device_pool = c"cuDeviceGetMemPool"(pool: *mut Handle, device: c_int);
    fn context_device = c"cuCtxGetDevice"(device: *mut c_int);
    fn context_state = c"cuDevicePrimaryCtxGetState"(device: c_int, flags: *mut c_uint, active: *mut c_int);
    fn pool_attribute = c"cuMemPoolGetAttribute"(pool: Handle, attribute: c_int, value: *mut u64);
    fn graph_attribute = c"cuDeviceGetGraphMemAttribute"(device: c_int, attribute: c_int, value: *mut u64);
    fn memory_info = c"cuMemGetInfo_v2"(free: *mut usize, total: *mut usize);
    fn retain_context = c"cuDevicePrimaryCtxRetain"(context: *mut Handle, device: c_int);
    fn release_context = c"cuDevicePrimaryCtxRelease_v2"(device: c_int);
    fn push_context = c"cuCtxPushCurrent_v2"(context: Handle);
    fn pop_context = c"cuCtxPopCurrent_v2"(context: *mut Handle);
    fn exchange_capture_mode = c"cuThreadExchangeStreamCaptureMode"(mode: *mut c_int);
}

/// The driver, if the program has loaded it.
pub(super) fn library() -> Option<&'static Library> {
    static LIBRARY: OnceLock<Library> = OnceLock::new();
    LIBRARY
        .get()
        .or_else(|| Library::loaded(c"libcuda.so.1").map(|library| LIBRARY.get_or_init(|| library)))
}

pub(super) static HOOK_WAS_CALLED: AtomicBool = AtomicBool::new(false);

pub(super) static HAS_HAD_MANAGED_MEMORY: AtomicBool = AtomicBool::new(false);

/// Whether the program has ever allocated managed memory.
pub fn has_had_managed_memory() -> bool {
    HAS_HAD_MANAGED_MEMORY.load(Relaxed)
}

/// Whether any device allocation has come through a hook.
#[inline]
pub fn hook_was_called() -> bool {
    HOOK_WAS_CALLED.load(Relaxed)
}

/// Runs a call that answers through a pointer.
pub(super) fn ask<T>(mut answer: T, call: impl FnOnce(*mut T) -> Option<c_int>) -> Option<T> {
    (call(&raw mut answer)? == SUCCESS).then_some(answer)
}

/// Runs calls that would otherwise invalidate a graph that any thread is capturing.
pub(super) fn beside_captures<T>(calls: impl FnOnce() -> T) -> T {
    // SAFETY: the pointer is to a live `c_int`.
    let exchange = |mode| ask(mode, |mode| unsafe { exchange_capture_mode(mode) });
    let earlier = exchange(CAPTURE_MODE_RELAXED);
    let answer = calls();
    earlier.and_then(exchange);
    answer
}

pub(super) fn is_active(device: c_int) -> bool {
    // SAFETY: both pointers are to live integers.
    ask(0, |active| unsafe { context_state(device, &mut 0, active) }).is_some_and(|a| a != 0)
}

pub(super) fn handle(ordinal: u16) -> Option<c_int> {
    // SAFETY: the pointer is to a live `c_int`.
    ask(0, |device| unsafe { device_get(device, ordinal.into()) })
}

/// How many devices there are, once the program has initialised the driver.
pub(super) fn count() -> Option<u16> {
    static COUNT: OnceLock<u16> = OnceLock::new();
    COUNT.get().copied().or_else(|| {
        // SAFETY: the pointer is to a live `c_int`.
        let count = ask(0, |count| unsafe { device_count(count) })?;
        Some(*COUNT.get_or_init(|| count.clamp(0, MAX_DEVICES.into()) as u16))
    })
}

/// The device of this thread's current context.
pub(super) fn current_device() -> Option<u16> {
    // SAFETY: the pointer is to a live `c_int`.
    ask(0, |device| unsafe { context_device(device) })?.try_into().ok()
}

/// The devices on which the program has a context.
pub fn active_devices() -> Vec<u16> {
    let Some(count) = count() else { return Vec::new() };
    let current = current_device();
    let is_in_use = |&i: &u16| current == Some(i) || handle(i).is_some_and(is_active);
    beside_captures(|| (0..count).filter(is_in_use).collect())
}

/// A device's name and capacity, as far as the driver gives them.
pub fn describe(ordinal: u16) -> Device {
    beside_captures(|| read_description(ordinal))
}

fn read_description(ordinal: u16) -> Device {
    let device = handle(ordinal);
    // SAFETY: the pointer is to 128 bytes, of which the driver may write 127.
    let name =
        device.and_then(|d| ask([0_u8; 128], |name| unsafe { device_name(name.cast(), 127, d) }));
    // SAFETY: the pointer is to a live `usize`.
    let capacity =
        device.and_then(|device| ask(0, |bytes| unsafe { device_memory(bytes, device) }));
    let text =
        |name: [u8; 128]| Some(CStr::from_bytes_until_nul(&name).ok()?.to_str().ok()?.to_owned());
    Device { ordinal, name: name.and_then(text), capacity: capacity.map(|bytes| bytes as u64) }
}

/// The bytes of a device that no process has, if the program has a context on it.
pub fn free_bytes(ordinal: u16) -> Option<u64> {
    // SAFETY: both pointers are to live integers.
    let read = || ask(0, |free| unsafe { memory_info(free, &mut 0) });
    let in_primary_context = || {
        let device = handle(ordinal).filter(|&device| is_active(device))?;
        // SAFETY: the context exists, so none is made. It is retained while it is current, and the
        // thread gets its own back.
        unsafe {
            let context = ask(ptr::null_mut(), |context| retain_context(context, device))?;
            let free = (push_context(context) == Some(SUCCESS)).then(|| {
                let free = read();
                pop_context(&mut ptr::null_mut());
                free
            });
            release_context(device);
            free?
        }
    };
    let is_current = current_device() == Some(ordinal);
    beside_captures(|| if is_current { read() } else { in_primary_context() }).map(|b| b as u64)
}

/// A device's address on the bus, as a C string.
pub(super) fn bus_id(ordinal: u16) -> Option<[c_char; 32]> {
    let device = handle(ordinal)?;
    // SAFETY: the pointer is to 32 bytes, of which the driver may write 31.
    beside_captures(|| ask([0; 32], |id| unsafe { device_bus(id.cast(), 31, device) }))
}

/// The device that a block lies on.
#[cfg(all(has_hooks, feature = "cuda"))]
pub(super) fn device_of(block: u64) -> u16 {
    const POINTER_DEVICE_ORDINAL: c_int = 9;
    if count() == Some(1) {
        return 0;
    }
    // SAFETY: this attribute is a `c_int`, and the driver checks the address itself.
    let read = || ask(0, |to| unsafe { pointer_attribute(to, POINTER_DEVICE_ORDINAL, block) });
    beside_captures(read)
        .and_then(|ordinal| ordinal.try_into().ok())
        .or_else(current_device)
        .unwrap_or(0)
}

/// What the driver answers when it is asked where a block lies, and whether that is the host.
#[cfg(all(has_hooks, feature = "cuda"))]
pub(super) fn locate(block: u64) -> (Option<c_int>, bool) {
    const POINTER_MEMORY_TYPE: c_int = 2;
    const HOST: c_int = 1;
    let mut kind = 0;
    // SAFETY: this attribute is a `c_int`, and the driver checks the address itself.
    let status =
        beside_captures(|| unsafe { pointer_attribute(&mut kind, POINTER_MEMORY_TYPE, block) });
    (status, kind == HOST)
}

/// The pool that a device allocates from unless it is given another.
pub(super) fn pool_of(device: u16) -> Option<Handle> {
    let handle = handle(device)?;
    // SAFETY: the pointer is to a live handle.
    ask(ptr::null_mut(), |pool| unsafe { device_pool(pool, handle) })
}
