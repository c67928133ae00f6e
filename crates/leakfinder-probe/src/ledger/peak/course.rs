//! The level of one memory through one iteration, in a bounded number of points.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, AtomicUsize};

const MAX_POINTS: usize = 512;
const MAX_STEP_ENDS: usize = 64;

/// Its time counts the changes of the level, which makes a run repeatable.
#[derive(Clone, Debug, Default)]
pub struct Course {
    /// Times and levels. Each level is the highest of the stretch that begins then.
    pub points: Vec<(u64, i64)>,
    /// Times, and the steps that ended then.
    pub step_ends: Vec<(u64, usize)>,
}

impl Course {
    pub(super) const EMPTY: Self = Self { points: Vec::new(), step_ends: Vec::new() };
}

/// Records a course without a lock. Threads that race may lose a point, which only a chart shows.
pub(super) struct Recorder {
    now: AtomicU64,
    /// A point stands for a stretch of two to this power.
    coarseness: AtomicU32,
    steps_ended: AtomicUsize,
    points: [AtomicI64; MAX_POINTS],
    step_ends: [(AtomicU64, AtomicUsize); MAX_STEP_ENDS],
}

impl Recorder {
    pub(super) const fn new() -> Self {
        Self {
            now: AtomicU64::new(0),
            coarseness: AtomicU32::new(0),
            steps_ended: AtomicUsize::new(0),
            points: [const { AtomicI64::new(0) }; MAX_POINTS],
            step_ends: [const { (AtomicU64::new(0), AtomicUsize::new(0)) }; MAX_STEP_ENDS],
        }
    }

    #[inline]
    pub(super) fn restart(&self, level: i64) {
        self.now.store(0, Relaxed);
        self.coarseness.store(0, Relaxed);
        self.steps_ended.store(0, Relaxed);
        self.add(level);
    }

    #[inline]
    pub(super) fn add(&self, level: i64) {
        let (now, mut coarseness) = (self.now.load(Relaxed), self.coarseness.load(Relaxed));
        self.now.store(now + 1, Relaxed);
        if now >> coarseness >= MAX_POINTS as u64 {
            coarseness += 1;
            self.merge_pairs(coarseness);
        }
        let point = &self.points[(now >> coarseness) as usize % MAX_POINTS];
        let begins_a_stretch = now.trailing_zeros() >= coarseness;
        point.store(if begins_a_stretch { level } else { point.load(Relaxed).max(level) }, Relaxed);
    }

    #[cold]
    fn merge_pairs(&self, coarseness: u32) {
        self.coarseness.store(coarseness, Relaxed);
        for (point, [first, second]) in self.points.iter().zip(self.points.as_chunks().0) {
            point.store(first.load(Relaxed).max(second.load(Relaxed)), Relaxed);
        }
    }

    #[inline]
    pub(super) fn end_step(&self, step: usize, level: i64) {
        let ended = self.steps_ended.load(Relaxed);
        if let Some((time, number)) = self.step_ends.get(ended) {
            time.store(self.now.load(Relaxed), Relaxed);
            number.store(step, Relaxed);
            self.steps_ended.store(ended + 1, Relaxed);
        }
        self.add(level);
    }

    pub(super) fn copy_to(&self, course: &mut Course) {
        let stretch = 1 << self.coarseness.load(Relaxed);
        let times = (0..self.now.load(Relaxed)).step_by(stretch);
        course.points.clear();
        course.points.extend(times.zip(&self.points).map(|(at, level)| (at, level.load(Relaxed))));
        let step_ends = self.step_ends.iter().take(self.steps_ended.load(Relaxed));
        course.step_ends.clear();
        course.step_ends.extend(step_ends.map(|end| (end.0.load(Relaxed), end.1.load(Relaxed))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_course_keeps_its_highest_point() {
        let (recorder, mut course) = (Recorder::new(), Course::default());
        for time in 0..100_000 {
            recorder.add(if time == 31_337 { 900 } else { time % 100 });
        }
        recorder.copy_to(&mut course);
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&course.points.len()));
        let highest: Vec<_> = course.points.iter().filter(|point| point.1 > 99).collect();
        assert_eq!(highest, [&(31_337 / 256 * 256, 900)]);
    }
}
