//! Keeps a server's shutdown from clearing a leak.
//!
//! A server that stops closes its streams and drops its state. That ends any growth, but does not
//! show that the growth would have ended by itself.

use std::borrow::Cow;

use leakfinder_recording::{Recording, Sample};

use crate::levels::{Levels, ledger_accounts};

/// Only this much time before the last reading can be a shutdown. A server drops its state just
/// before its finder, and a second is enough to free gigabytes.
const MAX_SHUTDOWN_NANOS: u64 = 1_000_000_000;

/// Removes the last samples and ticks if they show streams that closed and left their memory behind.
///
/// That memory passes to another step in one jump, which would look like something built once.
pub(crate) fn leave_out_closing_streams(recording: &mut Cow<'_, Recording>) {
    if let Some(len) = len_before_streams_closed(recording, &recording.samples) {
        recording.to_mut().samples.truncate(len);
    }
    if let Some(len) = len_before_streams_closed(recording, &recording.ticks) {
        recording.to_mut().ticks.truncate(len);
    }
}

/// How many of `samples` come before open requests ended and left most of their memory behind.
fn len_before_streams_closed(recording: &Recording, samples: &[Sample]) -> Option<usize> {
    let is_open = |&index: &usize| recording.is_of_open_requests(index);
    let (open, other) = ledger_accounts(recording, |_| true).into_iter().partition(is_open);
    let (open, other) = (Levels::of_sum(recording, open), Levels::of_sum(recording, other));

    let latest = recording.latest_reading()?;
    let all_begun = requests_begun(latest)?;
    // No request begins in a shutdown.
    let is_before_shutdown = |sample: &Sample| {
        !is_in_last_second(sample, latest) || requests_begun(sample) != Some(all_begun)
    };
    let start = samples.iter().rposition(is_before_shutdown).unwrap_or(0);
    let highest = highest_from(samples, start, &open)?;
    let then = &samples[highest];
    let half = bytes(&open, then) / 2.0;
    let left_behind = bytes(&other, latest) - bytes(&other, then);
    (bytes(&open, latest) < half && left_behind > half).then_some(highest + 1)
}

/// A recording [by the clock](Recording::by_the_clock) up to the tick before memory was freed, if
/// that was at the very end of the run and no request can have done it.
pub(crate) fn before_state_was_dropped(by_the_clock: &Recording) -> Option<Recording> {
    let (ticks, ledger) = (&by_the_clock.samples, Levels::of_ledger(by_the_clock, |_| true));
    let last = ticks.last()?;
    let before = ticks.iter().rposition(|tick| !is_in_last_second(tick, last))?;
    let requests_ended = |tick: &Sample| tick.served.map(|served| served.requests);
    let highest = highest_from(ticks, before, &ledger)?;
    let is_dropped = requests_ended(&ticks[before]) == requests_ended(last)
        && bytes(&ledger, last) < bytes(&ledger, &ticks[highest]);
    is_dropped.then(|| Recording { samples: ticks[..=highest].to_vec(), ..by_the_clock.clone() })
}

fn is_in_last_second(sample: &Sample, latest: &Sample) -> bool {
    latest.nanos.saturating_sub(sample.nanos) <= MAX_SHUTDOWN_NANOS
}

/// The index of the first sample from `start` on at which `levels` is highest.
fn highest_from(samples: &[Sample], start: usize, levels: &Levels<'_>) -> Option<usize> {
    // Of equal items, `max_by_key` gives the last that it meets.
    let indices = (start..samples.len()).rev();
    indices.max_by_key(|&index| levels.at_or_empty(&samples[index]).last)
}

fn bytes(levels: &Levels<'_>, sample: &Sample) -> f64 {
    levels.at_or_empty(sample).last as f64
}

/// How many requests had begun by this sample, or `None` if it is not a server's.
fn requests_begun(sample: &Sample) -> Option<u64> {
    let ended = sample.served.map_or(sample.end(), |served| served.requests);
    Some(ended.saturating_add(sample.in_flight?.into()))
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{Account, Memory, Served, StepRole};

    use super::*;
    use crate::fixtures::{add_account, run_of};

    /// 100 requests, a tenth of a second apart, beside a stream that ends after `stream_ends`.
    /// The stream gains 1,000 bytes with each request, and leaves `left` behind.
    fn with_a_stream(stream_ends: u64, left: u64) -> Recording {
        let mut recording = run_of(100, |i| if i < stream_ends { 0 } else { left });
        recording.steps[1].role = StepRole::OpenRequest;
        let stream = |i| if i < stream_ends { 1000 * i } else { 0 };
        add_account(&mut recording, Account { memory: Memory::Heap, step: Some(1) }, stream);
        for sample in &mut recording.samples {
            sample.nanos /= 10;
            sample.in_flight = Some(u32::from(sample.first < stream_ends));
        }
        recording
    }

    /// The same readings as the ticks of a pause.
    fn in_a_pause(mut recording: Recording) -> Recording {
        recording.ticks = std::mem::take(&mut recording.samples);
        for tick in &mut recording.ticks {
            tick.served = Some(Served { requests: 0, idle_ticks: tick.end() });
            tick.in_flight = Some(0);
        }
        recording
    }

    /// How many samples and ticks remain.
    fn lengths(recording: &Recording) -> [usize; 2] {
        let mut recording = Cow::Borrowed(recording);
        leave_out_closing_streams(&mut recording);
        [recording.samples.len(), recording.ticks.len()]
    }

    #[test]
    fn the_end_of_a_stream_is_left_out_if_its_memory_stays() {
        assert_eq!(lengths(&with_a_stream(99, 50_000)), [99, 0]);
        assert_eq!(lengths(&with_a_stream(99, 48_000)), [100, 0]);
        assert_eq!(lengths(&in_a_pause(with_a_stream(95, 94_000))), [0, 95]);
    }

    #[test]
    fn the_end_of_a_stream_counts_if_a_later_tick_shows_its_memory_freed() {
        let mut recording = with_a_stream(99, 98_000);
        let served = Some(Served { requests: 100, idle_ticks: 1 });
        let nanos = recording.samples[99].nanos + 1;
        recording.ticks.push(Sample {
            count: 1,
            nanos,
            served,
            in_flight: Some(0),
            ..Sample::default()
        });
        assert_eq!(lengths(&recording), [100, 1]);
    }

    #[test]
    fn it_is_no_shutdown_if_requests_begin_afterwards_or_the_server_lives_on() {
        assert_eq!(lengths(&with_a_stream(95, 94_000)), [100, 0]);
        assert_eq!(lengths(&in_a_pause(with_a_stream(80, 79_000))), [0, 100]);
    }

    #[test]
    fn a_loop_has_no_shutdown() {
        let mut recording = with_a_stream(99, 98_000);
        recording.samples.iter_mut().for_each(|sample| sample.in_flight = None);
        assert_eq!(lengths(&recording), [100, 0]);
    }

    #[test]
    fn state_is_dropped_in_the_last_second_unless_a_request_ends_in_it() {
        let ticks_before = |freed_at: u64, request_ends_at: u64| {
            let mut ticks = run_of(100, |i| if i < freed_at { 1000 * i } else { 0 });
            for tick in &mut ticks.samples {
                tick.nanos /= 10;
                let requests = u64::from(tick.first >= request_ends_at);
                tick.served = Some(Served { requests, idle_ticks: tick.first });
            }
            before_state_was_dropped(&ticks).map(|before| before.samples.len())
        };
        assert_eq!([ticks_before(97, 0), ticks_before(97, 96)], [Some(97), None]);
        assert_eq!([ticks_before(80, 0), ticks_before(100, 0)], [None, None]);
    }
}
