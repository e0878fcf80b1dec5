//! The linter's rules, and the comments that silence them.

use std::collections::HashSet;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Severity, Source, Span};

/// A file with more findings than this is no script that anybody has tried.
const MOST_FINDINGS: usize = 1000;

macro_rules! rules {
    ($($variant:ident $name:literal),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Rule { $($variant),* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
            pub const NAMES: &[&str] = &[$($name),*];
        }
    };
}

rules! {
    Crlf "crlf", ByteOrderMark "byte-order-mark", TypographicCharacter "typographic-character",
    MissingInterpreter "missing-interpreter", DirectiveAfterCommand "directive-after-command",
    DisabledDirective "disabled-directive", ForeignDirective "foreign-directive",
    MalformedDirective "malformed-directive", MalformedValue "malformed-value", UnknownOption "unknown-option",
    ConflictingOptions "conflicting-options", RepeatedOption "repeated-option", MissingRequest "missing-request",
    TrailingComment "trailing-comment", VariableInDirective "variable-in-directive",
    MemoryWithoutUnit "memory-without-unit", ForeignVariable "foreign-variable", UnsetVariable "unset-variable",
    UnexportedThreads "unexported-threads", BrokenContinuation "broken-continuation", ForeignLauncher "foreign-launcher",
    ThreadsExceedCores "threads-exceed-cores", RanksExceedRequest "ranks-exceed-request",
    ThreadsMaySpanHosts "threads-may-span-hosts", SlotsMaySplitRank "slots-may-split-rank",
    StackedThreads "stacked-threads", StackedRanks "stacked-ranks", SrunDropsCpus "srun-drops-cpus",
    MemoryTrickDefeated "memory-trick-defeated", IdleCores "idle-cores", NeverGranted "never-granted",
    NotKnown "not-known",
}

impl Rule {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn named(name: &str) -> Result<Self, Diagnostic> {
        let position = Self::NAMES.iter().position(|known| *known == name);
        position.map(|position| Self::ALL[position]).ok_or_else(|| {
            let error = Diagnostic::error(format!("there is no rule `{name}`"));
            let spelt = Self::NAMES
                .iter()
                .map(|known| known.replace('-', "_"))
                .collect::<Vec<_>>();
            match jobtile_core::diagnostic::nearest(name, spelt.iter().map(String::as_str)) {
                Some(right) => error.hint(format!("did you mean `{}`?", right.replace('_', "-"))),
                None => error.hint(format!("choose from {}", Self::NAMES.join(", "))),
            }
        })
    }

    /// Whether an error of this rule leaves in doubt what the script asks for.
    fn obscures(self) -> bool {
        use Rule::*;
        matches!(
            self,
            TypographicCharacter
                | MalformedDirective
                | MalformedValue
                | UnknownOption
                | ConflictingOptions
                | VariableInDirective
        )
    }
}

#[derive(Clone, Debug, Default)]
pub struct Findings(pub Vec<Diagnostic>);

impl Findings {
    pub fn add(&mut self, rule: Rule, span: &Span, finding: Diagnostic) {
        let spans = std::iter::once(span.clone()).chain(finding.spans).collect();
        let finding = Diagnostic {
            rule: Some(rule.name()),
            spans,
            ..finding
        };
        let most = if finding.severity == Severity::Error {
            2 * MOST_FINDINGS
        } else {
            MOST_FINDINGS
        };
        if self.0.len() < most && !self.0.contains(&finding) {
            self.0.push(finding);
        }
    }

    /// The errors after which the script cannot be planned or converted.
    pub fn obscuring(&self) -> impl Iterator<Item = &Diagnostic> {
        let obscures = |one: &&Diagnostic| {
            one.rule
                .and_then(|name| Rule::named(name).ok())
                .is_some_and(Rule::obscures)
        };
        self.0
            .iter()
            .filter(|one| one.severity == Severity::Error)
            .filter(obscures)
    }
}

/// The rules that are silenced, each in the whole file or on the line that starts at an offset.
#[derive(Clone, Debug, Default)]
pub struct Silence(HashSet<(&'static str, Option<usize>)>);

impl Silence {
    /// Reads `# jobtile ignore RULE`, which holds for the next line, and `# jobtile ignore-file RULE`.
    pub fn read(source: &Arc<Source>, everywhere: &[Rule], findings: &mut Findings) -> Self {
        let mut silenced: HashSet<_> = everywhere.iter().map(|rule| (rule.name(), None)).collect();
        let mut waiting = Vec::new();
        for line in super::lines(source) {
            let comment = line
                .text()
                .trim_start()
                .strip_prefix('#')
                .and_then(|rest| rest.trim_start().strip_prefix("jobtile"));
            let mut words = comment
                .unwrap_or_default()
                .split('#')
                .next()
                .unwrap_or_default()
                .split([' ', '\t', ',', ':', '='])
                .filter(|word| !word.is_empty());
            let Some(scope @ ("ignore" | "ignore-file")) = words.next() else {
                if !line.text().trim().is_empty() {
                    silenced.extend(waiting.drain(..).map(|name| (name, Some(line.range.start))));
                }
                continue;
            };
            for word in words {
                match Rule::named(word) {
                    Ok(rule) if scope == "ignore" => waiting.push(rule.name()),
                    Ok(rule) => _ = silenced.insert((rule.name(), None)),
                    Err(error) => findings.add(
                        Rule::UnknownOption,
                        &line,
                        Diagnostic {
                            severity: Severity::Warning,
                            ..error
                        },
                    ),
                }
            }
        }
        Self(silenced)
    }

    pub fn covers(&self, finding: &Diagnostic) -> bool {
        let Some(rule) = finding.rule.and_then(|name| Rule::named(name).ok()) else {
            return false;
        };
        let line_of = |span: &Span| {
            let text = &span.source.text[..span.range.start];
            let mut starts = text.rmatch_indices('\n').map(|(end, _)| end + 1);
            Some(
                starts
                    .find(|start| !text[..*start].ends_with("\\\n"))
                    .unwrap_or(0),
            )
        };
        finding
            .spans
            .iter()
            .map(line_of)
            .chain([None])
            .any(|line| self.0.contains(&(rule.name(), line)))
    }
}
