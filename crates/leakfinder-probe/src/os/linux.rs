//! Linux, through `/proc` and the C library.

mod binary;
mod counters;
mod limits;
mod mapping;
mod mappings;
mod proc_text;
mod process;
mod reader;
mod stack;

pub use binary::binary;
pub use counters::{Statm, fill_thread_cache, main_stack, malloc, resident};
pub use limits::Limits;
pub(crate) use mapping::Mapping;
pub use mapping::own_mappings;
pub use mappings::shared_mappings;
pub(crate) use mappings::{private_mappings, resident_parts};
pub(crate) use process::{
    CAN_UNWIND, after_fork, is_in_c_library, space_limit, switched_off, thread_name,
};
pub(crate) use reader::{Reader, copy_from};
pub use stack::SpareStack;
pub(crate) use stack::{stack_bounds, stack_left};
