//! Counts what each site has live. Counts are kept from ever longer ago, and a gain is measured
//! against one of them.

use leakfinder_probe::{Births, LiveBlock, SiteId, live_blocks};
use leakfinder_recording::Memory;
use leakfinder_recording::scan::{History, Tally};
use rustc_hash::FxHashMap;

use super::schedule::Purpose;
use crate::engine::meter::Meter;

/// Each count comes this much later in the run than the one before. A count reads every record.
const SPACING: f64 = 1.4;
/// A gain is measured from about this far into the growth, by when caches beside it have filled.
const BASELINE: f64 = 0.45;
/// No count from the first eighth of the run is needed any more.
const FORGOTTEN_ONE_IN: u64 = 8;

pub(crate) type Key = (SiteId, Memory);

/// The counts of earlier moments, oldest first.
#[derive(Default)]
pub(super) struct Tallies(Vec<Baseline>);

struct Baseline {
    iteration: u64,
    by_site: FxHashMap<Key, Tally>,
}

/// The histories of all sites that have live blocks, or had some then.
pub(super) struct Histories {
    pub(super) since: u64,
    pub(super) midway: Option<u64>,
    pub(super) sites: BySite<History>,
}

/// A table that is quick enough to be asked for each of many millions of records.
pub(super) struct BySite<T> {
    /// By site: one more than the index of its entry for the heap, or 0.
    of_heap: Vec<u32>,
    of_others: FxHashMap<Key, u32>,
    pub(super) entries: Vec<(Key, T)>,
}

impl<T: Default> BySite<T> {
    fn new() -> Self {
        Self { of_heap: Vec::new(), of_others: FxHashMap::default(), entries: Vec::new() }
    }

    #[inline]
    pub(super) fn index_of(&self, key: Key) -> Option<usize> {
        let number = match key {
            (site, Memory::Heap) => self.of_heap.get(site.index()),
            _ => self.of_others.get(&key),
        };
        (*number? as usize).checked_sub(1)
    }

    #[inline]
    fn entry(&mut self, key: Key) -> &mut T {
        let index = self.index_of(key).unwrap_or_else(|| self.add(key));
        &mut self.entries[index].1
    }

    #[cold]
    fn add(&mut self, (site, memory): Key) -> usize {
        self.entries.push(((site, memory), T::default()));
        let number = self.entries.len() as u32;
        if memory == Memory::Heap {
            self.of_heap.resize(self.of_heap.len().max(site.index() + 1), 0);
            self.of_heap[site.index()] = number;
        } else {
            self.of_others.insert((site, memory), number);
        }
        self.entries.len() - 1
    }
}

/// Calls `each` with the live blocks that this finder answers for, and the iteration of their birth.
#[inline]
pub(super) fn watched_blocks(births: Births, mut each: impl FnMut(&LiveBlock, Option<u64>)) {
    // Neighbouring records are mostly of one step, so its birth is looked up once.
    let mut previous: Option<(LiveBlock, Option<Option<u64>>)> = None;
    live_blocks(
        #[inline(always)]
        |block| {
            let birth = match previous {
                Some((other, birth)) if other.is_born_with(block) => birth,
                _ => previous.insert((*block, births.of(block).map(|born| born.1))).1,
            };
            if let Some(birth) = birth {
                each(block, birth);
            }
        },
    );
}

/// What each site has live right now, whichever finder answers for it.
pub(crate) fn live_by_site() -> Vec<(Key, Tally)> {
    let mut sites = BySite::<Tally>::new();
    live_blocks(|block| sites.entry((block.site, block.memory)).add_block(block.size as u64));
    sites.entries
}

/// One site's blocks, while they are being counted.
#[derive(Default)]
struct Count {
    history: History,
    /// The birth of any one of its blocks.
    some_birth: Option<Option<u64>>,
    /// How many are of the iteration that has not ended, and the largest of those.
    running: u64,
    largest_running: u64,
}

impl Count {
    #[inline]
    fn add(&mut self, size: u64, birth: Option<u64>, since: u64, now: u64) {
        let history = &mut self.history;
        history.live.add_block(size);
        if birth == Some(now) {
            self.running += 1;
            self.largest_running = self.largest_running.max(size);
            return;
        }
        // With no earlier count to compare with, what is older than the loop would seem to be a gain.
        if since == 0 && birth.is_none() {
            return;
        }
        history.now.add_block(size);
        history.has_several_births |= *self.some_birth.get_or_insert(birth) != birth;
        if let Some(birth) = birth.filter(|&birth| birth >= since) {
            history.new.add_block(size);
            history.first_birth = Some(history.first_birth.map_or(birth, |first| first.min(birth)));
        }
    }

    /// Blocks of the unfinished iteration are ignored, except as many as bring the count back to
    /// `then`. Those have replaced older blocks, as when each request replaces a shared buffer.
    ///
    /// With no count from `then`, it is estimated from the live blocks that were born before it.
    /// `spare` is the capacity of the site's buffers that has never been written.
    fn finish(mut self, then: Option<Tally>, midway: Tally, spare: u64) -> History {
        let History { now, new, .. } = self.history;
        let then =
            then.unwrap_or(Tally { blocks: now.blocks - new.blocks, bytes: now.bytes - new.bytes });
        let now = &mut self.history.now;
        let replacing = then.blocks.max(1).saturating_sub(now.blocks).min(self.running);
        now.blocks += replacing;
        now.bytes = (now.bytes + replacing * self.largest_running).saturating_sub(spare);
        History { then, midway, ..self.history }
    }
}

impl Tallies {
    /// After how many iterations the next count is wanted.
    pub(super) fn due(&self) -> u64 {
        self.0
            .last()
            .map_or(1, |last| ((last.iteration as f64 * SPACING) as u64).max(last.iteration + 1))
    }

    /// The sites that had live blocks at the latest count.
    pub(super) fn sites(&self) -> impl Iterator<Item = SiteId> {
        self.0.last().into_iter().flat_map(|moment| moment.by_site.keys().map(|key| key.0))
    }

    pub(super) fn count_now(&mut self, meter: &Meter) {
        let before = self.0.last().map_or(1, |last| last.iteration);
        let histories = self.measure(meter, before, None);
        self.remember(meter.moments(), &histories);
    }

    /// Keeps the counts of a snapshot too, since growth that began late has few others.
    pub(super) fn remember(&mut self, iteration: u64, histories: &Histories) {
        if histories.since > 0 && self.0.last().is_none_or(|last| last.iteration < iteration) {
            let by_site = histories.sites.entries.iter().map(|(key, history)| (*key, history.now));
            self.0.retain(|moment| moment.iteration >= iteration / FORGOTTEN_ONE_IN);
            self.0.push(Baseline { iteration, by_site: by_site.collect() });
        }
    }

    /// What each site has live now, and had at the moments that suit `purpose`.
    pub(super) fn histories(&self, meter: &Meter, purpose: Purpose) -> Histories {
        let moments: Vec<_> = self.0.iter().map(|moment| moment.iteration).collect();
        let (since, midway) = choose_moments(&moments, meter.moments(), purpose);
        self.measure(meter, since, midway)
    }

    /// What each site has live now. No site has gained anything in it, so a scan treats all alike.
    pub(super) fn live(&self, meter: &Meter) -> Histories {
        self.measure(meter, meter.moments() + 1, None)
    }

    fn measure(&self, meter: &Meter, since: u64, midway: Option<u64>) -> Histories {
        let (births, mut counts) = (meter.births(), BySite::<Count>::new());
        watched_blocks(births, |block, birth| {
            counts.entry((block.site, block.memory)).add(
                block.size as u64,
                birth,
                since,
                births.iterations,
            );
        });
        // Sites that are now empty stay, since their loss offsets another site of the same line.
        for moment in self.0.iter().filter(|moment| moment.iteration == since) {
            for (&key, _) in moment.by_site.iter().filter(|(_, tally)| tally.blocks > 0) {
                counts.entry(key);
            }
        }
        let tally_at = |iteration: Option<u64>, key: &Key| {
            let moment = self.0.iter().find(|moment| Some(moment.iteration) == iteration);
            Some(moment?.by_site.get(key).copied().unwrap_or_default())
        };
        let spare = meter.spare_by_site();
        let finish = |(key, count): (Key, Count)| {
            let spare = spare.get(&key.0).copied().unwrap_or(0);
            (
                key,
                count.finish(
                    tally_at(Some(since), &key),
                    tally_at(midway, &key).unwrap_or_default(),
                    spare,
                ),
            )
        };
        let BySite { of_heap, of_others, entries } = counts;
        let entries = entries.into_iter().map(finish).collect();
        Histories { since, midway, sites: BySite { of_heap, of_others, entries } }
    }
}

/// Picks the moment from which gains are measured, and one between that and `now`.
fn choose_moments(moments: &[u64], now: u64, purpose: Purpose) -> (u64, Option<u64>) {
    let (since, wanted) = match purpose {
        Purpose::BuildUp { rising_at, .. } => (0, rising_at),
        Purpose::Growth { onset } => {
            let latest = onset + (BASELINE * now.saturating_sub(onset) as f64) as u64;
            let usual = moments.iter().copied().rfind(|&moment| moment <= latest);
            // A busy finder may skip counts. A late baseline is then better than an early one, which
            // makes the program's warm-up look like growth.
            let is_fit = |moment: &u64| (now / FORGOTTEN_ONE_IN..=now - now / 4).contains(moment);
            let late = || moments.iter().copied().find(is_fit);
            let since =
                usual.filter(|&moment| moment >= now / FORGOTTEN_ONE_IN).or_else(late).or(usual);
            let since = since.unwrap_or(now.min(1));
            (since, since.max(onset).midpoint(now))
        }
    };
    let between = moments.iter().copied().filter(|&moment| since < moment && moment < now);
    (since, between.min_by_key(|moment| moment.abs_diff(wanted)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOMENTS: [u64; 7] = [12, 16, 22, 30, 42, 58, 81];

    #[test]
    fn growth_is_measured_over_its_later_part() {
        let of_growth = |now, onset| choose_moments(&MOMENTS, now, Purpose::Growth { onset });
        assert_eq!(of_growth(100, 0), (42, Some(81)));
        assert_eq!(of_growth(100, 70), (81, None));
        assert_eq!(choose_moments(&[35], 40, Purpose::Growth { onset: 0 }), (1, Some(35)));
        assert_eq!(choose_moments(&[12, 381], 804, Purpose::Growth { onset: 0 }), (381, None));
        assert_eq!(choose_moments(&[1, 2], 2, Purpose::Growth { onset: 0 }), (1, None));
    }

    #[test]
    fn a_build_up_is_measured_from_the_start() {
        let purpose = Purpose::BuildUp { account: 0, rising_at: 20 };
        assert_eq!(choose_moments(&MOMENTS, 100, purpose), (0, Some(22)));
    }

    #[test]
    fn counts_get_ever_rarer_and_the_earliest_are_forgotten() {
        let mut tallies = Tallies::default();
        for _ in 0..14 {
            tallies.remember(tallies.due(), &histories_since(1));
        }
        assert_eq!(moments(&tallies), MOMENTS);
    }

    #[test]
    fn a_count_is_kept_only_if_it_is_new_and_has_the_blocks_from_before_the_loop() {
        let mut tallies = Tallies::default();
        for (iteration, since) in [(10, 1), (10, 1), (11, 0), (12, 5)] {
            tallies.remember(iteration, &histories_since(since));
        }
        assert_eq!(moments(&tallies), [10, 12]);
    }

    fn histories_since(since: u64) -> Histories {
        Histories { since, midway: None, sites: BySite::new() }
    }

    fn moments(tallies: &Tallies) -> Vec<u64> {
        tallies.0.iter().map(|moment| moment.iteration).collect()
    }

    #[test]
    fn a_running_block_counts_only_in_the_place_of_an_older_one() {
        let now_with = |settled: u64, then_blocks| {
            let mut count = Count::default();
            for _ in 0..settled {
                count.add(100, Some(8), 5, 10);
            }
            for _ in 0..6 {
                count.add(110, Some(10), 5, 10);
            }
            count
                .finish(Some(Tally { blocks: then_blocks, bytes: 0 }), Tally::default(), 0)
                .now
                .bytes
        };
        assert_eq!([now_with(4, 4), now_with(1, 4), now_with(0, 0)], [400, 430, 110]);
    }
}
