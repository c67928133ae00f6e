//! The anonymous and shared mappings that are not malloc's.

use std::io;

use leakfinder_probe::live;
use leakfinder_probe::os::{self, AddressSpace, Malloc, SharedMappings};
use leakfinder_recording::Memory;

/// A model's shards are mapped at once. Files that are mapped anew so often are worth a note.
const MANY_RISES: u32 = 8;

#[derive(Default)]
pub(super) struct Mappings {
    all: Cached<i64>,
    shared: Cached<SharedMappings>,
    /// The most that read-only files have taken, and how often that has risen.
    files_high: u64,
    files_rises: u32,
    pub(super) stacks: Option<u64>,
}

impl Mappings {
    /// A thread's arena leaves what it has given back mapped, and out of malloc's totals. That
    /// would look like a leak, so the size changes only when something was mapped or unmapped.
    pub(super) fn size(&mut self, space: AddressSpace, malloc: Option<Malloc>) -> io::Result<i64> {
        let (of_malloc, extent) = malloc.map_or((0, 0), |m| (m.in_use + m.free, m.extent));
        let own = os::own_mappings();
        // A part of a reservation that is made writable changes only the hooks' count.
        let hooked = live(Memory::Mapped).bytes as u64;
        let key = space.total.wrapping_sub(extent).wrapping_sub(own) ^ hooked.rotate_left(32);
        self.all.get(key, || {
            // Listing the mappings is dear.
            let others = space.total.wrapping_sub(space.private);
            let shared = self.shared.get(others, os::shared_mappings)?;
            self.files_rises += u32::from(shared.read_only_files > self.files_high);
            self.files_high = self.files_high.max(shared.read_only_files);
            self.stacks = Some(shared.stacks);
            // candle walks a graph by recursion, so the stack grows with a chain that leaks.
            let stack = os::main_stack()?;
            Ok((space.private + shared.memory) as i64 - (of_malloc + stack + own) as i64)
        })
    }

    /// Whether more and more files are mapped for reading.
    pub(super) fn files_pile_up(&self) -> bool {
        self.files_rises >= MANY_RISES
    }
}

/// A value that is read again only when its key has changed.
#[derive(Default)]
struct Cached<T>(Option<(u64, T)>);

impl<T: Copy> Cached<T> {
    fn get(&mut self, key: u64, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match self.0 {
            Some((then, value)) if then == key => Ok(value),
            _ => Ok(self.0.insert((key, read()?)).1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_read_again_only_for_another_key_or_after_an_error() {
        let mut cached = Cached::default();
        assert_eq!(cached.get(1, || Ok(10)).unwrap(), 10);
        assert_eq!(cached.get(1, || Ok(20)).unwrap(), 10);
        assert!(cached.get(2, || Err(io::ErrorKind::Other.into())).is_err());
        assert_eq!(cached.get(2, || Ok(30)).unwrap(), 30);
    }

    #[test]
    fn files_pile_up_from_the_eighth_rise_on() {
        let pile_up = |files_rises| Mappings { files_rises, ..Mappings::default() }.files_pile_up();
        assert_eq!([7, 8].map(pile_up), [false, true]);
    }
}
