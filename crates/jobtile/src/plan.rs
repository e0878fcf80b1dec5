//! Plans and refusals.

use std::io::{self, Write};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::FORMAT;
use jobtile_core::job as model;
use jobtile_core::place::{self, Fix, Grant, Outcome, Site};
use jobtile_formats::view::{listing, page, picture, terminal};
use serde_json::json;

use crate::error::{Error, ErrorKind, Result};
use crate::job::Job;
use crate::message::{Messages, Tell, say};

/// Where every rank of a job lands.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) name: String,
    pub(crate) model: place::Plan,
    pub(crate) remarks: Vec<Diagnostic>,
    /// For a batch script as it is written: what may turn out otherwise.
    pub(crate) left_open: Option<Vec<String>>,
}

/// How [`Plan::render`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PlanFormat {
    /// For a terminal.
    Text,
    /// With terminal colours.
    ColouredText,
    /// The JSON that the manual describes.
    Json,
    /// A picture.
    Svg,
    /// A page that needs no other file.
    Html,
    /// The host of each rank, one a line.
    Hostfile,
    /// For Open MPI.
    Rankfile,
}

fn unsatisfiable(because: Vec<String>, fixes: &[Fix]) -> serde_json::Value {
    let fixes = fixes.iter().map(|Fix(changes)| {
        let set = changes.iter().map(|(path, value)| {
            (
                path.to_string(),
                value.as_ref().map_or(json!(""), |value| json!(value)),
            )
        });
        json!({"set": set.collect::<serde_json::Map<_, _>>()})
    });
    json!({"format": FORMAT, "unsatisfiable": {"because": because, "fixes": fixes.collect::<Vec<_>>()}})
}

/// The best plan, or the refusal with its explanation.
pub(crate) fn solve(job: &model::Job, site: Site<'_>) -> Result<place::Plan> {
    if !job.draft.impossible.is_empty() {
        let each = job.draft.impossible.iter();
        let errors = each.clone().map(|one| {
            let error =
                Diagnostic::error(format!("no cluster can satisfy {}: {}", one.key, one.note))
                    .at(one.span.clone());
            error.hint(format!("mend it, or go on without it: --waive {}", one.key))
        });
        return Err(
            Error::new(ErrorKind::Refused, errors.collect()).with_json(unsatisfiable(
                each.map(|one| one.key.clone()).collect(),
                &[],
            )),
        );
    }
    // A job that names several queues runs in one of them, so its plan must not take nodes from two.
    if let Some(queues) = site
        .queue(&job.geometry)
        .filter(|queues| queues.contains(',') && site.grant.is_none())
    {
        let in_queue = |queue: &str| {
            let mut narrowed = job.clone();
            narrowed.geometry.queue = Some(queue.into());
            narrowed.draft.table.set(model::Key::Queue.name(), queue);
            solve(&narrowed, site)
        };
        let mut outcomes: Vec<_> = queues.split(',').map(in_queue).collect();
        return outcomes.swap_remove(outcomes.iter().position(Result::is_ok).unwrap_or(0));
    }
    match place::place(&job.geometry, &site.offer(&job.geometry)) {
        Outcome::Placed(plan) => Ok(plan),
        Outcome::Impossible => {
            let explanation = place::explain(&job.draft, site);
            let json = unsatisfiable(
                explanation
                    .because
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
                &explanation.fixes,
            );
            Err(Error::refused(explanation.diagnostic).with_json(json))
        }
        Outcome::Undecided => {
            let reason = "the search reached its step limit before it found a plan or proved that there is none";
            let error = Diagnostic::error(reason)
                .hint("give the job more room, or fewer components of different widths");
            Err(Error::refused(error)
                .with_json(json!({"format": FORMAT, "undecided": {"reason": reason}})))
        }
    }
}

/// A warning if the reading of "CPU" is what makes ranks share.
pub(crate) fn crowding(job: &model::Job, plan: &place::Plan) -> Option<Diagnostic> {
    let means = job.draft.cpu_means.filter(|_| {
        plan.runs
            .iter()
            .any(|run| run.share.rules.classes.iter().any(|class| class.share > 1))
    })?;
    let warning = Diagnostic::warning(format!(
        "ranks will share CPUs, because a CPU is read as a {}",
        means.key()
    ));
    let spans = [model::Key::TotalCores, model::Key::TotalHwthreads]
        .into_iter()
        .filter_map(|key| job.draft.span(key));
    Some(
        warning
            .at(spans)
            .hint("if the document means sockets, add --cpu-means socket"),
    )
}

impl Job {
    /// The plan on an idle cluster, or on an `allocation` such as `n8a:8,n16b:16`.
    ///
    /// That of a batch script shows what its own launch line does, and may break the rules of a valid plan.
    pub fn plan(&self, allocation: Option<&str>) -> Result<Plan> {
        match self.own_script() {
            Some(batch) => crate::batch::plan(&batch.source.name, batch, &self.cluster, allocation),
            None => self.best_plan(allocation),
        }
    }

    pub(crate) fn best_plan(&self, allocation: Option<&str>) -> Result<Plan> {
        let grant = allocation
            .map(|text| Grant::parse(text, &self.cluster))
            .transpose();
        let grant = grant.map_err(|mistake| Error::bad_input(mistake.about("--allocation")))?;
        let site = Site {
            cluster: &self.cluster,
            grant: grant.as_ref(),
        };
        let model = solve(&self.model, site)?;
        let mut remarks = place::waste(&self.model.draft, site, &model);
        remarks.extend(
            crowding(&self.model, &model)
                .into_iter()
                .chain(self.unknown_hosts())
                .chain(self.losses()),
        );
        let unmet = self
            .model
            .draft
            .remarks
            .iter()
            .filter(|remark| remark.status > model::Status::Approximated);
        remarks.extend(unmet.map(|one| {
            Diagnostic::warning(format!(
                "the plan does not follow {}: {}",
                one.key, one.note
            ))
            .at(one.span.clone())
        }));
        Ok(Plan {
            name: self.model.name.clone(),
            model,
            remarks,
            left_open: None,
        })
    }

    pub(crate) fn unknown_hosts(&self) -> Option<Diagnostic> {
        let unknown = self
            .model
            .geometry
            .hosts
            .as_ref()?
            .difference(&self.cluster.hosts());
        let warning = Diagnostic::warning(format!("the cluster has no host {unknown}"))
            .at(self.model.draft.span(model::Key::Hosts));
        (!unknown.is_empty()).then(|| warning.hint(format!("it has {}", self.cluster.hosts())))
    }
}

/// One process of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rank {
    /// Its number, from 0.
    pub rank: u64,
    /// The name of its component.
    pub component: String,
    /// The name of its node.
    pub host: String,
    /// The kernel's ids.
    pub cpus: Vec<u32>,
    /// The node's own indices.
    pub gpus: Vec<u32>,
    /// It has no CPUs of its own, and may use all of these.
    pub floating: bool,
    /// Its `OMP_NUM_THREADS`.
    pub threads: u32,
}

impl Plan {
    /// All ranks in order. Each is made when it is asked for.
    pub fn ranks(&self) -> impl Iterator<Item = Rank> {
        let (plan, numbering) = (&self.model, self.model.numbering());
        let hosts: Vec<String> = plan.hosts().iter().collect();
        (0..plan.processes()).filter_map(move |rank| {
            let seat = numbering.seat_of(rank)?;
            let own = &plan.runs[seat.run].binding.ranks[seat.local_rank as usize];
            let (component, host) = (
                plan.components[own.component].clone(),
                hosts[seat.node as usize].clone(),
            );
            Some(Rank {
                rank,
                component,
                host,
                cpus: own.cpus.iter().collect(),
                gpus: own.gpus.clone(),
                floating: own.floating,
                threads: own.threads,
            })
        })
    }

    /// As `jobtile plan` prints it.
    pub fn render(&self, format: PlanFormat, tell: Tell<'_>) -> String {
        let mut text = Vec::new();
        // Writing to memory cannot fail.
        let _ = self.write(format, &mut text, tell);
        String::from_utf8_lossy(&text).into()
    }

    /// How many nodes it takes.
    pub fn nodes(&self) -> u64 {
        self.model.nodes()
    }

    /// How many ranks it has.
    pub fn processes(&self) -> u64 {
        self.model.processes()
    }

    /// What the plan wastes or leaves out.
    pub fn remarks(&self) -> Messages {
        Messages(self.remarks.clone())
    }

    /// As [`render`](Self::render), in little memory however many ranks there are.
    pub fn write(&self, format: PlanFormat, out: &mut dyn Write, tell: Tell<'_>) -> io::Result<()> {
        let (plan, open) = (&self.model, self.left_open.as_deref());
        let name = &if open.is_some() {
            format!("{} as written", self.name)
        } else {
            self.name.clone()
        };
        if !matches!(
            format,
            PlanFormat::Text | PlanFormat::ColouredText | PlanFormat::Json
        ) {
            say(tell, open.into_iter().flatten().map(Diagnostic::advice));
        }
        if format == PlanFormat::Rankfile && listing::splits_cores(plan) {
            say(
                tell,
                [Diagnostic::warning(
                    "a rankfile counts whole cores, so it gives these ranks more hwthreads than the plan does",
                )],
            );
        }
        match format {
            PlanFormat::Text | PlanFormat::ColouredText => {
                out.write_all(terminal::plan(name, plan, format != PlanFormat::Text).as_bytes())?;
                out.write_all(open.map_or(String::new(), terminal::left_open).as_bytes())
            }
            PlanFormat::Json => listing::json(plan, open, out),
            PlanFormat::Svg => out.write_all(picture::plan(name, plan).as_bytes()),
            PlanFormat::Html => out.write_all(page::plan(name, plan).as_bytes()),
            PlanFormat::Hostfile => listing::hostfile(plan, out),
            PlanFormat::Rankfile => listing::rankfile(plan, out),
        }
    }
}
