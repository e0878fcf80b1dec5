//! A check's findings for programs: editors, CI and whatever reads JSON.

use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::location::masked;
use jobtile_core::words::one_line;
use serde_json::json;

fn with_cure(finding: &Diagnostic) -> String {
    masked(
        &std::iter::once(&finding.message)
            .chain(&finding.hints)
            .cloned()
            .collect::<Vec<_>>()
            .join("; "),
    )
}

pub fn json(finding: &Diagnostic) -> serde_json::Value {
    let place = finding.spans.first();
    json!({"severity": finding.severity, "line": place.map(Span::line), "column": place.map(Span::column), "rule": finding.rule, "message": with_cure(finding)})
}

/// The file, the line and the column. `file` stands in where the finding has no place.
fn place<'a>(file: &'a str, finding: &'a Diagnostic) -> (&'a str, usize, usize) {
    finding.spans.first().map_or((file, 1, 1), |span| {
        (&span.source.name, span.line(), span.column())
    })
}

/// As GCC writes them, which is what editors read.
pub fn gnu(file: &str, finding: &Diagnostic) -> String {
    let (file, line, column) = place(file, finding);
    let level = ["error", "warning", "note", "note"][finding.severity as usize];
    let rule = finding
        .rule
        .as_ref()
        .map_or(String::new(), |rule| format!(" [{rule}]"));
    one_line(&format!(
        "{file}:{line}:{column}: {level}: {}{rule}",
        with_cure(finding)
    )) + "\n"
}

/// As a workflow command of GitHub Actions.
pub fn github(file: &str, finding: &Diagnostic) -> String {
    let (file, line, column) = place(file, finding);
    let text = |text: &str| {
        text.replace('%', "%25")
            .replace('\r', "%0D")
            .replace('\n', "%0A")
    };
    let level = ["error", "warning", "notice", "notice"][finding.severity as usize];
    let title = finding
        .rule
        .as_ref()
        .map_or(String::new(), |rule| format!(",title={rule}"));
    format!(
        "::{level} file={},line={line},col={column}{title}::{}\n",
        text(file).replace(':', "%3A").replace(',', "%2C"),
        text(&with_cure(finding))
    )
}
