//! `leakfinder bisect`. The search runs inside the command, and is followed in its recording.

mod progress;

use anyhow::bail;
use leakfinder_recording::{Bisection, BisectionEnd};

use self::progress::{Progress, place};
use crate::args::CommandArgs;
use crate::child::{self, End, Mode};
use crate::folder::{OutFolder, why_no_recording};
use crate::load::{judge, load};
use crate::output::{self, Form, Status};

pub(crate) fn bisect(args: &CommandArgs) -> anyhow::Result<Status> {
    let folder = OutFolder::prepare(args.out.as_deref())?;
    let mut progress = Progress::new(&folder);
    let end = child::supervise(args, folder.path(), None, Mode::Bisect, || progress.update())?;
    drop(progress);

    let inputs = folder.new_recordings()?;
    if inputs.is_empty() && end.interrupted {
        bail!("interrupted before the search began");
    } else if inputs.is_empty() {
        bail!("{end} before any search began: {}", why_no_recording());
    }
    let (loaded, searches) = load(&inputs, |_, mut recording| {
        if let Some(search) = &mut recording.evidence.bisection {
            if end.interrupted {
                // The user stopped the trial, so its cut is not to blame.
                search.running = None;
            } else if search.running.is_some() && !end.succeeded() {
                // A process that dies in a trial cannot record that itself.
                search.end.get_or_insert(BisectionEnd::LoopFailed);
            }
        }
        (judge(&recording), recording.evidence.bisection)
    })
    .unzip();
    let searches: Vec<_> = searches.into_iter().flatten().collect();

    let (findings, status) = loaded.merge();
    output::print(&findings, Form { json: args.json, full: args.full })?;
    match failure(&searches, &end) {
        Some(message) => bail!(message),
        None => Ok(status),
    }
}

/// Why there is no answer; `None` if some finder's search came to an orderly end.
fn failure(searches: &[Bisection], end: &End) -> Option<String> {
    use BisectionEnd::{DataRanOut, LoopFailed, NoCuts};

    let is_orderly = |search: &Bisection| match search.end {
        None | Some(LoopFailed | NoCuts) => false,
        Some(DataRanOut) => end.succeeded(),
        Some(_) => true,
    };
    let ended = |why| searches.iter().find(|search| search.end == Some(why));
    if searches.iter().any(is_orderly) {
        None
    } else if end.interrupted {
        Some("interrupted; the report gives the range reached".into())
    } else if ended(NoCuts).is_some() {
        Some(
            "the loop has no cut points: put `#[leakfinder::steps]` on its function, or write \
             `checkpoint!(\"name\", cut: continue)` in it"
                .into(),
        )
    } else if let Some(cut) = ended(LoopFailed).and_then(|search| search.running.as_ref()) {
        Some(format!(
            "the cut {} made the loop fail, and {end}; remove that `cut:`, or put `#[no_cut]` on \
             the statement",
            place(cut)
        ))
    } else {
        Some(format!("{end} before the search was done"))
    }
}
