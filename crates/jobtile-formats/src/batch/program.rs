//! A script's body as the keys of a job: a `command` where that says all, and else a `script`.

use std::collections::HashMap;

use jobtile_core::diagnostic::{Diagnostic, Span};
use jobtile_core::job::Key;
use jobtile_core::value::{Item, Table, Value};

use super::Batch;
use super::dialect::owner_of_variable;
use super::draft::{number, put};
use super::header::At;
use super::launch::{Launch, Starter};
use super::phrase::{Fact, Phrase, Piece};
use super::rewrite::{Rewrite, own_variable, set_hosts};
use super::shell::{Kind, Language, Statement, THREADS};
use crate::command::quote;

/// Commands that only prepare the ranks' surroundings.
const SETUP: [&str; 10] = [
    "module", "ml", "source", ".", "conda", "spack", "ulimit", "umask", "set", "unset",
];

/// A longer body is no clearer as keys than as it stands.
const MOST_PREPARATIONS: usize = 200;

/// What precedes the launch.
#[derive(Default)]
struct Preparation {
    directory: Option<Phrase>,
    environment: Table,
    setup: Vec<String>,
}

impl Batch {
    /// As it stands in a job file. Only a path can begin with the home folder.
    fn template(&self, phrase: &Phrase, is_path: bool) -> Option<String> {
        let pieces = phrase
            .0
            .iter()
            .enumerate()
            .map(|(position, piece)| match piece {
                Piece::Fact(Fact::JobName) => self
                    .header
                    .name
                    .as_ref()
                    .map_or(Phrase::unknown(), |name| name.value.as_str().into()),
                Piece::Fact(Fact::Home) if position == 0 && is_path => {
                    if phrase.0.len() == 1 { "~/" } else { "~" }.into()
                }
                Piece::Fact(Fact::SubmitFolder) if position == 0 && is_path => ".".into(),
                Piece::Fact(Fact::ArrayIndex) if self.header.array.is_none() => "0".into(),
                other => Phrase(vec![other.clone()]),
            });
        pieces.collect::<Phrase>().template()
    }

    fn add_sweep(&self, table: &mut Table) {
        let Some(At { value: array, span }) = &self.header.array else {
            return;
        };
        let tasks: Item = match array.ranges[..] {
            [(first, last, step)] => Table::default()
                .with("from", number(first))
                .with("to", number(last))
                .with_some("step", (step > 1).then(|| number(step)))
                .into(),
            _ => array.indices().map(number).collect::<Vec<_>>().into(),
        };
        let sweep = match &self.header.items[..] {
            [] => Table::default().with("task", tasks),
            items => Table::default().with(
                "series",
                vec![
                    Table::default()
                        .with("task", tasks)
                        .with("item", items.to_vec()),
                ],
            ),
        };
        put(
            table,
            Key::Sweep,
            sweep.with_some("max_running", array.max_running.map(number)),
            span,
        );
    }

    fn add_paths(&self, table: &mut Table, notes: &mut Vec<Diagnostic>) {
        let header = &self.header;
        let stderr = if header.joins_output {
            &header.stdout
        } else {
            &header.stderr
        };
        for (key, path) in [
            (Key::Stdin, &header.stdin),
            (Key::Stdout, &header.stdout),
            (Key::Stderr, stderr),
        ] {
            let Some(At { value: path, span }) = path else {
                continue;
            };
            let is_shared = header.array.is_some()
                && key != Key::Stdin
                && !path.0.iter().any(|piece| {
                    matches!(
                        piece,
                        Piece::Fact(Fact::ArrayIndex | Fact::JobId | Fact::ArrayId | Fact::Item)
                    )
                });
            match self
                .template(path, true)
                .filter(|text| !text.ends_with('/') && !is_shared)
            {
                Some(text) => put(table, key, text, span),
                None => notes.push(
                    Diagnostic::warning(format!(
                        "this path cannot be a job's `{}`, and is left out",
                        key.name()
                    ))
                    .at([span.clone()])
                    .hint("`jobtile logs` shows a job's output"),
                ),
            }
        }
    }

    /// Nothing if the statement does more than prepare.
    fn prepare(
        &self,
        position: usize,
        statement: &Statement,
        so_far: &mut Preparation,
    ) -> Option<()> {
        let mut references = self
            .body
            .references
            .iter()
            .filter(|one| one.statement == position && !one.is_own);
        let is_portable =
            references.all(|one| owner_of_variable(one.span.text(), self.dialect).is_none());
        let as_setup = |so_far: &mut Preparation| {
            (is_portable && self.body.language == Language::Bourne)
                .then(|| so_far.setup.push(statement.span.text().into()))
        };
        match &statement.kind {
            Kind::Comment => Some(()),
            Kind::Assignments(set) => {
                let is_read_later = |name: &str| {
                    self.body.references.iter().any(|one| {
                        one.span.text() == name
                            && one.statement > position
                            && self
                                .main_launch()
                                .is_some_and(|launch| one.statement < launch.command.statement)
                    })
                };
                let each = set.iter().map(|(name, variable)| {
                    Some((
                        name,
                        variable,
                        self.template(variable.value.as_ref()?, false)
                            .filter(|_| !so_far.environment.has(name) && !is_read_later(name))?,
                    ))
                });
                let Some(known) = each
                    .collect::<Option<Vec<_>>>()
                    .filter(|known| !known.is_empty())
                else {
                    return as_setup(so_far);
                };
                for (name, variable, text) in known
                    .into_iter()
                    .filter(|(name, variable, _)| variable.is_exported && *name != THREADS)
                {
                    so_far
                        .environment
                        .set(name, Item::at(text, variable.span.clone()));
                }
                Some(())
            }
            Kind::Command(command) => {
                match (
                    self.body.commands[*command].name(),
                    &self.body.commands[*command].words[1..],
                ) {
                    ("cd", [target])
                        if so_far.directory.is_none()
                            && self.header.directory.is_none()
                            && so_far.setup.iter().all(|line| {
                                line.starts_with(['m', 'u']) || line.starts_with("set ")
                            }) =>
                    {
                        let is_relative = !target.value.start().is_empty()
                            && !target.value.start().starts_with('/');
                        let from_home = [Fact::Home.into(), "/".into()]
                            .into_iter()
                            .filter(|_| is_relative && self.header.starts_at_home);
                        so_far.directory = Some(from_home.chain([target.value.clone()]).collect());
                        Some(())
                    }
                    (name, _) if SETUP.contains(&name) => as_setup(so_far),
                    _ => None,
                }
            }
            Kind::Other => None,
        }
    }

    /// The keys of a job that only prepares, and then starts all its ranks once.
    fn as_command(&self, mut table: Table, launch: &Launch) -> Option<Table> {
        let (layout, at) = (self.layout(), launch.command.statement);
        let (before, [own, after @ ..]) = self.body.statements.split_at_checked(at)? else {
            return None;
        };
        let is_plain = matches!(own.kind, Kind::Command(_))
            && launch.command.words[0].span.range.start == launch.span.range.start
            && launch.lost_options().next().is_none()
            && launch.opaque.is_none();
        if !is_plain
            || before.len() > MOST_PREPARATIONS
            || self.body.unread.is_some()
            || !self.is_whole_job(launch, &layout)
            || after
                .iter()
                .any(|later| !matches!(later.kind, Kind::Comment))
        {
            return None;
        }
        let mut found = Preparation {
            environment: self.given_variables()?,
            ..Preparation::default()
        };
        before
            .iter()
            .enumerate()
            .try_for_each(|(position, statement)| self.prepare(position, statement, &mut found))?;
        let assigned = launch
            .command
            .assignments
            .iter()
            .map(|(name, variable)| (name, variable.value.as_ref()));
        for (name, value) in assigned
            .chain(
                launch
                    .exports
                    .iter()
                    .filter_map(|(name, word)| Some((name, Some(&word.as_ref()?.value)))),
            )
            .filter(|(name, _)| *name != THREADS)
        {
            found.environment.set(name, self.template(value?, false)?);
        }
        if launch
            .blocks
            .iter()
            .any(|block| block.threads.is_some() && block.threads().is_none())
        {
            return None;
        }
        let words = |group: &super::layout::Group<'_>| {
            group
                .block?
                .program
                .iter()
                .map(|word| self.template(&word.value, false))
                .collect::<Option<Vec<_>>>()
        };
        let (commands, span) = (
            layout.iter().map(words).collect::<Option<Vec<_>>>()?,
            self.in_file(&launch.span),
        );
        match table
            .get_mut(Key::Component.name())
            .map(|item| &mut item.value)
        {
            Some(Value::List(items)) => items.iter_mut().zip(commands).for_each(|(item, words)| {
                if let Value::Table(component) = &mut item.value {
                    put(component, Key::Command, words, &span);
                }
            }),
            _ => {
                let mut first = Table::default();
                put(
                    &mut first,
                    Key::Command,
                    commands.into_iter().next()?,
                    &span,
                );
                let mut rest = table.to_vec();
                let name = rest
                    .drain(..usize::from(table.has("name")))
                    .collect::<Table>();
                table = name
                    .followed_by(first)
                    .followed_by(rest.into_iter().collect());
            }
        }
        if launch.starter == Starter::Slots && self.header.slots() > 1 {
            put(&mut table, Key::Launcher, "direct", &span);
        }
        let stated = self
            .header
            .directory
            .as_ref()
            .map(|directory| directory.value.clone());
        let directory = found
            .directory
            .or(stated)
            .or(self.header.starts_at_home.then(|| Fact::Home.into()));
        if let Some(directory) = directory.filter(|directory| !directory.is(Fact::SubmitFolder)) {
            put(
                &mut table,
                Key::Directory,
                self.template(&directory, true)?,
                &span,
            );
        }
        Some(
            table
                .with_some("setup", Some(found.setup).filter(|lines| !lines.is_empty()))
                .with_some(
                    "environment",
                    Some(found.environment).filter(|all| !all.is_empty()),
                ),
        )
    }

    fn given_variables(&self) -> Option<Table> {
        let mut each = self
            .header
            .environment
            .iter()
            .filter(|(name, _)| name != THREADS);
        let index = self
            .inherited_index()
            .map(|name| Table::default().with(name, "{{task}}"));
        each.try_fold(index.unwrap_or_default(), |table, (name, value)| {
            Some(table.with(
                name,
                Item::at(self.template(&value.value, false)?, value.span.clone()),
            ))
        })
    }

    fn in_file(&self, span: &Span) -> Span {
        self.header
            .command
            .as_ref()
            .map_or(span, |command| &command.span)
            .clone()
    }

    fn as_script(&self, table: &mut Table, notes: &mut Vec<Diagnostic>) {
        let (mut rewrite, layout) = (Rewrite::new(self), self.layout());
        let is_bourne = self.body.language == Language::Bourne;
        let can_run = |launch: &&Launch| {
            launch.starter != Starter::Nothing
                && self.is_replaceable(launch)
                && launch.blocks.len() == 1
                && layout.len() == 1
        };
        let (replaced, kept): (Vec<&Launch>, Vec<&Launch>) =
            self.launches.iter().partition(can_run);
        let uses = rewrite.uses(&replaced, true);
        let (mut environment, mut prelude, mut names) = (
            self.given_variables().unwrap_or_default(),
            Vec::new(),
            HashMap::new(),
        );
        let mut facts: Vec<Fact> = Vec::new();
        uses.iter()
            .for_each(|one| facts.extend((!facts.contains(&one.fact)).then_some(one.fact)));
        let slots = match self.header.slots() {
            least if self.fills_its_range(&layout) => {
                format!("$((JOBTILE_SIZE * {}))", least / layout[0].processes)
            }
            slots => slots.to_string(),
        };
        for fact in facts {
            let name = own_variable(fact);
            let known = self.header.count(fact).map(|count| count.to_string());
            match known.or(self.template(&fact.into(), false)) {
                None if fact == Fact::Slots => prelude.push(format!("export {name}={slots}")),
                Some(text) => environment.set(name, text),
                None if matches!(fact, Fact::Home | Fact::User) => {}
                None if fact == Fact::SubmitFolder => prelude.push(format!("export {name}=$PWD")),
                None if fact.lists_hosts() => {
                    prelude.push(
                        set_hosts(
                            fact,
                            "cat \"$JOBTILE_HOSTFILE\"",
                            "\"$JOBTILE_NODES\"",
                            &slots,
                        ) + &format!("\nexport {name}"),
                    );
                }
                None => rewrite.note(
                    &self.size_span(),
                    format!("the script reads `{name}`, which a job is not told"),
                    "set it in [environment]",
                ),
            }
            names.insert(fact, name.to_owned());
        }
        let stated = self
            .header
            .directory
            .as_ref()
            .and_then(|directory| self.template(&directory.value, true));
        match stated {
            Some(directory) if prelude.is_empty() => {
                put(table, Key::Directory, directory, &self.size_span())
            }
            Some(directory) => prelude.push(format!("cd -- {}", quote(&directory))),
            None => prelude.extend(
                (self.header.starts_at_home && !self.finds_its_folder()).then(|| "cd".into()),
            ),
        }
        rewrite.rename(&uses, &names);
        rewrite.remove_directives();
        for launch in replaced {
            let ranks = self.ranks_of(launch).map_or(1, |ranks| ranks[0]);
            let (mut line, is_whole) = (
                "jobtile run ".to_owned(),
                self.is_whole_job(launch, &layout),
            );
            line.extend((!is_whole).then(|| format!("-n {ranks} ")));
            line.extend(
                (launch.blocks[0]
                    .threads()
                    .or(launch.blocks[0].cpus.known().filter(|_| !is_whole)))
                .filter(|threads| *threads != layout[0].threads)
                .map(|threads| format!("-t {threads} ")),
            );
            let mut lines = rewrite.exports(launch);
            lines.push(format!(
                "{line}-- {}",
                rewrite.program(launch, &launch.blocks[0])
            ));
            rewrite.lost_options(launch);
            rewrite.relaunch(launch, lines);
        }
        for launch in kept
            .into_iter()
            .filter(|launch| launch.starter != Starter::Nothing)
        {
            rewrite.note(
                &launch.span,
                "this launch stays as it is, so jobtile does not bind its ranks".into(),
                "start them with `jobtile run`",
            );
        }
        let (opening, code) = rewrite.split_body(Some(0));
        let mut body = (opening + &code).trim_matches('\n').to_owned();
        if !is_bourne {
            body = self.fed_to_interpreter(&body);
        }
        prelude.push(body + "\n");
        let script = prelude.join("\n");
        if !script.trim().is_empty() {
            // A batch script goes on after a failure unless it says otherwise, and a job's `script` does not.
            put(
                table,
                Key::Script,
                format!("set +e\n{script}"),
                &self.size_span(),
            );
        }
        if !environment.is_empty() {
            table.set(Key::Environment.name(), environment);
        }
        notes.append(&mut rewrite.notes);
    }

    pub(super) fn add_program(&self, table: &mut Table, notes: &mut Vec<Diagnostic>) {
        match self
            .main_launch()
            .and_then(|launch| self.as_command(table.clone(), launch))
        {
            Some(whole) => *table = whole,
            None => self.as_script(table, notes),
        }
        self.add_paths(table, notes);
        self.add_sweep(table);
    }
}
