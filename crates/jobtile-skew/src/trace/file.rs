//! Decodes one rank's file. `docs/recording-format.md` has the formats, which only this module and the recorder know.

use jobtile_core::diagnostic::Diagnostic;

use super::totals::{History, Site, Span, Total};
use crate::pattern::MAX_RANKS;

const MAGIC: &[u8; 16] = b"jobtile trace\n\0\0";
const NEWEST_FORMAT: u32 = 2;
/// The size of a record.
pub const RECORD_BYTES: usize = 48;
/// A time that is more nanoseconds than this from the one before it is taken for damage.
pub const LONGEST_GAP: i64 = 400 * 86_400 * 1_000_000_000;
/// This many bytes at the start of a rank's file say where the rank is now.
pub const STATUS_BYTES: usize = 512;
/// This many bytes at the start of a rank's file hold its totals.
pub const HEADER_BYTES: usize = 5 * 65_536;
/// Dropped messages are counted by the remainder of their tag over this.
pub const TAG_CLASSES: i32 = 32;

const CURRENT: usize = 240;
const FORMAT_1_HEADER_BYTES: usize = CURRENT + RECORD_BYTES;
const CHUNK_BYTES: usize = 4096 * RECORD_BYTES;
const CHUNKS_BEGUN: usize = 384;
const TWICE_CHUNKS_DROPPED: usize = 392;
const RING_CHUNKS: usize = 408;
/// With this many channels, the recorder counts no further ones for messages.
const MAX_MESSAGE_CHANNELS: usize = 3584;

/// One of the tables in the header of format 2.
struct Table {
    at: usize,
    row_bytes: usize,
    rows: usize,
    /// Where the number of rows in use is, unless all are.
    used_at: Option<usize>,
}

const fn table(at: usize, row_bytes: usize, rows: usize, used_at: Option<usize>) -> Table {
    Table {
        at,
        row_bytes,
        rows,
        used_at,
    }
}

const SIZES: Table = table(512, 16, 48, None);
const MODULES: Table = table(2048, 512, 28, Some(428));
const SITES: Table = table(16_384, 80, 1280, Some(420));
const SPANS: Table = table(118_784, 24, 1024, Some(416));
const CHANNELS: Table = table(143_360, 24, 4096, None);
const CHANNELS_USED: usize = 424;
const KEPT: Table = table(241_664, RECORD_BYTES, 1792, Some(412));

#[inline]
fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    let found = bytes.get(at..).and_then(<[u8]>::first_chunk);
    found.copied().unwrap_or([0; N])
}

#[inline]
fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(field(bytes, at))
}

#[inline]
fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(field(bytes, at))
}

/// A time or a count, held within a range in which sums of damaged ones cannot overflow.
fn amount_at(bytes: &[u8], at: usize) -> i64 {
    (u64_at(bytes, at) as i64).clamp(0, LONGEST_GAP)
}

/// Splits a word into its lower 48 bits and its upper 16.
fn split(word: u64) -> (u64, u16) {
    (word << 16 >> 16, (word >> 48) as u16)
}

/// The text of a field that is padded with zeros.
fn text(field: &[u8]) -> String {
    let unpadded = field.split(|byte| *byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(unpadded).into()
}

impl Table {
    fn rows<'a>(&self, file: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let used = self
            .used_at
            .map_or(self.rows, |at| u32_at(file, at) as usize);
        let rows = file.get(self.at..).unwrap_or_default();
        rows.chunks_exact(self.row_bytes).take(used.min(self.rows))
    }
}

/// How a rank's process came to its end, as far as the recorder saw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It exited without `MPI_Finalize`.
    Exited,
    /// It called `MPI_Abort`.
    Aborted,
    /// It returned from `MPI_Finalize`.
    Finalized,
    /// The recorder could not go on, and the program did.
    GaveUp,
    /// It got this fatal signal.
    Signalled(u8),
}

/// Where a rank is now, by its host's steady clock. Format 1 does not say.
#[derive(Clone, Copy)]
pub struct Status {
    /// The last sign of life, unless the recorder could not start the thread that gives them.
    pub alive: Option<i64>,
    pub ending: Option<(Ending, i64)>,
    pub socket: Option<u32>,
    pub calls: u64,
    pub inside: i64,
    pub last_end: i64,
    /// The start and the end so far of a loop of polls, if no call has completed since.
    pub polls: Option<(i64, i64)>,
    /// The time from which all records are kept, if any were dropped.
    pub kept_from: Option<i64>,
    /// The share of its time for which it was ready to run, and had no CPU.
    pub queued: f64,
}

impl Status {
    fn read(bytes: &[u8], begin: i64) -> Self {
        let time = |at| {
            Some(u64_at(bytes, at) as i64)
                .filter(|time| (begin..begin + LONGEST_GAP).contains(time) && *time > 0)
        };
        let ending = match u32_at(bytes, 352) {
            1 => Some(Ending::Exited),
            2 => Some(Ending::Aborted),
            3 => Some(Ending::Finalized),
            4 => Some(Ending::GaveUp),
            code @ 129..256 => Some(Ending::Signalled(code as u8 - 128)),
            _ => None,
        };
        let last_end = time(376).unwrap_or(begin);
        Self {
            alive: time(336),
            // Some runtimes handle faults themselves, so a signal after which calls were made was not the end.
            ending: ending
                .map(|ending| (ending, time(344).unwrap_or(last_end)))
                .filter(|(ending, time)| {
                    !matches!(ending, Ending::Signalled(_)) || *time >= last_end
                }),
            socket: u32::try_from(u32_at(bytes, 356) as i32).ok(),
            calls: amount_at(bytes, 360) as u64,
            inside: amount_at(bytes, 368).min(last_end - begin),
            last_end,
            polls: time(432).zip(time(440)),
            kept_from: time(400),
            queued: (amount_at(bytes, 504) as f64 / (last_end - begin).max(1) as f64).min(1.0),
        }
    }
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
    /// The call that the rank is in.
    pub current: Option<Record>,
    /// The send of that call, if it both sends and receives.
    pub current_send: Option<Record>,
    pub status: Option<Status>,
    /// What the program uses that is not recorded, or nothing.
    pub unseen: String,
}

impl Header {
    /// Reads the header, or returns `None` if it is damaged. A newer format is an error.
    pub fn read(name: &str, bytes: &[u8]) -> Result<Option<Self>, Diagnostic> {
        if bytes.len() < FORMAT_1_HEADER_BYTES || !bytes.starts_with(MAGIC) {
            return Ok(None);
        }
        let format = u32_at(bytes, 16);
        if (NEWEST_FORMAT + 1..1000).contains(&format) {
            let message =
                format!("{name} has format {format}, and this jobtile reads up to {NEWEST_FORMAT}");
            return Err(Diagnostic::error(message).hint("upgrade jobtile"));
        }
        let mut header = Self {
            rank: u32_at(bytes, 20),
            size: u32_at(bytes, 24),
            threads: u32_at(bytes, 28),
            offset: u64_at(bytes, 32) as i64,
            begin: u64_at(bytes, 40) as i64,
            host: text(&bytes[48..112]),
            component: text(&bytes[112..CURRENT]),
            current: Record::read(&bytes[CURRENT..], format == 2),
            current_send: None,
            status: None,
            unseen: String::new(),
        };
        let has_sound_rank = header.rank < header.size && header.size <= MAX_RANKS;
        let has_sound_times =
            header.offset.unsigned_abs() < 1 << 61 && (0..1 << 60).contains(&header.begin);
        let is_whole = format == 1 || (format == 2 && bytes.len() >= STATUS_BYTES);
        if !(is_whole && has_sound_rank && has_sound_times) {
            return Ok(None);
        }
        if format == 2 {
            header.current_send = Record::read(&bytes[FORMAT_1_HEADER_BYTES..], true);
            header.status = Some(Status::read(bytes, header.begin));
            header.unseen = text(&bytes[448..504]);
        }
        Ok(Some(header))
    }

    /// The parts of the file that hold records, from the oldest to the newest, each with its offset.
    pub fn record_ranges<'a>(&self, file: &'a [u8]) -> Vec<(usize, &'a [u8])> {
        if self.status.is_none() {
            return vec![(FORMAT_1_HEADER_BYTES, &file[FORMAT_1_HEADER_BYTES..])];
        }
        let ring = u64::from(u32_at(file, RING_CHUNKS)).max(1);
        let first = u64_at(file, TWICE_CHUNKS_DROPPED).div_ceil(2);
        let chunks = u64_at(file, CHUNKS_BEGUN).saturating_sub(first).min(ring);
        let mut ranges = Vec::new();
        for number in first..first + chunks {
            let at = HEADER_BYTES + (number % ring) as usize * CHUNK_BYTES;
            let rest = file.get(at..).unwrap_or_default();
            ranges.push((at, &rest[..rest.len().min(CHUNK_BYTES)]));
            if rest.len() < CHUNK_BYTES {
                break;
            }
        }
        ranges
    }
}

/// Whether a header was read while the recorder did not drop records, given the file's start as it was just after.
pub fn is_settled(header: &[u8], later: &[u8]) -> bool {
    let dropped = u64_at(header, TWICE_CHUNKS_DROPPED);
    u32_at(header, 16) != 2
        || dropped.is_multiple_of(2) && dropped == u64_at(later, TWICE_CHUNKS_DROPPED)
}

/// Makes a file that was read while its rank ran consistent, given a settled header that was read after it. The records
/// that were dropped in between are disregarded.
pub fn reconcile(file: &mut [u8], later: &[u8]) {
    if u32_at(file, 16) != 2 || file.len() < HEADER_BYTES || later.len() < HEADER_BYTES {
        return;
    }
    for range in [
        TWICE_CHUNKS_DROPPED..416,
        CHANNELS_USED..428,
        CHANNELS.at..HEADER_BYTES,
    ] {
        file[range.clone()].copy_from_slice(&later[range]);
    }
}

/// The call sites of a file of format 2, by their numbers there.
pub fn sites(file: &[u8]) -> Vec<Site> {
    let modules: Vec<&[u8]> = MODULES.rows(file).collect();
    let mut sites = Vec::new();
    for row in SITES.rows(file) {
        let (address, module) = split(u64_at(row, 40));
        let mut site = Site::of_function(&text(&row[..40]));
        if let Some(module) = modules.get(usize::from(module)).filter(|_| address > 0) {
            site.module = text(&module[..496]);
            site.module_bytes = u64_at(module, 496);
            site.module_modified = u64_at(module, 504) as i64;
            site.address = address;
        }
        sites.push(site);
    }
    sites
}

/// The totals of the whole run in a file of format 2. `numbers` has the trace's number for each of the file's sites.
pub fn history(file: &[u8], begin: i64, status: &Status, numbers: &[u32]) -> History {
    let mut history = History::default();
    for (row, number) in SITES.rows(file).zip(numbers) {
        let total = Total {
            calls: amount_at(row, 48) as u64,
            bytes: u64_at(row, 56) as f64,
            inside: amount_at(row, 64) as f64,
            longest: amount_at(row, 72),
        };
        history.totals.sites.push((*number, total));
    }
    for row in SIZES.rows(file) {
        history.totals.sizes.push(Total {
            calls: amount_at(row, 0) as u64,
            inside: amount_at(row, 8) as f64,
            ..Total::default()
        });
    }
    history.spans.push(Span {
        calls: 0,
        end: begin,
        inside: 0,
    });
    let spans = SPANS.rows(file).map(|row| Span {
        calls: amount_at(row, 0) as u64,
        end: u64_at(row, 8) as i64,
        inside: amount_at(row, 16),
    });
    let latest = Span {
        calls: status.calls,
        end: status.last_end,
        inside: status.inside,
    };
    for span in spans.chain([latest]) {
        let before = history.spans[history.spans.len() - 1];
        let is_later =
            span.calls > before.calls && span.end >= before.end && span.inside >= before.inside;
        if is_later && span.end <= latest.end {
            history.spans.push(span);
        }
    }
    history
}

/// How many operations of one kind the recorder has dropped.
pub struct Dropped {
    pub event: Event,
    pub communicator: u32,
    pub peer: i32,
    pub tag_class: i32,
    pub count: u64,
}

/// The counts of dropped operations in a file of format 2.
pub fn dropped(file: &[u8]) -> impl Iterator<Item = Dropped> {
    CHANNELS.rows(file).filter_map(|row| {
        Some(Dropped {
            event: Event::numbered(row[0])?,
            communicator: u32_at(row, 4),
            peer: u32_at(row, 8) as i32,
            tag_class: u32_at(row, 12) as i32,
            count: amount_at(row, 16) as u64,
        })
    })
}

/// Whether the recorder had room to count all the messages that it dropped.
pub fn has_counted_all(file: &[u8]) -> bool {
    (u32_at(file, CHANNELS_USED) as usize) < MAX_MESSAGE_CHANNELS
}

/// The dropped records that describe communicators, in a file of format 2.
pub fn kept_records(file: &[u8]) -> impl Iterator<Item = Record> {
    KEPT.rows(file).filter_map(|row| Record::read(row, true))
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
    Other,
}

impl Event {
    #[inline]
    fn numbered(number: u8) -> Option<Self> {
        Some(match number {
            1 => Self::Send,
            2 => Self::Receive,
            3 => Self::Collective,
            4 => Self::Completed,
            5 => Self::Polled,
            6 => Self::Probed,
            7 => Self::Started,
            8 => Self::Freed,
            9 => Self::Communicator,
            10 => Self::Members,
            11 => Self::Finished,
            12 => Self::Other,
            _ => return None,
        })
    }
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
    /// The number of its call site in the file, from format 2 on.
    pub site: Option<u16>,
}

/// The collectives of format 1, by half of their tags.
const COLLECTIVES: [&str; 22] = [
    "Barrier",
    "Bcast",
    "Scatter",
    "Scatterv",
    "Gather",
    "Gatherv",
    "Reduce",
    "Allreduce",
    "Scan",
    "Exscan",
    "Reduce_scatter_block",
    "Reduce_scatter",
    "Allgather",
    "Alltoall",
    "Allgatherv",
    "Alltoallv",
    "Alltoallw",
    "Neighbor_allgather",
    "Neighbor_alltoall",
    "Neighbor_allgatherv",
    "Neighbor_alltoallv",
    "Neighbor_alltoallw",
];

impl Record {
    /// Reads the record at the start of some bytes, or returns `None` if there is none or it is damaged.
    #[inline]
    pub fn read(bytes: &[u8], has_site: bool) -> Option<Self> {
        let bytes: &[u8; RECORD_BYTES] = bytes.first_chunk()?;
        let mode = match bytes[1] {
            0 => Mode::Blocking,
            1 => Mode::Nonblocking,
            2 => Mode::Persistent,
            _ => return None,
        };
        let (size, site) = split(u64_at(bytes, 40));
        Some(Self {
            event: Event::numbered(bytes[0])?,
            mode,
            detail: bytes[2],
            is_joined: bytes[3] == 1,
            communicator: u32_at(bytes, 4),
            peer: u32_at(bytes, 8) as i32,
            tag: u32_at(bytes, 12) as i32,
            start: u64_at(bytes, 16) as i64,
            end: u64_at(bytes, 24) as i64,
            request: u64_at(bytes, 32),
            bytes: size,
            site: has_site.then_some(site),
        })
    }

    /// A small number that tells apart the functions that [`Self::function`] names.
    #[inline]
    pub fn function_key(&self) -> usize {
        let variant = match self.event {
            Event::Collective if self.tag == 0 && self.detail != 0 => COLLECTIVES.len(),
            Event::Collective => {
                (self.tag.unsigned_abs().div_ceil(2) as usize).min(COLLECTIVES.len() + 1)
            }
            Event::Send => usize::from(self.detail == 1),
            _ => usize::from(self.is_joined),
        };
        variant << 5 | (self.event as usize) << 1 | usize::from(self.mode != Mode::Blocking)
    }

    /// The name of the function, as far as a record without a site shows it.
    pub fn function(&self) -> String {
        let variant = self.function_key() >> 5;
        let name = match self.event {
            Event::Send if variant == 1 => "Ssend",
            Event::Send => "Send",
            Event::Receive if variant == 1 => "Sendrecv",
            Event::Completed if variant == 1 => "Waitall",
            Event::Started if variant == 1 => "Startall",
            Event::Receive => "Recv",
            Event::Collective if variant < COLLECTIVES.len() => COLLECTIVES[variant],
            Event::Collective if variant == COLLECTIVES.len() => {
                return "a call that makes a communicator".into();
            }
            Event::Collective => return "a collective".into(),
            Event::Completed => "Wait",
            Event::Polled => "Test",
            Event::Probed => "Probe",
            Event::Started => "Start",
            Event::Finished => "Finalize",
            _ => return String::new(),
        };
        match self.mode {
            Mode::Blocking => format!("MPI_{name}"),
            _ => format!("MPI_I{}", name.to_lowercase()),
        }
    }
}
