//! What the operating system and its C library can tell. Off Linux, most of it is unknown.

pub(crate) mod bypass;
#[cfg(target_os = "linux")]
mod linux;
pub(crate) mod lock;
#[cfg(not(target_os = "linux"))]
mod other;
mod types;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use other::*;
pub use types::*;
