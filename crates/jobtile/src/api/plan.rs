//! A plan says where every rank of a job lands, and can be written in several formats.

use std::io::{self, Write};

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::place;
use jobtile_formats::render::{listing, page, picture, terminal};
use jobtile_runtime::message::{Messages, Tell, emit};

/// Where every rank of a job lands.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The name of the job, which stands in the title.
    pub(crate) name: String,
    /// The placement of the ranks.
    pub(crate) model: place::Plan,
    /// Messages about what the plan wastes or leaves out.
    pub(crate) remarks: Vec<Diagnostic>,
    /// What may turn out otherwise when the job runs. Only the plan of a batch script as it is written has this.
    pub(crate) left_open: Option<Vec<String>>,
}

/// The forms in which [`Plan::render`] writes a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum PlanFormat {
    /// A table for a terminal.
    #[cfg_attr(feature = "clap", value(help = None))]
    Text,
    /// The same table, with terminal colours.
    #[cfg_attr(feature = "clap", value(skip))]
    ColouredText,
    /// The JSON that the manual describes.
    #[cfg_attr(feature = "clap", value(help = None))]
    Json,
    /// A picture of the nodes and their ranks.
    #[cfg_attr(feature = "clap", value(help = None))]
    Svg,
    /// A web page that needs no other file.
    #[cfg_attr(feature = "clap", value(help = None))]
    Html,
    /// The host of each rank, one a line.
    #[cfg_attr(feature = "clap", value(help = None))]
    Hostfile,
    /// A rankfile for Open MPI.
    #[cfg_attr(feature = "clap", value(help = None))]
    Rankfile,
}

/// One process of a [`Plan`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rank {
    /// The rank's number, counted from 0.
    pub rank: u64,
    /// The name of its component.
    pub component: String,
    /// The name of its node.
    pub host: String,
    /// The CPUs that it runs on, by the kernel's ids.
    pub cpus: Vec<u32>,
    /// The GPUs that it uses, by their indices on the node.
    pub gpus: Vec<u32>,
    /// Whether it has no CPUs to itself, and may use any of `cpus`.
    pub floating: bool,
    /// The number of its threads, which it finds in `OMP_NUM_THREADS`.
    pub threads: u32,
}

impl Plan {
    /// All ranks in order. Each is made when it is asked for.
    pub fn ranks(&self) -> impl Iterator<Item = Rank> {
        let plan = &self.model;
        let numbering = plan.numbering();
        let hosts: Vec<String> = plan.hosts().iter().collect();
        (0..plan.processes()).filter_map(move |rank| {
            let location = numbering.location_of(rank)?;
            let binding = &plan.runs[location.run].binding.ranks[location.local_rank as usize];
            Some(Rank {
                rank,
                component: plan.components[binding.component].clone(),
                host: hosts[location.node as usize].clone(),
                cpus: binding.cpus.iter().collect(),
                gpus: binding.gpus.clone(),
                floating: binding.floating,
                threads: binding.threads,
            })
        })
    }

    /// Returns the plan as `jobtile plan` prints it.
    pub fn render(&self, format: PlanFormat, tell: Tell<'_>) -> String {
        let mut text = Vec::new();
        // Writing to memory cannot fail.
        let _ = self.write(format, &mut text, tell);
        String::from_utf8_lossy(&text).into()
    }

    /// How many nodes the plan takes.
    pub fn nodes(&self) -> u64 {
        self.model.nodes()
    }

    /// How many ranks the plan has.
    pub fn processes(&self) -> u64 {
        self.model.processes()
    }

    /// Messages about what the plan wastes or leaves out.
    pub fn remarks(&self) -> Messages {
        Messages(self.remarks.clone())
    }

    /// Writes what [`render`](Self::render) returns, in little memory however many ranks there are.
    pub fn write(&self, format: PlanFormat, out: &mut dyn Write, tell: Tell<'_>) -> io::Result<()> {
        self.tell_omissions(format, tell);
        let plan = &self.model;
        let left_open = self.left_open.as_deref();
        let title = match left_open {
            Some(_) => format!("{} as written", self.name),
            None => self.name.clone(),
        };
        match format {
            PlanFormat::Text | PlanFormat::ColouredText => {
                let is_coloured = format == PlanFormat::ColouredText;
                out.write_all(terminal::plan(&title, plan, is_coloured).as_bytes())?;
                if let Some(left_open) = left_open {
                    out.write_all(terminal::left_open(left_open).as_bytes())?;
                }
                Ok(())
            }
            PlanFormat::Json => listing::json(plan, left_open, out),
            PlanFormat::Svg => out.write_all(picture::plan(&title, plan).as_bytes()),
            PlanFormat::Html => out.write_all(page::plan(&title, plan).as_bytes()),
            PlanFormat::Hostfile => listing::hostfile(plan, out),
            PlanFormat::Rankfile => listing::rankfile(plan, out),
        }
    }

    /// Tells what the format cannot hold.
    fn tell_omissions(&self, format: PlanFormat, tell: Tell<'_>) {
        let shows_left_open = matches!(
            format,
            PlanFormat::Text | PlanFormat::ColouredText | PlanFormat::Json
        );
        if !shows_left_open && let Some(left_open) = &self.left_open {
            emit(tell, left_open.iter().map(Diagnostic::advice));
        }
        if format == PlanFormat::Rankfile && listing::splits_cores(&self.model) {
            let warning = Diagnostic::warning(
                "a rankfile counts whole cores, so it gives these ranks more hwthreads than the plan does",
            );
            emit(tell, [warning]);
        }
    }
}
