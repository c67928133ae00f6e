//! Notes, remarks and doubts in words.

use leakfinder_analysis::{BoundState, Doubt, MIN_ITERATIONS, Remark, Seen};
use leakfinder_recording::{Account, Bytes, Gap, Note, Recording};

use crate::units::{bytes, counted};

pub(crate) fn note(note: &Note) -> String {
    match note {
        Note::NoStatm(error) => {
            format!("/proc/self/statm cannot be read ({error}), so mappings went unmeasured.")
        }
        Note::NoPages(error) => {
            format!("/proc/self/smaps cannot be read ({error}), so what the resident pages hold is unknown.")
        }
        Note::NoPins(error) => {
            format!("The live blocks cannot be listed ({error}), so fragmentation has no line.")
        }
        Note::NoMallocTotals => {
            "This C library gives no malloc totals, so `mapped` includes `native`.".into()
        }
        Note::NoHooks => "`malloc` and `mmap` cannot be hooked here, as in a static or musl build. Their \
            memory is measured by counters, and so has a step and no line."
            .into(),
        Note::TooManyRequests => "So many requests were in flight that the memory of some was counted \
            under the names of their threads."
            .into(),
        Note::MappedFiles => "More and more files are mapped for reading. The kernel can drop their \
            pages, so they do not count as memory, but each takes address space and one of the \
            process's `vm.max_map_count` mappings."
            .into(),
        Note::TooManyStacks => "The program allocates from more distinct stacks than the finder keeps, \
            so memory from the later ones has a step and no line."
            .into(),
        Note::ShortOfMemory => "The finder's own memory ran short, so it stopped looking for lines. \
            Rates and steps are still measured."
            .into(),
        Note::TooManySteps(most) => {
            format!("There are more than {most} distinct steps. The rest are pooled as `other steps`.")
        }
        Note::TooManyFields(most) => {
            format!("There are more than {most} distinct fields. The rest were left out.")
        }
        Note::StepsGuessed => "Millions of runs of steps still have live blocks, so some newer \
            blocks were counted in the step that usually comes next, not in their own."
            .into(),
        Note::StrayCheckpoint => "A checkpoint ran on another thread, outside any iteration, and was \
            ignored. What such a thread allocates is counted under its name, unless its work is wrapped in \
            `leakfinder::in_current`."
            .into(),
        Note::StrayIteration => "Iterations on a thread that runs another finder's loop were not counted.".into(),
        Note::NoScan(error) => format!(
            "The heap cannot be scanned ({error}), so the report gives the step that allocates the \
             memory, not the one that keeps it, and a census has no lines."
        ),
        Note::SourceChanged(file) => format!(
            "{file} was changed while the program ran, so its text is not shown. Line numbers are \
             those of the build."
        ),
        Note::PartialScan => {
            "The heap is too large for the time or the memory that a scan may take, so the scan was \
             partial."
                .into()
        }
        Note::PartialCensus => {
            "There are too many live blocks to list, so the census is partial.".into()
        }
        Note::NotRecorded { path, error } => {
            format!("The recording cannot be written to {path}: {error}.")
        }
        Note::Text(text) => text.clone(),
    }
}

pub(super) fn gap(gap: &Gap) -> String {
    match gap {
        Gap::NoAllocator => {
            "the heap went unmeasured; install `leakfinder::Allocator` as the global allocator"
        }
        Gap::NoMappings(error) => {
            return format!(
                "/proc cannot be read ({error}), so a leak of mappings would go unseen; judge \
                 only the heap with `this_thread_only`"
            );
        }
        Gap::NoCudaFeature => {
            "the program uses CUDA, but device allocations went unmeasured; build leakfinder with \
             its `cuda` feature: `leakfinder = { features = [\"cuda\"] }`"
        }
        Gap::HookBypassed => {
            "the program uses CUDA, but no device allocation came through the hook and the device \
             has no pool counters; it may have been given the driver's addresses by a library that was not hooked yet"
        }
        Gap::NoLedger => "there was no memory for a ledger, or the loop's thread was ending",
        Gap::NoRecords => "some blocks went uncounted, because there was no memory for their records",
        Gap::ThreadTaken => {
            "another finder was already running on this thread; finish that one first, or use it \
             for this loop too"
        }
        Gap::InternalError => {
            "leakfinder met an internal error and stopped watching; please report it"
        }
        Gap::Forked => "the finder was made before a fork; make another in the child",
        Gap::SwitchedOff => {
            "nothing was measured, because LEAKFINDER=off; unset it to watch the loop"
        }
        Gap::CompiledOut => "nothing was measured, because leakfinder was built with its feature `off`",
        Gap::Text(text) => text,
    }
    .into()
}

fn account(recording: &Recording, account: Account) -> String {
    match account.step.and_then(|step| recording.steps.get(step)) {
        Some(step) => format!("The {} memory born in `{}`", account.memory, step.name),
        None => format!("The process's {} memory", account.memory),
    }
}

/// True for a remark that neither limits the answer nor asks the user to do anything.
pub(super) fn only_explains(remark: &Remark) -> bool {
    matches!(
        remark,
        Remark::Stopped(..)
            | Remark::Turnover(_)
            | Remark::NoCheckpoints
            | Remark::Bound { state: BoundState::Filling(_), .. }
    )
}

pub(super) fn remark(recording: &Recording, remark: &Remark) -> String {
    match *remark {
        Remark::OtherThread(which, rate) => format!(
            "{} grows by {} per iteration, but only the loop's own thread is judged.",
            account(recording, which),
            Bytes(rate)
        ),
        Remark::Stopped(which, at) => {
            format!("{} grew until iteration {at} and has been flat since.", account(recording, which))
        }
        Remark::Turnover(memory) => format!(
            "New {memory} memory replaces older memory at the same rate, as in a buffer that was \
             filled before the loop. That is not counted as growth."
        ),
        Remark::Bound { ref name, bytes: most, state } => {
            let most = bytes(most);
            match state {
                BoundState::Filling(total) => {
                    format!("`{name}` is still growing, at {} of its declared {most}.", bytes(total))
                }
                BoundState::Outgrown => format!("`{name}` has outgrown its declared bound of {most}."),
                BoundState::NoSuchStep => {
                    format!("A bound was declared for `{name}`, but no step has that name.")
                }
                BoundState::GrowthIsElsewhere => {
                    format!("A bound was declared for `{name}`, but nothing was seen to grow there.")
                }
            }
        }
        Remark::Crowding => "Ever more requests are in flight, and some memory outside their steps \
            grows along with them. That is not counted as a leak. If the load is steady, some requests never end."
            .into(),
        Remark::DeviceTaken(memory, taken) => format!(
            "{memory} has lost {} that no hook saw: to another process, or to this one's streams, handles \
             or modules. NVML has no count for this process, as in many containers, so that is not judged.",
            bytes(taken)
        ),
        Remark::NoAllocator => "`leakfinder::Allocator` is not installed, so `heap` is all of \
            malloc's memory and only counters were read. With it the report gives exact rates, and \
            the step and line that keep the memory: `#[global_allocator] static ALLOC: \
            leakfinder::Allocator = leakfinder::Allocator::system();`"
            .into(),
        Remark::NoCheckpoints => "The loop has no checkpoints, so its whole body is the step \
            `end`. Add `checkpoint!(\"name\")` after each part of it, or put `#[leakfinder::steps]` \
            on its function."
            .into(),
        Remark::NoLineTables => "The line is missing, as happens when the binary has no line \
            tables. Add `debug = \"line-tables-only\"` under `[profile.release]` in Cargo.toml, and \
            do not strip it."
            .into(),
        Remark::DebugFileMissing => "The line is missing, and the binary's debug information is in other \
            files. Put its `.dwp` or `.debug` file beside it, or build with `split-debuginfo = \"off\"`."
            .into(),
        Remark::BinaryReplaced(ref path) => format!(
            "{path} was replaced while the program ran, so a line is missing. With a copy of the old \
             file, `leakfinder report --binary FILE RECORDING` adds it."
        ),
        Remark::Unresolved => "Memory was too short to read debug symbols, so a line is missing. A \
            recording has its address: `leakfinder run -- COMMAND` adds the line, and so does \
            `leakfinder report --binary PROGRAM RECORDING`."
            .into(),

        Remark::PastHook { memory, unseen, used } => format!(
            "The hook sees less than the pool of {memory} does: {} of {} in use went past it. \
             That part is judged by the pool's counter.",
            Bytes(unseen),
            bytes(used)
        ),
    }
}

pub(super) fn accumulation(recording: &Recording) -> String {
    let advice = match recording.fatal_failure().is_some() {
        true => "accumulate over fewer iterations, since this many do not fit",
        false => "a run that reaches that point will clear it",
    };
    format!(
        "None of this memory has been given back yet. If it is accumulation, such as a sum of \
         losses that is reset after `backward`, it is no leak: {advice}."
    )
}

pub(super) fn doubt(recording: &Recording, doubt: &Doubt) -> String {
    match *doubt {
        Doubt::Unmeasured(ref why) => gap(why),
        Doubt::TooShort(ref seen) => too_short(recording, seen),
        Doubt::JustStopped { account: which, rate, at } => format!(
            "{} grew by {} per iteration until iteration {at}, too near the end to call it flat; a \
             run of {} iterations would settle it",
            account(recording, which),
            Bytes(rate),
            at.saturating_add(at / 2)
        ),
        Doubt::DroppedAtTheEnd { account: which, rate } => format!(
            "{} grew by {} per iteration and was freed only as the run ended, so it may be a leak; \
             to settle it, call `finish()` before you drop the server's state",
            account(recording, which),
            Bytes(rate)
        ),
        Doubt::Unclear { account: which, rate } => format!(
            "{} has risen by about {} per iteration, but too seldom or for too short a time to tell a \
             leak from things that are built once; a run twice as long would settle it",
            account(recording, which),
            Bytes(rate)
        ),
        Doubt::Resident(rate) => format!(
            "resident memory rises by about {} per iteration while the live blocks do not; it may be \
             older blocks or statics that are being filled, and a run that sees it stop would settle it",
            Bytes(rate)
        ),
        Doubt::NearTolerance { account: which, rate } => format!(
            "{} grows by about {} per iteration, but too unevenly to tell whether that is over the \
             tolerance; a longer run would settle it",
            account(recording, which),
            Bytes(rate)
        ),
        Doubt::Unassigned { account: which, rate } => format!(
            "{} grows by {} per iteration, but another finder's loop ran, and may be the cause; run \
             this loop alone, or judge only its own thread with `this_thread_only`",
            account(recording, which),
            Bytes(rate)
        ),
        Doubt::Crowding { account: which, rate } => format!(
            "{} grows by {} per iteration while ever more requests are in flight; a run under steady load \
             would settle it",
            account(recording, which),
            Bytes(rate)
        ),
        Doubt::NoHolder { memory, rate } => format!(
            "{memory} memory rose by {} in each of the last iterations, but into no one holder, as \
             when several things are each built once; a few more iterations would settle it",
            Bytes(rate)
        ),
    }
}

fn too_short(recording: &Recording, seen: &[Seen]) -> String {
    let course = |&Seen { memory, first, highest, last }: &Seen| {
        let [from, most, to] = [first, highest, last].map(bytes);
        match (first == highest && first == last, highest > first.max(last)) {
            (true, _) => format!("{memory} memory was {from} after each"),
            (_, true) => format!("{memory} memory went from {from} up to {most} and back to {to}"),
            _ => format!("{memory} memory went from {from} after the first to {to} after the last"),
        }
    };
    let ended = recording.sampled_iterations();
    let mut parts = vec![match ended {
        0 => "no iterations came to their end".to_owned(),
        _ => format!("only {} ended", counted(ended, "iteration")),
    }];
    parts.extend(seen.iter().map(course));
    parts.push(match recording.fatal_failure().is_some() {
        true => "an allocation then failed, too soon for any growth to show".into(),
        false => format!("it takes {MIN_ITERATIONS} iterations to rule out a slow leak"),
    });
    parts.join("; ")
}
