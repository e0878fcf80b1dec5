//! Plans a script as it is written, and says what the script leaves open.

use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::place::{Allocation, Plan};
use jobtile_core::words::count;
use jobtile_schedulers::directives::header::{CountRange, Part, Spread, value};

use crate::launch::{Amount, Block, Launch, LaunchKind};
use crate::model::allocation::AllocatedHosts;
use crate::{BatchScript, first_line};

/// Where the script's scheduler and launcher would put the ranks of its main launch.
pub struct AsWritten {
    /// One placement that the script permits.
    pub plan: Plan,
    /// What may turn out otherwise, each as a sentence.
    pub open: Vec<String>,
}

impl BatchScript {
    /// Plans the main launch on `allocation`, or on the idle cluster if there is none.
    pub fn as_written(&self, allocation: Option<&Allocation>) -> Result<AsWritten, Diagnostic> {
        let hosts = self
            .allocator(allocation)
            .allocation()
            .map_err(into_error)?;
        if self.is_generator() {
            let error =
                Diagnostic::error("the directives are those of a script that this one writes");
            return Err(error
                .at([self.size_span()])
                .hint("plan the script that it writes"));
        }
        let chore = Launch::long_chore(&self.body).filter(|_| self.body.unread.is_none());
        let Some(launch) = self.main_launch().or(chore.as_ref()) else {
            let error = Diagnostic::error("no line that starts a program is found in the script")
                .at(self.body.unread.clone());
            return Err(error.hint(
                "`jobtile convert --to toml` gives its request as a job, which can be planned",
            ));
        };
        let Some(ranks_per_block) = self.ranks_on(launch, &hosts) else {
            let error = Diagnostic::error("the number of ranks is known only when the script runs");
            let error = Diagnostic {
                notes: launch
                    .hidden_because
                    .map(String::from)
                    .into_iter()
                    .collect(),
                ..error
            };
            let error = error
                .at([first_line(&launch.span)])
                .hint("write the number, or plan the request alone: --set processes=N");
            return Err(self.located(error));
        };
        let simulated = self.simulate(launch, &ranks_per_block, &hosts);
        if let Some(refusal) = self.refusal_of(launch, &simulated) {
            return Err(self.located(into_error(refusal)));
        }

        let mut open = self.left_by_scheduler(&hosts, allocation.is_some());
        open.extend(self.left_by_launcher(launch));
        if simulated.overloaded(launch).is_some() {
            open.push(
                "On this allocation Open MPI would refuse to start, as the ranks need more cores than a host has.".into(),
            );
        }
        Ok(AsWritten {
            plan: simulated.plan,
            open,
        })
    }

    /// Says what the scheduler may do otherwise than in `allocation`. `is_given` says that the user has named it.
    fn left_by_scheduler(&self, allocation: &[AllocatedHosts], is_given: bool) -> Vec<String> {
        let header = &self.header;
        let title = self.script_reader.name().title();
        let mut open = Vec::new();

        let nodes: u64 = allocation
            .iter()
            .map(|allocated| allocated.nodes.hosts.len())
            .sum();
        let names_its_hosts = header
            .hosts
            .as_ref()
            .is_some_and(|named| named.value.len() == nodes);
        if self.is_made_up {
            open.push(
                "The nodes are made up, as no cluster is known here; --cluster FILE names one."
                    .into(),
            );
        } else if !is_given && !names_its_hosts && self.cluster.hosts().len() > nodes {
            let kinds = if self.cluster.node_types().len() > 1 {
                ", perhaps of another kind"
            } else {
                ""
            };
            open.push(format!("{title} may choose other hosts{kinds}."));
        }

        if self.assumes_whole_nodes.is_some() {
            open.push(
                "The site is taken to give whole nodes, as the launch needs more than the directives ask for.".into(),
            );
        }

        for part in &header.parts {
            if is_given || part.exact_slots_per_node().is_some() {
                continue;
            }
            open.push(open_spread(part, title));
            if part.max_slots.is_some() {
                open.push(format!(
                    "{title} may give more slots than the least, which is shown."
                ));
            }
        }

        if header.exclusive.is_none() {
            let sentence = if self.script_reader.capabilities().confines {
                format!("Where other jobs run, {title} gives other cores than these.")
            } else {
                format!(
                    "Unless the site confines jobs, {title} keeps no cores for this one, and others may use the same."
                )
            };
            open.push(sentence);
        }
        open
    }

    /// Says what is assumed or not known about the launch.
    fn left_by_launcher(&self, launch: &Launch) -> Vec<String> {
        let mut open = Vec::new();
        let launches = self.runs().count();
        if launches > 1 {
            open.push(format!(
                "Of the script's {launches} launches, this is the largest, in line {}.",
                self.located_line(&launch.span)
            ));
        }
        if !launch.command.is_certain {
            open.push("The launch is in a branch, a loop or a function.".into());
        }
        if launch.starts_workers {
            open.push("The program may start workers of its own, which are not shown.".into());
        }
        if let Some(span) = &self.body.unread {
            open.push(format!(
                "The script is not fully followed from line {}, so it may have other launches.",
                span.line()
            ));
        }
        if launch.is_assumed {
            open.push(
                "Nothing says which MPI it is, so Open MPI 5 is assumed; the cluster file's `launcher` settles it.".into(),
            );
        }
        if let Some(span) = &launch.unfollowed_option {
            let option = span.text().split_whitespace().next().unwrap_or_default();
            open.push(format!(
                "`{option}` places the ranks in a way that is not followed, so they are shown evenly spread and unbound."
            ));
        } else if launch.launch_kind == LaunchKind::Srun {
            open.push("srun binds as it does with task/affinity; a site can change that.".into());
        } else if matches!(
            launch.launch_kind,
            LaunchKind::Flux | LaunchKind::Intel | LaunchKind::Pals
        ) {
            let title = launch.launch_kind.title();
            open.push(format!("The binding of {title} is taken from its manual."));
        }
        if launch.blocks.iter().any(has_unknown_option) {
            open.push(
                "An option of the launch is known only when the script runs, and is left out."
                    .into(),
            );
        }
        if launch.blocks.iter().any(has_unknown_threads) {
            open.push("OMP_NUM_THREADS is known only when the script runs.".into());
        }
        open
    }
}

fn into_error(mut finding: Diagnostic) -> Diagnostic {
    finding.severity = Severity::Error;
    finding
}

/// Says how else the scheduler, which is called `title`, may spread the part's slots.
fn open_spread(part: &Part, title: &str) -> String {
    let slots = count(part.slots(), "slot");
    if part.spread == Spread::Unknown {
        format!(
            "The parallel environment's rule is not known, so the {slots} may be spread otherwise."
        )
    } else if let Some(CountRange { min, max }) = value(&part.nodes)
        && min == max
    {
        let nodes = count(min, "node");
        format!("{title} may spread the {slots} otherwise over the {nodes}.")
    } else {
        format!("{title} may spread the {slots} over another number of nodes.")
    }
}

fn is_unknown(amount: Amount) -> bool {
    matches!(amount, Amount::Unknown | Amount::EverySlot)
}

fn has_unknown_option(block: &Block) -> bool {
    is_unknown(block.cpus) || is_unknown(block.ranks_per_node) || is_unknown(block.nodes)
}

fn has_unknown_threads(block: &Block) -> bool {
    is_unknown(value(&block.threads).unwrap_or_default())
}
