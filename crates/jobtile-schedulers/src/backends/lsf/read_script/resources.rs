//! Reads the resource requirements (`-R`) and GPU requirements (`-gpu`) of users' LSF scripts.

use jobtile_core::cluster::Setting;
use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::{MAX_GPUS, MAX_HWTHREADS};

use crate::directives::header::{Part, Per, Spanned, Topic, value};
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

const SECTIONS: [&str; 7] = [
    "select", "order", "rusage", "span", "same", "cu", "affinity",
];

/// Reads an amount of memory. Returns `None` for zero, and for a bare number whose unit the site has not stated.
pub fn read_size(reader: &mut Reader<'_>, given: &ParsedOption) -> Option<Spanned<u64>> {
    let unit_name = reader.cluster.settings.get(Setting::LsfMemoryUnit);
    let unit = unit_name.and_then(|name| values::binary_size(&format!("1{name}"), 1));
    let size = reader.value(
        given,
        |text| values::binary_size(text.trim_end_matches('!'), unit.unwrap_or(1)),
        "a number with MB, GB or TB",
    )?;
    if unit.is_none() && given.text().ends_with(|c: char| c.is_ascii_digit()) {
        let meaning = "is in the site's own, which may be KB, MB or GB";
        reader.unitless_memory(given, meaning, "MB");
        return None;
    }
    (size.value > 0).then_some(size)
}

/// Reads the value of `-R`. Alternatives among compound requirements are kept as they are written.
pub fn read_requirement(reader: &mut Reader<'_>, given: &ParsedOption) {
    let text = given.text().trim_start();
    if !text.contains('{') {
        read_sections(reader, given, text);
    } else if text.contains("||") {
        reader.keep(given);
    } else {
        read_compound(reader, given);
    }
}

/// Reads a requirement such as `span[ptile=4] rusage[mem=2GB]`, and keeps what has no meaning here as an `-R` of its own.
fn read_sections(reader: &mut Reader<'_>, given: &ParsedOption, mut text: &str) {
    let mut kept: Vec<String> = Vec::new();
    while let Some((before, after)) = text.split_once('[') {
        let Some((content, rest)) = after.split_once(']') else {
            let form = "a ] after each [, and quotes around the whole";
            reject(reader, given, form);
            return;
        };
        let before = before.trim();
        let section = before.rsplit([' ', '&']).next().unwrap_or_default();
        if !SECTIONS.contains(&section) {
            let form = "select, order, rusage, span, same, cu or affinity before each [";
            reject(reader, given, form);
            return;
        }
        let outside_sections = before[..before.len() - section.len()].trim_matches([' ', '&']);
        if !outside_sections.is_empty() {
            kept.push(outside_sections.into());
        }
        let mut unread = Vec::new();
        for item in section_items(section, content) {
            if !read_item(reader, given, section, item) {
                unread.push(item);
            }
        }
        if !unread.is_empty() {
            kept.push(format!("{section}[{}]", unread.join(":")));
        }
        text = rest;
    }
    if !text.trim().is_empty() {
        kept.push(text.trim().into());
    }
    if !kept.is_empty() {
        let kept = kept.join(" ");
        let quote = if kept.contains('"') { '\'' } else { '"' };
        reader.keep(&ParsedOption {
            written: format!("-R {quote}{kept}{quote}"),
            ..given.clone()
        });
    }
}

/// Reports a value as malformed. `form` says what to write instead.
fn reject(reader: &mut Reader<'_>, given: &ParsedOption, form: &str) {
    reader.value(given, |_| None::<()>, form);
}

/// Splits a section into items, unless they have a meaning only together.
fn section_items<'a>(section: &str, content: &'a str) -> Vec<&'a str> {
    if section == "rusage" && !content.contains("||") && !content.contains("duration") {
        content.split([',', ':']).collect()
    } else if section == "span" && !content.contains(['!', ':']) {
        content.split(',').collect()
    } else {
        vec![content]
    }
}

/// Reads one item of a section, and returns whether it has a meaning here.
fn read_item(reader: &mut Reader<'_>, option: &ParsedOption, section: &str, text: &str) -> bool {
    let given = option.item(text.trim());
    let given = given.with_value(given.text().trim());
    match (section, given.name.trim()) {
        ("span", "hosts") if given.text() == "1" => {
            reader.header.part().nodes = Some(Spanned::new((1, 1), &given.span));
            true
        }
        ("span", "ptile") if !given.text().contains(['!', ':']) => {
            reader.header.part().slots_per_node = reader.count(&given, MAX_HWTHREADS);
            true
        }
        ("span", "block") => {
            reader.header.part().slots_per_piece = value(&reader.count(&given, MAX_HWTHREADS));
            true
        }
        ("rusage", "mem") if !given.text().contains([',', ':']) => read_memory(reader, &given),
        ("affinity", _) => read_affinity(reader, given, text),
        _ => false,
    }
}

/// Reads `mem=2GB` or `mem=2GB/task`, and returns whether the amount is known.
fn read_memory(reader: &mut Reader<'_>, given: &ParsedOption) -> bool {
    let site_scope = reader.cluster.settings.get(Setting::LsfMemoryScope);
    let (amount, scope) = match given.text().split_once('/') {
        Some((amount, scope)) => (amount, Some(scope)),
        None => (given.text(), site_scope),
    };
    let Some(size) = read_size(reader, &given.with_value(amount)) else {
        return false;
    };
    let per = match scope {
        Some("task" | "slot") => Per::Cpu,
        Some("job") => Per::Job,
        Some(_) => Per::Node,
        None => {
            let doubt = "this memory is read as for each host, but a site may reserve it for each task; /host or /task settles it";
            reader.not_known(&given.span, doubt.into());
            Per::Node
        }
    };
    reader.header.part().memory = Some(size.map(|bytes| (bytes, per)));
    true
}

/// Reads `core(4)` or `thread(4)`, and returns whether the text begins with one of them.
fn read_affinity(reader: &mut Reader<'_>, given: ParsedOption, text: &str) -> bool {
    let trimmed = text.trim();
    let Some(rest) = trimmed
        .strip_prefix("core(")
        .or(trimmed.strip_prefix("thread("))
    else {
        return false;
    };
    let count = rest.split([',', ')']).next().unwrap_or_default();
    let given_count = ParsedOption {
        label: "core".into(),
        ..given.with_value(count)
    };
    reader.header.part().cpus_per_piece = reader.count(&given_count, MAX_HWTHREADS);
    reader.header.counts_cores = false;
    let says_more = rest.len() > count.len() + 1;
    if says_more {
        let written = format!("affinity[{text}]");
        reader.keep_as(&ParsedOption { written, ..given }, Topic::Refinement);
    }
    true
}

/// Reads `1*{...} + 32*{...}` as a part for each term. A term without a count gets the rest of the slots of `-n`.
fn read_compound(reader: &mut Reader<'_>, given: &ParsedOption) {
    let total = reader.header.parts.pop().and_then(|part| part.slots);
    reader.header.parts.clear();
    for term in values::split_outside_quotes(given.text(), '+') {
        let unclosed = term.trim().trim_end_matches('}');
        let (factor, sections) = unclosed.split_once('{').unwrap_or((term, ""));
        let count = match factor.trim().trim_end_matches('*').trim() {
            "" => {
                let remaining =
                    value(&total).and_then(|total| total.checked_sub(reader.header.slots()));
                remaining.unwrap_or(1).to_string()
            }
            count => count.to_owned(),
        };
        let slots = reader.count(&given.with_value(&count), MAX_PROCESSES);
        reader.header.parts.push(Part {
            slots,
            ..Part::default()
        });
        read_sections(reader, given, sections);
    }
    if let Some(total) = total
        && total.value != reader.header.slots()
    {
        let error = Diagnostic::error(format!(
            "the terms add up to {} slots, but -n asks for {}",
            reader.header.slots(),
            total.value
        ));
        let error = error.at([total.span]).hint("make them agree");
        reader
            .findings
            .add(Rule::ConflictingOptions, &given.span, error);
    }
}

/// Reads the value of `-gpu`, which asks for one GPU on each host unless it says otherwise.
pub fn read_gpus(reader: &mut Reader<'_>, option: &ParsedOption) {
    reader.header.part().gpus = Some(Spanned::new((1, Per::Node), &option.span));
    for item in option.text().split(':').filter(|item| *item != "-") {
        let given = option.item(item);
        match given.name.as_str() {
            "num" => reader.header.part().gpus = read_gpu_count(reader, &given),
            "gmodel" => reader.header.part().gpu_type = reader.word(&given),
            "j_exclusive" if given.text() == "yes" => {}
            _ => reader.keep_as(&given, Topic::Refinement),
        }
    }
}

fn read_gpu_count(reader: &mut Reader<'_>, given: &ParsedOption) -> Option<Spanned<(u64, Per)>> {
    let (count, per) = match given.text().split_once('/') {
        Some((count, "task")) => (count, Per::Piece),
        Some((count, _)) => (count, Per::Node),
        None => (given.text(), Per::Node),
    };
    let count = reader.count(&given.with_value(count), MAX_GPUS)?;
    Some(count.map(|count| (count, per)))
}
