//! Text of which parts are known only when the job runs.

use jobtile_core::job::Template;

/// Longer text is taken for unknown, so that a few lines cannot double it without end.
const MOST_BYTES: usize = 1 << 16;
const MOST_PIECES: usize = 256;

/// Something that a scheduler tells its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fact {
    JobId,
    JobName,
    Queue,
    User,
    Home,
    SubmitFolder,
    SubmitHost,
    ArrayId,
    ArrayIndex,
    FirstIndex,
    LastIndex,
    IndexStep,
    Indices,
    /// The value that HTCondor's `queue` gives each job.
    Item,
    Slots,
    Nodes,
    SlotsANode,
    CpusASlot,
    CpusANode,
    /// A file that names a host once for each slot.
    HostLines,
    /// A file of hosts, each with its slots.
    HostCounts,
    /// What those two files hold, on one line.
    HostWords,
    HostCountWords,
    /// Each host once.
    HostNames,
}

impl Fact {
    pub fn is_count(self) -> bool {
        matches!(
            self,
            Self::Slots | Self::Nodes | Self::SlotsANode | Self::CpusASlot | Self::CpusANode
        ) || matches!(
            self,
            Self::FirstIndex | Self::LastIndex | Self::IndexStep | Self::Indices
        )
    }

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Fact(Fact),
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Phrase(pub Vec<Piece>);

impl From<&str> for Phrase {
    fn from(text: &str) -> Self {
        Self(Vec::from_iter(
            (!text.is_empty()).then(|| Piece::Text(text.into())),
        ))
    }
}

impl From<Fact> for Phrase {
    fn from(fact: Fact) -> Self {
        Self(vec![Piece::Fact(fact)])
    }
}

impl FromIterator<Self> for Phrase {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut whole = Self::default();
        parts.into_iter().for_each(|part| whole.push(part));
        whole
    }
}

impl Phrase {
    pub fn unknown() -> Self {
        Self(vec![Piece::Unknown])
    }

    pub fn of_number(number: Option<impl ToString>) -> Self {
        number.map_or_else(Self::unknown, |number| number.to_string().as_str().into())
    }

    /// `patterns` are the spellings of facts in `text`, the longer of two alike first.
    pub fn of_pattern(mut text: &str, patterns: &[(&str, Piece)]) -> Self {
        let mut phrase = Self::default();
        while let Some(first) = text.chars().next() {
            let found = patterns
                .iter()
                .find(|(pattern, _)| text.starts_with(pattern));
            let (length, piece) = found.map_or(
                (first.len_utf8(), Piece::Text(first.into())),
                |(pattern, piece)| (pattern.len(), piece.clone()),
            );
            phrase.push(Self(vec![piece]));
            text = &text[length..];
        }
        phrase
    }

    pub fn push(&mut self, more: Self) {
        for piece in more.0 {
            match (self.0.last_mut(), piece) {
                (Some(Piece::Text(own)), Piece::Text(text)) => *own += &text,
                (_, piece) => self.0.push(piece),
            }
        }
        let size = |piece: &Piece| {
            if let Piece::Text(text) = piece {
                text.len()
            } else {
                0
            }
        };
        if self.0.len() > MOST_PIECES || self.0.iter().map(size).sum::<usize>() > MOST_BYTES {
            *self = Self::unknown();
        }
    }

    pub fn text(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The text up to the first part that is not known.
    pub fn start(&self) -> &str {
        if let Some(Piece::Text(text)) = self.0.first() {
            text
        } else {
            ""
        }
    }

    /// Without the first bytes of [`Self::start`].
    pub fn after(&self, bytes: usize) -> Self {
        let mut rest = Self::from(&self.start()[bytes..]);
        rest.0.extend(
            self.0
                .iter()
                .skip((!self.start().is_empty()).into())
                .cloned(),
        );
        rest
    }

    pub fn number<T: std::str::FromStr>(&self) -> Option<T> {
        self.text()?.trim().parse().ok()
    }

    pub fn is(&self, fact: Fact) -> bool {
        self.0 == [Piece::Fact(fact)]
    }

    /// Nothing if some part has no spelling.
    pub fn spelt(
        &self,
        text: impl Fn(&str) -> String,
        fact: impl Fn(Fact) -> Option<String>,
    ) -> Option<String> {
        let each = self.0.iter().map(|piece| match piece {
            Piece::Text(own) => Some(text(own)),
            Piece::Fact(own) => fact(*own),
            Piece::Unknown => None,
        });
        each.collect()
    }

    /// As it stands in a job file.
    pub fn template(&self) -> Option<String> {
        self.spelt(Template::escape, |fact| {
            let name = match fact {
                Fact::JobId | Fact::ArrayId => "job_id",
                Fact::ArrayIndex => "task",
                Fact::Item => "item",
                Fact::Nodes => "nodes",
                _ => return None,
            };
            Some(format!("{{{{{name}}}}}"))
        })
    }
}
