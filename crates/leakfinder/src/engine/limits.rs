//! How many names a finder tells apart.

pub(crate) const MAX_CHECKPOINTS: usize = 4096;
pub(crate) const MAX_FIELDS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

/// As much of a name as is kept.
pub(crate) fn shortened(name: &str) -> &str {
    let end = (0..=MAX_NAME_BYTES.min(name.len())).rfind(|&end| name.is_char_boundary(end));
    &name[..end.unwrap_or(0)]
}
