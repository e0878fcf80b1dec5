//! A job as JSDL. The nearest standard elements are written and read back; whatever then differs from the job goes into
//! jobtile's own namespace, so that nothing can be lost.

use jobtile_core::diagnostic::{Diagnostics, Source};
use jobtile_core::fields::{self, list_of, parsed};
use jobtile_core::job::{
    Demand, IfExists, Job, Key, Launcher, Limit, Piece, Range, Template, architecture_family,
};
use jobtile_core::location::{self, Location};
use jobtile_core::units::{BitRate, Bytes, Seconds};
use jobtile_core::value::{Table, Value};
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::application::PATHS;
use super::resources::{AMOUNTS, Unit};
use super::tree::Space;
use super::{Document, write_sweep};
use crate::job::{Options, canonical, differing_keys};

const VARIATIONS: &str = "http://www.ogf.org/jsdl/2007/02/jsdl-spmd/";
const SYSTEMS: [&str; 6] = ["LINUX", "MACOS", "AIX", "Solaris", "FreeBSD", "WINNT"];

#[derive(Clone, Default)]
pub struct Tag {
    /// With its prefix.
    pub name: String,
    pub attributes: Vec<(String, String)>,
    pub text: Template,
    pub children: Vec<Tag>,
}

/// XML cannot hold most control characters, and reads a carriage return as a line feed.
fn legal(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() && !"\n\t".contains(c) || matches!(c, '\u{fffe}' | '\u{ffff}'),
        " ",
    )
}

impl Tag {
    pub fn text(name: &str, text: impl ToString) -> Self {
        Self {
            name: name.into(),
            text: Template::literal(&text.to_string()),
            ..Self::default()
        }
    }

    /// Nothing if it would be empty.
    pub fn around(name: &str, children: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        let children: Vec<Self> = children.into_iter().flatten().collect();
        (!children.is_empty()).then(|| Self {
            name: name.into(),
            children,
            ..Self::default()
        })
    }

    pub fn with(mut self, attribute: &str, value: impl ToString) -> Self {
        self.attributes.push((attribute.into(), value.to_string()));
        self
    }

    /// The file system that a path starts at, and the element with the rest of it.
    pub fn below(name: &str, written: &str) -> (Option<String>, Self) {
        let start = written
            .strip_prefix("{{filesystem.")
            .and_then(|rest| rest.split_once("}}"));
        let start = start
            .filter(|(own, rest)| is_xml_name(own) && (rest.is_empty() || rest.starts_with('/')));
        let text = start
            .map_or(written, |(_, rest)| rest.trim_start_matches('/'))
            .parse()
            .unwrap_or_default();
        (
            start.map(|(own, _)| own.into()),
            Self {
                name: name.into(),
                text,
                ..Self::default()
            },
        )
    }

    fn path(name: &str, written: &str) -> Self {
        let (file_system, tag) = Self::below(name, written);
        file_system
            .into_iter()
            .fold(tag, |tag, name| tag.with("filesystemName", name))
    }

    fn uses(&self, prefix: &str) -> bool {
        self.name.split(':').next() == Some(prefix)
            || self.children.iter().any(|child| child.uses(prefix))
    }

    fn write(&self, out: &mut quick_xml::Writer<Vec<u8>>) -> std::io::Result<()> {
        let (values, text) = (
            self.attributes
                .iter()
                .map(|(_, value)| legal(value))
                .collect::<Vec<_>>(),
            legal(&self.text.shown()),
        );
        let attributes = self
            .attributes
            .iter()
            .zip(&values)
            .map(|((name, _), value)| (name.as_str(), value.as_str()));
        let element = out.create_element(&self.name).with_attributes(attributes);
        match &self.children[..] {
            [] if text.is_empty() => element.write_empty(),
            [] => element.write_text_content(BytesText::from_escaped(
                quick_xml::escape::partial_escape(&text),
            )),
            children => element
                .write_inner_content(|out| children.iter().try_for_each(|child| child.write(out))),
        }
        .map(drop)
    }

    fn document(&self) -> String {
        let used = Space::ALL.iter().filter(|(_, prefix, _)| self.uses(prefix));
        let root = used.fold(self.clone(), |root, (_, prefix, uri)| {
            root.with(&format!("xmlns:{prefix}"), uri)
        });
        let mut out = quick_xml::Writer::new_with_indent(Vec::new(), ' ', 2);
        // Writing to memory cannot fail.
        let _ = out
            .write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))
            .and_then(|()| root.write(&mut out));
        String::from_utf8_lossy(&out.into_inner()).into_owned() + "\n"
    }
}

fn is_xml_name(name: &str) -> bool {
    fields::is_variable(&name.replace(['-', '.'], "0"))
}

fn text_of(table: &Table, key: &str) -> Option<String> {
    fields::text(&table.get(key)?.value).ok()
}

fn texts_of(table: &Table, key: &str) -> Vec<String> {
    table
        .get(key)
        .and_then(|item| list_of(fields::text)(&item.value).ok())
        .unwrap_or_default()
}

pub fn tables_of<'a>(table: &'a Table, key: &str) -> Vec<&'a Table> {
    let Some(Value::List(items)) = table.get(key).map(|item| &item.value) else {
        return Vec::new();
    };
    items
        .iter()
        .filter_map(|item| fields::table(&item.value).ok())
        .collect()
}

/// A RangeValue of ranges, in which a missing upper end is `None`.
fn range_value(name: &str, ranges: impl IntoIterator<Item = (u64, Option<u64>)>) -> Option<Tag> {
    let mut ranges: Vec<(u64, Option<u64>)> = ranges.into_iter().collect();
    ranges.sort_by_key(|(min, max)| (max.is_some(), *max != Some(*min), *min));
    ranges.dedup_by(|later, earlier| later == earlier || later.1.is_none());
    let part = |(min, max): (u64, Option<u64>)| match max {
        None => Some(Tag::text("jsdl:LowerBoundedRange", min)),
        Some(max) if max == min => Some(Tag::text("jsdl:Exact", min)),
        Some(max) => Tag::around(
            "jsdl:Range",
            [
                Some(Tag::text("jsdl:LowerBound", min)),
                Some(Tag::text("jsdl:UpperBound", max)),
            ],
        ),
    };
    Tag::around(&format!("jsdl:{name}"), ranges.into_iter().map(part))
}

fn application(job: &Job, table: &Table, processes: Option<u64>) -> Option<Tag> {
    let (geometry, first) = (&job.geometry, &job.geometry.components[0]);
    let own = tables_of(table, "component")
        .into_iter()
        .find(|part| part.has("command"))
        .unwrap_or(table);
    let mut words = texts_of(own, "command");
    words.extend(
        job.script
            .iter()
            .flat_map(|script| ["bash".into(), "-c".into(), Template::escape(script)]),
    );
    let executable = (!words.is_empty()).then(|| Tag::path("posix:Executable", &words.remove(0)));
    let arguments = words
        .into_iter()
        .chain(texts_of(table, "arguments"))
        .map(|word| Some(Tag::path("posix:Argument", &word)));
    let paths =
        PATHS.map(|(name, key)| Some(Tag::path(&format!("posix:{name}"), &text_of(table, key)?)));
    let variables = table
        .get("environment")
        .and_then(|item| fields::table(&item.value).ok())
        .into_iter()
        .flat_map(|all| {
            all.iter().map(|entry| {
                Some(
                    Tag::path("posix:Environment", &text_of(all, &entry.key)?)
                        .with("name", &entry.key),
                )
            })
        });
    let program: Vec<Option<Tag>> = [executable]
        .into_iter()
        .chain(arguments)
        .chain(paths)
        .chain(variables)
        .collect();
    let limits = job
        .limits
        .iter()
        .filter(|(_, amount)| *amount != Limit::UNLIMITED);
    let limits = limits.map(|(limit, amount)| {
        Some(Tag::text(
            &format!("posix:{}", Limit::ALL[*limit as usize].2),
            amount,
        ))
    });
    let walltime = job
        .walltime
        .filter(|_| table.has("walltime"))
        .map(|time| Tag::text("posix:WallTimeLimit", time.0));
    let identity = [
        ("posix:UserName", &job.user),
        ("posix:GroupName", &job.group),
    ]
    .map(|(name, own)| Some(Tag::text(name, own.as_ref()?)));
    let posix_only = [walltime].into_iter().chain(limits).chain(identity);

    let has = |key: Key| job.draft.keys().iter().any(|path| path.key == key);
    let all: Option<i64> = geometry
        .components
        .iter()
        .map(|part| part.processes.fixed())
        .sum();
    let all = all
        .map(|all| all as u64)
        .or(processes)
        .filter(|_| has(Key::Processes) || has(Key::Component) || all.is_none());
    let each_host = geometry
        .limits
        .node
        .as_ref()
        .and_then(|limit| limit.constant());
    let each_host = each_host
        .filter(|each| geometry.limits.exact || all.is_some_and(|all| all % *each as u64 == 0));
    let counts = [
        all.map(|all| Tag::text("spmd:NumberOfProcesses", all)),
        each_host.map(|each| Tag::text("spmd:ProcessesPerHost", each)),
        first
            .threads
            .constant()
            .filter(|_| has(Key::ThreadsPerProcess))
            .map(|threads| Tag::text("spmd:ThreadsPerProcess", threads)),
    ];
    let variation = match job.launcher {
        Some(Launcher::Openmpi) => "OpenMPI",
        Some(Launcher::Hydra) => "MPICH2",
        Some(Launcher::Intel) => "IntelMPI",
        Some(Launcher::Direct) => "None",
        None if all.is_none_or(|all| all == 1) && geometry.filler().is_none() => "None",
        _ => "MPI",
    };
    let is_spmd = counts.iter().any(Option::is_some) || job.launcher.is_some();
    let (serial, parallel) = if is_spmd {
        (Vec::new(), program)
    } else {
        (program, Vec::new())
    };
    let variation =
        is_spmd.then(|| Tag::text("spmd:SPMDVariation", format!("{VARIATIONS}{variation}")));
    let wanted = text_of(table, "application").unwrap_or_default();
    let (name, version) = wanted.split_once('@').unwrap_or((&wanted, ""));
    let named = [
        ("jsdl:ApplicationName", name),
        ("jsdl:ApplicationVersion", version),
    ];
    let kinds = [
        Tag::around(
            "posix:POSIXApplication",
            serial.into_iter().chain(posix_only),
        ),
        Tag::around(
            "spmd:SPMDApplication",
            parallel.into_iter().chain(counts).chain([variation]),
        ),
    ];
    Tag::around(
        "jsdl:Application",
        named
            .map(|(tag, text)| (!text.is_empty()).then(|| Tag::text(tag, text)))
            .into_iter()
            .chain(kinds),
    )
}

fn resources(job: &Job, table: &Table) -> Option<Tag> {
    let geometry = &job.geometry;
    let hosts = geometry
        .hosts
        .iter()
        .flat_map(|hosts| hosts.iter())
        .map(|host| Some(Tag::text("jsdl:HostName", host)));
    let mut all = vec![Tag::around("jsdl:CandidateHosts", hosts)];
    for needed in job
        .mounts
        .iter()
        .map(|mount| &mount.needed)
        .filter(|needed| is_xml_name(&needed.name))
    {
        let parts = [
            needed
                .kind
                .map(|kind| Tag::text("jsdl:FileSystemType", kind)),
            needed
                .path
                .as_ref()
                .map(|path| Tag::text("jsdl:MountPoint", path)),
            range_value("DiskSpace", needed.space.map(|space| (space.0, None))),
        ];
        all.push(Some(
            Tag::around("jsdl:FileSystem", parts)
                .unwrap_or(Tag::text("jsdl:FileSystem", ""))
                .with("name", &needed.name),
        ));
    }
    all.push(
        table
            .has("exclusive")
            .then(|| Tag::text("jsdl:ExclusiveExecution", geometry.exclusive)),
    );
    let system = texts_of(table, "operating_system").first().map(|own| {
        *SYSTEMS
            .iter()
            .find(|name| name.eq_ignore_ascii_case(own))
            .unwrap_or(&"other")
    });
    let system = Tag::around(
        "jsdl:OperatingSystemType",
        [system.map(|name| Tag::text("jsdl:OperatingSystemName", name))],
    );
    all.push(Tag::around(
        "jsdl:OperatingSystem",
        [
            system,
            text_of(table, "kernel").map(|own| Tag::text("jsdl:OperatingSystemVersion", own)),
        ],
    ));
    let architecture = texts_of(table, "architecture")
        .first()
        .map(|name| Tag::text("jsdl:CPUArchitectureName", architecture_family(name)));
    all.push(Tag::around("jsdl:CPUArchitecture", [architecture]));
    let speeds = geometry.demands.iter().flat_map(|demand| {
        if let Demand::CpuSpeed(ranges) = demand {
            &ranges[..]
        } else {
            &[]
        }
    });
    all.push(range_value(
        "IndividualCPUSpeed",
        speeds
            .filter(|(min, max)| min <= max && *max > 0)
            .map(|(min, max)| (*min, Some(*max).filter(|max| *max < u64::MAX))),
    ));

    let mut ranks_memory = geometry
        .components
        .iter()
        .map(|part| part.memory?.0.checked_mul(part.processes.fixed()? as u64));
    let ranks_memory = ranks_memory
        .try_fold(0u64, |sum, own| sum.checked_add(own?))
        .filter(|sum| *sum <= jobtile_core::units::MAX_BYTES);
    let amounts = AMOUNTS.map(|(name, key, unit)| {
        let amount = table.get(key).and_then(|item| match unit {
            Unit::Bytes => parsed(&item.value).ok().map(|Bytes(bytes)| bytes),
            Unit::Seconds => parsed(&item.value).ok().map(|Seconds(seconds)| seconds),
            Unit::BitRate => parsed(&item.value).ok().map(|BitRate(rate)| rate),
        });
        range_value(
            name,
            amount
                .or(ranks_memory.filter(|_| key == "total_memory"))
                .map(|amount| (amount, None)),
        )
    });
    let counts = |name: &str, of: &dyn Fn(&jobtile_core::job::Geometry) -> Option<Range>| {
        let ranges = geometry.variants().filter_map(|variant| of(&variant));
        range_value(
            name,
            ranges.map(|range| {
                (
                    range.min as u64,
                    range.is_bounded().then_some(range.max as u64),
                )
            }),
        )
    };
    let tile = counts("IndividualCPUCount", &|one| {
        one.tile.map(|tile| Range {
            min: tile.range.min.max(tile.step.into()).min(tile.range.max),
            ..tile.range
        })
    });
    all.extend(
        [
            &amounts[..1],
            &[tile],
            &amounts[1..6],
            &[counts("TotalCPUCount", &|one| one.totals.cores)],
            &amounts[6..],
        ]
        .concat(),
    );
    all.push(counts("TotalResourceCount", &|one| one.totals.nodes));
    Tag::around("jsdl:Resources", all)
}

/// A path or a URL as a URI.
fn uri(far: &Template) -> Template {
    let sample = far.fill(|_| "1".into());
    let is_path = location::scheme(&sample).is_none();
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    let start = match sample.parse() {
        Ok(Location::Path(path)) if is_path && path.starts_with('/') => "file://",
        _ if is_path && !sample.chars().all(is_plain) => "file://./",
        _ => "",
    };
    let each = far.0.iter().map(|piece| match piece {
        Piece::Text(text) if is_path => Piece::Text(location::encoded(text)),
        Piece::Text(text) => Piece::Text(text.replace(' ', "%20")),
        other => other.clone(),
    });
    Template(
        [Piece::Text(start.into())]
            .into_iter()
            .chain(each)
            .collect(),
    )
}

fn staging(job: &Job, table: &Table) -> Vec<Option<Tag>> {
    let written = tables_of(table, "stage_in")
        .into_iter()
        .chain(tables_of(table, "stage_out"));
    let each = job.transfers().zip(written).map(|(one, written)| {
        let (own, end) = if one.key == Key::StageIn {
            ("to", "jsdl:Source")
        } else {
            ("from", "jsdl:Target")
        };
        let own = text_of(written, own)
            .filter(|own| own.starts_with("{{filesystem.") && !own.ends_with('/'));
        let (file_system, file) = Tag::below("jsdl:FileName", &own.unwrap_or(one.file.written()));
        let flag = match one.if_exists {
            IfExists::Fail => "dontOverwrite",
            IfExists::Overwrite => "overwrite",
            IfExists::Append => "append",
        };
        let parts = [
            Some(file),
            file_system.map(|name| Tag::text("jsdl:FilesystemName", name)),
            Some(Tag::text("jsdl:CreationFlag", flag)),
            one.delete_after
                .then(|| Tag::text("jsdl:DeleteOnTermination", true)),
            Tag::around(
                end,
                [one.far.as_ref().map(|far| Tag {
                    text: uri(far),
                    ..Tag::text("jsdl:URI", "")
                })],
            ),
        ];
        Tag::around("jsdl:DataStaging", parts)
    });
    each.collect()
}

/// The document, and the keys that only jobtile's namespace holds. `processes` is what a plan gives, if there is one.
pub fn write(job: &Job, processes: Option<u64>) -> (String, Vec<String>) {
    let table = &canonical(&job.draft.table);
    let notes = [
        ("jsdl:JobName", "name"),
        ("jsdl:Description", "description"),
        ("jsdl:JobAnnotation", "annotations"),
        ("jsdl:JobProject", "account"),
    ];
    let notes = notes.into_iter().flat_map(|(tag, key)| {
        texts_of(table, key)
            .into_iter()
            .map(move |text| Some(Tag::text(tag, text)))
    });
    let parts = [
        Tag::around("jsdl:JobIdentification", notes),
        application(job, table, processes),
        resources(job, table),
    ];
    let description = Tag::around(
        "jsdl:JobDescription",
        parts.into_iter().chain(staging(job, table)),
    );
    let mut root = Tag {
        children: vec![description.unwrap_or(Tag::text("jsdl:JobDescription", ""))],
        ..Tag::text("jsdl:JobDefinition", "")
    };
    write_sweep::add(&mut root, job, table);

    let mut diagnostics = Diagnostics::default();
    let read_back = Document::read(
        &Source::new("", root.document()),
        Options::default(),
        &mut diagnostics,
    )
    .ok();
    let read_back = read_back
        .and_then(|document| document.draft(1, &mut diagnostics))
        .unwrap_or_default();
    let keys = differing_keys(table, &canonical(&read_back.table));
    root.children[0].children.extend(keys.iter().map(|key| {
        match table.get(key) {
            Some(item) => Tag::text("jobtile:Key", &item.value).with("name", key),
            None => Tag::text("jobtile:Key", "")
                .with("name", key)
                .with("absent", true),
        }
    }));
    (
        root.document(),
        keys.into_iter().filter(|key| table.has(key)).collect(),
    )
}
