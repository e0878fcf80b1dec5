//! Reads what PBS or Torque knows of one job from its record in `qstat -f`.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use super::{Pbs, records, status};
use crate::account::{Account, Moment, binary_size, clock_seconds, file_in};
use crate::command::World;

/// A job that the server has forgotten has at most its end, from Torque's logs.
pub fn read(dialect: Pbs, id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
    if !id.starts_with(|first: char| first.is_ascii_digit()) {
        return Ok(None);
    }
    let ids = [id.to_owned()];
    let mut found = records::job(id, world)?;
    if found.is_none() && dialect == Pbs::Pro {
        found = records::jobs(&["-x"], &ids, world)?.pop();
    }
    let Some(job) = found else {
        return Ok(match dialect {
            Pbs::Pro => None,
            Pbs::Torque => status::traced(&ids, world)?.pop().map(Account::from),
        });
    };
    let Some(observation) = status::observation(dialect, &job.id, &job) else {
        return Ok(None);
    };
    let moment = |key| job.get(key).and_then(Moment::local);
    let clock = |key| job.get(key).and_then(clock_seconds);
    let status = job
        .get("exit_status")
        .and_then(|status| status.parse().ok());
    let peak = job.get("resources_used.mem").and_then(binary_size);
    let mut variables = job.get("variable_list").unwrap_or_default().split(',');
    let directory = variables.find_map(|variable| variable.strip_prefix("PBS_O_WORKDIR="));
    let arguments = job.get(dialect.pick("submit_arguments", "submit_args"));
    let script_name = arguments.and_then(|words| words.split(' ').next_back());
    Ok(Some(Account {
        script_file: file_in(directory, script_name),
        name: job.get("job_name").map(String::from),
        user: job
            .get("job_owner")
            .and_then(|owner| owner.split('@').next())
            .map(String::from),
        submitted: moment("ctime"),
        started: moment(dialect.pick("stime", "start_time")),
        expected_start: moment("estimated.start_time"),
        elapsed: clock("resources_used.walltime").map(|seconds| Seconds(seconds as u64)),
        time_limit: clock("resource_list.walltime").map(|seconds| Seconds(seconds as u64)),
        hosts: job.get("exec_host").map(hosts),
        cpus: job
            .get("resource_list.ncpus")
            .and_then(|cpus| cpus.parse().ok()),
        // The figure of a running job lags by as much as the two minutes between the daemon's polls.
        cpu_seconds: clock("resources_used.cput").filter(|_| observation.phase.has_ended()),
        peak_memory: peak.map(|peak| (peak, "in all")),
        memory: job.get("resource_list.mem").and_then(binary_size),
        is_out_of_memory: status
            .is_some_and(|status: i32| dialect.pick(&[-26, -27][..], &[-10]).contains(&status)),
        ..Account::from(observation)
    }))
}

/// The hosts in a list such as `a/0*4+a/1*4+b/0`, each once.
fn hosts(exec_host: &str) -> String {
    let mut hosts: Vec<&str> = exec_host
        .split('+')
        .filter_map(|chunk| chunk.split('/').next())
        .collect();
    hosts.dedup();
    hosts.join(",")
}
