//! What the few pipelines print with which scripts count their slots and hosts.

use super::Command;
use super::word::calculated;
use crate::batch::phrase::{Fact, Phrase};

enum Stream {
    Line(Phrase),
    /// As many lines as this fact counts, each beginning with a host.
    Hosts(Fact),
    /// A count, and then the name of a file.
    Counted(Phrase),
    /// One line, with a host for each slot.
    Words,
}

fn opened(file: &Phrase) -> Option<Stream> {
    let files = [
        (Fact::HostLines, Fact::Slots),
        (Fact::HostCounts, Fact::Nodes),
    ];
    files
        .into_iter()
        .find(|(own, _)| file.is(*own))
        .map(|(_, lines)| Stream::Hosts(lines))
}

/// Nothing if that is not known.
pub fn printed_by<'a>(
    stages: impl Iterator<Item = &'a Command>,
    count: impl Fn(Fact) -> Phrase,
) -> Option<Phrase> {
    let mut stream = None;
    for command in stages {
        if matches!(&command.words[1..], [only] if command.name() == "echo" && only.value.is(Fact::HostWords))
        {
            stream = Some(Stream::Words);
            continue;
        }
        let arguments = command.words[1..].iter().map(|word| &word.value);
        let named = arguments.clone().find_map(opened);
        let options = arguments
            .clone()
            .filter(|word| opened(word).is_none())
            .map(Phrase::text)
            .collect::<Option<Vec<_>>>()
            .map(|words| words.join(" "));
        let is_named = named.is_some();
        let input = named.or(command.input.as_ref().and_then(opened)).or(stream);
        let is_first_field =
            |text: &str| ["{print$1}", "-d-f1", "-f1-d"].contains(&text.replace(' ', "").as_str());
        stream = Some(match (command.name(), options.as_deref()?, input) {
            ("echo", text, _) if !text.starts_with('-') && !is_named => Stream::Line(text.into()),
            ("expr", text, _) => Stream::Line(calculated(Some(text))),
            ("bc", "", Some(Stream::Line(sum))) => Stream::Line(calculated(sum.text())),
            ("cat" | "sort", "", Some(input)) => input,
            ("uniq", "", Some(Stream::Hosts(_))) | ("sort", "-u", Some(Stream::Hosts(_))) => {
                Stream::Hosts(Fact::Nodes)
            }
            ("wc", "-w", Some(Stream::Words)) => Stream::Line(count(Fact::Slots)),
            ("wc", "-l", Some(Stream::Hosts(lines))) if is_named => Stream::Counted(count(lines)),
            ("wc", "-l", Some(Stream::Hosts(lines))) => Stream::Line(count(lines)),
            ("awk" | "cut", text, Some(Stream::Counted(count))) if is_first_field(text) => {
                Stream::Line(count)
            }
            ("awk" | "cut", text, Some(hosts @ Stream::Hosts(_))) if is_first_field(text) => hosts,
            _ => return None,
        });
    }
    if let Some(Stream::Line(line)) = stream {
        Some(line)
    } else {
        None
    }
}
