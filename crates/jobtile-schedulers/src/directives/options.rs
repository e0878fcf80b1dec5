//! Tables of options, and the ways in which commands match words against them.

/// The options that a command accepts.
#[derive(Clone, Copy)]
pub struct Table {
    /// The options, separated by spaces. Each lists its names, separated by commas and with the
    /// canonical one last. Then comes a `=` for each value that it takes, or a `?` for an optional
    /// value that must be attached.
    pub options: &'static str,
    /// How the command matches a word against the names.
    pub style: Style,
}

/// How a command matches a word against the names of its options.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Letters may be joined, and long names shortened.
    Getopt,
    /// A name is a whole word after one dash or two.
    Words,
    /// As `Words`, but a letter's value may be attached.
    WordsOrLetters,
}

/// One option of a [`Table`].
#[derive(Clone, Copy)]
pub struct Entry {
    names: &'static str,
    /// The number of values that the option requires.
    pub values: usize,
    may_attach: bool,
}

impl Entry {
    /// Returns the option's canonical name.
    pub fn name(&self) -> &'static str {
        self.names.rsplit(',').next().unwrap_or_default()
    }

    fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split(',')
    }

    fn has_long_name_starting_with(&self, prefix: &str) -> bool {
        self.names()
            .any(|name| name.len() > 1 && name.starts_with(prefix))
    }
}

/// The result of looking a word up in a [`Table`].
pub enum Match {
    /// The options that the word holds, and the offset of a value that is attached to the last.
    Options(Vec<Entry>, Option<usize>),
    /// The word could be short for any of these names.
    Ambiguous(Vec<&'static str>),
    /// The word is no option of the table.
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

    /// Returns every name of every option, without dashes.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.entries().flat_map(|entry| entry.names())
    }

    fn named(self, name: &str) -> Option<Entry> {
        self.entries()
            .find(|entry| entry.names().any(|known| known == name))
    }

    /// Looks up a word, which must begin with a dash.
    pub fn find(self, word: &str) -> Match {
        let body = word.strip_prefix("--").unwrap_or(&word[1..]);
        let name = body.split('=').next().unwrap_or_default();
        let mut attached = None;
        if name.len() < body.len() {
            let dashes = word.len() - body.len();
            attached = Some(dashes + name.len() + 1);
        }
        if self.style == Style::Getopt && !word.starts_with("--") {
            return self.find_letters(word);
        }
        // For getopt, one letter after two dashes is a shortened long name, and not a short option.
        let is_shortened = self.style == Style::Getopt && name.len() <= 1;
        if !is_shortened && let Some(entry) = self.named(name) {
            return Match::Options(vec![entry], attached);
        }
        match self.style {
            Style::Words => Match::Unknown,
            Style::WordsOrLetters => self.find_letter_with_value(word),
            Style::Getopt => self.find_shortened(name, attached),
        }
    }

    /// Matches the long options whose names begin with `prefix`.
    fn find_shortened(self, prefix: &str, attached: Option<usize>) -> Match {
        let candidates: Vec<Entry> = self
            .entries()
            .filter(|entry| entry.has_long_name_starting_with(prefix))
            .collect();
        match &candidates[..] {
            [] => Match::Unknown,
            [only] => Match::Options(vec![*only], attached),
            several => Match::Ambiguous(several.iter().map(Entry::name).collect()),
        }
    }

    /// Matches one letter with its value attached, such as `-n4`.
    fn find_letter_with_value(self, word: &str) -> Match {
        let Match::Options(entries, Some(2)) = self.find_letters(word) else {
            return Match::Unknown;
        };
        // After any other option, letters are more likely a misspelt name than a value.
        let takes_text = word[1..].starts_with(['R', 'q', 'J', 'P']);
        if word[2..].starts_with(char::is_alphabetic) && !takes_text {
            return Match::Unknown;
        }
        Match::Options(entries, Some(2))
    }

    /// Matches joined short options. The first one that takes a value takes the rest of the word.
    fn find_letters(self, word: &str) -> Match {
        let mut entries = Vec::new();
        for (start, letter) in word.char_indices().skip(1) {
            let end = start + letter.len_utf8();
            let Some(entry) = self.named(&word[start..end]) else {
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
