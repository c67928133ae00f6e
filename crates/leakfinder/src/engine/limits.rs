//! How many names a finder tells apart.

pub(crate) const MAX_CHECKPOINTS: usize = 4096;
pub(crate) const MAX_FIELDS: usize = 64;
const MAX_NAME_BYTES: usize = 256;

/// As much of a name as is kept.
pub(crate) fn shortened(name: &str) -> &str {
    let end = (0..=MAX_NAME_BYTES.min(name.len())).rfind(|&end| name.is_char_boundary(end));
    &name[..end.unwrap_or(0)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_over_the_limit_is_shortened() {
        assert_eq!([0, 256, 257].map(|bytes| shortened(&"a".repeat(bytes)).len()), [0, 256, 256]);
    }

    #[test]
    fn a_character_is_never_split() {
        assert_eq!([253, 254].map(|bytes| shortened(&("a".repeat(bytes) + "€")).len()), [256, 254]);
    }
}
