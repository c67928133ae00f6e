//! A buffer filled before the loop passes from one account to another as its items are replaced.
//!
//! A data set that is being used up falls too, but not by just what a leak gains.

use leakfinder_recording::{Level, Memory, Recording};

use crate::levels::{Levels, ledger_accounts, samples_since};
use crate::trend::last_third;

/// A recent rise is a fall's counterpart if it misses that by this share at most.
const ALIKE: f64 = 0.1;
/// Over a whole run, other items of the same account come and go.
const ROUGHLY_ALIKE: f64 = 0.25;

/// Those of the `growing` accounts whose growth in one memory is only such a replacement.
pub(super) fn replacements(
    recording: &Recording,
    memory: Memory,
    mut growing: Vec<usize>,
) -> Vec<usize> {
    let accounts = ledger_accounts(recording, |other| other == memory);
    let recent = last_third(recording.sampled_iterations());
    let lately = |account| changes(recording, account, recent, bytes);
    let falls = accounts.iter().filter(|&&account| only_falls(recording, account, recent));
    let falls = falls.map(|&account| lately(account)).filter(|[a, b]| *a < 0.0 && *b < 0.0);
    let falls: Vec<_> = falls.map(|[a, b]| -a - b).collect();
    // A data set may be falling beside it, so each is also tried alone.
    let matches = |rise: f64| {
        let mut falls = falls.iter().copied().chain([falls.iter().sum()]);
        falls.any(|fall| fall > 0.0 && (rise - fall).abs() <= ALIKE * fall)
    };
    growing.retain(|account| accounts.binary_search(account).is_ok());
    let rise = |&account: &usize| lately(account).iter().sum();
    if matches(growing.iter().map(rise).sum()) {
        return growing;
    }
    // Only an account that has fallen over the whole run can be mirrored by one that rose.
    let mut fallen = Vec::new();
    for &account in &accounts {
        let halves = halves(recording, account);
        if halves.iter().all(|[early, late]| early + late < 0.0) {
            fallen.push(halves);
        }
    }
    let is_replacement = |account: &usize| {
        let new = halves(recording, *account);
        matches(rise(account)) || fallen.iter().any(|&old| mirrors(new, old))
    };
    growing.into_iter().find(is_replacement).into_iter().collect()
}

/// How an account's bytes, and its blocks, have changed in each half of the run.
fn halves(recording: &Recording, account: usize) -> [[f64; 2]; 2] {
    [changes(recording, account, 0, bytes), changes(recording, account, 0, |level| level.blocks)]
}

/// Whether one account has gained the bytes and blocks that another has lost, in each half of the
/// run. The last few items of a random replacement are too little to show in its last third.
fn mirrors(new: [[f64; 2]; 2], old: [[f64; 2]; 2]) -> bool {
    new.into_iter().zip(old).all(|(rise, fall)| {
        let slack = -ROUGHLY_ALIKE * (fall[0] + fall[1]);
        (0..2).all(|half| (rise[half] + fall[half]).abs() < slack)
    })
}

/// A sawtooth may be lower at each of three readings too, but it rises between them.
fn only_falls(recording: &Recording, account: usize, since: u64) -> bool {
    let levels = Levels::of(recording, account).since(since);
    let levels: Vec<_> = levels.readings().map(|level| level.last as f64).collect();
    let moved: f64 = levels.windows(2).map(|pair| (pair[1] - pair[0]).abs()).sum();
    levels.first().zip(levels.last()).is_some_and(|(first, last)| moved <= 2.0 * (first - last))
}

fn bytes(level: Level) -> i64 {
    level.last
}

/// How an account has moved in each half of the time since an iteration.
fn changes(recording: &Recording, account: usize, since: u64, of: fn(Level) -> i64) -> [f64; 2] {
    let levels = Levels::of(recording, account);
    let level = |iteration| {
        let sample = samples_since(recording, iteration).first().or(recording.samples.last());
        sample.map_or(0.0, |sample| of(levels.at_or_empty(sample)) as f64)
    };
    let end = recording.sampled_iterations();
    let [first, middle, last] = [since, since.midpoint(end), end].map(level);
    [middle - first, last - middle]
}
