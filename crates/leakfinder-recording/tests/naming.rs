//! Which file a run gets.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, thread};

use leakfinder_recording::Run;
use leakfinder_recording::file::{self, Writer};

fn create(path: &Path, rank: Option<u32>) -> PathBuf {
    let run = Run { program: "my/train".into(), pid: 7, rank, ..Run::default() };
    Writer::create(path, &run).unwrap().path().to_owned()
}

#[test]
fn a_path_is_taken_as_a_file_or_a_folder() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir(root.path().join("old.d")).unwrap();
    fs::write(root.path().join("empty"), "").unwrap();
    for (wanted, rank, expected) in [
        ("new/run.jsonl", None, "new/run.jsonl"),
        ("new/run.jsonl", None, "new/run-2.jsonl"),
        ("new/run.jsonl", Some(3), "new/run.rank3.jsonl"),
        ("old.d", None, "old.d/my_train-7.jsonl"),
        ("slash.d/", None, "slash.d/my_train-7.jsonl"),
        ("bare", Some(0), "bare/my_train-7.rank0.jsonl"),
        ("empty", None, "empty"),
        ("empty", None, "empty-2"),
    ] {
        assert_eq!(create(&root.path().join(wanted), rank), root.path().join(expected));
    }
}

#[test]
fn finders_that_start_at_once_each_get_a_file() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("run.jsonl");
    let paths: HashSet<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..32).map(|_| scope.spawn(|| create(&path, None))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(paths.len(), 32);
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 32);
    assert!(paths.iter().all(|path| file::read(path).is_ok()));
}

#[cfg(unix)]
#[test]
fn what_is_neither_file_nor_folder_is_left_alone() {
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("socket.jsonl");
    let _socket = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let error = Writer::create(&path, &Run::default()).unwrap_err();
    assert!(error.to_string().contains("neither a regular file nor a folder"));
}
