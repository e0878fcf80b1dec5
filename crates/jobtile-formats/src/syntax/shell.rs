//! Text as words of a shell command.

use std::borrow::Cow;

/// One word of a shell command.
pub fn quote(word: &str) -> Cow<'_, str> {
    let is_plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./:,+@%".contains(c));
    let is_option = word.starts_with('-')
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./:,+@%=".contains(c));
    if is_plain || is_option {
        return word.into();
    }
    // Grid Engine obeys a line that starts with #$ wherever it stands, even inside a quoted
    // argument. Flux refuses a late directive in the same way.
    format!(
        "'{}'",
        word.replace('\'', r"'\''")
            .replace("\n#", "\n''#")
            .replace("flux:", "flux'':")
            .replace("FLUX:", "FLUX'':")
    )
    .into()
}
