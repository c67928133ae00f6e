//! Linux, through `/proc` and the C library.

mod binary;
mod counters;
#[cfg(has_hooks)]
mod imports;
mod limits;
mod loader;
mod mapping;
mod mappings;
mod proc_text;
mod process;
mod reader;
mod smaps;
mod stack;
#[cfg(all(target_env = "gnu", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod valgrind;

pub use binary::binary;
pub(crate) use binary::binary_at;
#[cfg(has_hooks)]
pub(crate) use counters::page_size;
pub use counters::{Statm, c_uses_malloc, fill_thread_cache, main_stack, malloc, resident};
#[cfg(has_hooks)]
pub(crate) use imports::{Import, Object, loads};
pub use limits::Limits;
#[cfg(all(has_hooks, feature = "cuda"))]
pub(crate) use loader::is_calling_loader;
pub(crate) use loader::{Library, exported_at, with_loader};
pub(crate) use mapping::Mapping;
pub use mapping::own_mappings;
pub use mappings::shared_mappings;
pub(crate) use mappings::{private_mappings, resident_parts};
pub use process::terminal_columns;
pub(crate) use process::{around_each_fork, space_limit, switched_off, thread_name};
pub(crate) use reader::{Reader, copy_from};
pub(crate) use smaps::resident_mappings;
pub use stack::SpareStack;
#[cfg(has_hooks)]
pub(crate) use stack::without_asking_for_bounds;
pub(crate) use stack::{stack_bounds, stack_left};
