//! Files that are copied in before the ranks start, and out after they end.

use super::template_reader::TemplateReader;
use super::{Key, Piece, Template};
use crate::diagnostic::{Diagnostic, Span, ValueError};
use crate::fields::{self, Fields, choice, filled_text, flag};
use crate::location::{self, Location};
use crate::named_enum::named_enum;
use crate::value::Value;

named_enum! {
    /// What a transfer does when its target exists already.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum IfExists {
        /// The transfer fails, and the target stays as it is.
        #[default]
        Fail = "fail",
        /// The copy replaces the target.
        Overwrite = "overwrite",
        /// The copy is added to the end of the target.
        Append = "append",
    }
}

/// One table of `[[stage_in]]` or `[[stage_out]]`.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// The direction: `StageIn` or `StageOut`.
    pub key: Key,
    /// The name by which `check` and `--waive` know the transfer, such as `stage_in.1`.
    pub name: String,
    /// The job's own file, relative to its `directory`.
    pub file: Template,
    /// The remote end. It is absent for a file that is only deleted.
    pub remote: Option<Template>,
    /// What happens if the target exists already.
    pub if_exists: IfExists,
    /// Whether the job's own file is removed when the job ends.
    pub delete_after: bool,
    /// Texts in the file, and what the job's copy has in their place.
    pub replace: Vec<(String, Template)>,
    /// Where the transfer is written.
    pub span: Option<Span>,
}

/// The last part of a path or a URL.
fn last_part(path: &Template) -> Vec<Piece> {
    let written = path.written();
    let is_url = location::scheme(&written).is_some();
    let path = if is_url {
        written.split(['?', '#']).next().unwrap_or_default()
    } else {
        &written
    };
    let last = path
        .trim_end_matches('/')
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default();
    let mut pieces = last.parse::<Template>().unwrap_or_default().0;
    if is_url {
        for piece in &mut pieces {
            if let Piece::Text(text) = piece {
                *text = location::decoded(text).replace('/', "_");
            }
        }
    }
    pieces
}

fn is_url(text: &str) -> bool {
    text.contains("://") && location::scheme(text).is_some()
}

/// A placeholder's value as it stands in the name of the job's file. That name is often taken
/// from the source's, so a URL is cut down to its last part.
fn as_file_name(value: String) -> String {
    if !is_url(&value) {
        return value;
    }
    let (url, _) = location::without_credentials(&value);
    Template(last_part(&Template::literal(&url))).shown()
}

/// The full name of a copy's target. If `to` is `.` or ends in a slash, it is the directory to
/// copy into, and the file keeps the name that it has in `from`.
fn target(to: Template, from: &Template) -> Template {
    let shown = to.shown();
    let mut name = last_part(from);
    if location::scheme(&shown).is_some_and(|scheme| scheme != "cluster") {
        for piece in &mut name {
            if let Piece::Text(text) = piece {
                *text = location::encoded(text);
            }
        }
    }
    if shown == "." {
        Template(name)
    } else if shown.ends_with('/') && !from.shown().ends_with('/') {
        Template([to.0, name].concat())
    } else {
        to
    }
}

/// Reads the end of a transfer that is the job's own file.
fn local_end(value: &Value, templates: &TemplateReader<'_>) -> Result<Template, ValueError> {
    let path = filled_text(value)?;
    if is_url(&path) {
        return Err(ValueError::new(
            "is a URL, and this end is the job's own file",
            "give a path",
        ));
    }
    templates.parse(&path)
}

/// Reads the other end of a transfer, which is a path or a URL.
fn remote_end(value: &Value, templates: &TemplateReader<'_>) -> Result<Template, ValueError> {
    let text = filled_text(value)?;
    let mut remote = templates.parse(&text)?;
    // The syntax is checked with `1` for each placeholder, which is valid in any part of a URL.
    remote.fill(|_| "1".into()).parse::<Location>()?;
    if text.starts_with("{{filesystem.") {
        remote.0.insert(0, Piece::Text("cluster:".into()));
    }
    Ok(remote)
}

/// Reads what an entry of `replace` puts in the place of `token`.
fn replacement(
    token: &str,
    value: &Value,
    templates: &TemplateReader<'_>,
) -> Result<Template, ValueError> {
    let text = fields::text(value)?;
    if token.is_empty() {
        return Err(ValueError::new("is no text to look for", "remove it"));
    }
    templates.parse(&text)
}

/// The two ends of a transfer, each with its full name.
struct Ends {
    file: Template,
    remote: Option<Template>,
}

fn stage_in_ends(fields: &mut Fields<'_>, templates: &TemplateReader<'_>) -> Option<Ends> {
    let from = fields.require("from", |value| remote_end(value, templates));
    let to = fields.get("to", |value| local_end(value, templates));
    let from = from?;
    Some(Ends {
        file: target(to.unwrap_or(Template::literal(".")), &from),
        remote: Some(from),
    })
}

fn stage_out_ends(
    fields: &mut Fields<'_>,
    templates: &TemplateReader<'_>,
    delete_after: bool,
) -> Option<Ends> {
    let from = fields.require("from", |value| local_end(value, templates));
    let to = if delete_after {
        fields.get("to", |value| remote_end(value, templates))
    } else {
        fields.require("to", |value| remote_end(value, templates))
    };
    let file = from?;
    let remote = to.map(|to| target(to, &file));
    Some(Ends { file, remote })
}

impl Transfer {
    /// The job's own file, with its placeholders filled.
    pub fn own_name(&self, value_of: impl Fn(&str) -> String) -> String {
        self.file.fill(|name| as_file_name(value_of(name)))
    }

    /// Reads the tables of `[[stage_in]]` or `[[stage_out]]`, as `key` says.
    pub(super) fn read_all(
        fields: &mut Fields<'_>,
        key: Key,
        templates: &TemplateReader<'_>,
    ) -> Vec<Self> {
        let mut position = 0;
        fields.each(key.name(), |table| {
            position += 1;
            Self::read(table, key, position, templates)
        })
    }

    fn read(
        fields: &mut Fields<'_>,
        key: Key,
        position: usize,
        templates: &TemplateReader<'_>,
    ) -> Option<Self> {
        let is_stage_in = key == Key::StageIn;
        let mut keys = vec!["from", "to", "if_exists", "delete_after"];
        if is_stage_in {
            keys.push("replace");
        }
        fields.allow_only(&keys, &format!("[[{}]]", key.name()));

        let if_exists = fields
            .get("if_exists", choice(&IfExists::ALL))
            .unwrap_or_default();
        let delete_after = fields.get("delete_after", flag).unwrap_or(false);
        let replace = fields.entries("replace", |tokens, token| {
            tokens.get(token, |value| replacement(token, value, templates))
        });
        let Ends { file, remote } = if is_stage_in {
            stage_in_ends(fields, templates)?
        } else {
            stage_out_ends(fields, templates, delete_after)?
        };

        let path = file.shown();
        let has_no_name = path
            .split('/')
            .all(|part| ["", ".", "..", "~"].contains(&part));
        if has_no_name && (delete_after || path.is_empty()) {
            let error =
                Diagnostic::error("the job's end of this transfer is no file or folder of its own");
            fields.report(&["from", "to"], error.hint("give it a name"));
        }
        let remote_key = if is_stage_in { "from" } else { "to" };
        Some(Self {
            key,
            name: format!("{}.{position}", key.name()),
            file,
            remote,
            if_exists,
            delete_after,
            replace,
            span: fields.span(remote_key).or(fields.span("from")),
        })
    }
}
