//! Growth so large that it cannot wait for a trend: a real model is dead in 5 to 15 iterations.

use leakfinder_recording::{Arrange, Level, Memory, Place, Recording, Sample};
use rustc_hash::FxHashMap;

use crate::levels::{Levels, last_room, resident_change};
use crate::trend::{Pace, Trend, floor_of};

/// Growth of this many bytes per iteration is large on any machine.
const LARGE: f64 = 16.0 * 1024.0 * 1024.0;
/// So is growth that would fill memory within this many iterations.
const SOON: f64 = 300.0;
/// Lazily built state and a value kept for the next iteration explain two rises, but not three.
const RISES: usize = 3;
/// By then there is a trend.
const RECENT: usize = 64;
/// Batches vary, but a rise this many times smaller than the usual one is another matter.
const ALIKE: f64 = 16.0;
const EVEN: f64 = 0.03;
/// A rise counts for no more than this many usual ones: state that is built once may share its step.
const JUMP: f64 = 3.0;
/// Where memory has built up and been given back, a rise must last this many times as long.
const OUTLASTS: usize = 4;

/// From how many bytes per iteration growth is large, given the bytes that are `left`.
pub fn large_rate(left: Option<u64>) -> f64 {
    left.map_or(LARGE, |left| (left as f64 / SOON).min(LARGE))
}

pub(crate) fn large_rate_in(recording: &Recording, place: Place) -> f64 {
    large_rate(last_room(recording, place).map(|(_, room)| room.left))
}

/// Whether any memory is in a surge. This costs far less than finding all growth.
pub fn is_surging(recording: &Recording) -> bool {
    !surges(recording).is_empty()
}

/// The accounts, by index, that together grow at a large rate up to the end of the recording.
pub(crate) fn surges(recording: &Recording) -> Vec<(usize, Trend)> {
    if !recording.evidence.coverage.births {
        return Vec::new();
    }
    let whole = recording.samples.iter().rev().take(RECENT).take_while(|s| s.count == 1).count();
    let samples = &recording.samples[recording.samples.len() - whole..];
    let rises = |account| Some((account, rising(recording, samples, account)?));
    let mut all: Vec<_> = (0..recording.accounts.len()).filter_map(rises).collect();

    let mut rates = FxHashMap::default();
    for (account, trend) in &all {
        *rates.entry(recording.accounts[*account].memory).or_insert(0.0) += trend.rate;
    }
    // Thousands of steps may rise together, and adding up the ledger for each would be quadratic.
    let mut answers = FxHashMap::default();
    all.retain(|(account, trend)| {
        let memory = recording.accounts[*account].memory;
        let answer = answers.entry((memory, trend.onset));
        *answer.or_insert_with(|| is_large(recording, memory, rates[&memory], trend.onset))
    });
    all
}

/// Whether `rate` is large for `memory`, and the memory as a whole has risen since `onset`. What
/// only moves from one account to another fills nothing.
fn is_large(recording: &Recording, memory: Memory, rate: f64, onset: u64) -> bool {
    let total = Levels::of_ledger(recording, |other| other == memory).since(onset);
    let risen = total.first_and_last().map_or(0, |(first, last)| last.saturating_sub(first));
    rate >= large_rate_in(recording, memory.place()) && risen as f64 >= rate / 2.0
}

/// The rise of one account of the ledger that has lasted to the end of `samples`.
fn rising(recording: &Recording, samples: &[Sample], index: usize) -> Option<Trend> {
    let account = recording.accounts[index];
    let first = samples.first()?.first;
    let starts_empty = recording.steps[account.step?].role.is_in_loop() && first == 0;
    let history = Levels::of(recording, index);
    let levels = samples.iter().map(|sample| history.at_or_empty(sample));
    let levels: Vec<_> = starts_empty.then(Level::default).into_iter().chain(levels).collect();
    // The iteration at whose end the level of this index was read.
    let iteration = |index: usize| first + index as u64 - u64::from(starts_empty);

    let is_full = recording.fatal_failure().is_some_and(|failure| failure.memory == account.memory);
    let floor = floor_of(levels.iter().map(|level| level.last));
    let floor: Vec<_> = floor.into_iter().map(|bytes| bytes as f64).collect();
    let run = Run::last(&floor, if is_full { RISES - 1 } else { RISES })?;
    let (start, end) = (run.rises[0].0, run.rises[run.rises.len() - 1].0);
    let waited = levels.len() - 1 - end;
    let mut rate = run.rate();

    let doubled =
        floor[end] >= 1.9 * floor[end - 1] && levels[end].blocks <= levels[end - 1].blocks;
    if doubled {
        rate = (floor[end - 1] - floor[start - 1]) / (end - start) as f64;
    }
    // Between two doublings of a buffer, only its pages show that it is still being filled.
    let is_filling = || {
        let touched = resident_change(recording, iteration(end));
        doubled && touched.is_some_and(|bytes| bytes >= rate * waited as f64 / 2.0)
    };
    let goes_on =
        (run.is_regular() && waited < run.gap()) || (doubled && waited == 0) || is_filling();

    // An account that has built up and come back may be doing so again.
    let above = |(level, floor): (&Level, &f64)| level.last as f64 - floor >= rate / 2.0;
    let is_above: Vec<_> = levels.iter().zip(&floor).map(above).collect();
    let teeth = is_above.chunk_by(PartialEq::eq).filter(|stretch| stretch[0]).map(<[bool]>::len);
    let longest = teeth.filter(|&length| length > 1).max().unwrap_or(0);
    let has_been_higher = || {
        let earlier = recording.samples.iter().take_while(|sample| sample.first < first);
        let highs = earlier.skip(1).filter_map(|sample| history.at(sample)).map(|l| l.high);
        highs.max().is_some_and(|high| high as f64 >= floor[start])
    };
    let is_news = levels.len() - start > OUTLASTS * longest && !has_been_higher();

    let total = floor[floor.len() - 1] - floor[start] + run.rises[0].1.min(rate);
    // A value that is replaced by one of another size also rises, by chance, but gains no blocks.
    let gains = run.rises.windows(2).filter(|p| levels[p[1].0].blocks > levels[p[0].0].blocks);
    let piles_up = 2 * gains.count() >= run.rises.len();
    let given_back = levels.iter().zip(&floor).map(|(level, floor)| level.last as f64 - floor);
    let is_no_chance = (doubled || run.is_even() || run.rises.len() > RISES)
        && total > OUTLASTS as f64 * given_back.fold(0.0, f64::max);
    (goes_on && is_news && (piles_up || is_no_chance)).then(|| Trend {
        pace: if doubled { Pace::Doubling } else { Pace::Every(run.gap() as u64) },
        settling: longest as u64,
        ..Trend::steady(rate, iteration(start), total as u64)
    })
}

/// Rises of a like size that follow one another.
struct Run {
    /// Their indices and bytes.
    rises: Vec<(usize, f64)>,
    usual: f64,
}

impl Run {
    /// The last such run, if it has at least `fewest` rises.
    fn last(floor: &[f64], fewest: usize) -> Option<Self> {
        let mut rises: Vec<_> = (1..floor.len()).map(|i| (i, floor[i] - floor[i - 1])).collect();
        // The largest may be a single jump.
        let mut sizes: Vec<_> = rises.iter().map(|rise| rise.1).collect();
        sizes.arrange_by(|a, b| b.total_cmp(a));
        let usual = sizes.get(1).copied().filter(|&usual| usual > 0.0)?;
        rises.retain(|rise| rise.1 >= usual / ALIKE);
        let gaps: Vec<_> = rises.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        // Back from the end, the gaps of a buffer that doubles only get shorter.
        let unbroken = gaps.windows(2).rev().take_while(|pair| pair[0] <= pair[1]).count();
        let rises = rises.split_off(rises.len().saturating_sub(unbroken + 2));
        (rises.len() >= fewest).then_some(Self { rises, usual })
    }

    fn gap(&self) -> usize {
        self.rises.last_chunk().map_or(1, |[before, last]| last.0 - before.0)
    }

    /// Whether the last rises are evenly spaced, which those of a filling cache are not.
    fn is_regular(&self) -> bool {
        self.rises.last_chunk::<RISES>().is_none_or(|[a, b, c]| b.0 - a.0 == c.0 - b.0)
    }

    /// Whether the rises after the first are within a few percent of one another.
    fn is_even(&self) -> bool {
        self.rises[1..].windows(2).all(|pair| (pair[1].1 / pair[0].1 - 1.0).abs() < EVEN)
    }

    /// The first rise is left out, since the first iteration also builds what is built once.
    fn rate(&self) -> f64 {
        let bytes: f64 = self.rises[1..].iter().map(|rise| rise.1.min(JUMP * self.usual)).sum();
        bytes / (self.rises[self.rises.len() - 1].0 - self.rises[0].0) as f64
    }
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{Account, Limit, Room, Step, StepRole};

    use super::*;

    const MIB: i64 = 1 << 20;

    /// A run whose one step has the given MiB live after each iteration, each in a block of its own.
    fn run(levels: &[i64]) -> Recording {
        let step = Step { name: "step".into(), role: StepRole::Checkpoint, at: None, after: None };
        let mut recording = Recording { steps: vec![step], ..Recording::default() };
        recording.accounts.push(Account { memory: Memory::Heap, step: Some(0) });
        recording.evidence.coverage.births = true;
        for (first, &level) in (0..).zip(levels) {
            let levels = vec![Some(Level::new(level * MIB, level))];
            recording.push(Sample { first, count: 1, levels, ..Sample::default() });
        }
        recording
    }

    /// The rate and the total in MiB, and the onset.
    fn surge(levels: &[i64]) -> Option<(i64, i64, u64)> {
        let trend = surges(&run(levels)).pop()?.1;
        Some((trend.rate as i64 / MIB, trend.total as i64 / MIB, trend.onset))
    }

    #[test]
    fn three_large_rises_are_a_surge_whenever_they_come() {
        assert_eq!(surge(&[40, 80, 120]), Some((40, 120, 0)));
        assert_eq!(surge(&[940, 980, 1020, 1060]), Some((40, 160, 0)));
        assert_eq!(surge(&[500, 500, 500, 500, 530, 540, 590]), Some((30, 90, 4)));
        assert_eq!(surge(&[0, 60, 60, 120, 120, 180, 180]), Some((30, 150, 1)));
    }

    #[test]
    fn warm_up_lazy_state_and_accumulation_are_none() {
        for levels in [
            &[40, 80][..],
            &[40, 80, 120, 120],
            &[400, 800, 801, 802],
            &[1, 2, 400, 401, 402],
            &[60, 60, 120, 120, 120, 180],
            &[40, 80, 120, 0, 40, 80, 120],
            &[40, 80, 0, 40, 80, 120, 160, 200],
            &[10, 20, 30, 40],
        ] {
            assert_eq!(surge(levels), None, "{levels:?}");
        }
    }

    #[test]
    fn a_fixed_set_of_blocks_must_rise_evenly_or_for_longer() {
        for (levels, expected) in
            [(&[100, 150, 200][..], true), (&[85, 110, 130], false), (&[85, 110, 130, 170], true)]
        {
            let mut recording = run(levels);
            recording
                .samples
                .iter_mut()
                .flat_map(|s| &mut s.levels)
                .flatten()
                .for_each(|l| l.blocks = if l.last < 100 * MIB { 49 } else { 52 });
            assert_eq!(is_surging(&recording), expected, "{levels:?}");
        }
    }

    #[test]
    fn a_long_cycle_is_remembered() {
        let teeth: Vec<_> = (0..205).map(|iteration| 20 * (iteration % 100)).collect();
        assert!(surge(&teeth[..90]).is_some());
        assert!((101..205).all(|end| surge(&teeth[..end]).is_none()));
    }

    #[test]
    fn slower_growth_is_large_where_little_is_left() {
        let mut recording = run(&[1, 2, 3]);
        for (left, is_large) in [(200, true), (400, false)] {
            let room = Room { place: Place::Host, limit: Limit::Data, used: 0, left: left << 20 };
            recording.samples[2].rooms = vec![room];
            assert_eq!(is_surging(&recording), is_large);
        }
    }
}
