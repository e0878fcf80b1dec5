//! Expands the macros in the values of a submit description, and splits its lists of words.

use std::collections::HashMap;

use jobtile_formats::syntax::shell::quote;

use crate::directives::symbolic::{JobVariable, Piece, SymbolicText};

/// This variable stands for `$(Process)` in the shell code of a job's command.
pub const PROCESS: &str = "_CONDOR_PROCESS";
/// This variable stands for `$(Cluster)` in the shell code of a job's command.
pub const CLUSTER: &str = "_CONDOR_CLUSTER";
/// This variable stands for the item of `queue NAME in (...)` in the shell code of a job's command.
pub const ITEM: &str = "_CONDOR_ITEM";
/// One value may draw on no more than this many macros.
const MAX_EXPANSIONS: u32 = 1000;

/// This character encloses the name of a macro that has no value yet, until the text is written as shell code.
const UNSET: char = '\u{1}';

/// The macros that a submit description has defined so far.
#[derive(Default)]
pub struct Macros {
    /// The text of each macro, by its name in lower case.
    pub texts: HashMap<String, String>,
    /// The name of the macro that `queue NAME in (...)` sets for each job.
    pub item: Option<String>,
}

/// A use of a macro, `$FUNCTION(NAME:DEFAULT)`, in which the function and the default may be empty.
struct Reference<'a> {
    function: &'a str,
    name: &'a str,
    default: &'a str,
}

impl<'a> Reference<'a> {
    /// Returns the mark for a use whose value is not known. It holds a name that a shell variable can have.
    fn unset(&self) -> SymbolicText {
        let name = match self.function {
            "" | "ENV" => self.name.to_owned(),
            function => format!("{function}_{}", self.name),
        };
        let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert_str(0, "macro");
        }
        format!("{UNSET}{name}{UNSET}").as_str().into()
    }

    /// Parses the text after a `$`, and returns the reference with the text that follows it.
    fn parse(text: &'a str) -> Option<(Self, &'a str)> {
        let (function, inside) = text.split_once('(')?;
        if !function
            .chars()
            .all(|c| c.is_ascii_alphabetic() || "_$".contains(c))
        {
            return None;
        }
        let (argument, rest) = inside.split_once(')')?;
        let (name, default) = argument.split_once(':').unwrap_or((argument, ""));
        Some((
            Self {
                function,
                name,
                default,
            },
            rest,
        ))
    }
}

impl Macros {
    /// Expands the macros in a value. What is known only at submission becomes an unknown piece.
    pub fn expand(&self, text: &str) -> SymbolicText {
        let mut budget = MAX_EXPANSIONS;
        let mut expanded = SymbolicText::default();
        for piece in self.expand_within(text, &mut budget).0 {
            let Piece::Text(text) = piece else {
                expanded.push(SymbolicText(vec![piece]));
                continue;
            };
            for (position, part) in text.split(UNSET).enumerate() {
                if position % 2 == 0 {
                    expanded.push(part.into());
                } else {
                    expanded.push(SymbolicText::unknown());
                }
            }
        }
        expanded
    }

    /// Expands the macros in a value that [`as_shell`] is to write, which makes variables of those without a value.
    pub fn expand_for_shell(&self, text: &str) -> SymbolicText {
        let mut budget = MAX_EXPANSIONS;
        self.expand_within(text, &mut budget)
    }

    fn expand_within(&self, mut text: &str, budget: &mut u32) -> SymbolicText {
        let mut expanded = SymbolicText::default();
        while let Some((before, after)) = text.split_once('$') {
            expanded.push(before.into());
            if let Some((reference, rest)) = Reference::parse(after) {
                expanded.push(self.resolve(reference, budget));
                text = rest;
            } else {
                expanded.push("$".into());
                text = after;
            }
        }
        expanded.push(text.into());
        expanded
    }

    fn resolve(&self, reference: Reference<'_>, budget: &mut u32) -> SymbolicText {
        *budget = budget.saturating_sub(1);
        if *budget == 0 {
            return SymbolicText::unknown();
        }
        if !reference.function.is_empty() {
            return reference.unset();
        }
        match reference.name.to_ascii_lowercase().as_str() {
            "dollar" => "$".into(),
            "process" | "procid" => JobVariable::ArrayIndex.into(),
            "cluster" | "clusterid" => JobVariable::ArrayId.into(),
            name if self.item.as_deref() == Some(name) => JobVariable::Item.into(),
            name => match self.texts.get(name) {
                Some(text) => self.expand_within(text, budget),
                None if reference.default.is_empty() => reference.unset(),
                None => reference.default.into(),
            },
        }
    }
}
/// Splits a list into words. Within `"`, words are grouped by `'`, and either quote stands for
/// itself when it is doubled.
pub fn split(list: &SymbolicText) -> Vec<SymbolicText> {
    let is_quoted = list.start().starts_with('"');
    let opening = if is_quoted { 1 } else { 0 };
    let mut words = Vec::new();
    let mut word: Option<SymbolicText> = None;
    let mut in_group = false;
    for piece in list.after(opening).0 {
        let Piece::Text(text) = piece else {
            word.get_or_insert_default().push(SymbolicText(vec![piece]));
            continue;
        };
        let mut characters = text.chars().peekable();
        while let Some(c) = characters.next() {
            let is_doubled = characters.peek() == Some(&c);
            match c {
                '"' if is_quoted && !is_doubled => continue,
                '\'' if is_quoted && !(in_group && is_doubled) => {
                    in_group = !in_group;
                    // An empty group is a word too.
                    word.get_or_insert_default();
                    continue;
                }
                '"' | '\'' if is_quoted => {
                    characters.next();
                }
                ' ' | '\t' if !in_group => {
                    words.extend(word.take());
                    continue;
                }
                _ => {}
            }
            word.get_or_insert_default()
                .push(c.to_string().as_str().into());
        }
    }
    words.extend(word);
    words
}

/// Writes a word as shell code. Returns `None` if a part of it is not known.
pub fn as_shell(word: &SymbolicText) -> Option<String> {
    if word.0.is_empty() {
        return Some("''".into());
    }
    word.spelt(
        |text| with_variables(text, |plain| quote(plain).into(), "\""),
        shell_variable,
    )
}

/// Writes text that is shell code already. Returns `None` if a part of it is not known.
pub fn as_shell_code(code: &SymbolicText) -> Option<String> {
    code.spelt(
        |text| with_variables(text, str::to_owned, ""),
        |variable| Some(shell_variable(variable)?.replace('"', "")),
    )
}

/// Writes each macro that has no value as a variable that the shell insists on, and the rest through `spell`.
fn with_variables(text: &str, spell: fn(&str) -> String, quote_mark: &str) -> String {
    let mut code = String::new();
    for (position, part) in text.split(UNSET).enumerate() {
        if position % 2 == 1 {
            code += &format!("{quote_mark}${{{part}:?}}{quote_mark}");
        } else if !part.is_empty() {
            code += &spell(part);
        }
    }
    code
}

/// Returns the names of the variables that [`with_variables`] has written into code.
pub fn unset_macros(code: &str) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for rest in code.split("${").skip(1) {
        if let Some((name, _)) = rest.split_once(":?}")
            && !names.iter().any(|known| known == name)
        {
            names.push(name.into());
        }
    }
    names
}

fn shell_variable(variable: JobVariable) -> Option<String> {
    let name = match variable {
        JobVariable::ArrayIndex => PROCESS,
        JobVariable::ArrayId => CLUSTER,
        JobVariable::Item => ITEM,
        _ => return None,
    };
    Some(format!("\"${{{name}}}\""))
}
