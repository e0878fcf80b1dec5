//! Converts a body that only prepares, and then starts all its ranks once, into a job's `command`.

use jobtile_core::diagnostic::Span;
use jobtile_core::job::Key;
use jobtile_core::value::{Item, Table, Value};
use jobtile_schedulers::directives::symbolic::{JobVariable, SymbolicText};

use crate::BatchScript;
use crate::import::request::put;
use crate::launch::{Launch, LaunchKind};
use crate::layout::Group;
use crate::shell::{Language, Statement, StatementKind, THREADS, Variable};
use crate::variables::owner_of_variable;

/// Commands that only prepare the ranks' environment.
const SETUP: [&str; 10] = [
    "module", "ml", "source", ".", "conda", "spack", "ulimit", "umask", "set", "unset",
];

/// A longer body is no clearer as keys than as it stands.
const MAX_PREPARATIONS: usize = 200;

/// What the statements before the launch do.
struct Preparation {
    directory: Option<SymbolicText>,
    environment: Table,
    setup: Vec<String>,
}

/// Whether a line of setup means the same in any directory: `module`, `ml`, `ulimit`, `umask`,
/// `unset` or `set`.
fn ignores_directory(line: &str) -> bool {
    line.starts_with(['m', 'u']) || line.starts_with("set ")
}

/// Gives each component its command. A job with no components gets the command as its first key
/// after the name.
fn with_commands(mut table: Table, commands: Vec<Vec<String>>, span: &Span) -> Option<Table> {
    if let Some(item) = table.get_mut(Key::Component.name())
        && let Value::List(components) = &mut item.value
    {
        for (component, words) in components.iter_mut().zip(commands) {
            if let Value::Table(component) = &mut component.value {
                put(component, Key::Command, words, span);
            }
        }
        return Some(table);
    }
    let words = commands.into_iter().next()?;
    let has_name = table.has("name");
    let mut entries = table.into_iter();
    let mut job = Table::default();
    if has_name {
        job.push(entries.next()?);
    }
    put(&mut job, Key::Command, words, span);
    job.extend(entries);
    Some(job)
}

impl BatchScript {
    /// Adds `command`, and the keys that prepare for it, to a request. Returns `None` if the body
    /// does more than those keys can say.
    pub(crate) fn with_command(&self, request: Table, launch: &Launch) -> Option<Table> {
        let layout = self.layout();
        let (before, [statement, after @ ..]) = self
            .body
            .statements
            .split_at_checked(launch.command.statement)?
        else {
            return None;
        };
        let is_plain = matches!(statement.kind, StatementKind::Command(_))
            && launch.command.words[0].span.range.start == launch.span.range.start
            && !launch.command.is_evaluated
            && !launch.command.is_dead
            && launch.command.captured == 0
            && launch.lost_options().next().is_none()
            && launch.unfollowed_option.is_none();
        let is_last = after
            .iter()
            .all(|later| matches!(later.kind, StatementKind::Comment));
        let has_unknown_threads = launch
            .blocks
            .iter()
            .any(|block| block.threads.is_some() && block.threads().is_none());
        if !is_plain
            || !is_last
            || has_unknown_threads
            || before.len() > MAX_PREPARATIONS
            || self.body.unread.is_some()
            || !self.is_whole_job(launch, &layout)
        {
            return None;
        }

        let preparation = self.preparation(before, launch)?;
        // HTCondor's command has a text of its own, so the keys point at its line in the submit
        // file.
        let span = match &self.header.command {
            Some(command) => &command.span,
            None => &launch.span,
        };
        let mut job = with_commands(request, self.commands(&layout)?, span)?;
        if launch.launch_kind == LaunchKind::Slots && self.header.slots() > 1 {
            put(&mut job, Key::Launcher, "direct", span);
        }
        let directory = preparation.directory.or_else(|| self.starting_directory());
        if let Some(directory) = directory
            && !directory.is(JobVariable::SubmitDirectory)
        {
            put(
                &mut job,
                Key::Directory,
                self.path_template(&directory)?,
                span,
            );
        }
        if !preparation.setup.is_empty() {
            job.set("setup", preparation.setup);
        }
        if !preparation.environment.is_empty() {
            job.set("environment", preparation.environment);
        }
        Some(job)
    }

    /// Returns the directory that the scheduler starts the script in, if the header names one.
    fn starting_directory(&self) -> Option<SymbolicText> {
        match &self.header.directory {
            Some(directory) => Some(directory.value.clone()),
            None if self.header.starts_at_home => Some(JobVariable::Home.into()),
            None => None,
        }
    }

    /// Returns the program and arguments of each group as templates, if all of them are known.
    fn commands(&self, layout: &[Group<'_>]) -> Option<Vec<Vec<String>>> {
        let mut commands = Vec::new();
        for group in layout {
            let mut words = Vec::new();
            for word in &group.block?.program {
                words.push(self.template(&word.value)?);
            }
            commands.push(words);
        }
        Some(commands)
    }

    /// Collects what the `statements` before a launch, and the launch line itself, set up for the
    /// ranks.
    fn preparation(&self, statements: &[Statement], launch: &Launch) -> Option<Preparation> {
        let mut preparation = Preparation {
            directory: None,
            environment: self.given_variables()?,
            setup: Vec::new(),
        };
        for (position, statement) in statements.iter().enumerate() {
            self.prepare(position, statement, &mut preparation)?;
        }
        for (name, variable) in &launch.command.assignments {
            if name != THREADS {
                let value = self.template(variable.value.as_ref()?)?;
                preparation.environment.set(name, value);
            }
        }
        for (name, word) in &launch.exports {
            if name != THREADS
                && let Some(word) = word
            {
                let value = self.template(&word.value)?;
                preparation.environment.set(name, value);
            }
        }
        Some(preparation)
    }

    /// Adds one statement to the preparation. Returns `None` if the statement does more than
    /// prepare.
    fn prepare(
        &self,
        position: usize,
        statement: &Statement,
        preparation: &mut Preparation,
    ) -> Option<()> {
        match &statement.kind {
            StatementKind::Comment => return Some(()),
            StatementKind::Other => return None,
            StatementKind::Assignments(assignments) => {
                if let Some(exports) = self.static_exports(position, assignments, preparation) {
                    for (name, value) in exports {
                        preparation.environment.set(name, value);
                    }
                    return Some(());
                }
            }
            StatementKind::Command(command) => {
                let command = &self.body.commands[*command];
                if command.name() == "cd"
                    && let [_, target] = &command.words[..]
                {
                    return self.change_directory(&target.value, preparation);
                }
                if !SETUP.contains(&command.name()) {
                    return None;
                }
            }
        }
        // Anything else that prepares stays a line of shell, in the job's `setup`.
        if self.body.language != Language::Bourne || self.reads_scheduler_variable(position) {
            return None;
        }
        preparation.setup.push(statement.span.text().into());
        Some(())
    }

    /// Makes the target of a `cd` the job's directory, unless something before it depends on the
    /// directory.
    fn change_directory(&self, target: &SymbolicText, preparation: &mut Preparation) -> Option<()> {
        if preparation.directory.is_some()
            || self.header.directory.is_some()
            || !preparation.setup.iter().all(|line| ignores_directory(line))
        {
            return None;
        }
        let is_relative = !target.start().is_empty() && !target.start().starts_with('/');
        let mut directory = SymbolicText::default();
        if is_relative && self.header.starts_at_home {
            directory.push(JobVariable::Home.into());
            directory.push("/".into());
        }
        directory.push(target.clone());
        preparation.directory = Some(directory);
        Some(())
    }

    /// Returns what a statement of assignments exports, if the job's `environment` can stand for
    /// the statement: every value is known, is set only once, and is not read before the launch.
    fn static_exports<'a>(
        &self,
        position: usize,
        assignments: &'a [(String, Variable)],
        preparation: &Preparation,
    ) -> Option<Vec<(&'a str, Item)>> {
        if assignments.is_empty() {
            return None;
        }
        let mut exports = Vec::new();
        for (name, variable) in assignments {
            let text = self.template(variable.value.as_ref()?)?;
            if preparation.environment.has(name) || self.is_read_before_launch(name, position) {
                return None;
            }
            if variable.is_exported && name != THREADS {
                exports.push((name.as_str(), Item::at(text, variable.span.clone())));
            }
        }
        Some(exports)
    }

    /// Whether a variable is read between the statement at `position` and the main launch.
    fn is_read_before_launch(&self, name: &str, position: usize) -> bool {
        let Some(launch) = self.main_launch() else {
            return false;
        };
        let between = position + 1..launch.command.statement;
        self.body.references.iter().any(|reference| {
            reference.span.text() == name && between.contains(&reference.statement)
        })
    }

    /// Whether the statement at `position` reads a variable of any scheduler.
    fn reads_scheduler_variable(&self, position: usize) -> bool {
        self.body.references.iter().any(|reference| {
            reference.statement == position
                && !reference.is_own
                && owner_of_variable(reference.span.text(), self.script_reader).is_some()
        })
    }
}
