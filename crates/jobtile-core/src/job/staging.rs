//! Files that are copied in before the ranks start, and out after they end.

use super::{Key, Piece, Template};
use crate::diagnostic::{Diagnostic, Mistake, Span};
use crate::fields::{self, Fields, choice, filled_text, flag};
use crate::location::{self, Location};
use crate::value::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IfExists {
    #[default]
    Fail,
    Overwrite,
    Append,
}

impl IfExists {
    pub const ALL: [(&str, Self); 3] = [
        ("fail", Self::Fail),
        ("overwrite", Self::Overwrite),
        ("append", Self::Append),
    ];
}

#[derive(Clone, Debug)]
pub struct Transfer {
    /// `StageIn` or `StageOut`.
    pub key: Key,
    /// As `check` and `--waive` call it: `stage_in.1`.
    pub name: String,
    /// The job's own file, which starts at its `directory`.
    pub file: Template,
    /// Absent for a file that is only deleted.
    pub far: Option<Template>,
    pub if_exists: IfExists,
    pub delete_after: bool,
    /// Texts in the file, and what the job's copy has in their place.
    pub replace: Vec<(String, Template)>,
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
    let pieces = last.parse::<Template>().unwrap_or_default().0.into_iter();
    let plain = |text: String| {
        if is_url {
            location::decoded(&text).replace('/', "_")
        } else {
            text
        }
    };
    pieces
        .map(|piece| {
            if let Piece::Text(text) = piece {
                Piece::Text(plain(text))
            } else {
                piece
            }
        })
        .collect()
}

/// What a value stands for in the name of the job's own file, which is often taken from its source's.
fn as_file_name(value: String) -> String {
    if value.contains("://") && location::scheme(&value).is_some() {
        return Template(last_part(&Template::literal(
            &location::without_credentials(&value).0,
        )))
        .shown();
    }
    value
}

/// A target that ends in a slash is the folder to copy into.
fn target(to: Template, from: &Template) -> Template {
    let (shown, mut name) = (to.shown(), last_part(from));
    if location::scheme(&shown).is_some_and(|scheme| scheme != "cluster") {
        for piece in &mut name {
            if let Piece::Text(text) = piece {
                *text = location::encoded(text);
            }
        }
    }
    match shown.as_str() {
        _ if from.shown().ends_with('/') && shown != "." => to,
        "." => Template(name),
        folder if folder.ends_with('/') => Template([to.0, name].concat()),
        _ => to,
    }
}

impl Transfer {
    /// The job's own file, with its placeholders filled.
    pub fn own_name(&self, value_of: impl Fn(&str) -> String) -> String {
        self.file.fill(|name| as_file_name(value_of(name)))
    }

    pub(super) fn read_all(
        fields: &mut Fields<'_>,
        key: Key,
        template: &dyn Fn(&str) -> Result<Template, Mistake>,
    ) -> Vec<Self> {
        let (is_in, mut position) = (key == Key::StageIn, 0);
        let own_end = |value: &Value| match filled_text(value)? {
            url if url.contains("://") && location::scheme(&url).is_some() => Err(Mistake::new(
                "is a URL, and this end is the job's own file",
                "give a path",
            )),
            path => template(&path),
        };
        let far_end = |value: &Value| {
            let (text, mut far) = (filled_text(value)?, template(&filled_text(value)?)?);
            far.fill(|_| "1".into()).parse::<Location>()?;
            if text.starts_with("{{filesystem.") {
                far.0.insert(0, Piece::Text("cluster:".into()));
            }
            Ok(far)
        };
        fields.each(key.name(), |fields| {
            position += 1;
            let keys = ["from", "to", "if_exists", "delete_after", "replace"];
            fields.allow_only(
                if is_in { &keys } else { &keys[..4] },
                &format!("[[{}]]", key.name()),
            );
            let if_exists = fields
                .get("if_exists", choice(&IfExists::ALL))
                .unwrap_or_default();
            let delete_after = fields.get("delete_after", flag).unwrap_or(false);
            let replace = fields.within("replace", |tokens| {
                let token = |tokens: &mut Fields<'_>, name: &String| {
                    tokens.get(name, |value| match template(&fields::text(value)?) {
                        _ if name.is_empty() => {
                            Err(Mistake::new("is no text to look for", "remove it"))
                        }
                        new => new.map(|new| (name.clone(), new)),
                    })
                };
                tokens
                    .table
                    .iter()
                    .filter_map(|entry| token(tokens, &entry.key))
                    .collect()
            });
            let (file, far) = if is_in {
                let (from, to) = (fields.require("from", far_end), fields.get("to", own_end));
                (
                    target(to.unwrap_or(Template::literal(".")), from.as_ref()?),
                    from,
                )
            } else {
                let from = fields.require("from", own_end);
                let to = if delete_after {
                    fields.get("to", far_end)
                } else {
                    fields.require("to", far_end)
                };
                (
                    from.clone()?,
                    to.zip(from).map(|(to, from)| target(to, &from)),
                )
            };
            let is_whole = file
                .shown()
                .split('/')
                .all(|part| ["", ".", "..", "~"].contains(&part));
            if is_whole && (delete_after || file.shown().is_empty()) {
                let error = Diagnostic::error(
                    "the job's end of this transfer is no file or folder of its own",
                );
                fields.report(&["from", "to"], error.hint("give it a name"));
            }
            let (name, span) = (
                format!("{}.{position}", key.name()),
                fields.span(if is_in { "from" } else { "to" }),
            );
            let span = span.or(fields.span("from"));
            Some(Self {
                key,
                name,
                file,
                far,
                if_exists,
                delete_after,
                replace: replace.unwrap_or_default(),
                span,
            })
        })
    }
}
