//! Reads a server's ledger by the clock.

use std::time::Duration;

use leakfinder_probe::Reading;
use leakfinder_recording::{Account, Level, Memory, Sample, TICK};

use super::{Meter, sampler};

/// One reading by the clock.
pub(crate) struct Tick {
    pub(crate) sample: Sample,
    /// True if no request has ended since the reading before.
    pub(crate) is_idle: bool,
    /// True if live memory has risen sharply since then.
    pub(crate) is_sharp: bool,
}

impl Meter {
    /// The time by which blocks are dated: the iterations, and the ticks in which none has ended.
    pub(crate) fn moments(&self) -> u64 {
        self.iterations + self.ticks.served.idle_ticks
    }

    pub(crate) fn until_next_tick(&self) -> Duration {
        TICK - Duration::from_nanos((self.sampler.elapsed().as_nanos() % TICK.as_nanos()) as u64)
    }

    pub(crate) fn is_tick_due(&self) -> bool {
        ticks_in(self.sampler.elapsed()) > self.ticks.sampled
    }

    /// Reads the ledger if a tick has passed. Ticks that were missed get no reading of their own.
    pub(crate) fn tick_if_due(&mut self) -> Option<Tick> {
        let elapsed = self.sampler.elapsed();
        let passed = ticks_in(elapsed);
        // Without the allocator, the finder's own samples would pass for the program's growth.
        if passed == self.ticks.sampled || !self.coverage.ledger {
            return None;
        }
        let read = self.traffic()?.tick()?;
        self.fetch_requests();
        self.ticks.served = read.served;
        let first = std::mem::replace(&mut self.ticks.sampled, passed);
        let mut sample = Sample {
            first,
            count: passed - first,
            nanos: elapsed.as_nanos() as u64,
            in_flight: Some(read.in_flight),
            served: Some(read.served),
            ..Sample::default()
        };
        for (origin, memory, reading) in read.readings {
            let Some(step) = self.steps.of(origin) else { continue };
            let account = Account { memory, step: Some(step) };
            match reading {
                Reading::Live(amount) => self.sampler.add_to(&mut sample, account, amount),
                // Age classes are recorded as changes, so the next request's sample must have these.
                Reading::Aged { .. } => {
                    self.sampler.note(sampler::Reading::Ledger(account, reading))
                }
            }
        }
        for (origin, bytes) in read.spare {
            if let step @ Some(_) = self.steps.of(origin) {
                let account = self.sampler.index_of(Account { memory: Memory::Heap, step });
                self.ticks.spare.add(account, bytes);
            }
        }
        sample.spare = self.ticks.spare.take();
        self.sampler.add_empty_accounts(&mut sample);

        let level = sample.levels.iter().flatten().map(|level: &Level| level.last).sum();
        let rise = level - std::mem::replace(&mut self.ticks.level, level);
        if read.is_idle && rise > 0 {
            sample.rooms = self.rooms.read(None, self.devices.table());
        }
        Some(Tick { sample, is_idle: read.is_idle, is_sharp: rise >= self.rooms.sharp_rise() })
    }
}

fn ticks_in(time: Duration) -> u64 {
    (time.as_nanos() / TICK.as_nanos()) as u64
}
