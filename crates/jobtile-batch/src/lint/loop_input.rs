//! Finds a launcher that reads the rest of the list which a `while read` loop is going through.

use jobtile_core::diagnostic::{Diagnostic, Severity, Span};
use jobtile_schedulers::directives::rule::{Cure, Findings, Rule};
use jobtile_schedulers::directives::symbolic::JobVariable;

use crate::BatchScript;
use crate::launch::{LaunchKind, without_wrappers};
use crate::shell::Command;
use crate::variables::meaning_of;

/// Checks the launchers and `ssh`, all of which forward their standard input whether or not the program reads it.
pub fn check(batch: &BatchScript, findings: &mut Findings) {
    for launch in &batch.launches {
        let forwards_input = !matches!(launch.launch_kind, LaunchKind::Nothing | LaunchKind::Slots)
            && launch.hidden_because.is_none()
            && !matches!(launch.command.name(), "jobtile" | "pbsdsh")
            && !launch.span.text().starts_with("flux submit");
        let names_input = launch.other_options.iter().any(|option| {
            let name = option.text().trim_start_matches('-');
            name.starts_with("input")
                || name.starts_with("stdin")
                || option.text().starts_with("-i")
        });
        if forwards_input && !names_input {
            report(batch, &launch.command, "the launcher", findings);
        }
    }
    for command in &batch.body.commands {
        let [ssh, arguments @ ..] = without_wrappers(&command.words) else {
            continue;
        };
        let closes_input = arguments.iter().any(|word| {
            let text = word.value.start();
            text.starts_with('-') && !text.starts_with("-o") && text.contains(['n', 'f'])
        });
        if ssh.name() == "ssh" && !closes_input {
            report(batch, command, "ssh", findings);
        }
    }
}

/// Whether a test of the array's index stands between a loop's `read` and a command. Such a loop picks one line for each
/// member of the array, and has no use for the others.
fn picks_one_line(batch: &BatchScript, read: &Span, command: &Command) -> bool {
    batch.body.references.iter().any(|reference| {
        let span = &reference.span;
        let before = &span.source.text[..span.range.start];
        let line = before.rsplit('\n').next().unwrap_or_default().trim_start();
        (read.range.end..command.start).contains(&span.range.start)
            && meaning_of(batch.script_reader, span.text()) == Some(JobVariable::ArrayIndex)
            && ["if ", "[", "((", "test "]
                .iter()
                .any(|test| line.starts_with(test))
    })
}

fn report(batch: &BatchScript, command: &Command, name: &str, findings: &mut Findings) {
    let Some(read) = command
        .shares_input_with
        .as_ref()
        .filter(|_| !command.is_dead)
    else {
        return;
    };
    let last = &command.words[command.words.len() - 1].span;
    let severity = if picks_one_line(batch, read, command) {
        Severity::Advice
    } else {
        Severity::Warning
    };
    let message =
        format!("{name} reads the rest of the loop's input, so the loop skips those lines");
    let finding = Diagnostic::new(severity, message)
        .at([read.clone()])
        .hint("give it another input: </dev/null");
    let cure = Cure::after(last, " </dev/null");
    let span = command.words[0].span.to(last);
    findings.add_with_cure(Rule::LoopInputEaten, &span, finding, Some(cure));
}
