//! The methods and macros that are known to borrow. Any other may move.
//!
//! A name missing here costs only a cut, and only for a variable that is assigned next.

const METHOD_PREFIXES: &str = "as_ broadcast_ contains conv1d conv2d dim forward get_ is_ to_";

/// Methods of std's collections and of candle's tensors.
const METHODS: &str = "\
    abs add affine apply argmax argmin backward chunk clamp clear clone contiguous copy cos detach \
    device div dtype elapsed elem_count exp extend flatten_all force_contiguous gather gelu get i \
    index_select insert iter iter_mut layout len lock log matmul maximum mean mean_all \
    mean_keepdim minimum mul narrow neg ones_like permute pop powf push push_str rank relu reshape \
    shape silu sin sqr sqrt squeeze sub sum_all sum_keepdim t tanh unsqueeze where_cond zeros_like";

const MACROS: &str = "\
    anyhow assert assert_eq assert_ne bail checkpoint debug debug_assert debug_assert_eq \
    debug_assert_ne ensure eprint eprintln error format format_args info panic print println trace \
    warn write writeln";

pub(super) fn is_borrowing_method(name: &str) -> bool {
    METHODS.split(' ').any(|known| known == name)
        || METHOD_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}

pub(super) fn is_borrowing_macro(name: &str) -> bool {
    MACROS.split(' ').any(|known| known == name)
}
