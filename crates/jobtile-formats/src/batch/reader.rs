//! What every scheduler's reader does with its directives: matches options, reads values and reports faults.

use std::collections::HashMap;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Severity, Span, nearest};
use jobtile_core::fields;
use jobtile_core::words::list;

use super::directive::{Directive, Word};
use super::header::{At, Header, Kept, Topic};
use super::options::{Match, Style, Table};
use super::phrase::{Phrase, Piece};
use super::rule::{Findings, Rule};
use super::values;

/// An option, or one resource in an option's list.
#[derive(Clone, Debug)]
pub struct Given {
    pub name: String,
    /// What messages call it.
    pub label: String,
    pub values: Vec<String>,
    pub span: Span,
    /// As a directive of its own.
    pub written: String,
}

impl Given {
    pub fn text(&self) -> &str {
        self.values.first().map_or("", String::as_str)
    }

    /// One `NAME=VALUE` in its value.
    pub fn item(&self, text: &str) -> Self {
        let (name, value) = text
            .split_once('=')
            .map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
        let within = self
            .span
            .text()
            .find(text)
            .map(|at| self.span.range.start + at);
        Self {
            name: name.into(),
            label: name.into(),
            values: Vec::from_iter(value),
            span: within.map_or(self.span.clone(), |start| {
                self.span.source.span(start..start + text.len())
            }),
            written: format!(
                "{} {}",
                self.label,
                if text.contains(' ') {
                    format!("\"{text}\"")
                } else {
                    text.into()
                }
            ),
        }
    }

    pub fn with_value(&self, text: &str) -> Self {
        Self {
            values: vec![text.into()],
            ..self.clone()
        }
    }
}

pub struct Reader<'a> {
    pub scheduler: SchedulerName,
    pub cluster: &'a Cluster,
    pub header: Header,
    pub findings: &'a mut Findings,
    seen: HashMap<String, Given>,
}

fn has_variable(text: &str) -> bool {
    text.split('$')
        .skip(1)
        .any(|after| after.starts_with(|c: char| c.is_ascii_alphanumeric() || "_{(".contains(c)))
        || text.contains('`')
}

impl<'a> Reader<'a> {
    pub fn header(
        dialect: &dyn super::Dialect,
        directives: &[Directive],
        cluster: &'a Cluster,
        findings: &'a mut Findings,
    ) -> Header {
        let mut reader = Self {
            scheduler: dialect.name(),
            cluster,
            header: Header::default(),
            findings,
            seen: HashMap::new(),
        };
        dialect.read(directives, &mut reader);
        reader.header.part();
        reader.header
    }

    pub fn options(&mut self, directive: &Directive, table: Table) -> Vec<Given> {
        let (mut all, mut words) = (Vec::new(), directive.words.iter().peekable());
        while let Some(word) = words.next() {
            let found = if word.text.starts_with('-') {
                table.find(&word.text)
            } else {
                return self.stray(word, directive, all);
            };
            let Match::Options(entries, attached) = found else {
                let last = words
                    .next_if(|next| !next.text.starts_with('-'))
                    .unwrap_or(word);
                self.unknown(word, &word.span.to(&last.span), found, table);
                continue;
            };
            let long = word.text[1..].split('=').next().unwrap_or_default();
            if table.style == Style::Getopt
                && long.len() > 2
                && word.text.contains('=')
                && table.names().any(|own| own == long)
            {
                let error = Diagnostic::error(format!(
                    "with one dash, `-{long}` is `{}` and a value",
                    &word.text[..2]
                ));
                self.findings.add(
                    Rule::MalformedDirective,
                    &word.span,
                    error.hint(format!("write `--{long}`")),
                );
                continue;
            }
            let label = attached.map_or(&word.text[..], |at| &word.text[..at]);
            let label = if label.starts_with("--") {
                label.trim_end_matches('=')
            } else {
                label
            };
            for (position, entry) in entries.iter().enumerate() {
                let is_last = position + 1 == entries.len();
                let mut values = Vec::from_iter(
                    attached
                        .filter(|_| is_last)
                        .map(|at| word.text[at..].to_owned()),
                );
                let mut span = word.span.clone();
                for next in words
                    .by_ref()
                    .take(entry.values.saturating_sub(values.len()))
                {
                    values.push(next.text.clone());
                    span = span.to(&next.span);
                }
                if values.len() < entry.values {
                    let error = Diagnostic::error(format!("`{label}` lacks a value"))
                        .hint("write it on the same line");
                    self.findings.add(Rule::MalformedValue, &span, error);
                    continue;
                }
                let written = span
                    .text()
                    .replace("\\\n", "")
                    .replace(char::is_control, " ");
                all.push(Given {
                    name: entry.name().into(),
                    label: label.into(),
                    values,
                    span,
                    written,
                });
            }
        }
        all
    }

    fn stray(&mut self, word: &Word, directive: &Directive, before: Vec<Given>) -> Vec<Given> {
        let title = self.scheduler.title();
        let cure = match before.last() {
            None => {
                "if the line is a comment, begin it with `# ` alone; an option begins with a dash"
                    .into()
            }
            Some(last) if last.text() == "=" || word.text.starts_with('=') => {
                "remove the spaces around `=`".into()
            }
            Some(last) if last.text().ends_with(',') => "remove the space after the comma".into(),
            Some(last) if last.values.is_empty() => {
                format!(
                    "if it is the value of {0}, write {0}={1}",
                    last.label, word.text
                )
            }
            Some(_) => "quote a value that holds spaces, and begin a comment with `#`".into(),
        };
        let finding = match self.scheduler {
            SchedulerName::Torque => Diagnostic::warning(format!(
                "`{}` is not an option, so {title} passes over it",
                word.text
            )),
            _ => Diagnostic::error(format!(
                "`{}` is not an option, so {title} refuses the script",
                word.text
            )),
        };
        let last = directive.words.last().unwrap_or(word);
        self.findings.add(
            Rule::MalformedDirective,
            &word.span.to(&last.span),
            finding.hint(cure),
        );
        before
            .into_iter()
            .filter(|given| given.text() != "=")
            .collect()
    }

    fn unknown(&mut self, word: &Word, span: &Span, found: Match, table: Table) {
        let (title, label) = (
            self.scheduler.title(),
            word.text.split('=').next().unwrap_or_default(),
        );
        let dashes = if table.style == Style::Getopt {
            "--"
        } else {
            "-"
        };
        let name = label.trim_start_matches('-');
        let spelt: Vec<String> = table
            .names()
            .filter(|known| known.len() > 2)
            .map(|known| known.replace('-', "_"))
            .collect();
        let near = nearest(name, spelt.iter().map(String::as_str)).filter(|_| name.len() > 2);
        let near =
            near.and_then(|near| table.names().find(|known| known.replace('-', "_") == near));
        let error = Diagnostic::error(format!("{title} has no option `{label}`"));
        let finding = match (found, near) {
            (Match::Ambiguous(names), _) => error.hint(format!("it could be short for {}", list(names.iter().map(|name| format!("--{name}"))))),
            (_, Some(near)) => error.hint(format!("did you mean `{dashes}{near}`?")),
            _ if table.style == Style::Getopt && !label.starts_with("--") => error.hint("remove it; it may be another scheduler's"),
            _ if table.style == Style::Words && name.chars().next().is_some_and(|first| matches!(table.find(&format!("-{first}")), Match::Options(entries, _) if entries[0].values > 0)) => {
                error.hint("put a space between an option and its value")
            }
            _ => {
                self.header.kept.push(Kept { text: span.text().replace(char::is_control, " "), span: span.clone(), topic: Topic::Other });
                Diagnostic::warning(format!("`{label}` is no option that {title} is known to have"))
                    .hint("check its spelling, unless a plugin or a newer version adds it")
            }
        };
        self.findings.add(Rule::UnknownOption, &word.span, finding);
    }

    /// Notes an option that takes the place of an earlier one.
    pub fn once(&mut self, given: &Given) {
        if let Some(earlier) = self
            .seen
            .insert(given.name.clone(), given.clone())
            .filter(|old| old.values != given.values)
        {
            let warning = Diagnostic::warning(format!(
                "`{}` is given twice, and only the later value counts",
                given.label
            ));
            self.findings.add(
                Rule::RepeatedOption,
                &given.span,
                warning.at([earlier.span]).hint("remove one"),
            );
        }
    }

    /// Options that follow are of another part of the job.
    pub fn next_part(&mut self) {
        self.header.part();
        self.header.parts.push(Default::default());
        self.seen.clear();
    }

    pub fn earlier(&self, name: &str) -> Option<&Given> {
        self.seen.get(name)
    }

    /// `form` completes "write ...".
    pub fn value<T>(
        &mut self,
        given: &Given,
        read: impl FnOnce(&str) -> Option<T>,
        form: &str,
    ) -> Option<At<T>> {
        let value = read(given.text());
        if value.is_none() && !self.variable(given, Severity::Error) {
            let error =
                Diagnostic::error(format!("`{}` cannot be `{}`", given.label, given.text()));
            let cure = match given
                .text()
                .strip_prefix('=')
                .filter(|rest| !rest.is_empty())
            {
                Some(rest) => format!("a short option takes no `=`: write {} {rest}", given.label),
                None => format!("write {form}"),
            };
            self.findings
                .add(Rule::MalformedValue, &given.span, error.hint(cure));
        }
        value.map(|value| At::new(value, &given.span))
    }

    pub fn count(&mut self, given: &Given, most: impl Into<u64>) -> Option<At<u64>> {
        let most = most.into();
        self.value(
            given,
            |text| values::count(text, most),
            &format!("a whole number from 1 to {most}"),
        )
    }

    pub fn flag(&mut self, given: &Given) -> Option<At<bool>> {
        self.value(given, values::flag, "y or n")
    }

    fn variable(&mut self, given: &Given, severity: Severity) -> bool {
        let is_there = has_variable(given.text());
        if is_there {
            let finding = Diagnostic::new(
                severity,
                format!(
                    "no shell reads a directive, so `{}` stays as it is written",
                    given.text()
                ),
            );
            self.findings.add(
                Rule::VariableInDirective,
                &given.span,
                finding.hint("write the value itself, or give the option on the command line"),
            );
        }
        is_there
    }

    pub fn text(&mut self, given: &Given) -> Option<At<String>> {
        self.variable(given, Severity::Warning);
        Some(At::new(given.text().to_owned(), &given.span))
            .filter(|text| !text.value.trim().is_empty())
    }

    /// A name of the site's. One that our keys cannot hold, such as a list, is kept as an option.
    pub fn word(&mut self, given: &Given) -> Option<At<String>> {
        let word = fields::word(&jobtile_core::value::Value::Text(given.text().into())).ok();
        if word.is_none() {
            self.keep(given);
        }
        word.map(|word| At::new(word, &given.span))
    }

    pub fn path(&mut self, given: &Given, patterns: &[(&str, Piece)]) -> Option<At<Phrase>> {
        let path = Phrase::of_pattern(given.text(), patterns);
        if path
            .0
            .iter()
            .any(|piece| matches!(piece, Piece::Text(text) if has_variable(text)))
        {
            self.variable(given, Severity::Warning);
        }
        (!path.0.is_empty()).then(|| At::new(path, &given.span))
    }

    /// A list of `NAME=VALUE`. A name alone passes on the submitter's value, as jobtile does anyway.
    pub fn environment(&mut self, given: &Given) {
        self.variable(given, Severity::Warning);
        for item in values::split_outside_quotes(given.text(), ',') {
            if let Some((name, value)) = item
                .trim()
                .split_once('=')
                .filter(|(name, _)| fields::is_variable(name))
            {
                let value = Phrase::from(value.trim_matches(['\'', '"']));
                self.header
                    .environment
                    .push((name.into(), At::new(value, &given.span)));
            }
        }
    }

    pub fn keep(&mut self, given: &Given) {
        self.keep_as(given, Topic::Other);
    }

    pub fn keep_as(&mut self, given: &Given, topic: Topic) {
        self.variable(given, Severity::Warning);
        self.header.kept.push(Kept {
            text: given.written.clone(),
            span: given.span.clone(),
            topic,
        });
    }

    pub fn mail_address(&mut self, given: &Given) {
        self.header.mail.address = Some(given.text().into());
        self.keep_as(given, Topic::Mail);
    }

    /// Reports two options that exclude each other, if both are given.
    pub fn conflict(&mut self, names: [&str; 2], cure: &str) -> bool {
        let [Some(first), Some(second)] = names.map(|name| self.seen.get(name)) else {
            return false;
        };
        let error = Diagnostic::error(format!(
            "{} refuses `{}` together with `{}`",
            self.scheduler.title(),
            second.label,
            first.label
        ));
        self.findings.add(
            Rule::ConflictingOptions,
            &second.span,
            error.at([first.span.clone()]).hint(cure),
        );
        true
    }

    pub fn unitless_memory(&mut self, given: &Given, meaning: &str, unit: &str) {
        let warning = Diagnostic::warning(format!(
            "`{}` has no unit, so it {meaning}",
            given.span.text()
        ));
        self.findings.add(
            Rule::MemoryWithoutUnit,
            &given.span,
            warning.hint(format!("add one, as in {}{unit}", given.text())),
        );
    }

    pub fn not_known(&mut self, span: &Span, what: String) {
        self.findings
            .add(Rule::NotKnown, span, Diagnostic::advice(what));
    }
}
