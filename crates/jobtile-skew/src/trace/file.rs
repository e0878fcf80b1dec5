//! Decodes one rank's file. `docs/recordings.md` has the format, which only this module and the recorder know.

use jobtile_core::diagnostic::Diagnostic;

use crate::pattern::MAX_RANKS;

const MAGIC: &[u8; 16] = b"jobtile trace\n\0\0";
const VERSION: u32 = 1;
/// The size of a record.
pub const RECORD_BYTES: usize = 48;
/// The offset of the record of the call that the rank is in. It stands just before the first record.
pub const CURRENT: usize = 240;
/// A time that is more nanoseconds than this from the one before it is taken for damage.
pub const LONGEST_GAP: i64 = 400 * 86_400 * 1_000_000_000;

fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|position| bytes[at + position])
}

/// The text of a field that is padded with zeros.
fn text(field: &[u8]) -> String {
    let unpadded = field.split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(unpadded).into()
}

/// The start of a rank's file.
pub struct Header {
    pub rank: u32,
    /// The number of ranks in the world.
    pub size: u32,
    pub threads: u32,
    /// What turns the host's steady clock into the time of day.
    pub offset: i64,
    pub begin: i64,
    pub host: String,
    pub component: String,
}

impl Header {
    /// Reads the header, or returns `None` if it is damaged. A newer format is an error.
    pub fn read(name: &str, bytes: &[u8]) -> Result<Option<Self>, Diagnostic> {
        if bytes.len() < CURRENT + RECORD_BYTES || !bytes.starts_with(MAGIC) {
            return Ok(None);
        }
        let version = u32::from_le_bytes(field(bytes, 16));
        if (VERSION + 1..1000).contains(&version) {
            let message = format!("{name} has format {version}, and this jobtile reads {VERSION}");
            return Err(Diagnostic::error(message).hint("upgrade jobtile"));
        }
        let header = Self {
            rank: u32::from_le_bytes(field(bytes, 20)),
            size: u32::from_le_bytes(field(bytes, 24)),
            threads: u32::from_le_bytes(field(bytes, 28)),
            offset: i64::from_le_bytes(field(bytes, 32)),
            begin: i64::from_le_bytes(field(bytes, 40)),
            host: text(&bytes[48..112]),
            component: text(&bytes[112..CURRENT]),
        };
        let has_sound_rank = header.rank < header.size && header.size <= MAX_RANKS;
        let has_sound_times =
            header.offset.unsigned_abs() < 1 << 62 && (0..1 << 60).contains(&header.begin);
        let is_sound = version == VERSION && has_sound_rank && has_sound_times;
        Ok(is_sound.then_some(header))
    }
}

/// What a record describes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Send,
    Receive,
    Collective,
    Completed,
    Polled,
    Probed,
    Started,
    Freed,
    Communicator,
    Members,
    Finished,
}

/// The form of the MPI call that posted an operation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Blocking,
    Nonblocking,
    Persistent,
}

/// One entry of a rank's file. The meaning of its fields depends on the event.
#[derive(Clone, Copy)]
pub struct Record {
    pub event: Event,
    pub mode: Mode,
    pub detail: u8,
    /// Whether this record is of the same call as the one before.
    pub is_joined: bool,
    pub communicator: u32,
    pub peer: i32,
    pub tag: i32,
    pub start: i64,
    pub end: i64,
    pub request: u64,
    pub bytes: u64,
}

impl Record {
    /// Reads the record at an offset, or returns `None` if there is none or it is damaged.
    pub fn at(file: &[u8], position: usize) -> Option<Self> {
        let bytes = file.get(position..position + RECORD_BYTES)?;
        let event = match bytes[0] {
            1 => Event::Send,
            2 => Event::Receive,
            3 => Event::Collective,
            4 => Event::Completed,
            5 => Event::Polled,
            6 => Event::Probed,
            7 => Event::Started,
            8 => Event::Freed,
            9 => Event::Communicator,
            10 => Event::Members,
            11 => Event::Finished,
            _ => return None,
        };
        let mode = match bytes[1] {
            0 => Mode::Blocking,
            1 => Mode::Nonblocking,
            2 => Mode::Persistent,
            _ => return None,
        };
        Some(Self {
            event,
            mode,
            detail: bytes[2],
            is_joined: bytes[3] == 1,
            communicator: u32::from_le_bytes(field(bytes, 4)),
            peer: i32::from_le_bytes(field(bytes, 8)),
            tag: i32::from_le_bytes(field(bytes, 12)),
            start: i64::from_le_bytes(field(bytes, 16)),
            end: i64::from_le_bytes(field(bytes, 24)),
            request: u64::from_le_bytes(field(bytes, 32)),
            bytes: u64::from_le_bytes(field(bytes, 40)),
        })
    }
}
