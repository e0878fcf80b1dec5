//! Ranks that no launcher's options can describe. The script lists them in a table, and each binds itself to its row.

use std::sync::Arc;

use jobtile_core::cluster::Nodes;
use jobtile_core::hostlist::HostList;
use jobtile_core::idset::IdSet;
use jobtile_core::job::{Distribution, Geometry, Launcher, MixedNodes};
use jobtile_core::place::{Grant, Granted, Outcome, Plan, RankBinding, Run, Site, Unit, place};
use jobtile_core::request::{Need, Shape};
use jobtile_core::topology::GpuVendor;

use crate::launcher::{self, FLUX_UNBOUND, Mpi};
use crate::scheduler::{Plugin, Request, Subject};

const BIND: &str = "bash \"$work/bind\" \"$work\"";

pub const CPUS_IN_ORDER: &str =
    "lscpu --parse=socket,node,core,cpu | grep -v '^#' | sort -t, -n -k1,1 -k2,2 -k3,3 -k4,4";
/// For awk: whether a number is in a list such as `0-3,8`.
pub const WITHIN: &str = r#"        function within(n, list,  i, k, parts, ends) {
            for (i = split(list, parts, ","); i; i--) if ((k = split(parts[i], ends, "-")) && n >= ends[1] && n <= ends[k]) return 1
        }"#;

/// Those needs for which every grant looks the same, as far as the table can tell.
pub fn needs(subject: Subject<'_>, needs: &[Need]) -> Vec<Need> {
    let narrowed = |need: &Need| match need.shape {
        Shape::Ranks { .. } => None,
        Shape::WholeNodes { nodes, .. } if need.hosts.len() > nodes => {
            let kinds = subject
                .cluster
                .kinds()
                .into_iter()
                .map(|(_, hosts)| hosts.intersection(&need.hosts));
            Some(Need {
                hosts: kinds
                    .filter(|hosts| hosts.len() >= nodes)
                    .max_by_key(HostList::len)?,
                ..need.clone()
            })
        }
        _ => Some(need.clone()),
    };
    needs.iter().filter_map(narrowed).collect()
}

pub struct Table {
    plan: Plan,
    is_whole: bool,
    /// The job's cores on each host, if other jobs may be there too.
    shared_cores: Option<u32>,
    /// The hosts differ, so the request names them, and so does the table.
    is_named: bool,
    by_hwthread: bool,
}

impl Table {
    pub fn new(subject: Subject<'_>, request: &Request) -> Option<Self> {
        let (need, (nodes, _)) = (&request.need, request.nodes()?);
        let groups = need.nodes(subject.cluster);
        let (first, _) = groups.first()?;
        let is_named = need.hosts.len() == nodes
            && groups
                .iter()
                .any(|(own, _)| !Arc::ptr_eq(&own.kind, &first.kind));
        let hosts = need.hosts.slice(0, nodes);
        let alike = subject.cluster.with_nodes([Nodes {
            hosts: hosts.clone(),
            ..(*first).clone()
        }]);
        let cores = if let Shape::Shares { cores, .. } = need.shape {
            cores
        } else {
            u32::MAX
        };
        let grant = Grant(vec![Granted {
            gpus: request.terms.gpus,
            ..Granted::cores(hosts, cores)
        }]);
        let site = Site {
            cluster: if is_named { subject.cluster } else { &alike },
            grant: Some(&grant),
        };
        let geometry = Geometry {
            mixed_nodes: MixedNodes::Allow,
            ..subject.job.geometry.clone()
        };
        let Outcome::Placed(plan) = place(&geometry, &site.offer(&geometry)) else {
            return None;
        };
        let by_hwthread = plan
            .runs
            .iter()
            .flat_map(|run| &run.share.rules.classes)
            .any(|class| class.unit == Unit::Hwthread);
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

    /// A rank's cores or hwthreads, and after a colon its GPUs, as positions among those that the job has on its host.
    fn places(&self, run: &Run, rank: &RankBinding) -> String {
        let cores = run
            .machine
            .cores()
            .iter()
            .filter(|core| self.is_whole || core.cpus.intersects(&run.binding.cpus));
        let units = cores.flat_map(|core| {
            core.cpus
                .iter()
                .take(if self.by_hwthread { usize::MAX } else { 1 })
        });
        let places: IdSet = (0..)
            .zip(units)
            .filter(|(_, cpu)| rank.cpus.contains(*cpu))
            .map(|(place, _)| place)
            .collect();
        let used: IdSet = run
            .binding
            .ranks
            .iter()
            .flat_map(|rank| rank.gpus.iter().copied())
            .collect();
        let field = |gpu: &u32| {
            1 + if self.is_whole {
                *gpu as usize
            } else {
                used.iter().take_while(|own| own != gpu).count()
            }
        };
        let gpus: IdSet = rank.gpus.iter().map(|gpu| field(gpu) as u32).collect();
        if self.gpu_variable().is_none() {
            places.to_string()
        } else {
            format!("{places}:{gpus}")
        }
    }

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
        let is_cyclic = self.plan.distribution == Distribution::Cyclic && self.plan.nodes() > 1;
        let mut lines = Vec::new();
        for component in 0..self.plan.components.len() {
            let mut first_node = 0;
            let mut turns = Vec::new();
            for (position, run) in self.plan.runs.iter().enumerate() {
                let hosts = match self.plan.runs.len() {
                    _ if self.is_named => run.hosts.iter().collect::<Vec<_>>().join(" "),
                    1 => "\"${hosts[@]}\"".into(),
                    _ => format!("\"${{hosts[@]:{first_node}:{}}}\"", run.hosts.len()),
                };
                first_node += run.hosts.len();
                let own: Vec<_> = run
                    .binding
                    .ranks
                    .iter()
                    .filter(|rank| rank.component == component)
                    .collect();
                for (round, ranks) in own
                    .chunks(if is_cyclic { 1 } else { own.len().max(1) })
                    .enumerate()
                {
                    let calls = |host: &str| {
                        let each = ranks.chunk_by(|a, b| a.threads == b.threads).map(|alike| {
                            let places: Vec<String> =
                                alike.iter().map(|rank| self.places(run, rank)).collect();
                            format!(
                                "ranks {host} {component} {} {}",
                                alike[0].threads,
                                folded(&places)
                            )
                        });
                        each.collect::<Vec<_>>().join("; ")
                    };
                    let is_one = self.is_named && run.hosts.len() == 1;
                    let line = if is_one {
                        calls(&hosts)
                    } else {
                        format!("for host in {hosts}; do {}; done", calls("\"$host\""))
                    };
                    turns.push((round, position, line));
                }
            }
            turns.sort();
            lines.extend(turns.into_iter().map(|(.., line)| line));
        }
        lines
    }

    /// The job's share of a host that nothing is known to confine it to.
    fn unconfined_share(&self, start: &Start<'_>) -> Option<u32> {
        let is_confined =
            start.is_beyond_srun || matches!(start.launcher, Launcher::Srun | Launcher::Flux);
        self.shared_cores.filter(|_| !is_confined)
    }

    fn binder(&self, start: &Start<'_>) -> String {
        let Start {
            launcher,
            sets_threads,
            ..
        } = *start;
        let unless_shared = self.unconfined_share(start).map_or(String::new(), |cores| {
            format!("\n        END {{ if (usable > {cores}) {{ print mask; exit }} }}")
        });
        let may_start_again =
            matches!(launcher, Launcher::Mpi | Launcher::Openmpi) && self.plan.components.len() > 1;
        let lines = [
            if may_start_again { ": >\"$1/begun\"".into() } else { String::new() },
            format!(
                "read -r _ program threads places < <(sed -n \"$(({} + 1))p\" \"$1/ranks\")",
                launcher::rank_variable(launcher)
            ),
            self.gpu_variable().map_or(String::new(), |name| {
                format!(
                    "gpus=${{places#*:}} places=${{places%:*}}\n\
                     export {name}=$(cut -d, -f\"${{gpus:-999}}\" <<<\"${{{name}:-$(seq -s, 0 255)}}\")"
                )
            }),
            format!(
                r#"cpus=$({CPUS_IN_ORDER} |
    awk -F, -v mask="$(taskset -pc $$ | sed 's/.* //')" -v places="$places" -v last="${{places##*[-,]}}" '
{WITHIN}
        within($4, mask) {{ is_new = !cores[$3]++; usable += is_new; seen += {}; if (within(seen - 1, places)) cpus = cpus "," $4 }}{unless_shared}
        END {{ print substr(cpus, 2); exit seen <= last }}') || {{ echo "$(hostname) lacks the places $places" >&2; exit 1; }}"#,
                if self.by_hwthread { "1" } else { "is_new" }
            ),
            if sets_threads { "export OMP_NUM_THREADS=$threads".into() } else { String::new() },
            "eval \"exec taskset -c $cpus $(<\"$1/program$program\")\"".into(),
        ];
        let lines: Vec<String> = lines.into_iter().filter(|line| !line.is_empty()).collect();
        format!("cat >\"$work/bind\" <<'BIND'\n{}\nBIND", lines.join("\n"))
    }

    /// Open MPI 5 takes a host file only for one program, so with several each lists the hosts of its own ranks.
    fn open_mpi(&self, start: &Start<'_>) -> String {
        const MPIRUN: &str = "mpirun --map-by seq --bind-to none --oversubscribe";
        let (extra, exported, numbering) = (start.extra, start.exported, self.plan.numbering());
        let as_one = format!(
            "{MPIRUN} {extra}--hostfile \"$work/hosts\" -n {} {exported}{BIND}",
            self.plan.processes()
        );
        if self.plan.components.len() == 1 {
            return as_one;
        }
        let mut blocks = Vec::new();
        for component in 0..self.plan.components.len() {
            let ranks = numbering.processes_of(component);
            blocks.push(format!(
                "--host \"$(hosts_of {component})\" -n {ranks} {exported}{BIND}"
            ));
        }
        format!(
            "hosts_of() {{ awk -v program=\"$1\" '$2 == program {{ print $1 }}' \"$work/ranks\" | paste -sd,; }}\n\
             {MPIRUN} {extra}\\\n    {} || {{\n    \
             status=$?\n    \
             [ ! -e \"$work/begun\" ] || exit \"$status\"\n    \
             echo 'This mpirun did not start several programs, so they start as one, all with MPI_APPNUM 0.' >&2\n    \
             {as_one}\n}}",
            blocks.join(" : \\\n    ")
        )
    }

    fn launch(&self, start: &Start<'_>) -> Result<String, &'static str> {
        let (plan, numbering, extra) = (&self.plan, self.plan.numbering(), start.extra);
        let each = (0..plan.components.len())
            .map(|one| format!("-n {} {BIND}", numbering.processes_of(one)));
        let blocks = format!(
            "{extra}\\\n    {}",
            each.collect::<Vec<_>>().join(" : \\\n    ")
        );
        Ok(match start.launcher {
            Launcher::Mpi | Launcher::Openmpi => self.open_mpi(start),
            Launcher::Hydra => format!("mpiexec.hydra -f \"$work/hosts\" -bind-to none {}", blocks),
            Launcher::Intel => format!(
                "I_MPI_PIN=off I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0 mpiexec -machinefile \"$work/hosts\" {}",
                blocks
            ),
            Launcher::Pals => format!(
                "uniq \"$work/hosts\" >\"$work/nodes\"\nmpiexec --hostfile \"$work/nodes\" --ppn {} --cpu-bind none --no-transfer {}",
                launcher::equal_blocks(plan).ok_or("unequal blocks of ranks under PALS")?,
                blocks
            ),
            Launcher::Srun => format!(
                "{}unset SLURM_NTASKS_PER_NODE SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK\n\
                 SLURM_HOSTFILE=\"$work/hosts\" srun --ntasks={} --distribution=arbitrary --overcommit \\\n    \
                 --cpu-bind=none --kill-on-bad-exit=1 {}{extra}{BIND}",
                launcher::before_srun(start.mpi)
                    .filter(|_| plan.nodes() > 1)
                    .map_or(String::new(), |line| line + "\n"),
                plan.processes(),
                launcher::plugin_in_script(start.plugin, true)
                    .map_or(String::new(), |option| option + " "),
            ),
            Launcher::Flux => format!(
                "flux run {} --taskmap=hostfile:\"$work/hosts\" \\\n    {FLUX_UNBOUND} {extra}{BIND}",
                launcher::flux_resources(plan).join(" ")
            ),
            Launcher::Direct => return Err("`launcher = \"direct\"`"),
        })
    }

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
        let programs = start.programs.iter().enumerate();
        lines.extend(
            programs
                .map(|(number, words)| format!("printf '%q ' {words} >\"$work/program{number}\"")),
        );
        lines.extend(
            (!self.is_named).then(|| format!("mapfile -t hosts < <({})", start.list_hosts)),
        );
        lines.push(format!(
            "\n# ranks HOST PROGRAM THREADS PLACES...: a rank for each list of places, which count the job's {} on that host{}.",
            if self.by_hwthread { "hwthreads" } else { "cores" },
            if self.gpu_variable().is_some() { ",\n# and after a colon its GPUs, from 1" } else { "" }
        ));
        lines.extend(self.unconfined_share(start).map(|cores| {
            format!("# A rank that may use more than the job's {cores} cores shares its host with other jobs, and is not bound.")
        }));
        lines
            .push("ranks() { for places in \"${@:4}\"; do echo \"$1 $2 $3 $places\"; done >>\"$work/ranks\"; }".into());
        lines.extend(self.rows());
        lines.push("cut -d ' ' -f 1 \"$work/ranks\" >\"$work/hosts\"\n".into());
        lines.push(self.binder(start));
        if start.is_beyond_srun {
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

pub struct Start<'a> {
    pub launcher: Launcher,
    pub mpi: Option<Mpi>,
    pub plugin: Plugin,
    /// The job is Slurm's, but its MPI's own launcher must start it.
    pub is_beyond_srun: bool,
    pub list_hosts: &'a str,
    /// Each component's command, quoted for the shell.
    pub programs: &'a [String],
    pub exported: &'a str,
    /// The launcher's further arguments, each with a space after it.
    pub extra: &'a str,
    /// False if the job gives `OMP_NUM_THREADS` itself.
    pub sets_threads: bool,
}

/// `0 1 2 3 0-3` as `{0..3} 0-3`.
fn folded(places: &[String]) -> String {
    let follows = |a: &String, b: &String| a.parse::<u32>().is_ok_and(|a| b.parse() == Ok(a + 1));
    let each = places.chunk_by(follows).map(|row| match row {
        [first, _, .., last] => format!("{{{first}..{last}}}"),
        _ => row.join(" "),
    });
    each.collect::<Vec<_>>().join(" ")
}
