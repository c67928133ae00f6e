//! Each thread's counters, which outlive the thread as its blocks do.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU8, AtomicU32, AtomicU64, AtomicUsize};

use leakfinder_recording::{Flow, Memory};

use crate::blocks::tag::Tag;
use crate::ledger::account::{Account, Entry, PerSource, sources};
use crate::ledger::amount::{Amount, Tally, add_as_owner};
use crate::ledger::displaced::{Displaced, Whence};
use crate::ledger::request::LaneRequest;
use crate::os::THREAD_NAME_LEN;
use crate::os::lock::Lock;
use crate::own::table::Table;

/// The account of what a thread allocates while it runs no loop.
pub(crate) const BASE: usize = 0;
/// The account of the step that has not ended yet.
pub(crate) const OPEN: usize = 1;
/// The accounts from here on are those of steps.
pub(crate) const FIRST_STEP: usize = OPEN + 1;

/// Some 16,000 threads can be alive at once.
type Slots = Table<Slot, 2, 13>;

static SLOTS: Slots = Slots::new();
static SLOTS_MADE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// The slot that this thread counts in. It has no destructor, so it can be read at any time.
    static HOME: Cell<Option<&'static Slot>> = const { Cell::new(None) };
}

/// What a thread has done with one source since its running step began.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Running {
    /// Its allocations, less those that it has freed again. No account has heard of them yet.
    pub(crate) survivors: Tally,
    pub(crate) allocated: AtomicI64,
    /// The bytes of its earlier blocks that it has freed.
    pub(crate) released: AtomicI64,
    /// The highest that `survivors` less `released` has been, plus `released`.
    pub(crate) peak: AtomicI64,
    /// Only a lane has any.
    pub(crate) displaced: Displaced,
}

impl Running {
    const fn new() -> Self {
        Self {
            survivors: Tally::new(),
            allocated: AtomicI64::new(0),
            released: AtomicI64::new(0),
            peak: AtomicI64::new(0),
            displaced: Displaced::new(),
        }
    }

    #[inline]
    pub(crate) fn count_allocation(&self, size: usize) {
        let live = self.survivors.add_as_owner(Amount::block(size));
        add_as_owner(&self.allocated, size as i64);
        self.peak.store(self.peak.load(Relaxed).max(live), Relaxed);
    }

    /// What the running step has done, where `level` bytes were live when it began.
    #[inline]
    pub(crate) fn flow(&self, step: usize, memory: Memory, level: i64) -> Option<Flow> {
        let (released, allocated) = (self.released.load(Relaxed), self.allocated.load(Relaxed));
        let delta = self.survivors.get().bytes - released;
        let peak = Some(level + self.peak.load(Relaxed) - released).filter(|_| memory.has_peak());
        (peak.is_some() || released != 0 || allocated != 0).then_some(Flow {
            step,
            memory,
            delta,
            allocated: Some(allocated as u64),
            peak,
        })
    }

    /// Counts the free of one of its survivors.
    #[inline]
    pub(crate) fn count_free(&self, size: usize) {
        self.survivors.add_as_owner(-Amount::block(size));
    }
}

/// One thread's counters. Only the owner writes them, but for `tag`.
///
/// What the quick path needs comes first, and fills one cache line.
#[repr(C, align(128))]
pub(crate) struct Slot {
    pub(crate) tag: AtomicU64,
    /// Whether a collection is watched for writes at each of its allocations.
    pub(crate) has_tripwires: AtomicBool,
    /// Its place in the table, counted from 1.
    number: AtomicU32,
    pub(crate) running: PerSource<Running>,
    /// In a lane: one more than the number of the request's last step, or 0 before its first.
    pub(crate) previous_step: AtomicUsize,
    accounts: Table<Account, 8, 10>,
    pub(crate) accounts_in_use: AtomicUsize,
    /// The entry of its base account, and one of the ring of its other entries.
    pub(crate) base_entry: AtomicUsize,
    pub(crate) ring: AtomicUsize,
    pub(crate) ring_len: AtomicUsize,
    /// Counts the loops that have begun or ended here, so that an earlier one knows that it is over.
    pub(crate) generation: AtomicU64,
    /// Orders the end of a step against frees on other threads.
    pub(crate) closing: Lock<()>,
    pub(crate) name: [AtomicU8; THREAD_NAME_LEN],
    /// Whether its thread has given it up.
    pub(crate) vacant: AtomicBool,
    /// Whether it belongs to requests, and never to a thread.
    pub(crate) is_lane: AtomicBool,
    /// Whether its thread has run requests, whose allocations count in their lanes and not here.
    pub(crate) has_served: AtomicBool,
    /// In a lane: the request that is using it.
    pub(crate) request: LaneRequest,
    /// In a hub: how many requests have ended, and the sum of their ages.
    pub(crate) ended_requests: AtomicU64,
    pub(crate) ended_ages: AtomicU64,
}

impl Default for Slot {
    fn default() -> Self {
        Self::new()
    }
}

impl Slot {
    const fn new() -> Self {
        Self {
            tag: AtomicU64::new(0),
            has_tripwires: AtomicBool::new(false),
            number: AtomicU32::new(0),
            running: PerSource::new(Running::new()),
            previous_step: AtomicUsize::new(0),
            accounts: Table::new(),
            accounts_in_use: AtomicUsize::new(0),
            base_entry: AtomicUsize::new(0),
            ring: AtomicUsize::new(0),
            ring_len: AtomicUsize::new(0),
            generation: AtomicU64::new(0),
            closing: Lock::new(()),
            name: [const { AtomicU8::new(0) }; THREAD_NAME_LEN],
            vacant: AtomicBool::new(false),
            is_lane: AtomicBool::new(false),
            has_served: AtomicBool::new(false),
            request: LaneRequest::new(),
            ended_requests: AtomicU64::new(0),
            ended_ages: AtomicU64::new(0),
        }
    }

    /// A new slot with its base account, unless slots or memory have run out.
    pub(crate) fn make(birth: u64, is_lane: bool) -> Option<&'static Self> {
        let next = |made: usize| (made < Slots::CAPACITY).then_some(made + 1);
        let index = SLOTS_MADE.fetch_update(SeqCst, Relaxed, next).ok()?;
        let slot = SLOTS.get_or_make(index)?;
        // Whoever sees the number decides for good whether this is a lane.
        slot.is_lane.store(is_lane, Relaxed);
        slot.number.store(index as u32 + 1, Release);
        let (entry, _) = Entry::make(slot.open_account(BASE)?)?;
        slot.base_entry.store(entry, Relaxed);
        slot.set_tag(Tag::new(entry, birth));
        Some(slot)
    }

    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.number.load(Relaxed)
    }

    /// The slot after the one of this number, unless it is still being made.
    #[inline]
    pub(crate) fn following(number: u32) -> Option<&'static Self> {
        Self::after(number).next().filter(|slot| slot.number.load(Acquire) == number + 1)
    }

    pub(crate) fn numbered(number: u32) -> Option<&'static Self> {
        SLOTS.get(number.checked_sub(1)? as usize)
    }

    #[inline]
    pub(crate) fn all() -> impl Iterator<Item = &'static Self> {
        Self::after(0)
    }

    /// Those whose numbers are higher.
    #[inline]
    pub(crate) fn after(number: u32) -> impl Iterator<Item = &'static Self> {
        (number as usize..SLOTS_MADE.load(SeqCst)).filter_map(|index| SLOTS.get(index))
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

    pub(crate) fn name(&self) -> [u8; THREAD_NAME_LEN] {
        self.name.each_ref().map(|byte| byte.load(Relaxed))
    }

    #[inline]
    pub(crate) fn account(&self, index: usize) -> Option<&'static Account> {
        self.accounts.get(index)
    }

    /// An account that is counted among the thread's from now on.
    #[inline]
    pub(crate) fn open_account(&self, index: usize) -> Option<&'static Account> {
        let account = self.accounts.get_or_make(index)?;
        account.slot.store(self.number(), Relaxed);
        account.index.store(index as u32, Relaxed);
        if index >= self.accounts_in_use.load(Relaxed) {
            self.accounts_in_use.store(index + 1, Relaxed);
        }
        Some(account)
    }

    #[inline]
    pub(crate) fn accounts(&self) -> impl Iterator<Item = (usize, &'static Account)> {
        let indices = 0..self.accounts_in_use.load(Relaxed);
        indices.filter_map(|index| Some((index, self.account(index)?)))
    }

    /// Takes a slot that its last user has left.
    pub(crate) fn take_if_vacant(&self, as_lane: bool) -> bool {
        self.vacant.load(Acquire)
            && self.is_lane.load(Relaxed) == as_lane
            && self.vacant.swap(false, Acquire)
    }

    /// What the running step has allocated and not freed.
    #[inline]
    pub(crate) fn survivors(&self, memory: Memory) -> Amount {
        self.running.get(memory).map(|running| running.survivors.get()).unwrap_or_default()
    }

    /// All live memory that was born on this thread.
    #[inline]
    #[allow(clippy::if_same_then_else, reason = "the branches differ in the order of their reads")]
    pub(crate) fn live(&self, memory: Memory) -> Amount {
        // In this order, a race with a free or with the end of a step reads too high.
        let settled = || self.accounts().map(|(_, account)| account.live(memory)).sum::<Amount>();
        if self.tag().is_in_loop() {
            self.survivors(memory) + settled()
        } else {
            settled() + self.survivors(memory)
        }
    }

    /// Hands the running step's survivors to the account of its entry. Only the owner may call this.
    #[inline]
    pub(crate) fn settle(&self) {
        let Some(entry) = Entry::at(self.tag().entry()) else { return };
        for memory in sources() {
            let Some(running) = self.running.get(memory) else { continue };
            let survivors = running.survivors.get();
            if survivors != Amount::default()
                && let Some(balance) = entry.account().and_then(|a| a.balances.get_or_make(memory))
            {
                balance.local.add_as_owner(survivors);
                add_as_owner(&entry.blocks, survivors.blocks);
            }
            running.survivors.clear();
            for counter in [&running.allocated, &running.released, &running.peak] {
                counter.store(0, Release);
            }
        }
    }

    /// Counts the owner's free of a block, and returns `false` unless it was born here.
    #[inline]
    fn count_own_free(&self, memory: Memory, tag: Tag, size: usize) -> bool {
        let Some(running) = self.running.get(memory) else { return false };
        let Some(entry) = Entry::at(tag.entry()) else { return false };
        let account = entry.account().filter(|account| account.slot.load(Relaxed) == self.number());
        let Some(balance) = account.and_then(|a| a.balances.get_or_make(memory)) else {
            return false;
        };
        balance.local.add_as_owner(-Amount::block(size));
        balance.ages.count_death(tag.birth(), size);
        add_as_owner(&entry.blocks, -1);
        add_as_owner(&running.released, size as i64);
        add_as_owner(&running.peak, size as i64);
        true
    }
}

/// Counts the free of a block that was not born in this thread's running step.
#[inline(never)]
pub(crate) fn count_older_free(memory: Memory, tag: Tag, size: usize) {
    if !home().is_some_and(|slot| slot.count_own_free(memory, tag, size)) {
        count_free_elsewhere(memory, tag, size);
    }
}

/// Counts a free on any thread.
fn count_free_elsewhere(memory: Memory, tag: Tag, size: usize) {
    let Some(entry) = Entry::at(tag.entry()) else { return };
    // The owner may be closing this very step, so the account is asked for again under its lock.
    let open = entry.account().filter(|account| {
        account.index.load(Relaxed) == OPEN as u32 || account.is_passing.load(Relaxed)
    });
    let owner = open.and_then(|account| Slot::numbered(account.slot.load(Relaxed)));
    let _closing = owner.map(|slot| slot.closing.lock());
    if let Some(account) = entry.account()
        && let Some(balance) = account.balances.get_or_make(memory)
    {
        count_displaced(account, memory, size as i64);
        balance.remote.add_from_any_thread(-Amount::block(size));
        balance.ages.count_death(tag.birth().max(entry.since.load(Relaxed)), size);
        entry.freed_elsewhere.fetch_add(1, Release);
    }
}

/// Takes note if a request is freeing a block of another's, which is in `account`.
fn count_displaced(account: &Account, memory: Memory, bytes: i64) -> Option<()> {
    let is_lane = |slot: &&Slot| slot.is_lane.load(Relaxed);
    let own = &home().filter(is_lane)?.running.get_or_make(memory)?.displaced;
    let maker = Slot::numbered(account.slot.load(Relaxed)).filter(is_lane)?;
    let (makers, index) =
        (maker.running.get(memory).map(|r| &r.displaced), account.index.load(Relaxed));
    let whence = match index as usize {
        // The step has no name yet, and is taken for that of what it has displaced itself.
        OPEN => makers?.get()?.0,
        _ if account.is_passing.load(Relaxed) => Whence::Lane(index),
        _ => Whence::Hub(index),
    };
    own.add(whence, bytes);
    makers.map(|makers| makers.hand_on(bytes))
}

/// This thread's slot, if it has claimed one.
#[inline]
pub(crate) fn home() -> Option<&'static Slot> {
    HOME.get()
}

pub(crate) fn set_home(slot: Option<&'static Slot>) {
    HOME.set(slot);
}
