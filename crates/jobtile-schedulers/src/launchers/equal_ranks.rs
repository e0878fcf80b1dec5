//! Starts equal ranks on whole cores, which a launcher's own options can bind.

use jobtile_core::cluster::Version;
use jobtile_core::job::Launcher;

use super::srun_plugins::Plugin;
use super::{Mpi, driver, family};
use crate::request::Request;

/// Equal ranks of one program, and what a script must know to start them.
#[derive(Clone, Copy)]
pub struct Ranks<'a> {
    /// The request whose allocation the ranks run in.
    pub request: &'a Request,
    /// The number of ranks.
    pub processes: u64,
    /// The cores of each rank.
    pub cores: u32,
    /// The GPUs of each rank.
    pub gpus: u32,
    /// The ranks are dealt to the nodes in turn.
    pub is_cyclic: bool,
    /// The launcher that starts the ranks.
    pub launcher: Launcher,
    /// The MPI that the program uses, if one is known.
    pub mpi: Option<Mpi>,
    /// The MPI plugin that `srun` must use.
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
    /// Returns the command that writes `$work/ranks` by running the awk `statement` once for each rank.
    pub(super) fn write_rank_file(&self, slots: &str, statement: &str) -> String {
        let request = self.request;
        let on_host = if request.nodes().is_some() {
            self.awk_ranks_per_host()
        } else if request.terms.cores_per_slot.is_some() {
            "$2".into()
        } else {
            format!("int($2 / {})", self.cores * request.slots_per_core)
        };
        let processes = self.processes;
        format!(
            "awk '{{ for (i = 0; i < {on_host} && rank < {processes}; i++) {statement} }}' \\\n    \"{slots}\" >\"$work/ranks\""
        )
    }

    /// Returns the command that writes the host of each rank to `$work/ranks`.
    pub(super) fn write_hosts(&self, slots: &str) -> String {
        self.write_rank_file(slots, "{ print $1; rank++ }")
    }

    /// Returns an awk expression for the ranks on the host of line `NR`, when they are dealt evenly to a fixed number of nodes.
    pub(crate) fn awk_ranks_per_host(&self) -> String {
        let nodes = self.request.nodes().map_or(1, |(nodes, _)| nodes);
        match (self.processes / nodes, self.processes % nodes) {
            (per_node, 0) => per_node.to_string(),
            (per_node, remainder) => format!("{per_node} + (NR <= {remainder})"),
        }
    }

    /// The ranks on each node, if the request makes them the same on all.
    pub fn ranks_per_host(&self) -> Option<u32> {
        let (nodes, per_node) = self.request.nodes()?;
        (nodes * u64::from(per_node) == self.processes).then_some(per_node)
    }

    /// Checks that an MPI's own launcher can start these ranks. The error names what it cannot do.
    pub(crate) fn check_mpirun(&self) -> Result<(), &'static str> {
        if self.confuses_mpirun {
            return Err("an argument that mpirun takes for its own");
        }
        if self.is_cyclic {
            return Err("`distribution = \"cyclic\"`");
        }
        if self.gpus > 0 {
            return Err("a GPU of its own for each rank");
        }
        if self.launcher != Launcher::Mpi && family(self.launcher).is_none() {
            return Err("this `launcher`");
        }
        Ok(())
    }
}

const SHARED_HOST: &str =
    "# The launcher would bind from a host's first core, where other jobs may be.";

/// The words that go before the program to bind it, once the lines of [`binder`] have run.
pub(crate) const BIND: &str = "bash -c \"$bind\" bind";

/// Defines the code by which each of a host's ranks binds itself, if together they fill all that they may use.
pub(crate) fn binder(cores: u32) -> String {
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
pub(crate) fn launch(ranks: &Ranks<'_>, slots: &str) -> Result<Vec<String>, &'static str> {
    if ranks.processes == 1 {
        return Ok(vec![ranks.command.into()]);
    }
    ranks.check_mpirun()?;
    let mut lines = vec![
        "# Launchers take every slot for a rank, so each rank's host is written out.".to_owned(),
    ];
    if ranks.request.terms.alone {
        lines.extend(driver(ranks.launcher).bound_lines(ranks, slots)?);
    } else {
        lines.push(ranks.write_hosts(slots));
        lines.push(SHARED_HOST.into());
        lines.push(driver(ranks.launcher).unbound_line(ranks)?);
    }
    Ok(lines)
}

/// Starts the ranks as [`launch`] does, from a file that names a host once for each slot.
pub(crate) fn launch_from_lines(
    ranks: &Ranks<'_>,
    file: &str,
) -> Result<Vec<String>, &'static str> {
    const COUNT_SLOTS: &str = "!slots[$1]++ { hosts[++n] = $1 } END { for (i = 1; i <= n; i++) print hosts[i], slots[hosts[i]] }";
    let mut lines = Vec::new();
    if ranks.processes > 1 {
        lines.push(format!(
            "awk '{COUNT_SLOTS}' \\\n    \"{file}\" >\"$work/slots\""
        ));
    }
    lines.extend(launch(ranks, "$work/slots")?);
    Ok(lines)
}

/// A command that prints a line of `socket,node,core,cpu` for each CPU of the host, sorted by those fields.
pub(crate) const CPUS_IN_ORDER: &str =
    "lscpu --parse=socket,node,core,cpu | grep -v '^#' | sort -t, -n -k1,1 -k2,2 -k3,3 -k4,4";

/// An awk function that tells whether a number is in a list such as `0-3,8`.
pub(crate) const WITHIN: &str = r#"        function within(n, list,  i, k, parts, ends) {
            for (i = split(list, parts, ","); i; i--) if ((k = split(parts[i], ends, "-")) && n >= ends[1] && n <= ends[k]) return 1
        }"#;
