//! Writes a job as JSDL. The nearest standard elements are written and read back. Whatever then
//! differs from the job goes into jobtile's own namespace, so that nothing is lost.

mod application;
mod resources;
mod sweep;
mod tag;

use jobtile_core::diagnostic::{Diagnostics, Source};
use jobtile_core::fields::{self, list_of};
use jobtile_core::job::{IfExists, Job, Key, Piece, Template, Transfer};
use jobtile_core::location::{self, Location};
use jobtile_core::value::{Table, Value};

use self::application::application;
use self::resources::resources;
use self::tag::Tag;
use super::Document;
use crate::job::{Options, canonical, differing_keys};

/// Returns the text under `key`, if there is one.
fn text_of(table: &Table, key: &str) -> Option<String> {
    fields::text(&table.get(key)?.value).ok()
}

/// Returns the text, or the list of texts, under `key`.
fn texts_of(table: &Table, key: &str) -> Vec<String> {
    table
        .get(key)
        .and_then(|item| list_of(fields::text)(&item.value).ok())
        .unwrap_or_default()
}

/// Returns the tables in the list under `key`.
fn tables_of<'a>(table: &'a Table, key: &str) -> Vec<&'a Table> {
    let Some(Value::List(items)) = table.get(key).map(|item| &item.value) else {
        return Vec::new();
    };
    items
        .iter()
        .filter_map(|item| fields::table(&item.value).ok())
        .collect()
}

/// Writes a path or a URL as a URI.
fn uri(remote: &Template) -> Template {
    let sample = remote.fill(|_| "1".into());
    let is_path = location::scheme(&sample).is_none();
    let is_absolute = matches!(sample.parse(), Ok(Location::Path(path)) if path.starts_with('/'));
    let is_plain = sample
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    let start = if is_path && is_absolute {
        "file://"
    } else if is_path && !is_plain {
        "file://./"
    } else {
        ""
    };
    let mut pieces = vec![Piece::Text(start.into())];
    for piece in &remote.0 {
        pieces.push(match piece {
            Piece::Text(text) if is_path => Piece::Text(location::encoded(text)),
            Piece::Text(text) => Piece::Text(text.replace(' ', "%20")),
            other => other.clone(),
        });
    }
    Template(pieces)
}

/// Writes a `DataStaging` element. `written` is the transfer's table in the job file.
fn staging(transfer: &Transfer, written: &Table) -> Tag {
    let (local_key, remote_name) = match transfer.key {
        Key::StageIn => ("to", "jsdl:Source"),
        _ => ("from", "jsdl:Target"),
    };
    let local = match text_of(written, local_key) {
        Some(path) if path.starts_with("{{filesystem.") && !path.ends_with('/') => path,
        _ => transfer.file.written(),
    };
    let (file_system, file) = Tag::below("jsdl:FileName", &local);
    let flag = match transfer.if_exists {
        IfExists::Fail => "dontOverwrite",
        IfExists::Overwrite => "overwrite",
        IfExists::Append => "append",
    };
    let mut tags = vec![file];
    if let Some(name) = file_system {
        tags.push(Tag::text("jsdl:FilesystemName", name));
    }
    tags.push(Tag::text("jsdl:CreationFlag", flag));
    if transfer.delete_after {
        tags.push(Tag::text("jsdl:DeleteOnTermination", true));
    }
    if let Some(remote) = &transfer.remote {
        tags.push(Tag::parent(
            remote_name,
            vec![Tag::template("jsdl:URI", uri(remote))],
        ));
    }
    Tag::parent("jsdl:DataStaging", tags)
}

fn identification(table: &Table) -> Option<Tag> {
    let mut tags = Vec::new();
    for (name, key) in [
        ("jsdl:JobName", "name"),
        ("jsdl:Description", "description"),
        ("jsdl:JobAnnotation", "annotations"),
        ("jsdl:JobProject", "account"),
    ] {
        for text in texts_of(table, key) {
            tags.push(Tag::text(name, text));
        }
    }
    Tag::around("jsdl:JobIdentification", tags)
}

fn description(job: &Job, table: &Table, processes: Option<u64>) -> Tag {
    let mut tags = Vec::new();
    tags.extend(identification(table));
    tags.extend(application(job, table, processes));
    tags.extend(resources(job, table));
    let mut written_transfers = tables_of(table, "stage_in");
    written_transfers.extend(tables_of(table, "stage_out"));
    for (transfer, written) in job.transfers().zip(written_transfers) {
        tags.push(staging(transfer, written));
    }
    Tag::parent("jsdl:JobDescription", tags)
}

fn read_back(root: &Tag) -> Option<Table> {
    let mut diagnostics = Diagnostics::default();
    let source = Source::new("", root.document());
    let document = Document::read(&source, Options::default(), &mut diagnostics).ok()?;
    Some(document.draft(1, &mut diagnostics)?.table)
}

/// Returns the job's JSDL document, and the keys that only jobtile's namespace holds. `processes`
/// is the number that a plan gives, if there is a plan.
pub fn write(job: &Job, processes: Option<u64>) -> (String, Vec<String>) {
    let table = &canonical(&job.draft.table);
    let mut root = Tag::parent(
        "jsdl:JobDefinition",
        vec![description(job, table, processes)],
    );
    sweep::add(&mut root, job, table);

    let standard_table = read_back(&root).unwrap_or_default();
    let mut keys = differing_keys(table, &canonical(&standard_table));
    for key in &keys {
        let tag = match table.get(key) {
            Some(item) => Tag::text("jobtile:Key", &item.value).with("name", key),
            None => Tag::empty("jobtile:Key")
                .with("name", key)
                .with("absent", true),
        };
        root.children[0].children.push(tag);
    }
    keys.retain(|key| table.has(key));
    (root.document(), keys)
}
