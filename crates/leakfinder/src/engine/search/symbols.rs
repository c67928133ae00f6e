//! Reads the symbols of stacks while there is room for that, and otherwise puts it off.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use leakfinder_analysis::Sites;
use leakfinder_probe::os::{self, Binary};
use leakfinder_probe::symbols::Reader;
use leakfinder_probe::{OwnMemory, SiteId, once, own_room, reserve, rust_uses_malloc, symbols};
use leakfinder_recording::scan::{Site, Stack};
use leakfinder_recording::{Build, Recording, Symbol};

use crate::caller::Caller;
use crate::engine::meter::Rooms;
use crate::engine::own_thread;
use crate::engine::pace::Pacer;

/// What reading symbols allocates, however few they are, and what each address adds to that.
const FIXED_COST: u64 = 3 << 20;
const COST_PER_ADDRESS: u64 = 2 << 10;
/// What a reader with tables needs besides, however small the binary is.
const LEAST_TABLES: u64 = 8 << 20;

fn binary() -> &'static Binary {
    static BINARY: OnceLock<Binary> = OnceLock::new();
    once(&BINARY, || os::binary().unwrap_or_default())
}

/// A stack's return addresses as offsets into the binary, which is loaded elsewhere in each run.
pub(crate) fn offsets_of(site: SiteId) -> Vec<u64> {
    let bias = binary().bias;
    site.addresses().iter().map(|address| address.wrapping_sub(bias) as u64).collect()
}

fn binary_size() -> u64 {
    binary().path.metadata().map_or(0, |file| file.len())
}

/// The calls at some offsets into the binary, and the time that it took to read them.
struct Resolved {
    calls: Vec<(u64, Vec<Symbol>)>,
    time: Duration,
}

/// Reads the calls at `offsets`, and calls `rest` between the pieces of that work.
fn read(offsets: Vec<u64>, rest: &mut dyn FnMut()) -> Resolved {
    let (_own, start) = (OwnMemory::enter(), Instant::now());
    let addresses: Vec<_> =
        offsets.iter().map(|&at| (at as usize).wrapping_add(binary().bias)).collect();
    let calls = offsets.into_iter().zip(symbols::resolve(&addresses, rest)).collect();
    Resolved { calls, time: start.elapsed() }
}

/// A thread that reads symbols beside a server's requests, at a slow pace.
struct BackgroundReader {
    thread: JoinHandle<Resolved>,
    is_hurried: Arc<AtomicBool>,
}

impl BackgroundReader {
    fn start(offsets: Vec<u64>) -> Option<Self> {
        let is_hurried = Arc::new(AtomicBool::new(false));
        let mut pacer = Pacer::new(Arc::clone(&is_hurried));
        let read_slowly = move || {
            let resolved = read(offsets, &mut || pacer.rest());
            // Rests do not count as time spent on symbols.
            Resolved { time: resolved.time.saturating_sub(pacer.rested()), ..resolved }
        };
        Some(Self { thread: own_thread::spawn(read_slowly).ok()?, is_hurried })
    }

    /// Has the thread read what is left at full speed.
    fn hurry(&self) {
        self.is_hurried.store(true, Relaxed);
        self.thread.thread().unpark();
    }

    fn finish(self) -> Option<Resolved> {
        self.hurry();
        self.thread.join().ok()
    }
}

/// Whether symbols can be read now. The finder's reserve is given up if that is what it takes.
fn make_room(rooms: &Rooms, addresses: usize) -> bool {
    let Some(reader) = symbols::reader() else { return false };
    let tables = if reader == Reader::WithTables { LEAST_TABLES + 2 * binary_size() } else { 0 };
    let mapping = if rooms.is_address_space_limited() { binary_size() } else { 0 };
    // The finder's own heap is mapped already, so it has room even when the program has none.
    let answers = (FIXED_COST + COST_PER_ADDRESS * addresses as u64).saturating_sub(own_room());
    let cost = Cost { allocated: answers + tables, mapped: mapping };
    let free_in_malloc = || os::malloc().filter(|_| rust_uses_malloc()).map_or(0, |m| m.free);
    let Some(left) = cost.room_left(rooms.left_on_host(), free_in_malloc) else { return false };
    if left < reserve::size() {
        reserve::release();
    }
    true
}

/// The bytes that it takes to read some symbols.
struct Cost {
    allocated: u64,
    mapped: u64,
}

impl Cost {
    /// The bytes of `room` that remain, or `None` if the symbols do not fit. Asking malloc is slow,
    /// so that is done only if it matters.
    fn room_left(&self, room: u64, free_in_malloc: impl FnOnce() -> u64) -> Option<u64> {
        room.checked_sub(self.allocated + self.mapped).or_else(|| {
            // Allocations can reuse what malloc holds free, though not all of that is in one piece.
            let allocated = self.allocated.saturating_sub(free_in_malloc() / 2);
            room.checked_sub(allocated + self.mapped)
        })
    }
}

pub(crate) struct Symbols {
    sites: Sites,
    /// The thread that is [reading ahead](Self::read_ahead).
    reader: Option<BackgroundReader>,
    time: Duration,
}

impl Symbols {
    pub(super) fn new(program: &str) -> Self {
        // Cargo ends the name of a test's executable with a hash.
        let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|b| b.is_ascii_hexdigit());
        let name = program
            .rsplit_once('-')
            .filter(|(_, end)| is_hash(end))
            .map_or(program, |split| split.0);
        let mut sites = Sites::default();
        sites.user_code.crates.push(name.replace('-', "_"));
        Self { sites, reader: None, time: Duration::ZERO }
    }

    /// Learns of the user's code from a loop or a checkpoint in it.
    pub(crate) fn add_caller(&mut self, caller: &Caller) {
        let add = |known: &mut Vec<String>, name: &str| {
            if !name.is_empty() && known.iter().all(|known| known != name) {
                known.push(name.to_owned());
            }
        };
        if Path::new(caller.file).is_relative() {
            add(&mut self.sites.user_code.files, caller.file);
        }
        add(&mut self.sites.user_code.crates, caller.module.split("::").next().unwrap_or_default());
    }

    pub(crate) fn time(&self) -> Duration {
        self.time
    }

    /// Starts to read the symbols of `sites` in the background. Returns `true` while that is unfinished.
    pub(super) fn read_ahead(
        &mut self,
        sites: impl Iterator<Item = SiteId>,
        rooms: &Rooms,
    ) -> bool {
        if self.reader.is_none() {
            let stack = |site| Stack { addresses: offsets_of(site), ..Stack::default() };
            let unknown = self.sites.unknown(&Vec::from_iter(sites.map(stack)));
            if !unknown.is_empty() && make_room(rooms, unknown.len()) {
                self.reader = BackgroundReader::start(unknown);
            }
        }
        self.collect_from_reader();
        self.reader.is_some()
    }

    /// Ends the rests of the thread that is [reading ahead](Self::read_ahead).
    pub(crate) fn hurry_reader(&self) {
        if let Some(reader) = &self.reader {
            reader.hurry();
        }
    }

    /// It never waits, since a thread whose allocation has failed may hold a lock that the reader needs.
    fn collect_from_reader(&mut self) {
        if self.reader.as_ref().is_some_and(|reader| reader.thread.is_finished()) {
            self.wait_for_reader();
        }
    }

    /// Takes the reader's result, so that the same symbols are not read twice at once.
    pub(crate) fn wait_for_reader(&mut self) {
        if let Some(resolved) = self.reader.take().and_then(BackgroundReader::finish) {
            self.take_in(resolved);
        }
    }

    fn take_in(&mut self, resolved: Resolved) {
        self.sites.learn(resolved.calls);
        self.time += resolved.time;
    }

    /// Reads the symbols that `stacks` lack, and returns `false` if there is no room for that.
    fn learn(&mut self, stacks: &[Stack], rooms: &Rooms) -> bool {
        self.collect_from_reader();
        let unknown = self.sites.unknown(stacks);
        if unknown.is_empty() {
            return true;
        }
        let has_room = make_room(rooms, unknown.len());
        if has_room {
            self.take_in(read(unknown, &mut || {}));
        }
        has_room
    }

    /// Fills in the sites of `stacks`, and returns whether it could for all.
    pub(super) fn describe(&mut self, stacks: &mut [Stack], rooms: &Rooms) -> bool {
        let is_resolved = self.learn(stacks, rooms);
        let start = Instant::now();
        self.sites.describe(stacks);
        self.time += start.elapsed();
        is_resolved
    }

    /// What one site's addresses mean.
    pub(super) fn site(&mut self, site: SiteId, rooms: &Rooms) -> Arc<Site> {
        let mut stacks = [Stack { addresses: offsets_of(site), ..Stack::default() }];
        self.describe(&mut stacks, rooms);
        std::mem::take(&mut stacks[0].site)
    }

    /// What it takes to read addresses later. It also tells `leakfinder run` where the binary is.
    pub(crate) fn build(&self) -> Build {
        let id = Build::identify(binary().build_id.as_deref(), binary_size());
        #[cfg(unix)]
        if let Some((folder, path)) =
            std::env::var_os("LEAKFINDER_BINARIES").zip(binary().path.canonicalize().ok())
        {
            _ = std::os::unix::fs::symlink(path, Path::new(&folder).join(&id));
        }
        Build { binary: id, user_code: self.sites.user_code.clone() }
    }

    /// Reads the addresses that were put off, and returns all sites unless there is still no room.
    pub(crate) fn read_postponed(
        &mut self,
        recording: &Recording,
        rooms: &Rooms,
    ) -> Option<&mut Sites> {
        let is_read = recording.unresolved().all(|(_, stacks)| self.learn(&stacks, rooms));
        is_read.then_some(&mut self.sites)
    }

    /// Where a source file may lie: where it was compiled, or in the current folder.
    pub(crate) fn source_paths(&self, file: &str) -> Vec<PathBuf> {
        self.sites.source_path(file).into_iter().chain([file.into()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_of_mallocs_free_memory_makes_room_for_all_but_the_mapping() {
        let left = |room, free| Cost { allocated: 30, mapped: 70 }.room_left(room, || free);
        assert_eq!([left(105, 0), left(105, 1000), left(99, 0)], [Some(5), Some(5), None]);
        assert_eq!([left(90, 20), left(90, 18)], [Some(0), None]);
        assert_eq!([left(70, 1000), left(69, 1000)], [Some(0), None]);
    }

    #[test]
    fn the_users_crate_is_named_after_the_program_without_a_tests_hash() {
        let crates = |program| Symbols::new(program).sites.user_code.crates;
        assert_eq!(crates("my-model-0123456789abcdef"), ["my_model"]);
        assert_eq!(crates("my-model-beef"), ["my_model_beef"]);
    }
}
