//! Sets of CPU or GPU ids, written as Linux writes them: `0-3,8`.

use std::fmt;
use std::str::FromStr;

use crate::diagnostic::Mistake;

/// The greatest id that is read. Linux itself allows 8,192 CPUs.
pub const MAX_ID: u32 = 65_535;

#[derive(
    Clone,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    serde::Serialize,
    serde::Deserialize,
)]
#[serde(into = "String", try_from = "String")]
pub struct IdSet(Vec<u32>);

impl IdSet {
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first(&self) -> Option<u32> {
        self.0.first().copied()
    }

    pub fn contains(&self, id: u32) -> bool {
        self.0.binary_search(&id).is_ok()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.iter().filter(|id| other.contains(*id)).collect())
    }

    pub fn difference(&self, other: &Self) -> Self {
        Self(self.iter().filter(|id| !other.contains(*id)).collect())
    }

    pub fn intersects(&self, other: &Self) -> bool {
        self.iter().any(|id| other.contains(id))
    }

    /// Reads the hexadecimal masks of sysfs and hwloc: 32-bit words, the most significant first, empty for zero.
    pub fn from_mask(text: &str) -> Option<Self> {
        let mut ids = Vec::new();
        for (position, word) in text.trim().rsplit(',').enumerate() {
            let digits = word.strip_prefix("0x").unwrap_or(word);
            let bits = if digits.is_empty() {
                0
            } else {
                u32::from_str_radix(digits, 16).ok()?
            };
            let base = u32::try_from(position * 32)
                .ok()
                .filter(|base| *base <= MAX_ID)?;
            ids.extend(
                (0..32)
                    .filter(|bit| bits >> bit & 1 == 1)
                    .map(|bit| base + bit),
            );
        }
        Some(Self(ids))
    }
}

impl FromIterator<u32> for IdSet {
    fn from_iter<T: IntoIterator<Item = u32>>(ids: T) -> Self {
        let mut ids: Vec<u32> = ids.into_iter().collect();
        ids.sort_unstable();
        ids.dedup();
        Self(ids)
    }
}

impl FromStr for IdSet {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let mut ranges = Vec::new();
        for part in text
            .split(',')
            .map(str::trim)
            .filter(|part| !part.is_empty())
        {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last && last <= MAX_ID => {
                    ranges.push((first, last))
                }
                _ => {
                    let cause = format!(
                        "has `{part}`, which is not an id or a rising range of ids up to {MAX_ID}"
                    );
                    return Err(Mistake::new(cause, "write ids as in \"0-3,8\""));
                }
            }
        }
        ranges.sort_unstable();
        let mut ids: Vec<u32> = Vec::new();
        for (first, last) in ranges {
            ids.extend(ids.last().map_or(first, |seen| first.max(seen + 1))..=last);
        }
        Ok(Self(ids))
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            write!(f, "{}{}", if position == 0 { "" } else { "," }, run[0])?;
            if let [_, .., last] = run {
                write!(f, "-{last}")?;
            }
        }
        Ok(())
    }
}

impl From<IdSet> for String {
    fn from(set: IdSet) -> Self {
        set.to_string()
    }
}

impl TryFrom<String> for IdSet {
    type Error = Mistake;

    fn try_from(text: String) -> Result<Self, Mistake> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_sorted_and_folded() {
        for (text, folded) in [
            ("", ""),
            ("3,1,2\n", "1-3"),
            ("8, 0-3,2-5", "0-5,8"),
            ("1024-1025", "1024-1025"),
        ] {
            assert_eq!(text.parse::<IdSet>().unwrap().to_string(), folded);
        }
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in ["a", "3-1", "-1", "1-2-3", "0-4294967295"] {
            assert!(text.parse::<IdSet>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_empty_word_of_a_mask_is_zero() {
        assert_eq!(
            IdSet::from_mask("0x0000ffff,,0x0000ffff")
                .unwrap()
                .to_string(),
            "0-15,64-79"
        );
        assert_eq!(IdSet::from_mask("0xf...f"), None);
    }
}
