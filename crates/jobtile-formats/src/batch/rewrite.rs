//! Edits a script's text in place, so that all that is not touched stays as its author wrote it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use jobtile_core::diagnostic::{Diagnostic, Span};

use jobtile_core::words::one_line;

use super::Batch;
use super::dialect::{fact_of, owner_of_variable};
use super::launch::{Block, Launch};
use super::phrase::Fact;
use crate::command::quote;
use crate::launcher::RING_FENCE;

/// A note that holds for more lines than this shows only the first.
const MOST_PLACES: usize = 20;

/// The variable that stands for a fact where the script's new home has none.
pub fn own_variable(fact: Fact) -> &'static str {
    match fact {
        Fact::JobId => "job_id",
        Fact::JobName => "job_name",
        Fact::Queue => "job_queue",
        Fact::User => "USER",
        Fact::Home => "HOME",
        Fact::SubmitFolder => "job_folder",
        Fact::SubmitHost => "job_submit_host",
        Fact::ArrayId => "job_array_id",
        Fact::ArrayIndex => "job_task",
        Fact::FirstIndex => "job_first_task",
        Fact::LastIndex => "job_last_task",
        Fact::IndexStep => "job_task_step",
        Fact::Indices => "job_tasks",
        Fact::Item => "job_item",
        Fact::Slots => "job_slots",
        Fact::Nodes => "job_nodes",
        Fact::SlotsANode => "job_slots_a_node",
        Fact::CpusASlot => "job_cpus_a_slot",
        Fact::CpusANode => "job_cpus_a_node",
        Fact::HostLines => "job_nodefile",
        Fact::HostCounts => "job_hostfile",
        Fact::HostWords => "job_hosts",
        Fact::HostCountWords => "job_host_slots",
        Fact::HostNames => "job_nodelist",
    }
}

pub struct Rewrite<'a> {
    batch: &'a Batch,
    /// By where they start. Insertions, whose range is empty, come first there, and then the longest.
    edits: BTreeMap<(usize, bool, Reverse<usize>), String>,
    /// What needs a person's eye.
    pub notes: Vec<Diagnostic>,
    noted: HashSet<String>,
}

/// A place where one of the scheduler's variables is read.
pub struct Use {
    pub fact: Fact,
    pub span: Span,
}

impl<'a> Rewrite<'a> {
    pub fn new(batch: &'a Batch) -> Self {
        Self {
            batch,
            edits: BTreeMap::new(),
            notes: Vec::new(),
            noted: HashSet::new(),
        }
    }

    pub fn replace(&mut self, range: Range<usize>, text: String) {
        self.edits
            .entry((range.start, !range.is_empty(), Reverse(range.end)))
            .or_default()
            .push_str(&text);
    }

    pub fn note(&mut self, span: &Span, message: String, cure: &str) {
        if self.noted.insert(message.clone()) {
            self.notes.push(
                Diagnostic::warning(message)
                    .at([super::first_line(span)])
                    .hint(cure),
            );
        } else if let Some(first) = self
            .notes
            .iter_mut()
            .rfind(|note| note.message == message)
            .filter(|note| note.spans.len() < MOST_PLACES)
        {
            first.spans.push(super::first_line(span));
        }
    }

    /// Takes the directives out, and leaves their comments.
    pub fn remove_directives(&mut self) {
        let batch = self.batch;
        for directive in batch
            .directives
            .iter()
            .filter(|one| one.span.source == batch.body.source)
        {
            let range = directive.span.range.clone();
            match &directive.comment {
                Some(comment) => {
                    let options = directive
                        .words
                        .iter()
                        .map(|word| one_line(word.span.text()))
                        .collect::<Vec<_>>()
                        .join(" ");
                    self.replace(
                        range,
                        format!(
                            "# Was {options}: {}",
                            comment.trim_matches(['#', ' ', '\t'])
                        ),
                    )
                }
                None => self.replace(
                    range.start..(range.end + 1).min(batch.source.text.len()),
                    String::new(),
                ),
            }
        }
    }

    /// The scheduler's variables that are still read, given that the options of these launches go. Those that stand
    /// for no fact are noted if `is_moved`, as are the scheduler's commands.
    pub fn uses(&mut self, replaced: &[&Launch], is_moved: bool) -> Vec<Use> {
        let (batch, mut uses, mut noted) = (self.batch, Vec::new(), Vec::new());
        let title = batch.dialect.name().title();
        let by_start: BTreeMap<usize, &Launch> = replaced
            .iter()
            .map(|launch| (launch.span.range.start, *launch))
            .collect();
        let launch_at = |span: &Span| {
            by_start
                .range(..=span.range.start)
                .next_back()
                .map(|(_, launch)| *launch)
                .filter(|launch| launch.span.range.contains(&span.range.start))
        };
        let is_gone = |span: &Span| {
            launch_at(span).is_some_and(|launch| {
                !launch
                    .blocks
                    .iter()
                    .any(|block| block.span().range.contains(&span.range.start))
            })
        };
        for reference in batch
            .body
            .references
            .iter()
            .filter(|one| !one.is_own && !is_gone(&one.span))
        {
            let name = reference.span.text();
            let fact = fact_of(batch.dialect, name);
            if let Some(fact) =
                fact.filter(|fact| batch.dialect.unset(*fact, &batch.header).is_none())
            {
                uses.push(Use {
                    fact,
                    span: reference.span.clone(),
                });
            } else if is_moved
                && fact.is_none()
                // Our own scripts give it a value, and it means nothing elsewhere.
                && name != RING_FENCE.0
                && !noted.contains(&name)
                && owner_of_variable(name, batch.dialect).is_some_and(|owner| owner.name() == batch.dialect.name())
            {
                noted.push(name);
                self.note(
                    &reference.span,
                    format!("`{name}` is {title}'s, and nothing takes its place"),
                    "set it, or do without it",
                );
            }
        }
        if !is_moved {
            return uses;
        }
        for (span, name) in batch
            .own_commands()
            .filter(|(span, _)| launch_at(span).is_none())
        {
            self.note(
                span,
                format!("`{name}` is a command of {title}'s"),
                "rewrite this line",
            );
        }
        let index = batch.inherited_index();
        let is_lost = |span: &Span| Some(span.text()) != index && !is_gone(span);
        for span in batch.hidden_variables().filter(is_lost) {
            let message = format!(
                "`{}` is {title}'s, and stands where it cannot be renamed",
                span.text()
            );
            self.note(&span, message, "put the new scheduler's in its place");
        }
        uses
    }

    pub fn rename(&mut self, uses: &[Use], names: &HashMap<Fact, String>) {
        for (one, name) in uses
            .iter()
            .filter_map(|one| Some((one, names.get(&one.fact)?)))
        {
            self.edits.insert(
                (one.span.range.start, true, Reverse(one.span.range.end)),
                name.clone(),
            );
        }
    }

    /// The text of a range, with the edits so far. One that lies within another is passed over.
    pub fn text(&self, range: Range<usize>) -> String {
        let edits = self
            .edits
            .range((range.start, false, Reverse(usize::MAX))..)
            .take_while(|((start, ..), _)| *start < range.end);
        let (source, mut text, mut done) =
            (&self.batch.body.source.text, String::new(), range.start);
        for (&(start, _, Reverse(end)), replacement) in edits {
            if start >= done && end <= range.end {
                text += &source[done..start];
                text += replacement;
                done = end;
            }
        }
        text + &source[done..range.end]
    }

    /// A block's program and arguments as shell code.
    pub fn program(&self, launch: &Launch, block: &Block) -> String {
        if launch.hides_program(block) {
            return block
                .program
                .iter()
                .filter_map(|word| word.value.text())
                .map(quote)
                .collect::<Vec<_>>()
                .join(" ");
        }
        self.text(block.span().range)
    }

    /// Lines that set the variables which the launcher's options did.
    pub fn exports(&self, launch: &Launch) -> Vec<String> {
        let each = launch.exports.iter().filter_map(|(name, word)| {
            let word = word.as_ref()?;
            let written = self.text(word.span.range.clone());
            let value = word
                .value
                .text()
                .map(|text| quote(text).into_owned())
                .unwrap_or_else(|| {
                    written.split_once(&format!("{name}=")).map_or(
                        written.clone(),
                        |(before, value)| {
                            format!("{}{value}", before.matches(['"', '\'']).collect::<String>())
                        },
                    )
                });
            let is_csh = self.batch.body.language == super::shell::Language::Csh;
            jobtile_core::fields::is_variable(name).then(|| {
                if is_csh {
                    format!("setenv {name} {value}")
                } else {
                    format!("export {name}={value}")
                }
            })
        });
        each.collect()
    }

    /// Notes the options of a launch that its new line does not have.
    pub fn lost_options(&mut self, launch: &Launch) {
        for span in launch.lost_options() {
            self.note(
                span,
                format!("the launcher's option `{}` is left out", span.text()),
                "look for its like, if the job needs it",
            );
        }
        if let Some(span) = &launch.opaque {
            self.note(
                span,
                "the ranks get their cores in order, in place of the placement that this line gave"
                    .into(),
                "`jobtile plan` shows the new one",
            );
        }
    }

    /// Puts `lines` in the place of a launch. All but the last go just before the statement that holds it.
    pub fn relaunch(&mut self, launch: &Launch, mut lines: Vec<String>) {
        let Some(last) = lines.pop() else { return };
        let start = launch.command.line;
        let before = &self.batch.body.source.text[..start];
        let margin = &before[before.trim_end_matches([' ', '\t']).len()..];
        // The end of a here-document must begin its line.
        let margin = if lines.iter().any(|line| line.contains("<<")) {
            ""
        } else {
            margin
        };
        let is_wrapped = launch.command.words[0].span.range.start < launch.span.range.start;
        self.replace(
            start..start,
            lines
                .iter()
                .map(|line| format!("{line}\n{margin}"))
                .collect(),
        );
        self.replace(
            launch.span.range.clone(),
            if is_wrapped && sets_variable(&last) {
                format!("env {last}")
            } else {
                last
            },
        );
    }

    /// The body without its `#!` line: the comments before `first_code`, and the rest.
    pub fn split_body(&self, first_code: Option<usize>) -> (String, String) {
        let text = &self.batch.body.source.text;
        let start = if text.starts_with("#!") {
            text.find('\n').map_or(text.len(), |end| end + 1)
        } else {
            0
        };
        let middle = first_code
            .map_or(text.len(), |code| {
                text[..code].rfind('\n').map_or(0, |end| end + 1)
            })
            .max(start);
        let is_apart = self.batch.body.source != self.batch.source;
        let comments = self
            .batch
            .source
            .text
            .lines()
            .filter(|line| is_apart && line.trim_start().starts_with('#'));
        let opening = comments.map(|line| format!("{line}\n")).collect::<String>()
            + &self.text(start..middle);
        (opening, self.text(middle..text.len()))
    }
}

/// As `NAME=VALUE command` does.
pub fn sets_variable(line: &str) -> bool {
    line.split(' ')
        .next()
        .is_some_and(|first| first.contains('='))
}

/// Shell code that prints a host for each of `wanted` slots, from a `list` that has a line for each of `given`.
fn resampled(list: &str, given: &str, wanted: &str) -> String {
    if given == wanted {
        list.into()
    } else {
        format!(
            "{list} | awk -v all={given} -v slots={wanted} '{{ while (n < NR * slots / all) {{ print $1; n++ }} }}'"
        )
    }
}

/// Shell code that sets the script's own variable for its hosts from such a list.
pub fn set_hosts(fact: Fact, list: &str, given: &str, wanted: &str) -> String {
    let (name, lines) = (own_variable(fact), resampled(list, given, wanted));
    let counted = format!("{lines} | uniq -c | awk '{{ print $2, $1 }}'");
    match fact {
        Fact::HostNames => format!("{name}=$({list} | uniq | paste -sd ,)"),
        Fact::HostWords => format!("{name}=$({lines} | paste -sd ' ')"),
        Fact::HostCountWords => format!("{name}=$({counted} | paste -sd ' ')"),
        _ => format!(
            "{name}=$(mktemp)\n{} >\"${name}\"",
            if fact == Fact::HostCounts {
                counted
            } else {
                lines
            }
        ),
    }
}

impl Batch {
    /// The launches whose line can be written anew.
    pub(super) fn is_replaceable(&self, launch: &Launch) -> bool {
        let is_legible = |block: &Block| {
            !launch.hides_program(block)
                || block.program.iter().all(|word| word.value.text().is_some())
        };
        launch.starter != super::Starter::Nothing
            && !launch.is_own_table
            && self.ranks_of(launch).is_some()
            && launch.blocks.iter().all(is_legible)
    }

    /// Whether the script goes to a folder of its own choice before it does anything that depends on where it is.
    pub(super) fn finds_its_folder(&self) -> bool {
        let is_quiet = |name: &str| {
            [
                "module", "ml", "set", "echo", "date", "hostname", "ulimit", "umask", "setenv",
            ]
            .contains(&name)
        };
        let first = self
            .body
            .commands
            .iter()
            .find(|command| command.captured == 0 && !is_quiet(command.name()));
        first
            .filter(|command| command.name() == "cd")
            .and_then(|command| command.words.get(1))
            .is_some_and(|target| {
                target.value.start().is_empty() || target.value.start().starts_with('/')
            })
    }
}
