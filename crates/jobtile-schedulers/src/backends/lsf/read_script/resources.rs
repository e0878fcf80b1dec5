//! Reads the resource requirements (`-R`) and GPU requirements (`-gpu`) of users' LSF scripts.

use jobtile_core::cluster::Setting;
use jobtile_core::diagnostic::{Diagnostic, Severity};
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::{MAX_GPUS, MAX_HWTHREADS};

use crate::directives::header::{CountRange, Part, Per, ScopedAmount, Spanned, Topic, value};
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

const SECTIONS: [&str; 7] = [
    "select", "order", "rusage", "span", "same", "cu", "affinity",
];

/// Reads an amount of memory. Returns `None` for zero, and for a bare number whose unit the site has not stated.
pub fn read_size(reader: &mut Reader<'_>, option: &ParsedOption) -> Option<Spanned<u64>> {
    let unit_name = reader.cluster.settings.get(Setting::LsfMemoryUnit);
    let unit = unit_name.and_then(|name| values::binary_size(&format!("1{name}"), 1));
    let size = reader.value(
        option,
        |text| values::binary_size(text.trim_end_matches('!'), unit.unwrap_or(1)),
        "a number with MB, GB or TB",
    )?;
    if unit.is_none() && option.text().ends_with(|c: char| c.is_ascii_digit()) {
        let meaning = "is in the site's own, which may be KB, MB or GB";
        // That is how most LSF sites have their users ask.
        reader.unitless_memory(option, Severity::Advice, meaning, "MB");
        return None;
    }
    (size.value > 0).then_some(size)
}

/// Reads the value of `-R`. Alternatives among compound requirements are kept as they are written.
pub fn read_requirement(reader: &mut Reader<'_>, option: &ParsedOption) {
    let text = option.text().trim_start();
    if !text.contains('{') {
        read_sections(reader, option, text);
    } else if text.contains("||") {
        reader.keep(option);
    } else {
        read_compound(reader, option);
    }
}

/// Reads a requirement such as `span[ptile=4] rusage[mem=2GB]`, and keeps what has no meaning here as an `-R` of its own.
fn read_sections(reader: &mut Reader<'_>, option: &ParsedOption, mut text: &str) {
    let mut kept: Vec<String> = Vec::new();
    while let Some((before, after)) = text.split_once('[') {
        let Some((content, rest)) = after.split_once(']') else {
            let form = "a ] after each [, and quotes around the whole";
            reader.reject(option, form);
            return;
        };
        let before = before.trim();
        let section = before.rsplit([' ', '&']).next().unwrap_or_default();
        if !SECTIONS.contains(&section) {
            let form = "select, order, rusage, span, same, cu or affinity before each [";
            reader.reject(option, form);
            return;
        }
        let outside_sections = before[..before.len() - section.len()].trim_matches([' ', '&']);
        if !outside_sections.is_empty() {
            kept.push(outside_sections.into());
        }
        let mut unread = Vec::new();
        for item in section_items(section, content) {
            if !read_item(reader, option, section, item) {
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
            ..option.clone()
        });
    }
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
fn read_item(
    reader: &mut Reader<'_>,
    requirement: &ParsedOption,
    section: &str,
    text: &str,
) -> bool {
    let option = requirement.item(text.trim());
    let option = option.with_value(option.text().trim());
    match (section, option.name.trim()) {
        ("span", "hosts") if option.text() == "1" => {
            reader.header.part().nodes = Some(Spanned::new(CountRange::exactly(1), &option.span));
            true
        }
        ("span", "ptile") if !option.text().contains(['!', ':']) => {
            reader.header.part().slots_per_node = reader.count(&option, MAX_HWTHREADS);
            true
        }
        ("span", "block") => {
            reader.header.part().slots_per_piece = value(&reader.count(&option, MAX_HWTHREADS));
            true
        }
        ("rusage", "mem") if !option.text().contains([',', ':']) => read_memory(reader, &option),
        ("affinity", _) => read_affinity(reader, option, text),
        _ => false,
    }
}

/// Reads `mem=2GB` or `mem=2GB/task`, and returns whether the amount is known.
fn read_memory(reader: &mut Reader<'_>, option: &ParsedOption) -> bool {
    let site_scope = reader.cluster.settings.get(Setting::LsfMemoryScope);
    let (amount, scope) = match option.text().split_once('/') {
        Some((amount, scope)) => (amount, Some(scope)),
        None => (option.text(), site_scope),
    };
    let Some(size) = read_size(reader, &option.with_value(amount)) else {
        return false;
    };
    let per = match scope {
        Some("task" | "slot") => Per::Cpu,
        Some("job") => Per::Job,
        Some(_) => Per::Node,
        None => {
            let doubt = "this memory is read as for each host, but a site may reserve it for each task; /host or /task settles it";
            reader.not_known(&option.span, doubt.into());
            Per::Node
        }
    };
    reader.header.part().memory = Some(size.map(|bytes| ScopedAmount::new(bytes, per)));
    true
}

/// Reads `core(4)` or `thread(4)`, and returns whether the text begins with one of them.
fn read_affinity(reader: &mut Reader<'_>, option: ParsedOption, text: &str) -> bool {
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
        ..option.with_value(count)
    };
    reader.header.part().cpus_per_piece = reader.count(&given_count, MAX_HWTHREADS);
    reader.header.counts_cores = false;
    let says_more = rest.len() > count.len() + 1;
    if says_more {
        let written = format!("affinity[{text}]");
        reader.keep_as(&ParsedOption { written, ..option }, Topic::Refinement);
    }
    true
}

/// Reads `1*{...} + 32*{...}` as a part for each term. A term without a count gets the rest of the slots of `-n`.
fn read_compound(reader: &mut Reader<'_>, option: &ParsedOption) {
    let total = reader.header.parts.pop().and_then(|part| part.slots);
    reader.header.parts.clear();
    for term in values::split_outside_quotes(option.text(), '+') {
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
        let slots = reader.count(&option.with_value(&count), MAX_PROCESSES);
        reader.header.parts.push(Part {
            slots,
            ..Part::default()
        });
        read_sections(reader, option, sections);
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
            .add(Rule::ConflictingOptions, &option.span, error);
    }
}

/// Reads the value of `-gpu`, which asks for one GPU on each host unless it says otherwise.
pub fn read_gpus(reader: &mut Reader<'_>, gpu_option: &ParsedOption) {
    reader.header.part().gpus = Some(Spanned::new(
        ScopedAmount::new(1, Per::Node),
        &gpu_option.span,
    ));
    for item in gpu_option.text().split(':').filter(|item| *item != "-") {
        let option = gpu_option.item(item);
        match option.name.as_str() {
            "num" => reader.header.part().gpus = read_gpu_count(reader, &option),
            "gmodel" => reader.header.part().gpu_type = reader.word(&option),
            "j_exclusive" if option.text() == "yes" => {}
            _ => reader.keep_as(&option, Topic::Refinement),
        }
    }
}

fn read_gpu_count(reader: &mut Reader<'_>, option: &ParsedOption) -> Option<Spanned<ScopedAmount>> {
    let (count, per) = match option.text().split_once('/') {
        Some((count, "task")) => (count, Per::Piece),
        Some((count, _)) => (count, Per::Node),
        None => (option.text(), Per::Node),
    };
    let count = reader.count(&option.with_value(count), MAX_GPUS)?;
    Some(count.map(|count| ScopedAmount::new(count, per)))
}
