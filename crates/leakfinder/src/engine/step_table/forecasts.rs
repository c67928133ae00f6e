//! Learns which step follows which. A step is named only when it ends, so a running one is forecast.

use leakfinder_probe::Forecast;
use leakfinder_recording::StepId;

/// The step that follows each step, in a loop or in one route's requests.
///
/// Where a method takes `previous`, `None` stands for the start of an iteration.
#[derive(Default)]
pub(crate) struct Forecasts(Vec<Option<Forecast>>);

#[inline]
fn index(previous: Option<StepId>) -> usize {
    previous.map_or(0, |previous| previous + 1)
}

impl Forecasts {
    /// The first step that was seen to follow `previous`.
    #[inline]
    pub(crate) fn after(&self, previous: Option<StepId>) -> Option<Forecast> {
        self.0.get(index(previous)).copied().flatten()
    }

    /// Records that `step` followed `previous`.
    #[cold]
    pub(crate) fn learn(&mut self, previous: Option<StepId>, step: StepId) {
        match self.0.get_mut(index(previous)) {
            Some(Some(forecast)) => forecast.certain &= forecast.step == step,
            _ => self.set(previous, step),
        }
    }

    /// Makes `step` the only step that has followed `previous`.
    pub(crate) fn set(&mut self, previous: Option<StepId>, step: StepId) {
        let index = index(previous);
        if index >= self.0.len() {
            self.0.resize(index + 1, None);
        }
        self.0[index] = Some(Forecast { step, certain: true });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_follower_stays_and_a_second_makes_it_uncertain() {
        let mut forecasts = Forecasts::default();
        forecasts.learn(None, 3);
        forecasts.learn(Some(3), 4);
        forecasts.learn(Some(3), 5);
        assert!(matches!(forecasts.after(None), Some(Forecast { step: 3, certain: true })));
        assert!(matches!(forecasts.after(Some(3)), Some(Forecast { step: 4, certain: false })));
        assert!(forecasts.after(Some(4)).is_none());
    }
}
