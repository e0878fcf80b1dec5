//! A check's findings for programs: editors, CI and whatever reads JSON.

use jobtile_core::diagnostic::{Diagnostic, Severity, Span};
use jobtile_core::location::masked;
use jobtile_core::words::one_line;
use serde_json::json;

/// Where a finding points. Lines and columns count from 1.
struct Place<'a> {
    file: &'a str,
    line: usize,
    column: usize,
}

impl<'a> Place<'a> {
    /// A finding that has no place points at the start of `file`.
    fn of(finding: &'a Diagnostic, file: &'a str) -> Self {
        match finding.spans.first() {
            Some(span) => Self {
                file: &span.source.name,
                line: span.line(),
                column: span.column(),
            },
            None => Self {
                file,
                line: 1,
                column: 1,
            },
        }
    }
}

/// The message and its hints, with any passwords masked.
pub fn message_with_hints(finding: &Diagnostic) -> String {
    let mut text = finding.message.clone();
    for hint in &finding.hints {
        text += "; ";
        text += hint;
    }
    masked(&text)
}

/// A finding as `check --format json` lists it.
pub fn json(finding: &Diagnostic) -> serde_json::Value {
    let span = finding.spans.first();
    json!({
        "severity": finding.severity,
        "line": span.map(Span::line),
        "column": span.map(Span::column),
        "rule": finding.rule,
        "message": message_with_hints(finding),
    })
}

/// Writes a finding as GCC would, which is what editors read.
pub fn gnu(file: &str, finding: &Diagnostic) -> String {
    let Place { file, line, column } = Place::of(finding, file);
    let level = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Advice | Severity::Progress => "note",
    };
    let message = message_with_hints(finding);
    let mut text = format!("{file}:{line}:{column}: {level}: {message}");
    if let Some(rule) = &finding.rule {
        text += &format!(" [{rule}]");
    }
    one_line(&text) + "\n"
}

fn escape_for_github(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

/// Writes a finding as a workflow command of GitHub Actions.
pub fn github(file: &str, finding: &Diagnostic) -> String {
    let Place { file, line, column } = Place::of(finding, file);
    let level = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Advice | Severity::Progress => "notice",
    };
    let file = escape_for_github(file)
        .replace(':', "%3A")
        .replace(',', "%2C");
    let mut properties = format!("file={file},line={line},col={column}");
    if let Some(rule) = &finding.rule {
        properties += &format!(",title={rule}");
    }
    let message = escape_for_github(&message_with_hints(finding));
    format!("::{level} {properties}::{message}\n")
}
