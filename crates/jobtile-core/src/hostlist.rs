//! Ordered lists of host names, written as `c[001-128],big1` and never expanded in memory.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use crate::diagnostic::ValueError;

/// The maximum number of hosts that a list or a cluster may have.
pub const MAX_HOSTS: u64 = 1_000_000;

/// Numbers of more digits are treated as text.
const MAX_DIGITS: usize = 18;

/// Consecutive names that differ only in their last number, which has a fixed count of digits. For
/// a name without a number, `digits` is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Series {
    prefix: String,
    suffix: String,
    digits: usize,
    first: u64,
    count: u64,
}

impl Series {
    /// The series that holds only `name`.
    fn of(name: &str) -> Self {
        let end = name
            .rfind(|c: char| c.is_ascii_digit())
            .map_or(0, |last| last + 1);
        let start = name[..end]
            .trim_end_matches(|c: char| c.is_ascii_digit())
            .len();
        let digits = end - start;
        if digits <= MAX_DIGITS
            && let Ok(first) = name[start..end].parse()
        {
            return Self {
                prefix: name[..start].into(),
                suffix: name[end..].into(),
                digits,
                first,
                count: 1,
            };
        }
        Self {
            prefix: name.into(),
            suffix: String::new(),
            digits: 0,
            first: 0,
            count: 1,
        }
    }

    /// Whether both series can be written with one pair of brackets.
    fn shares_brackets_with(&self, other: &Self) -> bool {
        self.prefix == other.prefix
            && self.suffix == other.suffix
            && self.digits > 0
            && other.digits > 0
    }

    /// Whether `next` goes on from this series without padding, as `n[10-12]` does from `n[8-9]`.
    fn is_continued_by(&self, next: &Self) -> bool {
        self.end() == next.first && next.first.to_string().len() == next.digits
    }

    /// Everything but the numbers: the prefix, the suffix and the count of digits.
    fn family(&self) -> (&str, &str, usize) {
        (&self.prefix, &self.suffix, self.digits)
    }

    fn end(&self) -> u64 {
        self.first + self.count
    }

    fn part(&self, first: u64, end: u64) -> Self {
        Self {
            first,
            count: end.saturating_sub(first),
            ..self.clone()
        }
    }

    fn name(&self, number: u64) -> String {
        match self.digits {
            0 => self.prefix.clone(),
            digits => format!("{}{number:0digits$}{}", self.prefix, self.suffix),
        }
    }
}

/// A list of host names, which keeps their order and any repeats.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct HostList(Vec<Series>);

impl HostList {
    /// How many names the list holds.
    pub fn len(&self) -> u64 {
        self.0.iter().map(|series| series.count).sum()
    }

    /// Whether the list holds no name.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The names, in order.
    pub fn iter(&self) -> impl Iterator<Item = String> + '_ {
        self.0
            .iter()
            .flat_map(|series| (series.first..series.end()).map(|number| series.name(number)))
    }

    /// Whether `name` is in the list.
    pub fn contains(&self, name: &str) -> bool {
        let host = Series::of(name);
        self.0.iter().any(|series| {
            series.family() == host.family() && (series.first..series.end()).contains(&host.first)
        })
    }

    /// Adds `name` at the end.
    pub fn push(&mut self, name: &str) {
        self.append(Series::of(name));
    }

    /// Adds the hosts of `other` at the end, even those that are in the list already.
    pub fn extend(&mut self, other: &Self) {
        for series in &other.0 {
            self.append(series.clone());
        }
    }

    /// At most `count` hosts, after the first `skip`.
    pub fn slice(&self, mut skip: u64, mut count: u64) -> Self {
        let mut slice = Self::default();
        for series in &self.0 {
            let skipped = skip.min(series.count);
            let taken = count.min(series.count - skipped);
            if taken > 0 {
                slice.append(series.part(series.first + skipped, series.first + skipped + taken));
            }
            skip -= skipped;
            count -= taken;
        }
        slice
    }

    /// The hosts that are in `other` too, in this list's order.
    pub fn intersection(&self, other: &Self) -> Self {
        self.split(other).0
    }

    /// The hosts that are not in `other`, in this list's order.
    pub fn difference(&self, other: &Self) -> Self {
        self.split(other).1
    }

    /// The list as `Display` writes it, but with no text after a bracket, which Slurm 22.05
    /// refuses.
    pub fn without_suffixes(&self) -> String {
        let mut parts = Vec::new();
        for group in self
            .0
            .chunk_by(|a, b| a.suffix.is_empty() == b.suffix.is_empty())
        {
            let hosts = Self(group.to_vec());
            if group[0].suffix.is_empty() {
                parts.push(hosts.to_string());
            } else {
                parts.extend(hosts.iter());
            }
        }
        parts.join(",")
    }

    /// A name that stands in the list more than once.
    pub fn repeated(&self) -> Option<String> {
        let mut sorted: Vec<&Series> = self.0.iter().collect();
        sorted.sort_by_key(|series| (series.family(), series.first));
        for [earlier, later] in sorted.array_windows() {
            if earlier.family() == later.family() && later.first < earlier.end() {
                return Some(later.name(later.first));
            }
        }
        None
    }

    /// The hosts that are in `other`, and those that are not, each in this list's order.
    fn split(&self, other: &Self) -> (Self, Self) {
        let mut families: HashMap<_, Vec<(u64, u64)>> = HashMap::new();
        for series in &other.0 {
            let ranges = families.entry(series.family()).or_default();
            ranges.push((series.first, series.end()));
        }
        for ranges in families.values_mut() {
            ranges.sort_unstable();
        }
        let mut inside = Self::default();
        let mut outside = Self::default();
        for series in &self.0 {
            let ranges = families
                .get(&series.family())
                .map_or(&[][..], Vec::as_slice);
            let mut next = series.first;
            for &(first, end) in ranges {
                let first = first.max(next);
                let end = end.min(series.end());
                if first < end {
                    outside.append(series.part(next, first));
                    inside.append(series.part(first, end));
                    next = end;
                }
            }
            outside.append(series.part(next, series.end()));
        }
        (inside, outside)
    }

    /// Adds a series at the end, merging it into the last one if it continues that.
    fn append(&mut self, series: Series) {
        if series.count == 0 {
            return;
        }
        if let Some(last) = self.0.last_mut()
            && last.family() == series.family()
            && last.end() == series.first
        {
            last.count += series.count;
        } else {
            self.0.push(series);
        }
    }

    /// Adds `stem` followed by every name that `pattern` stands for. `total` counts the hosts that
    /// have been added so far.
    fn expand(&mut self, stem: &str, pattern: &str, total: &mut u64) -> Result<(), ValueError> {
        let Some((before, rest)) = pattern.split_once('[') else {
            *total += 1;
            self.push(&format!("{stem}{}", checked(pattern)?));
            return within_limit(*total);
        };
        let Some((ranges, after)) = rest.split_once(']') else {
            return Err(malformed("has a `[` that is never closed"));
        };
        let stem = format!("{stem}{}", checked(before)?);
        let is_last_number = !after.contains(|c: char| c.is_ascii_digit() || c == '[');
        for range in ranges.split(',').map(str::trim) {
            let NumberRange { low, high, width } = NumberRange::parse(range)?;
            within_limit(*total + (high - low + 1))?;
            let mut next = low;
            while next <= high {
                let digits = format!("{next:0width$}");
                let series = Series::of(&format!("{stem}{digits}{after}"));
                if is_last_number && series.digits > 0 {
                    // All the numbers with this many digits make one series.
                    checked(after)?;
                    let count = 10u64.pow(digits.len() as u32).min(high + 1) - next;
                    self.append(Series { count, ..series });
                    *total += count;
                    next += count;
                } else {
                    self.expand(&format!("{stem}{digits}"), after, total)?;
                    next += 1;
                }
            }
        }
        Ok(())
    }
}

/// One range between brackets, such as `008-012`.
struct NumberRange {
    low: u64,
    high: u64,
    /// The number of digits to which the numbers are padded.
    width: usize,
}

impl NumberRange {
    fn parse(range: &str) -> Result<Self, ValueError> {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (Some(low), Some(high)) = (host_number(first), host_number(last)) else {
            let message = format!("has `[{range}]`, which is not a number or a range of numbers");
            return Err(malformed(&message));
        };
        if low > high {
            let message = format!("has the range `{range}`, which runs backwards");
            return Err(malformed(&message));
        }
        Ok(Self {
            low,
            high,
            width: first.len(),
        })
    }
}

fn host_number(text: &str) -> Option<u64> {
    if text.len() > MAX_DIGITS || text.starts_with('+') {
        return None;
    }
    text.parse().ok()
}

/// Splits a list at the commas and white space that are outside brackets.
fn patterns(text: &str) -> impl Iterator<Item = &str> {
    let mut in_brackets = false;
    let parts = text.split(move |c: char| {
        match c {
            '[' => in_brackets = true,
            ']' => in_brackets = false,
            _ => {}
        }
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    parts.filter(|pattern| !pattern.is_empty())
}

fn malformed(message: &str) -> ValueError {
    ValueError::new(message, "write hosts as in \"c[001-128],big1\"")
}

fn within_limit(total: u64) -> Result<(), ValueError> {
    if total > MAX_HOSTS {
        return Err(ValueError::new(
            format!("names more than {MAX_HOSTS} hosts, which is the limit"),
            "check the ranges",
        ));
    }
    Ok(())
}

/// Rejects characters that mean something in a directive or a host file, where names end up.
fn checked(part: &str) -> Result<&str, ValueError> {
    match part
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !"-._".contains(*c))
    {
        Some(invalid) => Err(malformed(&format!(
            "has {invalid:?}, which cannot be part of a host name"
        ))),
        None => Ok(part),
    }
}

impl FromStr for HostList {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let mut list = Self::default();
        let mut total = 0;
        for pattern in patterns(text) {
            if pattern.matches('[').count() > 8 {
                return Err(malformed("has more than 8 ranges in one name"));
            }
            list.expand("", pattern, &mut total)?;
        }
        Ok(list)
    }
}

impl<S: AsRef<str>> FromIterator<S> for HostList {
    fn from_iter<T: IntoIterator<Item = S>>(names: T) -> Self {
        let mut list = Self::default();
        for name in names {
            list.push(name.as_ref());
        }
        list
    }
}

impl fmt::Display for HostList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, group) in self.0.chunk_by(Series::shares_brackets_with).enumerate() {
            if position > 0 {
                f.write_str(",")?;
            }
            match group {
                [only] if only.count == 1 => f.write_str(&only.name(only.first))?,
                _ => write_bracketed(f, group)?,
            }
        }
        Ok(())
    }
}

/// Writes series that share their prefix and suffix, as in `n[1-3,7]a`.
fn write_bracketed(f: &mut fmt::Formatter<'_>, group: &[Series]) -> fmt::Result {
    write!(f, "{}[", group[0].prefix)?;
    for (position, run) in group.chunk_by(Series::is_continued_by).enumerate() {
        if position > 0 {
            f.write_str(",")?;
        }
        let first = run[0].first;
        let last = run[run.len() - 1].end() - 1;
        let digits = run[0].digits;
        write!(f, "{first:0digits$}")?;
        if last > first {
            write!(f, "-{last:0digits$}")?;
        }
    }
    write!(f, "]{}", group[0].suffix)
}

impl From<HostList> for String {
    fn from(list: HostList) -> Self {
        list.to_string()
    }
}

impl TryFrom<String> for HostList {
    type Error = ValueError;

    fn try_from(text: String) -> Result<Self, ValueError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(text: &str) -> HostList {
        text.parse().unwrap()
    }

    #[test]
    fn folding_keeps_order_padding_and_repeats() {
        for (text, folded) in [
            ("n08,n09,n10", "n[08-10]"),
            ("b2,a1,b2", "b2,a1,b2"),
            ("n[8-11], n13", "n[8-11,13]"),
            ("n1[0-2]", "n[10-12]"),
            ("r[1-2]n[1-2]", "r1n[1-2],r2n[1-2]"),
            ("n4a,n4b,head", "n4a,n4b,head"),
            ("n9,n010", "n[9,010]"),
            (
                "ip010000000012,ip010000000013",
                "ip[010000000012-010000000013]",
            ),
        ] {
            assert_eq!(hosts(text).to_string(), folded);
            assert!(hosts(folded).iter().eq(hosts(text).iter()), "{text}");
        }
    }

    #[test]
    fn names_with_a_suffix_can_be_written_out() {
        assert_eq!(
            hosts("c[1-3],n[8,12]a,big").without_suffixes(),
            "c[1-3],n8a,n12a,big"
        );
    }

    #[test]
    fn set_operations_work_on_ranges() {
        let list = hosts("c[0001-8000],big");
        assert_eq!(
            list.intersection(&hosts("big,c[0007-0009],c7")).to_string(),
            "c[0007-0009],big"
        );
        assert_eq!(
            list.difference(&hosts("c[0002-7999]")).to_string(),
            "c[0001,8000],big"
        );
        assert_eq!(list.slice(7998, 3).to_string(), "c[7999-8000],big");
        assert_eq!(list.repeated(), None);
        assert_eq!(hosts("c[1-20],x,c12").repeated().as_deref(), Some("c12"));
    }

    #[test]
    fn bad_lists_are_refused() {
        for text in [
            "n[1-",
            "n[3-1]",
            "n[a]",
            "n]",
            "a;b",
            "n[1-2]$x",
            "n[1-99999999]",
            "n[1-9999]x[1-9999]",
        ] {
            assert!(text.parse::<HostList>().is_err(), "{text}");
        }
    }
}
