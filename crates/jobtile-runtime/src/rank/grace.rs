//! How long processes get to end by themselves.

use std::time::Duration;

use jobtile_core::words::{count, list};

use crate::os::tree::Tree;
use crate::records::run_directory::RunDirectory;

/// The time that ranks have to end once they have been told to.
pub const GRACE_TO_END: Duration = Duration::from_secs(30);

/// How often a process checks for things that no signal tells it of.
pub const POLL: Duration = Duration::from_millis(500);

/// The time that background processes get to end after their parent. A `tee` that still empties its pipe, or a
/// daemon that has been told to stop, needs no longer.
pub const GRACE_FOR_LEFTOVERS: Duration = Duration::from_secs(1);

/// Notes the processes that `subject` has left running, which are killed when the tree is dropped.
pub fn note_leftovers(tree: &Tree, subject: &str, directory: &RunDirectory) {
    let mut names = tree.leftovers(GRACE_FOR_LEFTOVERS);
    if names.is_empty() {
        return;
    }
    let number = count(names.len() as u64, "background job");
    names.sort();
    names.dedup();
    names.truncate(3);
    let remark = format!(
        "{subject} ended with {number} still running ({}), and that work was killed",
        list(names)
    );
    directory.save_leftovers(&(remark + "; `wait` lets it finish"));
}
