//! Tables of options, and the two ways in which commands match words against them.

/// Options apart by spaces. Each has its names apart by commas, the one that we call it by last, and then a `=` for
/// each value that it takes, or `?` for one that may be attached.
#[derive(Clone, Copy)]
pub struct Table {
    pub options: &'static str,
    pub style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Letters may be joined, and long names shortened.
    Getopt,
    /// A name is a whole word after one dash or two.
    Words,
    /// As `Words`, but a letter's value may be attached.
    WordsOrLetters,
}

#[derive(Clone, Copy)]
pub struct Entry {
    names: &'static str,
    pub values: usize,
    may_attach: bool,
}

impl Entry {
    pub fn name(&self) -> &'static str {
        self.names.rsplit(',').next().unwrap_or_default()
    }
}

pub enum Match {
    /// The options that the word holds, and the offset of a value that is attached to the last.
    Options(Vec<Entry>, Option<usize>),
    Ambiguous(Vec<&'static str>),
    Unknown,
}

impl Table {
    fn entries(self) -> impl Iterator<Item = Entry> {
        self.options.split_whitespace().map(|written| {
            let names = written.trim_end_matches(['=', '?']);
            Entry {
                names,
                values: written.matches('=').count(),
                may_attach: names.len() < written.len(),
            }
        })
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.entries().flat_map(|entry| entry.names.split(','))
    }

    fn named(self, name: &str) -> Option<Entry> {
        self.entries()
            .find(|entry| entry.names.split(',').any(|own| own == name))
    }

    /// `word` begins with a dash.
    pub fn find(self, word: &str) -> Match {
        let body = word.strip_prefix("--").unwrap_or(&word[1..]);
        let name = body.split('=').next().unwrap_or_default();
        let attached = (name.len() < body.len()).then(|| word.len() - body.len() + name.len() + 1);
        let whole = self
            .named(name)
            .map(|entry| Match::Options(vec![entry], attached));
        match self.style {
            Style::Words => whole.unwrap_or(Match::Unknown),
            Style::WordsOrLetters => whole.unwrap_or_else(|| match self.letters(word) {
                // Letters after any other are more likely a misspelt name than a value.
                Match::Options(entries, Some(2))
                    if !word[2..].starts_with(char::is_alphabetic)
                        || word[1..].starts_with(['R', 'q', 'J', 'P']) =>
                {
                    Match::Options(entries, Some(2))
                }
                _ => Match::Unknown,
            }),
            Style::Getopt if !word.starts_with("--") => self.letters(word),
            Style::Getopt => whole.filter(|_| name.len() > 1).unwrap_or_else(|| {
                let begins = |entry: &Entry| {
                    entry
                        .names
                        .split(',')
                        .any(|own| own.len() > 1 && own.starts_with(name))
                };
                match &self.entries().filter(begins).collect::<Vec<_>>()[..] {
                    [] => Match::Unknown,
                    [only] => Match::Options(vec![*only], attached),
                    several => Match::Ambiguous(several.iter().map(Entry::name).collect()),
                }
            }),
        }
    }

    fn letters(self, word: &str) -> Match {
        let mut entries = Vec::new();
        for (at, letter) in word.char_indices().skip(1) {
            let end = at + letter.len_utf8();
            let Some(entry) = self.named(&word[at..end]) else {
                return Match::Unknown;
            };
            entries.push(entry);
            if entry.may_attach {
                return Match::Options(entries, (end < word.len()).then_some(end));
            }
        }
        if entries.is_empty() {
            Match::Unknown
        } else {
            Match::Options(entries, None)
        }
    }
}
