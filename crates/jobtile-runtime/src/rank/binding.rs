//! The second stage of placement, which runs on each host. The host's first shim binds the host's share of the job to
//! free cores and records that, and the other shims follow the record.

use std::sync::Arc;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::place::{Binding, RankLocation};
use jobtile_core::topology::{Gpu, Topology};
use jobtile_core::words::count;
use jobtile_formats::hardware::gpu::{Device, Devices, Inherited};

use super::host_constraints::check_host;
use crate::error::{Error, Result, cause};
use crate::message::emit;
use crate::os::claims::Claims;
use crate::os::files::{self, Durability};
use crate::os::machine;
use crate::os::program::to_stderr;
use crate::records::plan::{HostRecord, host_file};
use crate::records::run_directory::RunDirectory;
use crate::records::spec::{LaunchSpec, Named, RunSpec, named_file};

/// Returns the host's binding, and this process's claims on its cores if claims work on this host.
pub fn settle(
    directory: &RunDirectory,
    spec: &LaunchSpec,
    location: RankLocation,
) -> Result<(HostRecord, Option<Claims>)> {
    let error = match Claims::open(spec.depth) {
        Ok(claims) => {
            let is_chosen = directory.path.join(host_file(location.node)).exists();
            let claimed = if is_chosen {
                Ok(load_or_choose(directory, spec, location, Some(&claims)))
            } else {
                claims.in_turn(|| load_or_choose(directory, spec, location, Some(&claims)))
            };
            match claimed {
                Ok(record) => return Ok((record?, Some(claims))),
                Err(error) => error,
            }
        }
        Err(error) => error,
    };
    warn_unclaimed(location, &error);
    let record = load_or_choose(directory, spec, location, None)?;
    Ok((record, None))
}

/// Reads the host's record, or makes it if this shim is the first, and claims the cores in it.
fn load_or_choose(
    directory: &RunDirectory,
    spec: &LaunchSpec,
    location: RankLocation,
    claims: Option<&Claims>,
) -> Result<HostRecord> {
    let path = directory.path.join(host_file(location.node));
    let record = match files::load(&path)? {
        Some(record) => record,
        None => {
            let record = choose(directory, spec, location, claims)?;
            let is_first = files::save_first(&path, &record, Durability::Unsynced)?;
            if is_first {
                record
            } else {
                files::require(&path)?
            }
        }
    };
    let host = machine::hostname();
    if record.host != host {
        let message = format!(
            "the launcher has put ranks of one node on both {} and {host}",
            record.host
        );
        let hint = "remove any `launcher_args` that place ranks, or set another `launcher`";
        return Err(Error::system(Diagnostic::error(message).hint(hint)));
    }
    if record.is_bound
        && let Some(claims) = claims
        && let Err(error) = claims.hold(&record.binding.cpus)
    {
        warn_unclaimed(location, &error);
    }
    Ok(record)
}

/// Warns, once for each host, that its cores cannot be claimed.
fn warn_unclaimed(location: RankLocation, error: &std::io::Error) {
    if location.local_rank != 0 {
        return;
    }
    let message = format!(
        "cores cannot be claimed on {}, so other runs may choose the same: {}",
        machine::hostname(),
        cause(error)
    );
    let hint = "set JOBTILE_LOCK_DIRECTORY to a node-local folder";
    emit(&to_stderr, [Diagnostic::warning(message).hint(hint)]);
}

/// The CPUs that Grid Engine chose for the job without binding it to them. `cores` are those of its host file, each
/// as a socket and a core within that.
fn named_by_scheduler(cores: &[(u32, u32)], machine: &Topology) -> Option<IdSet> {
    if cores.is_empty() {
        return named_in_environment();
    }
    let mut cpus = Vec::new();
    for &(socket, position) in cores {
        let mut socket_cores = machine.cores().iter().filter(|core| core.socket == socket);
        if let Some(core) = socket_cores.nth(position as usize) {
            cpus.extend(core.cpus.iter());
        }
    }
    Some(cpus.into_iter().collect())
}

fn named_in_environment() -> Option<IdSet> {
    // From 9.1 on Grid Engine gives a mask, which is 0x0 for a job without binding.
    if let Ok(mask) = std::env::var("SGE_BINDING_CPUSET")
        && let Some(cpus) = IdSet::from_mask(&mask)
        && !cpus.is_empty()
    {
        return Some(cpus);
    }
    let list = std::env::var("SGE_BINDING").ok()?;
    list.replace(' ', ",").parse().ok()
}

/// Looks at this host's real hardware, and binds the host's share to cores that no other run has claimed.
fn choose(
    directory: &RunDirectory,
    spec: &LaunchSpec,
    location: RankLocation,
    claims: Option<&Claims>,
) -> Result<HostRecord> {
    let run = &spec.runs[location.run];
    let host = machine::hostname();
    check_host(&spec.constraints, &to_stderr)?;
    let mut whole = machine::hardware(false)?.topology;
    let named_path = directory.path.join(named_file(location.node));
    let named: Named = files::load(&named_path)?.unwrap_or_default();

    let mut visible_gpus: Vec<Gpu> = Vec::new();
    let mut devices = Devices::default();
    if spec.wants_gpus {
        let cpus = whole.cpus();
        let variables = named.gpu_variables.unwrap_or_else(machine::gpu_variables);
        let found = find_gpus(&whole, &variables, run);
        whole = whole.with_gpus(found.iter().map(|device| device.gpu.clone()).collect());
        (visible_gpus, devices) =
            Devices::visible(&found, &cpus, &variables, &named.gpus, spec.is_batch_job);
    }

    let inherited = machine::inherited_cpus()?;
    let is_confined = run.mask_excludes_reserved && inherited != whole.cpus();
    let usable = if is_confined {
        inherited.clone()
    } else {
        inherited.difference(&run.reserved_cpus)
    };
    let mut offered = whole.restricted(&usable).with_gpus(visible_gpus);
    let counts_hwthreads =
        spec.is_batch_job && run.cores == whole.hwthreads() && run.cores > whole.core_count();
    if counts_hwthreads && run.share.bind(&offered).is_none() {
        let message = format!(
            "the {} CPUs of {host} are hwthreads, so the ranks there get those for cores",
            run.cores
        );
        let hint = "`jobtile cluster --capture` finds the true shape, with which whole cores are asked for";
        emit(&to_stderr, [Diagnostic::warning(message).hint(hint)]);
        offered = offered.with_hwthreads_as_cores();
    }
    let Some(on_empty_host) = run.share.bind(&offered) else {
        return Err(does_not_fit(&host, spec, run, &inherited, &offered));
    };

    let mut claimed_cpus = IdSet::default();
    if let Some(claims) = claims {
        claimed_cpus = claims.taken(&inherited).unwrap_or_default();
    }
    // A core counts as busy if any of its hwthreads is claimed.
    let busy: IdSet = offered
        .cores_of(&claimed_cpus)
        .flat_map(|(_, core)| core.cpus.iter())
        .collect();
    let free = offered.cpus().difference(&busy);
    let mut bound = None;
    if let Some(named_cpus) = named_by_scheduler(&named.cores, &whole) {
        bound = bind_within(
            &named_cpus.intersection(&free),
            run,
            &offered,
            &on_empty_host,
        );
    }
    if bound.is_none() {
        bound = bind_within(&free, run, &offered, &on_empty_host);
    }
    let is_bound = bound.is_some();
    let binding = match bound {
        Some(binding) => binding,
        None => {
            let message = format!(
                "other runs hold CPUs {busy} of {host}, which leaves no room; the ranks there run unbound"
            );
            emit(&to_stderr, [Diagnostic::warning(message)]);
            unbound(on_empty_host, &offered.cpus())
        }
    };

    // GPUs known only by name are not among the machine's, and a stored plan must still show them.
    let has_all_gpus = offered.gpus().iter().all(|gpu| whole.gpus().contains(gpu));
    if !has_all_gpus {
        whole = whole.with_gpus(offered.gpus().to_vec());
    }
    Ok(HostRecord {
        host,
        machine: Arc::new(whole),
        binding,
        devices,
        is_bound,
    })
}

/// The GPUs that this host shows or, if it shows none, as many as the cluster says that it has.
fn find_gpus(whole: &Topology, variables: &Inherited, run: &RunSpec) -> Vec<Device> {
    let found = machine::gpus(&whole.cpus(), variables);
    if !found.is_empty() {
        return found;
    }
    let described = whole.clone().with_even_gpus(run.gpus);
    described.gpus().iter().cloned().map(Device::from).collect()
}

/// Binds the share to some of the offered CPUs. `on_empty_host` is the answer for all of them, which is known already.
fn bind_within(
    cpus: &IdSet,
    run: &RunSpec,
    offered: &Topology,
    on_empty_host: &Binding,
) -> Option<Binding> {
    if *cpus == offered.cpus() {
        return Some(on_empty_host.clone());
    }
    run.share.bind(&offered.restricted(cpus))
}

/// The refusal for a host that cannot hold its share even when nothing else runs on it.
fn does_not_fit(
    host: &str,
    spec: &LaunchSpec,
    run: &RunSpec,
    inherited: &IdSet,
    offered: &Topology,
) -> Error {
    let message = format!(
        "{host} cannot hold its {} on {}",
        count(run.share.processes(), "rank"),
        count(run.share.cores, "core")
    );
    let mut note = format!(
        "the job may use CPUs {inherited} there: {} in {}",
        count(offered.core_count(), "core"),
        count(offered.sockets(), "socket")
    );
    if spec.wants_gpus {
        note += &format!(" and {}", count(offered.gpu_count(), "GPU"));
    }
    let hint = "the node is not as the cluster describes it; `jobtile cluster --capture` finds its true shape";
    Error::refused(Diagnostic::error(message).note(note).hint(hint))
}

/// Lets every rank float over all of `cpus`.
fn unbound(mut binding: Binding, cpus: &IdSet) -> Binding {
    for rank in &mut binding.ranks {
        rank.cpus = cpus.clone();
        rank.floating = true;
    }
    binding.cpus = cpus.clone();
    binding
}
