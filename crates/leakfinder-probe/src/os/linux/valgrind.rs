//! Tells valgrind where the finder's spare stack lies.
//!
//! valgrind takes a short jump of the stack pointer for a large frame, and then reports errors in
//! all that lies between the two stacks. A *client request* is a sequence of instructions that it
//! recognises, and that does nothing on a real processor.

use std::arch::asm;
use std::ops::Range;

const REGISTER_STACK: usize = 0x1501;
const DEREGISTER_STACK: usize = 0x1502;

/// Runs `work`, which may switch to `stack` and back.
pub(super) fn with_registered_stack<T>(stack: Range<usize>, work: impl FnOnce() -> T) -> T {
    let id = client_request(&[REGISTER_STACK, stack.start, stack.end - 1, 0, 0, 0]);
    let result = work();
    client_request(&[DEREGISTER_STACK, id, 0, 0, 0, 0]);
    result
}

/// Returns valgrind's answer, or 0 if the program does not run under it.
fn client_request(words: &[usize; 6]) -> usize {
    let mut answer = 0;
    // SAFETY: the rotations add up to two full turns, so no register changes. valgrind reads `words`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") answer, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") answer, options(nostack),
        );
    }
    answer
}
