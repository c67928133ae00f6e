//! Each thread's counters, in static memory so that they outlive the thread as its blocks do.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU8, AtomicU64, AtomicUsize};

use crate::book::{BASE, Book, DeviceBook, OPEN};
use crate::capture::Gate;
use crate::novelty::Novelty;
use crate::tag::{SLOTS, Tag};
use crate::{Amount, OwnMemory, lock, os};

/// The slot of the finder's own memory.
pub(crate) const OWN: usize = 0;
/// The slot shared by threads that are ending, or that found none free.
pub(crate) const SHARED: usize = 1;

/// A new slot is all zeroes, so the table takes no room in the executable.
static TABLE: [Slot; SLOTS] = [const { Slot::new() }; SLOTS];
static USED: AtomicUsize = AtomicUsize::new(SHARED + 1);

thread_local! {
    // These two have no destructor, so they can be read at any point in a thread's life.
    /// The slot that allocations count in at once. [`OWN`] stands for none: its gate never opens.
    static ACTIVE: Cell<&'static Slot> = const { Cell::new(&TABLE[OWN]) };
    static HOME: Cell<Option<usize>> = const { Cell::new(None) };
    static LEASE: Lease = const { Lease };
}

/// Live bytes and blocks.
pub(crate) struct Tally {
    bytes: AtomicI64,
    blocks: AtomicI64,
}

impl Tally {
    const fn new() -> Self {
        Self { bytes: AtomicI64::new(0), blocks: AtomicI64::new(0) }
    }

    #[inline]
    pub(crate) fn get(&self) -> Amount {
        Amount { bytes: self.bytes.load(Relaxed), blocks: self.blocks.load(Relaxed) }
    }

    #[inline]
    pub(crate) fn set(&self, amount: Amount) {
        self.bytes.store(amount.bytes, Relaxed);
        self.blocks.store(amount.blocks, Relaxed);
    }

    /// Adds without a locked instruction, which is exact while only one thread writes. Returns the
    /// bytes.
    #[inline]
    pub(crate) fn add_as_owner(&self, amount: Amount) -> i64 {
        // One after the other, so that each becomes a single instruction.
        self.blocks.store(self.blocks.load(Relaxed).wrapping_add(amount.blocks), Relaxed);
        let bytes = self.bytes.load(Relaxed).wrapping_add(amount.bytes);
        self.bytes.store(bytes, Relaxed);
        bytes
    }

    pub(crate) fn add_from_any_thread(&self, amount: Amount) {
        self.bytes.fetch_add(amount.bytes, Relaxed);
        self.blocks.fetch_add(amount.blocks, Relaxed);
    }
}

/// Keeps what other threads write off the cache lines that the owner writes.
#[repr(align(128))]
pub(crate) struct Apart<T>(pub(crate) T);

/// One thread's counters. Only the owner writes them, but for `gate`, `remote` and `devices`.
///
/// What the quick path needs comes first, and fills one cache line.
#[repr(C)]
pub(crate) struct Slot {
    tag: AtomicU64,
    pub(crate) gate: Gate,
    /// The owner's allocations, less what it has freed of them.
    pub(crate) local: Tally,
    /// The part of those frees that came after the step of the block's birth.
    older: Tally,
    /// The bytes allocated since the running step began.
    pub(crate) fresh: AtomicU64,
    /// The most bytes in `local` since the running step began.
    pub(crate) peak: AtomicI64,
    book: AtomicPtr<Book>,
    /// Bytes older than a capture that were freed during it.
    pub(crate) released: AtomicU64,
    pub(crate) captures: AtomicUsize,
    pub(crate) novelty: Novelty,
    /// Its lock also orders the end of a step against frees on other threads.
    pub(crate) devices: Mutex<BTreeMap<u16, DeviceBook>>,
    pub(crate) remote: Apart<Tally>,
    name: [AtomicU8; os::THREAD_NAME_LEN],
    taken: AtomicBool,
}

impl Slot {
    const fn new() -> Self {
        Self {
            tag: AtomicU64::new(0),
            gate: Gate::shut_at_first(),
            local: Tally::new(),
            older: Tally::new(),
            fresh: AtomicU64::new(0),
            peak: AtomicI64::new(0),
            book: AtomicPtr::new(std::ptr::null_mut()),
            released: AtomicU64::new(0),
            captures: AtomicUsize::new(0),
            novelty: Novelty::new(),
            devices: Mutex::new(BTreeMap::new()),
            remote: Apart(Tally::new()),
            name: [const { AtomicU8::new(0) }; os::THREAD_NAME_LEN],
            taken: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(crate) fn at(index: usize) -> &'static Self {
        &TABLE[index % SLOTS]
    }

    /// The slots that the program's threads have used.
    pub(crate) fn used() -> impl Iterator<Item = (usize, &'static Self)> {
        TABLE.iter().enumerate().take(USED.load(SeqCst)).skip(SHARED)
    }

    /// The tag that new blocks get.
    #[inline]
    pub(crate) fn tag(&self) -> Tag {
        Tag(self.tag.load(Relaxed))
    }

    #[inline]
    pub(crate) fn set_tag(&self, tag: Tag) {
        self.tag.store(tag.0, Relaxed);
    }

    #[inline]
    pub(crate) fn book(&self) -> Option<&'static Book> {
        // SAFETY: it is null, or was a `&'static Book`.
        unsafe { self.book.load(Acquire).as_ref() }
    }

    pub(crate) fn set_book(&self, book: &'static Book) {
        self.book.store(std::ptr::from_ref(book).cast_mut(), Release);
    }

    pub(crate) fn name(&self) -> [u8; os::THREAD_NAME_LEN] {
        self.name.each_ref().map(|byte| byte.load(Relaxed))
    }

    #[inline]
    pub(crate) fn live(&self) -> Amount {
        // Frees first: a race then reads too high, which cannot lower a floor.
        let freed = self.remote.0.get();
        freed + self.local.get()
    }

    /// All that the owner has allocated and not freed within the same step.
    #[inline]
    pub(crate) fn survivors(&self) -> Amount {
        self.local.get() + -self.older.get()
    }

    #[inline]
    pub(crate) fn count_allocation(&self, size: usize) {
        let live = self.local.add_as_owner(Amount::block(size));
        self.fresh.store(self.fresh.load(Relaxed).wrapping_add(size as u64), Relaxed);
        self.peak.store(self.peak.load(Relaxed).max(live), Relaxed);
    }

    /// Counts the owner's free of a block, and returns `false` unless its book is the current one.
    #[inline]
    pub(crate) fn count_own_free(&self, tag: Tag, size: usize) -> bool {
        let (current, freed) = (self.tag(), -Amount::block(size));
        // Most blocks are temporaries, which the book never hears of.
        if tag != current {
            if !tag.same_book(current) {
                return false;
            }
            self.older.add_as_owner(freed);
            if let Some(book) = self.book() {
                book.local(book.account(tag)).add_as_owner(freed);
            }
        }
        self.local.add_as_owner(freed);
        true
    }

    /// Counts any thread's free of a block born in this slot.
    pub(crate) fn count_free(&self, tag: Tag, size: usize) {
        self.remote.0.add_from_any_thread(-Amount::block(size));
        let Some(book) = self.book() else { return };
        // The owner may be closing this very step, so ask again under its lock.
        let _closing = (self.account(tag) == OPEN && !os::forked()).then(|| lock(&self.devices));
        book.remote(self.account(tag)).add_from_any_thread(-Amount::block(size));
    }

    /// The account that a block of this slot belongs to by now.
    pub(crate) fn account(&self, tag: Tag) -> usize {
        match self.book() {
            Some(book) if tag.untraced().same_book(self.tag()) => book.account(tag),
            _ => BASE,
        }
    }
}

/// The slot that this thread counts in, or one whose gate is shut.
#[inline]
pub(crate) fn active_or_shut() -> &'static Slot {
    ACTIVE.get()
}

/// The slot that this thread counts in, unless it has none to itself or runs the finder's code.
#[inline]
pub(crate) fn active() -> Option<&'static Slot> {
    Some(ACTIVE.get()).filter(|&slot| !std::ptr::eq(slot, &TABLE[OWN]))
}

#[inline]
pub(crate) fn set_active(slot: Option<&'static Slot>) {
    ACTIVE.set(slot.unwrap_or(&TABLE[OWN]));
}

/// The index of this thread's slot, which is claimed at the first call.
pub(crate) fn home() -> usize {
    HOME.get().unwrap_or_else(claim)
}

/// This thread's slot, if it has one to itself.
#[inline]
pub(crate) fn exclusive_home() -> Option<&'static Slot> {
    HOME.get().filter(|&index| index != SHARED).map(Slot::at)
}

#[cold]
fn claim() -> usize {
    HOME.set(Some(SHARED));
    // Registering the destructor may allocate.
    let _own = OwnMemory::enter();
    if LEASE.try_with(|_| ()).is_err() {
        return SHARED;
    }
    let name = os::thread_name();
    let take = |index: &usize| !TABLE[*index].taken.swap(true, Acquire);
    let known = || (SHARED + 1..USED.load(Acquire)).filter(|&i| TABLE[i].tag().slot() == i);
    let fresh = || USED.fetch_update(SeqCst, Relaxed, |used| (used < SLOTS).then_some(used + 1));
    // A successor of the same name carries on its figures, so a thread per batch is one account.
    let namesake = known().filter(|&index| TABLE[index].name() == name).find(take);
    let Some(index) = namesake.or_else(|| fresh().ok().filter(take)).or_else(|| known().find(take))
    else {
        return SHARED;
    };
    let slot = &TABLE[index];
    slot.name.iter().zip(name).for_each(|(to, byte)| to.store(byte, Relaxed));
    if slot.tag().slot() != index {
        slot.set_tag(Tag::of_slot(index));
    }
    HOME.set(Some(index));
    index
}

/// Gives the slot back when its thread ends.
struct Lease;

impl Drop for Lease {
    fn drop(&mut self) {
        let slot = exclusive_home();
        set_active(None);
        HOME.set(Some(SHARED));
        if let Some(slot) = slot {
            slot.set_tag(slot.tag().next_generation());
            slot.taken.store(false, Release);
        }
    }
}
