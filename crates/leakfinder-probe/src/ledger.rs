//! The safe face of the ledger: close steps and read live bytes by origin.

use std::collections::BTreeMap;
use std::ops::{Add, AddAssign, Neg};
use std::sync::atomic::Ordering::Relaxed;

use leakfinder_recording::{Flow, Memory};

use crate::book::{ACCOUNTS, BASE, Book, DeviceBook, FIRST_STEP, OPEN};
use crate::slot::{self, SHARED, Slot};
use crate::tag::{ENTRIES, Tag};
use crate::{LiveBlock, OwnMemory, allocator_installed, cuda, large, lock, os};

/// The most steps that a [`Ledger`] tells apart.
pub const MAX_STEPS: usize = 4096 + 80;

/// Up to this entry every step is resolved late. The rest are saved for steps hard to foresee.
const PLENTY: usize = ENTRIES / 4;

/// Bytes, and the blocks that they are in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Amount {
    /// The bytes asked for, without any allocator's overhead.
    pub bytes: i64,
    /// The number of blocks.
    pub blocks: i64,
}

impl Amount {
    #[inline]
    pub(crate) fn block(size: usize) -> Self {
        Self { bytes: size as i64, blocks: 1 }
    }
}

impl Add for Amount {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.wrapping_add(other.bytes),
            blocks: self.blocks.wrapping_add(other.blocks),
        }
    }
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Neg for Amount {
    type Output = Self;

    #[inline]
    fn neg(self) -> Self {
        Self { bytes: self.bytes.wrapping_neg(), blocks: self.blocks.wrapping_neg() }
    }
}

/// A thread, or a succession of threads of one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadId(usize);

impl ThreadId {
    /// A small number that is unique to it.
    pub fn index(self) -> usize {
        self.0
    }

    /// The first 15 bytes of its name, if the system knows one.
    pub fn name(self) -> Option<String> {
        let name = Slot::at(self.0).name();
        let name = name.split(|&byte| byte == 0).next().filter(|name| !name.is_empty())?;
        Some(String::from_utf8_lossy(name).into_owned())
    }
}

/// Calls `each` with the live memory born on each thread, for the heap and for each device.
pub fn threads(mut each: impl FnMut(ThreadId, Memory, Amount)) {
    let (heap, devices) = (allocator_installed(), cuda::hook_was_called());
    for (index, slot) in Slot::used() {
        if heap {
            each(ThreadId(index), Memory::Heap, slot.live());
        }
        if devices {
            for book in lock(&slot.devices).values() {
                each(ThreadId(index), Memory::Cuda(book.device), book.live);
            }
        }
    }
}

/// What the ledgers' tables take up in `malloc`. Little of it is ever resident.
pub fn ledger_tables() -> i64 {
    let books = Slot::used().filter(|(_, slot)| slot.book().is_some()).count();
    (books * size_of::<Book>() + large::table_size()) as i64
}

/// How many other threads have allocated a megabyte or more.
pub fn busy_threads() -> u64 {
    let is_busy = |slot: &Slot| slot.fresh.load(Relaxed) >= 1 << 20;
    Slot::used().filter(|&(index, slot)| index != slot::home() && is_busy(slot)).count() as u64
}

/// Where memory was born, as one [`Ledger`] sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// On the loop's thread, before the ledger was opened.
    BeforeLoop,
    /// In the step that has not ended yet.
    RunningStep,
    /// In the step of this number.
    Step(usize),
    /// On another thread.
    Thread(ThreadId),
}

/// The step that will probably end next.
#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    /// Its number.
    pub step: usize,
    /// Whether no other has ever ended at this point of the loop.
    pub certain: bool,
}

/// One thread's live memory by the step in which it was born.
///
/// A thread has one at a time: opening another makes all of this one's blocks old.
pub struct Ledger {
    slot: &'static Slot,
    book: &'static Book,
    /// The running step's tag.
    tag: Tag,
    next_entry: usize,
    has_heap: bool,
    /// The live heap, and the owner's part of that sum, when the running step began.
    at_step_start: (i64, i64),
    earlier_survivors: Amount,
}

impl Ledger {
    /// Opens a ledger on this thread and begins its first step.
    ///
    /// Returns `None` if a thousand other threads are alive or memory is out.
    pub fn open() -> Option<Self> {
        let _own = OwnMemory::enter();
        let slot = Some(slot::home()).filter(|&index| index != SHARED).map(Slot::at)?;
        let book = slot.book().or_else(Book::leak)?;
        let tag = slot.tag().next_generation();

        let mut devices = lock(&slot.devices);
        slot.set_book(book);
        slot.set_tag(tag);
        (0..ACCOUNTS).for_each(|account| _ = book.take(account));
        book.local(BASE).set(slot.live());
        for device in devices.values_mut() {
            device.accounts = vec![device.live];
            device.begin_step();
        }
        let mut ledger = Self {
            slot,
            book,
            tag,
            next_entry: ACCOUNTS,
            has_heap: allocator_installed(),
            at_step_start: (0, 0),
            earlier_survivors: Amount::default(),
        };
        ledger.begin_step(None);
        Some(ledger)
    }

    /// The thread that it was opened on.
    pub fn thread(&self) -> ThreadId {
        ThreadId(self.tag.slot())
    }

    /// Names the running step, reports its flows and begins the next. On another thread, or once
    /// another ledger has taken over, it does nothing.
    #[inline]
    pub fn end_step(&mut self, step: usize, next: Option<Forecast>, mut each: impl FnMut(Flow)) {
        if slot::exclusive_home().is_none_or(|slot| slot.tag() != self.tag) {
            return;
        }
        let _own = OwnMemory::enter();
        self.close(step, &mut each);
        self.begin_step(next);
    }

    #[inline]
    fn close(&self, step: usize, each: &mut impl FnMut(Flow)) {
        let (slot, book) = (self.slot, self.book);
        let mut devices = (!os::forked()).then(|| lock(&slot.devices));
        // A step begun on a forecast stays in the forecast's account, where its frees will go.
        let resolved_late = book.account(self.tag) == OPEN;
        if resolved_late {
            book.point(self.tag.entry(), account_of(step));
        }
        let account = book.account(self.tag);

        let survivors = slot.survivors() + -self.earlier_survivors;
        book.local(account).add_as_owner(survivors + book.take(OPEN));
        if self.has_heap {
            let (live, owned) = self.at_step_start;
            each(Flow {
                step,
                memory: Memory::Heap,
                delta: slot.live().bytes - live,
                allocated: Some(slot.fresh.load(Relaxed)),
                peak: Some(live + slot.peak.load(Relaxed) - owned),
            });
        }
        if let Some(devices) = devices.as_mut().filter(|devices| !devices.is_empty()) {
            end_step_on_devices(devices, step, account, each);
        }
    }

    #[inline]
    fn begin_step(&mut self, forecast: Option<Forecast>) {
        let last_late_entry = if forecast.is_some_and(|f| f.certain) { PLENTY } else { ENTRIES };
        let entry = if self.next_entry < last_late_entry {
            self.book.point(self.next_entry, OPEN);
            self.next_entry += 1;
            self.next_entry - 1
        } else {
            account_of(forecast.map_or(0, |forecast| forecast.step))
        };
        self.tag = self.tag.with_entry(entry);
        self.slot.set_tag(self.tag);
        self.slot.fresh.store(0, Relaxed);
        self.slot.novelty.set_context(forecast.map_or(0, |forecast| forecast.step + 1));
        let owned = self.slot.local.get().bytes;
        self.slot.peak.store(owned, Relaxed);
        self.at_step_start = (self.slot.live().bytes, owned);
        self.earlier_survivors = self.slot.survivors();
    }

    /// Calls `each` with what is live from before the loop and from each of the first `steps` steps.
    pub fn read(&self, steps: usize, mut each: impl FnMut(Origin, Memory, Amount)) {
        if self.has_heap {
            for account in [BASE].into_iter().chain(FIRST_STEP..FIRST_STEP + steps.min(MAX_STEPS)) {
                each(origin_of(account), Memory::Heap, self.book.live(account));
            }
        }
        if cuda::hook_was_called() {
            for device in lock(&self.slot.devices).values() {
                for (account, &live) in device.accounts.iter().enumerate() {
                    if account != OPEN {
                        each(origin_of(account), Memory::Cuda(device.device), live);
                    }
                }
            }
        }
    }

    /// Where a block was born.
    pub fn origin(&self, block: &LiveBlock) -> Origin {
        let tag = block.tag;
        if tag.slot() == self.tag.slot() {
            origin_of(self.slot.account(tag))
        } else {
            Origin::Thread(ThreadId(tag.slot()))
        }
    }

    /// The bytes older than a [`Capture`](crate::Capture) that this thread has freed during one.
    pub fn released(&self) -> u64 {
        self.slot.released.load(Relaxed)
    }

    pub(crate) fn slot(&self) -> &'static Slot {
        self.slot
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        // From another thread the tag stays: only the owner may write it, and it does no harm.
        if slot::exclusive_home().is_some_and(|slot| slot.tag() == self.tag) {
            self.slot.set_tag(self.tag.next_generation());
        }
    }
}

fn end_step_on_devices(
    devices: &mut BTreeMap<u16, DeviceBook>,
    step: usize,
    account: usize,
    each: &mut dyn FnMut(Flow),
) {
    devices.values_mut().for_each(|device| each(device.end_step(step, account)));
}

#[inline]
fn account_of(step: usize) -> usize {
    FIRST_STEP + step.min(MAX_STEPS - 1)
}

#[inline]
fn origin_of(account: usize) -> Origin {
    match account {
        BASE => Origin::BeforeLoop,
        OPEN => Origin::RunningStep,
        _ => Origin::Step(account - FIRST_STEP),
    }
}
