//! The table of sites. A site is a whole call stack, and all threads share it.

use std::hash::BuildHasher;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32};

use rustc_hash::FxBuildHasher;

use crate::own::bump;
use crate::own::list::Buckets;
use crate::own::table::Table;

/// The bits that a record has for its site.
pub(crate) const SITE_BITS: u32 = 18;
const MAX_SITES: u32 = 1 << SITE_BITS;

static BY_ADDRESSES: Buckets<Site, 8192> = Buckets::new();
static BY_ID: Table<AtomicPtr<Site>, 1024, 9> = Table::new();
static NEXT_ID: AtomicU32 = AtomicU32::new(1);

/// The number of a site. Numbers are small and dense, so they can index a table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub(crate) u32);

pub(super) struct Site {
    pub(super) id: SiteId,
    hash: u64,
    addresses: &'static [usize],
    /// The [companion](SiteId::companion).
    companion: AtomicU32,
}

impl SiteId {
    /// The site of the blocks whose stack could not be taken.
    pub const UNKNOWN: Self = Self(0);

    /// The number itself.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    fn site(self) -> Option<&'static Site> {
        // SAFETY: an item is null, or points to a site for good.
        unsafe { BY_ID.get(self.index())?.load(Acquire).as_ref() }
    }

    /// The return addresses, innermost first. One that recurs is given once.
    pub fn addresses(self) -> &'static [usize] {
        self.site().map_or(&[], |site| site.addresses)
    }

    /// Where the loop had last allocated when another thread allocated here. A pool's thread works
    /// for that call, and has none of the user's frames on its own stack.
    pub fn companion(self) -> Self {
        Self(self.site().map_or(0, |site| site.companion.load(Relaxed)))
    }

    pub(crate) fn set_companion(self, companion: Self) {
        if let Some(site) = self.site().filter(|site| site.companion.load(Relaxed) != companion.0) {
            site.companion.store(companion.0, Relaxed);
        }
    }
}

/// Whether the table is full, so that new stacks get [`SiteId::UNKNOWN`].
pub fn sites_are_full() -> bool {
    NEXT_ID.load(Relaxed) >= MAX_SITES
}

/// The site of these return addresses, and whether it is new.
pub(super) fn find_or_add(addresses: &[usize]) -> Option<(SiteId, bool)> {
    let hash = FxBuildHasher.hash_one(addresses);
    let bucket = BY_ADDRESSES.of(hash);
    if let Some(site) = bucket.iter().find(|site| site.hash == hash && site.addresses == addresses)
    {
        return Some((site.id, false));
    }
    let next = |id| (id < MAX_SITES).then_some(id + 1);
    let id = SiteId(NEXT_ID.fetch_update(Relaxed, Relaxed, next).ok()?);
    let (entry, kept) = (BY_ID.get_or_make(id.index())?, bump::keep_many(addresses.len(), 0)?);
    kept.copy_from_slice(addresses);
    let site = bucket.push(Site { id, hash, addresses: kept, companion: AtomicU32::new(0) })?;
    entry.store(ptr::from_ref(site).cast_mut(), Release);
    Some((id, true))
}
