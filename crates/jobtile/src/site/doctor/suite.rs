//! The conformance suite: ordinary jobs that show whether a site keeps the manual's promises.
//!
//! All the jobs are submitted first, so that they wait in the queue together. Each check then waits for its own.

use std::fs;
use std::path::Path;

use jobtile_core::job::Template;
use jobtile_core::value::Table;
use jobtile_core::words::count;
use jobtile_runtime::error::{Context, Error, ErrorKind, Result};
use jobtile_runtime::records::events::State;
use jobtile_schedulers::backends;

use super::jobs::{self, Jobs};
use super::probe::{in_one_line, two_ranks, unexpected};
use crate::api::cluster::Cluster;
use crate::api::job::{Job, JobOptions};
use crate::api::status::Status;

/// The variable that the submitter must have, and its value, which a careless scheduler would garble.
pub const SUBMITTED_VARIABLE: (&str, &str) = ("JOBTILE_DOCTOR_SUBMITTED", "a b,c='$d'");
const STATED_VARIABLE: (&str, &str) = ("JOBTILE_DOCTOR_STATED", "e \"f\"");
const INPUT: &str = "the input of rank 0";
/// The seconds for which ranks save their work. PBS and LSF would by default have killed them by then.
const SAVING_SECONDS: u32 = 12;

/// Why a check has failed.
pub struct Shortfall(pub String);

impl From<Error> for Shortfall {
    fn from(error: Error) -> Self {
        Self(in_one_line(&error))
    }
}

/// What a check has seen, or why it has failed.
pub type Verdict = std::result::Result<String, Shortfall>;
type Step<T> = std::result::Result<T, Shortfall>;

/// The site that is tried.
pub struct Suite<'a> {
    pub cluster: &'a Cluster,
    pub jobs: &'a Jobs<'a>,
    /// The directory of all the jobs, which every node sees.
    pub directory: &'a Path,
    pub has_mpi: bool,
}

/// The jobs that wait for others, which run until they are let go.
struct Chain {
    gate: String,
    after_success: String,
    after_member: String,
    after_failure: String,
    after_any: String,
    after_cancelled: String,
    held: Option<String>,
}

impl Suite<'_> {
    /// Runs every check, and returns its name with its verdict.
    pub fn run(&self) -> Result<Vec<(&'static str, Verdict)>> {
        for (name, text) in [("rank.sh", include_str!("rank.sh")), ("input", INPUT)] {
            let path = self.directory.join(name);
            fs::write(&path, text).context(|| format!("write {}", path.display()))?;
        }
        let chain = self.submit_chain();
        // The jobs of the chain hold cores until this file is there.
        fs::write(self.directory.join("open"), "").context(|| "write a file".into())?;
        let cancelled = self.submit_spread(self.saver(), true);
        let timed_out = self.submit_spread(self.saver().with("walltime", "30s"), true);
        let printers = self.submit_printers();
        let memory = self.submit_memory();
        let failures = self.submit_failures();
        let sweep = self.submit_sweep();
        let script = self.submit_script();

        let cancel = cancelled.and_then(|id| self.check_cancel(&id));
        let mut verdicts = Vec::new();
        match printers {
            Ok(ids) => {
                verdicts.push(("output", self.check_output(&ids)));
                verdicts.push(("environment", self.check_environment(&ids)));
            }
            Err(shortfall) => verdicts.push(("output", Err(shortfall))),
        }
        verdicts.push(("memory", self.check_memory(memory)));
        verdicts.push((
            "exit codes",
            failures.and_then(|ids| self.check_failures(&ids)),
        ));
        verdicts.push(("sweep", sweep.and_then(|id| self.check_sweep(&id))));
        match chain {
            Ok(chain) => {
                verdicts.push(("dependencies", self.check_dependencies(&chain)));
                verdicts.push(("hold", self.check_hold(&chain)));
            }
            Err(shortfall) => verdicts.push(("dependencies", Err(shortfall))),
        }
        verdicts.push(("cancel", cancel));
        verdicts.push((
            "time limit",
            timed_out.and_then(|id| self.check_saved(&id, State::Timeout)),
        ));
        if let Some(script) = script {
            verdicts.push(("batch script", script.and_then(|id| self.check_script(&id))));
        }
        Ok(verdicts)
    }

    fn has_scheduler(&self) -> bool {
        self.cluster.0.scheduler.and_then(backends::named).is_some()
    }

    /// A job whose ranks run `rank.sh` with these arguments.
    fn table(&self, arguments: &[&str]) -> Table {
        Table::default()
            .with("name", format!("jobtile-{}", arguments[0]))
            .with("walltime", "5m")
            .with(
                "directory",
                Template::escape(&self.directory.to_string_lossy()),
            )
            .with("command", [&["sh", "rank.sh"], arguments].concat())
    }

    fn saver(&self) -> Table {
        self.table(&["save", &SAVING_SECONDS.to_string()])
    }

    fn submit(&self, table: Table) -> Step<String> {
        Ok(self.jobs.submit(&jobs::read(table, self.cluster)?)?)
    }

    /// Submits two ranks, on two hosts if the site has them: through the MPI's launcher, or as plain copies.
    fn submit_spread(&self, mut table: Table, through_mpi: bool) -> Step<String> {
        if !(through_mpi && self.has_mpi) {
            table.set("launcher", "direct");
        }
        let job = self.jobs.largest(&table, &two_ranks(), self.cluster)?;
        Ok(self.jobs.submit(&job)?)
    }

    /// Keeps a job for the user to look at, and says what is wrong with it.
    fn shortfall(&self, id: &str, what: String) -> Shortfall {
        self.jobs.keep(id);
        Shortfall(format!("{what}; see `jobtile logs {id}`"))
    }

    /// Waits for a job, which must end in this state.
    fn expect(&self, id: &str, state: State) -> Step<Status> {
        let status = self.jobs.wait_until(id, |_| false)?;
        if status.state != state {
            self.jobs.keep(id);
            return Err(Shortfall(format!(
                "expected {state}, but {}",
                unexpected(&status)
            )));
        }
        Ok(status)
    }

    /// Fails unless `text` has the line that `line_of` gives for each of the job's ranks. Returns their number.
    fn expect_lines(&self, id: &str, text: &str, line_of: impl Fn(u64) -> String) -> Step<u64> {
        let ranks = self.jobs.store.plan(id)?.model.processes();
        for rank in 0..ranks {
            let wanted = line_of(rank);
            if !text.lines().any(|line| line.contains(&wanted)) {
                return Err(self.shortfall(id, format!("rank {rank} did not print `{wanted}`")));
            }
        }
        Ok(ranks)
    }

    fn submit_printers(&self) -> Step<Vec<String>> {
        let (name, value) = STATED_VARIABLE;
        let table = self
            .table(&["print"])
            .with("stdin", "input")
            .with("environment", Table::default().with(name, value));
        let mut ids = vec![self.submit_spread(table.clone(), false)?];
        if self.has_mpi {
            ids.push(self.submit_spread(table, true)?);
        }
        Ok(ids)
    }

    fn check_output(&self, ids: &[String]) -> Verdict {
        for id in ids {
            self.expect(id, State::Succeeded)?;
            let output = self.jobs.output(id)?;
            self.expect_lines(id, &output.stdout, |rank| format!("out {rank} "))?;
            self.expect_lines(id, &output.stderr, |rank| format!("err {rank}"))?;
            if !output.stdout.contains(INPUT) {
                return Err(self.shortfall(id, "rank 0 did not get its input".into()));
            }
        }
        Ok("each rank's output and errors are in the logs, and rank 0 got its input".into())
    }

    fn check_environment(&self, ids: &[String]) -> Verdict {
        let values = format!("[{}] [{}]", SUBMITTED_VARIABLE.1, STATED_VARIABLE.1);
        for id in ids {
            self.expect(id, State::Succeeded)?;
            let stdout = self.jobs.output(id)?.stdout;
            self.expect_lines(id, &stdout, |rank| format!("out {rank} {values}"))?;
        }
        Ok("each rank had your variables and the job's".into())
    }

    /// Returns the job's id, or jobtile's reason for refusing it.
    fn submit_memory(&self) -> Step<std::result::Result<String, Error>> {
        let table = self.table(&["memory"]).with("memory_per_process", "512MiB");
        let sizes = [
            Table::default().with("threads_per_process", 2u32),
            Table::default(),
        ];
        let job = self.jobs.largest(&table, &sizes, self.cluster)?;
        match self.jobs.store.dry_run(&job, &|_| {}) {
            Err(refusal) if refusal.kind() == ErrorKind::Refused => Ok(Err(refusal)),
            _ => Ok(Ok(self.jobs.submit(&job)?)),
        }
    }

    fn check_memory(&self, submitted: Step<std::result::Result<String, Error>>) -> Verdict {
        match submitted? {
            Ok(id) => {
                self.expect(&id, State::Succeeded)?;
                Ok("a rank that asked for 512 MiB could use 384 MiB".into())
            }
            Err(refusal) => Ok(format!("not tried: {}", refusal.summary())),
        }
    }

    fn submit_failures(&self) -> Step<[String; 2]> {
        let core_files = Table::default().with("core_dump", "0B");
        let killed = self.table(&["fail", "signal"]).with("limits", core_files);
        Ok([
            self.submit_spread(self.table(&["fail", "code"]), true)?,
            self.submit_spread(killed, false)?,
        ])
    }

    fn check_failures(&self, [exited, killed]: &[String; 2]) -> Verdict {
        if self.expect(exited, State::Failed)?.exit_code != Some(3) {
            return Err(self.shortfall(exited, "a rank's code 3 was not the job's".into()));
        }
        if self.expect(killed, State::Failed)?.signal != Some(libc::SIGABRT) {
            return Err(self.shortfall(killed, "a rank's SIGABRT was not the job's".into()));
        }
        Ok("one rank's code or signal ended the job, and became its own".into())
    }

    fn submit_sweep(&self) -> Step<String> {
        let sweep = Table::default()
            .with("number", vec!["1", "2", "3"])
            .with("max_running", 2u32);
        self.submit(self.table(&["member", "{{number}}"]).with("sweep", sweep))
    }

    fn check_sweep(&self, id: &str) -> Verdict {
        let members = self.expect(id, State::Failed)?.members;
        let states: Vec<State> = members.iter().map(|member| member.state).collect();
        if states != [State::Succeeded, State::Failed, State::Succeeded] {
            let what = format!("only member 2 should have failed, but the members are {states:?}");
            return Err(self.shortfall(id, what));
        }
        let again = self.jobs.note(self.jobs.store.resubmit(id, &|_| {})?);
        self.expect(&again, State::Failed)?;
        for (id, wanted) in [(id, "123"), (&again, "2")] {
            let stdout = self.jobs.output(id)?.stdout;
            let numbers = stdout
                .lines()
                .filter_map(|line| line.strip_prefix("member "));
            if numbers.collect::<String>() != wanted {
                return Err(self.shortfall(id, "not every member ran once".into()));
            }
        }
        Ok("3 members ran once each, and the one that failed was sent again".into())
    }

    /// Submits a job that comes after `id`, and fails unless the gate named `gate` has ended.
    fn submit_follower(&self, key: &str, id: &str, gate: &str) -> Step<String> {
        self.submit(self.table(&["follow", gate]).with(key, vec![id]))
    }

    fn submit_chain(&self) -> Step<Chain> {
        let gate = self.submit(self.table(&["gate", "job", "0"]))?;
        let codes = Table::default().with("code", vec!["0", "1"]);
        let sweep = self.submit(
            self.table(&["gate", "{{code}}", "{{code}}"])
                .with("sweep", codes),
        )?;
        let cancelled = self.submit_follower("after", &gate, "job")?;
        let mut chain = Chain {
            after_success: self.submit_follower("after", &gate, "job")?,
            after_member: self.submit_follower("after", &format!("{sweep}.1"), "0")?,
            after_failure: self.submit_follower("after", &format!("{sweep}.2"), "1")?,
            after_any: self.submit_follower("after_any", &sweep, "1")?,
            after_cancelled: self.submit(
                self.table(&["member", "1"])
                    .with("after_any", vec![cancelled.as_str()]),
            )?,
            held: None,
            gate,
        };
        self.jobs.store.cancel(&cancelled, &|_| {})?;
        if self.has_scheduler() {
            let held = self.submit_follower("after", &chain.gate, "job")?;
            self.jobs.store.hold(&held, &|_| {})?;
            chain.held = Some(held);
        }
        Ok(chain)
    }

    fn check_dependencies(&self, chain: &Chain) -> Verdict {
        for id in [
            &chain.after_success,
            &chain.after_member,
            &chain.after_any,
            &chain.after_cancelled,
        ] {
            self.expect(id, State::Succeeded)?;
        }
        self.expect(&chain.after_failure, State::Cancelled)?;
        let late = self.submit_follower("after", &chain.gate, "job")?;
        self.expect(&late, State::Succeeded)?;
        Ok("`after` and `after_any` held for a job, a sweep, a member, a failure and a cancelled job".into())
    }

    fn check_hold(&self, chain: &Chain) -> Verdict {
        let Some(id) = &chain.held else {
            return Ok("not tried: without a scheduler there is no queue".into());
        };
        // That job waited for the same, so this one would have started too.
        self.expect(&chain.after_success, State::Succeeded)?;
        let status = self.jobs.wait_until(id, |_| true)?;
        if !matches!(status.state, State::Held | State::Queued) {
            return Err(self.shortfall(id, format!("a job that was held is {}", status.state)));
        }
        self.jobs.store.release(id, &|_| {})?;
        self.expect(id, State::Succeeded)?;
        Ok("a held job started only once it was released".into())
    }

    fn are_ranks_ready(&self, id: &str) -> bool {
        let Ok(plan) = self.jobs.store.plan(id) else {
            return false;
        };
        let output = self.jobs.output(id);
        output.is_ok_and(|output| {
            output.stdout.matches("ready ").count() as u64 == plan.model.processes()
        })
    }

    fn check_cancel(&self, id: &str) -> Verdict {
        let status = self.jobs.wait_until(id, |_| self.are_ranks_ready(id))?;
        if !self.are_ranks_ready(id) || status.state.has_ended() {
            self.jobs.keep(id);
            return Err(Shortfall(unexpected(&status)));
        }
        self.jobs.store.cancel(id, &|_| {})?;
        self.check_saved(id, State::Cancelled)
    }

    /// Checks that a job has ended in this state, after each of its ranks had one TERM and time to save its work.
    fn check_saved(&self, id: &str, state: State) -> Verdict {
        self.expect(id, state)?;
        let stdout = self.jobs.output(id)?.stdout;
        let ranks = self.expect_lines(id, &stdout, |rank| format!("saved {rank} after 1 TERM"))?;
        Ok(format!(
            "{} got one TERM each, and had {SAVING_SECONDS} s to save",
            count(ranks, "rank")
        ))
    }

    /// Submits a script that runs without jobtile, as a user's own is sent. There is none without a scheduler.
    fn submit_script(&self) -> Option<Step<String>> {
        if !self.has_scheduler() {
            return None;
        }
        let submit = || {
            let job = jobs::read(self.table(&["member", "2"]), self.cluster)?;
            let text = job.script(None, &|_| {})?;
            let script = Job::parse(
                "job.sh",
                text.as_bytes(),
                self.cluster,
                &JobOptions::default(),
                &|_| {},
            )?;
            Ok(self.jobs.submit_from(&script, self.directory)?)
        };
        Some(submit())
    }

    fn check_script(&self, id: &str) -> Verdict {
        if self.expect(id, State::Failed)?.exit_code != Some(1) {
            return Err(self.shortfall(id, "the script's code 1 was not the job's".into()));
        }
        if !self.jobs.output(id)?.stdout.contains("member 2") {
            return Err(self.shortfall(id, "the script's output was not found".into()));
        }
        Ok("one that was sent unchanged has its exit code and its output".into())
    }
}
