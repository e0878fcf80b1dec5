//! The definition of the command line.
//!
//! clap turns doc comments into help text, so other comments in this module are plain ones.

pub mod skew;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use jobtile::tune::Goal;
use jobtile::{ClusterFormat, JobFormat, PlanFormat};

use self::skew::Skew;

/// Describe an MPI or threaded job once, see where every rank will land, and run it with exactly that binding.
#[derive(Parser)]
#[command(name = "jobtile", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// When to use colour; NO_COLOR turns `auto` off
    #[arg(
        long,
        visible_alias = "colour",
        value_name = "WHEN",
        global = true,
        default_value = "auto",
        help_heading = "Output"
    )]
    pub color: clap::ColorChoice,
    /// Print long text as it is, not through $JOBTILE_PAGER, $PAGER or less
    #[arg(long, global = true, help_heading = "Output")]
    pub no_pager: bool,
    /// Show each outside command, such as sbatch or mpirun, with its reply and its time
    #[arg(short, long, global = true, help_heading = "Output")]
    pub verbose: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Write a commented job file to start from
    Init(InitArgs),
    /// Try this site with a tiny job, and say what its cluster file needs
    Doctor(DoctorArgs),
    /// Show where each rank lands, or why the job cannot be placed
    Plan(PlanArgs),
    /// Lint batch scripts, or list each requirement of a job as enforced, approximated, refused or unknown
    Check(CheckArgs),
    /// Run a job now, bound: on this machine, or on the allocated hosts inside a batch job
    Run(RunArgs),
    /// Send a job to the scheduler, and print its id
    Submit(SubmitArgs),
    /// Open a shell in the job's allocation, in which `run` inherits its geometry
    Shell(ShellArgs),
    /// Try ranks against threads, nodes or splits between components as short jobs, and say which is best
    Tune(TuneArgs),
    /// Show the state of submitted jobs
    Status(StatusArgs),
    /// Show what a job has used and wasted, or why it waits, and what to ask for next time
    Report(ReportArgs),
    /// Wait for jobs to end, and exit with the first code that is not 0
    Wait {
        #[arg(required = true)]
        ids: Vec<String>,
        #[arg(long, value_enum, default_value = "text")]
        format: ReportFormat,
    },
    /// Print a job's output
    Logs {
        id: String,
        /// Go on until the job ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Submit a job that did not succeed again; of a sweep, only those members
    Resubmit {
        id: String,
        /// Change one key, with the value as in TOML; KEY= removes it
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<String>,
    },
    /// Remove jobs that have ended, with the logs that they keep in the store
    Clean {
        #[arg(required_unless_present = "older_than")]
        ids: Vec<String>,
        /// Only those submitted longer ago than this, as in 30d
        #[arg(long, value_name = "TIME")]
        older_than: Option<String>,
    },
    /// End jobs, or take them out of the queue
    Cancel(Ids),
    /// Keep queued jobs from starting
    Hold(Ids),
    /// Let held jobs start
    Release(Ids),
    /// Print a batch script that needs no jobtile where it runs, or translate one for another scheduler
    Script(ScriptArgs),
    /// Print the same job in another format, and name whatever that cannot hold
    Convert(ConvertArgs),
    /// Find how far ranks can drift, who keeps the others waiting, and how to split the cores
    #[command(subcommand)]
    Skew(Skew),
    /// Show the scheduler's nodes, this machine, or a cluster file
    Cluster(ClusterArgs),
    /// Print the JSON Schema of a job file or a cluster file, for editors
    Schema {
        #[arg(value_enum)]
        of: SchemaOf,
    },
    /// Print the completions for a shell
    Completions {
        #[arg(value_enum)]
        shell: clap_complete::Shell,
    },
    /// Print the man page
    Man {
        /// Write a page for each command into this folder
        #[arg(long, value_name = "FOLDER")]
        out_dir: Option<PathBuf>,
    },
}

#[derive(Args)]
pub struct StatusArgs {
    /// The jobs; the active and the recent ones if none is named
    pub ids: Vec<String>,
    /// List the older jobs too, as JSON always does
    #[arg(short, long)]
    pub all: bool,
    /// Only the jobs and members in these states
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', value_parser = STATES)]
    pub state: Vec<String>,
    /// Only the jobs whose name holds this text
    #[arg(long, value_name = "TEXT")]
    pub name: Option<String>,
    #[arg(long, value_enum, default_value = "text")]
    pub format: ReportFormat,
}

const STATES: [&str; 9] = [
    "submitting",
    "queued",
    "held",
    "running",
    "succeeded",
    "failed",
    "timeout",
    "cancelled",
    "lost",
];

#[derive(Args)]
pub struct ReportArgs {
    /// jobtile's id, or the scheduler's id of any job
    pub id: String,
    /// Draw it again every few seconds, until the job ends
    #[arg(long, conflicts_with = "format")]
    pub watch: bool,
    #[arg(long, value_enum, default_value = "text")]
    pub format: jobtile::ReportFormat,
    #[command(flatten)]
    pub site: Site,
}

#[derive(Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    pub site: Site,
    /// Run the whole conformance suite: output, environment, memory, sweeps, dependencies, signals and more
    #[arg(long)]
    pub full: bool,
    /// Save every command and reply in this new file, with your names and secrets masked
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<PathBuf>,
    /// How long the jobs may queue
    #[arg(long, value_name = "TIME", default_value = "5m")]
    pub wait: String,
    #[arg(long, value_enum, default_value = "text")]
    pub format: ReportFormat,
}

#[derive(Args)]
pub struct PlanArgs {
    /// The job file (TOML, JSON, JSDL, SAGA or PSI/J) or batch script, or - for standard input
    #[arg(required_unless_present_any = ["stored", "Inline"])]
    pub job: Option<PathBuf>,
    #[command(flatten)]
    pub inline: Inline,
    /// Show the plan that a submitted job really ran with
    #[arg(long = "job", value_name = "ID", conflicts_with_all = ["job", "Inline", "allocation", "cluster", "set", "cpu_means"])]
    pub stored: Option<String>,
    /// Plan on an allocation, as in n8a:8,n16b:16
    #[arg(long, value_name = "HOST:CORES,...")]
    pub allocation: Option<String>,
    #[arg(long, value_enum, default_value = "text")]
    pub format: PlanFormat,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct CheckArgs {
    /// Job files or batch scripts, or - for standard input
    #[arg(required_unless_present = "Inline", value_name = "JOB")]
    pub jobs: Vec<PathBuf>,
    #[command(flatten)]
    pub inline: Inline,
    /// The scheduler to check for, if not the cluster's own
    #[arg(long = "for", value_name = "SCHEDULER")]
    pub scheduler: Option<String>,
    #[arg(long, value_enum, default_value = "text")]
    pub format: CheckOutput,
    /// Apply the cures that are certain to each batch script, and report what is left
    #[arg(long)]
    pub fix: bool,
    /// Print those cures as a diff in place of the findings, and change nothing
    #[arg(long, conflicts_with_all = ["fix", "format"])]
    pub diff: bool,
    /// Pass over the files that are no batch scripts
    #[arg(long)]
    pub scripts_only: bool,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct RunArgs {
    /// The job file, or - for standard input
    pub job: Option<PathBuf>,
    #[command(flatten)]
    pub inline: Inline,
    /// Record the MPI calls into this folder, for `jobtile skew report`
    #[arg(long, value_name = "FOLDER")]
    pub record: Option<String>,
    #[command(flatten)]
    pub reading: Reading,
}

// What describes a job in place of a file, or changes that of one.
#[derive(Args)]
pub struct Inline {
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N")]
    pub processes: Option<String>,
    /// The threads, and so the cores, of each rank
    #[arg(short = 't', long, value_name = "THREADS")]
    pub threads: Option<String>,
    /// The program and its arguments, in place of the job's
    #[arg(last = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
#[command(mut_arg("command", |arg| arg.help("A program to start once in the allocation, in place of your shell")))]
pub struct ShellArgs {
    /// The job file or batch script
    pub job: Option<PathBuf>,
    #[command(flatten)]
    pub inline: Inline,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct TuneArgs {
    /// The job file or batch script, or - for standard input
    #[arg(required_unless_present = "command")]
    pub job: Option<PathBuf>,
    /// The number of ranks to begin with
    #[arg(short = 'n', long, value_name = "N")]
    pub processes: Option<String>,
    /// The threads of a rank to try; by default, each number that divides the job's cores and fits a node
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub threads: Vec<u32>,
    /// The numbers of cores to try, in place of the job's own
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub cores: Vec<u32>,
    /// The numbers of nodes to try, each with as many cores as the job has on one now
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    pub nodes: Vec<u32>,
    /// Stop each run after this time, and compare the pace of their steps
    #[arg(long = "for", value_name = "TIME")]
    pub duration: Option<String>,
    /// What the best layout is best at
    #[arg(long, value_enum, default_value = "time")]
    pub goal: Goal,
    /// Put the best layout into the job file, which keeps its comments
    #[arg(long, requires = "job")]
    pub write: bool,
    /// Measure everything anew, and take up no earlier run
    #[arg(long)]
    pub fresh: bool,
    /// Let the trials use this file or folder itself, and no copy, as for a large input
    #[arg(long, value_name = "PATH")]
    pub in_place: Vec<PathBuf>,
    /// Show the layouts and what they may cost, and submit nothing
    #[arg(long, conflicts_with_all = ["write", "fresh", "format"])]
    pub dry_run: bool,
    #[arg(long, value_enum, default_value = "text")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub reading: Reading,
    /// The program and its arguments, in place of the job's
    #[arg(last = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct SubmitArgs {
    /// The job file or script, or - for standard input
    #[arg(required_unless_present = "command")]
    pub job: Option<PathBuf>,
    #[command(flatten)]
    pub inline: Inline,
    /// Wait for the job, and exit with its code
    #[arg(long)]
    pub wait: bool,
    /// Print the script that would be sent, and send nothing
    #[arg(long, conflicts_with = "wait")]
    pub dry_run: bool,
    /// Record the MPI calls into this folder, for `jobtile skew report`
    #[arg(long, value_name = "FOLDER")]
    pub record: Option<String>,
    #[arg(long, value_enum, default_value = "text", conflicts_with = "dry_run")]
    pub format: ReportFormat,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct ScriptArgs {
    /// The job file, or - for standard input
    #[arg(required_unless_present = "command")]
    pub job: Option<PathBuf>,
    #[command(flatten)]
    pub inline: Inline,
    /// The scheduler to write for, if not the cluster's own: slurm, sge, pbs, torque, lsf, flux or htcondor
    #[arg(long = "for", value_name = "SCHEDULER")]
    pub scheduler: Option<String>,
    /// Write a file for each job of a sweep into this folder
    #[arg(long, value_name = "FOLDER")]
    pub out_dir: Option<PathBuf>,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct ConvertArgs {
    /// The job file, or - for standard input
    pub job: PathBuf,
    #[arg(long, value_enum, value_name = "FORMAT")]
    pub to: JobFormat,
    #[command(flatten)]
    pub reading: Reading,
}

#[derive(Args)]
pub struct ClusterArgs {
    #[command(flatten)]
    pub site: Site,
    /// Run a short job on each kind of node to learn its true topology
    #[arg(long)]
    pub capture: bool,
    /// List the clusters that the configuration names
    #[arg(long, conflicts_with_all = ["cluster", "capture", "format"])]
    pub list: bool,
    #[arg(long, value_enum, default_value = "text")]
    pub format: ClusterFormat,
}

#[derive(Args)]
pub struct InitArgs {
    /// The file to make, or - for standard output
    #[arg(default_value = "job.toml")]
    pub file: PathBuf,
    /// The number of ranks
    #[arg(short = 'n', long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    pub processes: u32,
    /// The threads, and so the cores, of each rank
    #[arg(short = 't', long, value_name = "THREADS", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    pub threads: u32,
    /// The program and its arguments
    #[arg(last = true, value_name = "PROGRAM")]
    pub command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SchemaOf {
    Job,
    Cluster,
}

#[derive(Args)]
pub struct Ids {
    #[arg(required = true)]
    pub ids: Vec<String>,
}

#[derive(Args)]
pub struct Site {
    /// A cluster file, a configured cluster's name, a scheduler's name, or `local` for this machine
    #[arg(long, value_name = "FILE")]
    pub cluster: Option<PathBuf>,
}

// How a job file is read.
#[derive(Args)]
pub struct Reading {
    #[command(flatten)]
    pub site: Site,
    /// Override one key, with the value as in TOML; KEY= removes it
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Go on without a requirement that is refused, named by its key or its element
    #[arg(long, value_name = "KEY")]
    pub waive: Vec<String>,
    /// Silence these lint rules in a batch script
    #[arg(long, value_name = "RULE,...", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// What "CPU" means in JSDL and SAGA
    #[arg(long, value_name = "UNIT", value_parser = ["socket", "core", "hwthread"])]
    pub cpu_means: Option<String>,
    /// Refuse a JSDL document that strays from the standard
    #[arg(long)]
    pub strict: bool,
    /// Take only this one of a JSDL file's separate jobs, counted from 1
    #[arg(long, value_name = "NUMBER")]
    pub pick: Option<u32>,
    // The program of an `Inline`.
    #[arg(skip)]
    pub program: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
}

// The library's `CheckFormat` is for programs, and lacks the text, which goes to two streams as each file is checked.
#[derive(Clone, Copy, ValueEnum)]
pub enum CheckOutput {
    Text,
    Json,
    /// One line a finding, for editors
    Gnu,
    /// Annotations for GitHub Actions
    Github,
    /// SARIF 2.1.0, for code-scanning services
    Sarif,
}
