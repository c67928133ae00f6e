//! `leakfinder report`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, bail};
use leakfinder_recording::{Profile, Recording, file};

use crate::args::ReportArgs;
use crate::binary::Binary;
use crate::folder::inputs;
use crate::load::{judge, load};
use crate::output::{self, Form, Status};

pub(crate) fn report(args: &ReportArgs) -> anyhow::Result<Status> {
    // The value of `--csv` is the file to write if it is named *.csv, and otherwise a recording.
    let mut csv_file = None;
    let mut paths = args.paths.clone();
    if let Some(Some(path)) = &args.csv {
        if path.extension() == Some("csv".as_ref()) {
            csv_file = Some(path);
        } else {
            paths.insert(0, path.clone());
        }
    }
    if paths.is_empty() {
        bail!("no recording was named: leakfinder report --csv FILE_OR_FOLDER");
    }
    for path in [&args.html, &args.perfetto, &args.pprof].into_iter().flatten().chain(csv_file) {
        refuse_recording(path)?;
    }
    let wants_recordings = args.perfetto.is_some() || args.pprof.is_some() || args.csv.is_some();
    let binary = args.binary.as_deref().map(Binary::open).transpose()?;
    let loaded = load(&inputs(&paths), |path, mut recording| {
        let added = match &binary {
            Some(binary) => binary.add_lines(&mut recording),
            None => Ok(()),
        };
        let added = added.with_context(|| format!("{}: cannot be given its lines", path.display()));
        (judge(&recording), added.map(|()| wants_recordings.then_some(recording)))
    });
    let (loaded, recordings) = loaded.unzip();
    let recordings = recordings.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
    if loaded.items.is_empty() {
        if loaded.is_complete() {
            let names: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
            bail!("{}: holds no recording; make one with `leakfinder run`", names.join(", "));
        }
        return Ok(Status::Error);
    }

    let several_runs =
        leakfinder_report::several_runs(&leakfinder_report::by_run(loaded.items.clone()));
    let (mut findings, status) = loaded.merge();
    findings.notes.splice(0..0, several_runs);
    let recordings: Vec<_> = recordings.into_iter().flatten().collect();
    if let Some(path) = &args.html {
        write(path, |file| file.write_all(leakfinder_report::html(&findings).as_bytes()))?;
    } else if let Some(path) = &args.perfetto {
        write(path, |file| leakfinder_report::perfetto(&recordings, file))?;
    } else if let Some(path) = &args.pprof {
        let profiles = recordings.iter().map(profile).collect::<anyhow::Result<Vec<_>>>()?;
        write(path, |file| leakfinder_report::pprof(profiles, file))?;
    } else if let Some(path) = csv_file {
        write(path, |file| leakfinder_report::csv(&recordings, file))?;
    } else if args.csv.is_some() {
        let mut rows = Vec::new();
        leakfinder_report::csv(&recordings, &mut rows)?;
        output::to_stdout(&rows)?;
    } else {
        output::print(&findings, Form { json: args.json, full: args.full })?;
    }
    Ok(args.gates.apply(
        status,
        &findings,
        (!findings.ended).then(|| "a recording has no ending".into()),
    ))
}

fn profile(recording: &Recording) -> anyhow::Result<&Profile> {
    let program = &recording.run.program;
    match recording.profile.as_deref() {
        None => bail!(
            "the recording of `{program}` has no live memory by stack: it is of a format before 4, \
             or the run ended too early or had too little memory left"
        ),
        Some(profile) if profile.unresolved.is_some() => bail!(
            "the recording of `{program}` has its stacks only as addresses; name the program with \
             --binary"
        ),
        Some(profile) => Ok(profile),
    }
}

/// Refuses to overwrite a recording, as `report --html *.jsonl` would do to the first one.
fn refuse_recording(path: &Path) -> anyhow::Result<()> {
    if path.is_file() && !file::read(path).is_err_and(|error| error.is_not_a_recording()) {
        bail!(
            "{}: will not overwrite what may be a recording; name another file to write",
            path.display()
        );
    }
    Ok(())
}

fn write(
    path: &Path,
    render: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> anyhow::Result<()> {
    let written = File::create(path).map(BufWriter::new).and_then(|mut file| {
        render(&mut file)?;
        file.flush()
    });
    written.with_context(|| format!("{}: cannot be written", path.display()))?;
    output::say(format_args!("wrote {}", path.display()));
    Ok(())
}
