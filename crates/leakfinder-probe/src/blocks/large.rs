//! The records of the heap's large blocks, in a table by address that needs no lock.
//!
//! Tensors tend to have round sizes. A trailer would move them to the next size class of jemalloc
//! or mimalloc, which is up to a quarter larger.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use leakfinder_recording::Memory;

use super::live_block::LiveBlock;
use super::record::{Address, Record};
use super::tag::Tag;
use crate::own::bump;

/// The least size of a large block. So no two of them begin in the same stretch of this length.
pub(crate) const SIZE: usize = 64 * 1024;

const CELLS: usize = 1024;
const CHAINS: usize = 1024;

static REGIONS: [AtomicPtr<Region>; CHAINS] = [const { AtomicPtr::new(ptr::null_mut()) }; CHAINS];

/// The cells of 64 MiB of addresses. It is never freed, so it is read without a lock.
struct Region {
    number: usize,
    next: AtomicPtr<Region>,
    cells: [Cell; CELLS],
}

/// The record of the block that begins in one stretch of addresses.
struct Cell {
    /// An [`Address`], or 0 if no block begins here.
    address: AtomicUsize,
    size: AtomicUsize,
    birth: AtomicU64,
    site: AtomicU32,
}

impl Cell {
    fn record(&self) -> Record {
        Record::unpack(self.size.load(Relaxed), (self.birth.load(Relaxed), self.site.load(Relaxed)))
    }

    fn block(&self) -> Option<LiveBlock> {
        let address = self.address.load(Acquire);
        if address == 0 {
            return None;
        }
        let record = Some(self.record()).filter(|record| record.tag != Tag::OWN)?;
        Some(LiveBlock::new(Memory::Heap, Address(address), 0, record))
    }
}

fn follow(link: &AtomicPtr<Region>) -> Option<&'static Region> {
    // SAFETY: a link is null, or points to a region for good.
    unsafe { link.load(Acquire).as_ref() }
}

/// The cell of the block that begins at `address`, unless memory has run out.
fn cell(address: Address) -> Option<&'static Cell> {
    let (number, index) = (address.get() / SIZE / CELLS, address.get() / SIZE % CELLS);
    let mut link = &REGIONS[number % CHAINS];
    loop {
        match follow(link) {
            Some(region) if region.number == number => return Some(&region.cells[index]),
            Some(region) => link = &region.next,
            None => attach(link, number)?,
        }
    }
}

/// Fills an empty link, unless another thread is quicker.
#[cold]
fn attach(link: &AtomicPtr<Region>, number: usize) -> Option<()> {
    let mut region = bump::sparse(size_of::<Region>())?.cast::<Region>();
    // SAFETY: all zeroes is a valid `Region`, and no other thread knows this one yet.
    unsafe { region.as_mut().number = number };
    _ = link.compare_exchange(ptr::null_mut(), region.as_ptr(), AcqRel, Acquire);
    Some(())
}

/// Returns `false` if there is no memory for the record.
pub(crate) fn insert(address: Address, record: Record) -> bool {
    let Some(cell) = cell(address) else { return false };
    let (birth, site) = record.pack();
    cell.size.store(record.size, Relaxed);
    cell.birth.store(birth, Relaxed);
    cell.site.store(site, Relaxed);
    cell.address.store(address.0, Release);
    true
}

/// Takes a block's record away, if it has one.
pub(crate) fn remove(address: Address) -> Option<Record> {
    let cell = cell(address).filter(|cell| cell.address.load(Relaxed) == address.0)?;
    cell.address.store(0, Relaxed);
    Some(cell.record())
}

pub(super) fn block_at(address: Address) -> Option<LiveBlock> {
    cell(address)?.block().filter(|block| block.address == address)
}

fn regions() -> impl Iterator<Item = &'static Region> {
    REGIONS
        .iter()
        .flat_map(|chain| std::iter::successors(follow(chain), |region| follow(&region.next)))
}

pub(super) fn for_each(each: &mut dyn FnMut(&LiveBlock)) {
    for region in regions() {
        for block in region.cells.iter().filter_map(Cell::block) {
            each(&block);
        }
    }
}

/// Gives about where each large block has begun, live or not. A cell keeps its size after a free.
pub(crate) fn for_each_former_start(mut each: impl FnMut(Range<usize>)) {
    for region in regions() {
        for index in (0..CELLS).filter(|&index| region.cells[index].size.load(Relaxed) > 0) {
            let start = (region.number * CELLS + index) * SIZE;
            each(start..start.saturating_add(SIZE));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_and_regions_of_one_chain_have_cells_of_their_own() {
        let lap = SIZE * CELLS * CHAINS;
        let addresses = [SIZE - 1, 2 * SIZE - 1, SIZE * CELLS, lap, 2 * lap, usize::MAX - 1];
        for size in addresses {
            assert!(insert(Address::new(size), Record::of_own_block(size)));
        }
        assert!(remove(Address::new(SIZE - 2)).is_none());
        assert_eq!(addresses.map(|at| remove(Address::new(at)).unwrap().size), addresses);
        assert!(remove(Address::new(lap)).is_none());
    }
}
