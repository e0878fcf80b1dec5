//! One directive of a request, as a value.

use std::fmt;

use jobtile_core::job::SchedulerKey;

/// An option that a scheduler is given in a script's header. It displays without the scheduler's prefix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directive {
    /// The option, such as `--ntasks` or `-q`. For a resource it has the resource's name too, as in `-l h_rt`.
    pub option: String,
    /// The option's value as it is written, with any quotes.
    pub value: Option<String>,
    /// Why it is there, if that is not obvious.
    pub comment: Option<String>,
    /// The things of the job that it carries out. Those that `check` calls enforced must be among them.
    pub keys: Vec<SchedulerKey>,
}

impl Directive {
    /// An option with a value.
    pub fn new(option: impl Into<String>, value: impl fmt::Display) -> Self {
        Self {
            value: Some(value.to_string()),
            ..Self::flag(option)
        }
    }

    /// An option with no value.
    pub(crate) fn flag(option: impl Into<String>) -> Self {
        Self {
            option: option.into(),
            value: None,
            comment: None,
            keys: Vec::new(),
        }
    }

    /// Text that is passed on as it stands, such as a user's native option. It may hold several options.
    pub fn verbatim(text: impl Into<String>) -> Self {
        Self::flag(text)
    }

    /// Notes that the directive carries out `key`.
    pub(crate) fn carrying(mut self, key: SchedulerKey) -> Self {
        self.keys.push(key);
        self
    }

    /// Notes that the directive keeps the job to some hosts, which are those with its features, GPUs and memory.
    pub(crate) fn choosing_hosts(self) -> Self {
        self.carrying(SchedulerKey::Features)
            .carrying(SchedulerKey::Gpus)
            .carrying(SchedulerKey::Memory)
    }

    /// Adds the comment that stands above the directive in a script.
    pub fn because(mut self, comment: impl Into<String>) -> Self {
        self.comment = Some(comment.into());
        self
    }

    /// The lines that it takes in a script whose directives begin with `prefix`.
    pub fn lines(&self, prefix: &str) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(comment) = &self.comment {
            lines.push(format!("# {comment}"));
        }
        lines.push(format!("{prefix} {self}"));
        lines
    }
}

/// The form of the option decides how its value follows: `--ntasks=4`, `-l h_rt=1:00:00`, `-q short`, `universe = vanilla`.
impl fmt::Display for Directive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let option = &self.option;
        let Some(value) = &self.value else {
            return f.write_str(option);
        };
        if option.starts_with("--") || option.contains(' ') {
            write!(f, "{option}={value}")
        } else if option.starts_with('-') {
            write!(f, "{option} {value}")
        } else {
            write!(f, "{option} = {value}")
        }
    }
}
