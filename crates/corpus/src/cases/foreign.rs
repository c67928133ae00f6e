//! Memory that Rust's allocator never sees: C's heap, mappings and the page cache.

#![expect(unsafe_code, reason = "these cases stand in for C libraries")]

use std::collections::VecDeque;
use std::hint::black_box;
use std::io::Write;
use std::mem;

use candle_core::Result;
use leakfinder::Kind::{Mapping, Native};
use leakfinder::checkpoint;
use memmap2::{Mmap, MmapMut};

use crate::answer::next_line_keeps;
use crate::case::{Case, case};
use crate::run::Run;

pub(super) const CASES: &[Case] = &[
    case!(HostLeak, decoder_never_frees).quick(),
    case!(HostLeak, large_native_blocks),
    case!(HostLeak, mapping_per_batch).quick(),
    case!(LookAlike, native_pool),
    case!(LookAlike, arena_holds_freed_memory),
    case!(LookAlike, mapped_file_being_read).quick(),
    case!(LookAlike, page_cache_from_writing),
    case!(LookAlike, mapping_becomes_resident),
];

const PAGE: usize = 4096;

/// A block from `malloc`, with every page touched.
struct NativeBlock(*mut libc::c_void);

impl NativeBlock {
    fn new(bytes: usize) -> Self {
        // SAFETY: `malloc` takes any size.
        let block = unsafe { libc::malloc(bytes) };
        assert!(!block.is_null(), "malloc failed");
        // SAFETY: the block is `bytes` long.
        unsafe { libc::memset(block, 1, bytes) };
        Self(black_box(block))
    }
}

impl Drop for NativeBlock {
    fn drop(&mut self) {
        // SAFETY: it came from `malloc`, and only this value frees it.
        unsafe { libc::free(self.0) };
    }
}

fn release_if_fixed<T>(run: &Run, resource: T) {
    if !run.fixed {
        mem::forget(resource);
    }
}

fn decoder_never_frees(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("decode", Native);
        release_if_fixed(run, NativeBlock::new(4 * PAGE));
        checkpoint!("decode", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

/// `malloc` maps each block this large by itself; it is still native memory.
fn large_native_blocks(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
        if run.every(5) {
            next_line_keeps("render", Native);
            release_if_fixed(run, NativeBlock::new(64 * PAGE));
        }
        checkpoint!("render", cut: continue);
    }
    Ok(())
}

fn mapping_per_batch(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    for batch in run.batches() {
        let pass = net.forward(batch?)?;
        checkpoint!("forward", cut: continue);
        next_line_keeps("share", Mapping);
        let mut shared = MmapMut::map_anon(16 * PAGE)?;
        shared.fill(1);
        release_if_fixed(run, shared);
        checkpoint!("share", cut: continue);
        net.learn(&pass.loss)?;
        checkpoint!("backward", cut: continue);
    }
    Ok(())
}

fn native_pool(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut pool = VecDeque::new();
    for batch in run.batches() {
        pool.truncate(100);
        pool.push_front(NativeBlock::new(4 * PAGE));
        checkpoint!("decode");
        net.train(batch?)?;
        checkpoint!("train");
    }
    Ok(())
}

/// Each burst is larger than the last, and a survivor above it stops `malloc` from shrinking.
fn arena_holds_freed_memory(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut survivors = VecDeque::new();
    for batch in run.batches() {
        let burst: Vec<_> = (0..run.iteration()).map(|_| vec![1_u8; 2 * PAGE]).collect();
        survivors.push_front(vec![1_u8; 2 * PAGE]);
        survivors.truncate(2);
        drop(black_box(burst));
        checkpoint!("decode");
        net.train(batch?)?;
        checkpoint!("train");
    }
    Ok(())
}

fn mapped_file_being_read(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut file = tempfile::tempfile()?;
    for _ in 0..400 * 8 {
        file.write_all(&[1; PAGE])?;
    }
    // SAFETY: the file has no name, so nothing else can change it.
    let dataset = unsafe { Mmap::map(&file)? };
    for (batch, record) in run.batches().zip(dataset.chunks(8 * PAGE).cycle()) {
        black_box(record.to_vec());
        checkpoint!("read");
        net.train(batch?)?;
        checkpoint!("train");
    }
    Ok(())
}

fn page_cache_from_writing(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut file = tempfile::tempfile()?;
    for batch in run.batches() {
        net.train(batch?)?;
        checkpoint!("train");
        file.write_all(&[1; 8 * PAGE])?;
        checkpoint!("save");
    }
    Ok(())
}

fn mapping_becomes_resident(run: &Run) -> Result<()> {
    let mut net = run.net()?;
    let mut table = MmapMut::map_anon(401 * 8 * PAGE)?;
    for (batch, slot) in run.batches().zip(table.chunks_mut(8 * PAGE)) {
        net.train(batch?)?;
        checkpoint!("train");
        slot.fill(1);
        checkpoint!("store");
    }
    Ok(())
}
