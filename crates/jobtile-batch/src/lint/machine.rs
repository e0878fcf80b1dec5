//! The rules that ask the machine on which the script is checked: its bash, its folders and its Slurm.

use jobtile_core::cluster::Cluster;
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_schedulers::directives::header::Spanned;
use jobtile_schedulers::directives::lines::lines;
use jobtile_schedulers::directives::rule::{Findings, Rule};
use jobtile_schedulers::directives::symbolic::{JobVariable, Piece, SymbolicText};
use jobtile_schedulers::launchers::Mpi;
use jobtile_schedulers::launchers::srun_plugins::{MpiPlugins, Plugin};
use jobtile_schedulers::traits::MissingLogFolder;

use crate::BatchScript;
use crate::launch::{Launch, LaunchKind, without_wrappers};
use crate::shell::Language;

/// The machine on which a script is checked. Paths are relative to the folder that it would be submitted from.
pub trait Machine {
    /// Returns what `bash -n` prints about some code, which it parses and does not run.
    fn parse_errors(&self, code: &str) -> Option<String>;

    /// Whether there is surely no folder at this path, which may begin with `~/`.
    fn lacks_folder(&self, path: &str) -> bool;

    /// Returns the MPI that a program links, and whether it links PMIx too.
    fn linked_mpi(&self, program: &str) -> Option<(Mpi, bool)>;

    /// Asks Slurm for its MPI plugins.
    fn srun_plugins(&self) -> MpiPlugins;
}

impl BatchScript {
    /// Adds the findings that take a look at the machine. `site` is the cluster that the script was read for.
    pub fn check_on(&mut self, machine: &dyn Machine, site: &Cluster) {
        let is_on_site = site.is_discovered
            && site.ssh.is_none()
            && site.scheduler == Some(self.script_reader.name())
            && !self.header.is_for_another_cluster;
        let mut findings = std::mem::take(&mut self.findings);
        check_syntax(self, machine, &mut findings);
        if !self.is_generator() {
            check_log_folders(self, machine, site, is_on_site, &mut findings);
        }
        if is_on_site {
            check_srun_plugins(self, machine, &mut findings);
        }
        self.findings = findings;
    }
}

fn check_syntax(batch: &BatchScript, machine: &dyn Machine, findings: &mut Findings) {
    let source = &batch.source;
    let is_named = source.text.starts_with("#!") || batch.header.shell.is_some();
    // A script that names no shell gets the user's own.
    let seems_csh = !is_named
        && ["setenv ", "endif", "foreach "]
            .iter()
            .any(|word| source.text.contains(word));
    let is_bash = batch.body.language == Language::Bourne && batch.interpreter().contains("bash");
    if !is_bash || seems_csh || batch.body.source != *source {
        return;
    }
    // bash is asked with `extglob` on, under which the head of a function such as `g++()` would be a pattern.
    let code = source.text.replace("+()", "+ ()");
    let Some(errors) = machine.parse_errors(&code) else {
        return;
    };
    let Some((number, complaint)) = errors.lines().find_map(parse_complaint) else {
        return;
    };
    let Some(line) = lines(source)
        .take(number)
        .filter(|line| !line.text().trim().is_empty())
        .last()
    else {
        return;
    };
    // bash reads a script as it runs it, and so never sees what follows `exit`.
    if batch.body.exit.is_some_and(|exit| exit < line.range.start) {
        return;
    }
    let hint = if complaint.contains("end of file") || complaint.contains("EOF") {
        "close the quote, bracket, `if` or loop that is still open"
    } else if line.text().contains('<') && line.text().contains('>') {
        "if `<...>` is a placeholder, write your own value"
    } else {
        "mend this line or the one before it; `bash -n` checks a script without running it"
    };
    let error = Diagnostic::error(format!("bash stops here: {complaint}")).hint(hint);
    findings.add(Rule::ShellSyntax, &line, error);
}

/// Reads `bash: line 4: syntax error near ...`.
fn parse_complaint(line: &str) -> Option<(usize, &str)> {
    let (_, rest) = line.split_once(": line ")?;
    let (number, complaint) = rest.split_once(": ")?;
    if complaint.starts_with("warning") {
        return None;
    }
    Some((number.parse().ok()?, complaint))
}

fn check_log_folders(
    batch: &BatchScript,
    machine: &dyn Machine,
    site: &Cluster,
    is_on_site: bool,
    findings: &mut Findings,
) {
    let outcome = batch.script_reader.missing_log_folder(site);
    let mut reported = None;
    for log in [&batch.header.stdout, &batch.header.stderr]
        .into_iter()
        .flatten()
    {
        let Some(folder) = log_folder(batch, log) else {
            continue;
        };
        // Away from the cluster, only a folder beside the script can be looked for.
        let is_visible = is_on_site || !folder.starts_with(['/', '~']);
        if !is_visible || reported.as_ref() == Some(&folder) || !machine.lacks_folder(&folder) {
            continue;
        }
        let is_made_by_script = batch
            .body
            .live_commands()
            .any(|command| command.name() == "mkdir");
        let consequence = match outcome {
            MissingLogFolder::IsMade => return,
            MissingLogFolder::LosesOutput if is_made_by_script => return,
            MissingLogFolder::LosesOutput => "the job's output is not delivered",
            MissingLogFolder::FailsJob => "the job fails before its script starts",
        };
        let severity = if is_on_site {
            Severity::Warning
        } else {
            Severity::Advice
        };
        let message = format!("there is no folder `{folder}` here, and without it {consequence}");
        let finding = Diagnostic::new(severity, message).hint("make it before you submit");
        findings.add(Rule::MissingLogFolder, &log.span, finding);
        reported = Some(folder);
    }
}

/// Returns the folder that a log goes into, as far as that is known before the job is submitted.
fn log_folder(batch: &BatchScript, log: &Spanned<SymbolicText>) -> Option<String> {
    let header = &batch.header;
    let (known, _) = known_start(&log.value);
    let (folder, _) = known.rsplit_once('/')?;
    if folder.is_empty() || folder.contains(['$', ':', '<']) {
        return None;
    }
    if folder.starts_with(['/', '~']) {
        return Some(folder.into());
    }
    if let Some(directory) = &header.directory {
        let (directory, is_whole) = known_start(&directory.value);
        return is_whole.then(|| format!("{directory}/{folder}"));
    }
    if batch.writes_logs_at_home() {
        return Some(format!("~/{folder}"));
    }
    Some(folder.into())
}

/// Returns the beginning of a path that is known, and whether that is all of it.
fn known_start(path: &SymbolicText) -> (String, bool) {
    let mut known = String::new();
    for piece in &path.0 {
        match piece {
            Piece::Text(text) => known += text,
            Piece::JobVariable(JobVariable::Home) if known.is_empty() => known.push('~'),
            _ => return (known, false),
        }
    }
    (known, true)
}

/// Finds an `srun` of an MPI program whose ranks would not find each other.
fn check_srun_plugins(batch: &BatchScript, machine: &dyn Machine, findings: &mut Findings) {
    let mut asked = None;
    for launch in batch.runs().take(super::MAX_LAUNCHES) {
        let is_parallel = batch.ranks_of(launch).is_some_and(|ranks| ranks != [1]);
        if launch.launch_kind != LaunchKind::Srun || !is_parallel || launch.is_chore() {
            continue;
        }
        let program = without_wrappers(&launch.blocks[0].program).first();
        let Some((mpi, links_pmix)) =
            program.and_then(|word| machine.linked_mpi(word.value.text()?))
        else {
            continue;
        };
        let plugins: &MpiPlugins = asked.get_or_insert_with(|| machine.srun_plugins());
        let chosen = chosen_plugin(launch);
        let has_none = match chosen {
            Some(name) => name == "none",
            None => plugins.lacks_default(),
        };
        let message = if let Some(name) = chosen
            && !name.is_empty()
            && !plugins.has(name)
            && !(name.starts_with("pmix_") && plugins.has("pmix"))
        {
            format!("this Slurm has no MPI plugin `{name}`")
        } else if has_none {
            format!(
                "the program links {}, and with no PMI plugin its ranks do not find each other",
                mpi.title()
            )
        } else {
            continue;
        };
        let mut cure = None;
        let hint = match plugins.for_program(Some(mpi), links_pmix) {
            Plugin::Named(name) => {
                if chosen.is_none() {
                    cure = launch.with_option(&format!("--mpi={name}"));
                }
                format!("give srun --mpi={name}")
            }
            Plugin::Missing(name) => {
                format!("this Slurm lacks {name}, so start the ranks with mpirun")
            }
            Plugin::Default if chosen.is_some() => {
                "remove --mpi, so that the site's default holds".into()
            }
            Plugin::Default => continue,
        };
        let warning = Diagnostic::warning(message).hint(hint);
        findings.add_with_cure(Rule::SrunWithoutPmi, &launch.span, warning, cure);
    }
}

/// Returns the plugin that the script chooses for a launch. The name is empty if it is not known.
fn chosen_plugin(launch: &Launch) -> Option<&str> {
    for option in launch.other_options.iter().rev() {
        if let Some(value) = option.text().strip_prefix("--mpi")
            && value.starts_with(['=', ' '])
        {
            let name = value.trim_matches(['=', ' ', '"', '\'']);
            return Some(if name.contains('$') { "" } else { name });
        }
    }
    if let Some(value) = launch.command.setting("SLURM_MPI_TYPE") {
        return Some(value.text().unwrap_or_default());
    }
    // A variable may hold the option.
    let mut words = launch.command.words.iter();
    words
        .any(|word| word.value.start().starts_with("--mpi") || word.is_unknown())
        .then_some("")
}
