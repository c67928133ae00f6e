//! Reads the shape of a tensor that was a part of the peak, while it is being freed.
//!
//! A peak is read long after its moment, when most of its tensors are gone. But a tensor's blocks are
//! always freed in one order: its elements, its storage, its dimensions, its strides, whatever its graph
//! alone has kept, and itself. So once a large buffer of the peak is freed, the thread reads the next
//! blocks that it frees. A shape is noted only if the storage points at the buffer, and the dimensions
//! multiply to its length. Any block between the strides and the tensor shows that there is a graph.

use std::alloc;
use std::cell::Cell;

use leakfinder_recording::Memory;

use crate::blocks::{Address, Record};
use crate::candle::{Elements, FIRST_FIELD, Layout, MAX_RANK, MAX_WORDS, WORD};
use crate::ledger::peak::{self, Shape};
use crate::stack::{self, SiteId};

thread_local! {
    /// It is apart from `TRAIL`, so that the common path of a free reads one byte.
    static IS_FOLLOWED: Cell<bool> = const { Cell::new(false) };
    static TRAIL: Cell<Option<(Buffer, Awaited)>> = const { Cell::new(None) };
}

/// The block that may have had a tensor's elements.
#[derive(Clone, Copy)]
struct Buffer {
    memory: Memory,
    address: Address,
    size: usize,
    site: SiteId,
    epoch: u32,
}

/// The block that should be freed next, with what is known so far.
#[derive(Clone, Copy)]
enum Awaited {
    Storage,
    Dimensions(Elements),
    Strides(Elements, Dimensions),
    TensorOrGraph(Elements, Dimensions),
}

/// A freed list of dimensions. Its length is stored in the tensor, and may be less than its capacity.
#[derive(Clone, Copy)]
struct Dimensions {
    address: Address,
    values: [usize; MAX_RANK],
}

/// Whether this thread's next free has to be shown to [`block_freed`].
#[inline(always)]
pub(super) fn is_followed() -> bool {
    IS_FOLLOWED.get()
}

/// Takes note of the free of a large buffer, or of one on a device.
pub(super) fn buffer_freed(memory: Memory, address: Address, record: &Record) {
    // On a device, the first block of a graph to be freed is an operand's buffer.
    if let Some((earlier, awaited)) = TRAIL.get() {
        advance(earlier, awaited, address, &[]);
        await_next(None);
    }
    if peak::is_part(memory, record.epoch) {
        let (size, site, epoch) = (record.size, record.site, peak::epoch(memory));
        await_next(Some((Buffer { memory, address, size, site, epoch }, Awaited::Storage)));
    }
}

fn await_next(trail: Option<(Buffer, Awaited)>) {
    IS_FOLLOWED.set(trail.is_some());
    TRAIL.set(trail);
}

/// Reads a block that is about to be freed.
///
/// # Safety
/// `block` is live, and has `layout`.
#[cold]
pub(super) unsafe fn block_freed(block: *mut u8, layout: alloc::Layout) {
    let Some((buffer, awaited)) = TRAIL.get() else { return };
    let is_small = layout.align() >= WORD && layout.size() <= MAX_WORDS * WORD;
    let mut words = [0; MAX_WORDS];
    let words = &mut words[..if is_small { layout.size() / WORD } else { 0 }];
    for (index, word) in words.iter_mut().enumerate() {
        // SAFETY: the word is aligned, and lies within the block.
        *word = unsafe { stack::raw_word(block.addr() + index * WORD) };
    }
    let next = advance(buffer, awaited, Address::new(block.addr()), words);
    await_next(next.map(|next| (buffer, next)));
    // Addresses that stay on the stack would later be copied into the padding of new blocks.
    words.fill(0);
    std::hint::black_box(words);
}

/// Returns what to wait for after the block at `address`, or `None` once there is nothing to learn.
fn advance(buffer: Buffer, awaited: Awaited, address: Address, words: &[usize]) -> Option<Awaited> {
    match awaited {
        Awaited::Storage => {
            let at = words.iter().position(|&word| word == buffer.address.get())?;
            Elements::of(words, at, buffer.memory, buffer.size).map(Awaited::Dimensions)
        }
        Awaited::Dimensions(elements) => {
            let mut values = [0; MAX_RANK];
            values.get_mut(..words.len())?.copy_from_slice(words);
            Some(Awaited::Strides(elements, Dimensions { address, values }))
        }
        Awaited::Strides(elements, dimensions) => {
            Some(Awaited::TensorOrGraph(elements, dimensions))
        }
        Awaited::TensorOrGraph(elements, Dimensions { address, values }) => {
            let mut layouts = (FIRST_FIELD..words.len()).filter_map(|at| Layout::at(words, at));
            let (rank, has_graph) = match layouts.find(|l| l.dimensions.address == address.get()) {
                Some(layout) => (layout.rank, None),
                // Only a graph is freed before its tensor. Spare capacity was zeroed at its birth.
                None => (values.iter().take_while(|&&value| value > 0).count(), Some(true)),
            };
            // The last tensor of a storage may be a view of only a part of it.
            let count = values[..rank].iter().try_fold(1_usize, |all, &next| all.checked_mul(next));
            if count == Some(elements.count) {
                let shape = Shape {
                    size: buffer.size,
                    dimensions: values,
                    rank,
                    dtype: elements.dtype,
                    has_graph,
                };
                peak::note_shape(buffer.memory, buffer.epoch, buffer.site, shape);
            }
            None
        }
    }
}
