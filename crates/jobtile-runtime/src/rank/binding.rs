//! The second stage, on each host: its first shim binds the host's share to free cores, and the others follow.

use std::sync::Arc;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::place::{Binding, RankLocation};
use jobtile_core::topology::Topology;
use jobtile_core::words::count;
use jobtile_formats::hardware::gpu::{Device, Devices};

use crate::error::{Error, Result, cause};
use crate::message::emit;
use crate::os::claims::Claims;
use crate::os::files::{self, Durability};
use crate::os::machine;
use crate::os::program::to_stderr;
use crate::records::plan::{HostRecord, host_file};
use crate::records::run_directory::RunDirectory;
use crate::records::spec::{LaunchSpec, Named, named_file};

/// The host's binding, and this process's hold on its cores.
pub fn settle(
    folder: &RunDirectory,
    spec: &LaunchSpec,
    location: RankLocation,
) -> Result<(HostRecord, Option<Claims>)> {
    let path = folder.path.join(host_file(location.node));
    let known_or_chosen = |claims: Option<&Claims>| -> Result<HostRecord> {
        let record = match files::load(&path)? {
            Some(record) => record,
            None => {
                let record = choose(folder, spec, location, claims)?;
                if files::save_first(&path, &record, Durability::Unsynced)? {
                    record
                } else {
                    files::require(&path)?
                }
            }
        };
        if record.host != machine::hostname() {
            let error = Diagnostic::error(format!(
                "the launcher has put ranks of one node on both {} and {}",
                record.host,
                machine::hostname()
            ));
            return Err(Error::system(error.hint(
                "remove any `launcher_args` that place ranks, or set another `launcher`",
            )));
        }
        if let Some(claims) = claims.filter(|_| record.is_bound) {
            claims
                .hold(&record.binding.cpus)
                .unwrap_or_else(|error| warn_unclaimed(location, &error));
        }
        Ok(record)
    };
    let claimed = Claims::open(spec.depth).and_then(|claims| {
        let record = if path.exists() {
            known_or_chosen(Some(&claims))
        } else {
            claims.in_turn(|| known_or_chosen(Some(&claims)))?
        };
        Ok((record, claims))
    });
    match claimed {
        Ok((record, claims)) => Ok((record?, Some(claims))),
        Err(error) => {
            warn_unclaimed(location, &error);
            Ok((known_or_chosen(None)?, None))
        }
    }
}

fn warn_unclaimed(location: RankLocation, error: &std::io::Error) {
    let warning = format!(
        "cores cannot be claimed on {}, so other runs may choose the same: {}",
        machine::hostname(),
        cause(error)
    );
    emit(
        &to_stderr,
        (location.local_rank == 0).then(|| {
            Diagnostic::warning(warning).hint("set JOBTILE_LOCK_DIRECTORY to a node-local folder")
        }),
    );
}

/// The CPUs that Grid Engine chose for the job without binding it to them.
fn named_by_scheduler(cores: Vec<(u32, u32)>, machine: &Topology) -> Option<IdSet> {
    if cores.is_empty() {
        // From 9.1 on it gives a mask, which is 0x0 for a job without binding.
        let mask = std::env::var("SGE_BINDING_CPUSET")
            .ok()
            .and_then(|mask| IdSet::from_mask(&mask));
        if let Some(cpus) = mask.filter(|cpus| !cpus.is_empty()) {
            return Some(cpus);
        }
        return std::env::var("SGE_BINDING")
            .ok()?
            .replace(' ', ",")
            .parse()
            .ok();
    }
    let core = |(socket, core): (u32, u32)| {
        machine
            .cores()
            .iter()
            .filter(|own| own.socket == socket)
            .nth(core as usize)
    };
    Some(
        cores
            .into_iter()
            .filter_map(core)
            .flat_map(|core| core.cpus.iter())
            .collect(),
    )
}

fn choose(
    folder: &RunDirectory,
    spec: &LaunchSpec,
    location: RankLocation,
    claims: Option<&Claims>,
) -> Result<HostRecord> {
    let (run, host) = (&spec.runs[location.run], machine::hostname());
    super::host_constraints::check_host(&spec.demands, &to_stderr)?;
    let mut whole = machine::hardware(false)?.topology;
    let named: Named =
        files::load(&folder.path.join(named_file(location.node)))?.unwrap_or_default();
    let (mut gpus, mut devices) = Default::default();
    if spec.wants_gpus {
        let (cpus, variables) = (
            whole.cpus(),
            named.gpu_variables.unwrap_or_else(machine::gpu_variables),
        );
        let mut found = machine::gpus(&cpus, &variables);
        if found.is_empty() {
            found = whole
                .clone()
                .with_even_gpus(run.gpus)
                .gpus()
                .iter()
                .cloned()
                .map(Device::from)
                .collect();
        }
        whole = whole.with_gpus(found.iter().map(|device| device.gpu.clone()).collect());
        (gpus, devices) =
            Devices::visible(&found, &cpus, &variables, &named.gpus, spec.is_batch_job);
    }
    let inherited = machine::inherited_cpus()?;
    let is_confined = run.mask_excludes_reserved && inherited != whole.cpus();
    let usable = if is_confined {
        inherited.clone()
    } else {
        inherited.difference(&run.reserved_cpus)
    };
    let mut offered = whole.restricted(&usable).with_gpus(gpus);
    let counts_hwthreads =
        spec.is_batch_job && run.cores == whole.hwthreads() && run.cores > whole.core_count();
    if counts_hwthreads && run.share.bind(&offered).is_none() {
        let warning = format!(
            "the {} CPUs of {host} are hwthreads, so the ranks there get those for cores",
            run.cores
        );
        let cure = "`jobtile cluster --capture` finds the true shape, with which whole cores are asked for";
        emit(&to_stderr, [Diagnostic::warning(warning).hint(cure)]);
        offered = offered.with_hwthreads_as_cores();
    }
    let Some(on_empty_host) = run.share.bind(&offered) else {
        let gpus = if spec.wants_gpus {
            format!(" and {}", count(offered.gpu_count(), "GPU"))
        } else {
            String::new()
        };
        let error = Diagnostic::error(format!(
            "{host} cannot hold its {} on {}",
            count(run.share.processes(), "rank"),
            count(run.share.cores, "core")
        ));
        let error = error.note(format!(
            "the job may use CPUs {inherited} there: {} in {}{gpus}",
            count(offered.core_count(), "core"),
            count(offered.sockets(), "socket")
        ));
        return Err(Error::refused(
            error.hint("the node is not as the cluster describes it; `jobtile cluster --capture` finds its true shape"),
        ));
    };

    let taken = claims
        .and_then(|claims| claims.taken(&inherited).ok())
        .unwrap_or_default();
    let whole_cores: IdSet = offered
        .cores_of(&taken)
        .flat_map(|(_, core)| core.cpus.iter())
        .collect();
    let free = offered.cpus().difference(&whole_cores);
    let within = |cpus: &IdSet| {
        if *cpus == offered.cpus() {
            Some(on_empty_host.clone())
        } else {
            run.share.bind(&offered.restricted(cpus))
        }
    };
    let named = named_by_scheduler(named.cores, &whole)
        .and_then(|named| within(&named.intersection(&free)));
    let bound = named.or_else(|| within(&free));
    let is_bound = bound.is_some();
    let binding = bound.unwrap_or_else(|| {
        let warning =
            format!("other runs hold CPUs {whole_cores} of {host}, which leaves no room; the ranks there run unbound");
        emit(&to_stderr, [Diagnostic::warning(warning)]);
        unbound(on_empty_host, &offered.cpus())
    });
    // GPUs known only by name are not among the machine's, and a stored plan must still show them.
    let all_known = offered.gpus().iter().all(|gpu| whole.gpus().contains(gpu));
    let machine = if all_known {
        whole
    } else {
        whole.with_gpus(offered.gpus().to_vec())
    };
    Ok(HostRecord {
        host,
        machine: Arc::new(machine),
        binding,
        devices,
        is_bound,
    })
}

fn unbound(mut binding: Binding, cpus: &IdSet) -> Binding {
    for rank in &mut binding.ranks {
        (rank.cpus, rank.floating) = (cpus.clone(), true);
    }
    Binding {
        cpus: cpus.clone(),
        ..binding
    }
}
