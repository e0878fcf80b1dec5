//! Writes a `[sweep]` as a JSDL parameter sweep. Each placeholder stays in the text, and an XPath
//! `substring` selects it for replacement.

use std::collections::HashMap;

use jobtile_core::fields;
use jobtile_core::job::{Job, Piece, Template};
use jobtile_core::value::{Table, Value};

use super::tables_of;
use super::tag::Tag;
use crate::job::jsdl::tree::Space;

/// Collects the XPath of each place at or below `tag` where the placeholder `name` stands.
fn find_placeholder(tag: &Tag, path: &str, name: &str, found: &mut Vec<String>) {
    let mut start = 1;
    for piece in &tag.text.0 {
        let length = Template(vec![piece.clone()]).shown().chars().count();
        if *piece == Piece::Placeholder(name.into()) {
            found.push(format!("substring({path}, {start}, {length})"));
        }
        start += length;
    }
    let mut counts = HashMap::new();
    for child in &tag.children {
        let position = counts.entry(&child.name).or_insert(0);
        *position += 1;
        let child_path = format!("{path}/{}[{position}]", child.name);
        find_placeholder(child, &child_path, name, found);
    }
}

fn document_node(path: &str) -> Tag {
    let mut tags = Vec::new();
    for (_, prefix, uri) in Space::ALL {
        if path.contains(&format!("/{prefix}:")) {
            tags.push(
                Tag::empty("sweep:NamespaceBinding")
                    .with("ns", uri)
                    .with("prefix", prefix),
            );
        }
    }
    tags.push(Tag::text("sweep:Match", path));
    Tag::parent("sweep:DocumentNode", tags)
}

fn file_sweep(file: &Template, token: &str) -> Tag {
    let name = Tag::text("jsdl:FileName", file.shown());
    let file = Tag::parent("file:TemplateFile", vec![name]);
    let token = Tag::empty("file:FileToken").with("value", token);
    Tag::parent("file:FileSweep", vec![file, token])
}

/// Writes a parameter for each use of a placeholder, in the document or in a staged file.
fn parameters(root: &Tag, job: &Job, name: &str) -> Vec<Tag> {
    let mut paths = Vec::new();
    find_placeholder(root, "/jsdl:JobDefinition", name, &mut paths);
    let mut tags: Vec<Tag> = paths.iter().map(|path| document_node(path)).collect();
    let placeholder = format!("{{{{{name}}}}}");
    for transfer in &job.stage_in {
        if transfer.file.placeholders().next().is_some() {
            continue;
        }
        for (token, new) in &transfer.replace {
            if new.written() == placeholder {
                tags.push(file_sweep(&transfer.file, token));
            }
        }
    }
    tags
}

fn plain(value: &Value) -> String {
    fields::text(value).unwrap_or(value.to_string())
}

fn texts(value: &Value) -> Vec<String> {
    fields::list_of(|value| Ok(plain(value)))(value).unwrap_or_default()
}

fn numbers(range: &Table, key: &str) -> Vec<String> {
    match range.get(key) {
        Some(item) => texts(&item.value),
        None => Vec::new(),
    }
}

fn loop_function(range: &Table) -> Option<Tag> {
    let is_whole = ["from", "to", "step", "except"]
        .into_iter()
        .flat_map(|key| numbers(range, key))
        .all(|number| number.trim().parse::<i64>().is_ok());
    let name = if is_whole {
        "function:LoopInteger"
    } else {
        "function:LoopDouble"
    };
    let mut tag = Tag::empty(name)
        .with("start", numbers(range, "from").pop()?)
        .with("end", numbers(range, "to").pop()?);
    if let Some(step) = numbers(range, "step").pop() {
        tag = tag.with("step", step);
    } else if !is_whole {
        tag = tag.with("step", "1");
    }
    for number in numbers(range, "except") {
        tag.children.push(Tag::text("function:Exception", number));
    }
    Some(tag)
}

fn function(values: &Value) -> Option<Tag> {
    if let Value::Table(range) = values {
        return loop_function(range);
    }
    let tags = texts(values)
        .into_iter()
        .map(|value| Tag::text("function:Value", value))
        .collect();
    Tag::around("function:Values", tags)
}

/// Writes a `Sweep` for each table of `series`, with `inner` inside each of the innermost.
fn sweeps(root: &Tag, job: &Job, series: &[&Table], inner: &[Tag]) -> Vec<Tag> {
    let mut tags = Vec::new();
    for table in series {
        let nested = tables_of(table, "series");
        let below = if nested.is_empty() {
            inner.to_vec()
        } else {
            sweeps(root, job, &nested, inner)
        };
        let mut children = Vec::new();
        for entry in table.iter() {
            if entry.key == "series" {
                continue;
            }
            let mut parts = parameters(root, job, &entry.key);
            parts.extend(function(&entry.item.value));
            children.extend(Tag::around("sweep:Assignment", parts));
        }
        if children.is_empty() {
            tags.extend(below);
        } else {
            children.extend(below);
            tags.push(Tag::parent("sweep:Sweep", children));
        }
    }
    tags
}

/// Adds a `JobAnnotation` that holds only the placeholder `name`.
fn annotate(description: &mut Tag, name: &str) {
    let parts = &mut description.children;
    if parts
        .first()
        .is_none_or(|first| first.name != "jsdl:JobIdentification")
    {
        parts.insert(0, Tag::empty("jsdl:JobIdentification"));
    }
    let identification = &mut parts[0].children;
    let position = identification
        .iter()
        .take_while(|child| child.name != "jsdl:JobProject")
        .count();
    let text = Template(vec![Piece::Placeholder(name.into())]);
    identification.insert(position, Tag::template("jsdl:JobAnnotation", text));
}

/// Turns rows into one list of values for each key of the first row.
fn columns(rows: &[&Table]) -> Table {
    let mut columns = Table::default();
    for cell in rows[0].iter() {
        let column: Vec<_> = rows
            .iter()
            .filter_map(|row| row.get(&cell.key).cloned())
            .collect();
        columns.set(&cell.key, column);
    }
    columns
}

/// Adds the job's sweep, if it has one, to the `JobDefinition` element `root`.
pub fn add(root: &mut Tag, job: &Job, table: &Table) {
    let Some(sweep) = &job.sweep else {
        return;
    };
    let Some(Value::Table(written)) = table.get("sweep").map(|item| &item.value) else {
        return;
    };
    // An assignment needs somewhere to put its values.
    for name in sweep.names() {
        if parameters(root, job, name).is_empty() {
            annotate(&mut root.children[0], name);
        }
    }
    let rows = tables_of(written, "rows");
    let mut nested = Vec::new();
    for entry in written.iter().rev() {
        let series = match entry.key.as_str() {
            "max_running" | "otherwise" => continue,
            "pack" if sweep.is_packed => continue,
            "rows" if !rows.is_empty() => columns(&rows),
            _ => Table::from_iter([entry.clone()]),
        };
        nested = sweeps(root, job, &[&series], &nested);
    }
    root.children.extend(nested);
}
