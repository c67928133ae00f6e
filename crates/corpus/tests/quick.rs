//! Drives the scoreboard's binary.

use std::process::{Command, Output};

fn corpus(args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_corpus")).args(args).output().unwrap()
}

#[test]
fn the_quick_part_meets_the_targets() {
    let output = corpus(&["--quick"]);
    let board = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{board}{}", String::from_utf8_lossy(&output.stderr));
    for row in ["leaks found", "look-alikes cleared", "fixed twins cleared", "step by bisection"] {
        assert!(board.contains(row), "{row} was not scored:\n{board}");
    }
}

#[test]
fn a_run_of_nothing_is_an_error_and_not_a_pass() {
    for args in [&["no_such_case"][..], &["--seeds", "0"], &["--show", "no_such_case"], &["--fast"]]
    {
        assert_eq!(corpus(args).status.code(), Some(2), "{args:?}");
    }
}
