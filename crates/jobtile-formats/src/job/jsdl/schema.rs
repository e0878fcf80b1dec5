//! Describes what JSDL's schemas allow. A document that strays from them is mended, and each
//! deviation (a "liberty") is reported.

use jobtile_core::diagnostic::{Diagnostic, Diagnostics, Severity};

use super::tree::{Element, Space};

const RANGE_VALUE: &str = "UpperBoundedRange? LowerBoundedRange? Exact* Range*";
/// This lists each parent's children in their order. `?`, `*` and `+` count as in a regular
/// expression. `#` is where other namespaces may stand, and the names after it are the standard's
/// own extensions there. A prefix is given where the namespace changes.
#[rustfmt::skip]
const CONTENT: [(&str, &str); 26] = [
    ("JobDefinition", "JobDescription # sweep:Sweep*"),
    ("JobDescription", "JobIdentification? Application? Resources? DataStaging* #"),
    ("JobIdentification", "JobName? Description? JobAnnotation* JobProject* #"),
    ("Application", "ApplicationName? ApplicationVersion? Description? # posix:POSIXApplication* \
                     hpcpa:HPCProfileApplication* spmd:SPMDApplication*"),
    ("Resources", "CandidateHosts? FileSystem* ExclusiveExecution? OperatingSystem? CPUArchitecture? \
                   IndividualCPUSpeed? IndividualCPUTime? IndividualCPUCount? IndividualNetworkBandwidth? \
                   IndividualPhysicalMemory? IndividualVirtualMemory? IndividualDiskSpace? TotalCPUTime? TotalCPUCount? \
                   TotalPhysicalMemory? TotalVirtualMemory? TotalDiskSpace? TotalResourceCount? #"),
    ("CandidateHosts", "HostName+"),
    ("FileSystem", "FileSystemType? Description? MountPoint? DiskSpace? #"),
    ("OperatingSystem", "OperatingSystemType? OperatingSystemVersion? Description? #"),
    ("OperatingSystemType", "OperatingSystemName #"),
    ("CPUArchitecture", "CPUArchitectureName #"),
    ("Range", "LowerBound UpperBound"),
    ("DataStaging", "FileName FilesystemName? CreationFlag DeleteOnTermination? Source? Target? #"),
    ("Source", "URI? #"),
    ("Target", "URI? #"),
    ("POSIXApplication", "Executable? Argument* Input? Output? Error? WorkingDirectory? Environment* WallTimeLimit? \
                          FileSizeLimit? CoreDumpLimit? DataSegmentLimit? LockedMemoryLimit? MemoryLimit? \
                          OpenDescriptorsLimit? PipeSizeLimit? StackSizeLimit? CPUTimeLimit? ProcessCountLimit? \
                          VirtualMemoryLimit? ThreadCountLimit? UserName? GroupName?"),
    ("HPCProfileApplication", "Executable? Argument* Input? Output? Error? WorkingDirectory? Environment* UserName?"),
    ("SPMDApplication", "posix:Executable? posix:Argument* posix:Input? posix:Output? posix:Error? \
                         posix:WorkingDirectory? posix:Environment* posix:UserName? NumberOfProcesses? \
                         ProcessesPerHost? ThreadsPerProcess? SPMDVariation #"),
    ("Sweep", "Assignment+ Sweep* #"),
    ("Assignment", "# DocumentNode* file:FileSweep* function:Values? function:LoopInteger? function:LoopDouble?"),
    ("DocumentNode", "NamespaceBinding+ Match"),
    ("Values", "Value+"),
    ("LoopInteger", "Exception*"),
    ("LoopDouble", "Exception*"),
    ("FileSweep", "TemplateFile+ FileToken+"),
    ("TemplateFile", "jsdl:FileName jsdl:FilesystemName?"),
    ("DiskSpace", RANGE_VALUE),
];
/// Only drafts of the standard have these elements, and those of `DRAFT_OTHERS`.
const DRAFT_COUNTS: [&str; 4] = ["TileSize", "CPUCount", "ProcessCount", "ResourceCount"];
const DRAFT_OTHERS: [&str; 4] = ["Resource", "ProcessTopology", "Parameter", "Loop"];
/// This pairs attributes with the elements that may have them.
#[rustfmt::skip]
const ATTRIBUTES: [(&str, &str); 11] = [
    ("id", "JobDefinition"),
    ("name", "FileSystem DataStaging Environment POSIXApplication HPCProfileApplication SPMDApplication"),
    ("filesystemName", "Executable Argument Input Output Error WorkingDirectory Environment"),
    ("exclusiveBound", "UpperBoundedRange LowerBoundedRange LowerBound UpperBound"),
    ("epsilon", "Exact"),
    ("actualtotalcpucount", "NumberOfProcesses"),
    ("actualindividualcpucount", "ThreadsPerProcess"),
    ("ns prefix", "NamespaceBinding"),
    ("start end step", "LoopInteger LoopDouble Loop"),
    ("value", "FileToken Exception"),
    ("assignDefault", "FileToken"),
];

/// A slot is one place in a parent's content, where children of one name may stand.
struct Slot {
    name: &'static str,
    space: Option<Space>,
    is_required: bool,
    repeats: bool,
    /// All extensions share one position, because they may come in any order.
    position: usize,
}

/// Tells whether an element of this name holds a RangeValue.
pub fn is_range_value(name: &str) -> bool {
    name.starts_with("Individual") || name.starts_with("Total") || DRAFT_COUNTS.contains(&name)
}

fn content(parent: &str) -> &'static str {
    match CONTENT.iter().find(|(name, _)| *name == parent) {
        Some((_, content)) => content,
        None if is_range_value(parent) => RANGE_VALUE,
        None => "",
    }
}

fn slots(content: &'static str) -> impl Iterator<Item = Slot> {
    let extensions = content
        .split_whitespace()
        .position(|word| word == "#")
        .unwrap_or(usize::MAX);
    content
        .split_whitespace()
        .enumerate()
        .map(move |(position, word)| {
            let (prefix, name) = word.split_once(':').unwrap_or(("", word));
            Slot {
                name: name.trim_end_matches(['?', '*', '+']),
                space: Space::ALL
                    .iter()
                    .find(|(_, known, _)| *known == prefix)
                    .map(|(space, _, _)| *space),
                is_required: !word.ends_with(['?', '*', '#']),
                repeats: word.ends_with(['*', '+', '#']),
                position: position.min(extensions),
            }
        })
}

fn known_name(written: &str) -> Option<&'static str> {
    let standard = CONTENT
        .iter()
        .flat_map(|(_, content)| slots(content))
        .map(|slot| slot.name);
    standard
        .chain(DRAFT_COUNTS)
        .chain(DRAFT_OTHERS)
        .find(|name| name.eq_ignore_ascii_case(written))
}

/// This reports what strays from the standard, as warnings, or under `--strict` as errors.
pub struct Liberties<'a> {
    /// Whether a departure from the standard is an error.
    pub is_strict: bool,
    /// Where the warnings and errors go.
    pub diagnostics: &'a mut Diagnostics,
}

impl Liberties<'_> {
    /// Reports a deviation that jobtile can read past.
    pub fn take(&mut self, element: &Element, message: impl Into<String>, hint: impl Into<String>) {
        let severity = if self.is_strict {
            Severity::Error
        } else {
            Severity::Warning
        };
        self.diagnostics.push(
            Diagnostic::new(severity, message)
                .at([element.span.clone()])
                .hint(hint),
        );
    }

    /// Reports a deviation that is an error even without `--strict`.
    pub fn error(&mut self, element: &Element, message: impl Into<String>, hint: &str) {
        self.diagnostics.push(
            Diagnostic::error(message)
                .at([element.span.clone()])
                .hint(hint),
        );
    }

    /// Returns the one of `choices` that the element holds, in whatever case it is written.
    pub fn choice(&mut self, element: &Element, choices: &[&'static str]) -> Option<&'static str> {
        let name = &element.name;
        let value = element.value();
        let found = choices
            .iter()
            .copied()
            .find(|choice| choice.eq_ignore_ascii_case(value));
        match found {
            Some(right) if right != value => self.take(
                element,
                format!("{value} is read as {right}"),
                format!("write {right}"),
            ),
            Some(_) => {}
            None => self.error(
                element,
                format!("<{name}> holds {value:?}"),
                &format!("write one of {}", choices.join(", ")),
            ),
        }
        found
    }

    /// Reads an element that holds an XML boolean.
    pub fn flag(&mut self, element: &Element) -> Option<bool> {
        self.choice(element, &["true", "false", "1", "0"])
            .map(|word| matches!(word, "true" | "1"))
    }

    fn check_attributes(&mut self, element: &Element) {
        let mut allowed = Vec::new();
        for (names, owners) in ATTRIBUTES {
            if owners.split(' ').any(|owner| owner == element.name) {
                allowed.extend(names.split(' '));
            }
        }
        let mut ignored = Vec::new();
        for attribute in &element.attributes {
            let name = attribute.name.as_str();
            if attribute.is_qualified || allowed.contains(&name) {
                continue;
            }
            match allowed
                .iter()
                .find(|right| right.eq_ignore_ascii_case(name))
            {
                Some(right) => self.take(
                    element,
                    format!("the attribute {name} is read as {right}"),
                    format!("write {right}"),
                ),
                None => ignored.push(name),
            }
        }
        if !ignored.is_empty() {
            let message = format!(
                "<{}> has no attribute {}, so that is ignored",
                element.name,
                ignored.join(" or ")
            );
            self.take(
                element,
                message,
                "remove it, or give it a namespace of its own",
            );
        }
    }

    /// Gives an element of a standard namespace its right name. One that the standard lacks becomes
    /// foreign.
    fn identify(&mut self, child: &mut Element, parent: &Element, slot: Option<&Slot>) {
        let Some(name) = slot
            .map(|slot| slot.name)
            .or_else(|| known_name(&child.name))
        else {
            self.take(
                child,
                format!("JSDL has no <{}>", child.name),
                "remove it, or give it a namespace of its own",
            );
            child.space = Space::Foreign;
            return;
        };
        if name != child.name {
            self.take(
                child,
                format!("<{}> is read as <{name}>", child.name),
                format!("write {name}"),
            );
            child.name = name.into();
        }
        match slot.map(|slot| slot.space.unwrap_or(parent.space)) {
            Some(space)
                if *child.uri == *space.uri()
                    || (child.uri == parent.uri && space == parent.space) => {}
            Some(space) => self.take(
                child,
                format!("<{name}> is in the namespace {}", child.uri),
                format!("it belongs in {}", space.uri()),
            ),
            None if DRAFT_COUNTS.contains(&name) || DRAFT_OTHERS.contains(&name) => self.take(
                child,
                format!("<{name}> is from a draft of the standard"),
                "`jobtile convert --to jsdl` writes the final form",
            ),
            None => {
                let mut homes = Vec::new();
                for (home, content) in CONTENT {
                    if slots(content).any(|slot| slot.name == name) {
                        homes.push(format!("<{home}>"));
                    }
                }
                self.take(
                    child,
                    format!("<{name}> does not belong in <{}>", parent.name),
                    format!("move it into {}", homes.join(" or ")),
                );
            }
        }
    }

    /// Checks an element and everything below it against the schemas, and corrects their names.
    pub fn mend(&mut self, element: &mut Element) {
        self.check_attributes(element);
        if element.name == "Value" {
            return;
        }
        let slots: Vec<Slot> = slots(content(&element.name)).collect();
        let counts = self.mend_children(element, &slots);
        self.check_required(element, &slots, &counts);
        self.check_text(element, &slots);
    }

    /// Mends the children, checks their order, and returns how many stand in each slot.
    fn mend_children(&mut self, element: &mut Element, slots: &[Slot]) -> Vec<usize> {
        let mut children = std::mem::take(&mut element.children);
        let mut counts = vec![0; slots.len()];
        // These describe the first child in the furthest slot so far.
        let mut furthest_position = None;
        let mut furthest_name = String::new();
        let mut is_in_order = true;
        for child in &mut children {
            let is_extension = !child.is_standard();
            let slot_name = if is_extension { "#" } else { &child.name };
            let found = slots
                .iter()
                .position(|slot| slot.name.eq_ignore_ascii_case(slot_name));
            if !is_extension {
                self.identify(child, element, found.map(|found| &slots[found]));
            } else if found.is_none() || child.uri.is_empty() {
                let message = format!(
                    "<{}> is an extension, which cannot stand in <{}> like this",
                    child.name, element.name
                );
                self.take(
                    child,
                    message,
                    "give it a namespace, and move it to the end of <JobDescription>",
                );
            }
            if let Some(found) = found {
                let slot = &slots[found];
                counts[found] += 1;
                if counts[found] == 2 && !slot.repeats {
                    self.take(
                        child,
                        format!("<{}> is given twice", child.name),
                        "give it once",
                    );
                } else if is_in_order && furthest_position > Some(slot.position) {
                    is_in_order = false;
                    self.take(
                        child,
                        format!("<{}> is out of order", child.name),
                        format!("move it before <{furthest_name}>"),
                    );
                }
                if furthest_position < Some(slot.position) {
                    furthest_position = Some(slot.position);
                    furthest_name = child.name.clone();
                }
            }
            if child.is_standard() {
                self.mend(child);
            }
        }
        element.children = children;
        counts
    }

    fn check_required(&mut self, element: &Element, slots: &[Slot], counts: &[usize]) {
        for (slot, count) in slots.iter().zip(counts) {
            if !slot.is_required || *count > 0 {
                continue;
            }
            let hint = if slot.name == "CreationFlag" {
                "add one; overwrite is assumed"
            } else {
                "add one"
            };
            self.take(
                element,
                format!("<{}> has no <{}>", element.name, slot.name),
                hint,
            );
        }
    }

    fn check_text(&mut self, element: &Element, slots: &[Slot]) {
        if element.value().is_empty() {
            return;
        }
        if is_range_value(&element.name) {
            self.take(
                element,
                format!(
                    "<{}> holds a bare value, which is read as exact",
                    element.name
                ),
                "put it in <Exact>",
            );
        } else if !slots.is_empty() {
            self.take(
                element,
                format!("the text in <{}> is ignored", element.name),
                "remove it",
            );
        }
    }
}
