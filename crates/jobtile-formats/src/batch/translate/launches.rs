//! Launch lines for the new scheduler.

use jobtile_core::job::{Distribution, Launcher};
use jobtile_core::words::count;

use super::Translator;
use crate::batch::Starter;
use crate::batch::header::{Per, value};
use crate::batch::launch::{Block, Launch};
use crate::batch::rewrite::sets_variable;
use crate::batch::shell::{Language, THREADS};
use crate::launcher::Mpi;
use crate::scheduler::Chooser;
use crate::script::{Program, Ranks, Script};

const MARK: char = '\u{1}';

/// Stands for a block's program while the lines around it are edited.
fn marker(block: usize) -> String {
    format!("{MARK}{block}{MARK}")
}

impl<'a> Translator<'a> {
    /// The launches that are written anew, with their lines. The others are noted.
    pub(super) fn new_launches(&mut self) -> Vec<(&'a Launch, Vec<String>)> {
        let (batch, mut replaced) = (self.batch, Vec::new());
        let all = batch.launches.iter().filter(|launch| {
            launch.starter != Starter::Nothing
                && !(launch.starter == Starter::Slots && batch.header.slots() == 1)
        });
        for launch in all.filter(|launch| launch.command.name() != "jobtile") {
            match self.new_lines(launch) {
                Ok(lines) => replaced.push((launch, lines)),
                Err(cause) => self.rewrite.note(
                    &launch.span,
                    format!("this launch stays as it is, since {cause}"),
                    "make it fit the new request",
                ),
            }
        }
        self.rewrite.notes.extend(batch.body.unread.iter().map(|span| {
            let warning = jobtile_core::diagnostic::Diagnostic::warning(
                "the script could not be followed everywhere, so launches and variables may be missed",
            );
            warning.at([crate::batch::first_line(span)]).hint("read it from here on")
        }));
        replaced
    }

    fn program(&mut self, launch: &Launch) -> Program {
        let named = Some(launch.starter)
            .filter(|_| !launch.is_assumed)
            .and_then(Starter::launcher)
            .filter(|own| *own != Launcher::Pals);
        let launcher = self
            .asked
            .cluster
            .launcher
            .or(named)
            .or(launch.mpi.or(self.mpi).and_then(Starter::launcher))
            .filter(|own| Mpi::of_launcher(*own).is_some());
        let is_alone = self
            .batch
            .ranks_of(launch)
            .is_some_and(|ranks| ranks == [1]);
        if launch.starter == Starter::Slots {
            let is_own = self.target.own_launcher().is_some() || self.target.list_hosts().is_none();
            return Program::new(
                if is_own {
                    Launcher::Direct
                } else {
                    launcher.unwrap_or(Launcher::Mpi)
                },
                None,
            );
        }
        let is_told = self.target.own_launcher().is_some()
            && launch
                .others
                .iter()
                .any(|span| span.text().starts_with("--mpi"));
        if launcher.is_none()
            && !is_told
            && !is_alone
            && !launch.is_chore()
            && self.target.own_launcher() != Some(Launcher::Flux)
        {
            let outcome = if self.target.own_launcher().is_some() {
                "srun may need --mpi"
            } else {
                "the launch is written for Open MPI"
            };
            self.rewrite.note(
                &launch.span,
                format!("nothing says which MPI the program uses, so {outcome}"),
                "the cluster file's `launcher` settles it",
            );
        }
        Program::new(
            launcher.unwrap_or(Launcher::Mpi),
            launcher.and_then(Mpi::of_launcher),
        )
    }

    /// Open MPI's options for the variables that the script exports, which it carries to other hosts only if told.
    fn exported(&self, launch: &Launch) -> String {
        let earlier = self
            .exports
            .iter()
            .filter(|(_, statement)| **statement < launch.command.statement)
            .map(|(name, _)| *name);
        let own = earlier.chain(
            launch
                .command
                .assignments
                .iter()
                .map(|(name, _)| name.as_str()),
        );
        let given = self
            .batch
            .header
            .environment
            .iter()
            .map(|(name, _)| name.as_str())
            .chain(launch.exports.iter().map(|(name, _)| name.as_str()));
        let mut names: Vec<&str> = own
            .chain(given)
            .chain(
                (launch.blocks[0].threads.is_some() || self.unstated_threads().is_some())
                    .then_some(THREADS),
            )
            .filter(|name| jobtile_core::fields::is_variable(name))
            .collect();
        names.sort_unstable();
        names.dedup();
        names.iter().map(|name| format!("-x {name} ")).collect()
    }

    /// One line for Open MPI, where its own mapping gives the same.
    fn plain_mpirun(&self, ranks: &Ranks<'_>) -> Option<Vec<String>> {
        let is_open_mpi = matches!(ranks.launcher, Launcher::Mpi | Launcher::Openmpi)
            && self.target.own_launcher().is_none()
            && self.target.list_hosts().is_some();
        let map = match ranks.on_every_host() {
            _ if !is_open_mpi || ranks.processes == 1 || ranks.is_cyclic => return None,
            Some(each) => format!("ppr:{each}:node:PE={}", ranks.cores),
            None if ranks.cores * ranks.request.slots_a_core == 1
                && ranks.request.nodes().is_none() =>
            {
                "core".into()
            }
            None => return None,
        };
        // Open MPI binds from a host's first core, where other jobs may be.
        let placing = match map.split_once(":PE=") {
            _ if ranks.request.terms.alone => format!("--map-by {map} --bind-to core"),
            Some((map, _)) => format!("--map-by {map} --bind-to none"),
            None => "--bind-to none".into(),
        };
        Some(vec![format!(
            "mpirun -np {} {placing} {}{}",
            ranks.processes, ranks.exported, ranks.command
        )])
    }

    fn lines(
        &self,
        launch: &Launch,
        program: Program,
        options: &str,
    ) -> Result<Vec<String>, String> {
        let (batch, asked, exported) = (self.batch, &self.asked, self.exported(launch));
        let layout = batch.layout();
        let is_whole = batch.is_whole_job(launch, &layout);
        if layout.len() > 1 && is_whole {
            let programs: Vec<String> = (0..layout.len())
                .map(|group| marker(if launch.blocks.len() == 1 { 0 } else { group }))
                .collect();
            let script = Script::new(
                Chooser {
                    subject: asked.subject(),
                    scheduler: self.target,
                    live: None,
                },
                self.target,
                &asked.ways,
                program,
            )
            .map_err(|error| error.message)?;
            return script
                .launch(1, &programs, &exported)
                .map_err(|what| format!("{what} cannot be written"));
        }
        let [block]: &[Block; 1] = launch.blocks[..]
            .try_into()
            .map_err(|_| "its programs do not match the request")?;
        let processes = if is_whole {
            asked.plan.processes()
        } else {
            batch.ranks_of(launch).map_or(1, |ranks| ranks[0])
        };
        let own = block
            .cpus
            .known()
            .or(block.threads())
            .unwrap_or(layout[0].cores)
            .min(asked.plan.cores() / processes)
            .max(1);
        let has_own_gpus = self.target.confines()
            && matches!(value(&layout[0].part.gpus), Some((_, Per::Piece)))
            && asked.request.nodes().is_none();
        let ranks = Ranks {
            request: &asked.request,
            processes,
            cores: if is_whole { layout[0].cores } else { own } as u32,
            gpus: if has_own_gpus {
                asked.request.need.gpus
            } else {
                0
            },
            is_cyclic: launch.is_cyclic && asked.plan.nodes() > 1 && processes > asked.plan.nodes()
                || asked.job.geometry.distribution == Distribution::Cyclic,
            launcher: program.launcher,
            mpi: program.mpi,
            plugin: program.plugin,
            is_bourne: batch.body.language == Language::Bourne,
            version: asked.cluster.version_of(self.target.name()),
            exported: &exported,
            command: &format!("{options}{}", marker(0)),
            confuses_mpirun: false,
        };
        let written = |ranks: &Ranks<'_>| {
            self.plain_mpirun(ranks)
                .map_or_else(|| self.target.launch(ranks), Ok)
        };
        written(&ranks).map_err(|what| format!("{what} cannot be written"))
    }

    /// They hold markers for the programs, whose variables are yet to be renamed.
    fn new_lines(&mut self, launch: &Launch) -> Result<Vec<String>, String> {
        if !self.batch.is_replaceable(launch) {
            return Err("its ranks are known only when the script runs".into());
        }
        let program = self.program(launch);
        let is_same = self
            .target
            .own_launcher()
            .or(Some(program.launcher).map(|own| {
                if own == Launcher::Mpi {
                    Launcher::Openmpi
                } else {
                    own
                }
            }))
            == launch
                .starter
                .launcher()
                .or(Some(Launcher::Srun).filter(|_| launch.starter == Starter::Srun));
        let is_kept = is_same
            && launch.blocks.len() == 1
            && self
                .batch
                .ranks_of(launch)
                .is_some_and(|ranks| ranks != [1]);
        let options: String = launch
            .lost_options()
            .chain(
                launch
                    .others
                    .iter()
                    .filter(|span| program.mpi.is_none() && span.text().starts_with("--mpi")),
            )
            .filter(|_| is_kept)
            .map(|span| span.text().to_owned() + " ")
            .collect();
        let mut lines = self.lines(launch, program, &options)?;
        self.note_crowding(launch);
        if lines.iter().any(|line| line.contains("\"$work/"))
            && !lines.iter().any(|line| line.starts_with("work="))
        {
            lines.insert(0, "work=$(mktemp -d)".into());
        }
        for line in &mut lines {
            *line = line.replace("$work", "$job_work").replacen(
                "work=$(mktemp",
                "job_work=$(mktemp",
                1,
            );
        }
        if self.batch.body.language != Language::Bourne {
            self.move_bash_out(&mut lines)?;
        }
        if launch.opaque.is_some() || !is_kept {
            self.rewrite.lost_options(launch);
        }
        Ok(lines)
    }

    /// The old site may have given more than was asked for, or left the ranks unbound.
    fn note_crowding(&mut self, launch: &Launch) {
        let ranks = self.batch.ranks_of(launch).unwrap_or_default();
        let (wanted, cores) = (launch.all_threads(&ranks), self.asked.plan.cores());
        if wanted > cores && !self.batch.fills_its_nodes(launch) {
            let message = format!(
                "this starts {wanted} threads in all, and the request is for {}",
                count(cores, "core")
            );
            self.rewrite
                .note(&launch.span, message, "start fewer, or ask for more");
        }
    }

    /// What prepares a launch can run before a body in csh, unless it takes the program from there.
    fn move_bash_out(&mut self, lines: &mut Vec<String>) -> Result<(), String> {
        let Some((last, before)) = lines.split_last() else {
            return Ok(());
        };
        if sets_variable(last)
            || last.contains("$(")
            || before.iter().any(|line| line.contains(MARK))
        {
            return Err("it would need lines of bash".into());
        }
        if before.iter().any(|line| !line.starts_with('#')) {
            // Each launch has files of its own.
            let folder = format!("job_work{}", self.prelude.len());
            lines
                .iter_mut()
                .for_each(|line| *line = line.replace("job_work", &folder));
            self.prelude.extend(lines.drain(..lines.len() - 1));
        }
        Ok(())
    }

    pub(super) fn relaunch(&mut self, launch: &Launch, lines: Vec<String>) {
        let mut all = self.rewrite.exports(launch);
        for line in lines {
            all.push(
                (launch.blocks.iter().enumerate()).fold(line, |line, (position, block)| {
                    line.replace(&marker(position), &self.rewrite.program(launch, block))
                }),
            );
        }
        self.rewrite.relaunch(launch, all);
    }
}
