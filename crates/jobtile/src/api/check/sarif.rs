//! Writes findings in SARIF 2.1.0, which code-scanning services and some editors read.

use std::collections::BTreeSet;

use jobtile_core::diagnostic::{Diagnostic, Severity, Span};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::api::findings::message_with_hints;

/// The characters of a path that cannot stand in a URI as they are.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// The rule under which a finding about a job file, or a file that cannot be read, is listed.
const NO_RULE: &str = "job";

/// Returns one log for all findings, each of which comes with the name of its file.
pub fn log(findings: &[(&str, Diagnostic)]) -> Value {
    let names: BTreeSet<&str> = findings
        .iter()
        .map(|(_, finding)| finding.rule.unwrap_or(NO_RULE))
        .collect();
    let rules: Vec<Value> = names.iter().map(|name| json!({"id": name})).collect();
    let results: Vec<Value> = findings
        .iter()
        .map(|(file, finding)| result(file, finding))
        .collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "jobtile", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "columnKind": "unicodeCodePoints",
            "results": results,
        }],
    })
}

fn result(file: &str, finding: &Diagnostic) -> Value {
    let level = match finding.severity {
        Severity::Error => "error",
        Severity::Warning => "warning",
        Severity::Advice | Severity::Progress => "note",
    };
    let (file, region) = match finding.spans.first() {
        Some(span) => (span.source.name.as_str(), region(span)),
        None => (file, json!({"startLine": 1})),
    };
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    let uri = format!("{scheme}{}", utf8_percent_encode(file, ESCAPED));
    json!({
        "ruleId": finding.rule.unwrap_or(NO_RULE),
        "level": level,
        "message": {"text": message_with_hints(finding)},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    })
}

fn region(span: &Span) -> Value {
    let end = span.source.span(span.range.end..span.range.end);
    json!({
        "startLine": span.line(),
        "startColumn": span.column(),
        "endLine": end.line(),
        "endColumn": end.column(),
    })
}
