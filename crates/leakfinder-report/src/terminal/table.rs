//! A table in aligned columns.

use std::borrow::Cow;

use unicode_width::UnicodeWidthStr;

use super::colour::{Colour, FAINT};
use crate::content::{Align, Table};
use crate::text::printable;

/// Empty columns are left out. So are trailing ones, for as long as the table is wider than `columns`.
pub(super) fn table(table: &Table, colour: Colour, columns: usize) -> String {
    let header: Vec<Cow<'_, str>> = table.columns.iter().map(|&(name, _)| name.into()).collect();
    let rows: Vec<Vec<_>> =
        table.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let mut widths = vec![0; header.len()];
    for row in &rows {
        for ((width, cell), name) in widths.iter_mut().zip(row).zip(&header) {
            if !cell.is_empty() {
                *width = cell.width().max(name.width()).max(*width);
            }
        }
    }
    while widths.len() > table.needed_columns
        && widths.iter().map(|width| width + 2).sum::<usize>() > columns
    {
        widths.pop();
    }
    let line = |row: &[Cow<'_, str>]| {
        let mut line = String::new();
        for ((cell, width), (_, align)) in row.iter().zip(&widths).zip(&table.columns) {
            if *width == 0 {
                continue;
            }
            let padding = " ".repeat(width - cell.width());
            line += &match align {
                Align::Left => format!("  {cell}{padding}"),
                Align::Right => format!("  {padding}{cell}"),
            };
        }
        line.trim_end().to_owned()
    };
    let mut lines = vec![colour.paint(FAINT, &line(&header))];
    lines.extend(rows.iter().map(|row| line(row)));
    lines.extend(table.footer.iter().map(|footer| colour.paint(FAINT, &format!("  {footer}"))));
    lines.join("\n") + "\n"
}
