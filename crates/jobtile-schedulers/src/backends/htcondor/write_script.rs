//! Writes a submit description that runs without jobtile.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::Launcher;
use jobtile_core::request::RequestOption;

use super::{HtCondor, request};
use crate::launchers::driver;
use crate::launchers::equal_ranks::Ranks;
use crate::request::{Request, RequestContext};
use crate::traits::{Bare, Placeholder, Scheduler, ScriptWriter};

/// Every slot but the first runs this, to fetch and start the command for Open MPI's daemon.
/// HTCondor's own helper for that adds an option that the daemon of Open MPI 5 refuses. The
/// daemon leaves its parent, so the slot then waits to be ended with the first.
const OTHER_SLOT: &str = "daemon=$_CONDOR_REMOTE_SPOOL_DIR/orted_cmd.$_CONDOR_PROCNO; \
    until \"$helpers/condor_chirp\" fetch \"$daemon\" \"$work/daemon\" 2>/dev/null && [ -s \"$work/daemon\" ] \
    && [ -z \"$(tail -c 1 \"$work/daemon\")\" ]; do sleep 1; done; \
    \"$helpers/condor_chirp\" remove \"$daemon\"; bash \"$work/daemon\"; exec sleep infinity";

/// Escapes text so that HTCondor expands nothing in it.
pub fn escaped(text: &str) -> String {
    let mut parts = text.split('$');
    let mut escaped = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after_name = part.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let could_expand = part.is_empty() || after_name.starts_with('(');
        escaped += if could_expand { "$(DOLLAR)" } else { "$" };
        escaped += part;
    }
    escaped
}

/// Escapes text for a list within `"`, where either quote stands for itself when it is doubled.
fn escaped_in_list(text: &str) -> String {
    escaped(text).replace('"', "\"\"").replace('\'', "''")
}

/// Writes one word of a list. Within `"`, words are grouped by `'`.
fn quoted(word: &str) -> String {
    let inner = escaped_in_list(word);
    if word.is_empty() || word.contains([' ', '\t', '\'']) {
        format!("'{inner}'")
    } else {
        inner
    }
}

/// Writes words as the value of `arguments`.
pub fn quoted_list<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let words: Vec<String> = words.into_iter().map(quoted).collect();
    format!("\"{}\"", words.join(" "))
}

/// Whether text cannot stand in a value as it is. A newline would end the value, `$$(` is
/// expanded when the job is matched, and a backslash may be taken for an escape.
fn is_awkward(text: &str) -> bool {
    text.contains(|c: char| c.is_control() || c == '\\') || text.contains("$$")
}

/// Writes shell code as one command on one line.
fn on_one_line(code: &str) -> String {
    if !is_awkward(code) && !code.contains('#') && !code.trim_end().ends_with([';', '&']) {
        return code.into();
    }
    let mut literal = String::new();
    for c in code.chars() {
        if c == '\n' {
            literal += "\\n";
        } else if matches!(c, '\\' | '\'' | '$') || c.is_ascii_control() {
            literal += &format!("\\x{:02x}", u32::from(c));
        } else {
            literal.push(c);
        }
    }
    format!("eval $'{literal}'")
}

const NO_BINDING_NOTE: &str =
    "# HTCondor does not say which cores a slot has, so the launcher binds nothing.";
const MPIRUN: &str = "mpirun --bind-to none --oversubscribe";

/// Returns the lines with which Open MPI starts ranks on several slots.
fn open_mpi_on_slots(ranks: &Ranks<'_>, slots: u64) -> Vec<String> {
    let Ranks {
        processes,
        command,
        exported,
        ..
    } = *ranks;
    vec![
        "# Every slot runs this. The first starts Open MPI, and the others fetch the command for its daemon.".into(),
        NO_BINDING_NOTE.into(),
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
        format!("{MPIRUN} {exported}--hostfile \"$work/slots\" -np {processes} {command}"),
    ]
}

/// Gives each slot of a parallel job its own logs, since slots would write over each other's.
fn separate_logs(lines: &mut [String], is_bare: bool) {
    for line in lines {
        *line = line.replace("-$(Cluster).", "-$(Cluster)-$(Node).");
        let is_log = line.starts_with("output = ") || line.starts_with("error = ");
        if is_bare && is_log && !line.contains("$(Node)") {
            *line += ".$(Node)";
        }
    }
}

/// Whether a command can be the job's own executable and arguments, with no shell around it.
fn needs_no_shell(bare: &Bare) -> bool {
    !bare.words.iter().any(|word| is_awkward(word))
        && !bare.variables.iter().any(|(_, value)| is_awkward(value))
        && !bare.words[0].contains('=')
}

/// Returns the commands that run a program directly.
fn bare_commands(bare: &Bare) -> Vec<String> {
    let mut variables = Vec::new();
    for (name, value) in &bare.variables {
        variables.push(format!("{name}={}", quoted(value)));
    }
    let program = bare.words[0].as_str();
    let is_path = program.contains('/') && !program.contains([' ', '$']);
    let (executable, arguments) = if is_path {
        (program, &bare.words[1..])
    } else {
        ("/usr/bin/env", &bare.words[..])
    };
    let arguments = quoted_list(arguments.iter().map(String::as_str));
    vec![
        format!("environment = \"{}\"", variables.join(" ")),
        format!("executable = {executable}"),
        format!("arguments = {arguments}"),
    ]
}

/// Returns the commands that run a script's body in `bash -c`, with the body's comments before them.
fn shell_commands(body: Vec<String>) -> Vec<String> {
    let mut lines = Vec::new();
    let mut code = Vec::new();
    for line in body {
        if line.starts_with("# ") && !line.contains('\n') && !line.ends_with('\\') {
            lines.push(line);
        } else if !line.trim().is_empty() {
            code.push(escaped_in_list(&on_one_line(&line)));
        }
    }
    lines.push(format!(
        "executable = /bin/bash\narguments = \"-c ' \\\n    {}'\"",
        code.join("; \\\n    ")
    ));
    lines
}

impl ScriptWriter for HtCondor {
    fn request_for_script(
        &self,
        context: RequestContext<'_>,
        needs: &[RequestOption],
    ) -> Result<Request, Diagnostic> {
        request::slot_per_rank(context, needs)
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

    fn placeholder(&self, placeholder: Placeholder) -> &'static str {
        match placeholder {
            Placeholder::JobId => "$(condor_q -jobads \"$_CONDOR_JOB_AD\" -af ClusterId)",
            Placeholder::Nodes => "${_CONDOR_NPROCS-1}",
            Placeholder::HeadHost => "$(hostname)",
        }
    }

    fn list_hosts(&self) -> Option<&'static str> {
        None
    }

    fn launch(&self, ranks: &Ranks<'_>) -> Result<Vec<String>, &'static str> {
        let Ranks {
            processes, command, ..
        } = *ranks;
        let slots = ranks.request.nodes().map_or(processes, |(nodes, _)| nodes);
        if slots == processes && (processes == 1 || ranks.launcher == Launcher::Direct) {
            return Ok(vec![command.into()]);
        }
        // A rank that has a slot to itself gets its GPUs from HTCondor, and not from the launcher.
        let gpus = if slots == processes { 0 } else { ranks.gpus };
        Ranks { gpus, ..*ranks }.check_mpirun()?;
        if slots > 1 && matches!(ranks.launcher, Launcher::Mpi | Launcher::Openmpi) {
            return Ok(open_mpi_on_slots(ranks, slots));
        }
        let (1, Some(line)) = (slots, driver(ranks.launcher).single_host_line(ranks)) else {
            return Err("another MPI than Open MPI on several of HTCondor's slots");
        };
        Ok(vec![NO_BINDING_NOTE.into(), line])
    }

    fn file(&self, header: Vec<String>, body: Vec<String>, bare: Option<Bare>) -> String {
        let prefix = format!("{} ", self.directive_prefix());
        let mut lines = Vec::new();
        for line in &header {
            let text = match line.strip_prefix(&prefix) {
                Some(command) => command,
                None => line.trim_end_matches('\\'),
            };
            lines.push(text.to_owned());
        }
        if lines.iter().any(|line| line == "universe = parallel") {
            separate_logs(&mut lines, bare.is_some());
        }
        lines.push(String::new());
        match bare {
            Some(bare) if needs_no_shell(&bare) => lines.extend(bare_commands(&bare)),
            _ => lines.extend(shell_commands(body)),
        }
        lines.join("\n") + "\nqueue\n"
    }
}
