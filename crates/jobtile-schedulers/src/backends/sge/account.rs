//! Reads what Grid Engine knows of one job: from `qstat -j` while it lists the job, and then from `qacct`.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::units::Seconds;

use super::status::{self, field};
use crate::account::{Account, Moment, binary_size, clock_seconds, file_in};
use crate::command::World;
use crate::submission::Phase;

/// The id is a job's number, or `NUMBER.TASK`. The first task of an array stands for it.
pub fn read(id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
    let (number, task) = id.split_once('.').unwrap_or((id, ""));
    if number.parse::<u64>().is_err() {
        return Ok(None);
    }
    let mut listed = status::listed(&[id.into()], &["-u", "*"], world)?.into_iter();
    let Some(observation) = listed.find(|job| task.is_empty() || job.id == id) else {
        return ended(number, id, world);
    };
    let mut account = Account::from(observation);
    account.started = status::start_time(&account.observation.id, world);
    let Some(record) = status::details(number, world)?.pop() else {
        return Ok(Some(account));
    };
    account.name = field(&record, "job_name:").map(String::from);
    account.user = field(&record, "owner:").map(String::from);
    account.submitted = field(&record, "submission_time:").and_then(Moment::local);
    account.script_file = file_in(
        field(&record, "sge_o_workdir:"),
        field(&record, "script_file:"),
    );
    let requests = field(&record, "hard resource_list:").unwrap_or_default();
    let limit = item(requests, "h_rt=").and_then(clock_seconds);
    account.time_limit = limit.map(|seconds| Seconds(seconds as u64));
    if account.observation.phase == Phase::Queued {
        account.observation.reason = status::scheduling_summary(&record).map(String::from);
    }
    // The line reads `usage   1:   cpu=00:00:02, mem=0.1 GBs, io=0.0, vmem=1.2M, maxvmem=1.2M`.
    let label = format!("{}:", if task.is_empty() { "1" } else { task });
    for line in record.lines().filter_map(|line| line.strip_prefix("usage")) {
        if let Some(usage) = line.trim().strip_prefix(&label) {
            let peak = item(usage, "maxvmem=").and_then(binary_size);
            account.peak_memory = peak.map(|peak| (peak, "of address space"));
        }
    }
    Ok(Some(account))
}

/// The value that follows `name` in a list with commas.
fn item<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',')
        .find_map(|item| item.trim().strip_prefix(name))
}

/// A parallel job has a record for each process that it started on another host, and that of its script comes last.
fn ended(number: &str, id: &str, world: &dyn World) -> Result<Option<Account>, Diagnostic> {
    let Some(reply) = status::accounting_reply(number, world)? else {
        return Ok(None);
    };
    let mut records = status::accounting_records(number, &reply);
    let Some((wanted, _)) = records.iter().find(|(of, _)| id == number || of == id) else {
        return Ok(None);
    };
    let wanted = wanted.clone();
    records.retain(|(of, _)| *of == wanted);
    let last = records[records.len() - 1].1;
    // Numbers come round again, and the accounts keep the earlier jobs.
    let submitted = field(last, "qsub_time ");
    let started = field(last, "start_time ").and_then(Moment::local);
    records.retain(|(_, record)| {
        field(record, "qsub_time ") == submitted
            || field(record, "jobname ") == field(last, "jobname ")
    });

    let Some(observation) = status::final_observation(&wanted, last) else {
        return Err(reply.unreadable("it has no `failed` or `exit_status`"));
    };
    let seconds = |record: &str, name: &str| -> Option<f64> {
        field(record, name)?.trim_end_matches('s').parse().ok()
    };
    let mut hosts = Vec::new();
    let mut account = Account::from(observation);
    for (_, record) in &records {
        if let Some(cpu_seconds) = seconds(record, "cpu ") {
            account.cpu_seconds = Some(account.cpu_seconds.unwrap_or(0.0) + cpu_seconds);
        }
        hosts.extend(field(record, "hostname "));
    }
    hosts.sort_unstable();
    hosts.dedup();
    account.hosts = Some(hosts.join(","));
    account.name = field(last, "jobname ").map(String::from);
    account.user = field(last, "owner ").map(String::from);
    account.submitted = submitted.and_then(Moment::local);
    account.started = started;
    account.elapsed = seconds(last, "ru_wallclock ").map(|seconds| Seconds(seconds as u64));
    account.cpus = field(last, "slots ").and_then(|slots| slots.parse().ok());
    let peak = field(last, "maxvmem ").and_then(binary_size);
    account.peak_memory = peak.map(|peak| (peak, "of address space on its first host"));
    Ok(Some(account))
}
