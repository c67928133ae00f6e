//! A small plot of live bytes over the run.

use leakfinder_recording::Bytes;

use crate::units::count;

const COLUMNS: usize = 56;
const ROWS: usize = 4;
const EIGHTHS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// `None` unless the points span some iterations and some bytes.
pub(super) fn plot(points: &[(u64, i64)]) -> Option<String> {
    let (first, last) = (points.first()?.0, points.last()?.0);
    let span = last.checked_sub(first).filter(|&span| span > 0)?;
    let low = points.iter().map(|&(_, bytes)| bytes).min()? as f64;
    let high = points.iter().map(|&(_, bytes)| bytes).max()? as f64;
    if high <= low {
        return None;
    }

    // Old samples are merged, so columns go by iteration, not by index.
    let heights = (0..COLUMNS).map(|column| {
        let iteration = first as f64 + span as f64 * column as f64 / (COLUMNS - 1) as f64;
        let reached = points.partition_point(|&(at, _)| at as f64 <= iteration);
        let bytes = points[reached.saturating_sub(1)].1 as f64;
        1 + ((bytes - low) / (high - low) * (ROWS * 8 - 1) as f64).round() as usize
    });
    let heights: Vec<_> = heights.collect();

    let (top, bottom) = (Bytes(high).to_string(), Bytes(low).to_string());
    let margin = top.len().max(bottom.len()) + 2;
    let mut plot = String::new();
    for row in (0..ROWS).rev() {
        let label = match row {
            0 => bottom.as_str(),
            _ if row == ROWS - 1 => &top,
            _ => "",
        };
        let bars = heights.iter().map(|height| EIGHTHS[height.saturating_sub(row * 8).min(8)]);
        plot += &format!("{label:>margin$} |{}\n", bars.collect::<String>().trim_end());
    }
    let start = format!("iteration {}", count(first));
    let rest = COLUMNS.saturating_sub(start.len());
    Some(plot + &format!("{:margin$}  {start}{:>rest$}\n", "", count(last)))
}
