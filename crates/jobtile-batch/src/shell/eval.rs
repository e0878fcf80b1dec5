//! Follows an `eval` whose text is one simple command.

use jobtile_core::fields::is_variable;
use jobtile_schedulers::directives::symbolic::{Piece, SymbolicText};

use super::Word;

/// This character stands for a piece that is not literal while the text is split into words.
const GAP: char = '\u{e000}';

/// The command that an `eval` runs.
pub struct Evaluated {
    pub words: Vec<Word>,
    pub is_background: bool,
}

/// Reads the arguments of `eval` as the shell would. Returns `None` if they are no simple command with a known name.
pub fn command(arguments: &[Word]) -> Option<Evaluated> {
    let span = arguments.first()?.span.to(&arguments.last()?.span);
    let mut code = String::new();
    for argument in arguments {
        for piece in &argument.value.0 {
            match piece {
                Piece::Text(text) => code += text,
                _ => code.push(GAP),
            }
        }
        code.push(' ');
    }
    if [";", "&&", "||", "`", "$(", "\n"]
        .iter()
        .any(|sign| code.contains(sign))
    {
        return None;
    }

    let mut words = Vec::new();
    for text in shlex::split(&code)? {
        let after_descriptor = text.trim_start_matches(|c: char| c.is_ascii_digit());
        if after_descriptor.starts_with(['<', '>', '|', '&']) {
            break;
        }
        words.push(Word {
            value: expanded_again(&text),
            span: span.clone(),
        });
    }
    let assignments = words.iter().take_while(|word| is_assignment(word)).count();
    if words.get(assignments)?.name().is_empty() {
        return None;
    }
    if assignments > 0 {
        let value = "env".into();
        words.insert(0, Word { value, span });
    }
    Some(Evaluated {
        words,
        is_background: code.trim_end().ends_with('&'),
    })
}

/// Returns a word's value. From a variable or a gap on, only the name after the last slash is known.
fn expanded_again(text: &str) -> SymbolicText {
    let Some(first) = text.find([GAP, '$']) else {
        return text.into();
    };
    let mut value = SymbolicText::from(&text[..first]);
    value.push(SymbolicText::unknown());
    if let Some(slash) = text.rfind('/')
        && !text[slash..].contains([GAP, '$'])
    {
        value.push(text[slash..].into());
    }
    value
}

/// Whether a word is `NAME=VALUE`.
pub fn is_assignment(word: &Word) -> bool {
    let assigned = word.value.start().split_once('=');
    assigned.is_some_and(|(name, _)| is_variable(name))
}
