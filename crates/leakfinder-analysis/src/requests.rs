//! Which of a server's requests leak, and whether ever more of them are in flight.

use leakfinder_recording::{Arrange, Level, Memory, Outcome, Recording, Requests, StepId};

use crate::trend::{self, Course, Series, Trend};

/// Some requests are the only ones that leak if they leave this share of the bytes, and are no more
/// than this share of all.
const NEARLY_ALL: f64 = 0.9;
/// The table also has what bounded holders keep. It is believed within this factor of the leak.
const AGREEMENT: f64 = 2.0;

/// Which requests cause some growth.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Routes {
    /// The bytes per request of each route that has a part in it, fastest first.
    pub rates: Vec<(String, f64)>,
    /// The one route that leaks, among several.
    pub only_route: Option<String>,
    /// The one way of ending that leaks, among several.
    pub only_outcome: Option<Outcome>,
}

/// Divides growth by `rate`, born in these steps, among the sorts of request.
pub(crate) fn routes(
    recording: &Recording,
    memory: Memory,
    born_in: &[StepId],
    rate: f64,
) -> Routes {
    let kept = |sort: &Requests| {
        let kept = sort.kept.iter().filter(|kept| kept.1 == memory && born_in.contains(&kept.0));
        kept.map(|kept| kept.2 as f64).sum::<f64>().max(0.0)
    };
    let table = &recording.evidence.requests;
    let sums = |wanted: &dyn Fn(&Requests) -> bool| {
        let sorts = table.iter().filter(|sort| wanted(sort));
        sorts.fold((0.0, 0.0), |(bytes, count), sort| {
            (bytes + kept(sort), count + sort.count as f64)
        })
    };
    let (bytes, count) = sums(&|_| true);
    if !(rate / AGREEMENT..rate * AGREEMENT).contains(&(bytes / count)) {
        return Routes::default();
    }
    let is_the_only =
        |part: (f64, f64), of: f64| part.0 >= NEARLY_ALL * bytes && part.1 <= NEARLY_ALL * of;
    let mut routes: Vec<_> = table.iter().filter_map(|sort| sort.route.as_ref()).collect();
    routes.arrange_by(Ord::cmp);
    routes.dedup();
    let with_sums = |route| (route, sums(&|sort| sort.route.as_ref() == Some(route)));
    let by_route: Vec<_> = routes.into_iter().map(with_sums).collect();
    let only_route = by_route.iter().find(|route| is_the_only(route.1, count));
    let among = |sort: &Requests| only_route.is_none_or(|only| sort.route.as_ref() == Some(only.0));
    let only_outcome =
        [Outcome::Cancelled, Outcome::Failed, Outcome::Completed].into_iter().find(|&outcome| {
            is_the_only(sums(&|sort| among(sort) && sort.outcome == outcome), sums(&among).1)
        });
    let rates = by_route
        .iter()
        .filter(|(_, part)| part.0 >= (1.0 - NEARLY_ALL) * bytes / by_route.len() as f64);
    let mut rates: Vec<_> = rates
        .map(|&(route, part)| (route.clone(), rate * count * part.0 / bytes / part.1))
        .collect();
    rates.arrange_by(|a, b| b.1.total_cmp(&a.1));
    Routes { rates, only_route: only_route.map(|only| only.0.clone()), only_outcome }
}

/// How the count of requests in flight rises, if it does so near the end of the run.
pub(crate) fn crowding(recording: &Recording) -> Option<Trend> {
    let level = |requests: u32| Level::new(requests.into(), 0);
    let readings = recording
        .samples
        .iter()
        .filter_map(|sample| Some((sample.first, level(sample.in_flight?))));
    let readings: Vec<_> = readings.collect();
    match (!readings.is_empty()).then(|| trend::course(&Series::of_readings(&readings)))? {
        Course::Rising(trend) | Course::Stopped(trend, _) => Some(trend),
        // A busy server's count swings by more than it rises, which hides a trend.
        _ => {
            let counts = Vec::from_iter(readings.iter().map(|&(at, level)| (at, level.last)));
            let [first, .., last] = trend::rising_lows(&counts)?;
            let three_quarters = (counts.last()?.0 * 3 / 4).max(1);
            Some(Trend::steady(
                (last - first) as f64 / three_quarters as f64,
                0,
                (last - first) as u64,
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The routes of growth by `rate`. Each sort is 100 requests, with its route, its end and the bytes that it left.
    fn of(sorts: &[(&str, Outcome, i64)], rate: f64) -> Routes {
        let mut recording = Recording::default();
        for &(route, outcome, bytes) in sorts {
            let kept = vec![(0, Memory::Heap, bytes)];
            recording.evidence.requests.push(Requests {
                route: Some(route.into()),
                outcome,
                count: 100,
                kept,
            });
        }
        routes(&recording, Memory::Heap, &[0], rate)
    }

    #[test]
    fn the_one_route_and_the_one_ending_that_leak_are_named() {
        let sorts = [
            ("/a", Outcome::Completed, 0),
            ("/a", Outcome::Cancelled, 30_000),
            ("/b", Outcome::Completed, 0),
        ];
        let only = Routes {
            rates: vec![("/a".into(), 150.0)],
            only_route: Some("/a".into()),
            only_outcome: Some(Outcome::Cancelled),
        };
        assert_eq!(of(&sorts, 100.0), only);
        assert_eq!(of(&sorts, 10.0), Routes::default(), "the table has more than the leak");
    }

    #[test]
    fn routes_that_share_a_leak_each_get_their_rate() {
        let routes =
            of(&[("/a", Outcome::Completed, 5000), ("/b", Outcome::Completed, 15_000)], 100.0);
        assert_eq!(
            routes,
            Routes { rates: vec![("/b".into(), 150.0), ("/a".into(), 50.0)], ..Routes::default() }
        );
    }
}
