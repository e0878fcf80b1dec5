//! Finds, reaps and kills the processes below this one, orphans included, so that none is left behind.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, WaitOptions};

use super::signals;

/// The processes below this one. Those that still run are killed when the tree is dropped.
pub struct Tree {
    /// Children that were there before, as after `helper & exec jobtile run`. They are not ours to end.
    strangers: Vec<i32>,
}

/// The ids of all of this host's processes.
pub fn all() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The first fields of a process's `/proc/PID/stat` file.
struct Stat {
    name: String,
    is_stopped: bool,
    parent: Option<i32>,
    group: Option<i32>,
}

fn stat(id: i32) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    // The name stands in parentheses, and may itself hold some.
    let (_, after_id) = text.split_once('(')?;
    let (name, after_name) = after_id.rsplit_once(')')?;
    let mut fields = after_name.split_whitespace();
    let state = fields.next();
    let parent = fields.next().and_then(|field| field.parse().ok());
    let group = fields.next().and_then(|field| field.parse().ok());
    Some(Stat {
        name: name.into(),
        is_stopped: state == Some("T"),
        parent,
        group,
    })
}

/// The id of a process's parent. Returns `None` if the process has gone or has no parent.
pub fn parent_of(id: i32) -> Option<i32> {
    stat(id)?.parent.filter(|parent| *parent > 0)
}

/// The process's parent, that one's parent, and so on up to the first process.
pub fn ancestors_of(id: i32) -> impl Iterator<Item = i32> {
    std::iter::successors(parent_of(id), |id| parent_of(*id))
}

/// The id of a process's group.
pub fn group_of(id: i32) -> Option<i32> {
    stat(id)?.group
}

/// The value that a variable had when the process started its program.
pub fn variable_of(id: i32, name: &str) -> Option<OsString> {
    let environment = fs::read(format!("/proc/{id}/environ")).ok()?;
    let mut variables = environment.split(|byte| *byte == 0);
    let value = variables
        .find_map(|variable| variable.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(OsStr::from_bytes(value).into())
}

/// Whether the process catches, ignores or blocks the signal, and so could outlive it.
pub fn may_survive(id: i32, signal: i32) -> bool {
    let Ok(status) = fs::read(format!("/proc/{id}/status")) else {
        return true;
    };
    for line in String::from_utf8_lossy(&status).lines() {
        if let Some(("SigBlk" | "SigIgn" | "SigCgt", mask)) = line.split_once(':')
            && u128::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask >> (signal - 1) & 1 == 1)
        {
            return true;
        }
    }
    false
}

/// Whether a signal has suspended the process.
pub fn is_stopped(id: i32) -> bool {
    stat(id).is_some_and(|stat| stat.is_stopped)
}

/// Whether the process is named `jobtile`, or runs the same file as this one.
pub fn is_jobtile(id: i32) -> bool {
    if stat(id).is_some_and(|stat| stat.name == "jobtile") {
        return true;
    }
    let Ok(program) = fs::read_link(format!("/proc/{id}/exe")) else {
        return false;
    };
    std::env::current_exe().is_ok_and(|this_program| this_program == program)
}

fn parse_ids(list: &str) -> Vec<i32> {
    list.split_whitespace()
        .filter_map(|id| id.parse().ok())
        .collect()
}

/// The children of a process's main thread. Where the kernel keeps no such list, all of `/proc` is searched.
pub fn children_of(parent: i32) -> Vec<i32> {
    match fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")) {
        Ok(list) => parse_ids(&list),
        Err(_) => all().filter(|id| parent_of(*id) == Some(parent)).collect(),
    }
}

fn children_of_all_threads(parent: i32) -> Vec<i32> {
    let mut lists = Vec::new();
    if let Ok(threads) = fs::read_dir(format!("/proc/{parent}/task")) {
        for thread in threads.flatten() {
            if let Ok(list) = fs::read_to_string(thread.path().join("children")) {
                lists.push(list);
            }
        }
    }
    if lists.is_empty() {
        return children_of(parent);
    }
    parse_ids(&lists.join(" "))
}

/// All processes below `root`, each before its own children.
pub fn descendants_of(root: i32) -> Vec<i32> {
    let mut descendants = Vec::new();
    for child in children_of_all_threads(root) {
        descendants.push(child);
        descendants.extend(descendants_of(child));
    }
    descendants
}

fn children_of_this_process() -> Vec<i32> {
    // Asking the kernel first spares the search of /proc in the usual case, where there is none.
    let options = process::WaitIdOptions::EXITED
        | process::WaitIdOptions::NOHANG
        | process::WaitIdOptions::NOWAIT;
    if process::waitid(process::WaitId::All, options).is_err() {
        Vec::new()
    } else {
        children_of(std::process::id() as i32)
    }
}

impl Tree {
    /// Orphans below this process become its children from now on.
    pub fn adopt() -> Self {
        let _ = process::set_child_subreaper(Some(process::getpid()));
        Self {
            strangers: children_of_this_process(),
        }
    }

    /// Waits at most `timeout` for the children to end, and returns the names of those that still run.
    pub fn leftovers(&self, timeout: Duration) -> Vec<String> {
        let start = Instant::now();
        loop {
            while self.reap().is_some() {}
            let children = self.children();
            if children.is_empty() || start.elapsed() >= timeout {
                return children
                    .into_iter()
                    .filter_map(stat)
                    .map(|stat| stat.name)
                    .collect();
            }
            let pause =
                (start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(100));
            std::thread::sleep(pause);
        }
    }

    /// The children that are this tree's to end.
    pub fn children(&self) -> Vec<i32> {
        let mut children = children_of_this_process();
        children.retain(|id| !self.strangers.contains(id));
        children
    }

    /// Collects children that have ended, up to `child`. Returns its status if it is among them, and does not wait.
    pub fn reap_until(&self, child: i32) -> Option<ExitStatus> {
        while let Some((id, status)) = self.reap() {
            if id == child {
                return Some(status);
            }
        }
        None
    }

    /// Collects a child that has ended, if there is one, and returns its id and its status.
    pub fn reap(&self) -> Option<(i32, ExitStatus)> {
        let (id, status) = process::wait(WaitOptions::NOHANG).ok()??;
        Some((
            id.as_raw_nonzero().get(),
            ExitStatus::from_raw(status.as_raw()),
        ))
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        // The children of a killed child are adopted, and are killed in the next round.
        loop {
            let children = self.children();
            if children.is_empty() {
                return;
            }
            // A child that has become another user's cannot be killed, and must not be waited for.
            let (killable, foreign): (Vec<i32>, Vec<i32>) =
                children.into_iter().partition(|id| can_signal(*id));
            self.strangers.extend(foreign);
            for &id in &killable {
                signals::send(id, signals::SIGKILL);
            }
            for &id in &killable {
                let _ = process::waitpid(Pid::from_raw(id), WaitOptions::empty());
            }
        }
    }
}

/// Whether the process group has a member.
pub fn has_group(id: i32) -> bool {
    Pid::from_raw(id).is_some_and(|group| process::test_kill_process_group(group).is_ok())
}

fn can_signal(id: i32) -> bool {
    Pid::from_raw(id).is_some_and(|pid| process::test_kill_process(pid).is_ok())
}
