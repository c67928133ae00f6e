//! Which cause and which fix each kind of keeper gets.

use leakfinder_analysis::{
    Basis, Confidence, Growth, Keeper, KvCache, Pace, Pattern, Routes, Trend,
};
use leakfinder_recording::{
    Container, DependencyCall, Frame, Holder, Kind, Location, Memory, PinnedView, Recording, Step,
    StepRole,
};

use super::leak::{held, leak};

fn frame(file: &str) -> Frame {
    Frame { function: None, at: Some(Location { file: file.into(), line: 7, column: None }) }
}

fn recording() -> Recording {
    let step = Step { name: "log".into(), role: StepRole::Checkpoint, at: None, after: None };
    Recording { steps: vec![step], ..Recording::default() }
}

/// A keeper with a line, whose holder `change` completes.
fn keeper(kind: Kind, change: impl FnOnce(&mut Holder)) -> Keeper {
    let trend = Trend {
        rate: 2000.0,
        spread: 0.0,
        quickening: 0.0,
        onset: 0,
        total: 200_000,
        pace: Pace::Every(1),
        noise: 0,
        settling: 0,
        is_of_old_blocks: false,
    };
    let growth = Growth {
        account: 0,
        memory: Memory::Heap,
        step: Some(0),
        trend,
        is_large: false,
        is_surge: false,
        is_spread: false,
        is_stacks: false,
        is_slack: false,
    };
    let mut holder = Holder::new(kind, vec![frame("src/main.rs")]);
    change(&mut holder);
    Keeper {
        memory: Memory::Heap,
        parts: vec![(growth, 1.0)],
        earlier: 0,
        holder: Some(holder),
        stored_between: None,
        stored_at: None,
        kind,
        step: Some(0),
        born_in: vec![0],
        confidence: Confidence::High,
        basis: Basis::Birth,
        is_confirmed: false,
        may_be_accumulation: false,
        when: None,
        routes: Routes::default(),
        kv_cache: None,
        fills_like_a_cache: false,
        problem: 0,
    }
}

fn plain(kind: Kind) -> Keeper {
    keeper(kind, |_| {})
}

fn collection(container: Container) -> Keeper {
    keeper(Kind::GrowingCollection, |holder| holder.container = Some(container))
}

fn inside(package: &str, mut keeper: Keeper) -> Keeper {
    let call = DependencyCall::new(package.into(), None, frame("src/cache.rs"));
    keeper.holder.as_mut().unwrap().inside.push(call);
    keeper
}

#[track_caller]
fn assert_says(keeper: Keeper, cause: &str, fix: &str) {
    let leak = leak(&recording(), &keeper);
    assert!(leak.cause.contains(cause) && leak.fix.contains(fix), "{}; {}", leak.cause, leak.fix);
}

#[test]
fn a_collections_fix_suits_its_type() {
    assert_says(
        plain(Kind::GrowingCollection),
        "this collection is still growing",
        r#"bound("log""#,
    );
    assert_says(collection(Container::Map), "still growing", "remove each entry");
    assert_says(collection(Container::Queue), "still growing", "as fast as they come");
    assert_says(collection(Container::Channel), "still growing", "sync_channel");
    assert_says(collection(Container::Links), "the one before it", "`Weak`");
    assert_says(
        Keeper { fills_like_a_cache: true, ..collection(Container::Map) },
        "like a cache",
        "least used",
    );

    let undrained = |container| {
        keeper(Kind::GrowingCollection, |holder| {
            (holder.container, holder.is_never_drained) = (Some(container), true)
        })
    };
    assert_says(undrained(Container::Channel), "nothing is read", "drop the receiver");
    assert_says(undrained(Container::Queue), "still growing", "as fast as they come");
}

#[test]
fn what_a_collections_items_show_comes_before_its_type() {
    let oversized = |kind| keeper(kind, |holder| holder.oversized = Some((4096, 10)));
    assert_says(oversized(Kind::GrowingCollection), "of which 10 B", "shrink_to_fit");
    assert_says(oversized(Kind::RetainedGraph), "autograd graphs", "tensor.detach()");

    let view = |kind| {
        keeper(kind, |holder| holder.view = Some(PinnedView { elements: 1, storage_bytes: 4096 }))
    };
    assert_says(view(Kind::GrowingCollection), "views of 1 element,", "compact copy");
    assert_says(view(Kind::RetainedGraph), "autograd graphs", "view.detach().force_contiguous()");

    let tasks = |kind| keeper(kind, |holder| holder.tasks = Some(70));
    assert_says(tasks(Kind::GrowingCollection), "70 were alive", "a way to end");
    assert_says(tasks(Kind::GraphChain), "its own earlier value", "value.detach()");
}

#[test]
fn a_kv_cache_is_expected_to_grow_only_within_one_generation() {
    let cache = |is_one_generation| Keeper {
        kv_cache: Some(KvCache {
            bytes_per_token: 512,
            tokens: 9,
            tokens_that_fit: None,
            is_one_generation,
        }),
        ..plain(Kind::GrowingBuffer)
    };
    assert_says(cache(true), "as is expected", "limit the length");
    assert_says(cache(false), "never reset", "before each prompt");
    assert_says(plain(Kind::GrowingBuffer), "a larger one", "cut it to a window");
}

#[test]
fn a_dependencys_keeper_gets_a_fix_that_its_caller_can_apply() {
    let map = || collection(Container::Map);
    assert_says(inside("dep", map()), "still growing", "in place of cloning it");
    assert_says(
        inside("dep", Keeper { fills_like_a_cache: true, ..map() }),
        "like a cache",
        "clear its cache",
    );
    assert_says(
        inside("dep", plain(Kind::GrowingBuffer)),
        "a larger one",
        r#"bound_at("cache.rs:7""#,
    );
    assert_says(inside("dep", collection(Container::Channel)), "still growing", "sync_channel");
    assert_says(inside("dep", plain(Kind::GraphChain)), "earlier value", "result.detach()");
    assert_says(
        inside("dep", plain(Kind::RetainedGraph)),
        "autograd graphs",
        "the state that dep keeps",
    );
    assert_says(inside("tch", plain(Kind::GraphChain)), "earlier value", "double_value");
    assert_says(inside("burn-autodiff", plain(Kind::RetainedGraph)), "burn keeps", "model.valid()");
}

#[test]
fn memory_outside_the_heap_is_told_by_its_basis() {
    let mapping = |basis| Keeper { basis, ..plain(Kind::Mapping) };
    assert_says(mapping(Basis::Birth), "not unmapped", "unmap it");
    assert_says(mapping(Basis::ThreadStacks), "stacks of threads", "join each thread");
    assert_says(mapping(Basis::Reservation(1)), "is written to", "madvise");
    assert_says(mapping(Basis::Resident), "resident memory grows", "pmap");
    assert_says(plain(Kind::Native), "`malloc`", "release function");
    assert_says(plain(Kind::Unreachable), "nothing points to it", "cycle");
}

#[test]
fn without_a_holder_bisection_is_advised_unless_the_loop_would_die_first() {
    let unknown = |confidence, is_large| {
        let mut keeper = Keeper { holder: None, confidence, ..plain(Kind::Unknown) };
        keeper.parts[0].0.is_large = is_large;
        keeper
    };
    assert_says(unknown(Confidence::Low, false), "is unknown", "leakfinder bisect");
    assert_says(unknown(Confidence::Low, true), "is unknown", "where a result of `log`");
    assert_says(plain(Kind::Unknown), "meets here", "look in `log`");
}

#[test]
fn a_loop_without_checkpoints_is_told_to_look_in_its_body() {
    let mut recording = recording();
    (recording.steps[0].name, recording.steps[0].role) = ("end".into(), StepRole::End);
    let leak = leak(&recording, &plain(Kind::Unknown));
    assert!(leak.is_whole_body);
    assert!(leak.fix.starts_with("look in the loop's body for"), "{}", leak.fix);
}

#[test]
fn held_memory_needs_a_fix_only_if_it_is_waste() {
    let assert_held = |keeper: Keeper, pattern, cause: &str, fix: &str| {
        let held = held(&recording(), &keeper, pattern);
        assert!(
            held.cause.contains(cause) && held.fix.contains(fix),
            "{}; {}",
            held.cause,
            held.fix
        );
    };
    let (buffer, stopped) = (|| plain(Kind::GrowingBuffer), Pattern::Stopped);
    assert_held(plain(Kind::RetainedGraph), Pattern::Cycle, "autograd graphs", "tensor.detach()");
    assert_held(buffer(), Pattern::Cycle, "this buffer fills up and is emptied", "more often");
    assert_held(buffer(), Pattern::Bounded, "declared bound", "lower the bound");
    assert_held(plain(Kind::Unknown), stopped, "this collection filled up", "cap it");
    assert_held(
        Keeper { holder: None, ..plain(Kind::Unknown) },
        stopped,
        "something filled up",
        "cap it",
    );
    assert_held(Keeper { basis: Basis::LibraryCache, ..buffer() }, stopped, "cuBLAS", "nothing");
    assert_held(
        Keeper { basis: Basis::Reservation(1), ..buffer() },
        stopped,
        "being filled",
        "nothing",
    );
    assert_held(
        Keeper { basis: Basis::Slack, ..buffer() },
        stopped,
        "between freed blocks",
        "malloc_trim",
    );
    let kv_cache = Some(KvCache {
        bytes_per_token: 512,
        tokens: 9,
        tokens_that_fit: None,
        is_one_generation: false,
    });
    assert_held(Keeper { kv_cache, ..buffer() }, stopped, "the KV cache filled up", "cap it");
}

#[test]
fn a_collection_is_pointed_at_only_where_it_has_a_line() {
    let reserved = keeper(Kind::GrowingCollection, |holder| holder.reserved = true);
    assert_says(reserved, "the collection reserved here", "take out");
    let without_line = keeper(Kind::GrowingCollection, |holder| holder.path.clear());
    assert_says(without_line, "a collection is", "take out");
}
