//! Caps on what each rank may use.

use serde::{Deserialize, Serialize};

use crate::diagnostic::Mistake;
use crate::fields::{self, Fields, parsed};
use crate::units::{Bytes, Seconds};
use crate::value::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    FileSize,
    CoreDump,
    DataSegment,
    LockedMemory,
    Memory,
    OpenDescriptors,
    PipeSize,
    StackSize,
    CpuTime,
    Processes,
    VirtualMemory,
    Threads,
}

impl Limit {
    /// With its key and its JSDL element, in the order of JSDL's schema.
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
    pub const UNLIMITED: u64 = u64::MAX;

    pub fn key(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    fn is_count(self) -> bool {
        matches!(
            self,
            Self::OpenDescriptors | Self::Processes | Self::Threads
        )
    }

    /// Bytes, seconds or a count, as the job file has them.
    pub fn written(self, amount: u64) -> Value {
        match self {
            _ if amount == Self::UNLIMITED => Value::Text("unlimited".into()),
            _ if self.is_count() || amount == 0 => Value::Integer(amount as i64),
            Self::CpuTime => Value::Text(Seconds(amount).to_string()),
            _ => Value::Text(Bytes(amount).to_string()),
        }
    }

    pub fn amount(self, value: &Value) -> Result<u64, Mistake> {
        match value {
            Value::Integer(0) => Ok(0),
            Value::Text(text) if text.trim().eq_ignore_ascii_case("unlimited") => {
                Ok(Self::UNLIMITED)
            }
            _ if self.is_count() => fields::number(0, u32::MAX)(value).map(u64::from),
            _ if self == Self::CpuTime => parsed(value).map(|Seconds(seconds)| seconds),
            _ => parsed(value).map(|Bytes(bytes)| bytes),
        }
    }

    pub(super) fn read_all(fields: &mut Fields<'_>) -> Vec<(Self, u64)> {
        fields.allow_only(&Self::ALL.map(|(_, key, _)| key), "[limits]");
        let each = Self::ALL.into_iter();
        each.filter_map(|(limit, key, _)| {
            Some((limit, fields.get(key, |value| limit.amount(value))?))
        })
        .collect()
    }
}
