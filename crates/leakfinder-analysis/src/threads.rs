//! Gives the stacks of threads that pile up the line that keeps those threads.
//!
//! The C library maps stacks past any hook, so only a counter sees them. But the standard library
//! also makes a few small blocks for each thread, and those have a holder like any others.

use leakfinder_recording::{Holder, Memory, Recording};

use crate::keeper::{self, Basis, Confidence, Keeper};

pub(crate) fn locate_stacks(recording: &Recording, keepers: &mut [Keeper]) {
    let is_counter =
        |keeper: &Keeper, memory| keeper.memory == memory && keeper.main().step.is_none();
    let spawner = keepers.iter().find_map(|keeper| {
        Some((keeper.step, keeper.holder.clone().filter(|holder| holder.has_threads)?))
    });
    // Up to glibc 2.41, guard pages show how much of the counter's growth is stacks.
    let mut guarded = recording.samples.iter().filter_map(|sample| sample.gauges.as_ref()?.stacks);
    let shows_guards = guarded.next() < guarded.next_back();
    let has_stacks = keepers.iter().any(|keeper| {
        is_counter(keeper, Memory::Mapped) && (keeper.main().is_stacks || !shows_guards)
    });
    let Some((step, mut holder)) = spawner.filter(|_| has_stacks) else { return };
    if holder.path.is_empty() {
        // A thread that is still running holds its own blocks, so the `spawn` is all there is.
        holder.path.extend(holder.sites.first().map(|site| site.frame.clone()));
    }
    for keeper in keepers.iter_mut() {
        let is_stacks = is_counter(keeper, Memory::Mapped);
        // Each thread also has its table of thread-locals, which the loader takes from `malloc`.
        if is_stacks || is_counter(keeper, Memory::Native) {
            keeper.holder = Some(Holder { step, ..Holder::new(keeper.kind, holder.path.clone()) });
            (keeper.step, keeper.basis) = (step, Basis::ThreadStacks);
            keeper.confidence = Confidence::Medium;
            keeper.parts[0].0.is_stacks = is_stacks;
        }
    }
    keeper::number_problems(keepers.iter_mut().collect());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{frame, keeper_of, lasting, leaking_run, steady};
    use crate::growth::Growth;

    #[test]
    fn a_counter_of_mappings_gets_the_line_that_keeps_threads() {
        let line = |has_threads| {
            let counter =
                keeper_of(Growth { memory: Memory::Mapped, step: None, ..steady(1 << 21) });
            let holder = Some(Holder { has_threads, ..lasting(7, 100) });
            let mut keepers = [counter, Keeper { holder, ..keeper_of(steady(100)) }];
            locate_stacks(&leaking_run(100), &mut keepers);
            keepers[0].holder.take().map(|holder| holder.path)
        };
        assert_eq!([line(true), line(false)], [Some(vec![frame(7)]), None]);
    }
}
