//! The bytes of one rank's file. `docs/recordings.md` has the format, which only this and the recorder know.

use jobtile_core::diagnostic::Diagnostic;

const MAGIC: &[u8; 16] = b"jobtile trace\n\0\0";
const VERSION: u32 = 1;
pub const RECORD_BYTES: usize = 48;
/// The call that the rank is in stands here, just before the first record.
pub const CURRENT: usize = 240;
/// A time that is further than this from the one before it is damage.
pub const LONGEST_GAP: i64 = 400 * 86_400 * 1_000_000_000;

fn number<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|position| bytes[at + position])
}

pub struct Header {
    pub rank: u32,
    pub size: u32,
    pub threads: u32,
    pub offset: i64,
    pub begin: i64,
    pub host: String,
    pub component: String,
}

impl Header {
    /// Nothing if it is damaged.
    pub fn read(name: &str, bytes: &[u8]) -> Result<Option<Self>, Diagnostic> {
        if bytes.len() < CURRENT + RECORD_BYTES || !bytes.starts_with(MAGIC) {
            return Ok(None);
        }
        let [version, rank, size, threads] =
            [16, 20, 24, 28].map(|at| u32::from_le_bytes(number(bytes, at)));
        if (VERSION + 1..1000).contains(&version) {
            return Err(Diagnostic::error(format!(
                "{name} has format {version}, and this jobtile reads {VERSION}"
            ))
            .hint("upgrade jobtile"));
        }
        let [offset, begin] = [32, 40].map(|at| i64::from_le_bytes(number(bytes, at)));
        let text = |field: &[u8]| {
            String::from_utf8_lossy(field.split(|byte| *byte == 0).next().unwrap_or_default())
                .into()
        };
        let are_times = offset.unsigned_abs() < 1 << 62 && (0..1 << 60).contains(&begin);
        let is_sound =
            version == VERSION && rank < size && size <= crate::pattern::MAX_RANKS && are_times;
        Ok(is_sound.then(|| Self {
            rank,
            size,
            threads,
            offset,
            begin,
            host: text(&bytes[48..112]),
            component: text(&bytes[112..CURRENT]),
        }))
    }
}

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

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Blocking,
    Nonblocking,
    Persistent,
}

#[derive(Clone, Copy)]
pub struct Record {
    pub event: Event,
    pub mode: Mode,
    pub detail: u8,
    /// It is of the same call as the one before.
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
    /// Nothing if there is none, or it is damaged.
    pub fn at(file: &[u8], position: usize) -> Option<Self> {
        use Event::*;
        let bytes = file.get(position..position + RECORD_BYTES)?;
        let events = [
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
        ];
        let [peer, tag] = [8, 12].map(|at| i32::from_le_bytes(number(bytes, at)));
        let [start, end] = [16, 24].map(|at| i64::from_le_bytes(number(bytes, at)));
        let [request, amount] = [32, 40].map(|at| u64::from_le_bytes(number(bytes, at)));
        Some(Self {
            event: *events.get(usize::from(bytes[0].checked_sub(1)?))?,
            mode: *[Mode::Blocking, Mode::Nonblocking, Mode::Persistent]
                .get(usize::from(bytes[1]))?,
            detail: bytes[2],
            is_joined: bytes[3] == 1,
            communicator: u32::from_le_bytes(number(bytes, 4)),
            peer,
            tag,
            start,
            end,
            request,
            bytes: amount,
        })
    }
}
