//! Adds up a peak's shares by line and op.

use std::cmp::Reverse;

use leakfinder_recording::{Arrange, DependencyCall, Frame, Part, PeakShare, StepId, Tensors};
use rustc_hash::FxHashMap;

/// The bytes of a peak that one line made with one op.
#[derive(Clone, Debug, PartialEq)]
pub struct PeakLine {
    /// The innermost call in the user's code. It is empty for a library's own thread.
    pub frame: Frame,
    /// The calls that go on from the user's line through dependencies, outermost first.
    pub inside: Vec<DependencyCall>,
    /// The candle function that the line called.
    pub op: Option<String>,
    /// The step in which most of them were born.
    pub step: StepId,
    /// What most of them are to the peak's iteration.
    pub part: Part,
    /// Their size.
    pub bytes: u64,
    /// The blocks that they are in.
    pub blocks: u64,
    /// The size of the largest.
    pub largest: u64,
    /// The largest tensors among them, if their shape could be read.
    pub tensors: Option<Tensors>,
}

impl PeakLine {
    /// About how many tensors it has, leaving out their small headers.
    pub(super) fn results(&self) -> u64 {
        self.bytes / self.largest.max(1)
    }
}

/// The shares must come largest first.
pub(super) fn by_line<'a>(shares: impl Iterator<Item = &'a PeakShare>) -> Vec<PeakLine> {
    let (mut sums, mut indices) = (Vec::<(&Frame, PeakShare)>::new(), FxHashMap::default());
    for share in shares {
        let frame = match share.path.first() {
            Some(frame) => frame,
            // A library's own thread has none of the user's calls on its stack.
            None if !share.inside.is_empty() => &Frame { function: None, at: None },
            None => continue,
        };
        let place = frame.at.as_ref().map(|at| (&at.file, at.line)).ok_or(&frame.function);
        let index = *indices.entry((place, share.inside.last(), &share.op)).or_insert(sums.len());
        match sums.get_mut(index) {
            Some((_, sum)) => sum.absorb(share),
            None => sums.push((frame, share.clone())),
        }
    }
    let line = |(frame, sum): (&Frame, PeakShare)| {
        let PeakShare { inside, op, step, part, bytes, blocks, largest, tensors, .. } = sum;
        PeakLine { frame: frame.clone(), inside, op, step, part, bytes, blocks, largest, tensors }
    };
    let mut lines: Vec<_> = sums.into_iter().map(line).collect();
    lines.arrange_by_key(|line| Reverse(line.bytes));
    lines
}
