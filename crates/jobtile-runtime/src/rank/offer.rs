//! What this host really offers to one share of a job, and the choice among that of what no other run has claimed.
//!
//! Ranks claim their CPUs and GPUs. A `script` reserves them instead: other jobs keep off a reservation, and the runs
//! that the script starts divide it. No run waits for a reservation while it holds one, so none can deadlock.

use std::collections::HashMap;
use std::fmt;
use std::io;
use std::sync::Arc;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::idset::IdSet;
use jobtile_core::place::{Binding, Share};
use jobtile_core::topology::{Gpu, Topology};
use jobtile_core::words::count;
use jobtile_formats::hardware::gpu::{Device, Devices, Inherited};

use crate::error::{Error, Result};
use crate::message::emit;
use crate::os::claims::{Claims, Region};
use crate::os::machine;
use crate::os::program::to_stderr;
use crate::records::plan::HostRecord;
use crate::records::spec::{HostTerms, Named, RunSpec};

/// The variable in which a `script` tells the runs that it starts of its reservation.
pub const RESERVATION_VARIABLE: &str = "JOBTILE_RESERVATION";
/// So many choices are remembered, which spares the members of a sweep the search.
const MAX_REMEMBERED: usize = 1024;

/// Some CPUs and GPUs of this host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    /// The CPUs, by the kernel's numbers.
    pub cpus: IdSet,
    /// The GPUs, by the node's own indices.
    pub gpus: IdSet,
}

impl Resources {
    /// All that a host's ranks have.
    pub fn of(record: &HostRecord) -> Self {
        let ranks = record.binding.ranks.iter();
        let cpus = if record.is_bound {
            record.binding.cpus.clone()
        } else {
            IdSet::default()
        };
        Self {
            cpus,
            gpus: ranks.flat_map(|rank| rank.gpus.iter().copied()).collect(),
        }
    }

    fn with(&self, other: &Self) -> Self {
        Self {
            cpus: self.cpus.iter().chain(other.cpus.iter()).collect(),
            gpus: self.gpus.iter().chain(other.gpus.iter()).collect(),
        }
    }

    fn without(&self, other: &Self) -> Self {
        Self {
            cpus: self.cpus.difference(&other.cpus),
            gpus: self.gpus.difference(&other.gpus),
        }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        for (noun, ids) in [("CPU", &self.cpus), ("GPU", &self.gpus)] {
            match ids.len() {
                0 => {}
                1 => parts.push(format!("{noun} {ids}")),
                _ => parts.push(format!("{noun}s {ids}")),
            }
        }
        f.write_str(&parts.join(" and "))
    }
}

/// What the `script` around this process has reserved.
pub struct Reservation {
    /// The id of the process that holds it.
    pub holder: i32,
    resources: Resources,
}

impl Reservation {
    /// The value of [`RESERVATION_VARIABLE`] for a script that this process starts.
    pub fn describe(resources: &Resources) -> String {
        let Resources { cpus, gpus } = resources;
        format!("{};{cpus};{gpus}", std::process::id())
    }

    /// It is `None` outside a script, and in a job that has outlived the script which submitted it.
    pub fn around() -> Option<Self> {
        let text = std::env::var(RESERVATION_VARIABLE).ok()?;
        let mut fields = text.split(';');
        let holder = fields.next()?.parse().ok()?;
        crate::os::tree::parent_of(holder)?;
        let resources = Resources {
            cpus: fields.next()?.parse().unwrap_or_default(),
            gpus: fields.next()?.parse().unwrap_or_default(),
        };
        Some(Self { holder, resources })
    }
}

/// The regions in which CPUs and GPUs are claimed for one purpose.
#[derive(Clone, Copy)]
struct Layer {
    cpus: Region,
    gpus: Region,
}

impl Layer {
    fn of_ranks(depth: u16, terms: &HostTerms) -> Self {
        Self {
            cpus: Region::of_cpus(depth),
            gpus: Region::named(&format!("GPUs {depth} {}", terms.allocation_id)),
        }
    }

    /// The reservations of the scripts inside that of `holder`, or with 0 those of all scripts.
    fn of_scripts(holder: i32, terms: &HostTerms) -> Self {
        let name = format!("reserved {} {holder}", terms.depth);
        Self {
            cpus: Region::named(&name),
            gpus: Region::named(&format!("{name} GPUs {}", terms.allocation_id)),
        }
    }

    fn taken(self, claims: &Claims, with_gpus: bool) -> io::Result<Resources> {
        let mut taken = Resources {
            cpus: claims.taken(self.cpus)?,
            gpus: IdSet::default(),
        };
        if with_gpus {
            taken.gpus = claims.taken(self.gpus)?;
        }
        Ok(taken)
    }

    fn hold(self, claims: &Claims, resources: &Resources) -> io::Result<()> {
        claims.hold(self.cpus, &resources.cpus)?;
        claims.hold(self.gpus, &resources.gpus)
    }
}

/// Claims what a record gives to ranks. A nested run claims it at the outer depths too, since it may outlive its rank.
pub fn hold(claims: &Claims, terms: &HostTerms, record: &HostRecord) -> io::Result<()> {
    let resources = Resources::of(record);
    for depth in 0..=terms.depth {
        Layer::of_ranks(depth, terms).hold(claims, &resources)?;
    }
    Ok(())
}

/// This host as one share of a job finds it.
pub struct Offer {
    host: String,
    share: Share,
    terms: HostTerms,
    whole: Arc<Topology>,
    offered: Topology,
    devices: Devices,
    /// The CPUs that the scheduler has chosen for the job without confining it to them.
    named_cpus: Option<IdSet>,
    on_empty_host: Binding,
    ranks: Layer,
    scripts: Layer,
    /// The reservation around this run, and the layer of the other scripts inside it.
    reservation: Option<(Resources, Layer)>,
    /// The binding that each set of unavailable resources has led to.
    remembered: HashMap<Resources, Option<Binding>>,
}

impl Offer {
    /// Looks at this host's real hardware. It is an error if that cannot hold the share even when nothing else runs.
    pub fn find(run: &RunSpec, named: &Named, terms: &HostTerms) -> Result<Self> {
        let host = machine::hostname();
        let mut whole = machine::hardware(false)?.topology;
        let mut visible_gpus: Vec<Gpu> = Vec::new();
        let mut devices = Devices::default();
        if terms.wants_gpus {
            let cpus = whole.cpus();
            let variables = named.gpu_variables.clone();
            let variables = variables.unwrap_or_else(machine::gpu_variables);
            let found = find_gpus(&whole, &variables, run);
            whole = whole.with_gpus(found.iter().map(|device| device.gpu.clone()).collect());
            (visible_gpus, devices) =
                Devices::visible(&found, &cpus, &variables, &named.gpus, terms.is_batch_job);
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
            terms.is_batch_job && run.cores == whole.hwthreads() && run.cores > whole.core_count();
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
            return Err(does_not_fit(&host, terms, run, &inherited, &offered));
        };

        let named_cpus = named_by_scheduler(&named.cores, &whole);
        // GPUs known only by name are not among the machine's, and a stored plan must still show them.
        let has_all_gpus = offered.gpus().iter().all(|gpu| whole.gpus().contains(gpu));
        if !has_all_gpus {
            whole = whole.with_gpus(offered.gpus().to_vec());
        }
        let reservation = Reservation::around()
            .map(|around| (around.resources, Layer::of_scripts(around.holder, terms)));
        Ok(Self {
            host,
            share: run.share.clone(),
            terms: terms.clone(),
            whole: Arc::new(whole),
            offered,
            devices,
            named_cpus,
            on_empty_host,
            ranks: Layer::of_ranks(terms.depth, terms),
            scripts: Layer::of_scripts(0, terms),
            reservation,
            remembered: HashMap::new(),
        })
    }

    /// The binding for a host on which nothing can be claimed.
    pub fn regardless_of_others(&self) -> HostRecord {
        self.record(self.on_empty_host.clone(), true)
    }

    /// Binds the share to what is free, or returns what others hold. `own` counts as free, whoever has claimed it.
    pub fn choose(
        &mut self,
        claims: &Claims,
        own: &Resources,
    ) -> io::Result<std::result::Result<HostRecord, Resources>> {
        let wants_gpus = self.terms.wants_gpus;
        let all = self.all();
        let mut claimed = self.ranks.taken(claims, wants_gpus)?.without(own);
        let mut reserved = self.scripts.taken(claims, wants_gpus)?;

        // These are tried in turn. Each says what must be left alone.
        let mut attempts = Vec::new();
        let mut may_overrule_reservations = false;
        if let Some((around, siblings)) = self.reservation.clone() {
            claimed = claimed.with(&siblings.taken(claims, wants_gpus)?);
            reserved = reserved.without(&around);
            let outside = all.without(&around);
            attempts.push(claimed.with(&outside));
            may_overrule_reservations = self.bind_without(&outside).is_none();
        }
        let busy = claimed.with(&reserved);
        if let Some(named_cpus) = &self.named_cpus {
            let unnamed = Resources {
                cpus: all.cpus.difference(named_cpus),
                gpus: IdSet::default(),
            };
            attempts.push(busy.with(&unnamed));
        }
        attempts.push(busy.clone());
        if may_overrule_reservations {
            attempts.push(claimed);
        }
        for unavailable in &attempts {
            if let Some(binding) = self.bind_without(unavailable) {
                return Ok(Ok(self.record(binding, true)));
            }
        }

        let busy_gpus = Resources {
            cpus: IdSet::default(),
            gpus: busy.gpus.clone(),
        };
        if self.terms.may_share
            && let Some(binding) = self.bind_without(&busy_gpus)
        {
            return Ok(Ok(self.record(unbound(binding, &all.cpus), false)));
        }
        Ok(Err(all.without(&all.without(&busy))))
    }

    /// Claims what [`Self::choose`] has chosen, for ranks or else as the reservation of a script.
    pub fn hold(&self, claims: &Claims, record: &HostRecord, is_script: bool) -> io::Result<()> {
        if !is_script && self.terms.depth == 0 {
            return self.ranks.hold(claims, &Resources::of(record));
        }
        if !is_script {
            return hold(claims, &self.terms, record);
        }
        let resources = Resources::of(record);
        if let Some((_, siblings)) = &self.reservation {
            siblings.hold(claims, &resources)?;
        }
        self.scripts.hold(claims, &resources)
    }

    /// What the share needs of the host, as in "4 cores and 1 GPU".
    pub fn need(&self) -> String {
        let mut need = count(self.share.cores, "core");
        let gpus = Resources::of(&self.regardless_of_others()).gpus.len();
        if gpus > 0 {
            need += &format!(" and {}", count(gpus as u64, "GPU"));
        }
        need
    }

    fn all(&self) -> Resources {
        Resources {
            cpus: self.offered.cpus(),
            gpus: self.offered.gpus().iter().map(|gpu| gpu.index).collect(),
        }
    }

    fn bind_without(&mut self, unavailable: &Resources) -> Option<Binding> {
        if *unavailable == Resources::default() {
            return Some(self.on_empty_host.clone());
        }
        if let Some(known) = self.remembered.get(unavailable) {
            return known.clone();
        }
        // A core counts as busy if any of its hwthreads is claimed.
        let busy_cores = self.offered.cores_of(&unavailable.cpus);
        let busy: IdSet = busy_cores.flat_map(|(_, core)| core.cpus.iter()).collect();
        let cpus = self.offered.cpus().difference(&busy);
        let mut gpus = self.offered.gpus().to_vec();
        gpus.retain(|gpu| !unavailable.gpus.contains(gpu.index));
        let mut binding = None;
        if !cpus.is_empty() {
            binding = self
                .share
                .bind(&self.offered.restricted(&cpus).with_gpus(gpus));
        }
        if self.remembered.len() == MAX_REMEMBERED {
            self.remembered.clear();
        }
        self.remembered.insert(unavailable.clone(), binding.clone());
        binding
    }

    fn record(&self, binding: Binding, is_bound: bool) -> HostRecord {
        HostRecord {
            host: self.host.clone(),
            machine: Arc::clone(&self.whole),
            binding,
            devices: self.devices.clone(),
            is_bound,
        }
    }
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

/// The GPUs that this host shows or, if it shows none, as many as the cluster says that it has.
fn find_gpus(whole: &Topology, variables: &Inherited, run: &RunSpec) -> Vec<Device> {
    let found = machine::gpus(&whole.cpus(), variables);
    if !found.is_empty() {
        return found;
    }
    let described = whole.clone().with_even_gpus(run.gpus);
    described.gpus().iter().cloned().map(Device::from).collect()
}

/// The refusal for a host that cannot hold its share even when nothing else runs on it.
fn does_not_fit(
    host: &str,
    terms: &HostTerms,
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
    if terms.wants_gpus {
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
