//! Where the file systems that a job names are on a cluster.

use super::{Piece, Support, Template};
use crate::cluster::{Cluster, FileSystem};
use crate::fields::is_variable;
use crate::words::list;

/// The prefix of a placeholder that stands for a file system's path.
pub const PLACEHOLDER: &str = "filesystem.";
/// JSDL's well-known names, for a cluster that does not state them.
const WELL_KNOWN: [(&str, &str); 4] = [
    ("HOME", "$HOME"),
    ("ROOT", "/"),
    ("TMP", "$TMPDIR"),
    ("SCRATCH", "$SCRATCH"),
];

/// A file system that a job needs, and how far the cluster provides it.
#[derive(Clone, Debug)]
pub struct Mount {
    /// The file system as the job describes it.
    pub needed: FileSystem,
    /// Where the file system is, or `None` if the cluster has none such. A variable of the running
    /// job stands in the path as the placeholder `$NAME`.
    pub path: Option<Template>,
    /// How far the cluster provides it.
    pub status: Support,
    /// The reason for `status`, in words for the user.
    pub note: String,
}

/// Turns a leading `~` or `$NAME` into a placeholder for that variable of the running job.
fn expanded(path: &str) -> Template {
    let (first, rest) = path.split_at(path.find('/').unwrap_or(path.len()));
    let variable = if first == "~" {
        Some("HOME")
    } else {
        first.strip_prefix('$')
    };
    match variable {
        Some(name) if is_variable(name) => Template(vec![
            Piece::Placeholder(format!("${name}")),
            Piece::Text(rest.into()),
        ]),
        _ => Template::literal(path),
    }
}

/// How the cluster's file system differs from what the job needs, as the end of a sentence.
fn mismatch(needed: &FileSystem, offered: &FileSystem) -> Option<String> {
    if let Some(wanted) = &needed.path
        && let Some(actual) = &offered.path
    {
        let actual = actual.trim_end_matches('/');
        if wanted.trim_end_matches('/') != actual {
            return Some(format!("is at {actual}"));
        }
    }
    if let Some(wanted) = needed.kind
        && let Some(actual) = offered.kind
        && wanted != actual
    {
        return Some(format!("is {actual}"));
    }
    if let Some(wanted) = needed.space
        && let Some(actual) = offered.space
        && wanted > actual
    {
        return Some(format!("holds {}", actual.rounded()));
    }
    None
}

/// The path to try for a file system that the cluster does not state.
fn assumed_path(needed: &FileSystem) -> Option<&str> {
    match &needed.path {
        Some(path) if path.starts_with(['/', '~', '$']) => Some(path),
        Some(_) => None,
        None => WELL_KNOWN
            .iter()
            .find(|(name, _)| *name == needed.name)
            .map(|(_, path)| *path),
    }
}

impl Mount {
    /// Finds a file system among those that the cluster states, by name or else by path.
    pub(super) fn on(cluster: &Cluster, needed: FileSystem) -> Self {
        let offered = &cluster.filesystems;
        let stated = offered
            .iter()
            .find(|stated| stated.name == needed.name)
            .or_else(|| offered.iter().find(|stated| stated.path == needed.path));
        if let Some(stated) = stated {
            return Self::stated(needed, stated);
        }
        let Some(path) = assumed_path(&needed) else {
            return Self::missing(cluster, needed);
        };
        let mut note = format!(
            "the cluster does not state it; the job starts only if its first host has {path}"
        );
        if needed.space.is_some() {
            note.push_str(" with the space free");
        }
        Self {
            path: Some(expanded(path)),
            status: Support::Approximated,
            note,
            needed,
        }
    }

    fn stated(needed: FileSystem, stated: &FileSystem) -> Self {
        let path = stated.path.as_deref();
        let mut status = Support::Enforced;
        let mut note = format!("at {}", path.unwrap_or_default());
        if let Some(difference) = mismatch(&needed, stated) {
            status = Support::Refused;
            note = format!("the cluster's {} {difference}", stated.name);
        } else if needed.space.is_some() {
            status = Support::Approximated;
            note += "; the job starts only if the space is free there, and none is set aside";
        }
        Self {
            path: path.map(expanded),
            status,
            note,
            needed,
        }
    }

    fn missing(cluster: &Cluster, needed: FileSystem) -> Self {
        let mut names: Vec<&str> = WELL_KNOWN.map(|(name, _)| name).into();
        for stated in &cluster.filesystems {
            names.push(&stated.name);
        }
        names.sort_unstable();
        names.dedup();
        let note = format!(
            "the cluster has no file system {}, only {}",
            needed.name,
            list(names)
        );
        Self {
            path: None,
            status: Support::Refused,
            note,
            needed,
        }
    }
}

/// Puts the paths in place of `{{filesystem.NAME}}`. A file system that is missing, and so has
/// been waived, becomes the job's own directory.
pub(super) fn resolve(template: Template, mounts: &[Mount]) -> Template {
    let mut pieces = Vec::new();
    for piece in template.0 {
        if let Piece::Placeholder(placeholder) = &piece
            && let Some(name) = placeholder.strip_prefix(PLACEHOLDER)
        {
            let mount = mounts.iter().find(|mount| mount.needed.name == name);
            match mount.and_then(|mount| mount.path.as_ref()) {
                Some(path) => pieces.extend_from_slice(&path.0),
                None => pieces.push(Piece::Text(".".into())),
            }
        } else {
            pieces.push(piece);
        }
    }
    Template(pieces)
}

/// Makes a path that begins with `~/` start at the home directory of the host that runs the job.
pub(super) fn from_home(mut path: Template) -> Template {
    if let Some(Piece::Text(first)) = path.0.first()
        && first.starts_with("~/")
    {
        let start = expanded(first).0;
        path.0.splice(..1, start);
    }
    path
}
