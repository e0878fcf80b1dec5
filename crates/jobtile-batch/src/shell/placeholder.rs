//! Hides the placeholders of manuals and templates from the parser, which would take `<login>` for redirections and
//! join the line to the next.

/// Returns the code with each placeholder made a plain word of the same length.
pub fn masked(code: &str) -> String {
    let mut masked = code.to_owned();
    for (start, _) in code.match_indices('<') {
        if code[..start].ends_with('<') {
            continue;
        }
        let text = &code[start..];
        let doubled =
            placeholder_length(&text[1..]).filter(|length| text[1 + length..].starts_with('>'));
        if let Some(length) = doubled
            .map(|length| length + 2)
            .or(placeholder_length(text))
        {
            masked.replace_range(start..start + length, &"_".repeat(length));
        }
    }
    masked
}

/// Returns the length of the placeholder that `text` begins with. Real redirections, as in `<in 2>&1`, are none.
fn placeholder_length(text: &str) -> Option<usize> {
    let text_after_bracket = text.strip_prefix('<')?;
    let is_inner = |c: char| c.is_ascii_alphanumeric() || " _-./".contains(c);
    let after = text_after_bracket.trim_start_matches(is_inner);
    let inner = &text[1..text.len() - after.len()];
    let following = after.strip_prefix('>')?;
    let is_placeholder = inner.starts_with(|c: char| c.is_ascii_alphabetic())
        && !inner.ends_with(' ')
        && !inner.ends_with(" 1")
        && !inner.ends_with(" 2")
        && !following.starts_with(|c: char| c.is_ascii_alphanumeric() || "&$".contains(c))
        && (!following.starts_with('>') || inner.contains(' '));
    is_placeholder.then_some(inner.len() + 2)
}
