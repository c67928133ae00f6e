//! Excuses what a runtime keeps for requests in flight, while there are ever more of them.
//!
//! A connection's task and buffers are made outside its request, so they count for a thread. Their
//! holder is known by gaining blocks only about as often as the number of open requests rises.

use leakfinder_recording::{Holder, Recording};

use crate::attribution::{since_onset, span};
use crate::follows::goes_on_without_new_requests;
use crate::growth::is_outside_steps;
use crate::keeper::Keeper;
use crate::remark::Doubt;
use crate::requests;
use crate::trend::Trend;

/// Setting up one connection may be spread over this many iterations.
const INTAKES_PER_REQUEST: f64 = 2.0;

#[derive(Default)]
pub(crate) struct Crowding {
    /// The keepers that are not blamed.
    pub(crate) excused: Vec<Keeper>,
    /// Set if one of those has no measured holder, and so may be a leak after all.
    pub(crate) doubt: Option<Doubt>,
}

/// Removes the keepers whose growth the requests in flight explain, or may explain.
pub(crate) fn excuse(recording: &Recording, keepers: &mut Vec<Keeper>) -> Crowding {
    let account = |keeper: &Keeper| recording.accounts[keeper.main().account];
    let is_outside = |keeper: &Keeper| is_outside_steps(recording, account(keeper));
    if !keepers.iter().any(is_outside) {
        return Crowding::default();
    }
    let Some(in_flight) = requests::crowding(recording) else { return Crowding::default() };
    let is_excused = |keeper: &Keeper| match &keeper.holder {
        _ if grows_in_pauses(recording, keeper) => false,
        Some(holder) => keeps_pace_with(recording, holder, &in_flight),
        // Without a holder it may be either. Fast growth becomes a doubt, and slow growth stays minor.
        None => keeper.rate() >= recording.run.tolerance as f64,
    };
    let excused: Vec<_> = keepers.extract_if(.., |k| is_outside(k) && is_excused(k)).collect();
    let unmeasured = excused.iter().find(|keeper| keeper.holder.is_none());
    let doubt = unmeasured.map(|k| Doubt::Crowding { account: account(k), rate: k.rate() });
    Crowding { excused, doubt }
}

/// A timer may happen to fire about as often as requests stay open, but it goes on when none does.
fn grows_in_pauses(recording: &Recording, keeper: &Keeper) -> bool {
    let growth = keeper.main();
    recording.is_by_the_clock()
        && goes_on_without_new_requests(&recording.samples, growth.account, &growth.trend)
}

fn keeps_pace_with(recording: &Recording, holder: &Holder, in_flight: &Trend) -> bool {
    let snapshot = recording.snapshots.iter().rfind(|snapshot| snapshot.holders.contains(holder));
    let Some((snapshot, intakes)) = snapshot.zip(holder.intakes) else { return false };
    let rising = since_onset(in_flight, &span(recording, snapshot));
    let iterations = rising.end - rising.start;
    intakes as f64 <= INTAKES_PER_REQUEST * in_flight.rate * iterations as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{add_snapshot, keeper_of, lasting, leaking_run, steady};

    #[test]
    fn a_threads_holder_is_excused_if_it_gains_only_as_requests_pile_up() {
        let is_excused = |step, intakes| {
            let holder = Holder { intakes: Some(intakes), ..lasting(1, 2000) };
            let mut recording = leaking_run(2000);
            recording.accounts[0].step = Some(step);
            for sample in &mut recording.samples {
                sample.in_flight = Some(sample.first as u32 / 4);
            }
            add_snapshot(&mut recording, std::slice::from_ref(&holder));
            let mut keepers = vec![Keeper { holder: Some(holder), ..keeper_of(steady(2000)) }];
            excuse(&recording, &mut keepers).excused.len() == 1
        };
        assert!(is_excused(2, 15));
        assert!(!is_excused(2, 60) && !is_excused(0, 15));
    }
}
