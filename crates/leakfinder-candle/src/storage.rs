//! The buffer behind a tensor, which views share.

use candle_core::{CpuStorage, Result, Storage, Tensor};

/// A copy of `tensor` that is safe to keep: it has no graph, and a storage of just its own size.
///
/// `detach()` and `contiguous()` may share the whole storage, and `copy()` copies all of it and
/// keeps the graph. A later update of a `Var` does not change this copy, and a broadcast is
/// written out in full.
///
/// ```
/// use candle_core::{DType, Device, Tensor};
/// use leakfinder_candle::{compact, is_view, storage_bytes};
///
/// let row = Tensor::zeros((1000, 10), DType::F32, &Device::Cpu)?.get(0)?;
/// assert_eq!((is_view(&row), storage_bytes(&row)), (Some(true), Some(40_000)));
///
/// let row = compact(&row)?;
/// assert_eq!((is_view(&row), storage_bytes(&row)), (Some(false), Some(40)));
/// # Ok::<(), candle_core::Error>(())
/// ```
///
/// # Errors
///
/// If candle cannot allocate or copy it.
pub fn compact(tensor: &Tensor) -> Result<Tensor> {
    tensor.detach().force_contiguous()
}

/// Whether `tensor` shows only a part of its storage, all of which it keeps alive.
///
/// `None` if the [storage's size](storage_bytes) is unknown, or elements are under a byte wide.
///
/// ```
/// use candle_core::{Device, Tensor};
/// use leakfinder_candle::is_view;
///
/// let all = Tensor::arange(0_u32, 100, &Device::Cpu)?;
/// assert_eq!(is_view(&all), Some(false));
/// assert_eq!(is_view(&all.narrow(0, 0, 10)?), Some(true));
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn is_view(tensor: &Tensor) -> Option<bool> {
    let stored = storage_bytes(tensor).filter(|_| tensor.dtype().size_in_bytes() > 0)?;
    Some(shown_bytes(tensor) < stored)
}

/// The size of the whole storage behind `tensor`.
///
/// `None` on Metal, and on CUDA without this crate's `cuda` feature.
///
/// ```
/// use candle_core::{Device, Tensor};
///
/// let first = Tensor::arange(0_u32, 100, &Device::Cpu)?.get(0)?;
/// assert_eq!(leakfinder_candle::storage_bytes(&first), Some(400));
/// # Ok::<(), candle_core::Error>(())
/// ```
pub fn storage_bytes(tensor: &Tensor) -> Option<usize> {
    match &*tensor.storage_and_layout().0 {
        Storage::Cpu(storage) => Some(host_bytes(storage)),
        #[cfg(feature = "cuda")]
        Storage::Cuda(storage) => Some(device_bytes(&storage.slice)),
        _ => None,
    }
}

/// The size of the storage, or else the least that it can be.
pub(crate) fn pinned_bytes(tensor: &Tensor) -> usize {
    storage_bytes(tensor).unwrap_or_else(|| shown_bytes(tensor))
}

/// The address of the storage. Two live tensors have the same one only if they share a storage.
pub(crate) fn identity(tensor: &Tensor) -> usize {
    std::ptr::from_ref::<Storage>(&tensor.storage_and_layout().0).addr()
}

/// The bytes of storage that `tensor` shows. An element that a broadcast or overlapping windows
/// repeat counts once.
fn shown_bytes(tensor: &Tensor) -> usize {
    // Both are upper bounds: the elements without broadcasts, and the span from first to last.
    let (mut count, mut span) = (1_usize, 1_usize);
    for (&size, &stride) in tensor.dims().iter().zip(tensor.stride()) {
        count = count.saturating_mul(if stride == 0 { size.min(1) } else { size });
        span = span.saturating_add(size.saturating_sub(1).saturating_mul(stride));
    }
    let elements = count.min(span);
    elements.saturating_mul(tensor.dtype().size_in_bytes())
}

fn host_bytes(storage: &CpuStorage) -> usize {
    use CpuStorage as S;
    match storage {
        S::U8(data) | S::F6E2M3(data) | S::F6E3M2(data) | S::F4(data) | S::F8E8M0(data) => {
            data.len()
        }
        S::U32(data) => size_of_val(&data[..]),
        S::I16(data) => size_of_val(&data[..]),
        S::I32(data) => size_of_val(&data[..]),
        S::I64(data) => size_of_val(&data[..]),
        S::BF16(data) => size_of_val(&data[..]),
        S::F16(data) => size_of_val(&data[..]),
        S::F32(data) => size_of_val(&data[..]),
        S::F64(data) => size_of_val(&data[..]),
        S::F8E4M3(data) => size_of_val(&data[..]),
    }
}

#[cfg(feature = "cuda")]
fn device_bytes(slice: &candle_core::cuda::CudaStorageSlice) -> usize {
    use candle_core::cuda::CudaStorageSlice as S;
    match slice {
        S::U8(data) | S::F6E2M3(data) | S::F6E3M2(data) | S::F4(data) | S::F8E8M0(data) => {
            data.num_bytes()
        }
        S::U32(data) => data.num_bytes(),
        S::I16(data) => data.num_bytes(),
        S::I32(data) => data.num_bytes(),
        S::I64(data) => data.num_bytes(),
        S::BF16(data) => data.num_bytes(),
        S::F16(data) => data.num_bytes(),
        S::F32(data) => data.num_bytes(),
        S::F64(data) => data.num_bytes(),
        S::F8E4M3(data) => data.num_bytes(),
    }
}
