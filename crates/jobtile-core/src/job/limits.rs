//! Caps on what each rank may use.

use serde::{Deserialize, Serialize};

use crate::diagnostic::ValueError;
use crate::fields::{self, Fields, parsed};
use crate::units::{Bytes, Seconds};
use crate::value::Value;

/// A resource of a process that the job may cap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    /// The size of a file that a process writes (`RLIMIT_FSIZE`).
    FileSize,
    /// The size of a core dump (`RLIMIT_CORE`).
    CoreDump,
    /// The size of the data segment (`RLIMIT_DATA`).
    DataSegment,
    /// The memory that is locked into RAM (`RLIMIT_MEMLOCK`).
    LockedMemory,
    /// The resident memory.
    Memory,
    /// The number of open files (`RLIMIT_NOFILE`).
    OpenDescriptors,
    /// The size of a pipe's buffer.
    PipeSize,
    /// The size of the stack (`RLIMIT_STACK`).
    StackSize,
    /// The CPU time (`RLIMIT_CPU`).
    CpuTime,
    /// The number of the user's processes (`RLIMIT_NPROC`).
    Processes,
    /// The size of the address space (`RLIMIT_AS`).
    VirtualMemory,
    /// The number of threads.
    Threads,
}

impl Limit {
    /// Every limit with its key and its JSDL element, in the order of JSDL's schema.
    pub const ALL: [(Self, &str, &str); 12] = [
        (Self::FileSize, "file_size", "FileSizeLimit"),
        (Self::CoreDump, "core_dump", "CoreDumpLimit"),
        (Self::DataSegment, "data_segment", "DataSegmentLimit"),
        (Self::LockedMemory, "locked_memory", "LockedMemoryLimit"),
        (Self::Memory, "memory", "MemoryLimit"),
        (
            Self::OpenDescriptors,
            "open_descriptors",
            "OpenDescriptorsLimit",
        ),
        (Self::PipeSize, "pipe_size", "PipeSizeLimit"),
        (Self::StackSize, "stack_size", "StackSizeLimit"),
        (Self::CpuTime, "cpu_time", "CPUTimeLimit"),
        (Self::Processes, "processes", "ProcessCountLimit"),
        (Self::VirtualMemory, "virtual_memory", "VirtualMemoryLimit"),
        (Self::Threads, "threads", "ThreadCountLimit"),
    ];
    /// The amount that stands for no limit.
    pub const UNLIMITED: u64 = u64::MAX;

    /// The limit's key under `[limits]`.
    pub fn key(self) -> &'static str {
        let (_, key, _) = Self::ALL
            .into_iter()
            .find(|(limit, ..)| *limit == self)
            .expect("`ALL` lists every limit");
        key
    }

    fn is_count(self) -> bool {
        matches!(
            self,
            Self::OpenDescriptors | Self::Processes | Self::Threads
        )
    }

    /// Writes an amount of bytes, seconds or a count as the job file would have it.
    pub fn written(self, amount: u64) -> Value {
        if amount == Self::UNLIMITED {
            Value::Text("unlimited".into())
        } else if self.is_count() || amount == 0 {
            Value::Integer(amount as i64)
        } else if self == Self::CpuTime {
            Value::Text(Seconds(amount).to_string())
        } else {
            Value::Text(Bytes(amount).to_string())
        }
    }

    /// Reads the limit's value as bytes, seconds or a count. Zero needs no unit.
    pub fn amount(self, value: &Value) -> Result<u64, ValueError> {
        if let Value::Integer(0) = value {
            return Ok(0);
        }
        if let Value::Text(text) = value
            && text.trim().eq_ignore_ascii_case("unlimited")
        {
            return Ok(Self::UNLIMITED);
        }
        if self.is_count() {
            fields::number(0, u32::MAX)(value).map(u64::from)
        } else if self == Self::CpuTime {
            parsed(value).map(|Seconds(seconds)| seconds)
        } else {
            parsed(value).map(|Bytes(bytes)| bytes)
        }
    }

    pub(super) fn read_all(fields: &mut Fields<'_>) -> Vec<(Self, u64)> {
        fields.allow_only(&Self::ALL.map(|(_, key, _)| key), "[limits]");
        let mut limits = Vec::new();
        for (limit, key, _) in Self::ALL {
            if let Some(amount) = fields.get(key, |value| limit.amount(value)) {
                limits.push((limit, amount));
            }
        }
        limits
    }
}
