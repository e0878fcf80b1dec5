//! Writes a job's `Resources` element.

use jobtile_core::fields::parsed;
use jobtile_core::job::{Geometry, HostConstraint, Job, Range, architecture_family};
use jobtile_core::units::{BitRate, Bytes, MAX_BYTES, Seconds};
use jobtile_core::value::{Table, Value};

use super::tag::{Tag, is_xml_name};
use super::{text_of, texts_of};
use crate::job::jsdl::resources::{AMOUNTS, Amount, Unit};

const SYSTEMS: [&str; 6] = ["LINUX", "MACOS", "AIX", "Solaris", "FreeBSD", "WINNT"];

/// Writes a RangeValue from pairs of a minimum and a maximum, which is `None` for an open range.
fn range_value(name: &str, mut ranges: Vec<(u64, Option<u64>)>) -> Option<Tag> {
    // The schema allows one open range, followed by exact values and then by closed ranges.
    ranges.sort_by_key(|(min, max)| (max.is_some(), *max != Some(*min), *min));
    ranges.dedup_by(|later, earlier| later == earlier || later.1.is_none());
    let mut tags = Vec::new();
    for (min, max) in ranges {
        tags.push(match max {
            None => Tag::text("jsdl:LowerBoundedRange", min),
            Some(max) if max == min => Tag::text("jsdl:Exact", min),
            Some(max) => Tag::parent(
                "jsdl:Range",
                vec![
                    Tag::text("jsdl:LowerBound", min),
                    Tag::text("jsdl:UpperBound", max),
                ],
            ),
        });
    }
    Tag::around(&format!("jsdl:{name}"), tags)
}

fn file_systems(job: &Job) -> Vec<Tag> {
    let mut tags = Vec::new();
    for mount in &job.mounts {
        let needed = &mount.needed;
        if !is_xml_name(&needed.name) {
            continue;
        }
        let mut tag = Tag::empty("jsdl:FileSystem").with("name", &needed.name);
        if let Some(kind) = needed.kind {
            tag.children.push(Tag::text("jsdl:FileSystemType", kind));
        }
        if let Some(path) = &needed.path {
            tag.children.push(Tag::text("jsdl:MountPoint", path));
        }
        if let Some(space) = needed.space {
            tag.children
                .extend(range_value("DiskSpace", vec![(space.0, None)]));
        }
        tags.push(tag);
    }
    tags
}

fn operating_system(table: &Table) -> Option<Tag> {
    let mut tags = Vec::new();
    if let Some(system) = texts_of(table, "operating_system").first() {
        let standard_name = SYSTEMS
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(system))
            .unwrap_or("other");
        let name = Tag::text("jsdl:OperatingSystemName", standard_name);
        tags.push(Tag::parent("jsdl:OperatingSystemType", vec![name]));
    }
    if let Some(kernel) = text_of(table, "kernel") {
        tags.push(Tag::text("jsdl:OperatingSystemVersion", kernel));
    }
    Tag::around("jsdl:OperatingSystem", tags)
}

fn cpu_speed(geometry: &Geometry) -> Option<Tag> {
    let mut speeds = Vec::new();
    for constraint in &geometry.constraints {
        let HostConstraint::CpuSpeed(ranges) = constraint else {
            continue;
        };
        for &(min, max) in ranges {
            if max == u64::MAX {
                speeds.push((min, None));
            } else if min <= max && max > 0 {
                speeds.push((min, Some(max)));
            }
        }
    }
    range_value("IndividualCPUSpeed", speeds)
}

/// Adds up the memory of all processes, if their number and the memory of each are fixed.
fn memory_of_processes(geometry: &Geometry) -> Option<u64> {
    let mut total: u64 = 0;
    for component in &geometry.components {
        let processes = component.processes.fixed()? as u64;
        total = total.checked_add(component.memory?.0.checked_mul(processes)?)?;
    }
    if total <= MAX_BYTES {
        Some(total)
    } else {
        None
    }
}

fn quantity(value: &Value, unit: Unit) -> Option<u64> {
    match unit {
        Unit::Bytes => parsed(value).ok().map(|Bytes(bytes)| bytes),
        Unit::Seconds => parsed(value).ok().map(|Seconds(seconds)| seconds),
        Unit::BitRate => parsed(value).ok().map(|BitRate(rate)| rate),
    }
}

fn amount(amount: Amount, geometry: &Geometry, table: &Table) -> Option<Tag> {
    let mut min = table
        .get(amount.key)
        .and_then(|item| quantity(&item.value, amount.unit));
    if min.is_none() && amount.key == "total_memory" {
        min = memory_of_processes(geometry);
    }
    range_value(amount.element, vec![(min?, None)])
}

/// Writes the ranges that `range_of` finds in the variants of the geometry.
fn counts(
    name: &str,
    geometry: &Geometry,
    range_of: fn(&Geometry) -> Option<Range>,
) -> Option<Tag> {
    let mut ranges = Vec::new();
    for variant in geometry.variants() {
        let Some(range) = range_of(&variant) else {
            continue;
        };
        let max = if range.is_bounded() {
            Some(range.max as u64)
        } else {
            None
        };
        ranges.push((range.min as u64, max));
    }
    range_value(name, ranges)
}

fn tile_sizes(geometry: &Geometry) -> Option<Range> {
    let tile = geometry.tile?;
    let min = tile.range.min.max(tile.step.into()).min(tile.range.max);
    Some(Range { min, ..tile.range })
}

/// Writes the `Resources` element, unless it would be empty.
pub fn resources(job: &Job, table: &Table) -> Option<Tag> {
    let geometry = &job.geometry;
    let mut tags = Vec::new();
    if let Some(hosts) = &geometry.hosts {
        let names = hosts.iter().map(|host| Tag::text("jsdl:HostName", host));
        tags.extend(Tag::around("jsdl:CandidateHosts", names.collect()));
    }
    tags.extend(file_systems(job));
    if table.has("exclusive") {
        tags.push(Tag::text("jsdl:ExclusiveExecution", geometry.exclusive));
    }
    tags.extend(operating_system(table));
    if let Some(architecture) = texts_of(table, "architecture").first() {
        let name = Tag::text(
            "jsdl:CPUArchitectureName",
            architecture_family(architecture),
        );
        tags.push(Tag::parent("jsdl:CPUArchitecture", vec![name]));
    }
    tags.extend(cpu_speed(geometry));
    for entry in AMOUNTS {
        tags.extend(amount(entry, geometry, table));
        // The schema puts each CPU count right after the matching CPU time.
        match entry.element {
            "IndividualCPUTime" => tags.extend(counts("IndividualCPUCount", geometry, tile_sizes)),
            "TotalCPUTime" => tags.extend(counts("TotalCPUCount", geometry, |variant| {
                variant.totals.cores
            })),
            _ => {}
        }
    }
    tags.extend(counts("TotalResourceCount", geometry, |variant| {
        variant.totals.nodes
    }));
    Tag::around("jsdl:Resources", tags)
}
