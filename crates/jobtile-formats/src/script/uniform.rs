//! Equal ranks on whole cores, which a launcher's own options can bind.

use jobtile_core::cluster::Version;
use jobtile_core::job::Launcher;

use super::table::{CPUS_IN_ORDER, WITHIN};
use crate::launcher::Mpi;
use crate::scheduler::{Plugin, Request};

#[derive(Clone, Copy)]
pub struct Ranks<'a> {
    pub request: &'a Request,
    pub processes: u64,
    pub cores: u32,
    pub gpus: u32,
    pub is_cyclic: bool,
    pub launcher: Launcher,
    pub mpi: Option<Mpi>,
    pub plugin: Plugin,
    /// The launch line is read by a shell of the Bourne family, and not by csh or the like.
    pub is_bourne: bool,
    /// The version of the scheduler, if it is known.
    pub version: Option<&'a Version>,
    /// Open MPI's options for the variables that the script sets.
    pub exported: &'a str,
    /// The launcher's further arguments and the program, quoted for the shell.
    pub command: &'a str,
    /// An argument of the program is one that `mpirun` takes for its own.
    pub confuses_mpirun: bool,
}

impl Ranks<'_> {
    /// As an awk expression: the ranks on the host of line `NR`, when they are dealt evenly to a fixed number of nodes.
    pub fn on_each_host(&self) -> String {
        let nodes = self.request.nodes().map_or(1, |(nodes, _)| nodes);
        match (self.processes / nodes, self.processes % nodes) {
            (each, 0) => each.to_string(),
            (each, more) => format!("{each} + (NR <= {more})"),
        }
    }

    /// The ranks on each node, if the request makes them the same on all.
    pub fn on_every_host(&self) -> Option<u32> {
        self.request
            .nodes()
            .filter(|(nodes, each)| nodes * u64::from(*each) == self.processes)
            .map(|(_, each)| each)
    }

    pub fn suit_mpirun(&self) -> Result<(), &'static str> {
        match self.launcher {
            _ if self.confuses_mpirun => Err("an argument that mpirun takes for its own"),
            _ if self.is_cyclic => Err("`distribution = \"cyclic\"`"),
            _ if self.gpus > 0 => Err("a GPU of its own for each rank"),
            Launcher::Direct | Launcher::Srun | Launcher::Flux => Err("this `launcher`"),
            Launcher::Mpi
            | Launcher::Openmpi
            | Launcher::Hydra
            | Launcher::Intel
            | Launcher::Pals => Ok(()),
        }
    }
}

const SHARED_HOST: &str =
    "# The launcher would bind from a host's first core, where other jobs may be.";

/// What stands before the program, once the lines of [`binder`] have run.
pub const BIND: &str = "bash -c \"$bind\" bind";

/// Defines the code by which each of a host's ranks binds itself, if together they fill all that they may use.
pub fn binder(cores: u32) -> String {
    format!(
        r#"# Ranks that fill all the cores that they may use share those out. Others are on a host with other jobs, and stay unbound.
bind=$(cat <<'BIND'
rank=${{OMPI_COMM_WORLD_LOCAL_RANK:-$MPI_LOCALRANKID}} ranks=${{OMPI_COMM_WORLD_LOCAL_SIZE:-$MPI_LOCALNRANKS}}
cpus=$({CPUS_IN_ORDER} |
    awk -F, -v mask="$(taskset -pc $$ | sed 's/.* //')" -v rank="$rank" -v ranks="$ranks" '
{WITHIN}
        within($4, mask) {{ seen += !cores[$3]++; if (int((seen - 1) / {cores}) == rank) cpus = cpus "," $4 }}
        END {{ print (seen == ranks * {cores} ? substr(cpus, 2) : mask) }}')
exec taskset -c "$cpus" "$@" # Open MPI 5.0.3 would drop a quote at the very end.
BIND
)"#
    )
}

/// Starts the ranks through their MPI. `slots` is a file of lines that begin with a host and its slots.
pub fn launch(ranks: &Ranks<'_>, slots: &str) -> Result<Vec<String>, &'static str> {
    let (processes, cores, command) = (ranks.processes, ranks.cores, ranks.command);
    if processes == 1 {
        return Ok(vec![command.into()]);
    }
    ranks.suit_mpirun()?;
    let on_host = match (ranks.request.nodes(), ranks.request.terms.cores_a_slot) {
        (Some(_), _) => ranks.on_each_host(),
        (None, Some(_)) => "$2".into(),
        (None, None) => format!("int($2 / {})", cores * ranks.request.slots_a_core),
    };
    let listed = |line: &str| {
        format!(
            "awk '{{ for (i = 0; i < {on_host} && rank < {processes}; i++) {line} }}' \\\n    \"{slots}\" >\"$work/ranks\""
        )
    };
    let mut lines = vec![
        "# Launchers take every slot for a rank, so each rank's host is written out.".to_owned(),
    ];
    let open_mpi = format!(
        "mpirun --rankfile \"$work/ranks\" {}-np {processes} {command}",
        ranks.exported
    );
    let hosts = listed("{ print $1; rank++ }");
    if !ranks.request.terms.alone {
        let launch = match ranks.launcher {
            Launcher::Hydra => "mpiexec.hydra -f \"$work/ranks\" -bind-to none -n".into(),
            Launcher::Intel => {
                "I_MPI_PIN=off I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0 mpiexec -machinefile \"$work/ranks\" -n".into()
            }
            Launcher::Pals => return Err("whole cores under PALS"),
            _ => format!("mpirun --map-by seq --bind-to none --hostfile \"$work/ranks\" {}-np", ranks.exported),
        };
        lines.extend([
            hosts,
            SHARED_HOST.into(),
            format!("{launch} {processes} {command}"),
        ]);
        return Ok(lines);
    }
    lines.extend(match ranks.launcher {
        Launcher::Hydra => {
            [hosts, format!("mpiexec.hydra -f \"$work/ranks\" -bind-to core:{cores} -n {processes} {command}")]
        }
        Launcher::Intel => [
            format!(
                "{hosts}\nexport I_MPI_JOB_RESPECT_PROCESS_PLACEMENT=0 I_MPI_PIN_CELL=core I_MPI_PIN_ORDER=compact"
            ),
            format!(
                "I_MPI_PIN_DOMAIN=$(({cores} * $(lscpu --parse=core | grep -cx 0))) \\\n    \
                 mpiexec -machinefile \"$work/ranks\" -n {processes} {command}"
            ),
        ],
        // Its own options count hwthreads across the cores, so they cannot give a rank whole ones.
        Launcher::Pals => return Err("whole cores under PALS"),
        _ if cores == 1 => [listed("printf \"rank %d=%s slot=%d\\n\", rank++, $1, i"), open_mpi],
        _ => [
            listed(&format!(
                "printf \"rank %d=%s slot=%d-%d\\n\", rank++, $1, i * {cores}, i * {cores} + {}",
                cores - 1
            )),
            open_mpi,
        ],
    });
    Ok(lines)
}

/// The same, from a file that names a host once for each slot.
pub fn launch_from_lines(ranks: &Ranks<'_>, file: &str) -> Result<Vec<String>, &'static str> {
    let counted = "!slots[$1]++ { hosts[++n] = $1 } END { for (i = 1; i <= n; i++) print hosts[i], slots[hosts[i]] }";
    let counting = (ranks.processes > 1)
        .then(|| format!("awk '{counted}' \\\n    \"{file}\" >\"$work/slots\""));
    Ok(counting
        .into_iter()
        .chain(launch(ranks, "$work/slots")?)
        .collect())
}
