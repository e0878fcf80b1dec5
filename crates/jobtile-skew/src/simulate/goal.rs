//! GOAL text. It is read as it comes, since a file is larger than its schedule.

use std::io::Read;

use foldhash::HashMap;
use jobtile_core::diagnostic::{Diagnostic, Mistake, Source};

use super::schedule::{ANY, Kind, MAX_OPERATIONS, Operation, Schedule};
use crate::pattern::MAX_RANKS;

const LONGEST_LINE: usize = 1 << 18;
const MAX_CLOCKS: u64 = 200_000_000;
const OPERATIONS: &str =
    "write `calc NS`, `send Nb to RANK [tag T]`, `recv Nb from RANK [tag T]` or `A requires B`";

/// The line is named by its number, which the reader has.
type Step<T = ()> = Result<T, Box<Mistake>>;

#[cold]
fn fail<T>(cause: impl Into<String>, cure: &str) -> Step<T> {
    Err(Mistake::new(cause, cure).into())
}

/// The rest of some whole lines.
struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    fn peek(&mut self) -> u8 {
        while let [b' ' | b'\t' | b'\r', rest @ ..] = self.0 {
            self.0 = rest;
        }
        self.0.first().copied().unwrap_or(b'\n')
    }

    fn eat(&mut self, expected: &[u8]) -> bool {
        self.peek();
        self.0
            .strip_prefix(expected)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn word(&mut self) -> &'a [u8] {
        self.peek();
        let length = self
            .0
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
            .count();
        self.0.split_off(..length).unwrap_or_default()
    }

    fn expect(&mut self, expected: &str) -> Step {
        if self.eat(expected.as_bytes()) {
            Ok(())
        } else {
            fail(format!("`{expected}` is missing"), OPERATIONS)
        }
    }

    fn number(&mut self, what: &str, most: u64) -> Step<u64> {
        let mut sum = self.peek().is_ascii_digit().then_some(0u64);
        while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
            (sum, self.0) = (
                sum.and_then(|sum| sum.checked_mul(10)?.checked_add((digit - b'0').into())),
                rest,
            );
        }
        sum.filter(|sum| *sum <= most).map_or_else(
            || {
                fail(
                    format!("{what} is not a whole number from 0 to {most}"),
                    "mend it",
                )
            },
            Ok,
        )
    }

    fn number_or_any(&mut self, what: &str, most: u32) -> Step<u32> {
        if self.eat(b"-1") {
            Ok(ANY)
        } else {
            self.number(what, most.into()).map(|number| number as u32)
        }
    }
}

/// A block's labels. Nearly all fit in a word, which is quicker to look up.
#[derive(Default)]
struct Labels {
    short: HashMap<u64, u32>,
    long: HashMap<Vec<u8>, u32>,
}

fn packed(label: &[u8]) -> Option<u64> {
    (label.len() <= 8).then(|| {
        label
            .iter()
            .fold(0, |word, byte| word << 8 | u64::from(*byte))
    })
}

impl Labels {
    fn get(&self, label: &[u8]) -> Step<u32> {
        let found =
            packed(label).map_or_else(|| self.long.get(label), |word| self.short.get(&word));
        let unknown = || {
            format!(
                "no operation above has the label `{}` in this rank",
                String::from_utf8_lossy(label)
            )
        };
        found.map_or_else(
            || fail(unknown(), "define it first, as in `a: calc 100`"),
            |id| Ok(*id),
        )
    }

    /// One that is repeated keeps its first meaning. Returns whether it is new.
    fn add(&mut self, label: &[u8], id: u32) -> bool {
        id == *packed(label).map_or_else(
            || self.long.entry(label.into()).or_insert(id),
            |word| self.short.entry(word).or_insert(id),
        )
    }

    fn clear(&mut self) {
        let used = self.short.len();
        self.short.clear();
        self.short.shrink_to(4 * used);
        self.long = HashMap::default();
    }
}

#[derive(Default)]
struct Parser {
    schedule: Schedule,
    ranks: Option<u32>,
    labels: Labels,
    line: u32,
    awaits_brace: bool,
    is_in_block: bool,
    is_in_comment: bool,
    repeated_label: Option<u32>,
}

impl Parser {
    fn operation(&mut self, word: &[u8], text: &mut Text<'_>) -> Step<u32> {
        let last = self.ranks.unwrap_or(1) - 1;
        let mut operation = match word {
            b"calc" => Operation::new(Kind::Calc, text.number("the time", u64::MAX)?, 0, 0),
            b"send" | b"recv" => {
                let size = text.number("the size", u64::MAX)?;
                text.expect("b")?;
                if word == b"send" {
                    text.expect("to")?;
                    Operation::new(
                        Kind::Send,
                        size,
                        text.number("the rank", last.into())? as u32,
                        0,
                    )
                } else {
                    text.expect("from")?;
                    Operation::new(
                        Kind::Receive,
                        size,
                        text.number_or_any("the rank", last)?,
                        0,
                    )
                }
            }
            other => {
                return fail(
                    format!("`{}` is no operation", String::from_utf8_lossy(other)),
                    OPERATIONS,
                );
            }
        };
        while text.peek().is_ascii_alphanumeric() {
            match () {
                _ if word != b"calc" && text.eat(b"tag") => {
                    operation.tag = text.number_or_any("the tag", ANY)?
                }
                _ if text.eat(b"cpu") => operation.cpu = text.number("the cpu", 255)? as u8,
                _ if word != b"calc" && text.eat(b"nic") => {
                    operation.nic = text.number("the nic", 255)? as u8
                }
                _ => {
                    return fail(
                        format!(
                            "`{}` cannot follow here",
                            String::from_utf8_lossy(text.word())
                        ),
                        OPERATIONS,
                    );
                }
            }
        }
        operation.line = self.line;
        Ok(self.schedule.add(operation, &[]))
    }

    fn statement(&mut self, text: &mut Text<'_>) -> Step {
        let word = text.word();
        if self.schedule.is_full() {
            return fail(
                format!("the schedule is above the limit of {MAX_OPERATIONS} operations"),
                "simulate fewer steps",
            );
        }
        match word {
            b"calc" | b"send" | b"recv" => self.operation(word, text).map(drop),
            b"rank" => fail("the block above is not closed", "end it with }"),
            [_, ..] if text.eat(b":") => {
                let id = self.operation(text.word(), text)?;
                self.repeated_label = self
                    .repeated_label
                    .or((!self.labels.add(word, id)).then_some(self.line));
                Ok(())
            }
            _ => {
                let only_its_start = text.eat(b"irequires");
                if word.is_empty() || !only_its_start && !text.eat(b"requires") {
                    return fail("this is no operation and no dependency", OPERATIONS);
                }
                self.schedule.require(
                    self.labels.get(word)?,
                    self.labels.get(text.word())?,
                    only_its_start,
                );
                Ok(())
            }
        }
    }

    fn between_blocks(&mut self, text: &mut Text<'_>) -> Step {
        let next = self.schedule.ranks();
        match self.ranks {
            None if text.eat(b"num_ranks") => {
                match text.number("the number of ranks", MAX_RANKS.into())? {
                    0 => return fail("there are no ranks", "give at least 1"),
                    ranks => self.ranks = Some(ranks as u32),
                }
            }
            None => {
                return fail(
                    "a GOAL schedule begins with its number of ranks",
                    "write `num_ranks N`",
                );
            }
            Some(_) if self.awaits_brace && text.eat(b"{") => {
                (self.awaits_brace, self.is_in_block) = (false, true)
            }
            Some(ranks) if next == ranks => {
                return fail(
                    format!("all {ranks} ranks have their blocks already"),
                    "raise num_ranks",
                );
            }
            Some(_)
                if !self.awaits_brace
                    && text.eat(b"rank")
                    && text.number("the rank", u64::MAX)? == u64::from(next) =>
            {
                self.awaits_brace = true
            }
            Some(_) => {
                return fail(
                    format!("`rank {next} {{` must come here"),
                    "every rank needs a block, in rising order; it may be empty",
                );
            }
        }
        Ok(())
    }

    /// Reads up to the end of a line, and leaves that.
    fn one_line(&mut self, text: &mut Text<'_>) -> Step {
        loop {
            match text.peek() {
                b'\n' => return Ok(()),
                _ if self.is_in_comment && text.eat(b"*/") => self.is_in_comment = false,
                _ if self.is_in_comment => text.0 = &text.0[1..],
                b'/' if text.eat(b"/*") => self.is_in_comment = true,
                b'/' if text.eat(b"//") => {
                    text.0 = &text.0[text.0.iter().take_while(|byte| **byte != b'\n').count()..]
                }
                b'}' if self.is_in_block => {
                    self.schedule.close_rank();
                    self.labels.clear();
                    (self.is_in_block, text.0) = (false, &text.0[1..]);
                }
                _ if self.is_in_block => self.statement(text)?,
                _ => self.between_blocks(text)?,
            }
        }
    }

    fn check_end(&self) -> Step {
        let (done, clocks) = (
            self.schedule.ranks(),
            3 + u64::from(self.schedule.last_cpu) + 2 * u64::from(self.schedule.last_nic),
        );
        match self.ranks {
            _ if self.is_in_comment => fail("the file ends inside a comment", "close it with */"),
            None => fail(
                "the file holds no schedule",
                "a GOAL schedule begins with `num_ranks N`",
            ),
            Some(ranks) if done < ranks => fail(
                format!("the file ends before the block of rank {done} does"),
                "check that it is whole",
            ),
            Some(ranks) if u64::from(ranks) * clocks > MAX_CLOCKS => fail(
                format!("the ranks have more than {MAX_CLOCKS} CPUs and cards"),
                "number them from 0",
            ),
            Some(_) => Ok(()),
        }
    }
}

/// A place in a file that is no longer at hand, but for one line.
pub(super) fn at_line(diagnostic: Diagnostic, name: &str, line: u32, text: &str) -> Diagnostic {
    let before = line.saturating_sub(1) as usize;
    diagnostic.at([Source::new(name, "\n".repeat(before) + text).span(before..before + text.len())])
}

/// With a warning, if there is cause for one.
pub fn read(
    name: &str,
    mut input: impl Read,
) -> Result<(Schedule, Option<Diagnostic>), Diagnostic> {
    let (mut parser, mut chunk, mut is_last) = (Parser::default(), Vec::new(), false);
    let error = |mistake: Box<Mistake>, line: u32, rest: &[u8]| {
        let text =
            String::from_utf8_lossy(rest.split(|byte| *byte == b'\n').next().unwrap_or_default());
        at_line(
            Diagnostic::error(mistake.cause).hint(mistake.cure),
            name,
            line,
            &text.trim_end().chars().take(200).collect::<String>(),
        )
    };
    while !is_last {
        let read = input
            .by_ref()
            .take(LONGEST_LINE as u64)
            .read_to_end(&mut chunk);
        is_last = read
            .map_err(|error| Diagnostic::error(format!("cannot read {name}: {error}")))?
            < LONGEST_LINE;
        let Some(whole) = (if is_last {
            Some(chunk.len())
        } else {
            chunk
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map(|end| end + 1)
        }) else {
            let mistake = Mistake::new(
                format!(
                    "this line is longer than the limit of {} KiB",
                    LONGEST_LINE >> 10
                ),
                "write one statement a line",
            );
            return Err(error(mistake.into(), parser.line + 1, &chunk));
        };
        let mut text = Text(
            chunk[..whole]
                .strip_prefix("\u{feff}".as_bytes())
                .unwrap_or(&chunk[..whole]),
        );
        while let line @ [_, ..] = text.0 {
            parser.line = parser.line.saturating_add(1);
            parser
                .one_line(&mut text)
                .map_err(|mistake| error(mistake, parser.line, line))?;
            text.eat(b"\n");
        }
        chunk.drain(..whole);
    }
    parser
        .check_end()
        .map_err(|mistake| error(mistake, parser.line, b" "))?;
    let warning = |line| {
        Diagnostic::warning(format!(
            "{name}:{line}: the label is used above, and keeps its first meaning"
        ))
    };
    Ok((parser.schedule, parser.repeated_label.map(warning)))
}
