//! The forms that `qsub` demands of its options' values.

use jobtile_core::diagnostic::Diagnostic;
use jobtile_core::fields::is_variable;

use crate::backends::pbs::Pbs;
use crate::directives::parsed_option::ParsedOption;
use crate::directives::reader::Reader;
use crate::directives::rule::Rule;
use crate::directives::values;

const DEPENDENCIES: &str =
    "on synccount syncwith after afterok afternotok afterany before beforeok beforenotok beforeany";
const TORQUE_ARRAY_DEPENDENCIES: &str = "afterstartarray afterokarray afternotokarray afteranyarray \
    beforestartarray beforeokarray beforenotokarray beforeanyarray";
const TORQUE_CHECKPOINTS: &str = "n c s u none shutdown periodic enabled interval depth dir";

/// Whether a name is in a list that is separated by spaces.
pub fn is_among(name: &str, names: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// Whether the text has at least one character, and only those of `allowed`.
fn consists_of(text: &str, allowed: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| allowed.contains(c))
}

fn is_digits(text: &str) -> bool {
    consists_of(text, "0123456789")
}

/// Whether the text is `[[[[CC]YY]MM]DD]hhmm[.SS]`.
fn is_date(text: &str) -> bool {
    let (date, seconds) = text.split_once('.').unwrap_or((text, "00"));
    if !is_digits(date) || !is_digits(seconds) {
        return false;
    }
    if ![4, 6, 8, 10, 12].contains(&date.len()) || seconds.len() != 2 {
        return false;
    }
    let digits = format!("{date}{seconds}");
    let limits_from_the_end = [0..=59, 0..=59, 0..=23, 1..=31, 1..=12];
    let mut fields = digits.as_bytes().rchunks(2).zip(limits_from_the_end);
    fields.all(|(field, limits)| limits.contains(&((field[0] - b'0') * 10 + field[1] - b'0')))
}

/// Whether the text is a list of `NAME` or `NAME@HOST`, whose names begin with `start`.
fn is_list_at_hosts(text: &str, start: &str) -> bool {
    let is_word = |word: &str| !word.is_empty() && !word.contains([' ', '@', '#']);
    text.split(',').all(|item| {
        let item = item.trim_start();
        item.starts_with(start) && item.splitn(2, '@').all(is_word)
    })
}

fn is_priority(text: &str) -> bool {
    text.parse()
        .is_ok_and(|priority: i32| (-1024..=1023).contains(&priority))
}

impl Pbs {
    /// Reports a value that `qsub` refuses, and returns whether the value is sound.
    ///
    /// It is only a warning if the other scheduler of the family takes it, and may be the one that the script is for.
    pub(super) fn check_form(self, reader: &mut Reader<'_>, option: &ParsedOption) -> bool {
        let Some(form) = self.broken_form(option) else {
            return true;
        };
        let other = self.pick(Self::Torque, Self::Pro);
        if reader.is_for_own_cluster() || other.broken_form(option).is_some() {
            reader.reject(option, form);
            return false;
        }
        let warning = Diagnostic::warning(format!(
            "{} refuses `{}`, though {} takes it",
            reader.scheduler.title(),
            option.span.text(),
            self.pick("Torque", "PBS")
        ))
        .hint(format!("write {form}"));
        reader
            .findings
            .add(Rule::MalformedValue, &option.span, warning);
        true
    }

    /// Returns the form that the value of an option, or of an attribute in `-W`, should have and has not.
    fn broken_form(self, option: &ParsedOption) -> Option<&'static str> {
        let text = option.text();
        let is_pro = self == Self::Pro;
        let (is_sound, form) = match option.name.as_str() {
            "a" => (is_date(text), "[[[[CC]YY]MM]DD]hhmm[.SS], as in 1730"),
            "c" if is_pro => {
                let minutes = text.strip_prefix("c=").or(text.strip_prefix("w="));
                let is_sound = is_among(text, "n s c w") || minutes.is_some_and(is_digits);
                (is_sound, "n, s, c, w, c=MINUTES or w=MINUTES")
            }
            "c" => {
                let mut names = text.split(',').filter_map(|item| item.split('=').next());
                (
                    names.all(|name| is_among(name.trim(), TORQUE_CHECKPOINTS)),
                    "none, enabled, shutdown, periodic, interval=MINUTES, depth=N or dir=PATH",
                )
            }
            "e" | "o" => (!text.is_empty(), "a path"),
            "k" if is_pro => (
                (consists_of(text, "oed") || consists_of(text, "nd")) && !consists_of(text, "d"),
                "o, e, oe or n, and perhaps d",
            ),
            "k" => (is_among(text, "o e oe eo n"), "o, e, oe or n"),
            "K" if !is_pro => (values::count(text, u64::MAX).is_some(), "seconds, from 1"),
            "L" => (
                text.starts_with("tasks="),
                "tasks=N first, as in tasks=4:lprocs=2",
            ),
            "m" if is_pro => (
                text == "n" || (consists_of(text, "abej") && text != "j"),
                "n, or any of a, b and e, and perhaps j",
            ),
            "m" => (
                is_among(text, "n p") || consists_of(text, "abef"),
                "n, p, or any of a, b, e and f",
            ),
            "M" | "u" | "group_list" => (
                is_list_at_hosts(text, "") && (option.name == "M" || !text.contains('=')),
                "NAME or NAME@HOST, with commas between several",
            ),
            "p" => (is_priority(text), "a whole number from -1024 to 1023"),
            "r" => (is_among(text, "y n"), "y or n"),
            "R" => (consists_of(text, "oe"), "o, e or oe"),
            "S" => (is_list_at_hosts(text, "/"), "a full path, as in /bin/bash"),
            "v" => (
                self.is_variable_list(text),
                "NAME or NAME=VALUE, with two pairs of quotes if a value holds a comma, as in -v \"A='1,2'\"",
            ),
            "block" if is_pro => (
                is_among(&text.to_ascii_lowercase(), "true false"),
                "true or false",
            ),
            "depend" => (
                text.split(',').all(|item| self.is_dependency(item)),
                self.pick(
                    "a kind and the ids of jobs or whole arrays, as in afterok:12:13[]",
                    "a kind and the ids of jobs, as in afterok:12:13",
                ),
            ),
            "job_radix" => (
                values::whole(text).is_some_and(|radix| radix >= 2),
                "a whole number from 2",
            ),
            "max_run_subjobs" | "run_count" => (is_digits(text), "a whole number"),
            "sandbox" if is_pro => (
                is_among(&text.to_ascii_lowercase(), "home o_workdir private"),
                "HOME or PRIVATE",
            ),
            "stagein" | "stageout" => (
                text.split(',').all(|item| item.contains('@')),
                "PATH@HOST:PATH, with commas between several",
            ),
            "umask" => (is_digits(text), "digits, as in 022"),
            _ => return None,
        };
        if is_sound { None } else { Some(form) }
    }

    /// Whether the text suits `-v`. Only PBS insists that a name alone is that of a variable.
    fn is_variable_list(self, text: &str) -> bool {
        for item in values::split_outside_quotes(text, ',') {
            let is_stray = !item.is_empty() && !item.contains('=') && !is_variable(item.trim());
            if item.starts_with('=') || (self == Self::Pro && is_stray) {
                return false;
            }
        }
        true
    }

    /// Whether the text is a kind of dependency and its jobs, as in `afterok:12:13`.
    fn is_dependency(self, text: &str) -> bool {
        let Some((kind, jobs)) = text.trim().split_once(':') else {
            return false;
        };
        if jobs.is_empty() {
            return false;
        }
        match self {
            Self::Pro => {
                let names_subjob = jobs.replace("[]", "").contains('[');
                (is_among(kind, DEPENDENCIES) || kind == "runone") && !names_subjob
            }
            Self::Torque => {
                is_among(kind, DEPENDENCIES) || is_among(kind, TORQUE_ARRAY_DEPENDENCIES)
            }
        }
    }

    /// Parses a length of time as whole seconds. Only Torque takes a field for days, and empty fields.
    pub(super) fn seconds(self, text: &str) -> Option<u64> {
        let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
        if self == Self::Pro {
            let lacks_field =
                !text.starts_with(|c: char| c.is_ascii_digit()) || text.contains("::");
            if lacks_field || !fraction.chars().all(|c| c.is_ascii_digit()) {
                return None;
            }
        }
        let fields: Vec<String> = clock.split(':').map(|field| format!("0{field}")).collect();
        let units: &[u64] = self.pick(&[3600, 60, 1], &[86_400, 3600, 60, 1]);
        let rounds_up = fraction.starts_with(['5', '6', '7', '8', '9']);
        Some(values::clock(&fields.join(":"), units)? + u64::from(rounds_up))
    }
}
