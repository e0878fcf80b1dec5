//! Reads those values of a job that may hold placeholders.

use super::mounts::{self, Mount};
use super::{Sweep, Template};
use crate::diagnostic::ValueError;
use crate::fields::{self, Fields, filled_text};

/// Reads text with placeholders, knowing which placeholders this job has.
pub(super) struct TemplateReader<'a> {
    /// The placeholders that the job's sweep and file systems add to the built-in ones.
    names: Vec<String>,
    mounts: &'a [Mount],
}

impl<'a> TemplateReader<'a> {
    /// Makes the reader for a job with this sweep and these file systems.
    pub(super) fn new(sweep: Option<&Sweep>, mounts: &'a [Mount]) -> Self {
        let mut names = Vec::new();
        if let Some(sweep) = sweep {
            names.extend(sweep.names().map(String::from));
        }
        for mount in mounts {
            names.push(format!("{}{}", mounts::PLACEHOLDER, mount.needed.name));
        }
        Self { names, mounts }
    }

    /// Parses `text`, rejects unknown placeholders, and fills in the paths of file systems.
    pub(super) fn parse(&self, text: &str) -> Result<Template, ValueError> {
        let template = text.parse::<Template>()?.check(&self.names)?;
        Ok(mounts::resolve(template, self.mounts))
    }

    fn parse_all(&self, words: &[String]) -> Result<Vec<Template>, ValueError> {
        words.iter().map(|word| self.parse(word)).collect()
    }

    /// Reads the path under `key`.
    pub(super) fn path(&self, fields: &mut Fields<'_>, key: &str) -> Option<Template> {
        let path = fields.get(key, |value| self.parse(&filled_text(value)?))?;
        Some(mounts::from_home(path))
    }

    /// Reads the words of `command`.
    pub(super) fn command(&self, fields: &mut Fields<'_>) -> Option<Vec<Template>> {
        fields.get("command", |value| self.parse_all(&fields::command(value)?))
    }

    /// Reads the words of `arguments`.
    pub(super) fn arguments(&self, fields: &mut Fields<'_>) -> Option<Vec<Template>> {
        fields.get("arguments", |value| {
            self.parse_all(&fields::arguments(value)?)
        })
    }
}
