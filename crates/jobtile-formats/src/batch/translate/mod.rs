//! The same script for another scheduler. Only its directives, its launch lines and the scheduler's variables change.

mod language;
mod launches;
mod request;
mod variables;

use std::collections::BTreeMap;
use std::sync::Arc;

use jobtile_core::cluster::{Cluster, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Source};
use jobtile_core::words::one_line;

use self::request::Asked;
use super::dialect::Dialect;
use super::header::{Array, At, Header, Topic};
use super::phrase::{Fact, Phrase, Piece};
use super::reader::Reader;
use super::rewrite::Rewrite;
use super::rule::Findings;
use super::shell::{Body, Kind, Language};
use super::{Batch, Starter};
use crate::scheduler::legal_name;

pub struct Translation {
    pub text: String,
    /// What needs a person's eye. The text lists them too.
    pub notes: Vec<Diagnostic>,
}

struct Translator<'a> {
    batch: &'a Batch,
    target: &'static dyn Dialect,
    asked: Asked,
    /// The MPI that is installed here.
    mpi: Option<Starter>,
    rewrite: Rewrite<'a>,
    /// Without the scheduler's prefix, each with its reason.
    directives: Vec<(String, Option<String>)>,
    /// Lines of bash that come before the body.
    prelude: Vec<String>,
    /// The variables that the body exports, each with the first statement that does.
    exports: BTreeMap<&'a str, usize>,
}

impl Batch {
    /// `site` is where the new script is to run, as far as that is known.
    pub fn translate(
        &self,
        target: &'static dyn Dialect,
        site: &Cluster,
        mpi: Option<Starter>,
    ) -> Result<Translation, Vec<Diagnostic>> {
        let mut rewrite = Rewrite::new(self);
        rewrite.notes.extend(self.ignored_lines());
        let asked = Asked::new(self, target, site, &mut rewrite.notes)?;
        let directives = asked.request.directives.clone();
        let mut translator = Translator {
            batch: self,
            target,
            asked,
            mpi,
            rewrite,
            directives,
            prelude: Vec::new(),
            exports: self.body.exports(),
        };
        translator.options();
        translator.logs();
        let array = translator.array();
        translator.surroundings();
        let launches = translator.new_launches();
        translator.variables(
            &launches
                .iter()
                .map(|(launch, _)| *launch)
                .collect::<Vec<_>>(),
            array,
        );
        launches
            .into_iter()
            .for_each(|(launch, lines)| translator.relaunch(launch, lines));
        Ok(translator.finish())
    }
}

impl Translator<'_> {
    fn is_moved(&self) -> bool {
        self.batch.dialect.name() != self.target.name()
    }

    fn title(&self) -> &'static str {
        self.target.name().title()
    }

    fn add(&mut self, directives: impl IntoIterator<Item = String>) {
        self.directives
            .extend(directives.into_iter().map(|directive| (directive, None)));
    }

    /// What its own reader makes of the new directives.
    fn new_header(&self) -> Header {
        let prefix = if self.target.name() == SchedulerName::Htcondor {
            ""
        } else {
            self.target.directive_prefix()
        };
        let lines: String = self
            .directives
            .iter()
            .map(|(directive, _)| format!("{prefix} {directive}\n"))
            .collect();
        let (source, mut findings) = (Source::new("", lines + "queue\n"), Findings::default());
        Reader::header(
            self.target,
            &self.target.directives(&source, &mut findings),
            &self.asked.cluster,
            &mut findings,
        )
    }

    fn options(&mut self) {
        let (header, title) = (&self.batch.header, self.title());
        self.add(
            self.target
                .preamble()
                .iter()
                .map(|directive| (*directive).into()),
        );
        self.add(
            self.target
                .environment_directive(header.passes_environment)
                .map(String::from),
        );
        if !self.is_moved() {
            return;
        }
        let is_plain = |address: &String| {
            address
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "@.-_+,".contains(c))
        };
        let mail = if header.mail.address.iter().all(is_plain) {
            self.target.mail_directives(&header.mail)
        } else {
            Vec::new()
        };
        for kept in header.kept.iter().filter(|kept| {
            kept.topic != Topic::Refinement && (kept.topic != Topic::Mail || mail.is_empty())
        }) {
            let cure = if kept.topic == Topic::Dependency {
                "give the dependency when you submit, with the new jobs' ids"
            } else {
                "look for its like, if the job needs it"
            };
            self.rewrite.note(
                &kept.span,
                format!("`{}` is not carried over to {title}", kept.text),
                cure,
            );
        }
        for resource in header.parts.iter().flat_map(|part| &part.chunk) {
            self.rewrite.note(
                &resource.span,
                format!("`{}` is not carried over to {title}", resource.value),
                "look for its like, if the job needs it",
            );
        }
        self.add(mail);
    }

    fn logs(&mut self) {
        let (header, target) = (&self.batch.header, self.target);
        let name = legal_name(&self.asked.job.name);
        let is_array = header.array.is_some();
        let spelt = |path: &Phrase| {
            let is_plain = std::cell::Cell::new(!path.start().starts_with('-'));
            let text = |text: &str| {
                is_plain.set(
                    is_plain.get()
                        && text
                            .chars()
                            .all(|c| c.is_ascii_alphanumeric() || "-_./+".contains(c)),
                );
                text.to_owned()
            };
            let fact = |fact| match fact {
                Fact::JobName => Some(name.clone()),
                Fact::ArrayId if !is_array => target.in_log_name(Fact::JobId).map(String::from),
                Fact::JobId if is_array && target.name() != SchedulerName::Slurm => Some(format!(
                    "{}.{}",
                    target.in_log_name(Fact::ArrayId)?,
                    target.in_log_name(Fact::ArrayIndex)?
                )),
                _ => target.in_log_name(fact).map(String::from),
            };
            path.spelt(text, fact).filter(|_| is_plain.get())
        };
        let [stdout, stderr] = [
            &header.stdout,
            if header.joins_output {
                &None
            } else {
                &header.stderr
            },
        ]
        .map(|path| {
            let At { value, span } = path.as_ref()?;
            let name = spelt(value);
            if name.is_none() {
                self.rewrite.note(
                    span,
                    format!(
                        "{} cannot be given this name for a log, so it uses its usual one",
                        target.name().title()
                    ),
                    "name the log anew",
                );
            }
            name
        });
        self.add(target.log_directives(stdout.as_deref(), stderr.as_deref()));
    }

    /// The indices that the new scheduler gives, if it can run the array.
    fn array(&mut self) -> Option<Array> {
        let At { value: array, span } = self.batch.header.array.as_ref()?;
        let name = legal_name(&self.asked.job.name);
        let counted = |first: u64| Array {
            ranges: vec![(first, first + array.count() - 1, 1)],
            ..array.clone()
        };
        let found = [array.clone(), counted(1), counted(0)]
            .into_iter()
            .find_map(|array| Some((self.target.array_directives(&array, &name)?, array)));
        let Some((directives, array)) = found else {
            let message = format!(
                "{} cannot run this array, so the script runs the one index that is its argument",
                self.title()
            );
            self.rewrite.note(
                span,
                message,
                &format!("submit it once for each of {}", array.list()),
            );
            return None;
        };
        let names_index = [&self.batch.header.stdout, &self.batch.header.stderr]
            .into_iter()
            .flatten()
            .any(|log| log.value.0.contains(&Piece::Fact(Fact::ArrayIndex)));
        if names_index && Some(&array) != self.batch.header.array.as_ref().map(|old| &old.value) {
            let message = format!(
                "{} counts these tasks {}, and the logs' names do too",
                self.title(),
                array.list()
            );
            self.rewrite
                .note(span, message, "the body still gets the old indices");
        }
        self.directives
            .retain(|(own, _)| self.target.name() != SchedulerName::Lsf || !own.starts_with("-J "));
        // PBS takes an array only if it may be run again.
        self.directives
            .iter_mut()
            .filter(|(own, _)| self.target.name() == SchedulerName::Pbs && own == "-r n")
            .for_each(|(own, _)| *own = "-r y".into());
        self.add(directives);
        Some(array)
    }

    fn finish(mut self) -> Translation {
        let (batch, target) = (self.batch, self.target);
        self.rewrite.remove_directives();
        let comments = batch
            .body
            .statements
            .iter()
            .filter(|statement| matches!(statement.kind, Kind::Comment));
        for comment in comments.filter(|comment| {
            (target.syntax().prefix)(comment.span.text()).is_some()
                && !batch
                    .directives
                    .iter()
                    .any(|one| one.span.range.contains(&comment.span.range.start))
        }) {
            self.rewrite.replace(
                comment.span.range.start..comment.span.range.start,
                "#".into(),
            );
        }
        let first_code = batch
            .body
            .statements
            .iter()
            .find(|statement| !matches!(statement.kind, Kind::Comment))
            .map(|first| first.span.range.start);
        let (opening, code) = self
            .rewrite
            .split_body(first_code.or(batch.body.unread.as_ref().map(|_| 0)));
        let body = self.join(code.trim_matches('\n'));
        let notes: Vec<Diagnostic> = self
            .rewrite
            .notes
            .drain(..)
            .map(|note| batch.located(note))
            .collect();

        let (prefix, mut header) = (target.directive_prefix(), Vec::new());
        for (directive, comment) in &self.directives {
            header.extend(
                comment
                    .iter()
                    .map(|comment| format!("# {comment}"))
                    .chain([format!("{prefix} {directive}")]),
            );
        }
        header.extend(
            notes
                .iter()
                .map(|note| format!("# CHECK: {}.", one_line(&note.message))),
        );
        let opening = Some(opening.trim_matches('\n'))
            .filter(|text| !text.is_empty())
            .map(String::from);
        let text = if target.name() == SchedulerName::Htcondor {
            self.description(opening.into_iter().chain(header).collect(), &body.code)
        } else {
            let sections = [Some(header.join("\n")), opening, Some(body.code)]
                .into_iter()
                .flatten();
            format!(
                "#!{}\n{}\n",
                body.interpreter,
                sections.collect::<Vec<_>>().join("\n\n")
            )
        };
        Translation { text, notes }
    }

    /// HTCondor takes no script, so the body becomes the argument of a shell.
    fn description(&self, header: Vec<String>, body: &str) -> String {
        let (queues, header): (Vec<_>, Vec<_>) = header.into_iter().partition(|line| {
            line.strip_prefix(self.target.directive_prefix())
                .is_some_and(|rest| rest.starts_with(" queue "))
        });
        let source: Arc<Source> = Source::new("", body);
        let read = Body::read(&source, Language::Bourne, self.target, &Header::default());
        let statements = if read.unread.is_none() && !body.contains("<<") {
            read.statements
                .iter()
                .map(|statement| statement.span.text().to_owned())
                .collect()
        } else {
            vec![body.to_owned()]
        };
        let text = self.target.file(header, statements, None);
        match queues.first().and_then(|line| line.rsplit(' ').next()) {
            Some(count) => format!("{} {count}\n", text.trim_end()),
            None => text,
        }
    }
}
