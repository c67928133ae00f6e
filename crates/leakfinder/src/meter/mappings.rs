//! The anonymous and shared mappings that are not malloc's.

use leakfinder_probe::os::{self, AddressSpace, Malloc};

#[derive(Default)]
pub(super) struct Mappings {
    all: Cached<i64>,
    shared: Cached<u64>,
}

impl Mappings {
    /// A thread's arena leaves what it has given back mapped, and out of malloc's totals. That
    /// would look like a leak, so the size changes only when something was mapped or unmapped.
    pub(super) fn size(&mut self, space: AddressSpace, malloc: Option<Malloc>) -> i64 {
        let (of_malloc, extent) = malloc.map_or((0, 0), |m| (m.in_use + m.free, m.extent));
        let own = os::own_mappings();
        self.all.get(space.total.wrapping_sub(extent).wrapping_sub(own), || {
            // Listing the mappings is dear.
            let others = space.total.wrapping_sub(space.private);
            let shared = self.shared.get(others, || os::shared_mappings().unwrap_or(0));
            // candle walks a graph by recursion, so the stack grows with a chain that leaks.
            let stack = os::main_stack().unwrap_or(0);
            (space.private + shared) as i64 - (of_malloc + stack + own) as i64
        })
    }
}

/// A value that is read again only when its key has changed.
#[derive(Default)]
struct Cached<T>(Option<(u64, T)>);

impl<T: Copy> Cached<T> {
    fn get(&mut self, key: u64, read: impl FnOnce() -> T) -> T {
        let known = self.0.filter(|&(then, _)| then == key);
        self.0.insert(known.unwrap_or_else(|| (key, read()))).1
    }
}
