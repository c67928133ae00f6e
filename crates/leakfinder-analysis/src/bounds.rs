//! Excuses growth within a bound: one that the user has declared for a step or a place in the source,
//! or one that a library is known to have.

use std::path::Path;

use leakfinder_recording::{DependencyCall, Location, Memory, Recording};

use crate::keeper::{Basis, Keeper};
use crate::remark::{BoundState, Remark};

/// cuBLAS remembers its choice of kernel for up to 8,192 shapes, at some 360 bytes each.
const CUBLAS_CACHE: u64 = 8192 * 512;

/// A declared bound of either sort.
struct Declared<'a> {
    /// The step's name or the place, as the user wrote it.
    name: &'a str,
    bytes: u64,
    is_step: bool,
}

fn declared(recording: &Recording) -> impl Iterator<Item = Declared<'_>> {
    let of_steps = recording.run.bounds.iter().map(|b| Declared {
        name: &b.step,
        bytes: b.bytes,
        is_step: true,
    });
    let of_places = recording.run.bounds_at.iter().map(|b| Declared {
        name: &b.place,
        bytes: b.bytes,
        is_step: false,
    });
    of_steps.chain(of_places)
}

impl Declared<'_> {
    fn applies_to(&self, recording: &Recording, keeper: &Keeper) -> bool {
        if self.is_step {
            return keeper.step.is_some_and(|step| recording.steps[step].name == self.name);
        }
        let Some(holder) = &keeper.holder else { return false };
        let users = holder.path.first().and_then(|frame| frame.at.clone());
        let inside = holder.inside.iter().filter_map(DependencyCall::source_location);
        users
            .into_iter()
            .chain(keeper.stored_at.clone())
            .chain(inside)
            .any(|at| is_at(self.name, &at))
    }
}

/// Whether `place` is the end of the location's path, in whole names, and has its line if it has any.
fn is_at(place: &str, at: &Location) -> bool {
    let with_line =
        place.rsplit_once(':').and_then(|(path, line)| Some((path, line.parse::<u32>().ok()?)));
    let (path, line) = with_line.unwrap_or((place, at.line));
    !path.is_empty() && line == at.line && Path::new(&at.file).ends_with(path)
}

/// Removes and returns the keepers that are within a bound, and says how each bound stands.
pub(crate) fn apply(
    recording: &Recording,
    keepers: &mut Vec<Keeper>,
) -> (Vec<Keeper>, Vec<Remark>) {
    let mut bounded: Vec<_> = keepers.extract_if(.., |keeper| is_cublas_cache(keeper)).collect();
    bounded.iter_mut().for_each(|keeper| keeper.basis = Basis::LibraryCache);
    let mut remarks = Vec::new();
    for bound in declared(recording) {
        let covered = keepers.iter().filter(|keeper| bound.applies_to(recording, keeper));
        let state = match covered.map(Keeper::total).reduce(u64::saturating_add) {
            Some(total) if total > bound.bytes => BoundState::Outgrown,
            Some(total) => {
                bounded
                    .extend(keepers.extract_if(.., |keeper| bound.applies_to(recording, keeper)));
                BoundState::Filling(total)
            }
            None if bound.is_step && recording.step_named(bound.name).is_none() => {
                BoundState::NoSuchStep
            }
            None => continue,
        };
        remarks.push(Remark::Bound { name: bound.name.to_owned(), bytes: bound.bytes, state });
    }
    (bounded, remarks)
}

/// A remark for each declared place that matches none of `leaks` and none of the `others` that the
/// report lists.
///
/// Such a place may be mistyped, or that of a cache which is full. So it is worth a mention only
/// beside leaks whose own places are known.
pub(crate) fn unmatched_places(
    recording: &Recording,
    leaks: &[Keeper],
    others: &[&Keeper],
) -> Vec<Remark> {
    let mut remarks = Vec::new();
    if leaks.is_empty() || leaks.iter().any(|leak| leak.holder.is_none()) {
        return remarks;
    }
    for bound in declared(recording).filter(|bound| !bound.is_step) {
        let mut keepers = leaks.iter().chain(others.iter().copied());
        if !keepers.any(|keeper| bound.applies_to(recording, keeper)) {
            let state = BoundState::GrowthIsElsewhere;
            remarks.push(Remark::Bound { name: bound.name.to_owned(), bytes: bound.bytes, state });
        }
    }
    remarks
}

/// True if a cuBLAS multiplication allocated the keeper's memory, and no more than cuBLAS's cache can hold.
fn is_cublas_cache(keeper: &Keeper) -> bool {
    let function = keeper.holder.as_ref().and_then(|holder| holder.c_function.as_deref());
    keeper.memory == Memory::Native
        && keeper.total() <= CUBLAS_CACHE
        && function.is_some_and(multiplies_in_cublas)
}

/// True if `function` is a cuBLAS multiplication, such as `cublasSgemm_v2` or `cublasLtMatmul`.
/// A program's own `cublas_gemm_wrapper` is not one.
fn multiplies_in_cublas(function: &str) -> bool {
    let rest = function.strip_prefix("cublas").filter(|rest| rest.starts_with(char::is_uppercase));
    rest.is_some_and(|rest| {
        ["gemm", "Gemm", "Matmul"].iter().any(|word| rest.contains(word))
            && !rest.contains("Create")
    })
}

pub(crate) fn covers(recording: &Recording, keeper: &Keeper) -> bool {
    declared(recording)
        .any(|bound| keeper.total() <= bound.bytes && bound.applies_to(recording, keeper))
}

#[cfg(test)]
mod tests {
    use leakfinder_recording::{Bound, BoundAt};

    use super::*;
    use crate::fixtures::{keeper_of, lasting, leaking_run, steady};

    #[test]
    fn only_the_multiplications_of_cublas_have_its_cache() {
        let names =
            ["cublasGemmStridedBatchedEx", "cublasLtMatmulDescCreate", "cublas_gemm_wrapper"];
        assert_eq!(names.map(multiplies_in_cublas), [true, false, false]);
    }

    #[test]
    fn a_place_is_the_end_of_a_path_with_or_without_a_line() {
        let at = Location {
            file: "tokenizers-0.23.2/src/models/bpe/model.rs".into(),
            line: 583,
            column: None,
        };
        for place in ["bpe/model.rs:583", "bpe/model.rs", "src/models/bpe/model.rs:583"] {
            assert!(is_at(place, &at), "{place}");
        }
        for place in ["bpe/model.rs:576", "pe/model.rs", "", ":583", "bpe"] {
            assert!(!is_at(place, &at), "{place}");
        }
    }

    #[test]
    fn a_bound_excuses_its_step_until_that_has_outgrown_it() {
        let under = |step: &str, bytes| {
            let (mut recording, mut keepers) = (leaking_run(100), vec![keeper_of(steady(100))]);
            recording.run.bounds.push(Bound { step: step.into(), bytes });
            let state = match apply(&recording, &mut keepers).1.pop() {
                Some(Remark::Bound { state, .. }) => Some(state),
                _ => None,
            };
            (keepers.len(), state)
        };
        assert_eq!(under("forward", 10_000), (0, Some(BoundState::Filling(10_000))));
        assert_eq!(under("forward", 9999), (1, Some(BoundState::Outgrown)));
        assert_eq!(under("log", 10_000), (1, None));
        assert_eq!(under("typo", 10_000), (1, Some(BoundState::NoSuchStep)));
    }

    #[test]
    fn a_place_that_matches_nothing_is_mentioned_only_beside_a_leak_at_another() {
        let at = |line| Keeper { holder: Some(lasting(line, 100)), ..keeper_of(steady(100)) };
        let file = &lasting(7, 100).path[0].at.clone().unwrap().file;
        let mut recording = leaking_run(100);
        recording.run.bounds_at.push(BoundAt { place: format!("{file}:7"), bytes: 1 });
        let is_mentioned = |leaks: &[Keeper], others: &[&Keeper]| {
            !unmatched_places(&recording, leaks, others).is_empty()
        };
        assert!(is_mentioned(&[at(8)], &[&at(9)]));
        assert!(!is_mentioned(&[at(8), at(7)], &[]));
        assert!(!is_mentioned(&[at(8)], &[&at(7)]));
        assert!(!is_mentioned(&[], &[&at(9)]));
        assert!(!is_mentioned(&[Keeper { holder: None, ..at(8) }], &[]));
    }
}
