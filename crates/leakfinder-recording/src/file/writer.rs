//! Keeps a file up to date with a live recording.

use std::fs::{self, File};
use std::io::{self, Read};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use super::format::{FORMAT, MIB, VERSION};
use super::line::{Header, Line};
use super::naming;
use super::sink::Sink;
use crate::{Evidence, Peak, Profile, Recording, Run, Sample, Snapshot};

/// A file smaller than this is only ever appended to.
const SMALL_BYTES: u64 = 4 * MIB;
/// The most that is appended to a thinned copy before the next one is made.
const MAX_APPENDED_BYTES: u64 = 16 * MIB;

/// Keeps a file up to date with a live recording.
///
/// The work is split so that the recording need not stay locked during I/O: [`stage`](Self::stage)
/// only copies what is new, and [`flush`](Self::flush) writes it.
#[derive(Debug)]
pub struct Writer {
    path: PathBuf,
    header: Vec<u8>,
    sink: Sink,
    /// The file's length when it was last written anew.
    thinned_length: u64,
    staged: Vec<Line>,
    /// Whether `staged` starts from the beginning of the run, and so replaces the file.
    replacing: bool,
    covered: Covered,
}

/// How much of the recording is in the file or staged.
#[derive(Debug, Default)]
struct Covered {
    steps: usize,
    accounts: usize,
    fields: usize,
    iterations: u64,
    ticks: u64,
    snapshots: Vec<Weak<Snapshot>>,
    peaks: Vec<Weak<Peak>>,
    profile: Vec<Weak<Profile>>,
    evidence: Evidence,
}

impl Covered {
    /// Stages the lines for what `recording` has beyond what is covered, and marks that as covered.
    fn extend(&mut self, recording: &Recording, staged: &mut Vec<Line>) {
        let Recording {
            run: _,
            steps,
            accounts,
            fields,
            samples,
            ticks,
            snapshots,
            peaks,
            profile,
            evidence,
        } = recording;
        let already_staged = staged.len();

        staged.extend(new_entries(steps, &mut self.steps).map(Line::Step));
        staged.extend(new_entries(accounts, &mut self.accounts).map(Line::Account));
        staged.extend(new_entries(fields, &mut self.fields).map(Line::Field));

        staged.extend(changed_items(snapshots, &mut self.snapshots).map(Line::Snapshot));
        staged.extend(changed_items(peaks, &mut self.peaks).map(Line::Peak));
        staged.extend(changed_items(profile.as_slice(), &mut self.profile).map(Line::Profile));

        let mut ending = None;
        if *evidence != self.evidence {
            self.evidence.clone_from(evidence);
            let mut evidence = Box::new(evidence.clone());
            ending = evidence.ending.take();
            staged.push(Line::Evidence(evidence));
        }

        staged.extend(new_samples(samples, &mut self.iterations).map(Line::Sample));
        staged.extend(new_samples(ticks, &mut self.ticks).map(Line::Tick));

        staged.extend(ending.map(Line::Ending));
        if staged.len() > already_staged {
            staged.push(Line::Progress { iterations: recording.iterations() });
        }
    }
}

impl Writer {
    /// Makes a new file at `path`, or in it if it is a folder.
    ///
    /// A path that does not exist is a folder if it ends in a slash or has no extension. A rank
    /// is added to the file's name, and so is a number if another recording has that name.
    ///
    /// # Errors
    ///
    /// If the file cannot be made, or `path` is a device or a pipe.
    pub fn create(path: &Path, run: &Run) -> io::Result<Self> {
        let header = header(run)?;
        for path in naming::candidates(path, run)? {
            if let Some(sink) = claim(&path, &header)? {
                return Ok(Self {
                    path,
                    header,
                    sink,
                    thinned_length: 0,
                    staged: Vec::new(),
                    replacing: false,
                    covered: Covered::default(),
                });
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
    }

    /// Replaces a file by the whole of `recording`, in one step.
    ///
    /// # Errors
    ///
    /// If the new file cannot be written. The old one then stays as it is.
    pub fn rewrite(path: &Path, recording: &Recording) -> io::Result<()> {
        let mut lines = Vec::new();
        Covered::default().extend(recording, &mut lines);
        replace(path, &header(&recording.run)?, lines).map(drop)
    }

    /// The file, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Copies what the file lacks, which is never more than the recording itself. It does no I/O.
    pub fn stage(&mut self, recording: &Recording) {
        let just_ended = recording.evidence.ending != self.covered.evidence.ending;
        if self.has_grown_large(just_ended) {
            self.start_over();
        }
        self.covered.extend(recording, &mut self.staged);
    }

    /// Appends what is staged, or atomically replaces a file that has grown large.
    ///
    /// # Errors
    ///
    /// If the write fails. The file stays readable, and the next `stage` and `flush` try to
    /// write it anew.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.staged.is_empty() {
            return Ok(());
        }
        let lines = mem::take(&mut self.staged);
        let replacing = mem::take(&mut self.replacing);
        let written = if replacing { self.replace(lines) } else { self.sink.append(lines) };
        written.inspect_err(|_| self.start_over())
    }

    fn has_grown_large(&self, just_ended: bool) -> bool {
        // The final file is the one that is read and kept, so any saving is worth a rewrite then.
        let allowance = if just_ended { 0 } else { self.thinned_length.min(MAX_APPENDED_BYTES) };
        self.sink.length() > SMALL_BYTES.max(self.thinned_length + allowance)
    }

    fn start_over(&mut self) {
        self.staged.clear();
        self.covered = Covered::default();
        self.replacing = true;
    }

    fn replace(&mut self, lines: Vec<Line>) -> io::Result<()> {
        if self.was_taken_over() {
            return Err(io::Error::other("another file has taken its place"));
        }
        self.sink = replace(&self.path, &self.header, lines)?;
        self.thinned_length = self.sink.length();
        Ok(())
    }

    /// Whether the file was moved or deleted during the run, and its name used again.
    fn was_taken_over(&self) -> bool {
        let mut start = vec![0; self.header.len()];
        File::open(&self.path)
            .is_ok_and(|mut file| file.read_exact(&mut start).is_err() || start != self.header)
    }
}

fn header(run: &Run) -> io::Result<Vec<u8>> {
    let mut header = serde_json::to_vec(&Header { format: FORMAT.into(), version: VERSION, run })?;
    header.push(b'\n');
    Ok(header)
}

fn replace(path: &Path, header: &[u8], lines: Vec<Line>) -> io::Result<Sink> {
    let draft = naming::draft_of(path, "thinned");
    // A draft that a killed run left behind must not block this run.
    _ = fs::remove_file(&draft);
    publish(File::create_new(&draft)?, &draft, path, header, lines)
}

fn new_entries<'a, T: Clone>(table: &'a [T], covered: &mut usize) -> impl Iterator<Item = T> + 'a {
    table.iter().skip(mem::replace(covered, table.len())).cloned()
}

/// The samples that end after what is covered. Thinning may have merged written samples into the
/// first of them, which then supersedes those.
fn new_samples<'a>(
    samples: &'a [Sample],
    covered: &mut u64,
) -> impl Iterator<Item = Box<Sample>> + use<'a> {
    let known = samples.partition_point(|sample| sample.end() <= *covered);
    *covered = samples.last().map_or(0, Sample::end);
    samples[known..].iter().cloned().map(Box::new)
}

/// The items that are not yet covered, compared by address.
fn changed_items<'a, T>(
    items: &'a [Arc<T>],
    covered: &mut Vec<Weak<T>>,
) -> impl Iterator<Item = Arc<T>> + use<'a, T> {
    let known = mem::replace(covered, items.iter().map(Arc::downgrade).collect());
    items
        .iter()
        .filter(move |item| known.iter().all(|old| old.as_ptr() != Arc::as_ptr(item)))
        .cloned()
}

/// Takes `path` if it is free or an empty file. The draft serves as a lock against other finders,
/// and lets the file appear with its header, so that no reader finds it empty.
fn claim(path: &Path, header: &[u8]) -> io::Result<Option<Sink>> {
    let is_taken = || fs::symlink_metadata(path).is_ok_and(|old| !old.is_file() || old.len() > 0);
    if is_taken() {
        return Ok(None);
    }
    let draft = naming::draft_of(path, "new");
    match File::create_new(&draft) {
        Ok(_) if is_taken() => fs::remove_file(&draft).map(|()| None),
        Ok(file) => publish(file, &draft, path, header, Vec::new()).map(Some),
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
        Err(error) => Err(error),
    }
}

/// Fills `file`, which is open at `draft`, and moves it to `path`.
fn publish(
    file: File,
    draft: &Path,
    path: &Path,
    header: &[u8],
    lines: Vec<Line>,
) -> io::Result<Sink> {
    let published = Sink::start(file, header).and_then(|mut sink| {
        sink.append(lines)?;
        fs::rename(draft, path)?;
        Ok(sink)
    });
    published.inspect_err(|_| _ = fs::remove_file(draft))
}
