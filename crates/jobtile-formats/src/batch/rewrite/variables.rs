//! Finds where a script reads its scheduler's variables, and renames them.

use std::collections::{BTreeMap, HashMap};

use jobtile_core::diagnostic::Span;

use super::{EditRange, Rewrite};
use crate::batch::dialect::{fact_of, owner_of_variable};
use crate::batch::launch::Launch;
use crate::batch::phrase::Fact;
use crate::launcher::RING_FENCE;

/// Returns the variable that stands for a fact where the script's new scheduler has none.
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

/// A place where one of the scheduler's variables is read.
pub struct Use {
    /// What the variable holds.
    pub fact: Fact,
    /// The variable's name in the script.
    pub span: Span,
}

/// The launches whose lines are written anew, by the offset at which they start.
struct ReplacedLaunches<'a>(BTreeMap<usize, &'a Launch>);

impl<'a> ReplacedLaunches<'a> {
    fn new(launches: &[&'a Launch]) -> Self {
        Self(
            launches
                .iter()
                .map(|launch| (launch.span.range.start, *launch))
                .collect(),
        )
    }

    fn containing(&self, span: &Span) -> Option<&'a Launch> {
        let offset = span.range.start;
        let (_, launch) = self.0.range(..=offset).next_back()?;
        launch.span.range.contains(&offset).then_some(*launch)
    }

    /// Whether a span is among a launcher's options, which go, and not in a program, which stays.
    fn removes(&self, span: &Span) -> bool {
        let Some(launch) = self.containing(span) else {
            return false;
        };
        !launch
            .blocks
            .iter()
            .any(|block| block.span().range.contains(&span.range.start))
    }
}

impl Rewrite<'_> {
    /// Returns the places where the scheduler's variables are still read once the options of the
    /// `replaced` launches are gone.
    ///
    /// If the script `leaves_scheduler`, this also warns of the scheduler's commands, and of its
    /// variables that cannot be renamed.
    pub fn uses(&mut self, replaced: &[&Launch], leaves_scheduler: bool) -> Vec<Use> {
        let batch = self.batch;
        let title = batch.dialect.name().title();
        let replaced = ReplacedLaunches::new(replaced);
        let mut uses = Vec::new();
        let mut noted = Vec::new();
        for reference in &batch.body.references {
            let span = &reference.span;
            if reference.is_own || replaced.removes(span) {
                continue;
            }
            let name = span.text();
            if let Some(fact) = fact_of(batch.dialect, name) {
                if batch.dialect.unset(fact, &batch.header).is_none() {
                    uses.push(Use {
                        fact,
                        span: span.clone(),
                    });
                }
            } else if leaves_scheduler && !noted.contains(&name) && self.needs_scheduler(name) {
                noted.push(name);
                let message = format!("`{name}` is {title}'s, and nothing takes its place");
                self.note(span, message, "set it, or do without it");
            }
        }
        if leaves_scheduler {
            self.note_leftovers(&replaced);
        }
        uses
    }

    /// Whether a variable belongs to the script's scheduler, and would be missed without it.
    fn needs_scheduler(&self, variable: &str) -> bool {
        // jobtile's own scripts give this one a value, and it means nothing elsewhere.
        if variable == RING_FENCE.0 {
            return false;
        }
        let dialect = self.batch.dialect;
        owner_of_variable(variable, dialect).is_some_and(|owner| owner.name() == dialect.name())
    }

    /// Warns of the scheduler's commands, and of its variables in text that the shell does not
    /// expand.
    fn note_leftovers(&mut self, replaced: &ReplacedLaunches<'_>) {
        let batch = self.batch;
        let title = batch.dialect.name().title();
        for (span, name) in batch.own_commands() {
            if replaced.containing(span).is_none() {
                let message = format!("`{name}` is a command of {title}'s");
                self.note(span, message, "rewrite this line");
            }
        }
        let exported_index = batch.inherited_index();
        for span in batch.hidden_variables() {
            let name = span.text();
            if Some(name) == exported_index || replaced.removes(&span) {
                continue;
            }
            let message = format!("`{name}` is {title}'s, and stands where it cannot be renamed");
            self.note(&span, message, "put the new scheduler's in its place");
        }
    }

    /// Gives each use the new name of its fact, where `names` has one.
    pub fn rename(&mut self, uses: &[Use], names: &HashMap<Fact, String>) {
        for Use { fact, span } in uses {
            if let Some(name) = names.get(fact) {
                self.edits
                    .insert(EditRange::new(span.range.clone()), name.clone());
            }
        }
    }
}

/// Returns shell code that prints a host for each of `wanted` slots, from the command `list`, which
/// prints a line for each of `given` slots.
fn resampled(list: &str, given: &str, wanted: &str) -> String {
    if given == wanted {
        return list.into();
    }
    format!(
        "{list} | awk -v all={given} -v slots={wanted} '{{ while (n < NR * slots / all) {{ print $1; n++ }} }}'"
    )
}

/// Returns shell code that sets the [`own_variable`] of a fact that lists hosts, for `wanted`
/// slots. The command `list` prints a host for each of `given` slots.
pub fn set_hosts(fact: Fact, list: &str, given: &str, wanted: &str) -> String {
    let name = own_variable(fact);
    let lines = resampled(list, given, wanted);
    let counted = format!("{lines} | uniq -c | awk '{{ print $2, $1 }}'");
    match fact {
        Fact::HostNames => format!("{name}=$({list} | uniq | paste -sd ,)"),
        Fact::HostWords => format!("{name}=$({lines} | paste -sd ' ')"),
        Fact::HostCountWords => format!("{name}=$({counted} | paste -sd ' ')"),
        Fact::HostCounts => format!("{name}=$(mktemp)\n{counted} >\"${name}\""),
        _ => format!("{name}=$(mktemp)\n{lines} >\"${name}\""),
    }
}
