//! Builds the command of a rank's program, with its environment, and explains why one could not be started.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::{Command, Stdio};

use jobtile_core::idset::IdSet;
use jobtile_core::place::{RankBinding, RankLocation, Unit};
use jobtile_schedulers::script::THREAD_VARIABLES;

use crate::error::{Context, Result, cause};
use crate::os::claims::DEPTH_VARIABLE;
use crate::rank::offer::RESERVATION_VARIABLE;
use crate::records::exit::ExitRecord;
use crate::records::manifest;
use crate::records::plan::HostRecord;
use crate::records::run_directory::RunDirectory;
use crate::records::spec::LaunchSpec;

/// The command that starts the program of one rank.
pub(crate) fn command(
    directory: &RunDirectory,
    spec: &LaunchSpec,
    host: &HostRecord,
    location: RankLocation,
    rank: &str,
) -> Result<Command> {
    let binding = &host.binding.ranks[location.local_rank as usize];
    let words = &spec.commands[binding.component];
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir(&spec.directory)
        .env("PWD", &spec.directory)
        .envs(spec.carried.iter().cloned());
    if rank != "0" {
        command.stdin(Stdio::null());
    } else if let Some(path) = &spec.stdin {
        let input = File::open(path).context(|| format!("read {}", path.display()))?;
        command.stdin(input);
    }

    // These two would move threads outside the mask.
    command.env_remove("GOMP_CPU_AFFINITY");
    command.env_remove("KMP_AFFINITY");
    command.env_remove(manifest::VARIABLE);
    command.env_remove(RESERVATION_VARIABLE);
    command
        .env("JOBTILE_RANK", rank)
        .env("JOBTILE_SIZE", spec.numbering.processes().to_string())
        .env("JOBTILE_LOCAL_RANK", location.local_rank.to_string())
        .env("JOBTILE_NODE_RANK", location.node.to_string())
        .env("JOBTILE_NODES", spec.numbering.nodes().to_string())
        .env("JOBTILE_HEAD_HOST", &spec.head_host)
        .env("JOBTILE_COMPONENT", &spec.components[binding.component])
        .env("JOBTILE_FLOATING", u8::from(binding.floating).to_string())
        .env("JOBTILE_JOB_ID", &spec.job_id)
        .env(
            DEPTH_VARIABLE,
            spec.terms.depth.saturating_add(1).to_string(),
        )
        .env("JOBTILE_HOSTFILE", directory.hostfile());
    set_thread_variables(&mut command, spec, binding, location);
    if spec.terms.wants_gpus {
        set_gpu_variables(&mut command, spec, binding, host);
    }
    command.envs(spec.environment.iter().cloned());
    if let Some(recording) = &spec.recording {
        recording.attach(&mut command);
    }
    Ok(command)
}

/// A number of OpenMP threads in the job's own environment counts for the other threading libraries too.
fn set_thread_variables(
    command: &mut Command,
    spec: &LaunchSpec,
    binding: &RankBinding,
    location: RankLocation,
) {
    let chosen = spec
        .environment
        .iter()
        .find(|(name, _)| name == THREAD_VARIABLES[0]);
    let threads = match chosen {
        Some((_, value)) => value.parse().unwrap_or(binding.threads),
        None => binding.threads,
    };
    for name in THREAD_VARIABLES {
        command.env(name, threads.to_string());
    }

    if spec.pin_threads && !binding.floating {
        let class = &spec.runs[location.run].share.rules.classes[binding.component];
        let places = if class.unit == Unit::Hwthread {
            "threads"
        } else {
            "cores"
        };
        command.env("OMP_PLACES", places);
        command.env("OMP_PROC_BIND", "close");
    }
}

/// A rank sees its own GPUs first and then, if the job asks for that, those of the host's other ranks.
fn set_gpu_variables(
    command: &mut Command,
    spec: &LaunchSpec,
    binding: &RankBinding,
    host: &HostRecord,
) {
    let mut visible = binding.gpus.to_vec();
    if spec.sees_all_gpus {
        let ranks = host.binding.ranks.iter();
        let host_gpus: IdSet = ranks.flat_map(|rank| rank.gpus.iter().copied()).collect();
        visible.extend(host_gpus.iter().filter(|gpu| !binding.gpus.contains(gpu)));
    }
    for name in host.devices.to_unset() {
        command.env_remove(name);
    }
    command.envs(host.devices.variables(&visible));
}

/// The end of a program that could not be started. It has a shell's codes: 127 if there is no such program, and 126
/// if the program cannot be run.
pub(crate) fn not_started(
    spec: &LaunchSpec,
    binding: &RankBinding,
    subject: &str,
    error: &io::Error,
) -> ExitRecord {
    let program = Path::new(&spec.commands[binding.component][0]);
    let is_missing = error.kind() == ErrorKind::NotFound;
    let hint = if !spec.directory.is_dir() {
        format!("; the host has no folder {}", spec.directory.display())
    } else if !is_missing || !spec.directory.join(program).is_file() {
        String::new()
    } else if program.components().count() == 1 {
        format!(
            "; for the one in the job's folder, write ./{}",
            program.display()
        )
    } else {
        "; the file is there, so check its #! line".into()
    };
    let reason = format!(
        "{subject} cannot start {}: {}{hint}",
        program.display(),
        cause(error)
    );
    ExitRecord {
        code: if is_missing { 127 } else { 126 },
        reason: Some(reason),
        ..ExitRecord::SUCCESS
    }
}
