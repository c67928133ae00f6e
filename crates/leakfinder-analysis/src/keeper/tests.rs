//! What a keeper's step, basis and confidence rest on.

use leakfinder_recording::{Account, DType, Flow, Gain, Holding, Stores, Tensors, Visit};

use super::*;
use crate::fixtures::*;

fn blamed_in(mut recording: Recording, growth: Growth, holder: Holder) -> Keeper {
    add_snapshot(&mut recording, &[holder]);
    keepers(&recording, &[growth]).remove(0)
}

/// The keeper of 100 bytes per iteration, whose holder is a plain collection until `change` has run.
fn blamed(change: impl FnOnce(&mut Holder)) -> Keeper {
    let mut holder = lasting(1, 100);
    change(&mut holder);
    blamed_in(leaking_run(100), steady(100), holder)
}

#[test]
fn a_confidence_is_spelt_as_in_the_json() {
    let spelt = [Confidence::Low, Confidence::Medium, Confidence::High].map(|c| c.to_string());
    assert_eq!(spelt, ["low", "medium", "high"]);
}

#[test]
fn the_basis_follows_from_the_holder() {
    let basis = |kind, joined| blamed(|holder| (holder.kind, holder.joined) = (kind, joined)).basis;
    assert_eq!(basis(Kind::GrowingBuffer, 0), Basis::OneBuffer);
    assert_eq!(basis(Kind::Unreachable, 8), Basis::NoPointer(8));
    assert_eq!(basis(Kind::Native, 8), Basis::NeverReleased(8));
    assert_eq!(basis(Kind::Unknown, 8), Basis::NoHolderFound);
    let joins = Basis::Joins { joined: 8, is_contested: false };
    assert_eq!(basis(Kind::GraphChain, 8), joins);
    assert_eq!(
        blamed(|holder| (holder.kind, holder.path) = (Kind::Unknown, Vec::new())).basis,
        joins
    );
}

#[test]
fn any_one_weakness_lowers_the_confidence() {
    assert_eq!(blamed(|holder| holder.joined = 5).confidence, Confidence::High);
    assert_eq!(blamed(|holder| holder.joined = 0).confidence, Confidence::High);
    let weaknesses: [fn(&mut Holder); 4] = [
        |holder| holder.joined = 4,
        |holder| holder.is_contested = true,
        |holder| holder.holds[0].gain = Gain::Uneven,
        |holder| holder.slots = Some(Slots { capacity: 1000, filled: 100, gained: 60 }),
    ];
    assert_eq!(weaknesses.map(|weaken| blamed(weaken).confidence), [Confidence::Medium; 4]);
    assert_eq!(blamed(|holder| holder.kind = Kind::Unknown).confidence, Confidence::Low);
}

#[test]
fn large_growth_may_be_accumulation_while_it_is_recent() {
    let confidence = |is_large, is_surge, onset| {
        let growth =
            Growth { is_large, is_surge, trend: Trend::steady(100.0, onset, 0), ..steady(0) };
        blamed_in(leaking_run(100), growth, lasting(1, 60)).confidence
    };
    assert_eq!([confidence(true, false, 68), confidence(false, true, 60)], [Confidence::Medium; 2]);
    assert_eq!([confidence(true, false, 67), confidence(false, false, 68)], [Confidence::High; 2]);
}

#[test]
fn only_a_map_that_gains_ever_fewer_entries_fills_like_a_cache() {
    let is_a_cache = |level: fn(u64) -> u64, container, kind| {
        let holder = Holder { container, kind, has_slowed: true, ..lasting(1, 100) };
        let keeper = blamed_in(run_of(100, level), steady(100), holder);
        assert_eq!(keeper.fills_like_a_cache, keeper.confidence == Confidence::Medium);
        keeper.fills_like_a_cache
    };
    let slowing = |i| 2000 * i - 8 * i * i;
    assert!(is_a_cache(slowing, Some(Container::Map), Kind::GrowingCollection));
    assert!(!is_a_cache(|i| 1000 * i, Some(Container::Map), Kind::GrowingCollection));
    let beside_what_slows = Holder { container: Some(Container::Map), ..lasting(1, 100) };
    assert!(!blamed_in(run_of(100, slowing), steady(100), beside_what_slows).fills_like_a_cache);
    assert!(!is_a_cache(slowing, None, Kind::GrowingCollection));
    assert!(!is_a_cache(slowing, Some(Container::Map), Kind::RetainedGraph));
}

#[test]
fn the_step_is_the_one_that_stores_or_else_the_one_that_made_the_holder() {
    assert_eq!(blamed(|holder| holder.step = Some(1)).step, Some(1));
    assert_eq!(blamed(|holder| holder.step = Some(2)).step, Some(2));
    assert_eq!(blamed(|holder| (holder.step, holder.reserved) = (Some(1), true)).step, Some(1));

    let mut recording = leaking_run(100);
    recording.evidence.stores.push(Stores {
        holder: vec![frame(1)],
        inside: None,
        steps: vec![1],
        between: None,
    });
    let keeper = blamed_in(recording.clone(), steady(100), lasting(1, 100));
    assert_eq!((keeper.step, keeper.previous_step(&recording)), (Some(1), Some(0)));
    let in_thread = Keeper { step: Some(2), ..keeper };
    assert_eq!(in_thread.previous_step(&recording), None);
}

#[test]
fn a_reserved_collection_tells_what_it_will_hold_when_full() {
    let slots = Some(Slots { capacity: 1000, filled: 100, gained: 30 });
    assert_eq!(blamed(|holder| holder.slots = slots).bytes_when_full(), Some(200_000));
    assert_eq!(
        blamed(|holder| (holder.slots, holder.kind) = (slots, Kind::RetainedGraph))
            .bytes_when_full(),
        None
    );
}

#[test]
fn one_holder_is_one_keeper_for_each_memory_and_one_problem_for_all() {
    let mut recording = leaking_run(100);
    let (mut both, mut growing) = (lasting(1, 100), vec![steady(100)]);
    for (account, memory, step, rate) in [(1, Memory::Heap, 1, 300), (2, Memory::Cuda(0), 0, 50)] {
        add_account(&mut recording, Account { memory, step: Some(step) }, |i| rate * i);
        growing.push(Growth { account, memory, step: Some(step), ..steady(rate) });
        both.holds.push(Holding { memory, step, gained: 60 * rate, gain: Gain::Lasting });
    }
    add_snapshot(&mut recording, &[both]);
    let [heap, device] = &keepers(&recording, &growing)[..] else { panic!("not two keepers") };
    assert_eq!((heap.rate(), heap.total(), &heap.born_in[..]), (400.0, 40_000, &[1, 0][..]));
    assert_eq!((device.rate(), device.problem), (50.0, heap.problem));
}

#[test]
fn a_keepers_main_part_is_the_one_of_which_it_has_most_bytes() {
    let mut keeper = Keeper::unknown(Memory::Heap, vec![(steady(1000), 0.1)]);
    keeper.add_part(Growth { account: 1, ..steady(200) }, 0.75);
    assert_eq!(keeper.main().account, 1);
    keeper.add_part(steady(1000), 0.1);
    assert_eq!((keeper.main().account, keeper.rate()), (0, 350.0));
    keeper.add_part(Growth { account: 2, ..steady(3000) }, 0.05);
    assert_eq!(keeper.main().account, 0);
    keeper.add_part(Growth { account: 3, ..steady(300) }, 1.0);
    assert_eq!(keeper.main().account, 3);
}

#[test]
fn two_holders_are_two_problems() {
    let mut recording = leaking_run(100);
    add_snapshot(&mut recording, &[lasting(1, 60), lasting(2, 40)]);
    let problems = keepers(&recording, &[steady(100)]).into_iter().map(|keeper| keeper.problem);
    assert_eq!(Vec::from_iter(problems), [0, 1]);
}

#[test]
fn growth_without_a_holder_is_one_keeper_of_the_kind_of_its_memory() {
    let kinds = [Memory::Heap, Memory::Native, Memory::Mapped].map(|memory| {
        let growing = [Growth { memory, ..steady(100) }; 2];
        let [keeper] = &keepers(&leaking_run(100), &growing)[..] else { panic!("not one keeper") };
        keeper.kind
    });
    assert_eq!(kinds, [Kind::Unknown, Kind::Native, Kind::Mapping]);
}

#[test]
fn a_kv_cache_within_one_generation_has_medium_confidence_at_most() {
    let cache = |tokens_per_iteration: u64| {
        let (mut recording, rate) = (leaking_run(100), 256 * tokens_per_iteration);
        let tensors = vec![(
            Memory::Heap,
            Tensors::one(vec![1, 8, 301, 8], DType::F32, 301 * 256, Some(false)),
        )];
        let half = |line| Holder {
            kind: Kind::GrowingBuffer,
            tensors: tensors.clone(),
            ..lasting(line, rate)
        };
        add_snapshot(&mut recording, &[half(1), half(2)]);
        let keeper = keepers(&recording, &[steady(2 * rate)]).remove(0);
        (keeper.kv_cache.unwrap().bytes_per_token, keeper.confidence)
    };
    assert_eq!([cache(1), cache(3)], [(512, Confidence::Medium), (512, Confidence::High)]);
}

#[test]
fn the_rate_by_the_clock_is_at_the_pace_since_the_onset() {
    let mut recording = leaking_run(100);
    let late = keeper_of(Growth { trend: Trend::steady(100.0, 50, 0), ..steady(0) });
    for sample in &mut recording.samples {
        sample.nanos /= 4;
    }
    assert_eq!(late.rate_by_the_clock(&recording), Some(400.0));
    for sample in &mut recording.samples {
        sample.nanos = 7;
    }
    assert_eq!(late.rate_by_the_clock(&recording), None);
}

#[test]
fn what_requests_leave_follows_them_and_a_loop_follows_nothing() {
    let (mut recording, keeper) = (leaking_run(100), keeper_of(steady(100)));
    assert_eq!(keeper.follows(&recording), None);
    recording.samples[99].in_flight = Some(0);
    assert_eq!(keeper.follows(&recording), Some(Follows::Requests));
}

#[test]
fn a_counter_gets_the_step_in_which_it_rises_at_about_its_rate() {
    let located = |memory, deltas: [i64; 2]| {
        let mut recording = leaking_run(1000);
        recording.accounts[0] = Account { memory, step: None };
        for sample in &mut recording.samples {
            for (step, delta) in deltas.into_iter().enumerate() {
                sample.visits.push(Visit { step, runs: 1, nanos: 1 });
                sample.flows.push(Flow { step, memory, delta, allocated: None, peak: None });
            }
        }
        let keeper =
            keepers(&recording, &[Growth { memory, step: None, ..steady(1000) }]).remove(0);
        (keeper.step, keeper.basis, keeper.confidence)
    };
    let (native, rises) = (Memory::Native, Basis::CounterRises);
    assert_eq!(located(native, [5000, 1100]), (Some(1), rises, Confidence::Medium));
    assert_eq!(located(native, [2000, 200]), (Some(0), rises, Confidence::Medium));
    assert_eq!(located(native, [5000, 250]), (Some(0), rises, Confidence::Low));
    assert_eq!(located(Memory::Heap, [0, 1000]), (Some(1), rises, Confidence::Low));
    assert_eq!(located(native, [5000, 2000]), (Some(1), Basis::CounterGuess, Confidence::Low));
    assert_eq!(located(native, [0, 0]), (None, Basis::CounterOnly, Confidence::Low));
}
