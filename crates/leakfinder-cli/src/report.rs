//! `leakfinder report`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use leakfinder_recording::file;

use crate::args::ReportArgs;
use crate::binary::Binary;
use crate::folder::{self, Input};
use crate::load::{judge, load};
use crate::output::{self, Status};

pub(crate) fn report(args: &ReportArgs) -> anyhow::Result<Status> {
    if let Some(path) = args.html.as_ref().or(args.perfetto.as_ref()) {
        refuse_recording(path)?;
    }
    let binary = args.binary.as_deref().map(Binary::open).transpose()?;
    let loaded = load(&inputs(&args.paths), |path, mut recording| {
        let added = binary.iter().try_for_each(|binary| binary.add_lines(&mut recording));
        let added = added.with_context(|| format!("{}: cannot be given its lines", path.display()));
        (judge(&recording), added.map(|()| args.perfetto.is_some().then_some(recording)))
    });
    let (loaded, recordings) = loaded.unzip();
    let recordings = recordings.into_iter().collect::<anyhow::Result<Vec<_>>>()?;
    if loaded.items.is_empty() {
        if loaded.is_complete() {
            let names: Vec<_> = args.paths.iter().map(|path| path.display().to_string()).collect();
            bail!("{}: holds no recording; make one with `leakfinder run`", names.join(", "));
        }
        return Ok(Status::Error);
    }

    let (findings, status) = loaded.merge();
    if let Some(path) = &args.html {
        write(path, |file| file.write_all(leakfinder_report::html(&findings).as_bytes()))?;
    } else if let Some(path) = &args.perfetto {
        let recordings: Vec<_> = recordings.into_iter().flatten().collect();
        write(path, |file| leakfinder_report::perfetto(&recordings, file))?;
    } else {
        output::print(&findings, args.json)?;
    }
    Ok(status)
}

/// The files that `paths` name, each once.
fn inputs(paths: &[PathBuf]) -> Vec<Input> {
    // What cannot be listed is read as a file, which either works or gives the cause.
    let as_file = |path: &PathBuf| vec![Input { path: path.clone(), optional: false }];
    let mut seen = HashSet::new();
    (paths.iter())
        .flat_map(|path| folder::list(path).unwrap_or_else(|_| as_file(path)))
        .filter(|Input { path, .. }| seen.insert(fs::canonicalize(path).unwrap_or(path.clone())))
        .collect()
}

/// `report --html *.jsonl` takes the first recording for the output.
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
