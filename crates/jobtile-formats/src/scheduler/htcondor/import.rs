//! Users' submit descriptions. Each command is a directive of two words, its name and its value.

use std::collections::HashSet;
use std::sync::Arc;

use jobtile_core::diagnostic::{Diagnostic, Source, nearest};
use jobtile_core::job::MAX_PROCESSES;
use jobtile_core::topology::{MAX_GPUS, MAX_HWTHREADS};
use jobtile_core::units::{MAX_SECONDS, MIB};

use super::HtCondor;
use super::macros::{CLUSTER, ITEM, MOST_EXPANSIONS, Macros, PROCESS, as_shell, split};
use crate::batch::directive::{Word, typographic};
use crate::batch::prelude::*;
use crate::batch::rule::Findings;

/// Any other name is a macro, so only those near to one of these are suspect.
const COMMANDS: &str = "executable arguments environment getenv input output error log universe initialdir initial_dir \
    request_cpus request_memory request_gpus request_disk machine_count batch_name accounting_group accounting_group_user \
    allowed_execute_duration allowed_job_duration max_materialize max_idle max_retries notification notify_user priority rank \
    requirements require_gpus should_transfer_files when_to_transfer_output transfer_executable transfer_input_files \
    transfer_output_files transfer_output_remaps transfer_input transfer_output transfer_error stream_output stream_error \
    stream_input periodic_remove periodic_hold periodic_release on_exit_remove on_exit_hold hold container_image docker_image log_xml";
/// The values of `queue NAME in (a, b)`, and the count before them.
fn read_queue(reader: &mut Reader<'_>, given: &Given, macros: &mut Macros) {
    let text = macros
        .expand(given.text(), &mut { MOST_EXPANSIONS })
        .text()
        .unwrap_or(given.text())
        .to_owned();
    let words: Vec<&str> = text
        .split([' ', '\t', '\n', ',', '(', ')'])
        .filter(|word| !word.is_empty())
        .collect();
    let count = match words[..] {
        [] => 1,
        [_] => value(&reader.count(&given.with_value(&text), 1_000_000u32)).unwrap_or(1),
        ["in", ref items @ ..] | [_, "in", ref items @ ..] if values::whole(words[0]).is_none() => {
            macros.item = Some(if words[0] == "in" {
                "item".into()
            } else {
                words[0].to_ascii_lowercase()
            });
            reader.header.items = items.iter().map(|item| (*item).into()).collect();
            items.len() as u64
        }
        _ => {
            reader.not_known(
                &given.span,
                "the jobs that this line queues are known only when it is submitted".into(),
            );
            reader.keep(given);
            1
        }
    };
    if count > 1 || !reader.header.items.is_empty() {
        reader.header.array = Some(At::new(
            Array {
                ranges: vec![(0, count.max(1) - 1, 1)],
                max_running: None,
            },
            &given.span,
        ));
    }
}

/// A figure, unless it is an expression that HTCondor works out when it matches the job.
fn figure(
    reader: &mut Reader<'_>,
    given: &Given,
    read: impl Fn(&str) -> Option<u64>,
    form: &str,
) -> Option<At<u64>> {
    let (text, comment) = given
        .text()
        .split_once('#')
        .map_or((given.text(), false), |(text, _)| (text.trim(), true));
    if comment {
        let error = Diagnostic::error("HTCondor takes a comment after a value for a part of it");
        reader.findings.add(
            Rule::TrailingComment,
            &given.span,
            error.hint("move it to a line of its own"),
        );
    }
    if text.starts_with(|c: char| c.is_ascii_alphabetic())
        || text.contains(['*', '(', '+', '/', '?'])
    {
        reader.not_known(
            &given.span,
            format!(
                "`{}` is an expression, so its value is not known",
                given.label
            ),
        );
        reader.keep(given);
        return None;
    }
    reader
        .value(&given.with_value(text), read, form)
        .filter(|figure| figure.value > 0)
}

fn read_size(reader: &mut Reader<'_>, given: &Given, is_parallel: bool) {
    let mut whole = |most: u32| {
        figure(
            reader,
            given,
            |text| values::whole(text).filter(|count| *count <= most.into()),
            "a whole number",
        )
    };
    match given.name.as_str() {
        "request_cpus" => reader.header.part().cpus_a_piece = whole(MAX_HWTHREADS),
        "request_gpus" => {
            reader.header.part().gpus =
                whole(MAX_GPUS).map(|count| count.map(|count| (count, Per::Piece)))
        }
        "machine_count" if is_parallel => reader.header.part().slots = whole(MAX_PROCESSES),
        "request_memory" => {
            let size = figure(
                reader,
                given,
                |text| values::binary_size(text, MIB),
                "a number with K, M, G or T, as in 2GB",
            );
            reader.header.part().memory = size.map(|size| size.map(|bytes| (bytes, Per::Piece)));
        }
        _ => reader.keep(given),
    }
}

fn read_command(reader: &mut Reader<'_>, given: &Given, value: Phrase) {
    let at = Some(At::new(value.clone(), &given.span)).filter(|value| !value.value.0.is_empty());
    match given.name.as_str() {
        "batch_name" => reader.header.name = reader.text(given),
        "accounting_group" => reader.header.account = reader.word(given),
        "allowed_execute_duration" => {
            reader.header.walltime = figure(
                reader,
                given,
                |text| values::count(text, MAX_SECONDS),
                "seconds",
            )
        }
        "initialdir" | "initial_dir" => reader.header.directory = at,
        "input" => reader.header.stdin = at,
        "output" => reader.header.stdout = at,
        "error" => reader.header.stderr = at,
        "max_materialize" => reader
            .header
            .array
            .iter_mut()
            .for_each(|array| array.value.max_running = value.number().filter(|most| *most > 0)),
        "environment" => {
            let is_quoted = value.start().starts_with('"');
            let items = if is_quoted {
                split(&value)
            } else {
                given
                    .text()
                    .split(';')
                    .map(|item| item.trim().into())
                    .collect()
            };
            for item in items {
                if let Some((name, _)) = item
                    .start()
                    .split_once('=')
                    .filter(|(name, _)| jobtile_core::fields::is_variable(name))
                {
                    reader.header.environment.push((
                        name.into(),
                        At::new(item.after(name.len() + 1), &given.span),
                    ));
                }
            }
        }
        "notification" => {
            let (mail, event) = (&mut reader.header.mail, given.text().to_ascii_lowercase());
            (mail.at_end, mail.on_failure) = (
                ["always", "complete"].contains(&event.as_str()),
                event != "never",
            );
            reader.keep_as(given, Topic::Mail);
        }
        "notify_user" => reader.mail_address(given),
        "universe"
            if ["vanilla", "parallel"].contains(&given.text().to_ascii_lowercase().as_str()) => {}
        "getenv" => reader.header.passes_environment = values::flag(given.text()) == Some(true),
        "executable" | "arguments" => {}
        // A shared file system is what every other scheduler has.
        "should_transfer_files" | "transfer_executable"
            if values::flag(given.text()) == Some(false) => {}
        _ => reader.header.kept.push(Kept {
            text: given.written.clone(),
            span: given.span.clone(),
            topic: Topic::Other,
        }),
    }
}

/// The program and its arguments as shell code.
fn program(reader: &mut Reader<'_>, commands: &[Given], macros: &Macros) {
    let find = |name: &str| commands.iter().find(|given| given.name == name);
    let Some(executable) = find("executable") else {
        return;
    };
    let expanded = |given: &Given| macros.expand(given.text(), &mut { MOST_EXPANSIONS });
    let mut words = vec![expanded(executable)];
    words.extend(
        find("arguments")
            .into_iter()
            .flat_map(|given| split(&expanded(given))),
    );
    if !executable.text().contains('/') {
        words[0] = [Phrase::from("./"), words[0].clone()].into_iter().collect();
    }
    let code = match &words[..] {
        [shell, option, code] if shell.start().ends_with("sh") && option.text() == Some("-c") => {
            code.text().map(|code| code.trim().to_owned())
        }
        [first, rest @ ..] if first.text() == Some("/usr/bin/env") && !rest.is_empty() => rest
            .iter()
            .map(as_shell)
            .collect::<Option<Vec<_>>>()
            .map(|words| words.join(" ")),
        _ => words
            .iter()
            .map(as_shell)
            .collect::<Option<Vec<_>>>()
            .map(|words| words.join(" ")),
    };
    let span = &find("arguments").unwrap_or(executable).span;
    if code.is_none() {
        reader.not_known(
            span,
            "the command holds a macro whose value is known only when it is submitted".into(),
        );
    }
    reader.header.command = code.map(|code| At::new(code + "\n", span));
}

impl Dialect for HtCondor {
    fn syntax(&self) -> Syntax {
        Syntax {
            prefix: |_| None,
            tag: "",
            late: Late::Read,
            comment: Comment::Refused,
            continues: true,
            needs_interpreter: false,
            refuses_crlf: false,
        }
    }

    fn directives(&self, source: &Arc<Source>, findings: &mut Findings) -> Vec<Directive> {
        let (mut all, mut lines) = (Vec::new(), crate::batch::lines(source));
        while let Some(mut line) = lines.next() {
            let first = line
                .text()
                .trim_start()
                .split([' ', '\t', '='])
                .next()
                .unwrap_or_default()
                .to_ascii_lowercase();
            if first.is_empty() || first.starts_with('#') {
                continue;
            }
            let mut is_list =
                first == "queue" && line.text().contains('(') && !line.text().contains(')');
            while let Some(next) = (is_list || line.text().ends_with('\\'))
                .then(|| lines.next())
                .flatten()
            {
                is_list &= !next.text().contains(')');
                line = line.to(&next);
            }
            let text = line
                .text()
                .split("\\\n")
                .map(str::trim_start)
                .collect::<String>();
            let pair = if first == "queue" {
                Some(("queue", &text[5..]))
            } else {
                text.split_once('=')
            };
            let word = |text: &str| Word {
                text: text.trim().into(),
                span: line.clone(),
            };
            match (
                pair.filter(|(name, _)| !name.trim().contains(' ')),
                typographic(&line),
            ) {
                (_, Some(error)) if first != "arguments" => {
                    findings.add(Rule::TypographicCharacter, &line, error)
                }
                (Some((name, value)), _) => all.push(Directive {
                    words: vec![word(name), word(value)],
                    span: line.clone(),
                    comment: None,
                }),
                _ if ["if", "elif", "else", "endif", "include"]
                    .contains(&first.trim_end_matches(':')) =>
                {
                    let warning = Diagnostic::warning(format!(
                        "`{first}` is not followed, so the job may differ from what is read here"
                    ));
                    findings.add(Rule::NotKnown, &line, warning);
                }
                _ => findings.add(
                    Rule::MalformedDirective,
                    &line,
                    Diagnostic::error("this line is no command")
                        .hint("write NAME = VALUE, or begin a comment with #"),
                ),
            }
        }
        all
    }

    fn read(&self, directives: &[Directive], reader: &mut Reader<'_>) {
        let Some(last) = directives.last() else {
            return;
        };
        let whole = last.span.source.text.to_ascii_lowercase();
        let used: HashSet<&str> = whole
            .split('(')
            .skip(1)
            .filter_map(|rest| rest.split([')', ':', ',', '\n']).next())
            .collect();
        let (mut macros, mut commands, mut queues) = (Macros::default(), Vec::<Given>::new(), 0);
        for Directive { words, span, .. } in directives {
            let (label, text) = (&words[0].text, &words[1].text);
            let name = label
                .to_ascii_lowercase()
                .replace("requestcpus", "request_cpus")
                .replace("requestmemory", "request_memory")
                .replace("requestgpus", "request_gpus");
            let sign = if name == "queue" { "" } else { " =" };
            let written = format!("{label}{sign} {text}").replace(char::is_control, " ");
            let given = Given {
                name,
                label: label.clone(),
                values: vec![text.clone()],
                span: span.clone(),
                written,
            };
            if given.name != "queue" {
                let own = format!("$({})", given.name);
                let text = text.replace(
                    &own,
                    macros
                        .texts
                        .get(&given.name)
                        .filter(|old| old.len() < 1 << 12)
                        .map_or("", String::as_str),
                );
                macros.texts.insert(given.name.clone(), text);
                commands.retain(|earlier| earlier.name != given.name);
                commands.push(given);
                continue;
            }
            queues += 1;
            let is_parallel = macros
                .texts
                .get("universe")
                .is_some_and(|name| name.eq_ignore_ascii_case("parallel"));
            match queues {
                1 => read_queue(reader, &given, &mut macros),
                _ if is_parallel => reader.next_part(),
                _ => {
                    let warning = Diagnostic::warning(
                        "this line queues further jobs, and only the first `queue` is read",
                    );
                    reader.findings.add(Rule::NotKnown, span, warning);
                    reader.keep(&given);
                    break;
                }
            }
            for given in &commands {
                let value = macros.expand(given.text(), &mut { MOST_EXPANSIONS });
                let given = given.with_value(value.text().unwrap_or(given.text()));
                let is_known = COMMANDS.split_whitespace().any(|known| known == given.name)
                    || given.name.starts_with('+')
                    || given.name.starts_with("my.");
                if [
                    "request_cpus",
                    "request_gpus",
                    "request_memory",
                    "machine_count",
                ]
                .contains(&given.name.as_str())
                {
                    read_size(reader, &given, is_parallel);
                } else if queues == 1 && (is_known || !used.contains(given.name.as_str())) {
                    if let Some(right) =
                        nearest(&given.name, COMMANDS.split_whitespace()).filter(|_| !is_known)
                    {
                        let warning = Diagnostic::warning(format!(
                            "`{}` is no command, so HTCondor takes it for a macro that nothing uses",
                            given.label
                        ));
                        reader.findings.add(
                            Rule::UnknownOption,
                            &given.span,
                            warning.hint(format!("did you mean `{right}`?")),
                        );
                    }
                    read_command(reader, &given, value);
                }
            }
            if queues == 1 {
                program(reader, &commands, &macros);
            }
        }
        if queues == 0 {
            let warning = Diagnostic::warning("there is no `queue`, so HTCondor starts no job");
            reader.findings.add(
                Rule::MissingRequest,
                &last.span,
                warning.hint("end the file with a line `queue`"),
            );
        }
    }

    /// HTCondor fills these in itself. They are variables only in the shell code that stands for its command.
    fn variables(&self) -> &'static [(&'static str, Fact)] {
        &[
            (PROCESS, Fact::ArrayIndex),
            (CLUSTER, Fact::ArrayId),
            (CLUSTER, Fact::JobId),
            (ITEM, Fact::Item),
        ]
    }

    fn variable_prefixes(&self) -> &'static [&'static str] {
        &["_CONDOR_"]
    }

    fn unset(&self, _: Fact, _: &Header) -> Option<&'static str> {
        None
    }

    fn commands(&self) -> &'static str {
        "condor_submit condor_q condor_chirp condor_config_val"
    }

    fn hosts_of_slots(&self, slots: u64) -> Option<String> {
        (slots == 1).then(|| "hostname".into())
    }

    fn in_log_name(&self, fact: Fact) -> Option<&'static str> {
        match fact {
            Fact::JobId | Fact::ArrayId => Some("$(Cluster)"),
            Fact::ArrayIndex => Some("$(Process)"),
            _ => None,
        }
    }

    fn usual_logs(&self, _: &Header) -> [Option<Phrase>; 2] {
        [None, None]
    }

    fn array_directives(&self, array: &Array, _: &str) -> Option<Vec<String>> {
        let most = array
            .max_running
            .map(|most| format!("max_materialize = {most}"));
        matches!(array.ranges[..], [(0, _, 1)]).then(|| {
            most.into_iter()
                .chain([format!("queue {}", array.count())])
                .collect()
        })
    }

    fn mail_directives(&self, mail: &Mail) -> Vec<String> {
        let event = mail
            .events(["", "Complete", "Error"])
            .into_iter()
            .find(|event| !event.is_empty());
        event
            .map(|event| format!("notification = {event}"))
            .into_iter()
            .chain(
                mail.address
                    .iter()
                    .map(|address| format!("notify_user = {address}")),
            )
            .collect()
    }

    fn send_unchanged(&self, script: &Unchanged<'_>) -> CommandLine {
        CommandLine::new([
            "condor_submit",
            "-terse",
            "-append",
            &format!("MY.JobtileToken = \"{}\"", script.token),
            script.path,
        ])
    }
}
