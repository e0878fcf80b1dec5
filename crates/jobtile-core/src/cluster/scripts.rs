//! What a site tells the reader of its users' batch scripts, in the cluster file's `[scripts]`.

use crate::fields::{Fields, flag, list_of, word};
use crate::value::Table;

/// The habits of a site that its users' scripts count on.
#[derive(Clone, Debug, Default)]
pub struct ScriptHabits {
    /// Whether every job gets its nodes whole, if the site says.
    pub whole_nodes: Option<bool>,
    /// The site's wrappers of `mpirun`, which start a rank in each slot unless they are given `-n`.
    pub launchers: Vec<String>,
    /// The programs that start their own workers on the job's hosts.
    pub self_launching: Vec<String>,
    /// The options that the site's plugins add to the scheduler, without their dashes.
    pub options: Vec<String>,
}

impl ScriptHabits {
    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        let keys = ["whole_nodes", "launchers", "self_launching", "options"];
        fields.allow_only(&keys, "[scripts]");
        let mut options = Vec::new();
        for option in fields.get("options", list_of(word)).unwrap_or_default() {
            options.push(option.trim_matches(['-', '=']).to_owned());
        }
        Self {
            whole_nodes: fields.get("whole_nodes", flag),
            launchers: fields.get("launchers", list_of(word)).unwrap_or_default(),
            self_launching: fields
                .get("self_launching", list_of(word))
                .unwrap_or_default(),
            options,
        }
    }

    pub(super) fn to_table(&self) -> Table {
        let mut table = Table::default().with_some("whole_nodes", self.whole_nodes);
        for (key, names) in [
            ("launchers", &self.launchers),
            ("self_launching", &self.self_launching),
            ("options", &self.options),
        ] {
            if !names.is_empty() {
                table.set(key, names.clone());
            }
        }
        table
    }
}
