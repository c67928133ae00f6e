//! The cause and the fix of each kind of leak, in candle's terms.

use leakfinder_analysis::Confidence;
use leakfinder_recording::{Bytes, Kind};

use crate::findings::Leak;

pub(super) fn cause(leak: &Leak) -> String {
    let this = if leak.reserved { "the collection reserved here" } else { "this collection" };
    let collection = if leak.call_path.is_empty() { "a collection" } else { this };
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
        (Kind::GrowingCollection, None) => format!("{collection} is still growing"),
        (Kind::GrowingBuffer, _) => {
            "this buffer is replaced by a larger one again and again".into()
        }
        (Kind::Unreachable, _) => {
            "what is made here is never freed, and nothing points to it".into()
        }
        (Kind::Native, _) => "code outside Rust calls `malloc` and does not free".into(),
        (Kind::Mapping, _) => "memory is mapped and not unmapped".into(),
        _ if leak.call_path.is_empty() => "what keeps it is unknown".into(),
        _ => "memory from many iterations meets here".into(),
    }
}

/// A loop whose growth `is_large` does not live long enough to be bisected.
pub(super) fn fix(leak: &Leak, is_large: bool) -> String {
    let step = leak.step.as_deref().unwrap_or("step");
    match leak.kind {
        Kind::GraphChain => {
            "cut the graph where the value is carried over: store `value.detach()`, \
            or for a running figure add up `to_scalar::<f32>()?`"
                .into()
        }
        Kind::RetainedGraph => "keep the value, not the graph: store `tensor.to_scalar::<f32>()?` \
            or `tensor.detach()`"
            .into(),
        Kind::GrowingCollection if leak.view.is_some() => "store a compact copy: \
            `view.detach().force_contiguous()?`; `copy()` and `contiguous()` may keep all of it"
            .into(),
        Kind::GrowingCollection => format!(
            "bound or clear it; if it is meant to fill up, say so with \
             `LeakFinder::builder().bound({step:?}, bytes)`"
        ),
        Kind::GrowingBuffer => "reset it, cut it to a window, or write its contents out".into(),
        Kind::Unreachable => "break the `Rc` or `Arc` cycle with a `Weak`, or drop what `forget`, \
            `leak` or `into_raw` lets go"
            .into(),
        Kind::Native => "call the library's release function for what that step creates".into(),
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
