//! Masks what may be a secret in a command or its reply, so that a user can send the text to
//! others.

use jobtile_core::location;

const STARS: &str = "***";
const SECRET_WORDS: [&str; 8] = [
    "TOKEN",
    "SECRET",
    "PASSW",
    "CREDENTIAL",
    "JWT",
    "API_KEY",
    "ACCESS_KEY",
    "PRIVATE",
];
/// A shorter value, such as `1` or `true`, is no secret and would be found everywhere.
const MIN_SECRET_LENGTH: usize = 6;
/// Grid Engine and PBS list a job's whole environment after these.
const ENVIRONMENT_LISTS: [&str; 2] = ["env_list:", "Variable_List ="];

/// Tells whether the name of a variable or an option suggests that its value is a secret.
pub fn suggests_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase().replace('-', "_");
    SECRET_WORDS.iter().any(|word| name.contains(word))
        || name.ends_with("_KEY")
        || name.ends_with("_PASS")
}

/// The values that are known to be secret.
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Collects the values of those variables whose names suggest a secret.
    pub fn among(variables: impl Iterator<Item = (String, String)>) -> Self {
        let secret = variables
            .filter(|(name, value)| suggests_secret(name) && value.len() >= MIN_SECRET_LENGTH);
        Self(secret.map(|(_, value)| value).collect())
    }

    /// Masks credentials in URLs, known secrets, assignments to names that suggest a secret, and
    /// lists of a job's whole environment.
    pub fn masked(&self, text: &str) -> String {
        let mut text = location::masked(text);
        for value in &self.0 {
            text = text.replace(value, STARS);
        }
        let mut lines = Vec::new();
        let mut is_in_list = false;
        for line in text.lines() {
            // PBS goes on in lines that begin with a tab.
            if is_in_list && line.contains('\t') {
                continue;
            }
            let list_end = ENVIRONMENT_LISTS
                .iter()
                .find_map(|start| Some(line.find(start)? + start.len()));
            is_in_list = list_end.is_some();
            match list_end {
                Some(end) => lines.push(format!("{} {STARS}", &line[..end])),
                None => lines.push(without_assignments(line)),
            }
        }
        lines.join("\n")
    }
}

/// Replaces a name wherever it stands as a word of its own, even where a scheduler has folded a line within it.
pub fn without_name(text: &str, name: &str, replacement: &str) -> String {
    let mut masked = String::new();
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        let starts_word = !masked.ends_with(char::is_alphanumeric) || name.starts_with('/');
        if starts_word
            && !name.is_empty()
            && let Some(after) = strip_folded_prefix(rest, name)
            && !after.starts_with(char::is_alphanumeric)
        {
            masked += replacement;
            rest = after;
        } else {
            masked.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    masked
}

/// PBS goes on with a long line after a tab, and LSF after spaces.
fn strip_folded_prefix<'a>(mut text: &'a str, prefix: &str) -> Option<&'a str> {
    for (position, character) in prefix.char_indices() {
        if position > 0
            && let Some(next_line) = text.strip_prefix('\n')
        {
            text = next_line.trim_start_matches([' ', '\t']);
        }
        text = text.strip_prefix(character)?;
    }
    Some(text)
}

/// Masks the value of each `NAME=VALUE` whose name tells of a secret.
fn without_assignments(line: &str) -> String {
    let mut masked = String::new();
    let mut rest = line;
    while let Some((before, after)) = rest.split_once('=') {
        masked += before;
        masked.push('=');
        rest = after;
        let outside_name =
            before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !suggests_secret(&before[outside_name.len()..]) {
            continue;
        }
        masked += STARS;
        rest = &after[value_end(outside_name, after).unwrap_or(after.len())..];
    }
    masked + rest
}

/// Finds where the value at the start of `text` ends. Either the value or the whole assignment may
/// be in quotes, and the value may then hold spaces.
fn value_end(before_name: &str, text: &str) -> Option<usize> {
    if let Some(quote @ ('\'' | '"')) = text.chars().next() {
        text[1..].find(quote).map(|end| end + 2)
    } else if let Some(quote @ ('\'' | '"')) = before_name.chars().last() {
        text.find(quote)
    } else {
        text.find([' ', ',', '\'', '"'])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_masked_as_a_whole_word_even_across_a_fold() {
        let text = "Job_Owner = ann@head\n    Error_Path = /u/a\n\tnn/x cannot ann_1 planned";
        assert_eq!(
            without_name(text, "ann", "USER"),
            "Job_Owner = USER@head\n    Error_Path = /u/USER/x cannot USER_1 planned"
        );
    }

    #[test]
    fn secrets_are_masked_and_the_rest_stays() {
        let variables = [
            ("SLURM_JWT", "eyJhbGciOi"),
            ("HOME", "/home/ann"),
            ("USE_TOKEN", "1"),
        ];
        let secrets = Secrets::among(
            variables
                .into_iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        for (text, masked) in [
            (
                "mpirun -x 'HF_TOKEN=a b' -n 1 /home/ann/x",
                "mpirun -x 'HF_TOKEN=***' -n 1 /home/ann/x",
            ),
            (
                "--export=A=1,DB_PASSWORD=x,B=2",
                "--export=A=1,DB_PASSWORD=***,B=2",
            ),
            ("--api-key=\"x y\" --mem=2G", "--api-key=*** --mem=2G"),
            ("rejected eyJhbGciOi", "rejected ***"),
            (
                "curl https://ann:pw@example.org/x",
                "curl https://******@example.org/x",
            ),
            (
                "  Variable_List = A=1,\n\tB=2\n  queue = q",
                "  Variable_List = ***\n  queue = q",
            ),
            (
                "env_list:  A=1,B=2\nscript_file: x",
                "env_list: ***\nscript_file: x",
            ),
        ] {
            assert_eq!(secrets.masked(text), masked);
        }
    }
}
