//! Whether a file is a batch script, whose it is, and what else it may be.

use std::sync::Arc;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Source};

use super::dialect::Dialect;
use super::directive::nearly;
use crate::scheduler;

fn is_condor(text: &str) -> bool {
    let names = text.lines().map(|line| {
        line.split('=')
            .next()
            .unwrap_or_default()
            .trim()
            .to_ascii_lowercase()
    });
    let queues = text.lines().any(|line| {
        !line.contains('=')
            && line
                .split_whitespace()
                .next()
                .is_some_and(|word| word.eq_ignore_ascii_case("queue"))
    });
    let own = [
        "executable",
        "universe",
        "request_cpus",
        "request_memory",
        "machine_count",
        "should_transfer_files",
    ];
    let found: Vec<String> = names.filter(|name| own.contains(&name.as_str())).collect();
    let is_for_shell = text
        .lines()
        .next()
        .is_some_and(|first| first.starts_with("#!") && !first.contains("condor"));
    !is_for_shell
        && if queues {
            !found.is_empty()
        } else {
            found.iter().any(|name| name != "executable")
        }
}

/// Both have the same prefix, and PBS takes Torque's way of asking for nodes too.
fn pbs_or_torque(text: &str, at_home: Option<SchedulerName>) -> SchedulerName {
    let words: Vec<&str> = text
        .lines()
        .filter(|line| line.trim_start().starts_with("#PBS"))
        .flat_map(|line| line.split([' ', '\t', ',']))
        .collect();
    let has = |starts: &[&str]| {
        words.iter().any(|word| {
            starts
                .iter()
                .any(|start| word.trim_start_matches("-l").starts_with(start))
        })
    };
    match at_home {
        _ if has(&["select=", "place=", "-J"]) => SchedulerName::Pbs,
        _ if has(&["procs=", "-t", "-d", "-n", "-w", "-L"]) => SchedulerName::Torque,
        Some(own @ (SchedulerName::Pbs | SchedulerName::Torque)) => own,
        _ if has(&["nodes=", "pmem="])
            || ["PBS_ARRAYID", "PBS_NP", "PBS_NUM_"]
                .iter()
                .any(|name| text.contains(name)) =>
        {
            SchedulerName::Torque
        }
        _ => SchedulerName::Pbs,
    }
}

/// How many lines are a scheduler's directives, and how many nearly are.
pub fn directive_lines(text: &str, dialect: &dyn Dialect) -> (usize, usize) {
    let syntax = dialect.syntax();
    let is_directive = |line: &&str| {
        (syntax.prefix)(line).is_some_and(|prefix| {
            line[prefix..]
                .trim_start()
                .starts_with(|c: char| c == '-' || !c.is_ascii())
        })
    };
    (
        text.lines().filter(is_directive).count(),
        text.lines().filter(|line| nearly(line, syntax)).count(),
    )
}

/// Of a script for several schedulers, the directives of the one `at_home` are read.
pub fn scheduler_of(
    source: &Arc<Source>,
    at_home: Option<SchedulerName>,
) -> Option<&'static dyn Dialect> {
    let text = &source.text;
    let counted = scheduler::ALL
        .into_iter()
        .rev()
        .map(|one| (one.name(), directive_lines(text, one.dialect())));
    let best = counted
        .filter(|(_, lines)| *lines != (0, 0))
        .max_by_key(|(name, lines)| (lines.0 > 0 && Some(*name) == at_home, *lines));
    let name = match best {
        _ if is_condor(text) => SchedulerName::Htcondor,
        Some((SchedulerName::Pbs | SchedulerName::Torque, _)) => pbs_or_torque(text, at_home),
        other => other?.0,
    };
    scheduler::named(name).map(|scheduler| scheduler.dialect())
}

/// The error for a file that is plainly something else than a job.
pub fn no_job(source: &Arc<Source>) -> Option<Diagnostic> {
    let lines: Vec<&str> = source
        .text
        .lines()
        .take(200)
        .filter(|line| !line.trim().is_empty())
        .collect();
    let code: Vec<&str> = lines
        .iter()
        .copied()
        .filter(|line| !line.starts_with('#'))
        .collect();
    let begins = |starts: &[&str]| {
        lines
            .iter()
            .any(|line| starts.iter().any(|start| line.starts_with(start)))
    };
    let most = |test: &dyn Fn(&str) -> bool| {
        2 * code.iter().filter(|line| test(line)).count() > code.len()
    };
    let is_table = |separator: char| {
        let columns = code
            .first()
            .map_or(0, |first| first.matches(separator).count());
        columns > 0
            && code.len() > 1
            && code
                .iter()
                .all(|line| line.matches(separator).count() == columns && !line.contains('='))
    };
    let is_pair = |line: &str| {
        line.trim_start_matches([' ', '-'])
            .split_once(':')
            .is_some_and(|(key, rest)| {
                !key.contains([' ', '=']) && (rest.is_empty() || rest.starts_with(' '))
            })
    };
    let interpreter = lines.first().filter(|first| first.starts_with("#!"));
    let describe = "describe the job in TOML";
    let others = [
        ("# @ ", "LoadLeveler"),
        ("#@ ", "LoadLeveler"),
        ("#OAR ", "OAR"),
        ("#COBALT ", "Cobalt"),
        ("#PJM ", "Fujitsu's TCS"),
        ("#MSUB ", "Moab"),
    ];
    let (what, cure) = match others.iter().find(|(prefix, _)| begins(&[prefix])) {
        Some((_, name)) => (
            format!("a script for {name}, which jobtile does not read"),
            describe,
        ),
        None => {
            let (what, cure) = match interpreter.map(|line| super::shell::Language::of(line)) {
                _ if interpreter.is_some_and(|line| line.contains("python"))
                    || begins(&["import ", "def ", "from "]) =>
                {
                    ("a Python program", "name it in a job's `command`")
                }
                Some(super::shell::Language::Other) => (
                    "a program for an interpreter",
                    "name it in a job's `command`",
                ),
                _ if interpreter.is_some()
                    || begins(&[
                        "export ",
                        "module load",
                        "srun ",
                        "mpirun ",
                        "mpiexec ",
                        "cd ",
                        "echo ",
                    ]) =>
                {
                    (
                        "a shell script with no directives",
                        "add a scheduler's, such as `#SBATCH --ntasks=4`, or name it in a job's `command`",
                    )
                }
                _ if begins(&["JOB ", "PARENT "]) => (
                    "an HTCondor DAG",
                    "give one of the submit files that it names",
                ),
                _ if begins(&["NodeName=", "ClusterName=", "PartitionName="]) => (
                    "Slurm's configuration",
                    "`jobtile cluster` asks Slurm for its nodes",
                ),
                _ if begins(&["#include", "program ", "PROGRAM "]) => (
                    "a program's source",
                    "build it, and name the program in a job's `command`",
                ),
                _ if begins(&["num_ranks"]) => {
                    ("a GOAL schedule", "give it to `jobtile skew simulate`")
                }
                _ if begins(&["FROM ", "Bootstrap:"]) => ("a container's recipe", describe),
                _ if begins(&["slurmstepd:", "srun: ", "Traceback ", "Sender: LSF"]) => {
                    ("a job's output", "give the script that made it")
                }
                _ if code.windows(2).any(|pair| {
                    pair[0].contains(':') && !pair[0].contains('=') && pair[1].starts_with('\t')
                }) =>
                {
                    ("a Makefile", describe)
                }
                _ if most(&is_pair) => ("YAML", "write the job in TOML or JSON"),
                _ if [',', ';', '\t'].into_iter().any(is_table) => {
                    ("a table", "a job names one in `rows`, under [sweep]")
                }
                _ if code.len() > 1 && most(&|line| !line.contains(['=', '[', '"', '\''])) => {
                    ("plain text", "check that this is the file you meant")
                }
                _ => return None,
            };
            (what.into(), cure)
        }
    };
    Some(
        Diagnostic::error(format!(
            "{} is not a job: it looks like {what}",
            source.name
        ))
        .at(super::lines(source).next())
        .hint(cure),
    )
}
