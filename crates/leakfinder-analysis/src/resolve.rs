//! Puts lines in the place of a recording's addresses, once their symbols have been read.

use std::cmp::Reverse;
use std::sync::Arc;

use leakfinder_recording::{
    Arrange, LiveStack, OutOfMemory, Part, Peak, PeakShare, Profile, Recording, Snapshot,
};
use rustc_hash::FxHashMap;

use crate::condense::{condense, failed_request};
use crate::sites::Sites;

/// The smaller shares of a peak are too thin to be drawn.
const MAX_SHARES: usize = 1000;

/// `sites` must have learnt the addresses of [`Recording::unresolved`].
pub fn resolve(recording: &mut Recording, sites: &mut Sites) {
    for peak in recording.peaks.iter_mut().filter(|peak| peak.unresolved.is_some()) {
        *peak = Arc::new(with_lines(peak, sites));
    }
    if let Some(profile) = recording.profile.as_mut().filter(|profile| profile.unresolved.is_some())
    {
        *profile = Arc::new(profile_with_lines(profile, sites));
    }
    let before_loop = recording.before_loop();
    for index in 0..recording.snapshots.len() {
        let Some(unresolved) = &recording.snapshots[index].unresolved else { continue };
        let mut scan = unresolved.scan.clone();
        let iteration = recording.iterations_at(scan.iteration);
        sites.describe(&mut scan.stacks);
        let is_its_scan = |failure: &&mut OutOfMemory| {
            failure.iteration == iteration && scan.failed.is_some_and(|f| f.0 == failure.memory)
        };
        let failure = recording.evidence.out_of_memory.as_mut().filter(is_its_scan);
        if let Some((failure, request)) = failure.zip(failed_request(&scan)) {
            (failure.frame, failure.inside, failure.lines) =
                (request.frame, request.inside, request.lines);
        }
        let snapshot = &mut recording.snapshots[index];
        *snapshot =
            Arc::new(Snapshot { number: snapshot.number, ..condense(&scan, before_loop).snapshot });
    }
}

fn profile_with_lines(profile: &Profile, sites: &mut Sites) -> Profile {
    let mut described = profile.addresses();
    sites.describe(&mut described);
    let mut stacks = Vec::new();
    for (live, stack) in profile.stacks.iter().zip(described) {
        let site = &stack.site;
        stacks.push(LiveStack {
            path: site.path.clone(),
            inside: site.inside.clone(),
            op: site.op.clone(),
            ..LiveStack::new(live.memory, Vec::new(), live.bytes, live.blocks)
        });
    }
    Profile { iteration: profile.iteration, stacks, unresolved: None }
}

/// Shares whose stacks differ only inside libraries become one.
fn with_lines(peak: &Peak, sites: &mut Sites) -> Peak {
    let mut stacks = peak.stacks();
    sites.describe(&mut stacks);
    let (mut shares, mut indices) = (Vec::<PeakShare>::new(), FxHashMap::default());
    for (share, [own, beside]) in peak.shares.iter().zip(stacks.as_chunks().0) {
        // An op allocates its output, and then has the pool fill it.
        let site =
            &if own.site.is_delegated && beside.site.op.is_some() { beside } else { own }.site;
        let by_stack = site.pass.or(site.op.as_ref().map(|_| Part::Graph));
        let part = by_stack.filter(|_| share.part == Part::Rest).unwrap_or(share.part);
        let key = (&site.path, &site.inside, &site.op, share.step, part);
        let index = *indices.entry(key).or_insert(shares.len());
        match shares.get_mut(index) {
            Some(known) => known.absorb(share),
            None => shares.push(PeakShare {
                addresses: Vec::new(),
                beside: Vec::new(),
                path: site.path.clone(),
                inside: site.inside.clone(),
                op: site.op.clone(),
                part,
                tensors: share.tensors.clone(),
                ..*share
            }),
        }
    }
    shares.arrange_by_key(|share| Reverse(share.bytes));
    shares.truncate(MAX_SHARES);
    Peak {
        shares,
        fields: peak.fields.clone(),
        unresolved: None,
        course: peak.course.clone(),
        step_ends: peak.step_ends.clone(),
        ..*peak
    }
}
