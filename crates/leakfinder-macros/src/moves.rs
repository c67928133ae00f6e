//! Decides where `continue` would compile.
//!
//! It does not while a variable from outside the loop is moved out. Without types a move cannot
//! be recognised, but the function compiles as written, so a real move is followed by an
//! assignment, or by the end of the loop, before any other use. A statement that may move and is
//! followed so has no cut from there to that assignment.

mod access;
mod borrowing;
mod unmovable;

use syn::Pat;

use crate::statement::{Flow, Statement};
use access::{Access, Collector, Place, Sureness, Way};
pub(crate) use unmovable::Unmovable;

/// Whether each statement of a loop over `pattern` can be followed by a cut.
pub(crate) fn cuts(pattern: &Pat, statements: &[Statement], unmovable: &Unmovable) -> Vec<bool> {
    let mut collector = Collector::new(pattern);
    let accesses: Vec<_> = statements.iter().map(|each| collector.accesses(each)).collect();
    let exit = statements.iter().position(|each| each.flow() == Flow::OutOfLoop);

    let mut cuts: Vec<_> = statements.iter().map(|statement| !statement.no_cut).collect();
    for (index, own) in accesses.iter().enumerate() {
        for (position, Access { place, way }) in own.iter().enumerate() {
            let is_restored_at_once = || own[position..].iter().any(|later| later.restores(place));
            if *way == Way::Move && !unmovable.contains(place.root()) && !is_restored_at_once() {
                cuts[index..gap_end(place, index, &accesses, exit)].fill(false);
            }
        }
    }
    cuts
}

/// The first statement after which `place` is surely whole, if statement `moved_in` may move it.
fn gap_end(place: &Place, moved_in: usize, accesses: &[Vec<Access>], exit: Option<usize>) -> usize {
    let mut end = moved_in;
    for (index, later) in accesses.iter().enumerate().skip(moved_in + 1) {
        let mut is_assigned = false;
        for access in later {
            match access.way {
                Way::Assign(sureness) if access.place.overlaps(place) => {
                    if access.restores(place) {
                        return index;
                    }
                    is_assigned = true;
                    if sureness != Sureness::Optional {
                        end = index;
                    }
                }
                Way::Move | Way::Borrow if !is_assigned && access.place.contains(place) => {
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
