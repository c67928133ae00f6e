//! Turns a walk into the return addresses of a site, folding recursion away.
//!
//! Each return address is kept once, at its innermost call. A recursive function then has a few
//! sites, however deep it goes, and keeps the frames outside the recursion.

use std::cell::RefCell;

use super::registers::without_signature;
use super::walk::Walk;
use crate::own::list::spread;

/// Enough for a debug build of an async server. Beyond it, frames are dropped from the middle.
const MAX_ADDRESSES: usize = 256;
/// A walk that gets this deep is in a recursion. Walking all of it for each block would take
/// quadratic time, so the rest is taken from the last such walk, if that is still in place.
pub(super) const DEEP: usize = 512;
/// The most frames that are remembered of that rest. Any more are dropped from its middle.
const MAX_OUTER: usize = 64;
/// No real stack is deeper, but faulty rules could lead in a circle.
const MAX_DEPTH: usize = 1 << 24;

thread_local! {
    static OUTER: RefCell<OuterCalls> =
        const { RefCell::new(OuterCalls { calls: [(0, 0); MAX_OUTER], len: 0 }) };
}

/// The calls beyond [`DEEP`] that were new to a walk: where each return address lay, and its value.
struct OuterCalls {
    calls: [(usize, usize); MAX_OUTER],
    len: usize,
}

/// Distinct return addresses, innermost first.
pub(super) struct Folded {
    addresses: [usize; MAX_ADDRESSES],
    len: usize,
    /// A Bloom filter of the addresses, which spares most searches among them.
    filter: [u64; 16],
}

impl Folded {
    /// A function would leave copies of this on the stack, in a debug build.
    pub(super) const EMPTY: Self = Self { addresses: [0; MAX_ADDRESSES], len: 0, filter: [0; 16] };

    pub(super) fn addresses(&self) -> &[usize] {
        &self.addresses[..self.len]
    }

    /// Takes in the whole of a walk.
    pub(super) fn add_all(&mut self, walk: &mut Walk) {
        let mut depth = 0;
        for call in walk.by_ref().take(DEEP) {
            self.add(call.return_address);
            depth += 1;
        }
        if depth == DEEP {
            OUTER.with(|outer| {
                if let Ok(mut outer) = outer.try_borrow_mut() {
                    self.add_outer_calls(walk, &mut outer);
                }
            });
        }
    }

    #[cold]
    fn add_outer_calls(&mut self, walk: &mut Walk, outer: &mut OuterCalls) {
        let is_in_place = |&(at, address): &(usize, usize)| {
            walk.read(at).is_some_and(|word| without_signature(word) == address)
        };
        let known = &outer.calls[..outer.len];
        if walk.is_on_own_stack() && !known.is_empty() && known.iter().all(is_in_place) {
            for &(_, address) in known {
                self.add(address);
            }
            return;
        }
        outer.len = 0;
        let mut walked = 0;
        for call in walk.take(MAX_DEPTH) {
            walked += 1;
            if self.add(call.return_address) {
                push_keeping_ends(
                    &mut outer.calls,
                    &mut outer.len,
                    (call.stored_at, call.return_address),
                );
            }
        }
        // A short rest may lack the calls that led into the recursion, which deeper stacks will need.
        if walked < MAX_ADDRESSES {
            outer.len = 0;
        }
    }

    /// Returns whether the address is new.
    #[inline]
    fn add(&mut self, address: usize) -> bool {
        let bit = spread(address as u64, 64 * self.filter.len());
        let (word, mask) = (bit / 64, 1 << (bit % 64));
        if self.filter[word] & mask != 0 && self.addresses().contains(&address) {
            return false;
        }
        self.filter[word] |= mask;
        push_keeping_ends(&mut self.addresses, &mut self.len, address);
        true
    }
}

/// Adds an item to the first `len` of `items`. If they are full, the middle one makes room.
#[inline]
fn push_keeping_ends<T: Copy>(items: &mut [T], len: &mut usize, item: T) {
    if *len == items.len() {
        items.copy_within(*len / 2 + 1.., *len / 2);
        *len -= 1;
    }
    items[*len] = item;
    *len += 1;
}
