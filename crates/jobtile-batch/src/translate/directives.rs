//! Writes the directives that are not part of the request: mail, logs and the array.

use jobtile_core::diagnostic::{Source, Span};
use jobtile_schedulers::directives::header::{Array, Header, IndexRange, Spanned, Topic};
use jobtile_schedulers::directives::rule::Findings;
use jobtile_schedulers::directives::symbolic::{JobVariable, Piece, SymbolicText};
use jobtile_schedulers::request::legal_name;

use super::{Log, Translator};

const FIND_EQUIVALENT: &str = "look for its like, if the job needs it";

/// Whether text holds only ASCII letters, digits and the given punctuation.
fn is_plain(text: &str, punctuation: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Whether any scheduler would take a path's text literally.
fn is_plain_path(path: &SymbolicText) -> bool {
    for piece in &path.0 {
        if let Piece::Text(text) = piece
            && !is_plain(text, "-_./+")
        {
            return false;
        }
    }
    !path.start().starts_with('-')
}

fn holds_array_index(log: &Option<Spanned<SymbolicText>>) -> bool {
    log.as_ref().is_some_and(|log| {
        log.value
            .0
            .contains(&Piece::JobVariable(JobVariable::ArrayIndex))
    })
}

/// Returns an array of the same size whose indices count up from `first`.
fn renumbered(array: &Array, first: u64) -> Array {
    let last = first + array.count() - 1;
    Array {
        ranges: vec![IndexRange {
            first,
            last,
            step: 1,
        }],
        max_running: array.max_running,
    }
}

impl Translator<'_> {
    /// Returns what the target's own reader makes of the new directives.
    pub(super) fn new_header(&self) -> Header {
        self.read_directives(&mut Findings::default())
    }

    fn read_directives(&self, findings: &mut Findings) -> Header {
        let prefix = if self.target.capabilities().takes_submit_file {
            ""
        } else {
            self.target.directive_prefix()
        };
        let mut text = String::new();
        for directive in &self.directives {
            text += &format!("{prefix} {directive}\n");
        }
        text += "queue\n";
        let source = Source::new("", text);
        let directives = self.target.directives(&source, findings);
        self.target
            .header(&directives, &self.asked.cluster, findings)
    }

    /// Gives the job its old name in place of one that every scheduler takes, if the target takes the old one too.
    pub(super) fn keep_name(&mut self) {
        let name = &self.asked.job.name;
        let legal = legal_name(name);
        if *name == legal
            || !is_plain(name, "-_.+")
            || name.starts_with('-')
            || name.parse::<u64>().is_ok()
        {
            return;
        }
        let mut directives = self.directives.iter();
        let Some(position) =
            directives.position(|directive| directive.value.as_ref() == Some(&legal))
        else {
            return;
        };
        self.directives[position].value = Some(name.clone());
        let mut findings = Findings::default();
        self.read_directives(&mut findings);
        if findings.obscuring().next().is_some() {
            self.directives[position].value = Some(legal);
        }
    }

    /// Adds the target's standard directives and those for mail, and warns of the options that are
    /// lost.
    pub(super) fn add_options(&mut self) {
        let header = &self.batch.header;
        self.add_directives(self.target.preamble().iter().copied());
        self.add_directives(self.target.environment_directive(header.passes_environment));
        // With the same scheduler, the request passes the kept options on.
        if !self.changes_scheduler() {
            return;
        }
        let wants_mail = header.mail.at_start || header.mail.at_end || header.mail.on_failure;
        let mut wanted = header.mail.clone();
        let lost_address = wanted
            .address
            .take_if(|address| !is_plain(address, "@.-_+,"));
        let mail = self.target.mail_directives(&wanted);
        for native in &header.native_options {
            let hint = match native.topic {
                Topic::Refinement => continue,
                Topic::Mail
                    if wants_mail
                        && lost_address
                            .as_ref()
                            .is_some_and(|address| native.text.contains(address)) =>
                {
                    "without an address, the mail goes to whoever submits the job"
                }
                Topic::Mail if !mail.is_empty() || !wants_mail => continue,
                Topic::Dependency => "give the dependency when you submit, with the new jobs' ids",
                Topic::Mail | Topic::Warn | Topic::Other => FIND_EQUIVALENT,
            };
            self.note_lost_option(&native.text, &native.span, hint);
        }
        for resource in header.parts.iter().flat_map(|part| &part.chunk) {
            self.note_lost_option(&resource.value, &resource.span, FIND_EQUIVALENT);
        }
        self.add_directives(mail);
    }

    fn note_lost_option(&mut self, option: &str, span: &Span, hint: &str) {
        let message = format!("`{option}` is not carried over to {}", self.target_title());
        self.rewrite.note(span, message, hint);
    }

    /// Adds the directives that name the logs, and returns the logs whose names the target cannot be given.
    pub(super) fn add_logs(&mut self) -> Vec<Log> {
        let header = &self.batch.header;
        let stdout_redirection = if header.joins_output { "&>" } else { ">" };
        let stderr = header.stderr.as_ref().filter(|_| !header.joins_output);
        let mut names = Vec::new();
        let mut unnamed = Vec::new();
        for (stated, redirection, letter) in [
            (header.stdout.as_ref(), stdout_redirection, 'o'),
            (stderr, "2>", 'e'),
        ] {
            let stated = stated.map(|path| self.with_file_name(path, letter));
            let name = stated.as_ref().and_then(|path| self.log_name(&path.value));
            if let Some(path) = stated
                && name.is_none()
            {
                unnamed.push(Log { path, redirection });
            }
            names.push(name);
        }
        self.add_directives(
            self.target
                .log_directives(names[0].as_deref(), names[1].as_deref()),
        );
        unnamed
    }

    /// Adds the usual name of a log, such as `job.o17`, to a path that names only its folder. Not every scheduler does.
    fn with_file_name(&self, path: &Spanned<SymbolicText>, letter: char) -> Spanned<SymbolicText> {
        let mut path = path.clone();
        let is_folder =
            matches!(path.value.0.last(), Some(Piece::Text(text)) if text.ends_with('/'));
        if is_folder && self.changes_scheduler() {
            path.value.push(JobVariable::JobName.into());
            path.value.push(format!(".{letter}").as_str().into());
            if self.batch.header.array.is_some() {
                path.value.push(JobVariable::ArrayId.into());
                path.value.push(".".into());
                path.value.push(JobVariable::ArrayIndex.into());
            } else {
                path.value.push(JobVariable::JobId.into());
            }
        }
        path
    }

    /// Spells the path of a log for the target, if that can be done.
    fn log_name(&self, path: &SymbolicText) -> Option<String> {
        if !is_plain_path(path) {
            return None;
        }
        path.spelt(str::to_owned, |variable| self.log_pattern(variable))
    }

    /// Returns what stands for a job variable in the name of one of the target's logs.
    fn log_pattern(&self, variable: JobVariable) -> Option<String> {
        let target = self.target;
        let is_array = self.batch.header.array.is_some();
        match variable {
            JobVariable::JobName => {
                Some(self.asked.job.name.clone()).filter(|name| is_plain(name, "-_.+"))
            }
            JobVariable::ArrayIndex if !is_array => Some("0".into()),
            JobVariable::ArrayId if !is_array => {
                target.in_log_name(JobVariable::JobId).map(String::from)
            }
            JobVariable::JobId if is_array && !target.capabilities().gives_tasks_job_ids => {
                let id = target.in_log_name(JobVariable::ArrayId)?;
                let index = target.in_log_name(JobVariable::ArrayIndex)?;
                Some(format!("{id}.{index}"))
            }
            _ => target.in_log_name(variable).map(String::from),
        }
    }

    /// Adds the directives for the script's array. Returns the indices that the target gives its
    /// tasks, or `None` if there is no array or the target cannot run it.
    pub(super) fn add_array(&mut self) -> Option<Array> {
        let header = &self.batch.header;
        let Spanned { value: old, span } = header.array.as_ref()?;
        let title = self.target_title();
        let name = legal_name(&self.asked.job.name);
        for new in [old.clone(), renumbered(old, 1), renumbered(old, 0)] {
            let Some(directives) = self.target.array_directives(&new, &name) else {
                continue;
            };
            let logs_hold_index =
                holds_array_index(&header.stdout) || holds_array_index(&header.stderr);
            if logs_hold_index && new != *old {
                let indices = new.list();
                let message =
                    format!("{title} counts these tasks {indices}, and the logs' names do too");
                self.rewrite
                    .note(span, message, "the body still gets the old indices");
            }
            self.target.adapt_to_array(&mut self.directives);
            self.add_directives(directives);
            return Some(new);
        }
        let message = format!(
            "{title} cannot run this array, so the script runs the one index that is its argument"
        );
        let hint = format!("submit it once for each of {}", old.list());
        self.rewrite.note(span, message, &hint);
        None
    }
}
