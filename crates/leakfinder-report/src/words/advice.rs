//! The cause and the fix of each kind of leak, in candle's terms.

use leakfinder_analysis::{Basis, Confidence, Keeper, Pattern};
use leakfinder_recording::{Bytes, Container, Kind};

use crate::findings::Leak;
use crate::units::count;

/// A number from a tensor of any dtype and shape.
const AS_A_NUMBER: &str = "to_dtype(DType::F32)?.mean_all()?.to_scalar::<f32>()?";

fn container(keeper: &Keeper) -> Option<Container> {
    keeper.holder.as_ref()?.container
}

/// How many tasks are alive, if the keeper is a `spawn`.
fn tasks(leak: &Leak, keeper: &Keeper) -> Option<u64> {
    // A task that nothing points to can never be woken, and has the same cure.
    let is_plain = matches!(leak.kind, Kind::GrowingCollection | Kind::Unreachable | Kind::Unknown);
    keeper.holder.as_ref()?.tasks.filter(|_| is_plain)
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
    let collection = collection(leak);
    match (leak.kind, leak.view) {
        (Kind::GraphChain, _) => {
            "this tensor is computed from its own earlier value, so its graph \
            reaches back through every iteration"
                .into()
        }
        (Kind::RetainedGraph, _) => {
            format!("{collection} keeps tensors with their autograd graphs")
        }
        (Kind::GrowingCollection, Some(view)) => format!(
            "{collection} keeps views of {} elements, each of which pins a storage of {}",
            view.elements,
            Bytes(view.storage_bytes as f64)
        ),
        (Kind::GrowingCollection, None) if container(keeper) == Some(Container::Links) => {
            "each node made here keeps the one before it alive".into()
        }
        (Kind::GrowingCollection, None) => format!("{collection} is still growing"),
        (Kind::GrowingBuffer, _) => {
            "this buffer is replaced by a larger one again and again".into()
        }
        (Kind::Unreachable, _) => {
            "what is made here is never freed, and nothing points to it".into()
        }
        (Kind::Native, _) => match &leak.c_function {
            Some(function) => format!("`{function}` calls `malloc`, and that memory is not freed"),
            None => "memory from `malloc` is not freed".into(),
        },
        (Kind::Mapping, _) if keeper.basis == Basis::ThreadStacks => {
            "the stacks of threads are never released; they take address space, and little of it is resident".into()
        }
        (Kind::Mapping, _) => "memory is mapped and not unmapped".into(),
        _ if leak.call_path.is_empty() => "what keeps it is unknown".into(),
        _ => "memory from many iterations meets here".into(),
    }
}

pub(super) fn fix(leak: &Leak, keeper: &Keeper) -> String {
    if tasks(leak, keeper).is_some() {
        return "give each task a way to end: a timeout, a channel that closes with its request, or \
            `abort` on its handle; if they do end, await or drop their handles"
            .into();
    }
    let step = leak.step.as_deref().unwrap_or("step");
    // Such a loop does not live long enough to be bisected.
    let is_large = keeper.main().is_large;
    match leak.kind {
        Kind::GraphChain => format!(
            "cut the graph where the value is carried over: store `value.detach()`, or for a \
             running figure add up `value.{AS_A_NUMBER}`"
        ),
        Kind::RetainedGraph if leak.view.is_some() => {
            "keep the values, not the graph or the storage \
            behind the view: store `view.detach().force_contiguous()?`"
                .into()
        }
        Kind::RetainedGraph => format!(
            "keep the value, not the graph: store `tensor.detach()`, or the number \
             `tensor.{AS_A_NUMBER}`"
        ),
        Kind::GrowingCollection if leak.view.is_some() => "store a compact copy: \
            `view.detach().force_contiguous()?`; `copy()` and `contiguous()` may keep all of it"
            .into(),
        Kind::GrowingCollection => {
            let declare = format!("`LeakFinder::builder().bound({step:?}, bytes)`");
            match container(keeper) {
                Some(Container::Links) => {
                    "hold the parent by a `Weak`, or copy what is needed of it \
                    and let it go"
                        .into()
                }
                Some(Container::Channel) => "make the sender wait for the receiver: use a bounded \
                    channel, such as `sync_channel`"
                    .into(),
                Some(Container::Map) => format!(
                    "remove each entry wherever its use ends, errors and cancellation included, or \
                     evict if it is a cache; if it is meant to fill up, say so with {declare}"
                ),
                Some(Container::Queue) => format!(
                    "take items out as fast as they come, or stop adding while it is long; if it is \
                     meant to fill up, say so with {declare}"
                ),
                Some(Container::Tasks) | None => format!(
                    "take out the items that are done with, or keep only the latest; if it is meant \
                     to fill up, say so with {declare}"
                ),
            }
        }
        Kind::GrowingBuffer => "reset it, cut it to a window, or write its contents out".into(),
        Kind::Unreachable => "break the `Rc` or `Arc` cycle with a `Weak`, or drop what `forget`, \
            `leak` or `into_raw` lets go"
            .into(),
        Kind::Native => "call the library's release function for what that step creates".into(),
        Kind::Mapping if keeper.basis == Basis::ThreadStacks => {
            "join each thread or drop its `JoinHandle`, let threads end, or use a pool".into()
        }
        Kind::Mapping => "unmap it, or drop the `Mmap`, once that step is done with it".into(),
        _ if leak.confidence == Confidence::Low && is_large => format!(
            "look for where a result of `{step}` is stored or carried over: a tensor needs \
             `detach()`, and a collection needs a bound"
        ),
        _ if leak.confidence == Confidence::High || is_large => format!(
            "look in `{step}` for what outlives the iteration: a tensor that is stored or carried \
             over needs `detach()`, and a collection needs a bound"
        ),
        _ => "put `#[leakfinder::steps]` on the loop's function and run \
            `leakfinder bisect -- cargo run --release`"
            .into(),
    }
}

/// The cause and the fix of memory that is no leak. A graph or a view is waste all the same.
pub(super) fn of_held(leak: &Leak, keeper: &Keeper, pattern: Pattern) -> (String, String) {
    let is_waste = matches!(leak.kind, Kind::GraphChain | Kind::RetainedGraph | Kind::Unreachable);
    if is_waste || leak.view.is_some() {
        return (leak.cause.clone(), leak.fix.clone());
    }
    let what = match (keeper.basis, leak.kind) {
        (Basis::Reservation(_), _) => {
            let fix = "nothing, if all of it fits in memory; otherwise write its contents out and reuse it";
            return ("the buffer reserved here is being filled".into(), fix.into());
        }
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
