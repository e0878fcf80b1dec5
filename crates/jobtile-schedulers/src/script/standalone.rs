//! Writes a batch script that needs no jobtile where it runs.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Distribution, Launcher, Piece, Template};
use jobtile_core::place::{Class, Unit};
use jobtile_formats::syntax::shell::quote;

use super::limits::{cannot, needs_jobtile, needs_table, refusal};
use super::table::{self, Start, Table};
use super::{THREAD_VARIABLES, header};
use crate::choice::{Chooser, Ways};
use crate::command::export_default;
use crate::launchers::equal_ranks::{self, Ranks};
use crate::launchers::srun_plugins::{MpiPlugins, Plugin};
use crate::launchers::{Mpi, driver, family};
use crate::request::{Request, RequestContext};
use crate::traits::{Bare, Placeholder, ScriptWriter};

/// Characters that shellcheck takes for a mistake when they stand in single quotes.
const CODE_CHARACTERS: [char; 8] = ['$', '`', '\\', '~', '‘', '’', '“', '”'];

const SHELLCHECK_LINE: &str =
    "# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2088 # Quoted text is meant as it stands.";

/// Words that `mpirun` takes for its own even among the program's arguments.
const MPIRUN_WORDS: [&str; 4] = [":", "--mca", "--map-by", "--bind-to"];

/// What is known about how the job's program is started.
#[derive(Clone, Copy)]
pub struct Program {
    /// The launcher that starts the ranks.
    pub launcher: Launcher,
    /// The MPI that the program uses, if one is known.
    pub mpi: Option<Mpi>,
    /// The MPI plugin that `srun` must use.
    pub plugin: Plugin,
}

impl Program {
    /// Describes a program at a site whose Slurm cannot be asked for its plugins.
    pub fn new(launcher: Launcher, mpi: Option<Mpi>) -> Self {
        let plugin = if mpi.is_some() {
            MpiPlugins::default().for_program(mpi, false)
        } else {
            Plugin::Default
        };
        Self {
            launcher,
            mpi,
            plugin,
        }
    }
}

/// The job's own shell code, made to stop at the first line that fails.
#[derive(Default)]
pub struct UserCode {
    /// Its `setup`, if it has any.
    pub setup: Option<String>,
    /// Its `script`, if it has one.
    pub script: Option<String>,
}

/// A job's script, as far as it is the same for all the members of a sweep.
pub struct Script<'a> {
    context: RequestContext<'a>,
    scheduler: &'static dyn ScriptWriter,
    /// The request that the script's directives make.
    pub request: Request,
    program: Program,
    user_code: UserCode,
    table: Option<Table>,
}

/// The log files that a script names in its directives. It redirects the other streams itself.
struct LogNames {
    stdout: Option<String>,
    stderr: Option<String>,
}

/// Returns the option of a directive without its value.
fn option_name(directive: &str) -> Option<&str> {
    directive.split([' ', '=']).next()
}

/// Chooses a request whose allocations all look the same, and lays the ranks out on it.
fn choose_table(
    chooser: Chooser<'_>,
    scheduler: &dyn ScriptWriter,
    ways: &Ways,
) -> Option<(Table, Request)> {
    let context = chooser.context;
    let ways = ways.map(|needs| table::needs(context, needs));
    if ways.is_empty() || scheduler.list_hosts().is_none() {
        return None;
    }
    let request = chooser
        .choose(&ways, &|needs| scheduler.request(context, needs))
        .ok()?;
    let table = Table::new(context, &request)?;
    Some((table, request))
}

impl<'a> Script<'a> {
    /// Chooses the request, and binds the ranks by the launcher's options or, failing that, by a table.
    pub fn new(
        chooser: Chooser<'a>,
        scheduler: &'static dyn ScriptWriter,
        ways: &Ways,
        program: Program,
        user_code: UserCode,
    ) -> Result<Self, Diagnostic> {
        let context = chooser.context;
        if let Some(error) = refusal(context, needs_jobtile) {
            return Err(error);
        }
        let request =
            chooser.choose(ways, &|needs| scheduler.request_for_script(context, needs))?;
        let mut script = Self {
            context,
            scheduler,
            request,
            program,
            user_code,
            table: None,
        };
        let obstacle = refusal(context, needs_table).or_else(|| script.text(1).err());
        let Some(obstacle) = obstacle else {
            return Ok(script);
        };
        let Some((table, request)) = choose_table(chooser, scheduler, ways) else {
            return Err(obstacle);
        };
        script.request = request;
        script.table = Some(table);
        script.text(1)?;
        Ok(script)
    }

    /// Whether the ranks may meet other jobs on their hosts, and are then left unbound.
    pub fn may_run_unbound(&self) -> bool {
        let has_ranks = self.context.preview.processes() > 1 && self.context.job.script.is_none();
        has_ranks && !self.scheduler.capabilities().confines && !self.request.terms.alone
    }

    /// Returns the class of the first rank. Without a table, all ranks are of this class.
    fn first_class(&self) -> Class {
        self.context.preview.runs[0].share.rules.classes[0]
    }

    /// Whether the job's `[environment]` sets this variable.
    fn job_sets(&self, variable: &str) -> bool {
        let environment = &self.context.job.environment;
        environment.iter().any(|(name, _)| name == variable)
    }

    /// Writes a template as one word of the shell.
    fn word(&self, index: u32, template: &Template) -> String {
        let mut word = String::new();
        for piece in &template.0 {
            match piece {
                Piece::Text(text) if text.is_empty() && template.0.len() > 1 => {}
                Piece::Text(text) => word.push_str(&quote(text)),
                Piece::Placeholder(name) => word.push_str(&self.placeholder(index, name)),
            }
        }
        word
    }

    /// Writes a placeholder as its value, or as shell code that finds the value when the job runs.
    fn placeholder(&self, index: u32, name: &str) -> String {
        if let Some(value) = self.known_value(index, name) {
            quote(&value).into()
        } else if name == "$TMPDIR" {
            "\"${TMPDIR:-/tmp}\"".into()
        } else if let Some(variable) = name.strip_prefix('$') {
            format!("\"${{{variable}:?}}\"")
        } else if let Some(placeholder) = Placeholder::named(name) {
            format!("\"{}\"", self.scheduler.placeholder(placeholder))
        } else {
            // Reading a job refuses any other name. Should one come through, it stays visible.
            quote(&format!("{{{{{name}}}}}")).into()
        }
    }

    /// Fills in a template, and leaves out the placeholders that are known only when the job runs.
    fn fill(&self, index: u32, template: &Template) -> String {
        template.fill(|name| self.known_value(index, name).unwrap_or_default())
    }

    /// Returns the value of a placeholder, if it is known before the job runs.
    fn known_value(&self, index: u32, name: &str) -> Option<String> {
        let planned = self.context.preview.placeholder(name);
        planned.or_else(|| self.context.job.member_value(index, name))
    }

    /// Returns the text of a template, if all of it is known before the job runs.
    fn known_text(&self, index: u32, template: &Template) -> Option<String> {
        for name in template.placeholders() {
            self.known_value(index, name)?;
        }
        Some(self.fill(index, template))
    }

    /// Returns the variables that jobtile would set, without those that the job sets itself.
    fn default_variables(&self) -> Vec<(String, String)> {
        let class = self.first_class();
        let mut variables: Vec<(String, String)> = Vec::new();
        if self.table.is_none() {
            variables.push((THREAD_VARIABLES[0].into(), class.threads.to_string()));
        }
        // The threads of ranks that are not bound would all be pinned from the host's first core.
        let has_own_cores = self.scheduler.capabilities().confines
            || self.request.terms.alone && self.scheduler.list_hosts().is_some();
        if self.context.job.pin_threads && has_own_cores {
            let places = if class.unit == Unit::Hwthread {
                "threads"
            } else {
                "cores"
            };
            variables.push(("OMP_PLACES".into(), places.into()));
            variables.push(("OMP_PROC_BIND".into(), "close".into()));
        }
        variables.retain(|(name, _)| !self.job_sets(name));
        variables
    }

    /// Returns the script of the sweep's member `index`.
    pub fn text(&self, index: u32) -> Result<String, Diagnostic> {
        let job = self.context.job;
        let logs = LogNames {
            stdout: self.log_name(index, job.stdout.as_ref()),
            stderr: self.log_name(index, job.stderr.as_ref()),
        };
        let mut lines = self.opening_lines(index, &logs);
        let needs_shell = lines.len() > 1;

        let mut variables = self.default_variables();
        for (name, value) in &job.environment {
            variables.push((name.clone(), self.word(index, value)));
        }
        let mut exported = String::new();
        for (name, value) in &variables {
            lines.push(format!("export {name}={value}"));
            exported += &format!("-x {name} ");
        }
        // A scheduler's own launcher gets its variables with its own line.
        if family(self.program.launcher).is_some()
            && let Some((name, value)) =
                driver(self.program.launcher).default_variable(self.scheduler.capabilities())
        {
            lines.push(export_default(name, value));
        }
        let programs = self.programs(index);
        let launch = self.launch(index, &programs, &exported).map_err(cannot)?;
        if job.script.is_none()
            && self.table.is_none()
            && launch.iter().any(|line| line.contains("\"$work/"))
        {
            lines.push("work=$(mktemp -d)".into());
            lines.push("trap 'rm -rf \"$work\"' EXIT".into());
        }
        if self.has_text_like_code(index) {
            lines.insert(0, SHELLCHECK_LINE.into());
        }
        let is_bare = !needs_shell && job.script.is_none() && launch == programs;
        let bare = if is_bare { self.bare(index) } else { None };
        lines.push(String::new());
        lines.extend(launch);

        let prefix = self.scheduler.directive_prefix();
        let header = header(self.context, prefix, &self.request, &self.directives(&logs));
        Ok(self.scheduler.file(header, lines, bare))
    }

    /// Returns the name of a log, if a directive can state it.
    ///
    /// A log's directory must exist before the job starts, so only a plain name in the job's own directory will do.
    fn log_name(&self, index: u32, path: Option<&Template>) -> Option<String> {
        let job = self.context.job;
        if job.directory.is_some() || job.requeue {
            return None;
        }
        let name = self.known_text(index, path?)?;
        let is_plain = !name.starts_with('-')
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_plain.then_some(name)
    }

    /// Returns the directives that the script needs beside those of its request.
    fn directives(&self, logs: &LogNames) -> Vec<String> {
        let mut directives = Vec::new();
        for directive in self.scheduler.preamble() {
            directives.push(directive.to_string());
        }
        if let Some(directive) = self.scheduler.environment_directive(false)
            && !self.requests_option(directive)
        {
            directives.push(directive.into());
        }
        directives.extend(
            self.scheduler
                .log_directives(logs.stdout.as_deref(), logs.stderr.as_deref()),
        );
        directives
    }

    /// Whether the request already has the option of this directive, with whatever value.
    fn requests_option(&self, directive: &str) -> bool {
        let option = option_name(directive);
        self.request
            .directives
            .iter()
            .any(|requested| option_name(&requested.option) == option)
    }

    /// Returns the lines that enter the job's directory, redirect its streams and run its `setup`.
    fn opening_lines(&self, index: u32, logs: &LogNames) -> Vec<String> {
        let job = self.context.job;
        let mut lines = vec!["set -e".to_owned()];
        for line in self.scheduler.first_lines() {
            lines.push(line.to_string());
        }
        if let Some(directory) = &job.directory {
            let directory = self.word(index, directory);
            if job.makes_directory() {
                lines.push(format!("mkdir -p -- {directory}"));
            }
            lines.push(format!("cd -- {directory}"));
        }
        let redirect = if job.requeue { ">>" } else { ">" };
        if let Some(path) = &job.stdout
            && logs.stdout.is_none()
        {
            let path = self.word(index, path);
            lines.push(make_parent_directory(&path));
            lines.push(format!("exec {redirect}{path}"));
        }
        if let Some(path) = &job.stderr
            && logs.stderr.is_none()
        {
            let path = self.word(index, path);
            lines.push(make_parent_directory(&path));
            if job.stderr == job.stdout {
                lines.push("exec 2>&1".into());
            } else {
                lines.push(format!("exec 2{redirect}{path}"));
            }
        }
        if let Some(path) = &job.stdin {
            lines.push(format!("exec <{}", self.word(index, path)));
        }
        if let Some(setup) = &self.user_code.setup {
            lines.push(setup.clone());
            if job.script.is_some() {
                // A sourced file may have turned it off.
                lines.push("set -e".into());
            }
        }
        lines
    }

    /// Returns each component's command, quoted for the shell.
    fn programs(&self, index: u32) -> Vec<String> {
        let mut programs = Vec::new();
        for command in &self.context.job.commands {
            let words: Vec<String> = command
                .iter()
                .flatten()
                .map(|word| self.word(index, word))
                .collect();
            programs.push(words.join(" "));
        }
        programs
    }

    /// Whether the script quotes any text that shellcheck would take for code.
    fn has_text_like_code(&self, index: u32) -> bool {
        let job = self.context.job;
        let arguments = job.commands.iter().flatten().flatten();
        let values = job.environment.iter().map(|(_, value)| value);
        let paths = [&job.directory, &job.stdin, &job.stdout, &job.stderr];
        let mut texts = arguments.chain(values).chain(paths.into_iter().flatten());
        texts.any(|text| self.fill(index, text).contains(CODE_CHARACTERS))
    }

    /// Returns the program without a shell, if its arguments and variables are known before the job runs.
    fn bare(&self, index: u32) -> Option<Bare> {
        let job = self.context.job;
        let mut words = Vec::new();
        for word in job.commands[0].iter().flatten() {
            words.push(self.known_text(index, word)?);
        }
        let mut variables = self.default_variables();
        for (name, value) in &job.environment {
            variables.push((name.clone(), self.known_text(index, value)?));
        }
        Some(Bare { words, variables })
    }

    /// Returns the lines that start the job's ranks or its script. The error names what a script cannot do.
    pub fn launch(
        &self,
        index: u32,
        programs: &[String],
        exported: &str,
    ) -> Result<Vec<String>, &'static str> {
        if let Some(script) = &self.user_code.script {
            return Ok(vec![script.clone()]);
        }
        if let Some(table) = &self.table
            && let Some(list_hosts) = self.scheduler.list_hosts()
        {
            return self.launch_by_table(table, list_hosts, programs, exported);
        }
        if !self.first_class().is_bound() {
            return self.launch_with_host_file(&programs[0]);
        }
        if !self.has_even_shares() {
            return Err("unequal shares on unequal nodes");
        }
        self.launch_equal_ranks(index, &programs[0], exported)
    }

    /// Returns the user's arguments for the launcher, each with a space after it. A single rank has no launcher.
    fn launcher_arguments(&self) -> String {
        let mut arguments = String::new();
        if self.context.preview.processes() > 1 {
            for word in &self.context.job.launcher_args {
                arguments.push_str(&quote(word));
                arguments.push(' ');
            }
        }
        arguments
    }

    fn launch_by_table(
        &self,
        table: &Table,
        list_hosts: &str,
        programs: &[String],
        exported: &str,
    ) -> Result<Vec<String>, &'static str> {
        let Program {
            launcher,
            mpi,
            plugin,
        } = self.program;
        let scheduler_launcher = self.scheduler.capabilities().own_launcher;
        let srun_lacks_plugin =
            scheduler_launcher == Some(Launcher::Srun) && matches!(plugin, Plugin::Missing(_));
        let launcher = if srun_lacks_plugin {
            launcher
        } else {
            scheduler_launcher.unwrap_or(launcher)
        };
        table.lines(&Start {
            srun_lacks_plugin,
            launcher,
            mpi,
            plugin,
            list_hosts,
            programs,
            exported,
            extra: &self.launcher_arguments(),
            sets_threads: !self.job_sets(THREAD_VARIABLES[0]),
        })
    }

    /// Starts one unbound program, which finds the job's hosts in a file.
    fn launch_with_host_file(&self, program: &str) -> Result<Vec<String>, &'static str> {
        let list_hosts = match self.scheduler.list_hosts() {
            Some(command) => command,
            None if self.context.preview.nodes() == 1 => "hostname",
            None => return Err("a list of the job's hosts"),
        };
        Ok(vec![
            format!("{list_hosts} >\"$work/hosts\""),
            format!("JOBTILE_HOSTFILE=\"$work/hosts\" {program}"),
        ])
    }

    /// Whether all nodes follow the same rules and, on a fixed number of nodes, none has less than an even share.
    fn has_even_shares(&self) -> bool {
        let plan = self.context.preview;
        let first_rules = &plan.runs[0].share.rules;
        if plan.runs.iter().any(|run| run.share.rules != *first_rules) {
            return false;
        }
        match self.request.nodes() {
            Some((nodes, _)) if nodes == plan.nodes() => {
                let even_share = plan.processes() / nodes;
                plan.runs
                    .iter()
                    .all(|run| u64::from(run.share.processes()) >= even_share)
            }
            _ => true,
        }
    }

    fn launch_equal_ranks(
        &self,
        index: u32,
        program: &str,
        exported: &str,
    ) -> Result<Vec<String>, &'static str> {
        let class = self.first_class();
        let mut lines = Vec::new();
        let mut command = self.launcher_arguments();
        if self.may_run_unbound() && self.scheduler.list_hosts().is_some() {
            lines.push(equal_ranks::binder(class.width));
            command.push_str(equal_ranks::BIND);
            command.push(' ');
        }
        command.push_str(program);
        let ranks = Ranks {
            request: &self.request,
            processes: self.context.preview.processes(),
            cores: class.width,
            gpus: class.gpus,
            is_cyclic: self.context.job.geometry.distribution == Distribution::Cyclic,
            launcher: self.program.launcher,
            mpi: self.program.mpi,
            plugin: self.program.plugin,
            is_bourne: true,
            version: self.context.cluster.version_of(self.scheduler.name()),
            exported,
            command: &command,
            confuses_mpirun: self.confuses_mpirun(index),
        };
        lines.extend(self.scheduler.launch(&ranks)?);
        Ok(lines)
    }

    fn confuses_mpirun(&self, index: u32) -> bool {
        let words = self.context.job.commands[0].iter().flatten();
        words
            .filter_map(|word| self.known_text(index, word))
            .any(|word| MPIRUN_WORDS.contains(&word.as_str()))
    }
}

/// Returns the command that creates the directory of a file. `path` is quoted for the shell.
fn make_parent_directory(path: &str) -> String {
    format!("mkdir -p -- \"$(dirname -- {path})\"")
}
