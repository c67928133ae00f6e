//! Walks the running stack from frame to frame.

use std::ops::Range;

use super::frame_rule::{self, NoRoom};
use super::registers::{Registers, WORD, stack_word, without_signature};

/// Where a stack may lie. That is not in the first pages, to which a cleared frame pointer leads.
const ANYWHERE: Range<usize> = 1 << 16..isize::MAX as usize;

/// One call that has not returned.
#[derive(Clone, Copy)]
pub(super) struct Call {
    pub(super) return_address: usize,
    /// Where on the stack the return address lies.
    pub(super) stored_at: usize,
    /// The frame pointer from which that place was found, if the frame's size may vary.
    pub(super) found_from: Option<FramePointer>,
}

#[derive(Clone, Copy)]
pub(super) struct FramePointer {
    pub(super) value: usize,
    /// Where a callee has saved it. `None` if it is still in its register.
    pub(super) stored_at: Option<usize>,
}

/// The calls that led to some [`Registers`], innermost first.
#[derive(Clone)]
pub(super) struct Walk {
    instruction: usize,
    stack_pointer: usize,
    frame_pointer: FramePointer,
    /// The addresses that may be read.
    readable: Range<usize>,
    /// Whether the walk has ended early, for want of stack to work on.
    pub(super) is_cut_short: bool,
}

impl Walk {
    /// `stack_end` is known on a thread's own stack. On any other, such as a coroutine's, the walk
    /// trusts the rules as the system's unwinder does.
    ///
    /// # Safety
    /// The function whose `registers` these are is still running on this thread.
    pub(super) unsafe fn new(registers: Registers, stack_end: Option<usize>) -> Self {
        let Registers { instruction, stack_pointer, frame_pointer } = registers;
        Self {
            instruction,
            stack_pointer,
            frame_pointer: FramePointer { value: frame_pointer, stored_at: None },
            readable: stack_end.map_or(ANYWHERE, |end| stack_pointer..end),
            is_cut_short: false,
        }
    }

    pub(super) fn is_on_own_stack(&self) -> bool {
        self.readable != ANYWHERE
    }

    #[inline]
    pub(super) fn read(&self, at: usize) -> Option<usize> {
        // SAFETY: a thread's stack is mapped from a running frame to its end. On another stack, the
        // address comes from the rule of a running frame.
        (self.readable.contains(&at) && at.is_multiple_of(WORD)).then(|| unsafe { stack_word(at) })
    }
}

impl Iterator for Walk {
    type Item = Call;

    #[inline]
    fn next(&mut self) -> Option<Call> {
        let rule = frame_rule::at(self.instruction).unwrap_or_else(|NoRoom| {
            self.is_cut_short = true;
            None
        })?;
        let found_from = rule.uses_frame_pointer.then_some(self.frame_pointer);
        let base = found_from.map_or(self.stack_pointer, |pointer| pointer.value);
        let frame_end = base.wrapping_add(rule.size as usize);
        let stored_at = frame_end.wrapping_add_signed(rule.return_address as isize);
        let return_address = without_signature(self.read(stored_at)?);
        if return_address == 0 || frame_end == self.stack_pointer {
            return None;
        }
        if let Some(offset) = rule.saved_frame_pointer {
            let at = frame_end.wrapping_add_signed(offset as isize);
            self.frame_pointer = FramePointer { value: self.read(at)?, stored_at: Some(at) };
        }
        // The call lies before the address to which it returns, which may be another function's.
        (self.instruction, self.stack_pointer) = (return_address - 1, frame_end);
        Some(Call { return_address, stored_at, found_from })
    }
}
