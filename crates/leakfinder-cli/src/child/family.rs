//! The command's process and all that descend from it.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};

pub(super) struct Family {
    child: Pid,
    status: Option<ExitStatus>,
}

impl Family {
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        // Adopting orphans keeps them among our descendants. If that fails, they only miss our
        // signals.
        #[cfg(target_os = "linux")]
        let _ = process::set_child_subreaper(Some(process::getpid()));
        Ok(Self { child: Pid::from_child(&command.spawn()?), status: None })
    }

    /// Collects the processes that have ended, and returns the command's status if it has one.
    pub(super) fn reap(&mut self) -> io::Result<Option<ExitStatus>> {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.child => {
                    self.status.get_or_insert(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return Ok(self.status),
                Err(Errno::CHILD) if self.status.is_some() => return Ok(self.status),
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub(super) fn is_gone(&self) -> bool {
        self.status.is_some() && descendants().is_empty()
    }

    pub(super) fn signal_child(&self, signal: i32) {
        // Once the child is reaped, its id may be another process's.
        if self.status.is_none() {
            send(self.child, signal);
        }
    }

    pub(super) fn signal_all(&self, signal: i32) {
        let descendants = descendants();
        self.signal_child(signal);
        for pid in descendants {
            if pid != self.child {
                send(pid, signal);
            }
        }
    }
}

fn send(pid: Pid, signal: i32) {
    if let Some(signal) = Signal::from_named_raw(signal) {
        // The process may have ended since it was listed.
        _ = process::kill_process(pid, signal);
    }
}

/// The living descendants of this process. Where there is no `/proc`, none are known.
fn descendants() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut others: Vec<_> =
        pids.filter_map(|pid| Some((Pid::from_raw(pid)?, parent_if_alive(pid)?))).collect();

    let (mut found, mut parents) = (Vec::new(), vec![process::getpid()]);
    while let Some(parent) = parents.pop() {
        for (pid, _) in others.extract_if(.., |&mut (_, its_parent)| its_parent == parent) {
            found.push(pid);
            parents.push(pid);
        }
    }
    found
}

fn parent_if_alive(pid: i32) -> Option<Pid> {
    // "PID (NAME) STATE PARENT …", where the name may hold any bytes.
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    let (state, parent) = (fields.next()?, fields.next()?);
    let is_zombie = state == "Z";
    if is_zombie { None } else { Pid::from_raw(parent.parse().ok()?) }
}
