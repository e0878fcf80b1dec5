//! A script that needs no jobtile where it runs.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::{Distribution, Key, Launcher, MemoryPolicy, Piece, Template};
use jobtile_core::place::{Class, Unit};
use jobtile_core::words::list;

use super::errexit::{Text, guarded};
use super::table::{self, Start, Table};
use super::{Bare, Ranks, Standalone, THREAD_VARIABLES, header, uniform};
use crate::command::{export_default, quote};
use crate::launcher::{INTEL_BOOTSTRAP, Mpi, intel_bootstrap};
use crate::scheduler::{Chooser, MpiPlugins, Plugin, Request, Subject, Ways};

/// What could be told of how the job's program is started.
#[derive(Clone, Copy)]
pub struct Program {
    pub launcher: Launcher,
    pub mpi: Option<Mpi>,
    /// For `srun`.
    pub plugin: Plugin,
}

impl Program {
    /// For a site whose Slurm cannot be asked for its plugins.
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

/// All that the scripts of a sweep's members have in common.
pub struct Script<'a> {
    subject: Subject<'a>,
    scheduler: &'static dyn Standalone,
    pub request: Request,
    program: Program,
    table: Option<Table>,
}

fn cannot(what: &str) -> Diagnostic {
    Diagnostic::error(format!("a script without jobtile cannot carry out {what}"))
        .hint("`jobtile submit` can")
}

fn refusal(subject: Subject<'_>, is_refused: impl Fn(&Key) -> bool) -> Option<Diagnostic> {
    let draft = &subject.job.draft;
    let mut keys: Vec<Key> = draft
        .keys()
        .into_iter()
        .map(|path| path.key)
        .filter(is_refused)
        .collect();
    keys.dedup();
    let names = list(keys.iter().map(|key| format!("`{}`", key.name())));
    (!keys.is_empty()).then(|| cannot(&names).at(keys.iter().filter_map(|key| draft.span(*key))))
}

fn needs_jobtile(subject: Subject<'_>, key: Key) -> bool {
    let job = subject.job;
    match key {
        Key::After | Key::AfterAny | Key::Warn | Key::NotBefore | Key::Limits | Key::Record => true,
        Key::StageIn => !job.stage_in.is_empty(),
        Key::StageOut => !job.stage_out.is_empty(),

        _ if job.script.is_some() => false,
        Key::GpuVisibility => job.sees_all_gpus,
        Key::MemoryPolicy => matches!(
            job.memory_policy,
            MemoryPolicy::Strict | MemoryPolicy::Interleave
        ),
        _ => false,
    }
}

fn needs_table(subject: Subject<'_>, key: Key) -> bool {
    let (job, plan) = (subject.job, subject.preview);
    let has_class = |test: fn(&Class) -> bool| {
        plan.runs
            .iter()
            .any(|run| run.share.rules.classes.iter().any(test))
    };
    let by_hwthread = || has_class(|class| class.unit == Unit::Hwthread);
    match key {
        _ if job.script.is_some() || job.geometry.allotment_only => false,
        Key::Component => plan.components.len() > 1,
        Key::ProcessesPerSocket | Key::ProcessesPerNuma | Key::TotalSockets | Key::GpusPerNode => {
            true
        }
        Key::HwthreadsPerProcess | Key::ProcessesPerHwthread | Key::TotalHwthreads => by_hwthread(),
        Key::ProcessesPerCore | Key::TotalCores => has_class(|class| class.share > 1),
        Key::ProcessesPerNode => {
            by_hwthread()
                || plan
                    .runs
                    .iter()
                    .any(|run| run.binding.ranks.iter().any(|rank| rank.floating))
        }
        Key::CoresPerProcess => has_class(|class| !class.is_bound()) && plan.processes() > 1,
        Key::ProcessesPerGpu => job.geometry.processes_per_gpu > 1,
        _ => false,
    }
}

impl<'a> Script<'a> {
    pub fn new(
        chooser: Chooser<'a>,
        scheduler: &'static dyn Standalone,
        ways: &Ways,
        program: Program,
    ) -> Result<Self, Diagnostic> {
        let subject = chooser.subject;
        if let Some(error) = refusal(subject, |key| needs_jobtile(subject, *key)) {
            return Err(error);
        }
        let request =
            chooser.choose(ways, &|needs| scheduler.request_for_script(subject, needs))?;
        let script = Self {
            subject,
            scheduler,
            request,
            program,
            table: None,
        };
        let Some(obstacle) =
            refusal(subject, |key| needs_table(subject, *key)).or_else(|| script.text(1).err())
        else {
            return Ok(script);
        };
        let ways = ways.map(|needs| table::needs(subject, needs));
        let request = (!ways.is_empty() && scheduler.list_hosts().is_some())
            .then(|| {
                chooser
                    .choose(&ways, &|needs| scheduler.request(subject, needs))
                    .ok()
            })
            .flatten();
        let (table, request) = request
            .and_then(|request| Some((Table::new(subject, &request)?, request)))
            .ok_or(obstacle)?;
        let script = Self {
            request,
            table: Some(table),
            ..script
        };
        script.text(1).map(|_| script)
    }

    /// Whether its ranks may meet other jobs on their hosts, and are then left unbound.
    pub fn may_run_unbound(&self) -> bool {
        let has_ranks = self.subject.preview.processes() > 1 && self.subject.job.script.is_none();
        has_ranks && !self.scheduler.confines() && !self.request.terms.alone
    }

    /// As one word of the shell.
    fn word(&self, index: u32, template: &Template) -> String {
        let pieces = template.0.iter().map(|piece| match piece {
            Piece::Text(text) if text.is_empty() && template.0.len() > 1 => String::new(),
            Piece::Text(text) => quote(text).into(),
            Piece::Placeholder(name) => match self.subject.job.member_value(index, name) {
                Some(value) => quote(&value).into(),
                None if name == "$TMPDIR" => "\"${TMPDIR:-/tmp}\"".into(),
                None if let Some(variable) = name.strip_prefix('$') => {
                    format!("\"${{{variable}:?}}\"")
                }
                None => format!("\"{}\"", self.scheduler.placeholder(name)),
            },
        });
        pieces.collect()
    }

    /// Its text, if that is known before the job runs.
    fn known(&self, index: u32, template: &Template) -> Option<String> {
        let value = |name: &str| self.subject.job.member_value(index, name);
        template
            .placeholders()
            .all(|name| value(name).is_some())
            .then(|| template.fill(|name| value(name).unwrap_or_default()))
    }

    /// The variables that jobtile would set, unless the job has its own.
    fn own_variables(&self) -> Vec<(String, String)> {
        let (job, class) = (
            self.subject.job,
            self.subject.preview.runs[0].share.rules.classes[0],
        );
        let threads = self
            .table
            .is_none()
            .then(|| (THREAD_VARIABLES[0], class.threads.to_string()));
        let places = if class.unit == Unit::Hwthread {
            "threads"
        } else {
            "cores"
        };
        // The threads of ranks that are not bound would all be pinned from the host's first core.
        let has_own_cores = self.scheduler.confines()
            || self.request.terms.alone && self.scheduler.list_hosts().is_some();
        let pinning = (job.pin_threads && has_own_cores).then(|| {
            [
                ("OMP_PLACES", places.into()),
                ("OMP_PROC_BIND", "close".into()),
            ]
        });
        let all = threads.into_iter().chain(pinning.into_iter().flatten());
        all.filter(|(name, _)| job.environment.iter().all(|(own, _)| own != name))
            .map(|(name, value)| (name.into(), value))
            .collect()
    }

    /// The script of the member `index`.
    pub fn text(&self, index: u32) -> Result<String, Diagnostic> {
        let (job, word) = (self.subject.job, |template: &Template| {
            self.word(index, template)
        });
        // A log's folder must exist before the job starts, so only a plain name in the job's own folder can be a directive.
        let plain = |path: &Option<Template>| {
            let name = path
                .as_ref()
                .filter(|_| job.directory.is_none())
                .and_then(|path| self.known(index, path));
            name.filter(|name| {
                !name.starts_with('-')
                    && name
                        .chars()
                        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                    && !job.requeue
            })
        };
        let (stdout, stderr) = (plain(&job.stdout), plain(&job.stderr));
        let mut directives: Vec<String> = self
            .scheduler
            .preamble()
            .iter()
            .map(|directive| (*directive).into())
            .collect();
        let option = |directive: &str| directive.split([' ', '=']).next().map(String::from);
        let is_native = |ours: &&str| {
            self.request
                .directives
                .iter()
                .any(|(own, _)| option(own) == option(ours))
        };
        directives.extend(
            self.scheduler
                .environment_directive(false)
                .filter(|ours| !is_native(ours))
                .map(String::from),
        );
        directives.extend(
            self.scheduler
                .log_directives(stdout.as_deref(), stderr.as_deref()),
        );

        let mut lines: Vec<String> = ["set -e"]
            .iter()
            .chain(self.scheduler.first_lines())
            .map(|line| (*line).into())
            .collect();
        let made = job.directory.iter().filter(|_| job.makes_directory());
        lines.extend(made.map(|directory| format!("mkdir -p -- {}", word(directory))));
        lines.extend(
            job.directory
                .iter()
                .map(|directory| format!("cd -- {}", word(directory))),
        );
        let append = if job.requeue { ">>" } else { ">" };
        for (stream, path, is_directive) in [
            ("", &job.stdout, stdout.is_some()),
            ("2", &job.stderr, stderr.is_some()),
        ] {
            if let Some(path) = path.as_ref().filter(|_| !is_directive) {
                let is_joined = stream == "2" && job.stderr == job.stdout;
                let target = if is_joined {
                    ">&1".into()
                } else {
                    format!("{append}{}", word(path))
                };
                lines.extend([
                    format!("mkdir -p -- \"$(dirname -- {})\"", word(path)),
                    format!("exec {stream}{target}"),
                ]);
            }
        }
        lines.extend(job.stdin.iter().map(|path| format!("exec <{}", word(path))));
        lines.extend(
            (!job.setup.is_empty()).then(|| guarded(&job.setup.join("\n"), Text::Setup, "exit")),
        );
        // A sourced file may have turned it off.
        lines.extend((!job.setup.is_empty() && job.script.is_some()).then(|| "set -e".into()));
        let needs_shell = lines.len() > 1;

        let mut variables = self.own_variables();
        variables.extend(
            job.environment
                .iter()
                .map(|(name, value)| (name.clone(), word(value))),
        );
        lines.extend(
            variables
                .iter()
                .map(|(name, value)| format!("export {name}={value}")),
        );
        let bootstrap = intel_bootstrap(self.scheduler.name())
            .filter(|_| self.program.launcher == Launcher::Intel);
        lines.extend(bootstrap.map(|way| export_default(INTEL_BOOTSTRAP, way)));
        let programs: Vec<String> = job
            .commands
            .iter()
            .map(|words| {
                words
                    .iter()
                    .flatten()
                    .map(word)
                    .collect::<Vec<_>>()
                    .join(" ")
            })
            .collect();
        let exported: String = variables
            .iter()
            .map(|(name, _)| format!("-x {name} "))
            .collect();
        let launch = self.launch(index, &programs, &exported).map_err(cannot)?;
        if job.script.is_none()
            && self.table.is_none()
            && launch.iter().any(|line| line.contains("\"$work/"))
        {
            lines.extend([
                "work=$(mktemp -d)".into(),
                "trap 'rm -rf \"$work\"' EXIT".into(),
            ]);
        }
        let texts = job
            .commands
            .iter()
            .flatten()
            .flatten()
            .chain(job.environment.iter().map(|(_, value)| value));
        let paths = [&job.directory, &job.stdin, &job.stdout, &job.stderr]
            .into_iter()
            .flatten();
        let looks_like_code = |text: &Template| {
            text.fill(|name| job.member_value(index, name).unwrap_or_default())
                .contains(['$', '`', '\\', '~', '‘', '’', '“', '”'])
        };
        if texts.chain(paths).any(looks_like_code) {
            lines.insert(
                0,
                "# shellcheck disable=SC1003,SC1111,SC1112,SC2016,SC2088 # Quoted text is meant as it stands.".into(),
            );
        }
        let bare = (!needs_shell && job.script.is_none() && launch == programs)
            .then(|| self.bare(index))
            .flatten();
        lines.push(String::new());
        lines.extend(launch);
        Ok(self.scheduler.file(
            header(
                self.subject,
                self.scheduler.directive_prefix(),
                &self.request,
                &directives,
            ),
            lines,
            bare,
        ))
    }

    fn bare(&self, index: u32) -> Option<Bare> {
        let job = self.subject.job;
        let words = job.commands[0]
            .iter()
            .flatten()
            .map(|word| self.known(index, word))
            .collect::<Option<_>>()?;
        let given = job
            .environment
            .iter()
            .map(|(name, value)| Some((name.clone(), self.known(index, value)?)));
        Some(Bare {
            words,
            variables: self
                .own_variables()
                .into_iter()
                .map(Some)
                .chain(given)
                .collect::<Option<_>>()?,
        })
    }

    pub(crate) fn launch(
        &self,
        index: u32,
        programs: &[String],
        exported: &str,
    ) -> Result<Vec<String>, &'static str> {
        let (
            job,
            plan,
            Program {
                launcher,
                mpi,
                plugin,
            },
        ) = (self.subject.job, self.subject.preview, self.program);
        let (class, list_hosts) = (
            plan.runs[0].share.rules.classes[0],
            self.scheduler.list_hosts(),
        );
        let extra = job.launcher_args.iter().filter(|_| plan.processes() > 1);
        let extra: String = extra.map(|word| format!("{} ", quote(word))).collect();
        if let Some(script) = &job.script {
            return Ok(vec![guarded(script.trim_end(), Text::Script, "exit")]);
        }
        if let Some((table, list_hosts)) = self.table.as_ref().zip(list_hosts) {
            let sets_threads = job
                .environment
                .iter()
                .all(|(name, _)| name != THREAD_VARIABLES[0]);
            let own = self.scheduler.own_launcher();
            let is_beyond_srun =
                own == Some(Launcher::Srun) && matches!(plugin, Plugin::Missing(_));
            let launcher = own.filter(|_| !is_beyond_srun).unwrap_or(launcher);
            return table.lines(&Start {
                is_beyond_srun,
                launcher,
                mpi,
                plugin,
                list_hosts,
                programs,
                exported,
                extra: &extra,
                sets_threads,
            });
        }
        if !class.is_bound() {
            let list_hosts = list_hosts
                .or((plan.nodes() == 1).then_some("hostname"))
                .ok_or("a list of the job's hosts")?;
            return Ok(vec![
                format!("{list_hosts} >\"$work/hosts\""),
                format!("JOBTILE_HOSTFILE=\"$work/hosts\" {}", programs[0]),
            ]);
        }
        let is_even = plan
            .runs
            .iter()
            .all(|run| run.share.rules == plan.runs[0].share.rules)
            && self.request.nodes().is_none_or(|(nodes, _)| {
                nodes != plan.nodes()
                    || plan
                        .runs
                        .iter()
                        .all(|run| u64::from(run.share.processes()) >= plan.processes() / nodes)
            });
        if !is_even {
            return Err("unequal shares on unequal nodes");
        }
        let mut words = job.commands[0]
            .iter()
            .flatten()
            .filter_map(|word| self.known(index, word));
        let binds_itself = self.may_run_unbound() && list_hosts.is_some();
        let program = if binds_itself {
            format!("{} {}", uniform::BIND, programs[0])
        } else {
            programs[0].clone()
        };
        let mut lines = Vec::from_iter(binds_itself.then(|| uniform::binder(class.width)));
        lines.extend(self.scheduler.launch(&Ranks {
            request: &self.request,
            processes: plan.processes(),
            cores: class.width,
            gpus: class.gpus,
            is_cyclic: job.geometry.distribution == Distribution::Cyclic,
            launcher,
            mpi,
            plugin,
            is_bourne: true,
            version: self.subject.cluster.version_of(self.scheduler.name()),
            exported,
            command: &(extra + &program),
            confuses_mpirun:
                words.any(|word| [":", "--mca", "--map-by", "--bind-to"].contains(&word.as_str())),
        })?);
        Ok(lines)
    }
}
