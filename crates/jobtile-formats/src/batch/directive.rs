//! Finds the lines that a scheduler reads as directives, and splits them into words as it does.

use std::sync::Arc;

use jobtile_core::cluster::SchedulerName;
use jobtile_core::diagnostic::{Diagnostic, Source, Span};

use super::rule::{Findings, Rule};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Late {
    Ignored,
    Refused,
    Read,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comment {
    /// At any `#` outside quotes.
    Unquoted,
    /// At any `#` at all.
    Anywhere,
    /// At a word that begins with `#`.
    Word,
    Refused,
}

#[derive(Clone, Copy)]
pub struct Syntax {
    /// The length of the prefix, if the line has one.
    pub prefix: fn(&str) -> Option<usize>,
    /// The prefix without its `#`, to find lines that nearly have it.
    pub tag: &'static str,
    pub late: Late,
    pub comment: Comment,
    /// A `\` at the end joins the next line.
    pub continues: bool,
    pub needs_interpreter: bool,
    pub refuses_crlf: bool,
}

#[derive(Clone, Debug)]
pub struct Word {
    pub text: String,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Directive {
    pub words: Vec<Word>,
    /// The whole of its lines.
    pub span: Span,
    pub comment: Option<String>,
}

pub const DASHES: [char; 6] = ['‐', '‑', '‒', '–', '—', '−'];
const QUOTES: [char; 6] = ['‘', '’', '‚', '“', '”', '„'];
const SPACES: [char; 5] = ['\u{a0}', '\u{2009}', '\u{200b}', '\u{202f}', '\u{feff}'];

/// A character that a word processor or a web page has put in place of a plain one.
pub fn typographic(word: &Span) -> Option<Diagnostic> {
    let text = word.text();
    let (odd, plain) = match text
        .trim_start_matches('-')
        .chars()
        .next()
        .filter(|first| DASHES.contains(first))
    {
        Some(dash) => (dash, "- or --"),
        None => {
            let odd = text
                .chars()
                .find(|c| QUOTES.contains(c) || SPACES.contains(c))?;
            (
                odd,
                if QUOTES.contains(&odd) {
                    "\" or '"
                } else {
                    "space"
                },
            )
        }
    };
    // Inside plain quotes it is the user's text.
    (!text.contains(['"', '\''])).then(|| {
        Diagnostic::error(format!(
            "`{text}` holds the typographic character U+{:04X}",
            u32::from(odd)
        ))
        .hint(format!("type a plain {plain} in its place"))
    })
}

/// Whether a line looks meant for a directive, and is none.
pub fn nearly(line: &str, syntax: Syntax) -> bool {
    let text = line.trim_start_matches(|c: char| c.is_whitespace() || SPACES.contains(&c));
    if syntax.tag == "$"
        && line
            .strip_prefix("$# ")
            .is_some_and(|rest| rest.trim_start().starts_with('-'))
    {
        return true;
    }
    let rest = text
        .strip_prefix("#!")
        .or(text.strip_prefix('#'))
        .unwrap_or(text);
    let mut words = rest
        .split(|c: char| c.is_whitespace() || SPACES.contains(&c))
        .filter(|word| !word.is_empty());
    let (Some(tag), Some(option)) = (words.next(), words.next()) else {
        return false;
    };
    let is_exact = tag == syntax.tag;
    let is_attached = rest.len() < text.len() && rest.starts_with(tag);
    let is_slip = || {
        let slips = jobtile_core::diagnostic::nearest(tag, [syntax.tag]).is_some()
            || tag == "SLURM" && syntax.tag == "SBATCH";
        syntax.tag.len() > 1
            && (tag.eq_ignore_ascii_case(syntax.tag)
                || slips && tag.chars().all(|c| c.is_ascii_uppercase()))
    };
    let is_option = option.starts_with('-') && option.len() > 1 || option.starts_with(DASHES);
    (syntax.prefix)(line).is_none()
        && !tag.starts_with('#')
        && is_option
        && (is_exact || is_attached && is_slip())
}

pub fn is_command(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

pub fn scan(
    source: &Arc<Source>,
    name: SchedulerName,
    syntax: Syntax,
    findings: &mut Findings,
) -> Vec<Directive> {
    let (title, mut directives, mut first_command) = (name.title(), Vec::new(), None::<Span>);
    let mut lines = super::lines(source);
    while let Some(mut line) = lines.next() {
        let Some(prefix) = (syntax.prefix)(line.text()) else {
            if nearly(line.text(), syntax) && (first_command.is_none() || syntax.late == Late::Read)
            {
                let usual = crate::scheduler::named(name)
                    .map_or("", |scheduler| scheduler.directive_prefix());
                let warning =
                    Diagnostic::warning(format!("{title} does not read this line as a directive"));
                let cure = format!(
                    "begin the line with exactly `{usual} `, or with `#{usual}` if it is meant to be off"
                );
                findings.add(Rule::DisabledDirective, &line, warning.hint(cure));
            }
            first_command = first_command.or(is_command(line.text()).then_some(line));
            continue;
        };
        while let Some(next) = (syntax.continues && line.text().ends_with('\\'))
            .then(|| lines.next())
            .flatten()
        {
            line = line.to(&next);
        }
        if let Some(command) = first_command.as_ref().filter(|_| syntax.late != Late::Read) {
            let finding = match syntax.late {
                Late::Refused => Diagnostic::error(format!(
                    "{title} refuses a directive after the first command"
                )),
                // It may belong to a script that this one writes.
                _ if source.text[command.range.start..line.range.start].contains("<<") => continue,
                _ => Diagnostic::warning(format!(
                    "{title} ignores this directive, as it follows the first command"
                )),
            };
            findings.add(
                Rule::DirectiveAfterCommand,
                &line,
                finding
                    .at([command.clone()])
                    .hint("move it above that command"),
            );
            continue;
        }
        directives.push(split(line, prefix, title, syntax.comment, findings));
    }
    directives
}

fn split(
    line: Span,
    prefix: usize,
    title: &str,
    comments: Comment,
    findings: &mut Findings,
) -> Directive {
    let span = |from: usize, to: usize| {
        line.source
            .span(line.range.start + from..line.range.start + to)
    };
    let (text, mut words, mut comment) = (line.text(), Vec::<Word>::new(), None);
    let (mut word, mut quote, mut end) = (None::<(usize, String)>, None, text.len());
    let mut characters = text
        .char_indices()
        .skip_while(|(at, _)| *at < prefix)
        .peekable();
    while let Some((at, c)) = characters.next() {
        let starts_comment = c == '#'
            && match comments {
                Comment::Anywhere => true,
                Comment::Unquoted => quote.is_none(),
                Comment::Word | Comment::Refused => word.is_none(),
            };
        if starts_comment {
            (comment, end) = (Some(text[at..].to_owned()), at);
            break;
        }
        let is_joint = c == '\\' && characters.next_if(|(_, next)| *next == '\n').is_some();
        if quote.is_none() && (is_joint || c.is_ascii_whitespace()) {
            if !is_joint || text[at + 2..].starts_with([' ', '\t']) {
                words.extend(word.take().map(|(start, text)| Word {
                    text,
                    span: span(start, at),
                }));
            }
            continue;
        }
        let (_, letters) = word.get_or_insert((at, String::new()));
        match (c, quote) {
            _ if is_joint => {}
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            ('\\', None) => letters.push(characters.next().map_or(c, |(_, next)| next)),
            _ => letters.push(c),
        }
    }
    words.extend(word.map(|(start, text)| Word {
        text,
        span: span(start, end),
    }));
    if comment.is_some() && comments == Comment::Refused {
        let error = Diagnostic::error(format!("{title} refuses a comment after a directive"));
        findings.add(
            Rule::TrailingComment,
            &span(end, text.len()),
            error.hint("move it to a line of its own"),
        );
    }
    match (quote, words.last()) {
        (Some(_), Some(last)) if comment.is_some() => {
            let warning = Diagnostic::warning(format!(
                "{title} ends a directive at `#`, even inside quotes"
            ));
            findings.add(
                Rule::TrailingComment,
                &last.span,
                warning.hint("do without the `#`, or set the value in the script's body"),
            );
        }
        (Some(open), Some(last)) => {
            let error = Diagnostic::error(format!("the quote {open} is never closed"));
            findings.add(
                Rule::MalformedDirective,
                &last.span,
                error.hint("close it on the same line"),
            );
            words.clear();
        }
        _ => {}
    }
    if let Some((word, error)) = words
        .iter()
        .find_map(|word| Some((word, typographic(&word.span)?)))
    {
        findings.add(Rule::TypographicCharacter, &word.span, error);
        words.clear();
    }
    Directive {
        words,
        span: line,
        comment,
    }
}
