//! The source lines that a recording copies.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use leakfinder_recording::{Frame, Holder, Kind, Location, Note, Recording, Snapshot};

/// The evidence of a run that began a minute ago, where its one file was last changed `age` ago.
fn copied(age: Duration) -> leakfinder_recording::Evidence {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "history.push(loss);\n").unwrap();
    file.as_file().set_modified(SystemTime::now() - age).unwrap();

    let at = Some(Location { file: "main.rs".into(), line: 1, column: None });
    let holders = vec![Holder::new(Kind::GrowingCollection, vec![Frame { function: None, at }])];
    let mut recording = Recording::default();
    recording.run.started = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 60;
    recording.add_snapshot(Arc::new(Snapshot { holders, ..Snapshot::default() }));
    recording.copy_sources(|_| vec![file.path().to_owned()]);
    recording.evidence
}

#[test]
fn a_file_that_was_edited_during_the_run_is_not_quoted() {
    let untouched = copied(Duration::from_secs(3600));
    assert_eq!(
        (untouched.sources[0].text.as_str(), untouched.notes.len()),
        ("history.push(loss);", 0)
    );
    let edited = copied(Duration::from_secs(10));
    assert_eq!(
        (edited.sources, edited.notes),
        (Vec::new(), vec![Note::SourceChanged("main.rs".into())])
    );
}
