//! The commands that jobtile starts itself with. No user calls them, but stored batch scripts hold their names.

/// The first argument of a process that jobtile has started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum HiddenCommand {
    /// Runs a submitted job on its first host.
    #[strum(serialize = "__batch")]
    Batch,
    /// Stands in for the shell of a user's own script, and records how that ends.
    #[strum(serialize = "__shell")]
    Shell,
    /// Becomes the user's shell in an interactive allocation.
    #[strum(serialize = "__interactive")]
    Interactive,
    /// Starts the ranks, in the environment that `setup` has left.
    #[strum(serialize = "__launch")]
    Launch,
    /// Starts the plain copies of one host.
    #[strum(serialize = "__host")]
    Host,
    /// Runs members of a packed sweep on one host.
    #[strum(serialize = "__worker")]
    Worker,
    /// Is the shim of one rank.
    #[strum(serialize = "__relay")]
    Relay,
    /// Takes the place of ssh between the slots of a job that has no remote shell.
    #[strum(serialize = "__rsh")]
    Rsh,
    /// Answers one call that has come through ssh.
    #[strum(serialize = "__serve")]
    Serve,
    /// Is a rank of the job with which `doctor` tries a site.
    #[strum(serialize = "__probe")]
    Probe,
    /// Prints what the ranks of another job on its host are doing.
    #[strum(serialize = "__inspect")]
    Inspect,
    /// Prints the CPUs that it may use.
    #[strum(serialize = "__mask")]
    Mask,
    /// Prints the topology and the facts of its host.
    #[strum(serialize = "__describe")]
    Describe,
}

impl HiddenCommand {
    /// The word on the command line.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The command that this word stands for.
    pub fn named(word: &str) -> Option<Self> {
        word.parse().ok()
    }
}
