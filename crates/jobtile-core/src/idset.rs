//! Sets of CPU or GPU ids, written as Linux writes them: `0-3,8`.

use std::fmt;
use std::str::FromStr;

use crate::diagnostic::ValueError;

/// The greatest id that is read. Linux itself allows 8,192 CPUs.
pub const MAX_ID: u32 = 65_535;

/// A set of ids, kept in rising order.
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
    /// The ids in rising order.
    pub fn iter(&self) -> impl Iterator<Item = u32> + Clone + '_ {
        self.0.iter().copied()
    }

    /// How many ids the set holds.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether the set holds no id.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The smallest id.
    pub fn first(&self) -> Option<u32> {
        self.0.first().copied()
    }

    /// Whether `id` is in the set.
    pub fn contains(&self, id: u32) -> bool {
        self.0.binary_search(&id).is_ok()
    }

    /// The ids that are in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        Self(self.iter().filter(|id| other.contains(*id)).collect())
    }

    /// The ids that are in this set and not in `other`.
    pub fn difference(&self, other: &Self) -> Self {
        Self(self.iter().filter(|id| !other.contains(*id)).collect())
    }

    /// Whether the sets have an id in common.
    pub fn intersects(&self, other: &Self) -> bool {
        self.iter().any(|id| other.contains(id))
    }

    /// Reads the hexadecimal masks of sysfs and hwloc: 32-bit words with commas between them, the
    /// most significant first. An empty word is zero.
    pub fn from_mask(text: &str) -> Option<Self> {
        let mut ids = Vec::new();
        for (position, word) in text.trim().rsplit(',').enumerate() {
            let digits = word.strip_prefix("0x").unwrap_or(word);
            let bits = if digits.is_empty() {
                0
            } else {
                u32::from_str_radix(digits, 16).ok()?
            };
            let base = u32::try_from(position * 32).ok()?;
            if base > MAX_ID {
                return None;
            }
            for bit in 0..32 {
                if bits & (1 << bit) != 0 {
                    ids.push(base + bit);
                }
            }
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

/// Reads `3` or `0-3` as its first and last id.
fn parse_range(part: &str) -> Result<(u32, u32), ValueError> {
    let (first, last) = part.split_once('-').unwrap_or((part, part));
    if let Ok(first) = first.trim().parse::<u32>()
        && let Ok(last) = last.trim().parse::<u32>()
        && first <= last
        && last <= MAX_ID
    {
        return Ok((first, last));
    }
    let message =
        format!("has `{part}`, which is not an id or a rising range of ids up to {MAX_ID}");
    Err(ValueError::new(message, "write ids as in \"0-3,8\""))
}

impl FromStr for IdSet {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let mut ranges = Vec::new();
        for part in text.split(',').map(str::trim) {
            if !part.is_empty() {
                ranges.push(parse_range(part)?);
            }
        }
        // Sorting first keeps ranges that overlap from being expanded more than once.
        ranges.sort_unstable();
        let mut ids: Vec<u32> = Vec::new();
        for (first, last) in ranges {
            let first_new = ids.last().map_or(first, |seen| first.max(seen + 1));
            ids.extend(first_new..=last);
        }
        Ok(Self(ids))
    }
}

impl fmt::Display for IdSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, run) in self.0.chunk_by(|a, b| a + 1 == *b).enumerate() {
            if position > 0 {
                f.write_str(",")?;
            }
            write!(f, "{}", run[0])?;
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
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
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
