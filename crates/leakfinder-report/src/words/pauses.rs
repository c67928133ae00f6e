//! Adds what a server's readings by the clock show to its findings.

use leakfinder_analysis::ByTheClock;
use leakfinder_recording::{Recording, TICK};

use super::{leak, notes};
use crate::findings::{Findings, Leak};

pub(super) fn add(findings: &mut Findings, recording: &Recording, by_the_clock: &ByTheClock) {
    let ticks = &by_the_clock.recording;
    let known = findings.leaks.iter().chain(&findings.minor);
    let known = known.chain(findings.held.iter().map(|held| &held.growth));
    let first_problem = known.map(|leak| leak.problem + 1).max().unwrap_or(0);
    let among_requests = |leak: &mut Leak| {
        leak.onset = recording.iterations_at(recording.moment_of_tick(leak.onset));
        leak.problem += first_problem;
    };

    if findings.leaks.is_empty() && !by_the_clock.leaks.is_empty() {
        // The curves are by request, and would show none of this growth.
        findings.curves.clear();
    }
    for (keepers, list) in
        [(&by_the_clock.leaks, &mut findings.leaks), (&by_the_clock.minor, &mut findings.minor)]
    {
        for keeper in keepers {
            let mut leak = leak(ticks, keeper);
            among_requests(&mut leak);
            // Rates per request and per tick can only be compared per second.
            let is_slower = |other: &Leak| other.bytes_per_second < leak.bytes_per_second;
            list.insert(list.iter().position(is_slower).unwrap_or(list.len()), leak);
        }
    }
    for (keeper, pattern) in &by_the_clock.held {
        let mut held = leak::held(ticks, keeper, *pattern);
        among_requests(&mut held.growth);
        let position = findings.held.partition_point(|other| other.total_bytes >= held.total_bytes);
        findings.held.insert(position, held);
    }
    if let Some(doubt) = &by_the_clock.doubt {
        let (tick, doubt) = (TICK.as_millis(), notes::doubt(ticks, doubt));
        findings.reason =
            Some(format!("Without traffic, where an iteration is {tick} ms: {doubt}"));
    }
}
