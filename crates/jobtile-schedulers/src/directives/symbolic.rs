//! Text of which parts are known only when the job runs.

use jobtile_core::job::Template;

/// Longer text counts as unknown, so that a few lines of shell cannot double it without end.
const MAX_BYTES: usize = 1 << 16;
const MAX_PIECES: usize = 256;

/// Something that a scheduler tells its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobVariable {
    /// The scheduler's id of the job, or of one task of an array.
    JobId,
    /// The job's name.
    JobName,
    /// The queue that the job runs in.
    Queue,
    /// The name of the user who submitted the job.
    User,
    /// That user's home directory.
    Home,
    /// The directory that the job was submitted from.
    SubmitDirectory,
    /// The host that the job was submitted from.
    SubmitHost,
    /// The id that all tasks of an array share.
    ArrayId,
    /// The task's index in its array.
    ArrayIndex,
    /// The array's lowest index.
    FirstIndex,
    /// The array's highest index.
    LastIndex,
    /// The distance between the array's indices.
    IndexStep,
    /// The number of the array's indices.
    Indices,
    /// The value that HTCondor's `queue` gives each job.
    Item,
    /// The number of the job's slots.
    Slots,
    /// The number of the job's nodes.
    Nodes,
    /// The number of slots on a node.
    SlotsPerNode,
    /// The number of CPUs in a slot.
    CpusPerSlot,
    /// The number of the job's CPUs on a node.
    CpusPerNode,
    /// A file that names a host once for each slot.
    HostLines,
    /// A file of hosts, each with its slots.
    HostCounts,
    /// The contents of [`Self::HostLines`], on one line.
    HostWords,
    /// The contents of [`Self::HostCounts`], on one line.
    HostCountWords,
    /// A list that names each host once.
    HostNames,
}

impl JobVariable {
    /// Whether the job variable is a number that follows from the request.
    pub fn is_count(self) -> bool {
        matches!(
            self,
            Self::Slots
                | Self::Nodes
                | Self::SlotsPerNode
                | Self::CpusPerSlot
                | Self::CpusPerNode
                | Self::FirstIndex
                | Self::LastIndex
                | Self::IndexStep
                | Self::Indices
        )
    }

    /// Whether the job variable is one of the forms of the job's host list.
    pub fn lists_hosts(self) -> bool {
        matches!(
            self,
            Self::HostLines
                | Self::HostCounts
                | Self::HostWords
                | Self::HostCountWords
                | Self::HostNames
        )
    }
}

/// One part of a [`SymbolicText`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// Literal text.
    Text(String),
    /// A value that the scheduler gives the job when it runs.
    JobVariable(JobVariable),
    /// Text that cannot be worked out without running the script.
    Unknown,
}

/// A string made of literal text, job variables, and unknown parts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SymbolicText(pub Vec<Piece>);

impl From<&str> for SymbolicText {
    fn from(text: &str) -> Self {
        if text.is_empty() {
            Self::default()
        } else {
            Self(vec![Piece::Text(text.into())])
        }
    }
}

impl From<JobVariable> for SymbolicText {
    fn from(variable: JobVariable) -> Self {
        Self(vec![Piece::JobVariable(variable)])
    }
}

impl FromIterator<Self> for SymbolicText {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut whole = Self::default();
        for part in parts {
            whole.push(part);
        }
        whole
    }
}

impl SymbolicText {
    /// Returns a symbolic text of which nothing is known.
    pub fn unknown() -> Self {
        Self(vec![Piece::Unknown])
    }

    /// Returns a number as text, or unknown text for `None`.
    pub fn of_number(number: Option<impl ToString>) -> Self {
        match number {
            Some(number) => Self::from(number.to_string().as_str()),
            None => Self::unknown(),
        }
    }

    /// Parses text in which `patterns`, such as Slurm's `%j`, stand for pieces. Where one pattern
    /// begins another, the longer must come first.
    pub(crate) fn of_pattern(mut text: &str, patterns: &[(&str, Piece)]) -> Self {
        let mut parsed = Self::default();
        while let Some(first) = text.chars().next() {
            let found = patterns
                .iter()
                .find(|(pattern, _)| text.starts_with(pattern));
            let (length, piece) = match found {
                Some((pattern, piece)) => (pattern.len(), piece.clone()),
                None => (first.len_utf8(), Piece::Text(first.into())),
            };
            parsed.push(Self(vec![piece]));
            text = &text[length..];
        }
        parsed
    }

    /// Appends a symbolic text, joining adjacent text. The result becomes unknown if it grows too large.
    pub fn push(&mut self, more: Self) {
        for piece in more.0 {
            match (self.0.last_mut(), piece) {
                (Some(Piece::Text(last)), Piece::Text(text)) => *last += &text,
                (_, piece) => self.0.push(piece),
            }
        }
        if self.0.len() > MAX_PIECES || self.text_bytes() > MAX_BYTES {
            *self = Self::unknown();
        }
    }

    fn text_bytes(&self) -> usize {
        let mut bytes = 0;
        for piece in &self.0 {
            if let Piece::Text(text) = piece {
                bytes += text.len();
            }
        }
        bytes
    }

    /// Returns the text as a string, if all of it is literal.
    pub fn text(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Returns the literal part that the text begins with.
    pub fn start(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() {
            text
        } else {
            ""
        }
    }

    /// Returns the text without the first `bytes` of [`Self::start`].
    pub fn after(&self, bytes: usize) -> Self {
        let start = self.start();
        let others = if start.is_empty() {
            &self.0[..]
        } else {
            &self.0[1..]
        };
        let mut rest = Self::from(&start[bytes..]);
        rest.0.extend_from_slice(others);
        rest
    }

    /// Parses the text as a number, if all of it is literal.
    pub fn number<T: std::str::FromStr>(&self) -> Option<T> {
        self.text()?.trim().parse().ok()
    }

    /// Whether the text is exactly this job variable.
    pub fn is(&self, variable: JobVariable) -> bool {
        self.0 == [Piece::JobVariable(variable)]
    }

    /// Writes the text out, or returns `None` if some piece has no spelling.
    pub fn spelt(
        &self,
        spell_text: impl Fn(&str) -> String,
        spell_variable: impl Fn(JobVariable) -> Option<String>,
    ) -> Option<String> {
        let mut spelling = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => spelling += &spell_text(text),
                Piece::JobVariable(variable) => spelling += &spell_variable(*variable)?,
                Piece::Unknown => return None,
            }
        }
        Some(spelling)
    }

    /// Writes the text as a job file's template, if it has a placeholder for each job variable.
    pub fn template(&self) -> Option<String> {
        self.spelt(Template::escape, |variable| {
            let name = match variable {
                JobVariable::JobId | JobVariable::ArrayId => "job_id",
                JobVariable::ArrayIndex => "task",
                JobVariable::Item => "item",
                JobVariable::Nodes => "nodes",
                _ => return None,
            };
            Some(format!("{{{{{name}}}}}"))
        })
    }
}
