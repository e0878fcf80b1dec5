//! Knows the output of the few pipelines with which scripts count their slots and hosts, such as
//! `sort -u $PBS_NODEFILE | wc -l`.

use jobtile_schedulers::directives::symbolic::{JobVariable, SymbolicText};

use super::Command;
use super::arithmetic::evaluate;

/// What flows from one stage of a pipeline to the next.
enum Stream {
    /// One line with this text.
    Line(SymbolicText),
    /// As many lines as this job variable counts, each beginning with a host.
    HostLines(JobVariable),
    /// This count and then the name of a file, as `wc -l FILE` prints them.
    CountAndFile(SymbolicText),
    /// One line with a host for each slot.
    HostWords,
}

/// Returns the line that a pipeline prints, if that is known. `value_of` gives the job's number of slots or nodes.
pub fn printed_by<'a>(
    stages: impl Iterator<Item = &'a Command>,
    value_of: impl Fn(JobVariable) -> SymbolicText,
) -> Option<SymbolicText> {
    let mut stream = None;
    for command in stages {
        if command.calls_function {
            return None;
        }
        stream = Some(output_of(command, stream, &value_of)?);
    }
    match stream {
        Some(Stream::Line(line)) => Some(line),
        _ => None,
    }
}

/// Returns what one stage prints, given what the stage before it has `piped` to it.
fn output_of(
    command: &Command,
    piped: Option<Stream>,
    value_of: &impl Fn(JobVariable) -> SymbolicText,
) -> Option<Stream> {
    let arguments = &command.words[1..];
    if let [only] = arguments
        && command.name() == "echo"
        && only.value.is(JobVariable::HostWords)
    {
        return Some(Stream::HostWords);
    }

    let mut file = None;
    let mut other_arguments = Vec::new();
    for argument in arguments {
        match host_file(&argument.value) {
            Some(contents) => file = file.or(Some(contents)),
            None => other_arguments.push(argument.value.text()?),
        }
    }
    let names_file = file.is_some();
    let redirected = command.input.as_ref().and_then(host_file);
    let input = file.or(redirected).or(piped);

    let output = match (command.name(), other_arguments.join(" ").as_str(), input) {
        ("echo", text, _) if !text.starts_with('-') && !names_file => Stream::Line(text.into()),
        ("which", name, _) if !name.is_empty() && !name.contains([' ', '/']) => {
            let file = format!("/{name}").as_str().into();
            Stream::Line(SymbolicText::from_iter([SymbolicText::unknown(), file]))
        }
        ("seq", text, _) => Stream::Line(sequence(text)?),
        ("expr", text, _) => Stream::Line(evaluate(Some(text))),
        ("bc", "", Some(Stream::Line(expression))) => Stream::Line(evaluate(expression.text())),
        ("cat", "", Some(input)) => input,
        ("sort", "", Some(input @ Stream::HostLines(_))) => input,
        ("uniq", "", Some(Stream::HostLines(_))) | ("sort", "-u", Some(Stream::HostLines(_))) => {
            Stream::HostLines(JobVariable::Nodes)
        }
        ("wc", "-w", Some(Stream::HostWords)) => Stream::Line(value_of(JobVariable::Slots)),
        ("wc", "-l", Some(Stream::HostLines(lines))) if names_file => {
            Stream::CountAndFile(value_of(lines))
        }
        ("wc", "-l", Some(Stream::HostLines(lines))) => Stream::Line(value_of(lines)),
        ("awk" | "gawk" | "cut", text, Some(input)) if selects_first_field(text) => match input {
            Stream::CountAndFile(count) => Stream::Line(count),
            Stream::HostLines(lines) => Stream::HostLines(lines),
            Stream::Line(_) | Stream::HostWords => return None,
        },
        _ => return None,
    };
    Some(output)
}

/// Returns the numbers that `seq` prints for these arguments, if they are few.
fn sequence(arguments: &str) -> Option<SymbolicText> {
    const MAX_LAST: usize = 4096;
    let mut numbers = Vec::new();
    for argument in arguments.split(' ') {
        numbers.push(argument.parse::<usize>().ok()?);
    }
    let (first, step, last) = match numbers[..] {
        [last] => (1, 1, last),
        [first, last] => (first, 1, last),
        [first, step, last] if step > 0 => (first, step, last),
        _ => return None,
    };
    if last > MAX_LAST {
        return None;
    }
    let lines: Vec<String> = (first..=last)
        .step_by(step)
        .map(|number| number.to_string())
        .collect();
    Some(lines.join("\n").as_str().into())
}

/// Returns the contents of a file, if `path` is one of the schedulers' host files.
fn host_file(path: &SymbolicText) -> Option<Stream> {
    if path.is(JobVariable::HostLines) {
        Some(Stream::HostLines(JobVariable::Slots))
    } else if path.is(JobVariable::HostCounts) {
        Some(Stream::HostLines(JobVariable::Nodes))
    } else {
        None
    }
}

/// Whether these arguments make `awk` or `cut` print the first word of each line.
fn selects_first_field(arguments: &str) -> bool {
    let compact = arguments.replace(' ', "");
    matches!(
        compact.as_str(),
        "{print$1}" | "//{print$1}" | "-d-f1" | "-f1-d"
    )
}
