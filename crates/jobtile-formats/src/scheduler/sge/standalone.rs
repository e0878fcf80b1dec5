//! The Grid Engine parts of a script that runs without jobtile.

use jobtile_core::job::Launcher;

use super::GridEngine;
use crate::launcher::Mpi;
use crate::script::{Ranks, Standalone};

impl Standalone for GridEngine {
    fn preamble(&self) -> &'static [&'static str] {
        &["-cwd", "-V"]
    }

    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        let stderr = stderr.map_or("-j y".into(), |path| format!("-e {path}"));
        stdout.map(|path| format!("-o {path}")).into_iter().chain([stderr]).collect()
    }

    fn placeholder(&self, name: &str) -> &'static str {
        match name {
            "job_id" => "${JOB_ID}",
            "nodes" => "${NHOSTS}",
            _ => "${HOSTNAME}",
        }
    }

    fn list_hosts(&self) -> &'static str {
        "if [ -n \"${PE_HOSTFILE-}\" ]; then cut -d ' ' -f 1 \"$PE_HOSTFILE\"; else hostname; fi"
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Vec<String> {
        let (processes, cores, command) = (ranks.processes, ranks.cores, ranks.command);
        if processes == 1 {
            return vec![command.into()];
        }
        let on_host = match (ranks.request.nodes(), ranks.request.terms.cores_a_slot) {
            (Some(_), _) => ranks.on_each_host(),
            (None, Some(_)) => "$2".into(),
            (None, None) => format!("int($2 / {})", cores * ranks.request.slots_a_core),
        };
        let listed = |line: &str| {
            format!(
                "awk '{{ for (i = 0; i < {on_host} && rank < {processes}; i++) {line} }}' \\\n    \"$PE_HOSTFILE\" >\"$work/ranks\""
            )
        };
        let mut lines = vec!["# Launchers take every slot for a rank, so each rank's host is written out.".to_owned()];
        if !ranks.request.terms.alone {
            lines.push(
                "# Ranks are bound from each host's first core: Grid Engine does not say which cores other jobs use."
                    .into(),
            );
        }
        lines.extend(if ranks.mpi == Some(Mpi::Mpich) {
            [
                listed("{ print $1; rank++ }"),
                format!("mpiexec.hydra -f \"$work/ranks\" -bind-to core:{cores} -n {processes} {command}"),
            ]
        } else {
            [
                listed(&format!(
                    "printf \"rank %d=%s slot=%d-%d\\n\", rank++, $1, i * {cores}, i * {cores} + {}",
                    cores - 1
                )),
                format!(
                    "mpirun --rankfile \"$work/ranks\" {}-np {processes} {command}",
                    ranks.exported.iter().map(|name| format!("-x {name} ")).collect::<String>()
                ),
            ]
        });
        lines
    }

    fn obstacle(&self, ranks: &Ranks<'_>) -> Option<&'static str> {
        match ranks.launcher {
            _ if ranks.processes == 1 => None,
            _ if ranks.is_cyclic => Some("`distribution = \"cyclic\"`"),
            Launcher::Direct | Launcher::Srun => Some("this `launcher`"),
            Launcher::Mpi | Launcher::Openmpi | Launcher::Hydra => None,
        }
    }
}
