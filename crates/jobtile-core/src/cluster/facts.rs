//! What is known of a node beyond its shape, and the site's file systems and ways to copy files.

use serde::{Deserialize, Serialize};

use crate::diagnostic::ValueError;
use crate::fields::{self, Fields, choice, filled_text, parsed, word};
use crate::template::Template;
use crate::units::{BitRate, Bytes, Hertz};
use crate::value::{Table, Value};

/// The properties of a node that a job's constraints are matched against. Each is `None` where it
/// is unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Facts {
    /// The CPU architecture, such as `x86_64`.
    pub architecture: Option<String>,
    /// The release of the kernel, as `uname -r` prints it.
    pub kernel: Option<String>,
    /// The clock rate of the CPUs.
    pub cpu_speed: Option<Hertz>,
    /// Memory and swap together.
    pub virtual_memory: Option<Bytes>,
    /// The size of the node's own disk for temporary files.
    pub disk: Option<Bytes>,
    /// The speed of the node's fastest link.
    pub network_bandwidth: Option<BitRate>,
}

impl Facts {
    pub(super) const KEYS: [&str; 6] = [
        "architecture",
        "kernel",
        "cpu_speed",
        "virtual_memory",
        "disk",
        "network_bandwidth",
    ];

    pub(super) fn read(fields: &mut Fields<'_>) -> Self {
        Self {
            architecture: fields.get("architecture", word),
            kernel: fields.get("kernel", filled_text),
            cpu_speed: fields.get("cpu_speed", parsed),
            virtual_memory: fields.get("virtual_memory", parsed),
            disk: fields.get("disk", parsed),
            network_bandwidth: fields.get("network_bandwidth", parsed),
        }
    }

    /// Adds the known facts to `table`, under their keys in a cluster file.
    pub fn add_to(&self, table: Table) -> Table {
        table
            .with_some("architecture", self.architecture.clone())
            .with_some("kernel", self.kernel.clone())
            .with_some("cpu_speed", self.cpu_speed.map(|speed| speed.to_string()))
            .with_some(
                "virtual_memory",
                self.virtual_memory.map(|size| size.to_string()),
            )
            .with_some("disk", self.disk.map(|size| size.to_string()))
            .with_some(
                "network_bandwidth",
                self.network_bandwidth.map(|rate| rate.to_string()),
            )
    }

    /// These facts, with the unknown ones taken from `others`.
    pub fn or(self, others: Self) -> Self {
        Self {
            architecture: self.architecture.or(others.architecture),
            kernel: self.kernel.or(others.kernel),
            cpu_speed: self.cpu_speed.or(others.cpu_speed),
            virtual_memory: self.virtual_memory.or(others.virtual_memory),
            disk: self.disk.or(others.disk),
            network_bandwidth: self.network_bandwidth.or(others.network_bandwidth),
        }
    }
}

const FILE_SYSTEM_TYPES: [(&str, &str); 4] = [
    ("normal", "normal"),
    ("temporary", "temporary"),
    ("spool", "spool"),
    ("swap", "swap"),
];

/// A file system as a site offers it, or as a job needs it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FileSystem {
    /// The name by which jobs refer to it, such as `SCRATCH`.
    pub name: String,
    /// Where it is mounted. The path may begin with `~` or a `$VARIABLE`.
    pub path: Option<String>,
    /// JSDL's type of file system, such as `temporary`.
    pub kind: Option<&'static str>,
    /// The space that it has, or that the job needs in it.
    pub space: Option<Bytes>,
}

impl FileSystem {
    /// Reads the tables under `[filesystems]`. A cluster must give each a path, and a job need not.
    pub(crate) fn read_all(fields: &mut Fields<'_>, needs_path: bool) -> Vec<Self> {
        let entries = fields.entries("filesystems", |tables, name| {
            tables.within(name, |table| Self::read(table, name, needs_path))
        });
        entries.into_iter().map(|(_, system)| system).collect()
    }

    fn read(fields: &mut Fields<'_>, name: &str, needs_path: bool) -> Self {
        fields.allow_only(&["path", "type", "space"], &format!("[filesystems.{name}]"));
        let path = if needs_path {
            fields.require("path", filled_text)
        } else {
            fields.get("path", filled_text)
        };
        Self {
            name: name.into(),
            path,
            kind: fields.get("type", choice(&FILE_SYSTEM_TYPES)),
            space: fields.get("space", parsed),
        }
    }

    pub(super) fn to_table(&self) -> Table {
        Table::default()
            .with_some("path", self.path.clone())
            .with_some("type", self.kind)
            .with_some("space", self.space.map(|space| space.to_string()))
    }
}

/// The site's commands for the URLs of one scheme. `{{from}}` and `{{to}}` are filled in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransferCommands {
    /// The scheme, such as `s3`.
    pub scheme: String,
    /// The command that copies a URL to a file.
    pub get: Option<Vec<String>>,
    /// The command that copies a file to a URL.
    pub put: Option<Vec<String>>,
}

fn transfer_command(value: &Value) -> Result<Vec<String>, ValueError> {
    let words = fields::command(value)?;
    let templates: Vec<Template> = words
        .iter()
        .map(|word| word.parse())
        .collect::<Result<_, _>>()?;
    let mut names: Vec<&str> = templates.iter().flat_map(Template::placeholders).collect();
    names.sort_unstable();
    names.dedup();
    let hint = "write it as in [\"copy\", \"{{from}}\", \"{{to}}\"]";
    if names == ["from", "to"] {
        Ok(words)
    } else {
        Err(ValueError::new("must name just {{from}} and {{to}}", hint))
    }
}

impl TransferCommands {
    pub(super) fn read_all(fields: &mut Fields<'_>) -> Vec<Self> {
        let entries = fields.entries("transfer", |tables, scheme| {
            tables.within(scheme, |table| Self::read(table, scheme))
        });
        entries.into_iter().map(|(_, commands)| commands).collect()
    }

    fn read(fields: &mut Fields<'_>, scheme: &str) -> Self {
        fields.allow_only(&["get", "put"], &format!("[transfer.{scheme}]"));
        Self {
            scheme: scheme.to_ascii_lowercase(),
            get: fields.get("get", transfer_command),
            put: fields.get("put", transfer_command),
        }
    }

    pub(super) fn to_table(&self) -> Table {
        Table::default()
            .with_some("get", self.get.clone())
            .with_some("put", self.put.clone())
    }
}
