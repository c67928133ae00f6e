//! Decides where `continue` would compile.
//!
//! `continue` does not compile while a variable from outside the loop is moved out. A macro sees no
//! types, so it cannot tell a move from a copy. But the function compiles as written, so after a
//! real move the variable is assigned, or the loop is left, before any other use. Where a possible
//! move is followed in that way, there is no cut between the two.

mod access;
mod borrowing;
mod unmovable;

use syn::Pat;

use crate::statement::{Flow, Statement};
use access::{Access, AccessKind, Certainty, Collector, Place};
pub(crate) use unmovable::Unmovable;

/// Whether each statement of a loop over `pattern` can be followed by a cut.
pub(crate) fn cuts(pattern: &Pat, statements: &[Statement], unmovable: &Unmovable) -> Vec<bool> {
    let mut collector = Collector::new(pattern);
    let accesses: Vec<_> = statements.iter().map(|each| collector.accesses(each)).collect();
    let exit = statements.iter().position(|each| each.flow() == Flow::OutOfLoop);

    let mut cuts: Vec<_> = statements.iter().map(|statement| !statement.no_cut).collect();
    for (index, own) in accesses.iter().enumerate() {
        for (position, Access { place, kind }) in own.iter().enumerate() {
            let is_restored_at_once = || own[position..].iter().any(|later| later.restores(place));
            if *kind == AccessKind::Move
                && !unmovable.contains(place.root())
                && !is_restored_at_once()
            {
                cuts[index..gap_end(place, index, &accesses, exit)].fill(false);
            }
        }
    }
    cuts
}

/// The index of the first statement after which `place` surely holds a value again, given that
/// statement `moved_in` may move it. `exit` is the first statement that leaves the loop.
fn gap_end(place: &Place, moved_in: usize, accesses: &[Vec<Access>], exit: Option<usize>) -> usize {
    let mut end = moved_in;
    for (index, later) in accesses.iter().enumerate().skip(moved_in + 1) {
        let mut is_assigned = false;
        for access in later {
            match access.kind {
                AccessKind::Assign(certainty) if access.place.overlaps(place) => {
                    if access.restores(place) {
                        return index;
                    }
                    is_assigned = true;
                    if certainty != Certainty::Optional {
                        end = index;
                    }
                }
                AccessKind::Move | AccessKind::Borrow
                    if !is_assigned && access.place.contains(place) =>
                {
                    return end;
                }
                _ => {}
            }
        }
        if exit == Some(index) {
            return index;
        }
    }
    end
}
