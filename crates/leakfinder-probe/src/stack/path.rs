//! A stack as it lies in memory, which can be recognised without walking it.
//!
//! A return address fixes the size of the frame that it returns to, and so the place of the next
//! return address. If all of a path's addresses are in their places, the running stack is therefore
//! that path. Where a frame's size may vary, its frame pointer is compared too. The places count
//! from the stack pointer, so that a path holds on any thread.
//!
//! Only the low 32 bits of an address are compared, so code exactly 4 GiB apart would be confused.

use super::fold::DEEP;
use super::registers::{Registers, WORD, indexed_word};
use super::site::SiteId;
use super::walk::Walk;
use crate::own::bump;
use crate::own::list::Buckets;

/// Recursion gives one site a path for each way down. The others are walked each time.
const MAX_PATHS_OF_A_SITE: usize = 32;
/// Return addresses are compared in groups, which spares most of a loop's own instructions.
const GROUP: usize = 8;

static BY_SITE: Buckets<Path, 8192> = Buckets::new();

pub(super) struct Path {
    pub(super) site: SiteId,
    /// How far above the stack pointer the last word that is compared ends.
    reach: u32,
    instruction: usize,
    /// The distance from the stack pointer to the frame pointer, if a frame depends on that register.
    frame_pointer: Option<u32>,
    saved_frame_pointers: &'static [SavedFramePointer],
    groups: &'static [Group],
}

/// Where some return addresses lie, in words above the stack pointer, and their low halves. The
/// last group repeats its last address.
#[derive(Clone, Copy, Default)]
struct Group {
    places: [u16; GROUP],
    addresses: [u32; GROUP],
}

#[derive(Clone, Copy, Default)]
struct SavedFramePointer {
    place: u16,
    /// The distance from the stack pointer to where it points.
    distance: u32,
}

impl Path {
    /// Whether the running stack is this path.
    ///
    /// # Safety
    /// The stack is mapped from the stack pointer to `stack_end`.
    #[inline(always)]
    pub(super) unsafe fn is_running(&self, registers: Registers, stack_end: usize) -> bool {
        let Registers { instruction, stack_pointer, frame_pointer } = registers;
        let points_at = |distance: u32| stack_pointer + distance as usize;
        if self.instruction != instruction
            || points_at(self.reach) > stack_end
            || self.frame_pointer.is_some_and(|distance| points_at(distance) != frame_pointer)
        {
            return false;
        }
        // SAFETY: no place lies beyond the path's reach.
        let word = |place: u16| unsafe { indexed_word(stack_pointer, place.into()) };
        for group in self.groups {
            for index in 0..GROUP {
                if word(group.places[index]) as u32 != group.addresses[index] {
                    return false;
                }
            }
        }
        self.saved_frame_pointers.iter().all(|saved| word(saved.place) == points_at(saved.distance))
    }

    /// The address to prefetch. The groups were allocated just before the path, so the two are adjacent.
    pub(super) fn memory(&self) -> *const u8 {
        self.groups.as_ptr().cast()
    }

    /// The path of the running stack, whose site is known. It is added if it is new and there is room.
    ///
    /// # Safety
    /// The function whose `registers` these are is still running, on a stack that ends at `stack_end`.
    pub(super) unsafe fn find_or_add(
        site: SiteId,
        registers: Registers,
        stack_end: usize,
    ) -> Option<&'static Self> {
        let (bucket, mut count) = (BY_SITE.of(site.0.into()), 0);
        for path in bucket.iter().filter(|path| path.site == site) {
            // SAFETY: passed on to the caller.
            if unsafe { path.is_running(registers, stack_end) } {
                return Some(path);
            }
            count += 1;
        }
        if count >= MAX_PATHS_OF_A_SITE {
            return None;
        }
        // SAFETY: passed on to the caller.
        let walk = unsafe { Walk::new(registers, Some(stack_end)) };
        bucket.push(Self::of_walk(site, registers, walk)?)
    }

    fn of_walk(site: SiteId, registers: Registers, walk: Walk) -> Option<Self> {
        let distance_to = |at: usize| at - registers.stack_pointer;
        let (mut depth, mut saved, mut reach) = (0_usize, 0, 0);
        for call in walk.clone().take(DEEP) {
            let saved_at = call.found_from.and_then(|pointer| pointer.stored_at);
            depth += 1;
            saved += usize::from(saved_at.is_some());
            reach = reach.max(distance_to(call.stored_at.max(saved_at.unwrap_or(0))) + WORD);
        }
        if depth == DEEP || reach / WORD > u16::MAX.into() {
            return None;
        }

        let place_of = |at: usize| (distance_to(at) / WORD) as u16;
        let groups = bump::keep_many(depth.div_ceil(GROUP), Group::default())?;
        let saved_frame_pointers = bump::keep_many(saved, SavedFramePointer::default())?;
        let (mut unfilled, mut frame_pointer) = (saved_frame_pointers.iter_mut(), None);
        for (index, call) in walk.take(depth).enumerate() {
            let group = &mut groups[index / GROUP];
            group.places[index % GROUP..].fill(place_of(call.stored_at));
            group.addresses[index % GROUP..].fill(call.return_address as u32);
            let Some(pointer) = call.found_from else { continue };
            let distance =
                u32::try_from(pointer.value.checked_sub(registers.stack_pointer)?).ok()?;
            match pointer.stored_at {
                Some(at) => *unfilled.next()? = SavedFramePointer { place: place_of(at), distance },
                None => frame_pointer = Some(distance),
            }
        }
        Some(Self {
            site,
            reach: reach as u32,
            instruction: registers.instruction,
            frame_pointer,
            saved_frame_pointers,
            groups,
        })
    }
}
