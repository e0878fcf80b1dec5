//! Ordered lists of host names, written as `c[001-128],big1` and never expanded in memory.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::str::FromStr;

use crate::diagnostic::Mistake;

pub const MAX_HOSTS: u64 = 1_000_000;

/// Numbers of more digits are treated as text.
const MAX_DIGITS: usize = 18;

/// Names that differ only in their last number, which has a fixed count of digits. Without a number, `digits` is 0.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Series {
    prefix: String,
    suffix: String,
    digits: usize,
    first: u64,
    count: u64,
}

impl Series {
    fn of(name: &str) -> Self {
        let end = name
            .rfind(|c: char| c.is_ascii_digit())
            .map_or(0, |last| last + 1);
        let start = name[..end]
            .trim_end_matches(|c: char| c.is_ascii_digit())
            .len();
        match name[start..end].parse() {
            Ok(first) if end - start <= MAX_DIGITS => Self {
                prefix: name[..start].into(),
                suffix: name[end..].into(),
                digits: end - start,
                first,
                count: 1,
            },
            _ => Self {
                prefix: name.into(),
                suffix: String::new(),
                digits: 0,
                first: 0,
                count: 1,
            },
        }
    }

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

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct HostList(Vec<Series>);

impl HostList {
    pub fn len(&self) -> u64 {
        self.0.iter().map(|series| series.count).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = String> + '_ {
        self.0
            .iter()
            .flat_map(|series| (series.first..series.end()).map(|number| series.name(number)))
    }

    pub fn contains(&self, name: &str) -> bool {
        let one = Series::of(name);
        self.0.iter().any(|series| {
            series.family() == one.family() && (series.first..series.end()).contains(&one.first)
        })
    }

    pub fn push(&mut self, name: &str) {
        self.append(Series::of(name));
    }

    pub fn extend(&mut self, other: &Self) {
        other
            .0
            .iter()
            .for_each(|series| self.append(series.clone()));
    }

    /// `count` hosts from position `skip`.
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

    pub fn intersection(&self, other: &Self) -> Self {
        self.split(other).0
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.split(other).1
    }

    /// As it displays, but with no text after a bracket, which Slurm 22.05 refuses.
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
        let clash = sorted
            .windows(2)
            .find(|pair| pair[0].family() == pair[1].family() && pair[1].first < pair[0].end());
        clash.map(|pair| pair[1].name(pair[1].first))
    }

    /// The hosts that are in `other`, and those that are not, each in this list's order.
    fn split(&self, other: &Self) -> (Self, Self) {
        let mut families: HashMap<_, Vec<(u64, u64)>> = HashMap::new();
        for series in &other.0 {
            families
                .entry(series.family())
                .or_default()
                .push((series.first, series.end()));
        }
        families
            .values_mut()
            .for_each(|ranges| ranges.sort_unstable());
        let (mut inside, mut outside) = (Self::default(), Self::default());
        for series in &self.0 {
            let mut next = series.first;
            for &(first, end) in families.get(&series.family()).into_iter().flatten() {
                let (first, end) = (first.max(next), end.min(series.end()));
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

    fn append(&mut self, series: Series) {
        match self.0.last_mut() {
            _ if series.count == 0 => {}
            Some(last) if last.family() == series.family() && last.end() == series.first => {
                last.count += series.count
            }
            _ => self.0.push(series),
        }
    }

    /// Adds `stem` followed by every name that `pattern` stands for.
    fn expand(&mut self, stem: &str, pattern: &str, total: &mut u64) -> Result<(), Mistake> {
        let Some((before, rest)) = pattern.split_once('[') else {
            *total += 1;
            self.push(&format!("{stem}{}", checked(pattern)?));
            return within_limit(*total);
        };
        let (ranges, after) = rest
            .split_once(']')
            .ok_or_else(|| malformed("has a `[` that is never closed"))?;
        let stem = format!("{stem}{}", checked(before)?);
        for range in ranges.split(',').map(str::trim) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let number = |text: &str| {
                text.parse::<u64>()
                    .ok()
                    .filter(|_| text.len() <= MAX_DIGITS && !text.starts_with('+'))
            };
            let (Some(low), Some(high)) = (number(first), number(last)) else {
                return Err(malformed(&format!(
                    "has `[{range}]`, which is not a number or a range of numbers"
                )));
            };
            if low > high {
                return Err(malformed(&format!(
                    "has the range `{range}`, which runs backwards"
                )));
            }
            within_limit(*total + (high - low + 1))?;
            let (width, mut next) = (first.len(), low);
            while next <= high {
                let digits = format!("{next:0width$}");
                let series = Series::of(&format!("{stem}{digits}{after}"));
                if after.contains(|c: char| c.is_ascii_digit() || c == '[') || series.digits == 0 {
                    self.expand(&format!("{stem}{digits}"), after, total)?;
                    next += 1;
                } else {
                    checked(after)?;
                    let count = 10u64.pow(digits.len() as u32).min(high + 1) - next;
                    self.append(Series { count, ..series });
                    *total += count;
                    next += count;
                }
            }
        }
        Ok(())
    }
}

fn malformed(cause: &str) -> Mistake {
    Mistake::new(cause, "write hosts as in \"c[001-128],big1\"")
}

fn within_limit(total: u64) -> Result<(), Mistake> {
    if total > MAX_HOSTS {
        return Err(Mistake::new(
            format!("names more than {MAX_HOSTS} hosts, which is the limit"),
            "check the ranges",
        ));
    }
    Ok(())
}

/// Host names go into directives and host files, so they hold nothing that means something there.
fn checked(part: &str) -> Result<&str, Mistake> {
    match part
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !"-._".contains(*c))
    {
        Some(odd) => Err(malformed(&format!(
            "has {odd:?}, which cannot be part of a host name"
        ))),
        None => Ok(part),
    }
}

impl FromStr for HostList {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let (mut list, mut total, mut in_brackets) = (Self::default(), 0, false);
        let patterns = text.split(|c: char| {
            in_brackets = c == '[' || in_brackets && c != ']';
            !in_brackets && (c == ',' || c.is_whitespace())
        });
        for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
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
        names.into_iter().for_each(|name| list.push(name.as_ref()));
        list
    }
}

impl fmt::Display for HostList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let alike = |a: &Series, b: &Series| {
            a.prefix == b.prefix && a.suffix == b.suffix && a.digits * b.digits > 0
        };
        for (position, group) in self.0.chunk_by(alike).enumerate() {
            f.write_str(if position == 0 { "" } else { "," })?;
            if let [only @ Series { count: 1, .. }] = group {
                f.write_str(&only.name(only.first))?;
                continue;
            }
            let continues = |a: &Series, b: &Series| {
                a.end() == b.first && b.first.to_string().len() == b.digits
            };
            let mut ranges = String::new();
            for run in group.chunk_by(continues) {
                let (first, last, digits) =
                    (run[0].first, run[run.len() - 1].end() - 1, run[0].digits);
                write!(ranges, ",{first:0digits$}")?;
                if last > first {
                    write!(ranges, "-{last:0digits$}")?;
                }
            }
            write!(
                f,
                "{}[{}]{}",
                group[0].prefix,
                &ranges[1..],
                group[0].suffix
            )?;
        }
        Ok(())
    }
}

impl From<HostList> for String {
    fn from(list: HostList) -> Self {
        list.to_string()
    }
}

impl TryFrom<String> for HostList {
    type Error = Mistake;

    fn try_from(text: String) -> Result<Self, Mistake> {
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
        let all = hosts("c[0001-8000],big");
        assert_eq!(
            all.intersection(&hosts("big,c[0007-0009],c7")).to_string(),
            "c[0007-0009],big"
        );
        assert_eq!(
            all.difference(&hosts("c[0002-7999]")).to_string(),
            "c[0001,8000],big"
        );
        assert_eq!(all.slice(7998, 3).to_string(), "c[7999-8000],big");
        assert_eq!(all.repeated(), None);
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
