//! A submit description that runs without jobtile.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Launcher;
use jobtile_core::request::Need;

use super::{HtCondor, request};
use crate::scheduler::{Request, Scheduler, Subject};
use crate::script::{Bare, Ranks, Standalone};

/// HTCondor's own helper for this adds an option that the daemon of Open MPI 5 refuses. The daemon leaves its parent,
/// so the slot then waits to be ended with the first.
const OTHER_SLOT: &str = "daemon=$_CONDOR_REMOTE_SPOOL_DIR/orted_cmd.$_CONDOR_PROCNO; \
    until \"$helpers/condor_chirp\" fetch \"$daemon\" \"$work/daemon\" 2>/dev/null && [ -s \"$work/daemon\" ] \
    && [ -z \"$(tail -c 1 \"$work/daemon\")\" ]; do sleep 1; done; \
    \"$helpers/condor_chirp\" remove \"$daemon\"; bash \"$work/daemon\"; exec sleep infinity";

/// Text in which HTCondor expands nothing.
pub fn escaped(text: &str) -> String {
    let mut parts = text.split('$');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |all, part| {
        let could_expand = part.is_empty()
            || part
                .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_')
                .starts_with('(');
        all + if could_expand { "$(DOLLAR)" } else { "$" } + part
    })
}

/// Within `"`, words are grouped by `'`, and either quote stands for itself when it is doubled.
fn quoted(word: &str) -> String {
    let inner = escaped(word).replace('"', "\"\"").replace('\'', "''");
    if word.is_empty() || word.contains([' ', '\t', '\'']) {
        format!("'{inner}'")
    } else {
        inner
    }
}

pub fn quoted_list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    format!(
        "\"{}\"",
        words.into_iter().map(quoted).collect::<Vec<_>>().join(" ")
    )
}

/// A newline would end the value, `$$(` is expanded when the job is matched, and a backslash may be taken for an escape.
fn is_awkward(text: &str) -> bool {
    text.contains(|c: char| c.is_control() || c == '\\') || text.contains("$$")
}

/// Shell code as one command on one line.
fn on_one_line(code: &str) -> String {
    if !is_awkward(code) && !code.contains('#') && !code.trim_end().ends_with([';', '&']) {
        return code.into();
    }
    let escape = |c: char| match c {
        '\n' => "\\n".into(),
        '\\' | '\'' | '$' => format!("\\x{:02x}", u32::from(c)),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("eval $'{}'", code.chars().map(escape).collect::<String>())
}

impl Standalone for HtCondor {
    fn request_for_script(
        &self,
        subject: Subject<'_>,
        needs: &[Need],
    ) -> Result<Request, Diagnostic> {
        request::slot_a_rank(subject, needs)
    }

    fn environment_directive(&self, passes_all: bool) -> Option<&'static str> {
        Some(if passes_all {
            "getenv = true"
        } else {
            "getenv = PATH, HOME"
        })
    }

    /// With no file named, HTCondor throws the output away.
    fn log_directives(&self, stdout: Option<&str>, stderr: Option<&str>) -> Vec<String> {
        vec![
            format!("output = {}", stdout.unwrap_or("condor-$(Cluster).out")),
            format!("error = {}", stderr.unwrap_or("condor-$(Cluster).err")),
        ]
    }

    fn placeholder(&self, name: &str) -> &'static str {
        match name {
            "job_id" => "$(condor_q -jobads \"$_CONDOR_JOB_AD\" -af ClusterId)",
            "nodes" => "${_CONDOR_NPROCS-1}",
            _ => "$(hostname)",
        }
    }

    fn list_hosts(&self) -> Option<&'static str> {
        None
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str> {
        let (processes, command, exported) = (ranks.processes, ranks.command, ranks.exported);
        let slots = ranks.request.nodes().map_or(processes, |(nodes, _)| nodes);
        if slots == processes && (processes == 1 || ranks.launcher == Launcher::Direct) {
            return Ok(vec![command.into()]);
        }
        Ranks {
            gpus: if slots == processes { 0 } else { ranks.gpus },
            ..*ranks
        }
        .suit_mpirun()?;
        let note =
            "# HTCondor does not say which cores a slot has, so the launcher binds nothing.".into();
        let open_mpi = format!("mpirun --bind-to none --oversubscribe {exported}");
        Ok(match (ranks.launcher, slots) {
            (Launcher::Hydra, 1) => vec![note, format!("mpiexec.hydra -bind-to none -n {processes} {command}")],
            (Launcher::Intel, 1) => vec![note, format!("I_MPI_PIN=off mpiexec -n {processes} {command}")],
            (Launcher::Mpi | Launcher::Openmpi, 1) => vec![note, format!("{open_mpi}-np {processes} {command}")],
            (Launcher::Mpi | Launcher::Openmpi, _) => vec![
                "# Every slot runs this. The first starts Open MPI, and the others fetch the command for its daemon."
                    .into(),
                note,
                "helpers=$(condor_config_val libexec)".into(),
                format!("[ \"$_CONDOR_PROCNO\" = 0 ] || {{ {OTHER_SLOT}; }}"),
                format!(
                    "for ((slot = 0; slot < {slots}; slot++)); do echo \"$slot slots=$((({processes} - slot - 1) / {slots} + 1))\"; done >\"$work/slots\""
                ),
                "sed -i \"1s/0/$HOSTNAME/\" \"$work/slots\"".into(),
                "export OMPI_MCA_plm_rsh_agent=$helpers/get_orted_cmd.sh OMPI_MCA_plm_rsh_no_tree_spawn=1".into(),
                "export PRTE_MCA_plm_ssh_agent=$helpers/get_orted_cmd.sh PRTE_MCA_plm_ssh_no_tree_spawn=1".into(),
                "# Open MPI 5's hierarchical collectives hang if two of its daemons are on one host.".into(),
                "export OMPI_MCA_coll_han_priority=0".into(),
                format!("{open_mpi}--hostfile \"$work/slots\" -np {processes} {command}"),
            ],
            _ => return Err("another MPI than Open MPI on several of HTCondor's slots"),
        })
    }

    fn file(&self, header: Vec<String>, body: Vec<String>, bare: Option<Bare>) -> String {
        let prefix = format!("{} ", self.directive_prefix());
        let mut lines: Vec<String> = header
            .iter()
            .map(|line| {
                line.strip_prefix(&prefix)
                    .unwrap_or(line.trim_end_matches('\\'))
                    .into()
            })
            .collect();
        if lines.iter().any(|line| line == "universe = parallel") {
            // Slots would write over each other's logs.
            lines
                .iter_mut()
                .for_each(|line| *line = line.replace("-$(Cluster).", "-$(Cluster)-$(Node)."));
            let is_shared_log = |line: &&mut String| {
                (line.starts_with("output = ") || line.starts_with("error = "))
                    && !line.contains("$(Node)")
            };
            lines
                .iter_mut()
                .filter(|_| bare.is_some())
                .filter(is_shared_log)
                .for_each(|line| *line += ".$(Node)");
        }
        lines.push(String::new());
        let is_writable = |bare: &Bare| {
            !bare
                .words
                .iter()
                .chain(bare.variables.iter().map(|(_, value)| value))
                .any(|text| is_awkward(text))
        };
        if let Some(Bare { words, variables }) = bare
            .filter(is_writable)
            .filter(|bare| !bare.words[0].contains('='))
        {
            let is_path = words[0].contains('/') && !words[0].contains([' ', '$']);
            let variables: Vec<String> = variables
                .iter()
                .map(|(name, value)| format!("{name}={}", quoted(value)))
                .collect();
            lines.push(format!("environment = \"{}\"", variables.join(" ")));
            lines.push(format!(
                "executable = {}",
                if is_path { &words[0] } else { "/usr/bin/env" }
            ));
            lines.push(format!(
                "arguments = {}",
                quoted_list(words.iter().skip(is_path.into()).map(String::as_str))
            ));
        } else {
            let is_note = |line: &&String| {
                line.starts_with("# ") && !line.contains('\n') && !line.ends_with('\\')
            };
            lines.extend(body.iter().filter(is_note).cloned());
            let code = body
                .iter()
                .filter(|line| !is_note(line) && !line.trim().is_empty());
            let code: Vec<String> = code
                .map(|line| {
                    escaped(&on_one_line(line))
                        .replace('"', "\"\"")
                        .replace('\'', "''")
                })
                .collect();
            lines.push(format!(
                "executable = /bin/bash\narguments = \"-c ' \\\n    {}'\"",
                code.join("; \\\n    ")
            ));
        }
        lines.join("\n") + "\nqueue\n"
    }
}
