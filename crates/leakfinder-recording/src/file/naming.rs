//! Chooses a file that is this finder's alone.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs, io};

use super::format::EXTENSION;
use crate::Run;

/// The variables that torchrun, Open MPI, MPICH, PMIx, Cray's PALS and Slurm set. Launchers can be
/// nested, so an inner launcher's variable comes before an outer one's.
const RANK_VARIABLES: [&str; 6] =
    ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID"];
const MAX_PROGRAM_CHARS: usize = 64;

/// The rank that a launcher gave this process.
///
/// It is the first number among `RANK`, `OMPI_COMM_WORLD_RANK`, `PMI_RANK`, `PMIX_RANK`,
/// `PALS_RANKID` and `SLURM_PROCID`.
pub fn rank_from_env() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| env::var(name).ok()?.trim().parse().ok())
}

/// The paths that a run may take, best first. Their folder is made if it is missing.
pub(super) fn candidates(wanted: &Path, run: &Run) -> io::Result<impl Iterator<Item = PathBuf>> {
    let is_folder = names_a_folder(wanted)?;
    // The program may change its directory before the file is replaced.
    let mut path = path::absolute(wanted)?;
    if is_folder {
        path.push(format!("{}-{}.{EXTENSION}", plain_name(&run.program), run.pid));
    }
    if let Some(rank) = run.rank {
        path = with_suffix(&path, &format!(".rank{rank}"));
    }
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    Ok((1..=u32::MAX).map(move |attempt| match attempt {
        1 => path.clone(),
        _ => with_suffix(&path, &format!("-{attempt}")),
    }))
}

/// A hidden file beside `path`, from which it can be replaced in one step.
pub(super) fn draft_of(path: &Path, purpose: &str) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(format!(".{purpose}"));
    path.with_file_name(name)
}

fn names_a_folder(path: &Path) -> io::Result<bool> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() || found.is_file() => Ok(found.is_dir()),
        // A device must never be replaced, and a pipe could block the run.
        Ok(_) => Err(io::Error::other("it is neither a regular file nor a folder")),
        Err(_) => {
            let has_slash = path.to_string_lossy().ends_with(path::is_separator);
            Ok(has_slash || path.extension().is_none())
        }
    }
}

fn plain_name(program: &str) -> String {
    if program.is_empty() {
        return "run".into();
    }
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    program.chars().take(MAX_PROGRAM_CHARS).map(plain).collect()
}

/// Puts `suffix` before the extension.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(suffix);
    if let Some(extension) = path.extension() {
        name.push(".");
        name.push(extension);
    }
    path.with_file_name(name)
}
