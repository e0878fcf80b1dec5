//! The keys of a job, and what is known of each apart from its value.

mod table;

pub use self::table::Key;

/// One row of the table of keys.
#[derive(Debug)]
pub struct Definition {
    /// The key as a job file spells it.
    pub name: &'static str,
    /// A value in TOML, for the manual and for tests.
    pub example: &'static str,
    help: &'static str,
    /// What kind of value it takes.
    pub value_type: ValueType,
    /// What it means for placement.
    pub role: Role,
    /// Where in a job file it may stand.
    pub scope: Scope,
    /// What carries it out.
    pub carrier: Carrier,
    /// What `jobtile script` does with it.
    pub in_script: InScript,
    /// What a `jobtile run` inside the job's `script` does with it.
    pub in_nested_run: InNestedRun,
}

/// The kind of value that a key takes, as far as an editor can check it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    /// Any text.
    Text,
    /// Text in a notation of its own, of which this is an example.
    Like(&'static str),
    /// One text, or a list of them.
    Words,
    /// One of these words.
    OneOf(&'static [&'static str]),
    /// True or false.
    Flag,
    /// A number, or an expression in quotes.
    Count,
    /// A count, or a table that makes it exact.
    CountOrExactly,
    /// Counts, or ranges of them with these keys.
    Ranges(&'static [&'static str]),
    /// A number of bytes with a unit.
    Size,
    /// A duration.
    Time,
    /// The version of the file's format.
    Version,
    /// The name of a launcher.
    Launcher,
    /// A list of components.
    Components,
    /// The release of a kernel, or its minimum.
    Release,
    /// A clock rate, or ranges of them.
    ClockRates,
    /// File systems by name.
    FileSystems,
    /// Resource limits by name.
    Limits,
    /// Variables by name.
    Variables,
    /// A signal and a time.
    Signal,
    /// A list of transfers to the job.
    Inputs,
    /// A list of transfers from the job.
    Outputs,
    /// The values of a sweep.
    Sweep,
    /// A table for each scheduler.
    Native,
}

/// What a key means for placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It says how many ranks there are, or what each of them gets.
    Size,
    /// It bears on where ranks land in some other way.
    Constraint,
    /// It holds the components, which have sizes of their own.
    Components,
    /// The solver does not see it.
    Other,
}

/// Where in a job file a key may stand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// At the top only.
    JobOnly,
    /// In a `[[component]]` too.
    PerComponent,
}

/// What carries a key out, and so who answers for it in `check`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    /// The key asks for nothing, or each of its entries is answered by itself.
    Nobody,
    /// The plan does.
    Placement,
    /// jobtile does when it starts the job, in the way that the text tells the user.
    Launch(&'static str),
    /// Only a scheduler can.
    Scheduler(SchedulerKey),
    /// The user's own directives are passed on.
    Native,
    /// The answer depends on what the site has.
    Site,
}

/// The things that only a scheduler can carry out. Every back end answers for each of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchedulerKey {
    /// Memory that is set aside.
    Memory,
    /// GPUs that are set aside.
    Gpus,
    /// The queue or partition.
    Queue,
    /// The features of the hosts.
    Features,
    /// Hosts with no other job on them.
    Exclusive,
    /// The time limit.
    Walltime,
    /// The account that is charged.
    Account,
    /// The quality of service.
    Qos,
    /// Whether the job may be started again.
    Requeue,
    /// An array of jobs.
    Sweep,
}

/// What a script that runs without jobtile does with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InScript {
    /// The script carries it out, or warns that it does not check it.
    Kept,
    /// No script is written for a job that has it.
    Refused,
    /// A script is written for only some of its values.
    ByValue,
}

/// What a `jobtile run` inside a job's `script` does with a key of that job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InNestedRun {
    /// It takes the key over.
    Inherited,
    /// It leaves the key to the job around it, which carries it out.
    Outer,
}

impl Key {
    /// The key as a job file spells it.
    pub fn name(self) -> &'static str {
        self.definition().name
    }

    /// The key that a job file spells in this way.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|key| key.name() == name)
    }

    /// One or two sentences for editors and for the manual.
    pub fn help(self) -> &'static str {
        self.definition().help.trim()
    }

    /// Whether it bears on where ranks land.
    pub fn is_geometry(self) -> bool {
        matches!(self.definition().role, Role::Size | Role::Constraint)
    }

    /// Whether it says how many ranks there are, or what each of them gets.
    pub fn is_size(self) -> bool {
        matches!(self.definition().role, Role::Size | Role::Components)
    }

    /// Whether its value is true or false.
    pub fn is_flag(self) -> bool {
        self.definition().value_type == ValueType::Flag
    }

    /// Whether a `[[component]]` may have it.
    pub fn is_per_component(self) -> bool {
        self.definition().scope == Scope::PerComponent
    }
}

/// A key of the job or of one of its components, as `--set` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPath {
    /// The name of the component, if the key is one's.
    pub component: Option<String>,
    /// The key itself.
    pub key: Key,
}

impl From<Key> for KeyPath {
    fn from(key: Key) -> Self {
        Self {
            component: None,
            key,
        }
    }
}

impl std::fmt::Display for KeyPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if let Some(component) = &self.component {
            write!(f, "component.{component}.")?;
        }
        f.write_str(self.key.name())
    }
}
