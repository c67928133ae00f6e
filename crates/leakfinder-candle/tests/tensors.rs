//! The helpers on real tensors.

use candle_core::{DType, Device, Result, Tensor, Var};
use leakfinder_candle::{compact, drop_graph, footprint, has_graph, is_view, storage_bytes};

fn weights() -> Result<Var> {
    Var::ones((10, 10), DType::F32, &Device::Cpu)
}

fn nodes_and_bytes(tensor: &Tensor) -> Result<(usize, usize)> {
    footprint(tensor).map(|footprint| (footprint.nodes, footprint.bytes))
}

#[test]
fn only_what_is_computed_from_a_variable_has_a_graph() -> Result<()> {
    let weights = weights()?;
    assert!(has_graph(&weights.sqr()?));
    assert!(has_graph(&weights.sqr()?.copy()?));
    assert!(!has_graph(&weights));
    assert!(!has_graph(&weights.sqr()?.detach()));
    assert!(!has_graph(&weights.as_detached_tensor().sqr()?));
    Ok(())
}

#[test]
fn a_footprint_counts_each_storage_once_and_not_the_variables() -> Result<()> {
    let weights = weights()?;
    let hidden = weights.t()?.sqr()?;
    let sum = (&hidden + hidden.t()?)?;
    assert_eq!(nodes_and_bytes(&weights.t()?)?, (1, 0));
    assert_eq!(nodes_and_bytes(&sum)?, (4, 800));
    assert_eq!(nodes_and_bytes(&sum.detach())?, (0, 400));
    Ok(())
}

#[test]
fn a_graph_that_candle_does_not_list_still_counts_its_own_node() -> Result<()> {
    let rounded = weights()?.sqr()?.round()?;
    assert!(has_graph(&rounded));
    assert_eq!(nodes_and_bytes(&rounded)?, (1, 400));
    Ok(())
}

#[test]
fn a_view_is_one_that_shows_less_than_it_pins() -> Result<()> {
    for dtype in [DType::U8, DType::BF16, DType::F32, DType::I64] {
        let whole = Tensor::zeros((10, 10), dtype, &Device::Cpu)?;
        let row = whole.get(0)?;
        for (tensor, expected) in [
            (whole.t()?, false),
            (whole.broadcast_left(3)?, false),
            (row.contiguous()?, true),
            (row.copy()?, true),
            (row.broadcast_left(50)?, true),
            (whole.narrow(1, 2, 0)?, true),
            (whole.flatten_all()?.unfold(0, 20, 1)?, false),
            (whole.flatten_all()?.narrow(0, 0, 50)?.unfold(0, 20, 1)?, true),
        ] {
            assert_eq!(is_view(&tensor), Some(expected), "{:?}", tensor.layout());
            assert_eq!(storage_bytes(&tensor), Some(100 * dtype.size_in_bytes()));
        }
    }
    Ok(())
}

#[test]
fn a_compact_copy_has_the_values_and_nothing_else() -> Result<()> {
    let weights = Var::new(&[[1f32, 2.], [3., 4.]], &Device::Cpu)?;
    let (column, whole) = (compact(&weights.narrow(1, 1, 1)?)?, compact(&weights)?);
    weights.set(&weights.zeros_like()?)?;

    assert_eq!(column.to_vec2::<f32>()?, [[2.], [4.]]);
    assert_eq!(whole.to_vec2::<f32>()?, [[1., 2.], [3., 4.]]);
    assert_eq!(nodes_and_bytes(&column)?, (0, 8));
    assert_eq!(nodes_and_bytes(&compact(&weights.narrow(0, 0, 0)?)?)?, (0, 0));
    Ok(())
}

#[test]
fn a_chain_of_100_000_nodes_does_not_overflow_the_stack() -> Result<()> {
    let one = Var::new(1f32, &Device::Cpu)?;
    let mut total = one.zeros_like()?;
    for _ in 0..100_000 {
        total = (total + one.as_tensor())?;
    }
    assert!(has_graph(&total));
    assert_eq!(is_view(&total), Some(false));
    assert_eq!(nodes_and_bytes(&total)?, (100_000, 400_000));
    let stored = compact(&total)?;
    drop_graph(total)?;
    assert_eq!(stored.to_scalar::<f32>()?, 100_000.);
    Ok(())
}
