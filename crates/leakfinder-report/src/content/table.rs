//! Rows of text under named columns.

use std::cmp::Reverse;

use leakfinder_recording::Arrange;

use crate::units::counted;

/// A table shows no more rows than this.
const MAX_ROWS: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Align {
    Left,
    Right,
}

pub(crate) struct Table {
    pub(crate) columns: Vec<(&'static str, Align)>,
    pub(crate) rows: Vec<Vec<String>>,
    /// How many of the columns have to be shown, however little room there is.
    pub(crate) needed_columns: usize,
    /// Says how many rows were left out, if any were.
    pub(crate) footer: Option<String>,
}

impl Table {
    /// A row per item, in their order. Of too many items, the weightiest are shown.
    pub(super) fn new<'a, T, W: Ord, const N: usize>(
        columns: [(&'static str, Align); N],
        items: &'a [T],
        weight: impl Fn(&'a T) -> W,
        row: impl Fn(&'a T) -> [String; N],
    ) -> Self {
        let mut shown: Vec<_> = items.iter().enumerate().collect();
        shown.arrange_by_key(|&(_, item)| Reverse(weight(item)));
        shown.truncate(MAX_ROWS);
        shown.arrange_by_key(|&(index, _)| index);
        let omitted = (items.len() - shown.len()) as u64;
        Self {
            columns: columns.into(),
            needed_columns: N,
            rows: shown.into_iter().map(|(_, item)| row(item).into()).collect(),
            footer: (omitted > 0)
                .then(|| format!("and {}, in the JSON report", counted(omitted, "more row"))),
        }
    }
}
