//! What NVIDIA's management library counts for this process, whether or not a hook has seen it.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::mem::transmute;
use std::ptr::{self, NonNull};
use std::sync::OnceLock;

use super::driver::{self, SUCCESS, ask};
use crate::os::Library;
use crate::os::lock::once;

/// More processes than this seldom share a device.
const MAX_PROCESSES: usize = 256;
const NOT_AVAILABLE: u64 = u64::MAX;
/// A process's entry has its id, its bytes, and one more word. Early drivers of release 535 add a fourth.
const WORDS: [usize; 2] = [3, 4];
/// No word of an entry has this value.
const UNWRITTEN: u64 = u64::MAX - 1;

type Init = unsafe extern "C" fn() -> c_int;
type DeviceOnBus = unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> c_int;
type Processes = unsafe extern "C" fn(*mut c_void, *mut c_uint, *mut u64) -> c_int;

fn calls() -> Option<(DeviceOnBus, Processes)> {
    static CALLS: OnceLock<Option<(Library, DeviceOnBus, Processes)>> = OnceLock::new();
    let load = || {
        let library = Library::load(c"libnvidia-ml.so.1")?;
        let init = library.symbol(c"nvmlInit_v2")?;
        let device = library.symbol(c"nvmlDeviceGetHandleByPciBusId_v2")?;
        let processes = library.symbol(c"nvmlDeviceGetComputeRunningProcesses_v3")?;
        type Symbol = NonNull<c_void>;
        // SAFETY: the signatures are those in `nvml.h`. Initialising only counts one more user.
        unsafe {
            let calls = (
                library,
                transmute::<Symbol, DeviceOnBus>(device),
                transmute::<Symbol, Processes>(processes),
            );
            (transmute::<Symbol, Init>(init)() == SUCCESS).then_some(calls)
        }
    };
    once(&CALLS, load).as_ref().map(|calls| (calls.1, calls.2))
}

/// The count of one device's memory for this process.
#[derive(Debug)]
pub struct ProcessCount {
    device: usize,
}

impl ProcessCount {
    /// There is none without the library, or in a container whose process ids it does not know.
    pub fn of(ordinal: u16) -> Option<Self> {
        let (bus, (device_on_bus, _)) = (driver::bus_id(ordinal)?, calls()?);
        // SAFETY: the id is a C string, and the pointer is to a live handle.
        let device =
            ask(ptr::null_mut(), |device| Some(unsafe { device_on_bus(bus.as_ptr(), device) }))?;
        Some(Self { device: device.expose_provenance() }).filter(|count| count.bytes().is_some())
    }

    /// All that the process has of the device, its context and its pool's reserve included.
    pub fn bytes(&self) -> Option<u64> {
        let (mut all, mut len) =
            (vec![UNWRITTEN; WORDS[1] * MAX_PROCESSES], MAX_PROCESSES as c_uint);
        // SAFETY: the library gave the handle, and writes at most `len` entries.
        let status = unsafe {
            calls()?.1(ptr::with_exposed_provenance_mut(self.device), &mut len, all.as_mut_ptr())
        };
        let len = (len as usize).clamp(1, MAX_PROCESSES);
        let words = WORDS[usize::from(all[WORDS[1] * len - 1] != UNWRITTEN)];
        let own =
            all.chunks(words).take(len).find(|entry| entry[0] as u32 == std::process::id())?;
        (status == SUCCESS && own[1] != NOT_AVAILABLE).then_some(own[1])
    }
}
