//! Recognises the blanks that manuals and templates leave to be filled in, such as `<project id>`.

/// The brackets that enclose a placeholder.
const BRACKETS: [(char, char); 3] = [('<', '>'), ('[', ']'), ('{', '}')];

/// An option decides where ranks land if its name holds one of these.
const PLACEMENT_TERMS: [&str; 14] = [
    "node", "task", "cpu", "gpu", "gres", "tres", "core", "slot", "proc", "select", "thread",
    "mpp", "ppn", "machine",
];
/// These short options decide it too, under one scheduler or another.
const PLACEMENT_OPTIONS: [&str; 6] = ["n", "pe", "R", "L", "l", "place"];

/// Returns the bracket that must close a placeholder which `text` opens and leaves open.
pub(super) fn open_bracket(text: &str) -> Option<char> {
    for (open, close) in BRACKETS {
        if text.matches(open).count() > text.matches(close).count() {
            return Some(close);
        }
    }
    None
}

/// Whether a value that cannot be read is a blank to fill in, as `<time>` and `HH:MM:SS` are.
pub(super) fn is_placeholder(text: &str) -> bool {
    let has_letters = text.contains(|c: char| c.is_ascii_alphabetic());
    let is_bracketed = BRACKETS
        .iter()
        .any(|(open, close)| text.contains(*open) && text.contains(*close));
    let is_shouted = text
        .chars()
        .all(|c| c.is_ascii_uppercase() || "_:@%-".contains(c));
    // The end of a range, as in `1-NUMBER`.
    let ends_in_word = text.split_once('-').is_some_and(|(first, last)| {
        first.parse::<u64>().is_ok() && last.chars().all(|c| c.is_ascii_uppercase() || c == '_')
    });
    let is_marked = is_bracketed
        || ends_in_word
        || text.contains("XX")
        || (is_shouted && text.contains(['_', ':', '@', '%']));
    text == "<>" || (has_letters && is_marked)
}

/// Whether the option of this name decides how many ranks there are, or where they land.
pub(super) fn bears_on_placement(name: &str) -> bool {
    PLACEMENT_OPTIONS.contains(&name) || PLACEMENT_TERMS.iter().any(|term| name.contains(term))
}
