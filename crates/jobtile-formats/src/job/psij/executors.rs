//! The table of PSI/J's executors for batch schedulers. It describes PSI/J, so a scheduler that
//! PSI/J does not have needs no row.

use jobtile_core::cluster::SchedulerName;

/// How one of PSI/J's executors turns a JobSpec's attributes into its scheduler's options.
pub struct Executor {
    /// The scheduler that it submits to.
    pub scheduler: SchedulerName,
    /// The prefixes of its custom attributes. The first is the one that is written.
    pub prefixes: &'static [&'static str],
    style: OptionStyle,
    /// The name of the option that `reservation_id` becomes, if there is one.
    pub reservation_option: Option<&'static str>,
}

enum OptionStyle {
    /// Options are written as `--name=value`.
    Long,
    /// Options are written as `-name value`.
    Short,
}

/// The executors, in the order in which their attributes are written.
pub const EXECUTORS: &[Executor] = &[
    Executor {
        scheduler: SchedulerName::Slurm,
        prefixes: &["slurm"],
        style: OptionStyle::Long,
        reservation_option: Some("reservation"),
    },
    Executor {
        scheduler: SchedulerName::Pbs,
        prefixes: &["pbs", "pbspro"],
        style: OptionStyle::Short,
        reservation_option: None,
    },
    Executor {
        scheduler: SchedulerName::Torque,
        prefixes: &["pbs_classic"],
        style: OptionStyle::Short,
        reservation_option: None,
    },
    Executor {
        scheduler: SchedulerName::Lsf,
        prefixes: &["lsf"],
        style: OptionStyle::Short,
        reservation_option: Some("U"),
    },
    Executor {
        scheduler: SchedulerName::Sge,
        prefixes: &["sge"],
        style: OptionStyle::Short,
        reservation_option: Some("ar"),
    },
];

impl Executor {
    /// Returns the executor whose custom attributes have this prefix.
    pub fn with_prefix(prefix: &str) -> Option<&'static Self> {
        EXECUTORS
            .iter()
            .find(|executor| executor.prefixes.contains(&prefix))
    }

    /// Writes an option of the scheduler from its name and its value, which may be empty.
    pub fn option(&self, name: &str, value: &str) -> String {
        match self.style {
            OptionStyle::Long if value.is_empty() => format!("--{name}"),
            OptionStyle::Long => format!("--{name}={value}"),
            OptionStyle::Short => format!("-{name} {value}"),
        }
    }

    /// Splits an option of the scheduler into its name, without dashes, and its value.
    pub fn split_option<'a>(&self, option: &'a str) -> Option<(&'a str, &'a str)> {
        let (dashes, separator) = match self.style {
            OptionStyle::Long => ("--", '='),
            OptionStyle::Short => ("-", ' '),
        };
        let rest = option.strip_prefix(dashes)?;
        Some(rest.split_once(separator).unwrap_or((rest, "")))
    }
}
