//! The processes below this one, orphans included, so that none is left behind.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::{self, Pid, WaitOptions};

use super::signals;

pub struct Tree {
    /// Children that were there before, as after `helper & exec jobtile run`. They are not ours to end.
    strangers: Vec<i32>,
}

pub fn children_of(parent: i32) -> Vec<i32> {
    if let Ok(list) = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children")) {
        return list.split_whitespace().filter_map(|id| id.parse().ok()).collect();
    }
    let ids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<i32>().ok());
    let parent_of = |id: i32| {
        fs::read_to_string(format!("/proc/{id}/stat")).ok()?.rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    ids.filter(|id| parent_of(*id) == Some(parent)).collect()
}

pub fn descendants_of(root: i32) -> Vec<i32> {
    let children_of_all_threads = |id: i32| {
        let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
        let lists: Vec<String> =
            threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
        if lists.is_empty() {
            children_of(id)
        } else {
            lists.join(" ").split_whitespace().filter_map(|id| id.parse().ok()).collect()
        }
    };
    children_of_all_threads(root).into_iter().flat_map(|child| [vec![child], descendants_of(child)].concat()).collect()
}

fn own_children() -> Vec<i32> {
    // Asking the kernel first spares the search of /proc in the usual case, where there is none.
    let options = process::WaitIdOptions::EXITED | process::WaitIdOptions::NOHANG | process::WaitIdOptions::NOWAIT;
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
        Self { strangers: own_children() }
    }

    /// A child that has ended, if there is one.
    pub fn reap(&self) -> Option<(i32, ExitStatus)> {
        let (id, status) = process::wait(WaitOptions::NOHANG).ok()??;
        Some((id.as_raw_nonzero().get(), ExitStatus::from_raw(status.as_raw())))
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
            let is_ours = |id: &i32| Pid::from_raw(*id).is_some_and(|id| process::test_kill_process(id).is_ok());
            let (ours, foreign): (Vec<i32>, Vec<i32>) = children.into_iter().partition(is_ours);
            self.strangers.extend(foreign);
            ours.iter().for_each(|id| signals::send(*id, signals::SIGKILL));
            ours.iter().for_each(|id| _ = process::waitpid(Pid::from_raw(*id), WaitOptions::empty()));
        }
    }
}
