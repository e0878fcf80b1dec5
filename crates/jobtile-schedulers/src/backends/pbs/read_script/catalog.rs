//! The resources that PBS and Torque have of their own, and the checks of a resource's name.

use jobtile_core::diagnostic::{Diagnostic, nearest};

use super::forms::is_among;
use crate::backends::pbs::Pbs;
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;

/// The resources of PBS that belong in a chunk.
pub const PRO_CHUNK: &str = "ncpus mem vmem mpiprocs ompthreads host vnode arch vntype aoe eoe hbmem naccelerators \
    accelerator accelerator_model accelerator_memory accelerator_group";
/// The resources of PBS that are for the whole job.
pub const PRO_JOB: &str = "select place nodes walltime min_walltime max_walltime soft_walltime cput pcput pmem pvmem \
    file nice software site preempt_targets pstate pgov pcap_node pcap_accelerator";
/// The resources that PBS has only on a Cray.
const CRAY: &str = "mppwidth mppdepth mppnppn mppnodes mpplabels mppmem mpphost mpparch";
/// The resources of Torque, many of which it only hands on to Moab.
const TORQUE: &str = "advres arch cpuclock cput ddisk deadline depend dmem epilogue feature file flags gattr geometry \
    gmetric gpus gres host hostlist image jgroup jobflags latency loglevel maxmem mem mics minpreempttime \
    minprocspeed minwclimit naccesspolicy nallocpolicy ncpus nice nodes nodeset opsys os other partition pcput pmem \
    pref procs procs_bitmap prologue pvmem qos queuejob reqattr retrycc retrycount rmtype select sid signal size \
    software spriority stagein subnode subnode_list taskdistpolicy template termsig termtime tid tpn trig trl var \
    vcores vmem walltime wcrequeue";

/// The resources whose names are most often mistyped.
const OFTEN_MISTYPED: [&str; 9] = [
    "walltime",
    "select",
    "place",
    "nodes",
    "ncpus",
    "mpiprocs",
    "ompthreads",
    "ngpus",
    "procs",
];

/// Returns the resource that is meant by another scheduler's name for it.
fn meant_by_foreign_name(name: &str) -> Option<&'static str> {
    match name {
        "memory" | "h_vmem" | "h_data" | "mem_free" => Some("mem"),
        "time" | "h_rt" | "s_rt" => Some("walltime"),
        _ => None,
    }
}

/// Returns a resource under the name by which PBS knows it. PBS ignores the case of a name.
pub fn in_lower_case(mut resource: ParsedOption) -> ParsedOption {
    let lower = resource.name.to_ascii_lowercase();
    if Pbs::Pro.has_resource(&lower) {
        resource.name = lower;
    }
    resource
}

impl Pbs {
    fn has_resource(self, name: &str) -> bool {
        let is_own = match self {
            Self::Pro => is_among(name, PRO_CHUNK) || is_among(name, PRO_JOB),
            Self::Torque => is_among(name, TORQUE),
        };
        is_own || is_among(name, CRAY)
    }

    /// Warns of a resource that the scheduler lacks, if it looks like a mistake.
    ///
    /// Most PBS sites add resources, so there only a near miss or one of Torque's is suspect. Few Torque sites do.
    pub(super) fn check_resource_name(self, reader: &mut Reader<'_>, resource: &ParsedOption) {
        let name = resource.name.as_str();
        if self.has_resource(name) {
            return;
        }
        let is_torques = Self::Torque.has_resource(name);
        let similar = nearest(name, OFTEN_MISTYPED)
            .filter(|similar| *similar != name && !is_torques && name != "pcpus");
        let hint = if let Some(similar) = similar.or(meant_by_foreign_name(name)) {
            format!("did you mean `{similar}`?")
        } else if !reader.is_for_own_cluster() {
            return;
        } else if self == Self::Torque {
            "remove it, or check its spelling".into()
        } else if is_torques {
            "it is Torque's; remove it, or ask the site for its own".into()
        } else {
            return;
        };
        let warning = Diagnostic::warning(format!(
            "`{name}` is no resource, unless the site has added it"
        ));
        reader
            .findings
            .add(Rule::UnknownOption, &resource.span, warning.hint(hint));
    }
}
