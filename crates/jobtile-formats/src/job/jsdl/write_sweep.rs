//! A `[sweep]` as the standard's: each placeholder stays in the text, and a `substring` replaces it.

use jobtile_core::fields;
use jobtile_core::job::{Job, Piece, Template};
use jobtile_core::value::{Table, Value};

use super::tree::Space;
use super::write::{Tag, tables_of};

/// The XPath of each place where the placeholder stands.
fn matches(tag: &Tag, path: &str, name: &str, found: &mut Vec<String>) {
    let mut start = 1;
    for piece in &tag.text.0 {
        let length = Template(vec![piece.clone()]).shown().chars().count();
        if *piece == Piece::Placeholder(name.into()) {
            found.push(format!("substring({path}, {start}, {length})"));
        }
        start += length;
    }
    let mut counts = std::collections::HashMap::new();
    for child in &tag.children {
        let position = *counts
            .entry(&child.name)
            .and_modify(|count| *count += 1)
            .or_insert(1);
        matches(
            child,
            &format!("{path}/{}[{position}]", child.name),
            name,
            found,
        );
    }
}

fn parameters(root: &Tag, job: &Job, name: &str) -> Vec<Option<Tag>> {
    let mut found = Vec::new();
    matches(root, "/jsdl:JobDefinition", name, &mut found);
    let nodes = found.into_iter().map(|path| {
        let used = Space::ALL
            .iter()
            .filter(|(_, prefix, _)| path.contains(&format!("/{prefix}:")));
        let bindings = used.map(|(_, prefix, uri)| {
            Some(
                Tag::text("sweep:NamespaceBinding", "")
                    .with("ns", uri)
                    .with("prefix", prefix),
            )
        });
        Tag::around(
            "sweep:DocumentNode",
            bindings.chain([Some(Tag::text("sweep:Match", &path))]),
        )
    });
    let whole = format!("{{{{{name}}}}}");
    let files = job.stage_in.iter().flat_map(|one| {
        let tokens = one
            .replace
            .iter()
            .filter(|(_, new)| new.written() == whole && one.file.placeholders().next().is_none());
        tokens.map(|(token, _)| {
            let file = Tag::around(
                "file:TemplateFile",
                [Some(Tag::text("jsdl:FileName", one.file.shown()))],
            );
            Tag::around(
                "file:FileSweep",
                [
                    file,
                    Some(Tag::text("file:FileToken", "").with("value", token)),
                ],
            )
        })
    });
    nodes.chain(files).collect()
}

fn plain(value: &Value) -> String {
    fields::text(value).unwrap_or(value.to_string())
}

fn function(values: &Value) -> Option<Tag> {
    let listed =
        |value: &Value| fields::list_of(|value| Ok(plain(value)))(value).unwrap_or_default();
    let Value::Table(table) = values else {
        return Tag::around(
            "function:Values",
            listed(values)
                .into_iter()
                .map(|value| Some(Tag::text("function:Value", value))),
        );
    };
    let of = |key: &str| {
        table
            .get(key)
            .map(|item| listed(&item.value))
            .unwrap_or_default()
    };
    let is_whole = ["from", "to", "step", "except"]
        .into_iter()
        .flat_map(of)
        .all(|number| number.trim().parse::<i64>().is_ok());
    let children = of("except")
        .into_iter()
        .map(|number| Tag::text("function:Exception", number))
        .collect();
    let tag = Tag {
        children,
        ..Tag::text(
            if is_whole {
                "function:LoopInteger"
            } else {
                "function:LoopDouble"
            },
            "",
        )
    };
    let step = of("step").pop().or((!is_whole).then(|| "1".into()));
    Some(
        step.into_iter().fold(
            tag.with("start", of("from").pop()?)
                .with("end", of("to").pop()?),
            |tag, step| tag.with("step", step),
        ),
    )
}

/// The sweeps of some series, with `inner` inside each of the innermost.
fn sweeps(
    series: &[&Table],
    inner: &[Tag],
    assignment: &dyn Fn(&str, &Value) -> Option<Tag>,
) -> Vec<Tag> {
    let each = series.iter().flat_map(|one| {
        let below = Some(tables_of(one, "series")).filter(|nested| !nested.is_empty());
        let below = below.map_or(inner.to_vec(), |nested| sweeps(&nested, inner, assignment));
        let own = one
            .iter()
            .filter(|entry| entry.key != "series")
            .filter_map(|entry| assignment(&entry.key, &entry.item.value));
        match own.collect::<Vec<_>>() {
            none if none.is_empty() => below,
            own => Vec::from_iter(Tag::around(
                "sweep:Sweep",
                own.into_iter().chain(below).map(Some),
            )),
        }
    });
    each.collect()
}

pub fn add(root: &mut Tag, job: &Job, table: &Table) {
    let Some((sweep, written)) = job.sweep.as_ref().zip(
        table
            .get("sweep")
            .and_then(|item| fields::table(&item.value).ok()),
    ) else {
        return;
    };
    // An assignment needs somewhere to put its values.
    for name in sweep.names() {
        if parameters(root, job, name).is_empty() {
            let note = Tag {
                text: Template(vec![Piece::Placeholder(name.into())]),
                ..Tag::text("jsdl:JobAnnotation", "")
            };
            let parts = &mut root.children[0].children;
            if parts
                .first()
                .is_none_or(|first| first.name != "jsdl:JobIdentification")
            {
                parts.insert(0, Tag::text("jsdl:JobIdentification", ""));
            }
            let place = parts[0]
                .children
                .iter()
                .take_while(|child| child.name != "jsdl:JobProject")
                .count();
            parts[0].children.insert(place, note);
        }
    }
    let assignment = |name: &str, values: &Value| {
        Tag::around(
            "sweep:Assignment",
            parameters(root, job, name)
                .into_iter()
                .chain([function(values)]),
        )
    };
    let mut nested = Vec::new();
    for entry in written
        .iter()
        .rev()
        .filter(|entry| !["max_running", "otherwise"].contains(&entry.key.as_str()))
    {
        let rows = tables_of(written, "rows");
        let column = |name: &str| {
            rows.iter()
                .filter_map(|row| row.get(name).cloned())
                .collect::<Vec<_>>()
        };
        let series = match rows.first().filter(|_| entry.key == "rows") {
            Some(first) => first.iter().fold(Table::default(), |all, cell| {
                all.with(&cell.key, column(&cell.key))
            }),
            None => Table::from_iter([entry.clone()]),
        };
        nested = sweeps(&[&series], &nested, &assignment);
    }
    root.children.extend(nested);
}
