//! What each kind of keeper does wrong, as a phrase that can label its line.

use leakfinder_analysis::{Basis, Keeper, Pattern};
use leakfinder_recording::{Bytes, Container, DependencyCall, Kind};

use super::out_of_memory::against_fragmentation;
use crate::findings::Leak;
use crate::units::{bytes, count, counted};

pub(super) fn container(keeper: &Keeper) -> Option<Container> {
    keeper.holder.as_ref()?.container
}

/// How many tasks are alive, if the keeper is a `spawn`.
pub(super) fn tasks(leak: &Leak, keeper: &Keeper) -> Option<u64> {
    // A task that nothing points to can never be woken, and has the same cure.
    let is_plain = matches!(leak.kind, Kind::GrowingCollection | Kind::Unreachable | Kind::Unknown);
    keeper.holder.as_ref()?.tasks.filter(|_| is_plain)
}

/// The size of a usual item's buffer and the bytes in use there, if spare capacity is most of the leak.
pub(super) fn oversized(keeper: &Keeper) -> Option<(u64, u64)> {
    keeper.holder.as_ref()?.oversized.filter(|_| keeper.kind == Kind::GrowingCollection)
}

pub(super) fn is_unread_channel(keeper: &Keeper) -> bool {
    keeper.holder.as_ref().is_some_and(|holder| {
        holder.container == Some(Container::Channel) && holder.is_never_drained
    })
}

pub(super) fn is_burns(leak: &Leak) -> bool {
    leak.inside.last().is_some_and(DependencyCall::is_in_burns_autodiff)
}

fn collection(leak: &Leak) -> &'static str {
    match (leak.call_path.is_empty(), leak.reserved) {
        (true, _) => "a collection",
        (_, true) => "the collection reserved here",
        _ => "this collection",
    }
}

pub(super) fn cause(leak: &Leak, keeper: &Keeper) -> String {
    if let Some(tasks) = tasks(leak, keeper) {
        return format!(
            "the tasks spawned here do not end; {} were alive when last counted",
            count(tasks)
        );
    }
    match keeper.kv_cache {
        Some(cache) if cache.is_one_generation => {
            return "the KV cache gains a token, as is expected within one generation".into();
        }
        Some(_) => return "the KV cache is never reset between prompts".into(),
        None => {}
    }
    let collection = collection(leak);
    if let Some((size, filled)) = oversized(keeper) {
        return format!(
            "{collection} keeps buffers of {}, of which {} is in use",
            bytes(size),
            bytes(filled)
        );
    }
    match (leak.kind, leak.view) {
        (Kind::RetainedGraph, _) if is_burns(leak) => {
            "burn keeps the graph of this call, and no backward pass releases it".into()
        }
        (Kind::GraphChain, _) => {
            "this tensor is computed from its own earlier value, so its graph \
            reaches back through every iteration"
                .into()
        }
        (Kind::RetainedGraph, _) => {
            format!("{collection} keeps tensors with their autograd graphs")
        }
        (Kind::GrowingCollection, Some(view)) => format!(
            "{collection} keeps views of {}, each of which pins a storage of {}",
            counted(view.elements, "element"),
            Bytes(view.storage_bytes as f64)
        ),
        (Kind::GrowingCollection, None) if container(keeper) == Some(Container::Links) => {
            "each node made here keeps the one before it alive".into()
        }
        (Kind::GrowingCollection, None) if is_unread_channel(keeper) => {
            "nothing is read from this channel".into()
        }
        (Kind::GrowingCollection, None) if keeper.fills_like_a_cache => {
            format!(
                "{collection} fills like a cache: it gains ever fewer entries, but has not stopped"
            )
        }
        (Kind::GrowingCollection, None) => format!("{collection} is still growing"),
        (Kind::GrowingBuffer, _) => {
            "this buffer is replaced by a larger one again and again".into()
        }
        (Kind::Unreachable, _) => {
            "what is made here is never freed, and nothing points to it".into()
        }
        (Kind::Mapping, _) if matches!(keeper.basis, Basis::Reservation(_)) => {
            "more and more of the memory mapped here is written to".into()
        }
        _ if keeper.basis == Basis::Resident => {
            "resident memory grows, and no block that was seen holds it".into()
        }
        (Kind::Native, _) => match &leak.c_function {
            Some(function) => format!("`{function}` calls `malloc`, and that memory is not freed"),
            None => "memory from `malloc` is not freed".into(),
        },
        (Kind::Mapping, _) if keeper.basis == Basis::ThreadStacks => {
            "the stacks of threads are never released; they take address space, and little of \
            it is resident"
                .into()
        }
        (Kind::Mapping, _) => "memory is mapped and not unmapped".into(),
        _ if leak.call_path.is_empty() => "what keeps it is unknown".into(),
        _ => "memory from many iterations meets here".into(),
    }
}

/// The cause and the fix of memory that is no leak. A graph or a view is waste all the same.
pub(super) fn of_held(leak: &Leak, keeper: &Keeper, pattern: Pattern) -> (String, String) {
    if leak.is_waste() {
        return (leak.cause.clone(), leak.fix.clone());
    }
    let what = match (keeper.basis, leak.kind) {
        (Basis::Slack, _) => return of_slack(leak),
        (Basis::LibraryCache, _) => {
            let fix = "nothing: it stops at about 3 MiB";
            return ("cuBLAS remembers each shape that it has multiplied".into(), fix.into());
        }
        (Basis::Reservation(_), _) => {
            let fix = "nothing, if all of it fits in memory; otherwise write its contents out and reuse it";
            return ("the buffer reserved here is being filled".into(), fix.into());
        }
        _ if keeper.kv_cache.is_some() => "the KV cache",
        (_, Kind::GrowingBuffer) => "this buffer",
        (_, Kind::Unknown) if leak.call_path.is_empty() => "something",
        _ => collection(leak),
    };
    let (course, otherwise) = match pattern {
        Pattern::Cycle => {
            ("fills up and is emptied again", "empty it more often, or keep less of each item")
        }
        Pattern::Bounded => ("is within its declared bound", "lower the bound"),
        _ => ("filled up and has not been emptied", "cap it, or release it when it falls idle"),
    };
    (
        format!("{what} {course}"),
        format!("nothing, if this much is meant to be kept; otherwise {otherwise}"),
    )
}

fn of_slack(leak: &Leak) -> (String, String) {
    let cause = match leak.call_path.is_empty() {
        true => "blocks that stay lie between freed ones, and new ones do not fit in the gaps",
        false => {
            "what is made here stays between freed blocks, and new ones do not fit in the gaps"
        }
    };
    (cause.into(), against_fragmentation(leak.memory).into())
}
