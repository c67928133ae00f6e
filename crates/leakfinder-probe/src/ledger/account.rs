//! Accounts, and the entries through which a tag finds its own.
//!
//! A step's name is known only when it ends. So each run of a step gets an entry, which points at
//! an open account until then and at the step's afterwards. It is used again when its blocks are gone.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use leakfinder_recording::Memory;

use crate::blocks::tag::{ENTRY_BITS, Tag};
use crate::ledger::ages::Ages;
use crate::ledger::amount::{Amount, Tally};
use crate::own::table::Table;

/// The most devices that are told apart.
pub(crate) const MAX_DEVICES: u16 = 60;
/// The sources other than the heap, in the order of their numbers. Devices follow.
const HOST_SOURCES: [Memory; 3] = [Memory::Native, Memory::Mapped, Memory::Pinned];

/// A bit for each source other than the heap that has ever counted a block.
static SOURCES_SEEN: AtomicU64 = AtomicU64::new(0);

/// The sources other than the heap that have ever counted a block.
#[inline]
pub(crate) fn other_sources() -> impl Iterator<Item = Memory> {
    let mut seen = SOURCES_SEEN.load(Relaxed);
    std::iter::from_fn(move || {
        let number = (seen != 0).then(|| seen.trailing_zeros() as usize)?;
        seen &= seen - 1;
        let device = || Memory::Cuda((number - HOST_SOURCES.len()) as u16);
        Some(HOST_SOURCES.get(number).copied().unwrap_or_else(device))
    })
}

#[inline]
pub(crate) fn sources() -> impl Iterator<Item = Memory> {
    std::iter::once(Memory::Heap).chain(other_sources())
}

fn number(memory: Memory) -> Option<usize> {
    match memory {
        Memory::Cuda(ordinal) => {
            (ordinal < MAX_DEVICES).then(|| HOST_SOURCES.len() + usize::from(ordinal))
        }
        other => HOST_SOURCES.iter().position(|&source| source == other),
    }
}

/// Something for each source of memory. The heap's is at hand, and the others are made when needed.
#[derive(Default)]
#[repr(C)]
pub(crate) struct PerSource<T> {
    pub(crate) heap: T,
    others: Table<T, 2, 6>,
}

impl<T: Default + 'static> PerSource<T> {
    pub(crate) const fn new(heap: T) -> Self {
        Self { heap, others: Table::new() }
    }

    #[inline]
    pub(crate) fn get(&self, memory: Memory) -> Option<&T> {
        if memory == Memory::Heap { Some(&self.heap) } else { self.others.get(number(memory)?) }
    }

    #[inline]
    pub(crate) fn get_or_make(&self, memory: Memory) -> Option<&T> {
        if memory == Memory::Heap {
            return Some(&self.heap);
        }
        let number = number(memory)?;
        if SOURCES_SEEN.load(Relaxed) & 1 << number == 0 {
            SOURCES_SEEN.fetch_or(1 << number, Relaxed);
        }
        self.others.get_or_make(number)
    }
}

/// The live bytes of one source in one scope.
#[derive(Default)]
pub(crate) struct Balance {
    /// What the owning thread has counted.
    pub(crate) local: Tally,
    /// What other threads have.
    pub(crate) remote: Tally,
    pub(crate) ages: Ages,
}

impl Balance {
    #[inline]
    pub(crate) fn live(&self) -> Amount {
        // Frees first: a race then reads too high, which cannot lower a floor.
        let freed = self.remote.get();
        freed + self.local.get()
    }
}

/// The blocks that one thread allocates for one scope.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Account {
    /// The thread's slot, and its place among that slot's accounts.
    pub(crate) slot: AtomicU32,
    pub(crate) index: AtomicU32,
    /// The entry that was last pointed here.
    pub(crate) latest: AtomicU32,
    /// Whether its entries and bytes will move on to another account.
    pub(crate) is_passing: AtomicBool,
    pub(crate) balances: PerSource<Balance>,
}

impl Account {
    #[inline]
    pub(crate) fn live(&self, memory: Memory) -> Amount {
        self.balances.get(memory).map(Balance::live).unwrap_or_default()
    }

    /// Readies an empty account for another loop.
    pub(crate) fn forget_ages(&self) {
        let balances = sources().filter_map(|memory| self.balances.get(memory));
        balances.for_each(|balance| balance.ages.reset(0, Amount::default()));
    }

    /// Moves all that it holds to another account. Only their owner may call this.
    #[inline]
    pub(crate) fn move_to(&self, other: &Self) {
        for memory in sources() {
            let live = self.live(memory);
            if live != Amount::default()
                && let Some((from, to)) =
                    self.balances.get(memory).zip(other.balances.get_or_make(memory))
            {
                to.local.add_as_owner(live);
                from.local.add_as_owner(-live);
            }
        }
    }
}

type Entries = Table<Entry, 256, { ENTRY_BITS as usize - 8 }>;

static ENTRIES: Entries = Entries::new();
static ENTRIES_MADE: AtomicUsize = AtomicUsize::new(Tag::FIRST_ENTRY);

/// The way from a tag to its account.
#[derive(Default)]
pub(crate) struct Entry {
    account: AtomicPtr<Account>,
    /// Its live blocks, as the owning thread has counted them.
    pub(crate) blocks: AtomicI64,
    /// How many of those other threads have freed.
    pub(crate) freed_elsewhere: AtomicI64,
    /// The next in the ring of its thread's entries.
    pub(crate) next: AtomicU32,
    /// Its blocks count as born no earlier than this: when the request that made them ended.
    pub(crate) since: AtomicU64,
}

impl Entry {
    #[inline]
    pub(crate) fn at(number: usize) -> Option<&'static Self> {
        ENTRIES.get(number)
    }

    /// How many there are in the process.
    pub(crate) fn made() -> usize {
        ENTRIES_MADE.load(Relaxed)
    }

    /// A new entry and its number, unless they or memory have run out.
    pub(crate) fn make(account: &'static Account) -> Option<(usize, &'static Self)> {
        let next = |made: usize| (made < Entries::CAPACITY).then_some(made + 1);
        let number = ENTRIES_MADE.fetch_update(Relaxed, Relaxed, next).ok()?;
        let entry = ENTRIES.get_or_make(number)?;
        entry.point_at(account);
        Some((number, entry))
    }

    #[inline]
    pub(crate) fn account(&self) -> Option<&'static Account> {
        // SAFETY: it is null, or was a `&'static Account`.
        unsafe { self.account.load(Acquire).as_ref() }
    }

    #[inline]
    pub(crate) fn point_at(&self, account: &'static Account) {
        self.account.store(std::ptr::from_ref(account).cast_mut(), Release);
    }

    #[inline]
    pub(crate) fn is_unused(&self) -> bool {
        self.blocks.load(Relaxed) == self.freed_elsewhere.load(Acquire)
    }
}
