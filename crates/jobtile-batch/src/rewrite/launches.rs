//! Replaces the lines of a script that start ranks.

use jobtile_core::fields::is_variable;
use jobtile_formats::syntax::shell::quote;

use super::Rewrite;
use crate::launch::{Block, Launch};
use crate::shell::{Language, Word};
use crate::{BatchScript, LaunchKind};

/// Whether a line begins with an assignment, as `NAME=VALUE command` does.
pub fn sets_variable(line: &str) -> bool {
    line.split(' ')
        .next()
        .is_some_and(|first| first.contains('='))
}

impl Rewrite<'_> {
    /// Returns a block's program and arguments as shell code.
    pub fn program(&self, launch: &Launch, block: &Block) -> String {
        if !launch.hides_program(block) {
            return self.text(block.span().range);
        }
        let mut words = Vec::new();
        for word in &block.program {
            if let Some(text) = word.value.text() {
                words.push(quote(text));
            }
        }
        words.join(" ")
    }

    /// Returns lines that set the variables which the launcher's options set.
    pub fn exports(&self, launch: &Launch) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, word) in &launch.exports {
            let Some(word) = word else { continue };
            if !is_variable(name) {
                continue;
            }
            let value = self.exported_value(name, word);
            if self.batch.body.language == Language::Csh {
                lines.push(format!("setenv {name} {value}"));
            } else {
                lines.push(format!("export {name}={value}"));
            }
        }
        lines
    }

    /// Returns shell code for the value that a launcher's option gives the variable `name`.
    fn exported_value(&self, name: &str, word: &Word) -> String {
        if let Some(text) = word.value.text() {
            return quote(text).into_owned();
        }
        let written = self.text(word.span.range.clone());
        let Some((before, value)) = written.split_once(&format!("{name}=")) else {
            return written;
        };
        // In `"NAME=$value"`, the opening quote must move to the value.
        let quotes: String = before.matches(['"', '\'']).collect();
        quotes + value
    }

    /// Warns of the options of a launch that its new line does not have.
    pub fn lost_options(&mut self, launch: &Launch) {
        for span in launch.lost_options() {
            let message = format!("the launcher's option `{}` is left out", span.text());
            self.note(span, message, "look for its like, if the job needs it");
        }
        // A site's launcher whose options are all understood gives the ranks their cores in order too.
        if let Some(span) = &launch.unfollowed_option
            && *span != launch.span
        {
            let message =
                "the ranks get their cores in order, in place of the placement that this line gave";
            self.note(span, message.into(), "`jobtile plan` shows the new one");
        }
    }

    /// Puts `lines` in the place of a launch. All but the last go just before the statement that
    /// holds it.
    pub fn relaunch(&mut self, launch: &Launch, mut lines: Vec<String>) {
        let Some(mut last) = lines.pop() else { return };
        let start = launch.command.line;
        let before = &self.batch.body.source.text[..start];
        // The end of a here-document must begin its line.
        let indent = if lines.iter().any(|line| line.contains("<<")) {
            ""
        } else {
            &before[before.trim_end_matches([' ', '\t']).len()..]
        };
        let preparation = lines
            .iter()
            .map(|line| format!("{line}\n{indent}"))
            .collect();
        self.replace(start..start, preparation);

        // A wrapper such as `nohup` would take the assignment for the name of a program.
        let is_wrapped = launch.command.words[0].span.range.start < launch.span.range.start;
        if is_wrapped && sets_variable(&last) {
            last = format!("env {last}");
        }
        self.replace(launch.span.range.clone(), last);
    }
}

/// Whether a block's program is either written out in the script or fully known.
fn is_program_known(launch: &Launch, block: &Block) -> bool {
    !launch.hides_program(block) || block.program.iter().all(|word| word.value.text().is_some())
}

impl BatchScript {
    /// Whether enough is known of a launch to write its line anew.
    pub(crate) fn is_replaceable(&self, launch: &Launch) -> bool {
        launch.launch_kind != LaunchKind::Nothing
            && !launch.is_own_table
            && !launch.command.is_evaluated
            && !launch.has_unknown_option()
            && launch.runs.is_empty()
            && self.ranks_of(launch).is_some()
            && launch
                .blocks
                .iter()
                .all(|block| is_program_known(launch, block))
    }
}
