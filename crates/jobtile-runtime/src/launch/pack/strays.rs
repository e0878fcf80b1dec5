//! What plain members leave running. They have no shim to adopt it, so their worker does, and has to find out whose
//! it is.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use crate::error::{Context, Result};
use crate::launch::background::has_hostfile_in;
use crate::os::signals::{self, ORPHANED, SIGKILL, Signals};
use crate::os::tree::{self, Tree};

/// The orphans that this process has adopted.
pub struct Strays {
    tree: Tree,
    /// A child that outlives this process, in order to kill them if this one is killed.
    guard: i32,
    /// The member that each belongs to, if its environment says so.
    owners: HashMap<i32, Option<u32>>,
}

impl Strays {
    /// Adopts the orphans from now on. The members' host file is in `directory`. If this process is killed, the guard
    /// calls `after_kill` once it has killed the orphans.
    pub fn adopt(directory: &Path, after_kill: impl FnOnce()) -> Result<Self> {
        let tree = Tree::adopt();
        let guard = signals::fork(ORPHANED, || {
            guard(directory);
            after_kill();
            0
        });
        Ok(Self {
            tree,
            guard: guard.context(|| "start the members' guard".into())?,
            owners: HashMap::new(),
        })
    }

    /// Looks at the children that this process has not started itself.
    pub fn update(&mut self, is_own: impl Fn(i32) -> bool) {
        let mut owners = HashMap::new();
        for child in self.tree.children() {
            if child != self.guard && !is_own(child) {
                let known = self.owners.get(&child).copied().flatten();
                owners.insert(child, known.or_else(|| owner(child)));
            }
        }
        self.owners = owners;
    }

    /// Those of one member, as of the last update.
    pub fn of(&self, index: u32) -> Vec<i32> {
        let owned = self
            .owners
            .iter()
            .filter(|(_, owner)| **owner == Some(index));
        owned.map(|(process, _)| *process).collect()
    }
}

fn owner(process: i32) -> Option<u32> {
    let id = tree::variable_of(process, "JOBTILE_JOB_ID")?;
    id.to_str()?.rsplit_once('.')?.1.parse().ok()
}

/// Sleeps until its parent has died, and then kills all that descends from the members.
fn guard(directory: &Path) {
    let _ = rustix::process::setpgid(None, None);
    let signals = Signals::hold();
    while signals
        .next(Duration::MAX)
        .is_none_or(|received| received.signal != ORPHANED)
    {}
    // A process may fork between the look and the kill.
    for _ in 0..10 {
        let orphans: Vec<i32> = tree::all()
            .filter(|id| has_hostfile_in(*id, directory))
            .collect();
        if orphans.is_empty() {
            break;
        }
        for orphan in orphans {
            signals::send(orphan, SIGKILL);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
