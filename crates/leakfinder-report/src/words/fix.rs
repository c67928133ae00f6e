//! What to do about each kind of leak. It speaks only of what was seen, and of what the caller can change.

use leakfinder_analysis::{Basis, Confidence, Keeper};
use leakfinder_recording::{Container, DependencyCall, Kind};

use super::cause::{container, is_burns, is_unread_channel, oversized, tasks};
use crate::findings::Leak;

/// A number from a tensor of any dtype and shape.
const AS_A_NUMBER: &str = "to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()?";

pub(super) fn fix(leak: &Leak, keeper: &Keeper) -> String {
    if tasks(leak, keeper).is_some() {
        return "give each task a way to end: a timeout, a channel that closes with its request, or \
            `abort` on its handle; if they do end, await or drop their handles"
            .into();
    }
    if let Some(cache) = keeper.kv_cache {
        let reset = "call the model's `clear_kv_cache()` or `reset()`, or make a new cache";
        return match cache.is_one_generation {
            true => format!("limit the length of a generation; before the next one, {reset}"),
            false => format!("before each prompt, {reset}"),
        };
    }
    // A channel's code is a dependency's too, but its two ends are the user's.
    let in_dependency =
        leak.inside.last().filter(|_| container(keeper) != Some(Container::Channel));
    match (leak.kind, in_dependency) {
        (Kind::RetainedGraph, _) if is_burns(leak) => {
            "where no `backward` follows, run on the inner backend: `model.valid()` and `tensor.inner()`".into()
        }
        (Kind::GraphChain, Some(call)) if call.is_in_tch() => {
            "cut the graph where the value is carried over: store `value.detach()`, or for a \
             running figure add up `value.double_value(&[])`"
                .into()
        }
        (Kind::GraphChain, Some(call)) => format!(
            "if you carry its result over, store `result.detach()`; if {} keeps the state, reset \
             that, or pass it detached tensors",
            call.package
        ),
        (Kind::RetainedGraph, Some(call)) => format!(
            "pass it detached tensors, build the model from detached weights where it is not trained, \
             or reset the state that {} keeps",
            call.package
        ),
        (Kind::GrowingCollection | Kind::GrowingBuffer, Some(call)) => of_dependency(call, keeper),
        (Kind::GraphChain, None) => format!(
            "cut the graph where the value is carried over: store `value.detach()`, or for a \
             running figure add up `value.{AS_A_NUMBER}`"
        ),
        (Kind::RetainedGraph, None) if leak.view.is_some() => {
            "keep the values, not the graph or the storage behind the view: store \
             `view.detach().force_contiguous()?`"
                .into()
        }
        (Kind::RetainedGraph, None) => format!(
            "keep the value, not the graph: store `tensor.detach()`, or the number `tensor.{AS_A_NUMBER}`"
        ),
        (Kind::GrowingCollection, None) => of_collection(leak, keeper),
        (Kind::GrowingBuffer, None) => "reset it, cut it to a window, or write its contents out".into(),
        (Kind::Unreachable, _) => "break the `Rc` or `Arc` cycle with a `Weak`, or drop what `forget`, \
            `leak` or `into_raw` lets go"
            .into(),
        (Kind::Native, _) => "call the library's release function for what that step creates".into(),
        (Kind::Mapping, _) if keeper.basis == Basis::ThreadStacks => {
            "join each thread or drop its `JoinHandle`, let threads end, or use a pool".into()
        }
        (Kind::Mapping, _) if matches!(keeper.basis, Basis::Reservation(_)) => {
            "reuse the pages that are done with, or give them back with `madvise(MADV_DONTNEED)`".into()
        }
        _ if keeper.basis == Basis::Resident => {
            "look for a library that maps memory by system calls of its own; `pmap -x` shows which mapping grows".into()
        }
        (Kind::Mapping, _) => "unmap it, or drop the `Mmap`, once that step is done with it".into(),
        _ => without_holder(leak, keeper),
    }
}

/// The user cannot edit the line that keeps the memory.
fn of_dependency(call: &DependencyCall, keeper: &Keeper) -> String {
    let remedy = match container(keeper) {
        _ if keeper.fills_like_a_cache => {
            "give it fewer distinct inputs, or clear its cache now and then"
        }
        Some(Container::Map) => {
            "give it fewer distinct inputs, share one instance in place of cloning it, or rebuild it now and then"
        }
        _ => "reset it after each use, or rebuild it now and then",
    };
    let declaration = call.at.as_ref().map(|at| {
        let place = format!("{}:{}", at.file.strip_prefix("src/").unwrap_or(&at.file), at.line);
        format!("; if it has a limit of its own, say so with `LeakFinder::builder().bound_at({place:?}, bytes)`")
    });
    format!("{} keeps this: {remedy}{}", call.package, declaration.unwrap_or_default())
}

fn of_collection(leak: &Leak, keeper: &Keeper) -> String {
    if leak.view.is_some() {
        return "store a compact copy: `view.force_contiguous()?`; `copy()` and `contiguous()` may keep all of it".into();
    }
    if oversized(keeper).is_some() {
        return "call `shrink_to_fit()` on each buffer before it is stored, or store a copy of the slice that is needed".into();
    }
    let remedy = match container(keeper) {
        Some(Container::Links) => {
            return "hold the parent by a `Weak`, or copy what is needed of it and let it go"
                .into();
        }
        Some(Container::Channel) if is_unread_channel(keeper) => {
            return "drop the receiver once its subscriber stops reading, and then its sender; a \
                bounded channel would only block the sender"
                .into();
        }
        Some(Container::Channel) => {
            return "make the sender wait for the receiver: use a bounded channel, such as `sync_channel`".into();
        }
        _ if keeper.fills_like_a_cache => "limit its size, and evict the least used entries",
        Some(Container::Map) => {
            "remove each entry wherever its use ends, errors and cancellation included, or evict if it is a cache"
        }
        Some(Container::Queue) => {
            "take items out as fast as they come, or stop adding while it is long"
        }
        Some(Container::Tasks) | None => {
            "take out the items that are done with, or keep only the latest"
        }
    };
    let step = leak.step.as_deref().unwrap_or("step");
    format!(
        "{remedy}; if it is meant to fill up, say so with `LeakFinder::builder().bound({step:?}, bytes)`"
    )
}

fn without_holder(leak: &Leak, keeper: &Keeper) -> String {
    let step = match &leak.step {
        Some(step) if !leak.is_whole_body => format!("`{step}`"),
        _ => "the loop's body".to_owned(),
    };
    // A loop with large growth does not live long enough to be bisected.
    match (leak.confidence, keeper.main().is_large) {
        (Confidence::Low, true) => {
            format!("look for where a result of {step} is stored or carried over")
        }
        (Confidence::High, _) | (_, true) => {
            format!("look in {step} for what is stored, or carried over to the next iteration")
        }
        _ => "put `#[leakfinder::steps]` on the loop's function and run \
            `leakfinder bisect -- cargo run --release`"
            .into(),
    }
}
