//! The schedulers by name. Job files, cluster files and the store need no more of them than this.

macro_rules! schedulers {
    ($($variant:ident = $key:literal, $title:literal, $native_keys:expr;)*) => {
        /// The schedulers that jobtile can submit to. `Local` is this machine, with no scheduler.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        pub enum SchedulerName {
            $(#[doc = $title] #[serde(rename = $key)] $variant),*
        }

        impl SchedulerName {
            /// Every scheduler, with its name in job and cluster files.
            pub const ALL: [(&str, Self); [$($key),*].len()] = [$(($key, Self::$variant)),*];

            /// The scheduler's name in job and cluster files.
            pub fn key(self) -> &'static str {
                match self { $(Self::$variant => $key),* }
            }

            /// The scheduler's name in a sentence.
            pub fn title(self) -> &'static str {
                match self { $(Self::$variant => $title),* }
            }

            /// The keys that a job's `[native]` table for this scheduler has beside `options`.
            pub fn native_keys(self) -> &'static [NativeKey] {
                match self { $(Self::$variant => &$native_keys),* }
            }
        }
    };
}

schedulers! {
    Local = "local", "this machine", [];
    Slurm = "slurm", "Slurm", [];
    Sge = "sge", "Grid Engine", [NativeKey::SlotPerProcess];
    Pbs = "pbs", "PBS", [NativeKey::Chunk];
    Torque = "torque", "Torque", [];
    Lsf = "lsf", "LSF", [];
    Flux = "flux", "Flux", [];
    Htcondor = "htcondor", "HTCondor", [];
}

/// A key that only some schedulers have in a job's `[native]` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NativeKey {
    /// More resources for each chunk.
    Chunk,
    /// One slot for each rank, with nearly a whole host's worth of a consumable.
    SlotPerProcess,
}

impl NativeKey {
    /// The key as a job file spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Chunk => "chunk",
            Self::SlotPerProcess => "slot_per_process",
        }
    }

    /// A sentence for editors.
    pub fn help(self) -> &'static str {
        match self {
            Self::Chunk => "More resources for each chunk.",
            Self::SlotPerProcess => "Ask for one slot a rank, with most of a host's worth of this.",
        }
    }
}
