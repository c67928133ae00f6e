//! The hooks of C++'s `new` and `delete`, for allocators that define those themselves.
//!
//! The standard library's operators call `malloc` and `free`, and need no hooks. The names are
//! those of the Itanium ABI: `nw` is `new`, `na` is `new[]`, `dl` is `delete` and `da` is `delete[]`.

use super::{Block, fresh, is_counted};
use crate::source::foreign;
use crate::source::hook::hooks;

/// A reference to `std::nothrow`.
type NoThrow = *const u8;

// `new` throws `bad_alloc`, which passes through the hook.
hooks! {
    extern "C-unwind" static HOOKS;
    fn _Znwm(size: usize) -> Block = |real| fresh(size, move || real(size));
    fn _ZnwmRKSt9nothrow_t(size: usize, tag: NoThrow) -> Block = |real| fresh(size, move || real(size, tag));
    fn _ZnwmSt11align_val_t(size: usize, align: usize) -> Block = |real| fresh(size, move || real(size, align));
    fn _ZnwmSt11align_val_tRKSt9nothrow_t(size: usize, align: usize, tag: NoThrow) -> Block = |real| fresh(size, move || real(size, align, tag));
    fn _Znam(size: usize) -> Block = |real| fresh(size, move || real(size));
    fn _ZnamRKSt9nothrow_t(size: usize, tag: NoThrow) -> Block = |real| fresh(size, move || real(size, tag));
    fn _ZnamSt11align_val_t(size: usize, align: usize) -> Block = |real| fresh(size, move || real(size, align));
    fn _ZnamSt11align_val_tRKSt9nothrow_t(size: usize, align: usize, tag: NoThrow) -> Block = |real| fresh(size, move || real(size, align, tag));
    fn _ZdlPv(block: Block) -> () = |real| real(deleting(block));
    fn _ZdlPvm(block: Block, size: usize) -> () = |real| real(deleting(block), size);
    fn _ZdlPvRKSt9nothrow_t(block: Block, tag: NoThrow) -> () = |real| real(deleting(block), tag);
    fn _ZdlPvSt11align_val_t(block: Block, align: usize) -> () = |real| real(deleting(block), align);
    fn _ZdlPvmSt11align_val_t(block: Block, size: usize, align: usize) -> () = |real| real(deleting(block), size, align);
    fn _ZdlPvSt11align_val_tRKSt9nothrow_t(block: Block, align: usize, tag: NoThrow) -> () = |real| real(deleting(block), align, tag);
    fn _ZdaPv(block: Block) -> () = |real| real(deleting(block));
    fn _ZdaPvm(block: Block, size: usize) -> () = |real| real(deleting(block), size);
    fn _ZdaPvRKSt9nothrow_t(block: Block, tag: NoThrow) -> () = |real| real(deleting(block), tag);
    fn _ZdaPvSt11align_val_t(block: Block, align: usize) -> () = |real| real(deleting(block), align);
    fn _ZdaPvmSt11align_val_t(block: Block, size: usize, align: usize) -> () = |real| real(deleting(block), size, align);
    fn _ZdaPvSt11align_val_tRKSt9nothrow_t(block: Block, align: usize, tag: NoThrow) -> () = |real| real(deleting(block), align, tag);
}

fn deleting(block: Block) -> Block {
    if is_counted() && !block.is_null() {
        foreign::dying(block.addr());
    }
    block
}
