//! What differs between processors: the registers from which a walk of the stack begins.

use std::arch::asm;

pub(super) const WORD: usize = size_of::<usize>();

/// A place in a running function.
#[derive(Clone, Copy)]
pub(super) struct Registers {
    pub(super) instruction: usize,
    pub(super) stack_pointer: usize,
    pub(super) frame_pointer: usize,
}

#[cfg(target_arch = "x86_64")]
impl Registers {
    pub(super) const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
    pub(super) const FRAME_POINTER: gimli::Register = gimli::X86_64::RBP;
    pub(super) const RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;
    pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::Default;

    /// The registers of the calling function. They mean nothing once it has returned.
    #[inline(always)]
    pub(super) fn here() -> Self {
        let (instruction, stack_pointer, frame_pointer);
        // SAFETY: it only copies registers. The outputs are named, so that none is `rbp` itself.
        unsafe {
            asm!(
                "lea rax, [rip]", "mov rcx, rsp", "mov rdx, rbp",
                out("rax") instruction, out("rcx") stack_pointer, out("rdx") frame_pointer,
                options(nomem, preserves_flags),
            );
        }
        Self { instruction, stack_pointer, frame_pointer }
    }
}

#[cfg(target_arch = "aarch64")]
impl Registers {
    pub(super) const STACK_POINTER: gimli::Register = gimli::AArch64::SP;
    pub(super) const FRAME_POINTER: gimli::Register = gimli::AArch64::X29;
    pub(super) const RETURN_ADDRESS: gimli::Register = gimli::AArch64::X30;
    pub(super) const VENDOR: gimli::Vendor = gimli::Vendor::AArch64;

    /// The registers of the calling function. They mean nothing once it has returned.
    #[inline(always)]
    pub(super) fn here() -> Self {
        let (instruction, stack_pointer, frame_pointer);
        // SAFETY: it only copies registers. Claiming the link register makes the compiler save the
        // return address on the stack first.
        unsafe {
            asm!(
                "mov x1, sp", "2: adr x0, 2b", "mov x2, x29",
                out("x0") instruction, out("x1") stack_pointer, out("x2") frame_pointer,
                out("lr") _,
                options(nomem, preserves_flags),
            );
        }
        Self { instruction, stack_pointer, frame_pointer }
    }
}

/// Reads a word of a stack or a block. That takes assembly, as it may be padding, or no Rust object's.
///
/// # Safety
/// `at` is mapped and aligned.
#[inline(always)]
pub(crate) unsafe fn stack_word(at: usize) -> usize {
    // SAFETY: passed on to the caller.
    unsafe { indexed_word(at, 0) }
}

/// Reads the word that lies `index` words above `base`.
///
/// # Safety
/// As for [`stack_word`].
#[inline(always)]
pub(super) unsafe fn indexed_word(base: usize, index: usize) -> usize {
    let word;
    // SAFETY: passed on to the caller.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {}, [{} + 8 * {}]", lateout(reg) word, in(reg) base, in(reg) index,
            options(readonly, nostack, preserves_flags),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "ldr {}, [{}, {}, lsl #3]", lateout(reg) word, in(reg) base, in(reg) index,
            options(readonly, nostack, preserves_flags),
        );
    }
    word
}

/// A return address without the signature that ARM's pointer authentication puts in its top bits.
#[inline]
pub(super) fn without_signature(address: usize) -> usize {
    if cfg!(target_arch = "aarch64") { address & ((1 << 48) - 1) } else { address }
}
