//! Ranks that no launcher's options can describe. The script lists them in a table, and each binds itself to its row.

use std::sync::Arc;

use jobtile_core::cluster::NodeGroup;
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::{Distribution, Geometry, Launcher, MixedNodes};
use jobtile_core::place::{
    Allocation, HostAllocation, NodeRun, Outcome, Plan, RankBinding, Site, place,
};
use jobtile_core::request::{RequestOption, Shape};
use jobtile_core::topology::GpuVendor;

use super::limits::is_by_hwthread;
use crate::launchers::equal_ranks::{CPUS_IN_ORDER, WITHIN};
use crate::launchers::srun_plugins::Plugin;
use crate::launchers::{self, Mpi, TableLaunch};
use crate::request::{Request, RequestContext};

/// Keeps the needs for which every allocation looks the same, as far as the table can tell.
pub fn needs(context: RequestContext<'_>, needs: &[RequestOption]) -> Vec<RequestOption> {
    needs
        .iter()
        .filter_map(|need| narrowed(context, need))
        .collect()
}

/// Narrows a need for whole nodes to the commonest kind of node. Ranks that may land anywhere have no table.
fn narrowed(context: RequestContext<'_>, need: &RequestOption) -> Option<RequestOption> {
    match need.shape {
        Shape::Ranks { .. } => None,
        Shape::WholeNodes { nodes, .. } if need.hosts.len() > nodes => {
            let kinds = context.cluster.node_types().into_iter();
            let hosts = kinds
                .map(|(_, hosts)| hosts.intersection(&need.hosts))
                .filter(|hosts| hosts.len() >= nodes)
                .max_by_key(HostList::len)?;
            Some(RequestOption {
                hosts,
                ..need.clone()
            })
        }
        _ => Some(need.clone()),
    }
}

/// A line of the script that prints some rows of the table. The fields are in the order by which lines are sorted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RowLine {
    /// The round of a cyclic distribution. A block distribution has only one.
    round: usize,
    run_position: usize,
    text: String,
}

/// The place of every rank on the allocation that a request will get.
pub struct Table {
    plan: Plan,
    /// The job has whole nodes.
    is_whole: bool,
    /// The job's cores on each host, if other jobs may be there too.
    shared_cores: Option<u32>,
    /// The hosts differ, so the request names them, and so does the table.
    is_named: bool,
    by_hwthread: bool,
}

impl Table {
    /// Places the job on an allocation such as the request will get. Returns `None` if that cannot be foreseen.
    pub fn new(context: RequestContext<'_>, request: &Request) -> Option<Self> {
        let need = &request.need;
        let (nodes, _) = request.nodes()?;
        let groups = need.nodes(context.cluster);
        let (first, _) = groups.first()?;
        let is_named = need.hosts.len() == nodes
            && groups
                .iter()
                .any(|(group, _)| !Arc::ptr_eq(&group.node_type, &first.node_type));
        let hosts = need.hosts.slice(0, nodes);
        let uniform_cluster = context.cluster.with_nodes([NodeGroup {
            hosts: hosts.clone(),
            ..(*first).clone()
        }]);
        let cores = if let Shape::Shares { cores, .. } = need.shape {
            cores
        } else {
            u32::MAX
        };
        let allocation = Allocation(vec![HostAllocation {
            gpus: request.terms.gpus,
            ..HostAllocation::cores(hosts, cores)
        }]);
        let site = Site {
            cluster: if is_named {
                context.cluster
            } else {
                &uniform_cluster
            },
            allocation: Some(&allocation),
        };
        let geometry = Geometry {
            mixed_nodes: MixedNodes::Allow,
            ..context.job.geometry.clone()
        };
        let Outcome::Placed(plan) = place(&geometry, &site.eligible_nodes(&geometry)) else {
            return None;
        };
        let by_hwthread = is_by_hwthread(&plan);
        let is_whole = cores == u32::MAX;
        let shared_cores = (!is_whole && !request.terms.alone).then_some(cores);
        Some(Self {
            plan,
            is_whole,
            shared_cores,
            is_named,
            by_hwthread,
        })
    }

    /// Writes a rank's cores or hwthreads, and after a colon its GPUs, as positions among those that the job has on its host.
    fn places(&self, run: &NodeRun, rank: &RankBinding) -> String {
        let cpus = self.cpu_positions(run, rank);
        if self.gpu_variable().is_none() {
            cpus.to_string()
        } else {
            format!("{cpus}:{}", self.gpu_positions(run, rank))
        }
    }

    /// Returns the positions of a rank's cores or hwthreads, counted from 0.
    fn cpu_positions(&self, run: &NodeRun, rank: &RankBinding) -> IdSet {
        let units_per_core = if self.by_hwthread { usize::MAX } else { 1 };
        let cores = run.machine.cores().iter();
        let job_cores =
            cores.filter(|core| self.is_whole || core.cpus.intersects(&run.binding.cpus));
        let units = job_cores.flat_map(|core| core.cpus.iter().take(units_per_core));
        (0..)
            .zip(units)
            .filter(|(_, cpu)| rank.cpus.contains(*cpu))
            .map(|(position, _)| position)
            .collect()
    }

    /// Returns the positions of a rank's GPUs, counted from 1 as `cut` counts its fields.
    fn gpu_positions(&self, run: &NodeRun, rank: &RankBinding) -> IdSet {
        if self.is_whole {
            return rank.gpus.iter().map(|gpu| gpu + 1).collect();
        }
        let ranks = run.binding.ranks.iter();
        let job_gpus: IdSet = ranks.flat_map(|rank| rank.gpus.iter().copied()).collect();
        let mut positions = Vec::new();
        for gpu in rank.gpus.iter() {
            let earlier = job_gpus.iter().take_while(|other| other != gpu).count();
            positions.push(earlier as u32 + 1);
        }
        positions.into_iter().collect()
    }

    /// Returns the variable that selects a rank's GPUs, if any rank has one.
    fn gpu_variable(&self) -> Option<&'static str> {
        let run = self
            .plan
            .runs
            .iter()
            .find(|run| run.binding.ranks.iter().any(|rank| !rank.gpus.is_empty()))?;
        Some(match run.machine.gpus().first()?.vendor {
            GpuVendor::Amd => "ROCR_VISIBLE_DEVICES",
            GpuVendor::Intel => "ZE_AFFINITY_MASK",
            GpuVendor::Nvidia | GpuVendor::Unknown => "CUDA_VISIBLE_DEVICES",
        })
    }

    /// The loops that print the table, in the order of the ranks.
    fn rows(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for component in 0..self.plan.components.len() {
            let mut component_lines = self.component_rows(component);
            component_lines.sort();
            lines.extend(component_lines.into_iter().map(|line| line.text));
        }
        lines
    }

    fn component_rows(&self, component: usize) -> Vec<RowLine> {
        let is_cyclic = self.plan.distribution == Distribution::Cyclic && self.plan.nodes() > 1;
        let mut lines = Vec::new();
        let mut first_node = 0;
        for (run_position, run) in self.plan.runs.iter().enumerate() {
            let hosts = self.host_words(run, first_node);
            first_node += run.hosts.len();
            let ranks: Vec<&RankBinding> = run
                .binding
                .ranks
                .iter()
                .filter(|rank| rank.component == component)
                .collect();
            let ranks_per_round = if is_cyclic { 1 } else { ranks.len().max(1) };
            for (round, ranks) in ranks.chunks(ranks_per_round).enumerate() {
                let text = if self.is_named && run.hosts.len() == 1 {
                    self.ranks_calls(run, &hosts, component, ranks)
                } else {
                    let calls = self.ranks_calls(run, "\"$host\"", component, ranks);
                    format!("for host in {hosts}; do {calls}; done")
                };
                lines.push(RowLine {
                    round,
                    run_position,
                    text,
                });
            }
        }
        lines
    }

    /// Writes the hosts of a run as words of the shell: their names, or their part of the array `hosts`.
    fn host_words(&self, run: &NodeRun, first_node: u64) -> String {
        if self.is_named {
            run.hosts.iter().collect::<Vec<_>>().join(" ")
        } else if self.plan.runs.len() == 1 {
            "\"${hosts[@]}\"".into()
        } else {
            format!("\"${{hosts[@]:{first_node}:{}}}\"", run.hosts.len())
        }
    }

    /// Writes a call of the script's function `ranks` for each group of neighbours with equal thread counts.
    fn ranks_calls(
        &self,
        run: &NodeRun,
        host: &str,
        component: usize,
        ranks: &[&RankBinding],
    ) -> String {
        let mut calls = Vec::new();
        for group in ranks.chunk_by(|a, b| a.threads == b.threads) {
            let threads = group[0].threads;
            let places: Vec<String> = group.iter().map(|rank| self.places(run, rank)).collect();
            calls.push(format!(
                "ranks {host} {component} {threads} {}",
                folded(&places)
            ));
        }
        calls.join("; ")
    }

    /// Returns the job's cores on a shared host, if nothing is known to confine the job to them.
    fn unconfined_share(&self, start: &Start<'_>) -> Option<u32> {
        let is_confined =
            start.srun_lacks_plugin || matches!(start.launcher, Launcher::Srun | Launcher::Flux);
        if is_confined { None } else { self.shared_cores }
    }

    /// Returns the command that writes `$work/bind`, the script by which a rank binds itself to its row.
    fn binder(&self, start: &Start<'_>) -> String {
        let mut lines: Vec<String> = Vec::new();
        let may_start_again = matches!(start.launcher, Launcher::Mpi | Launcher::Openmpi)
            && self.plan.components.len() > 1;
        if may_start_again {
            lines.push(": >\"$1/begun\"".into());
        }
        lines.push(format!(
            "read -r _ program threads places < <(sed -n \"$(({} + 1))p\" \"$1/ranks\")",
            launchers::driver(start.launcher).behaviour().rank_variable
        ));
        if let Some(name) = self.gpu_variable() {
            lines.push(format!(
                "gpus=${{places#*:}} places=${{places%:*}}\n\
                 export {name}=$(cut -d, -f\"${{gpus:-999}}\" <<<\"${{{name}:-$(seq -s, 0 255)}}\")"
            ));
        }
        let unless_shared = match self.unconfined_share(start) {
            Some(cores) => {
                format!("\n        END {{ if (usable > {cores}) {{ print mask; exit }} }}")
            }
            None => String::new(),
        };
        let step = if self.by_hwthread { "1" } else { "is_new" };
        lines.push(format!(
            r#"cpus=$({CPUS_IN_ORDER} |
    awk -F, -v mask="$(taskset -pc $$ | sed 's/.* //')" -v places="$places" -v last="${{places##*[-,]}}" '
{WITHIN}
        within($4, mask) {{ is_new = !cores[$3]++; usable += is_new; seen += {step}; if (within(seen - 1, places)) cpus = cpus "," $4 }}{unless_shared}
        END {{ print substr(cpus, 2); exit seen <= last }}') || {{ echo "$(hostname) lacks the places $places" >&2; exit 1; }}"#
        ));
        if start.sets_threads {
            lines.push("export OMP_NUM_THREADS=$threads".into());
        }
        lines.push("eval \"exec taskset -c $cpus $(<\"$1/program$program\")\"".into());
        format!("cat >\"$work/bind\" <<'BIND'\n{}\nBIND", lines.join("\n"))
    }

    fn launch(&self, start: &Start<'_>) -> Result<String, &'static str> {
        if start.launcher == Launcher::Direct {
            return Err("`launcher = \"direct\"`");
        }
        launchers::driver(start.launcher).table_lines(&TableLaunch {
            plan: &self.plan,
            mpi: start.mpi,
            plugin: start.plugin,
            exported: start.exported,
            extra: start.extra,
        })
    }

    /// Returns the lines that write the table and start the ranks. The error names what a script cannot do.
    pub fn lines(&self, start: &Start<'_>) -> Result<Vec<String>, &'static str> {
        if self.gpu_variable().is_some()
            && !self.is_whole
            && self.plan.nodes() > 1
            && start.launcher != Launcher::Srun
        {
            return Err("GPUs on several nodes that are not `exclusive`");
        }
        let mut lines = vec![
            "# No launcher can be told this layout, so each rank finds its own in a folder that every node sees."
                .into(),
            "work=$(mktemp -d \"$PWD/.ranks.XXXXXX\")\ntrap 'rm -rf \"$work\"' EXIT".into(),
        ];
        for (number, words) in start.programs.iter().enumerate() {
            lines.push(format!("printf '%q ' {words} >\"$work/program{number}\""));
        }
        if !self.is_named {
            lines.push(format!("mapfile -t hosts < <({})", start.list_hosts));
        }
        let units = if self.by_hwthread {
            "hwthreads"
        } else {
            "cores"
        };
        let gpus = if self.gpu_variable().is_some() {
            ",\n# and after a colon its GPUs, from 1"
        } else {
            ""
        };
        lines.push(format!(
            "\n# ranks HOST PROGRAM THREADS PLACES...: a rank for each list of places, which count the job's {units} on that host{gpus}."
        ));
        if let Some(cores) = self.unconfined_share(start) {
            lines.push(format!("# A rank that may use more than the job's {cores} cores shares its host with other jobs, and is not bound."));
        }
        lines
            .push("ranks() { for places in \"${@:4}\"; do echo \"$1 $2 $3 $places\"; done >>\"$work/ranks\"; }".into());
        lines.extend(self.rows());
        lines.push("cut -d ' ' -f 1 \"$work/ranks\" >\"$work/hosts\"\n".into());
        lines.push(self.binder(start));
        if start.srun_lacks_plugin {
            lines.push(
                "# srun has no plugin for this MPI, whose own launcher needs all the job's CPUs on each node.".into(),
            );
            lines.push(
                "unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK\nexport SLURM_CPU_BIND=none".into(),
            );
        }
        lines.push(self.launch(start)?);
        Ok(lines)
    }
}

/// How the ranks of a table are started.
pub struct Start<'a> {
    pub launcher: Launcher,
    pub mpi: Option<Mpi>,
    pub plugin: Plugin,
    /// The job is Slurm's, but its MPI's own launcher must start it.
    pub srun_lacks_plugin: bool,
    /// A command that prints the job's hosts, one a line.
    pub list_hosts: &'a str,
    /// Each component's command, quoted for the shell.
    pub programs: &'a [String],
    /// Open MPI's options for the variables that the script sets.
    pub exported: &'a str,
    /// The launcher's further arguments, each with a space after it.
    pub extra: &'a str,
    /// False if the job gives `OMP_NUM_THREADS` itself.
    pub sets_threads: bool,
}

/// Shortens three or more consecutive numbers to a brace expansion: `0 1 2 3 0-3` becomes `{0..3} 0-3`.
fn folded(places: &[String]) -> String {
    let mut words = Vec::new();
    for sequence in places.chunk_by(|a, b| are_consecutive(a, b)) {
        match sequence {
            [first, _, .., last] => words.push(format!("{{{first}..{last}}}")),
            _ => words.push(sequence.join(" ")),
        }
    }
    words.join(" ")
}

fn are_consecutive(first: &str, second: &str) -> bool {
    first
        .parse::<u32>()
        .is_ok_and(|first| second.parse() == Ok(first + 1))
}
