//! The level of one memory through one iteration, in a bounded number of points.

const MAX_POINTS: usize = 512;
const MAX_STEP_ENDS: usize = 64;

/// Its clock counts the births and deaths of followed blocks, which makes a run repeatable.
#[derive(Clone, Debug, Default)]
pub struct Course {
    /// Times and levels. Each is the highest of its stretch.
    pub points: Vec<(u64, i64)>,
    /// Times, and the steps that ended then.
    pub step_ends: Vec<(u64, usize)>,
    now: u64,
    /// A stretch is two to this power long.
    coarseness: u32,
}

impl Course {
    pub(super) fn add(&mut self, level: i64) {
        self.now += 1;
        if self.points.len() == MAX_POINTS {
            self.coarseness += 1;
            self.points.dedup_by(|later, earlier| absorb(earlier, *later, self.coarseness));
        }
        let point = (self.now, level);
        let is_absorbed =
            self.points.last_mut().is_some_and(|last| absorb(last, point, self.coarseness));
        if !is_absorbed && self.points.try_reserve(1).is_ok() {
            self.points.push(point);
        }
    }

    pub(super) fn end_step(&mut self, step: usize) {
        if self.step_ends.len() < MAX_STEP_ENDS && self.step_ends.try_reserve(1).is_ok() {
            self.step_ends.push((self.now, step));
        }
    }

    pub(super) fn clear(&mut self) {
        self.points.clear();
        self.step_ends.clear();
        (self.now, self.coarseness) = (0, 0);
    }
}

/// Makes `earlier` the higher of two points, if they are in one stretch.
fn absorb(earlier: &mut (u64, i64), later: (u64, i64), coarseness: u32) -> bool {
    let is_near = earlier.0 >> coarseness == later.0 >> coarseness;
    if is_near && later.1 > earlier.1 {
        *earlier = later;
    }
    is_near
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_course_keeps_its_highest_point() {
        let mut course = Course::default();
        (1..100_000).for_each(|time| course.add(if time == 31_337 { 900 } else { time % 100 }));
        assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&course.points.len()));
        assert!(course.points.is_sorted() && course.points.contains(&(31_337, 900)));
    }
}
