//! Where the file systems that a job names are on a cluster.

use super::{Piece, Status, Template};
use crate::cluster::{Cluster, FileSystem};
use crate::words::list;

pub const PLACEHOLDER: &str = "filesystem.";
/// JSDL's well-known names, for a cluster that does not state them.
const WELL_KNOWN: [(&str, &str); 4] = [
    ("HOME", "$HOME"),
    ("ROOT", "/"),
    ("TMP", "$TMPDIR"),
    ("SCRATCH", "$SCRATCH"),
];

#[derive(Clone, Debug)]
pub struct Mount {
    pub needed: FileSystem,
    /// A variable of the running job stands as the placeholder `$NAME`. Absent if the cluster has no such file system.
    pub path: Option<Template>,
    pub status: Status,
    pub note: String,
}

fn expanded(path: &str) -> Template {
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let variable = if first == "~" {
        Some("HOME")
    } else {
        first.strip_prefix('$')
    };

    match variable.filter(|name| crate::fields::is_variable(name)) {
        Some(name) => Template(vec![
            Piece::Placeholder(format!("${name}")),
            Piece::Text(rest.into()),
        ]),
        None => Template::literal(path),
    }
}

fn mismatch(needed: &FileSystem, offered: &FileSystem) -> Option<String> {
    let plain = |path: &Option<String>| {
        path.as_deref()
            .map(|path| path.trim_end_matches('/').to_owned())
    };
    let differs = |wanted: Option<String>, own: Option<String>| {
        own.filter(|own| wanted.is_some_and(|it| it != *own))
    };
    let place =
        differs(plain(&needed.path), plain(&offered.path)).map(|own| format!("is at {own}"));
    let kind = differs(needed.kind.map(Into::into), offered.kind.map(Into::into))
        .map(|own| format!("is {own}"));
    let space = offered
        .space
        .filter(|own| needed.space > Some(*own))
        .map(|own| format!("holds {}", own.rounded()));
    place
        .or(kind)
        .or(space)
        .map(|how| format!("the cluster's {} {how}", offered.name))
}

impl Mount {
    pub(super) fn on(cluster: &Cluster, needed: FileSystem) -> Self {
        let named = cluster
            .filesystems
            .iter()
            .find(|own| own.name == needed.name);
        let stated = named.or_else(|| {
            cluster
                .filesystems
                .iter()
                .find(|own| own.path == needed.path)
        });
        let usual = WELL_KNOWN
            .iter()
            .find(|(name, _)| *name == needed.name)
            .map(|(_, path)| *path);
        let own = needed.path.as_deref().map_or(usual, |path| {
            path.starts_with(['/', '~', '$']).then_some(path)
        });
        let (path, status, note) = match (stated, own) {
            (Some(stated), _) if let Some(how) = mismatch(&needed, stated) => {
                (stated.path.as_deref(), Status::Refused, how)
            }
            (Some(stated), _) => {
                let note = format!("at {}", stated.path.as_deref().unwrap_or_default());
                match needed.space {
                    Some(_) => (
                        stated.path.as_deref(),
                        Status::Approximated,
                        note + "; the job starts only if the space is free there, and none is set aside",
                    ),
                    None => (stated.path.as_deref(), Status::Enforced, note),
                }
            }
            (None, Some(path)) => {
                let note = format!(
                    "the cluster does not state it; the job starts only if its first host has {path}"
                );
                (
                    Some(path),
                    Status::Approximated,
                    note + if needed.space.is_some() {
                        " with the space free"
                    } else {
                        ""
                    },
                )
            }
            (None, None) => {
                let names = cluster.filesystems.iter().map(|own| own.name.as_str());
                let mut names: Vec<&str> = names.chain(WELL_KNOWN.map(|(name, _)| name)).collect();
                names.sort_unstable();
                names.dedup();
                (
                    None,
                    Status::Refused,
                    format!(
                        "the cluster has no file system {}, only {}",
                        needed.name,
                        list(names)
                    ),
                )
            }
        };
        Self {
            path: path.map(expanded),
            status,
            note,
            needed,
        }
    }
}

/// Puts the paths in place of `{{filesystem.NAME}}`. One that is missing, and so waived, is the job's own folder.
pub(super) fn resolve(template: Template, mounts: &[Mount]) -> Template {
    let each = template.0.into_iter().flat_map(|piece| match &piece {
        Piece::Placeholder(name) if let Some(name) = name.strip_prefix(PLACEHOLDER) => {
            let path = mounts
                .iter()
                .find(|mount| mount.needed.name == name)
                .and_then(|mount| mount.path.clone());
            path.unwrap_or(Template::literal(".")).0
        }
        _ => vec![piece],
    });
    Template(each.collect())
}

/// A path that begins with `~/` starts at the home folder of the host on which the job runs.
pub(super) fn from_home(mut path: Template) -> Template {
    if let Some(Piece::Text(first)) = path.0.first()
        && first.starts_with("~/")
    {
        let start = expanded(first).0;
        path.0.splice(..1, start);
    }
    path
}
