//! Parses GOAL, the text format of LogGOPSim's schedules. A file is read in chunks, since it is larger than its schedule.

use std::io::Read;

use foldhash::HashMap;
use jobtile_core::diagnostic::{Diagnostic, Source, ValueError};

use super::schedule::{ANY, Kind, MAX_OPERATIONS, Operation, Schedule};
use crate::pattern::MAX_RANKS;

/// The size of a chunk, and so the limit on a line's length.
const LONGEST_LINE: usize = 1 << 18;
const MAX_CLOCKS: u64 = 200_000_000;
/// The hint for a statement that cannot be parsed.
const OPERATIONS: &str =
    "write `calc NS`, `send Nb to RANK [tag T]`, `recv Nb from RANK [tag T]` or `A requires B`";

/// The result of parsing a part of a line. `read` adds the line's number to a mistake.
type Parsed<T = ()> = Result<T, Box<ValueError>>;

#[cold]
fn fail<T>(cause: impl Into<String>, hint: &str) -> Parsed<T> {
    Err(ValueError::new(cause, hint).into())
}

/// A cursor in some whole lines: the bytes that are still to be parsed.
struct Text<'a>(&'a [u8]);

impl<'a> Text<'a> {
    /// Skips blanks, and returns the next byte. The end of the text reads as the end of a line.
    fn peek(&mut self) -> u8 {
        while let [b' ' | b'\t' | b'\r', rest @ ..] = self.0 {
            self.0 = rest;
        }
        self.0.first().copied().unwrap_or(b'\n')
    }

    /// Consumes these bytes if they come next.
    fn eat(&mut self, expected: &[u8]) -> bool {
        self.peek();
        let Some(rest) = self.0.strip_prefix(expected) else {
            return false;
        };
        self.0 = rest;
        true
    }

    fn skip(&mut self, bytes: usize) {
        self.0 = &self.0[bytes..];
    }

    fn skip_to_end_of_line(&mut self) {
        self.skip(self.0.iter().take_while(|byte| **byte != b'\n').count());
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

    fn expect(&mut self, expected: &str) -> Parsed {
        if self.eat(expected.as_bytes()) {
            Ok(())
        } else {
            fail(format!("`{expected}` is missing"), OPERATIONS)
        }
    }

    /// Consumes a number, or returns `None` if none comes next or it overflows.
    fn digits(&mut self) -> Option<u64> {
        if !self.peek().is_ascii_digit() {
            return None;
        }
        let mut number = 0u64;
        while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
            number = number.checked_mul(10)?.checked_add((digit - b'0').into())?;
            self.0 = rest;
        }
        Some(number)
    }

    fn number(&mut self, what: &str, max: u64) -> Parsed<u64> {
        match self.digits() {
            Some(number) if number <= max => Ok(number),
            _ => fail(
                format!("{what} is not a whole number from 0 to {max}"),
                "mend it",
            ),
        }
    }

    fn number_or_any(&mut self, what: &str, max: u32) -> Parsed<u32> {
        if self.eat(b"-1") {
            Ok(ANY)
        } else {
            self.number(what, max.into()).map(|number| number as u32)
        }
    }
}

/// A block's labels. Nearly all fit in a word, which is quicker to look up.
#[derive(Default)]
struct Labels {
    short: HashMap<u64, u32>,
    long: HashMap<Vec<u8>, u32>,
}

/// A label as one word, if it fits.
fn packed(label: &[u8]) -> Option<u64> {
    if label.len() > 8 {
        return None;
    }
    let mut word = 0;
    for byte in label {
        word = (word << 8) | u64::from(*byte);
    }
    Some(word)
}

impl Labels {
    fn get(&self, label: &[u8]) -> Parsed<u32> {
        let found = match packed(label) {
            Some(word) => self.short.get(&word),
            None => self.long.get(label),
        };
        let Some(id) = found else {
            let label = String::from_utf8_lossy(label);
            let cause = format!("no operation above has the label `{label}` in this rank");
            return fail(cause, "define it first, as in `a: calc 100`");
        };
        Ok(*id)
    }

    /// Defines a label, and returns whether it is new. A label that is repeated keeps its first meaning.
    fn add(&mut self, label: &[u8], id: u32) -> bool {
        let meaning = match packed(label) {
            Some(word) => self.short.entry(word).or_insert(id),
            None => self.long.entry(label.into()).or_insert(id),
        };
        *meaning == id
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
    /// The first line that repeats a label.
    repeated_label: Option<u32>,
}

impl Parser {
    /// Parses the rest of an operation that starts with `word`, adds it to the schedule, and returns its id.
    fn operation(&mut self, word: &[u8], text: &mut Text<'_>) -> Parsed<u32> {
        let last_rank = self.ranks.unwrap_or(1) - 1;
        let mut operation = match word {
            b"calc" => Operation::new(Kind::Calc, text.number("the time", u64::MAX)?, 0, 0),
            b"send" => {
                let size = text.number("the size", u64::MAX)?;
                text.expect("b")?;
                text.expect("to")?;
                let peer = text.number("the rank", last_rank.into())? as u32;
                Operation::new(Kind::Send, size, peer, 0)
            }
            b"recv" => {
                let size = text.number("the size", u64::MAX)?;
                text.expect("b")?;
                text.expect("from")?;
                let peer = text.number_or_any("the rank", last_rank)?;
                Operation::new(Kind::Receive, size, peer, 0)
            }
            other => {
                let other = String::from_utf8_lossy(other);
                return fail(format!("`{other}` is no operation"), OPERATIONS);
            }
        };
        let is_message = operation.kind != Kind::Calc;
        while text.peek().is_ascii_alphanumeric() {
            if is_message && text.eat(b"tag") {
                operation.tag = text.number_or_any("the tag", ANY)?;
            } else if text.eat(b"cpu") {
                operation.cpu = text.number("the cpu", 255)? as u8;
            } else if is_message && text.eat(b"nic") {
                operation.nic = text.number("the nic", 255)? as u8;
            } else {
                let other = String::from_utf8_lossy(text.word());
                return fail(format!("`{other}` cannot follow here"), OPERATIONS);
            }
        }
        operation.line = self.line;
        Ok(self.schedule.add(operation, &[]))
    }

    fn labelled_operation(&mut self, label: &[u8], text: &mut Text<'_>) -> Parsed {
        let id = self.operation(text.word(), text)?;
        let is_new = self.labels.add(label, id);
        if !is_new && self.repeated_label.is_none() {
            self.repeated_label = Some(self.line);
        }
        Ok(())
    }

    /// Parses the rest of `A requires B` or `A irequires B`.
    fn dependency(&mut self, label: &[u8], text: &mut Text<'_>) -> Parsed {
        let only_its_start = text.eat(b"irequires");
        let is_dependency = only_its_start || text.eat(b"requires");
        if label.is_empty() || !is_dependency {
            return fail("this is no operation and no dependency", OPERATIONS);
        }
        let later = self.labels.get(label)?;
        let earlier = self.labels.get(text.word())?;
        self.schedule.require(later, earlier, only_its_start);
        Ok(())
    }

    /// Parses one statement of a rank's block.
    fn statement(&mut self, text: &mut Text<'_>) -> Parsed {
        let word = text.word();
        if self.schedule.is_full() {
            return fail(
                format!("the schedule is above the limit of {MAX_OPERATIONS} operations"),
                "simulate fewer steps",
            );
        }
        match word {
            b"calc" | b"send" | b"recv" => {
                self.operation(word, text)?;
                Ok(())
            }
            b"rank" => fail("the block above is not closed", "end it with }"),
            label => {
                if !label.is_empty() && text.eat(b":") {
                    self.labelled_operation(label, text)
                } else {
                    self.dependency(label, text)
                }
            }
        }
    }

    /// Parses `num_ranks N`.
    fn header(&mut self, text: &mut Text<'_>) -> Parsed {
        if !text.eat(b"num_ranks") {
            return fail(
                "a GOAL schedule begins with its number of ranks",
                "write `num_ranks N`",
            );
        }
        let ranks = text.number("the number of ranks", MAX_RANKS.into())?;
        if ranks == 0 {
            return fail("there are no ranks", "give at least 1");
        }
        self.ranks = Some(ranks as u32);
        Ok(())
    }

    /// Parses the header, `rank N` or the `{` that follows it, whichever is due.
    fn between_blocks(&mut self, text: &mut Text<'_>) -> Parsed {
        let Some(ranks) = self.ranks else {
            return self.header(text);
        };
        if self.awaits_brace && text.eat(b"{") {
            self.awaits_brace = false;
            self.is_in_block = true;
            return Ok(());
        }
        let next = self.schedule.ranks();
        if next == ranks {
            return fail(
                format!("all {ranks} ranks have their blocks already"),
                "raise num_ranks",
            );
        }
        if !self.awaits_brace && text.eat(b"rank") {
            let rank = text.number("the rank", u64::MAX)?;
            if rank == u64::from(next) {
                self.awaits_brace = true;
                return Ok(());
            }
        }
        fail(
            format!("`rank {next} {{` must come here"),
            "every rank needs a block, in rising order; it may be empty",
        )
    }

    /// Parses up to the end of a line, and leaves the newline.
    fn one_line(&mut self, text: &mut Text<'_>) -> Parsed {
        loop {
            let next = text.peek();
            if next == b'\n' {
                return Ok(());
            }
            if self.is_in_comment {
                if text.eat(b"*/") {
                    self.is_in_comment = false;
                } else {
                    text.skip(1);
                }
            } else if next == b'/' && text.eat(b"/*") {
                self.is_in_comment = true;
            } else if next == b'/' && text.eat(b"//") {
                text.skip_to_end_of_line();
            } else if !self.is_in_block {
                self.between_blocks(text)?;
            } else if next == b'}' {
                text.skip(1);
                self.schedule.close_rank();
                self.labels.clear();
                self.is_in_block = false;
            } else {
                self.statement(text)?;
            }
        }
    }

    /// Parses some whole lines of the file with this name.
    fn lines(&mut self, name: &str, lines: &[u8]) -> Result<(), Diagnostic> {
        let byte_order_mark = "\u{feff}".as_bytes();
        let mut text = Text(lines.strip_prefix(byte_order_mark).unwrap_or(lines));
        while !text.0.is_empty() {
            let from_line_start = text.0;
            self.line = self.line.saturating_add(1);
            if let Err(error) = self.one_line(&mut text) {
                return Err(error_at(*error, name, self.line, from_line_start));
            }
            text.eat(b"\n");
        }
        Ok(())
    }

    fn check_end(&self) -> Parsed {
        if self.is_in_comment {
            return fail("the file ends inside a comment", "close it with */");
        }
        let Some(ranks) = self.ranks else {
            return fail(
                "the file holds no schedule",
                "a GOAL schedule begins with `num_ranks N`",
            );
        };
        let closed = self.schedule.ranks();
        if closed < ranks {
            return fail(
                format!("the file ends before the block of rank {closed} does"),
                "check that it is whole",
            );
        }
        if u64::from(ranks) * self.schedule.clocks_per_rank() as u64 > MAX_CLOCKS {
            return fail(
                format!("the ranks have more than {MAX_CLOCKS} CPUs and cards"),
                "number them from 0",
            );
        }
        Ok(())
    }
}

/// The error for a mistake in the line with which `rest` starts.
fn error_at(error: ValueError, name: &str, line: u32, rest: &[u8]) -> Diagnostic {
    let bytes = rest.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let text: String = String::from_utf8_lossy(bytes)
        .trim_end()
        .chars()
        .take(200)
        .collect();
    // The lines above are no longer at hand, so empty ones stand in for them.
    let above = line.saturating_sub(1) as usize;
    let source = Source::new(name, "\n".repeat(above) + &text);
    let span = source.span(above..above + text.len());
    Diagnostic::error(error.message).hint(error.hint).at([span])
}

/// Reads a GOAL schedule. It comes with a warning if a label is repeated.
pub fn read(
    name: &str,
    mut input: impl Read,
) -> Result<(Schedule, Option<Diagnostic>), Diagnostic> {
    let mut parser = Parser::default();
    let mut chunk = Vec::new();
    loop {
        let length = input
            .by_ref()
            .take(LONGEST_LINE as u64)
            .read_to_end(&mut chunk)
            .map_err(|error| Diagnostic::error(format!("cannot read {name}: {error}")))?;
        if length < LONGEST_LINE {
            parser.lines(name, &chunk)?;
            break;
        }
        let Some(last_newline) = chunk.iter().rposition(|byte| *byte == b'\n') else {
            let cause = format!(
                "this line is longer than the limit of {} KiB",
                LONGEST_LINE >> 10
            );
            let error = ValueError::new(cause, "write one statement a line");
            return Err(error_at(error, name, parser.line + 1, &chunk));
        };
        parser.lines(name, &chunk[..=last_newline])?;
        chunk.drain(..=last_newline);
    }
    if let Err(error) = parser.check_end() {
        return Err(error_at(*error, name, parser.line, b" "));
    }
    let warning = parser.repeated_label.map(|line| {
        Diagnostic::warning(format!(
            "{name}:{line}: the label is used above, and keeps its first meaning"
        ))
    });
    Ok((parser.schedule, warning))
}
