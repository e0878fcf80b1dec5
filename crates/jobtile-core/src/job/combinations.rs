//! Checks of a job's keys that are each valid alone, but not together or not as the user meant.

use super::JobValues;
use super::read::default_name;
use crate::diagnostic::Diagnostic;
use crate::fields::Fields;
use crate::value::Value;

const SHELL_OPERATORS: [&str; 10] = ["|", "||", "&&", ";", "&", "<", ">", ">>", "2>", "2>&1"];
const LAUNCHER_PROGRAMS: [&str; 5] = ["mpirun", "mpiexec", "srun", "aprun", "jsrun"];

impl JobValues {
    pub(super) fn check_combinations(&self, fields: &mut Fields<'_>) {
        self.check_script(fields);
        self.check_warning_time(fields);
        warn_of_shell_operator(fields);
        self.warn_of_launcher_as_command(fields);
    }

    fn check_script(&self, fields: &mut Fields<'_>) {
        if self.script.is_none() {
            return;
        }
        if self.commands.iter().any(Option::is_some) {
            let error = Diagnostic::error("the job has both a `script` and a program to start")
                .hint("keep one; a script starts its programs with `jobtile run -- PROGRAM`");
            fields.report(&["script", "command", "application"], error);
        }
        if fields.table.has("arguments") {
            let message = "`arguments` are for a `command` or an `application`, not for a `script`";
            let error =
                Diagnostic::error(message).hint("pass values to a script through [environment]");
            fields.report(&["arguments"], error);
        }
    }

    fn check_warning_time(&self, fields: &mut Fields<'_>) {
        let Some(warn) = &self.warn else {
            return;
        };
        let is_too_short = match self.walltime {
            Some(walltime) => walltime <= warn.before,
            // A `walltime` that could not be read has been reported already.
            None => !fields.table.has("walltime"),
        };
        if is_too_short {
            let message = format!("`warn` needs a `walltime` of more than {}", warn.before);
            let error = Diagnostic::error(message)
                .hint("the signal is sent that long before the time limit");
            fields.report(&["warn", "walltime"], error);
        }
    }

    fn warn_of_launcher_as_command(&self, fields: &mut Fields<'_>) {
        let program = default_name(&self.commands);
        let stem = program.split('.').next().unwrap_or_default();
        if LAUNCHER_PROGRAMS.contains(&stem) {
            let message = format!("`command` is started once for each rank, and it is `{program}`");
            let warning = Diagnostic::warning(message)
                .hint("name the program itself, or move the line into `script`");
            fields.report(&["command"], warning);
        }
    }
}

fn warn_of_shell_operator(fields: &mut Fields<'_>) {
    let Some(Value::Text(line)) = fields.table.value("command") else {
        return;
    };
    let words = shlex::split(line).unwrap_or_default();
    let operator = words
        .iter()
        .find(|word| SHELL_OPERATORS.contains(&word.as_str()));
    if let Some(operator) = operator {
        let message =
            format!("`command` is not run by a shell, so `{operator}` reaches the program as text");
        let warning = Diagnostic::warning(message).hint("use stdin, stdout, stderr or `script`");
        fields.report(&["command"], warning);
    }
}
