//! Memory sizes, rates and durations. All need a unit, because schedulers disagree on what a bare
//! number means.

use std::fmt;
use std::str::FromStr;

use crate::diagnostic::ValueError;

/// The bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
/// The greatest size that is read.
pub const MAX_BYTES: u64 = 1 << 56;
/// The longest time that is read: ten years.
pub const MAX_SECONDS: u64 = 3650 * 86_400;
/// The nanoseconds in a second.
pub const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

/// A size of memory or disk.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Bytes(pub u64);

impl Bytes {
    /// The size for people to read. It is rounded where `Display` would need many digits to be
    /// exact.
    pub fn rounded(self) -> String {
        const GIB: u64 = 1 << 30;
        let exact = self.to_string();
        if exact.len() <= 7 {
            return exact;
        }
        let (scale, unit) = match self.0 {
            0..MIB => (1024, "KiB"),
            MIB..GIB => (MIB, "MiB"),
            GIB.. => (GIB, "GiB"),
        };
        format!("{:.1}{unit}", self.0 as f64 / scale as f64)
    }
}

/// Splits `1.5 GiB rest` after its number.
fn split_number(text: &str) -> (&str, &str) {
    let end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    (&text[..end], text[end..].trim_start())
}

/// Multiplies a decimal number by `scale`, in exact arithmetic. A fraction of the smallest unit
/// rounds up.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    let product = digits.saturating_mul(scale.into()).div_ceil(divisor);
    Some(u64::try_from(product).unwrap_or(u64::MAX))
}

/// The bytes in a unit that is written in lower case. `g`, `gi` and `gib` are binary, and `gb` is
/// decimal.
fn bytes_per_unit(unit: &str) -> Option<u64> {
    if unit == "b" {
        return Some(1);
    }
    let (prefix, suffix) = unit.split_at_checked(1)?;
    let power = match prefix {
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        "p" => 5,
        _ => return None,
    };
    match suffix {
        "" | "i" | "ib" => Some(1024u64.pow(power)),
        "b" => Some(1000u64.pow(power)),
        _ => None,
    }
}

impl FromStr for Bytes {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let (number, unit) = split_number(text.trim());
        if unit.is_empty() && !number.is_empty() {
            let hint = format!("write \"{number}MiB\" or \"{number}GiB\"");
            return Err(ValueError::new("needs a unit", hint));
        }
        let scale = bytes_per_unit(&unit.to_ascii_lowercase());
        let Some(bytes) = scale.and_then(|scale| scaled(number, scale)) else {
            return Err(ValueError::new(
                format!("is {text:?}, which is not a size"),
                "write a size such as \"4GiB\" or \"500MB\"; G and GiB are 2^30 bytes, GB is 10^9",
            ));
        };
        if bytes > MAX_BYTES {
            let cause = format!("is above the limit of {}", Self(MAX_BYTES));
            return Err(ValueError::new(cause, "check the unit"));
        }
        Ok(Self(bytes))
    }
}

/// Writes the size exactly, in the largest unit that divides it.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0B");
        }
        for (prefix, power) in [("P", 5), ("T", 4), ("G", 3), ("M", 2), ("K", 1)] {
            for (base, suffix) in [(1024u64, "iB"), (1000, "B")] {
                let scale = base.pow(power);
                if self.0.is_multiple_of(scale) {
                    return write!(f, "{}{prefix}{suffix}", self.0 / scale);
                }
            }
        }
        write!(f, "{}B", self.0)
    }
}

const DECIMAL_PREFIXES: [&str; 5] = ["", "k", "M", "G", "T"];

/// A frequency, such as a CPU's clock rate.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Hertz(pub u64);

impl FromStr for Hertz {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        match parse_rate(text, &["Hz", "hz", "HZ"]) {
            Some(rate) => Ok(Self(rate)),
            None => Err(not_a_rate(text, "2.4GHz")),
        }
    }
}

impl fmt::Display for Hertz {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_rate(f, self.0, "Hz")
    }
}

/// The speed of a network link, in bits per second.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct BitRate(pub u64);

impl FromStr for BitRate {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        // `GB/s` would be bytes, so the case of the unit counts.
        match parse_rate(text, &["bit/s", "b/s", "bps", "bit"]) {
            Some(rate) => Ok(Self(rate)),
            None => Err(not_a_rate(text, "10Gbit/s")),
        }
    }
}

impl fmt::Display for BitRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_rate(f, self.0, "bit/s")
    }
}

/// Reads a number, a decimal prefix in any case, and one of the `spellings` of a unit.
fn parse_rate(text: &str, spellings: &[&str]) -> Option<u64> {
    let (number, unit) = split_number(text.trim());
    let prefix = spellings
        .iter()
        .find_map(|spelling| unit.strip_suffix(spelling))?;
    let power = DECIMAL_PREFIXES
        .iter()
        .position(|known| known.eq_ignore_ascii_case(prefix))?;
    scaled(number, 1000u64.pow(power as u32))
}

fn not_a_rate(text: &str, example: &str) -> ValueError {
    ValueError::new(
        format!("cannot be {text:?}"),
        format!("write a number and a unit, as in \"{example}\""),
    )
}

/// Writes a rate exactly, with the largest prefix that leaves a whole part.
fn write_rate(f: &mut fmt::Formatter<'_>, rate: u64, unit: &str) -> fmt::Result {
    let power = (rate.max(1).ilog10() / 3).min(4);
    let scale = 1000u64.pow(power);
    let width = 3 * power as usize;
    let fraction = format!(".{:0width$}", rate % scale);
    let fraction = fraction.trim_end_matches(['0', '.']);
    let prefix = DECIMAL_PREFIXES[power as usize];
    write!(f, "{}{fraction}{prefix}{unit}", rate / scale)
}

/// A length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub u64);

impl Seconds {
    /// The time as in `36:00:00`. Three fields have only one reading on every scheduler.
    pub fn clock(self) -> String {
        format!(
            "{:02}:{:02}:{:02}",
            self.0 / 3600,
            self.0 / 60 % 60,
            self.0 % 60
        )
    }
}

/// Reads `HH:MM:SS` or `D-HH:MM:SS`.
fn clock_seconds(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let fields: Vec<u32> = clock
        .split(':')
        .map(|field| field.parse().ok())
        .collect::<Option<_>>()?;
    let [hours, minutes @ ..60, seconds @ ..60] = fields[..] else {
        return None;
    };
    let days: u32 = days.parse().ok()?;
    Some(u64::from(days) * 86_400 + u64::from(hours) * 3600 + u64::from(minutes * 60 + seconds))
}

/// The seconds in a unit of a second or more that is written in lower case.
fn seconds_per_unit(unit: &str) -> Option<u64> {
    match unit {
        "d" | "day" | "days" => Some(86_400),
        "h" | "hr" | "hrs" | "hour" | "hours" => Some(3600),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(1),
        _ => None,
    }
}

/// The nanoseconds in any unit of time that is written in lower case.
pub fn nanoseconds_per_unit(unit: &str) -> Option<u64> {
    match unit {
        "ns" => Some(1),
        "us" | "µs" => Some(1_000),
        "ms" => Some(1_000_000),
        _ => Some(seconds_per_unit(unit)? * NANOSECONDS_PER_SECOND),
    }
}

/// Adds up numbers with units, as in `1d12h` or `1.5 hours`. `scale_of` says which units there are.
fn sum_of_units(mut text: &str, scale_of: fn(&str) -> Option<u64>) -> Option<u64> {
    let mut total = 0u64;
    while !text.is_empty() {
        let (number, rest) = split_number(text);
        let unit_end = rest
            .find(|c: char| !c.is_alphabetic())
            .unwrap_or(rest.len());
        let (unit, rest) = rest.split_at(unit_end);
        let scale = scale_of(&unit.to_ascii_lowercase())?;
        total = total.saturating_add(scaled(number, scale)?);
        text = rest.trim_start();
    }
    Some(total)
}

/// Reads a time as [`Seconds`] does, but to the nanosecond, and with `ms`, `us` and `ns` too. It
/// may be zero, and one that is too long gives `u64::MAX`.
pub fn parse_nanoseconds(text: &str) -> Option<u64> {
    let text = text.trim();
    if text.is_empty() {
        None
    } else if text.contains(':') {
        Some(clock_seconds(text)?.saturating_mul(NANOSECONDS_PER_SECOND))
    } else {
        sum_of_units(text, nanoseconds_per_unit)
    }
}

impl FromStr for Seconds {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let text = text.trim();
        let hint = "write a time such as \"90m\", \"2h\", \"1d12h\" or \"36:00:00\"";
        if text.parse::<f64>().is_ok_and(f64::is_finite) {
            let cause = "needs a unit, because schedulers read a bare number differently";
            return Err(ValueError::new(
                cause,
                format!("write \"{text}m\" for minutes or \"{text}h\" for hours"),
            ));
        }
        if text.matches(':').count() == 1 {
            let cause = format!("is {text:?}, which is minutes to Slurm and hours to LSF");
            return Err(ValueError::new(
                cause,
                format!("write \"{text}:00\" for hours or \"00:{text}\" for minutes"),
            ));
        }
        let seconds = if text.contains(':') {
            clock_seconds(text)
        } else {
            sum_of_units(text, seconds_per_unit)
        };
        match seconds {
            None => Err(ValueError::new(
                format!("is {text:?}, which is not a time"),
                hint,
            )),
            Some(0) => Err(ValueError::new("is no time at all", hint)),
            Some(seconds @ ..=MAX_SECONDS) => Ok(Self(seconds)),
            Some(_) => Err(ValueError::new("is above the limit of ten years", hint)),
        }
    }
}

/// Writes the time as in `1d12h`, leaving out the units that are zero.
impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return f.write_str("0s");
        }
        let parts = [
            (self.0 / 86_400, 'd'),
            (self.0 / 3600 % 24, 'h'),
            (self.0 / 60 % 60, 'm'),
            (self.0 % 60, 's'),
        ];
        for (count, unit) in parts {
            if count > 0 {
                write!(f, "{count}{unit}")?;
            }
        }
        Ok(())
    }
}

/// Writes seconds since 1970 as in `2030-01-31T17:00:00Z`.
pub fn utc(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds).map_or(seconds.to_string(), |moment| moment.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn binary_and_decimal_sizes_differ() {
        for (text, bytes, shown) in [
            ("4G", 4 << 30, "4GiB"),
            ("4 gb", 4_000_000_000, "4GB"),
            ("1.5GiB", 3 << 29, "1536MiB"),
            ("0.1KiB", 103, "103B"),
        ] {
            assert_eq!(text.parse(), Ok(Bytes(bytes)));
            assert_eq!(Bytes(bytes).to_string(), shown);
        }
        for text in [
            "4096",
            "",
            "G",
            "4X",
            "-1G",
            "1.2.3G",
            "4é",
            "99999999999999999999999P",
        ] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn rates_read_back_and_bytes_are_not_taken_for_bits() {
        assert_eq!("2400 MHz".parse::<Hertz>().unwrap().to_string(), "2.4GHz");
        assert_eq!(
            "0.5kbps".parse::<BitRate>().unwrap().to_string(),
            "500bit/s"
        );
        assert!("1GB/s".parse::<BitRate>().is_err() && "2.4".parse::<Hertz>().is_err());
    }

    #[test]
    fn times_have_one_reading() {
        for (text, shown) in [
            ("90m", "1h30m"),
            ("36:00:00", "1d12h"),
            ("1-06:00:00", "1d6h"),
            ("1.5 Hours", "1h30m"),
        ] {
            assert_eq!(text.parse::<Seconds>().unwrap().to_string(), shown);
        }
        for text in [
            "60",
            "01:00",
            "1:75:00",
            "0s",
            "",
            "2h30",
            "soon",
            "5ms",
            "99999999d",
        ] {
            assert!(text.parse::<Seconds>().is_err(), "{text}");
        }
    }
}
