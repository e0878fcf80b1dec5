//! The processes below this one, orphans included, so that none is left behind.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, WaitOptions};

use super::signals;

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

/// A process's name, and the fields that follow it in its `stat` file: first its state, then its parent.
fn stat(id: i32) -> Option<(String, Vec<String>)> {
    let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
    Some((
        name.into(),
        rest.split_whitespace().take(2).map(String::from).collect(),
    ))
}

pub fn parent_of(id: i32) -> Option<i32> {
    stat(id)?
        .1
        .get(1)?
        .parse()
        .ok()
        .filter(|parent| *parent > 0)
}

pub fn ancestors_of(id: i32) -> impl Iterator<Item = i32> {
    std::iter::successors(parent_of(id), |id| parent_of(*id))
}

pub fn is_stopped(id: i32) -> bool {
    stat(id).is_some_and(|(_, fields)| fields.first().is_some_and(|state| state == "T"))
}

pub fn is_jobtile(id: i32) -> bool {
    stat(id).is_some_and(|(name, _)| name == "jobtile")
        || fs::read_link(format!("/proc/{id}/exe"))
            .is_ok_and(|own| std::env::current_exe().is_ok_and(|ours| ours == own))
}

pub fn children_of(parent: i32) -> Vec<i32> {
    if let Ok(list) = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")) {
        return list
            .split_whitespace()
            .filter_map(|id| id.parse().ok())
            .collect();
    }
    all().filter(|id| parent_of(*id) == Some(parent)).collect()
}

pub fn descendants_of(root: i32) -> Vec<i32> {
    let children_of_all_threads = |id: i32| {
        let threads = fs::read_dir(format!("/proc/{id}/task"))
            .into_iter()
            .flatten()
            .flatten();
        let lists: Vec<String> = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        if lists.is_empty() {
            children_of(id)
        } else {
            lists
                .join(" ")
                .split_whitespace()
                .filter_map(|id| id.parse().ok())
                .collect()
        }
    };
    children_of_all_threads(root)
        .into_iter()
        .flat_map(|child| [vec![child], descendants_of(child)].concat())
        .collect()
}

fn own_children() -> Vec<i32> {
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
            strangers: own_children(),
        }
    }

    /// The names of the children that still run when those that are about to end have had `patience`.
    pub fn leftovers(&self, patience: Duration) -> Vec<String> {
        let start = Instant::now();
        loop {
            while self.reap().is_some() {}
            let mut children = own_children();
            children.retain(|id| !self.strangers.contains(id));
            if children.is_empty() || start.elapsed() >= patience {
                return children
                    .into_iter()
                    .filter_map(|id| Some(stat(id)?.0))
                    .collect();
            }
            std::thread::sleep(
                (start.elapsed() / 4).clamp(Duration::from_millis(1), Duration::from_millis(100)),
            );
        }
    }

    /// A child that has ended, if there is one.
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
        loop {
            let mut children = own_children();
            children.retain(|id| !self.strangers.contains(id));
            if children.is_empty() {
                return;
            }
            // A child that has become another user's cannot be killed, and must not be waited for.
            let is_ours = |id: &i32| {
                Pid::from_raw(*id).is_some_and(|id| process::test_kill_process(id).is_ok())
            };
            let (ours, foreign): (Vec<i32>, Vec<i32>) = children.into_iter().partition(is_ours);
            self.strangers.extend(foreign);
            ours.iter()
                .for_each(|id| signals::send(*id, signals::SIGKILL));
            ours.iter()
                .for_each(|id| _ = process::waitpid(Pid::from_raw(*id), WaitOptions::empty()));
        }
    }
}
