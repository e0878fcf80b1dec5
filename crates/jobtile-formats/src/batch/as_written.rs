//! The plan of a script as it is written, with what it leaves open.

use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::place::{Grant, Plan};
use jobtile_core::words::count;

use super::Batch;
use super::grant::Held;
use super::header::{Spread, value};
use super::launch::{Amount, Launch, Starter};

pub struct AsWritten {
    pub plan: Plan,
    /// What may turn out otherwise, each as a sentence.
    pub open: Vec<String>,
}

impl Batch {
    /// On the idle cluster, or on an `allocation`.
    pub fn as_written(&self, allocation: Option<&Grant>) -> Result<AsWritten, Diagnostic> {
        let grant = self
            .granter(allocation)
            .grant()
            .map_err(|refusal| Diagnostic {
                severity: Severity::Error,
                ..refusal
            })?;
        let Some(launch) = self.main_launch() else {
            let error = Diagnostic::error("no line that starts a program is found in the script")
                .at(self.body.unread.clone());
            return Err(error.hint(
                "`jobtile convert --to toml` gives its request as a job, which can be planned",
            ));
        };
        let Some(ranks) = self.ranks_on(launch, &grant) else {
            let error = Diagnostic::error("the number of ranks is known only when the script runs")
                .at([launch.span.clone()]);
            return Err(self.located(
                error.hint("write the number, or plan the request alone: --set processes=N"),
            ));
        };
        let landing = self.land(launch, &ranks, &grant);
        if let Some(refusal) = self.refusal_of(launch, &landing) {
            return Err(self.located(Diagnostic {
                severity: Severity::Error,
                ..refusal
            }));
        }
        let mut open = self.left_by_scheduler(&grant, allocation.is_some());
        open.extend(self.left_by_launcher(launch));
        open.extend(landing.overloaded(launch).map(|_| {
            "On this allotment Open MPI would refuse to start, as the ranks need more cores than a host has.".into()
        }));
        Ok(AsWritten {
            plan: landing.plan,
            open,
        })
    }

    fn left_by_scheduler(&self, grant: &[Held], is_given: bool) -> Vec<String> {
        let (header, title, mut open) = (&self.header, self.dialect.name().title(), Vec::new());
        let nodes: u64 = grant.iter().map(|held| held.nodes.hosts.len()).sum();
        let is_named = header
            .hosts
            .as_ref()
            .is_some_and(|named| named.value.len() == nodes);
        if self.is_made_up {
            open.push(
                "The nodes are made up, as no cluster is known here; --cluster FILE names one."
                    .into(),
            );
        } else if !is_given && !is_named && self.cluster.hosts().len() > nodes {
            let kinds = if self.cluster.kinds().len() > 1 {
                ", perhaps of another kind"
            } else {
                ""
            };
            open.push(format!("{title} may choose other hosts{kinds}."));
        }
        for part in header
            .parts
            .iter()
            .filter(|part| part.exact_slots_a_node().is_none() && !is_given)
        {
            let slots = count(part.slots(), "slot");
            open.push(match value(&part.nodes) {
                _ if part.spread == Spread::Unknown => {
                    format!("The parallel environment's rule is not known, so the {slots} may be spread otherwise.")
                }
                Some((least, most)) if least == most => {
                    format!("{title} may spread the {slots} otherwise over the {}.", count(least, "node"))
                }
                _ => format!("{title} may spread the {slots} over another number of nodes."),
            });
            open.extend(
                part.most_slots.map(|_| {
                    format!("{title} may give more slots than the least, which is shown.")
                }),
            );
        }
        if header.exclusive.is_none() {
            open.push(match self.dialect.confines() {
                true => format!("Where other jobs run, {title} gives other cores than these."),
                false => format!(
                    "Unless the site confines jobs, {title} keeps no cores for this one, and others may use the same."
                ),
            });
        }
        open
    }

    fn left_by_launcher(&self, launch: &Launch) -> Vec<String> {
        let line = |launch: &Launch| {
            self.located(Diagnostic::advice("").at([launch.span.clone()]))
                .spans[0]
                .line()
        };
        let is_unknown = |amount: Amount| matches!(amount, Amount::Unknown | Amount::EverySlot);
        let (opaque, title) = (
            launch
                .opaque
                .as_ref()
                .map(|span| span.text().split_whitespace().next().unwrap_or_default()),
            launch.starter.title(),
        );
        let notes = [
            (self.launches.len() > 1).then(|| format!("Of the script's {} launches, this is the largest, in line {}.", self.launches.len(), line(launch))),
            (!launch.command.is_certain).then(|| "The launch is in a branch, a loop or a function.".into()),
            launch.is_assumed.then(|| "Nothing says which MPI it is, so Open MPI 5 is assumed; the cluster file's `launcher` settles it.".into()),
            opaque.map(|option| format!("`{option}` places the ranks in a way that is not followed, so they are shown evenly spread and unbound.")),
            (launch.starter == Starter::Srun && opaque.is_none()).then(|| "srun binds as it does with task/affinity; a site can change that.".into()),
            (matches!(launch.starter, Starter::Flux | Starter::Intel | Starter::Pals) && opaque.is_none()).then(|| format!("The binding of {title} is taken from its manual.")),
            launch.blocks.iter().any(|block| is_unknown(block.cpus) || is_unknown(block.ranks_a_node)).then(|| "An option of the launch is known only when the script runs, and is left out.".into()),
            launch.blocks.iter().any(|block| block.threads.as_ref().is_some_and(|threads| is_unknown(threads.value))).then(|| "OMP_NUM_THREADS is known only when the script runs.".into()),
        ];
        notes.into_iter().flatten().collect()
    }
}
