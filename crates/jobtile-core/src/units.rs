//! Memory sizes, rates and durations. All need a unit, because schedulers disagree on what a bare number means.

use std::fmt;
use std::str::FromStr;

use crate::diagnostic::Mistake;

pub const MIB: u64 = 1 << 20;
pub const MAX_BYTES: u64 = 1 << 56;
pub const MAX_SECONDS: u64 = 3650 * 86_400;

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
    /// For people to read, where `Display` would need many digits to be exact.
    pub fn rounded(self) -> String {
        let exact = self.to_string();
        let power = (self.0.max(1).ilog2() / 10).clamp(1, 3);
        let (amount, unit) = (
            self.0 as f64 / f64::from(1 << (10 * power)),
            ["KiB", "MiB", "GiB"][power as usize - 1],
        );
        if exact.len() <= 7 {
            exact
        } else {
            format!("{amount:.1}{unit}")
        }
    }
}

/// Splits `1.5 GiB rest` after its number.
fn split_number(text: &str) -> (&str, &str) {
    let (number, rest) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    (number, rest.trim_start())
}

/// A decimal number times `scale`, in exact arithmetic. A fraction of the smallest unit rounds up.
fn scaled(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    Some(u64::try_from(digits.saturating_mul(scale.into()).div_ceil(divisor)).unwrap_or(u64::MAX))
}

impl FromStr for Bytes {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let cure =
            "write a size such as \"4GiB\" or \"500MB\"; G and GiB are 2^30 bytes, GB is 10^9";
        let not_a_size = || Mistake::new(format!("is {text:?}, which is not a size"), cure);
        let (number, unit) = split_number(text.trim());
        let unit = unit.to_ascii_lowercase();
        if unit.is_empty() && !number.is_empty() {
            return Err(Mistake::new(
                "needs a unit",
                format!("write \"{number}MiB\" or \"{number}GiB\""),
            ));
        }
        let power = unit
            .chars()
            .next()
            .and_then(|prefix| "bkmgtp".find(prefix))
            .ok_or_else(not_a_size)? as u32;
        let scale = match (power, &unit[1..]) {
            (0, "") => 1,
            (1.., "" | "i" | "ib") => 1024u64.pow(power),
            (1.., "b") => 1000u64.pow(power),
            _ => return Err(not_a_size()),
        };
        match scaled(number, scale).ok_or_else(not_a_size)? {
            bytes @ ..=MAX_BYTES => Ok(Self(bytes)),
            _ => Err(Mistake::new(
                format!("is above the limit of {}", Self(MAX_BYTES)),
                "check the unit",
            )),
        }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = ["P", "T", "G", "M", "K"].into_iter().zip((1..=5).rev());
        let scales = units.flat_map(|(unit, power)| {
            [
                (unit, "iB", 1024u64.pow(power)),
                (unit, "B", 1000u64.pow(power)),
            ]
        });
        match scales
            .into_iter()
            .find(|(_, _, scale)| self.0 > 0 && self.0.is_multiple_of(*scale))
        {
            Some((unit, suffix, scale)) => write!(f, "{}{unit}{suffix}", self.0 / scale),
            None => write!(f, "{}B", self.0),
        }
    }
}

const DECIMAL_PREFIXES: [&str; 5] = ["", "k", "M", "G", "T"];

/// The first of the units is the one that is written.
macro_rules! rate {
    ($name:ident, $units:expr, $example:literal) => {
        #[derive(
            Clone,
            Copy,
            Debug,
            PartialEq,
            Eq,
            PartialOrd,
            Ord,
            Hash,
            serde::Serialize,
            serde::Deserialize,
        )]
        pub struct $name(pub u64);

        impl FromStr for $name {
            type Err = Mistake;

            fn from_str(text: &str) -> Result<Self, Mistake> {
                let cure = concat!("write a number and a unit, as in \"", $example, "\"");
                rate(text, &$units)
                    .map(Self)
                    .ok_or_else(|| Mistake::new(format!("cannot be {text:?}"), cure))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let power = (self.0.max(1).ilog10() / 3).min(4);
                let fraction = format!(".{:01$}", self.0 % 1000u64.pow(power), 3 * power as usize);
                let (whole, fraction) = (
                    self.0 / 1000u64.pow(power),
                    fraction.trim_end_matches(['0', '.']),
                );
                write!(
                    f,
                    "{whole}{fraction}{}{}",
                    DECIMAL_PREFIXES[power as usize], $units[0]
                )
            }
        }
    };
}

rate!(Hertz, ["Hz", "hz", "HZ"], "2.4GHz");
// `GB/s` would be bytes, so the case of the unit counts.
rate!(BitRate, ["bit/s", "b/s", "bps", "bit"], "10Gbit/s");

fn rate(text: &str, units: &[&str]) -> Option<u64> {
    let (number, unit) = split_number(text.trim());
    let prefix = units.iter().find_map(|own| unit.strip_suffix(own))?;
    scaled(
        number,
        1000u64.pow(
            DECIMAL_PREFIXES
                .iter()
                .position(|own| own.eq_ignore_ascii_case(prefix))? as u32,
        ),
    )
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seconds(pub u64);

impl Seconds {
    /// `36:00:00`. Three fields have only one reading on every scheduler.
    pub fn clock(self) -> String {
        format!(
            "{:02}:{:02}:{:02}",
            self.0 / 3600,
            self.0 / 60 % 60,
            self.0 % 60
        )
    }
}

fn clock_seconds(text: &str) -> Option<u64> {
    let (days, clock) = text.split_once('-').unwrap_or(("0", text));
    let fields: Vec<u32> = clock
        .split(':')
        .map(|field| field.parse().ok())
        .collect::<Option<_>>()?;
    let [hours, minutes @ ..60, seconds @ ..60] = fields[..] else {
        return None;
    };
    Some(
        u64::from(days.parse::<u32>().ok()?) * 86_400
            + u64::from(hours) * 3600
            + u64::from(minutes * 60 + seconds),
    )
}

fn unit_seconds(mut text: &str) -> Option<u64> {
    let mut total = 0u64;
    while !text.is_empty() {
        let (number, rest) = split_number(text);
        let (unit, rest) = rest.split_at(
            rest.find(|c: char| !c.is_ascii_alphabetic())
                .unwrap_or(rest.len()),
        );
        let scale = match unit.to_ascii_lowercase().as_str() {
            "d" | "day" | "days" => 86_400,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600,
            "m" | "min" | "mins" | "minute" | "minutes" => 60,
            "s" | "sec" | "secs" | "second" | "seconds" => 1,
            _ => return None,
        };
        total = total.saturating_add(scaled(number, scale)?);
        text = rest.trim_start();
    }
    Some(total)
}

impl FromStr for Seconds {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let text = text.trim();
        let cure = "write a time such as \"90m\", \"2h\", \"1d12h\" or \"36:00:00\"";
        if text.parse::<f64>().is_ok_and(f64::is_finite) {
            let cause = "needs a unit, because schedulers read a bare number differently";
            return Err(Mistake::new(
                cause,
                format!("write \"{text}m\" for minutes or \"{text}h\" for hours"),
            ));
        }
        if text.matches(':').count() == 1 {
            let cause = format!("is {text:?}, which is minutes to Slurm and hours to LSF");
            return Err(Mistake::new(
                cause,
                format!("write \"{text}:00\" for hours or \"00:{text}\" for minutes"),
            ));
        }
        match if text.contains(':') {
            clock_seconds(text)
        } else {
            unit_seconds(text)
        } {
            None => Err(Mistake::new(
                format!("is {text:?}, which is not a time"),
                cure,
            )),
            Some(0) => Err(Mistake::new("is no time at all", cure)),
            Some(seconds @ ..=MAX_SECONDS) => Ok(Self(seconds)),
            Some(_) => Err(Mistake::new("is above the limit of ten years", cure)),
        }
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.0 / 86_400, 'd'),
            (self.0 / 3600 % 24, 'h'),
            (self.0 / 60 % 60, 'm'),
            (self.0 % 60, 's'),
        ];
        let shown = parts
            .iter()
            .filter(|(count, unit)| *count > 0 || self.0 == 0 && *unit == 's');
        shown
            .into_iter()
            .try_for_each(|(count, unit)| write!(f, "{count}{unit}"))
    }
}

/// Seconds since 1970 as `2030-01-31T17:00:00Z`.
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
            "99999999d",
        ] {
            assert!(text.parse::<Seconds>().is_err(), "{text}");
        }
    }
}
