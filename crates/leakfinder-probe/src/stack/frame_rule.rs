//! Where a function keeps its return address, as the tables for unwinding say.
//!
//! Reading those takes microseconds, so each instruction's rule is read once and then looked up.

use std::ffi::c_void;

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, NativeEndian, Register, RegisterRule,
    UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use super::registers::Registers;
use crate::os::SpareStack;
use crate::own::list::Buckets;

/// By instruction. `None` is the rule of an outermost frame, and of one that cannot be followed.
static RULES: Buckets<(usize, Option<FrameRule>), 8192> = Buckets::new();

/// How to get from a frame to its caller's. The offsets count from the frame's *end*, which is the
/// caller's stack pointer, and which DWARF calls the canonical frame address.
#[derive(Clone, Copy)]
pub(super) struct FrameRule {
    /// Whether the end is found from the frame pointer, and not from the stack pointer. The size of
    /// such a frame may vary from call to call.
    pub(super) uses_frame_pointer: bool,
    /// The distance from that register to the end.
    pub(super) size: u32,
    pub(super) return_address: i32,
    /// Where the caller's frame pointer is saved, unless it is still in its register.
    pub(super) saved_frame_pointer: Option<i32>,
}

/// There is no stack on which to read a rule that is not known yet.
pub(super) struct NoRoom;

#[inline]
pub(super) fn at(instruction: usize) -> Result<Option<FrameRule>, NoRoom> {
    match RULES.of(instruction as u64).iter().find(|known| known.0 == instruction) {
        Some(known) => Ok(known.1),
        None => learn(instruction),
    }
}

#[cold]
fn learn(instruction: usize) -> Result<Option<FrameRule>, NoRoom> {
    // Reading takes more stack than a small thread or a coroutine may have left.
    let mut rule = None;
    if !SpareStack::default().run(&mut || rule = read(instruction)) {
        return Err(NoRoom);
    }
    RULES.of(instruction as u64).push((instruction, rule));
    Ok(rule)
}

unsafe extern "C" {
    /// The system's unwinder finds the entry for an instruction in any loaded object.
    fn _Unwind_Find_FDE(instruction: *const c_void, bases: *mut [usize; 3]) -> *const u8;
}

/// Room for the registers that a function can save. gimli's default would take the heap.
struct OnStack;

impl UnwindContextStorage<usize> for OnStack {
    type Rules = [(Register, RegisterRule<usize>); 32];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

#[inline(never)]
fn read(instruction: usize) -> Option<FrameRule> {
    let (bytes, offset) = entry_of(instruction)?;
    let mut section = EhFrame::new(bytes, NativeEndian);
    section.set_vendor(Registers::VENDOR);
    let bases = BaseAddresses::default().set_eh_frame(bytes.as_ptr().addr() as u64);
    let entry =
        section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).ok()?;
    let mut context = UnwindContext::<usize, OnStack>::new_in();
    let row =
        entry.unwind_info_for_address(&section, &bases, &mut context, instruction as u64).ok()?;

    // The frame of a signal's handler is described by an expression, and so ends the stack.
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    if register != Registers::STACK_POINTER && register != Registers::FRAME_POINTER {
        return None;
    }
    let saved_at = |register| match row.register(register) {
        Some(RegisterRule::Offset(offset)) => i32::try_from(offset).ok(),
        _ => None,
    };
    Some(FrameRule {
        uses_frame_pointer: register == Registers::FRAME_POINTER,
        size: offset.try_into().ok()?,
        return_address: saved_at(Registers::RETURN_ADDRESS)?,
        saved_frame_pointer: saved_at(Registers::FRAME_POINTER),
    })
}

/// The part of `.eh_frame` that ends with a function's entry and begins with the common entry that
/// it refers to, and the offset of the former.
fn entry_of(instruction: usize) -> Option<(&'static [u8], usize)> {
    // SAFETY: the address is only compared. An entry begins with its length and the distance back
    // to its common entry. Both stay loaded while the function has a frame on this thread's stack.
    unsafe {
        let entry = _Unwind_Find_FDE(std::ptr::without_provenance(instruction), &mut [0; 3]);
        if entry.is_null() {
            return None;
        }
        let [length, distance] = entry.cast::<[u32; 2]>().read_unaligned();
        // That length marks the 64-bit format, which no compiler uses for a function.
        if length == u32::MAX {
            return None;
        }
        let offset = (distance as usize).checked_sub(size_of::<u32>())?;
        let len = offset + size_of::<u32>() + length as usize;
        Some((std::slice::from_raw_parts(entry.sub(offset), len), offset))
    }
}
