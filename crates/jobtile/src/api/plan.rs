//! Plans and refusals.

use std::io::{self, Write};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job as model;
use jobtile_core::place::{self, Allocation, Site};
use jobtile_formats::render::{listing, page, picture, terminal};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::job::solve::{crowding, solve};
use jobtile_runtime::message::{Messages, Tell, emit};

use super::job::Job;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum PlanFormat {
    /// For a terminal.
    #[cfg_attr(feature = "clap", value(help = None))]
    Text,
    /// With terminal colours.
    #[cfg_attr(feature = "clap", value(skip))]
    ColouredText,
    /// The JSON that the manual describes.
    #[cfg_attr(feature = "clap", value(help = None))]
    Json,
    /// A picture.
    #[cfg_attr(feature = "clap", value(help = None))]
    Svg,
    /// A page that needs no other file.
    #[cfg_attr(feature = "clap", value(help = None))]
    Html,
    /// The host of each rank, one a line.
    #[cfg_attr(feature = "clap", value(help = None))]
    Hostfile,
    /// For Open MPI.
    #[cfg_attr(feature = "clap", value(help = None))]
    Rankfile,
}

impl Job {
    /// The plan on an idle cluster, or on an `allocation` such as `n8a:8,n16b:16`.
    ///
    /// That of a batch script shows what its own launch line does, and may break the rules of a valid plan.
    pub fn plan(&self, allocation: Option<&str>) -> Result<Plan> {
        match self.own_script() {
            Some(batch) => {
                super::batch_script::plan(&batch.source.name, batch, self.cluster(), allocation)
            }
            None => self.best_plan(allocation),
        }
    }

    pub(crate) fn best_plan(&self, allocation: Option<&str>) -> Result<Plan> {
        let grant = allocation
            .map(|text| Allocation::parse(text, self.cluster()))
            .transpose();
        let grant = grant.map_err(|error| Error::bad_input(error.about("--allocation")))?;
        let site = Site {
            cluster: self.cluster(),
            allocation: grant.as_ref(),
        };
        let model = solve(self.model(), site)?;
        let mut remarks = place::waste(&self.model().draft, site, &model);
        remarks.extend(
            crowding(self.model(), &model)
                .into_iter()
                .chain(self.unknown_hosts())
                .chain(self.losses()),
        );
        let unmet = self
            .model()
            .draft
            .remarks
            .iter()
            .filter(|remark| remark.status > model::Support::Approximated);
        remarks.extend(unmet.map(|one| {
            Diagnostic::warning(format!(
                "the plan does not follow {}: {}",
                one.key, one.note
            ))
            .at(one.span.clone())
        }));
        Ok(Plan {
            name: self.model().name.clone(),
            model,
            remarks,
            left_open: None,
        })
    }

    pub(crate) fn unknown_hosts(&self) -> Option<Diagnostic> {
        let unknown = self
            .model()
            .geometry
            .hosts
            .as_ref()?
            .difference(&self.cluster().hosts());
        let warning = Diagnostic::warning(format!("the cluster has no host {unknown}"))
            .at(self.model().draft.span(model::Key::Hosts));
        (!unknown.is_empty()).then(|| warning.hint(format!("it has {}", self.cluster().hosts())))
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
            let location = numbering.location_of(rank)?;
            let own = &plan.runs[location.run].binding.ranks[location.local_rank as usize];
            let (component, host) = (
                plan.components[own.component].clone(),
                hosts[location.node as usize].clone(),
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
            emit(tell, open.into_iter().flatten().map(Diagnostic::advice));
        }
        if format == PlanFormat::Rankfile && listing::splits_cores(plan) {
            emit(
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
