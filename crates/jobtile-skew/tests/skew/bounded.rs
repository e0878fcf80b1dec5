//! Made-up runs as the recorder leaves them when they outgrow their files: totals, and the latest calls.

use std::collections::BTreeMap;

use crate::made_up::{COLLECTIVE, COMPLETED, Log, RECEIVE, Record, SEND};

const HEADER_BYTES: usize = 5 << 16;
const SITES: usize = 16_384;
const SPANS: usize = 118_784;
const CHANNELS: usize = 143_360;
const RECEIVED: u8 = 2;

fn put(file: &mut [u8], at: usize, words: &[i64]) {
    for (position, word) in words.iter().enumerate() {
        file[at + 8 * position..][..8].copy_from_slice(&word.to_le_bytes());
    }
}

/// Two fields of four bytes as one word.
fn pair(first: i64, second: i64) -> i64 {
    second << 32 | first & 0xffff_ffff
}

/// The records as format 2 has them, where a completion says that it is of a receive.
fn with_receipts(records: &[Record]) -> Vec<Record> {
    let mut events = BTreeMap::new();
    let mut records = records.to_vec();
    for record in &mut records {
        if record.event != COMPLETED {
            events.insert(record.request, record.event);
        } else if events[&record.request] == RECEIVE {
            record.detail = RECEIVED;
        }
    }
    records
}

/// A rank's file in format 2 with its last `kept` records, which must fit a chunk. All its calls are of site 0.
pub fn file(log: &Log, rank: usize, ranks: usize, kept: usize) -> Vec<u8> {
    let mut file = Log {
        records: Vec::new(),
        ..log.clone()
    }
    .file(rank, ranks, 0);
    file.resize(HEADER_BYTES, 0);
    file[16] = 2;
    let records = with_receipts(&log.records);
    let calls: Vec<&Record> = records.iter().filter(|record| !record.is_joined).collect();
    let calls_per_span = calls.len().div_ceil(1023).next_power_of_two();
    let mut inside = 0;
    for (done, call) in (1..).zip(&calls) {
        inside += call.end - call.start;
        if done % calls_per_span == 0 {
            put(
                &mut file,
                SPANS + 24 * (done / calls_per_span - 1),
                &[done as i64, call.end, inside],
            );
        }
    }

    let (dropped, kept) = records.split_at(records.len() - kept);
    let mut channels: BTreeMap<(u8, i32), i64> = BTreeMap::new();
    for record in dropped {
        match record.event {
            COLLECTIVE => *channels.entry((COLLECTIVE, -2)).or_default() += 1,
            SEND => *channels.entry((SEND, record.peer)).or_default() += 1,
            COMPLETED if record.detail == RECEIVED => {
                *channels.entry((RECEIVE, record.peer)).or_default() += 1
            }
            _ => {}
        }
    }
    for (row, ((event, peer), count)) in channels.iter().enumerate() {
        put(
            &mut file,
            CHANNELS + 24 * row,
            &[(*event).into(), pair((*peer).into(), 0), *count],
        );
    }
    let (end, count) = (calls[calls.len() - 1].end, calls.len() as i64);
    put(
        &mut file,
        336,
        &[
            end,
            0,
            pair(3, -1),
            count,
            inside,
            end,
            2,
            2,
            dropped[dropped.len() - 1].end,
        ],
    );
    put(
        &mut file,
        408,
        &[
            pair(1, 0),
            pair(count / calls_per_span as i64, 1),
            channels.len() as i64,
        ],
    );
    put(&mut file, SITES + 48, &[count, 0, inside]);
    file.extend(kept.iter().flat_map(Record::encoded));
    file
}
