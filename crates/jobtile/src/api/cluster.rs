//! A cluster as callers see it: read from a file or from this machine, and written in several forms.

use std::path::Path;

use jobtile_core::cluster::{self as model, SchedulerName};
use jobtile_core::diagnostic::{Diagnostic, Diagnostics};
use jobtile_formats::render;
use jobtile_formats::syntax::{encoding, json, toml};
use jobtile_runtime::cluster::{from_table, this_machine, with_facts};
use jobtile_runtime::error::{Error, Result};
use jobtile_runtime::os::files;

/// The nodes that a job may run on, and what their scheduler offers.
#[derive(Clone, Debug)]
pub struct Cluster(pub(crate) model::Cluster);

/// How [`Cluster::render`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ClusterFormat {
    /// For a terminal.
    #[cfg_attr(feature = "clap", value(help = None))]
    Text,
    /// A cluster file.
    #[cfg_attr(feature = "clap", value(help = None))]
    Toml,
    /// The JSON that the manual describes.
    #[cfg_attr(feature = "clap", value(help = None))]
    Json,
    /// A picture.
    #[cfg_attr(feature = "clap", value(help = None))]
    Svg,
}

impl Cluster {
    /// This machine, as far as this process's CPU mask reaches.
    pub fn local() -> Result<Self> {
        let mut cluster = model::Cluster::new("local", Some(SchedulerName::Local))
            .with_nodes([this_machine(true)?]);
        cluster.is_discovered = true;
        Ok(Self(cluster))
    }

    /// Reads a cluster file as it stands, and asks no scheduler for its nodes.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = files::read_input(path).map_err(Error::bad_input)?;
        Self::parse(&path.to_string_lossy(), &bytes)
    }

    /// Reads the text of a cluster file. `name` stands for it in messages, and the topology files that the text names
    /// are looked for beside it.
    pub fn parse(name: &str, bytes: &[u8]) -> Result<Self> {
        let source = encoding::decode(name, bytes).map_err(Error::bad_input)?;
        let mut diagnostics = Diagnostics::default();
        let table = match source.text.trim_start().chars().next() {
            Some('{') => json::read(&source).map_err(Error::bad_input)?,
            Some('<') => {
                let error = Diagnostic::error(format!("{name} is XML, and a cluster file is TOML"));
                return Err(Error::bad_input(error.hint(format!(
                    "name an hwloc file in one: [[nodes]] names = \"n1\", topology = {name:?}"
                ))));
            }
            _ => toml::read(&source, &mut diagnostics),
        };
        let directory = Path::new(name).parent().unwrap_or(Path::new(""));
        from_table(&table, directory, diagnostics).map(Self)
    }

    /// Writes the cluster as `jobtile cluster` prints it.
    pub fn render(&self, format: ClusterFormat) -> String {
        match format {
            ClusterFormat::Text => render::cluster::text(&self.0),
            ClusterFormat::Toml => toml::write(&with_facts(self.0.clone()).to_table()),
            ClusterFormat::Json => format!("{:#}\n", render::cluster::json(&self.0)),
            ClusterFormat::Svg => render::picture::cluster(&self.0),
        }
    }
}
