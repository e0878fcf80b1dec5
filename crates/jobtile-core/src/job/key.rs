//! The keys of a job. Back ends match on [`Key`], so the compiler makes each of them answer for a new one.

macro_rules! keys {
    ($($variant:ident $name:literal),* $(,)?) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key { $($variant),* }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$variant),*];
            pub const NAMES: &[&str] = &[$($name),*];
        }
    };
}

keys! {
    Format "format", Name "name", Description "description", Annotations "annotations",
    Command "command", Arguments "arguments", Application "application", Script "script",
    Launcher "launcher", LauncherArgs "launcher_args", Component "component",
    Processes "processes", ThreadsPerProcess "threads_per_process", CoresPerProcess "cores_per_process",
    HwthreadsPerProcess "hwthreads_per_process", ProcessesPerNode "processes_per_node",
    ProcessesPerSocket "processes_per_socket", ProcessesPerNuma "processes_per_numa",
    ProcessesPerCore "processes_per_core", ProcessesPerHwthread "processes_per_hwthread",
    GpusPerProcess "gpus_per_process", MemoryPerProcess "memory_per_process",
    TotalNodes "total_nodes", TotalSockets "total_sockets", TotalCores "total_cores",
    TotalHwthreads "total_hwthreads", TileSize "tile_size", GpusPerNode "gpus_per_node",
    ProcessesPerGpu "processes_per_gpu", GpuType "gpu_type", MemoryPerCore "memory_per_core",
    MemoryPerNode "memory_per_node", MixedNodes "mixed_nodes", Distribution "distribution", Queue "queue",
    Features "features", Hosts "hosts", TotalMemory "total_memory", Architecture "architecture",
    OperatingSystem "operating_system", Kernel "kernel", CpuSpeed "cpu_speed",
    VirtualMemoryPerNode "virtual_memory_per_node", DiskPerNode "disk_per_node",
    NetworkBandwidth "network_bandwidth", Exclusive "exclusive",
    TotalVirtualMemory "total_virtual_memory", TotalDisk "total_disk", CpuTimePerNode "cpu_time_per_node",
    TotalCpuTime "total_cpu_time", Filesystems "filesystems", Limits "limits", User "user", Group "group",
    NotBefore "not_before",
    GpuVisibility "gpu_visibility", PinThreads "pin_threads", MemoryPolicy "memory_policy",
    Walltime "walltime", Account "account", Qos "qos", Directory "directory", Stdin "stdin", Stdout "stdout",
    Stderr "stderr", Record "record", Setup "setup", Environment "environment", After "after", AfterAny "after_any", Warn "warn",
    Requeue "requeue", StageIn "stage_in", StageOut "stage_out", Sweep "sweep", Native "native",
}

impl Key {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::NAMES
            .iter()
            .position(|known| *known == name)
            .map(|position| Self::ALL[position])
    }

    fn is_between(self, first: Self, last: Self) -> bool {
        (first as usize..=last as usize).contains(&(self as usize))
    }

    /// Whether it bears on where ranks land.
    pub fn is_geometry(self) -> bool {
        self.is_between(Self::Processes, Self::Exclusive)
    }

    /// Whether it says how many ranks there are, or what each of them gets.
    pub fn is_size(self) -> bool {
        self.is_between(Self::Component, Self::GpusPerProcess)
            || self.is_between(Self::TotalNodes, Self::ProcessesPerGpu)
    }

    pub fn is_flag(self) -> bool {
        matches!(self, Self::Exclusive | Self::PinThreads | Self::Requeue)
    }

    /// Whether a `[[component]]` may have it.
    pub fn is_per_component(self) -> bool {
        self.is_between(Self::Processes, Self::MemoryPerProcess)
            || matches!(self, Self::Name | Self::Command)
    }
}

/// A key of the job or of one of its components, as `--set` names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeyPath {
    pub component: Option<String>,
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
