//! The version of a scheduler.

use std::fmt;
use std::str::FromStr;

use crate::diagnostic::ValueError;

/// Numbers with dots between them, as in `24.11.5`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version {
    text: String,
    numbers: Vec<u32>,
}

impl Version {
    /// The first version in a text such as `slurm-wlm 24.11.5` or `pbs_version = 2022.1.1`.
    pub fn find(text: &str) -> Option<Self> {
        for word in text.split(|c: char| !c.is_ascii_digit() && c != '.') {
            let word = word.trim_matches('.');
            if word.contains('.')
                && let Ok(version) = word.parse()
            {
                return Some(version);
            }
        }
        None
    }

    /// Whether this is the version `numbers` or a later one.
    pub fn is_at_least(&self, numbers: &[u32]) -> bool {
        self.numbers.as_slice() >= numbers
    }
}

impl FromStr for Version {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        let numbers: Option<Vec<u32>> = text.split('.').map(|number| number.parse().ok()).collect();
        match numbers {
            Some(numbers) => Ok(Self {
                text: text.into(),
                numbers,
            }),
            None => Err(ValueError::new(
                format!("cannot be {text:?}"),
                "write numbers with dots, as in \"24.11.5\"",
            )),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_in_what_schedulers_print() {
        for (text, version) in [
            ("slurm-wlm 22.05.8\n", Some("22.05.8")),
            ("slurm 26.05.0-0rc1", Some("26.05.0")),
            ("SGE 8.1.9\nusage: qstat", Some("8.1.9")),
            ("$CondorVersion: 23.9.6 2026-12-23 $", Some("23.9.6")),
            ("command not found.", None),
        ] {
            assert_eq!(
                Version::find(text)
                    .map(|found| found.to_string())
                    .as_deref(),
                version
            );
        }
    }

    #[test]
    fn versions_compare_by_number() {
        let version: Version = "23.02.7".parse().unwrap();
        assert!(
            version.is_at_least(&[22, 5])
                && version.is_at_least(&[23, 2])
                && !version.is_at_least(&[23, 11])
        );
    }
}
