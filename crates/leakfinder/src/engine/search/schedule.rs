//! Decides when to take a snapshot. Every block has a record, so nothing else has to be foreseen.
//!
//! In a server, the iterations here are [moments](leakfinder_recording::Recording::moments).

/// A build-up gets this many snapshots at most.
const MAX_TRIES: u32 = 3;
/// Growth that is not large is given this many iterations to show more, before it is looked at again.
const SHORTEST_WAIT: u64 = 8;

/// What a snapshot is taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Growth that began in this iteration.
    Growth { onset: u64 },
    /// Memory that has built up, and was on its way up in this iteration.
    BuildUp { account: usize, rising_at: u64 },
}

/// An account whose growth lasts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Growing {
    pub(super) account: usize,
    pub(super) onset: u64,
    /// True if this growth could fill memory within a few iterations.
    pub(super) is_large: bool,
}

/// A build-up whose holder is not known.
#[derive(Clone, Copy, Debug)]
pub(super) struct OpenBuildUp {
    pub(super) account: usize,
    pub(super) rising_at: u64,
    /// Whether most of it is live right now. One that is given back each epoch often is not.
    pub(super) is_in_place: bool,
    pub(super) tries: u32,
}

/// The latest snapshot that was taken for growth.
#[derive(Clone, Debug)]
pub(super) struct Latest {
    pub(super) iteration: u64,
    pub(super) accounts: Vec<usize>,
    /// True if the snapshot found a certain holder for every growing account.
    pub(super) is_sure: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Situation<'a> {
    /// How many iterations have ended.
    pub(super) now: u64,
    /// Whether the loop is ending. What holds its memory may not outlive it.
    pub(super) is_last_chance: bool,
    /// The first sets the snapshot's baseline: growth by the clock if there is any, or the fastest.
    pub(super) growing: &'a [Growing],
    pub(super) build_up: Option<OpenBuildUp>,
    pub(super) latest: Option<&'a Latest>,
}

/// The next snapshot, if any is wanted: after how many iterations, and what for.
pub(super) fn next_snapshot(situation: Situation<'_>) -> Option<(u64, Purpose)> {
    let Situation { now, is_last_chance, growing, build_up, latest } = situation;
    let for_growth = growing.first().map(|leading| {
        let due = latest.map_or(now, |latest| {
            let is_new =
                |g: &Growing| !latest.accounts.contains(&g.account) || g.onset > latest.iteration;
            let lasted = latest.iteration.saturating_sub(leading.onset);
            // The wait is in proportion to the growth's age, so that a cache beside the leak has
            // time to reach its limit.
            let wait = match (growing.iter().any(is_new), latest.is_sure, is_last_chance) {
                // New growth has no answer yet.
                (true, _, true) => 0,
                (true, _, false) => lasted / 32,
                // The report has the latest snapshot's counts and shapes.
                (false, _, true) => lasted / 32,
                // An unsure answer may get better.
                (false, false, false) => lasted / 2,
                // A sure one is only checked.
                (false, true, false) => 2 * lasted,
            };
            let is_urgent = is_last_chance || growing.iter().any(|growth| growth.is_large);
            latest.iteration + wait.max(if is_urgent { 1 } else { SHORTEST_WAIT })
        });
        (due, Purpose::Growth { onset: leading.onset })
    });
    if for_growth.is_some_and(|(due, _)| due <= now) {
        return for_growth;
    }
    match build_up.filter(|build_up| build_up.tries < MAX_TRIES) {
        Some(OpenBuildUp { account, rising_at, is_in_place, .. }) => {
            Some((if is_in_place { now } else { now + 1 }, Purpose::BuildUp { account, rising_at }))
        }
        None => for_growth,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEAK: Growing = Growing { account: 3, onset: 0, is_large: false };
    const CYCLE: OpenBuildUp =
        OpenBuildUp { account: 5, rising_at: 40, is_in_place: false, tries: 0 };

    /// When the next snapshot is due, after one at `iteration` for the account of [`LEAK`].
    fn due(growing: &[Growing], iteration: u64, is_sure: bool, is_last_chance: bool) -> u64 {
        let latest = Latest { iteration, accounts: vec![LEAK.account], is_sure };
        let now = iteration;
        let situation =
            Situation { now, is_last_chance, growing, build_up: None, latest: Some(&latest) };
        next_snapshot(situation).unwrap().0
    }

    #[test]
    fn a_clean_loop_gets_none() {
        let situation = Situation { now: 500, is_last_chance: true, ..Situation::default() };
        assert_eq!(next_snapshot(situation), None);
    }

    #[test]
    fn the_first_growth_gets_one_at_once() {
        let growing = [Growing { onset: 70, ..LEAK }];
        let situation = Situation { now: 100, growing: &growing, ..Situation::default() };
        assert_eq!(next_snapshot(situation), Some((100, Purpose::Growth { onset: 70 })));
    }

    #[test]
    fn a_sure_answer_is_checked_ever_more_seldom_and_an_unsure_one_sooner() {
        assert_eq!([100, 1000].map(|at| due(&[LEAK], at, true, false)), [300, 3000]);
        assert_eq!([100, 1000].map(|at| due(&[LEAK], at, false, false)), [150, 1500]);
    }

    #[test]
    fn the_end_of_a_loop_gets_one_unless_there_has_just_been_one() {
        assert_eq!([true, false].map(|is_sure| due(&[LEAK], 1000, is_sure, true)), [1031, 1031]);
    }

    #[test]
    fn new_growth_waits_little_and_large_growth_not_at_all() {
        let other = Growing { account: 4, ..LEAK };
        assert_eq!(due(&[LEAK, other], 100, true, false), 108);
        assert_eq!(due(&[LEAK, Growing { is_large: true, ..other }], 4, true, false), 5);
        assert_eq!(due(&[Growing { onset: 900, ..LEAK }], 100, true, false), 108);
    }

    #[test]
    fn a_cycle_is_waited_for_until_it_is_in_place_and_gets_few_snapshots() {
        let next = |build_up| {
            next_snapshot(Situation { now: 90, build_up: Some(build_up), ..Situation::default() })
        };
        let purpose = Purpose::BuildUp { account: 5, rising_at: 40 };
        assert_eq!(next(CYCLE), Some((91, purpose)));
        assert_eq!(next(OpenBuildUp { is_in_place: true, ..CYCLE }), Some((90, purpose)));
        assert_eq!(next(OpenBuildUp { is_in_place: true, tries: MAX_TRIES, ..CYCLE }), None);
    }
}
