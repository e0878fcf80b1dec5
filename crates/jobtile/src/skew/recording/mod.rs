//! Reads the directory of a recording as a trace.

pub mod command;
pub mod memory;
pub mod places;

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use jobtile_core::diagnostic::Diagnostic;
use jobtile_runtime::error::{Error, ErrorKind, Result, cause};
use jobtile_runtime::message::{Tell, emit};
use jobtile_runtime::os::files;
use jobtile_runtime::recorder::recording::{END_FILE, End, rank_files};
use jobtile_skew::trace::{self, HEADER_BYTES, Loader, STATUS_BYTES, Trace, Window};

use self::memory::Room;

/// Reading a file takes at most this many times its size in memory, until it is packed.
const READING_FACTOR: u64 = 5;
/// How often the header of a running rank is read again, to find it between two changes.
const MAX_TRIES: usize = 100;

fn cannot_read(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {}", path.display(), cause(error))
}

fn not_a_recording(message: String) -> Diagnostic {
    Diagnostic::error(message).hint(
        "a recording is a folder that `jobtile skew record` or `jobtile run --record` has filled",
    )
}

/// Up to `length` bytes from the start of a file.
fn start_of(file: &File, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    let read = file.read_at(&mut bytes, 0)?;
    bytes.truncate(read);
    Ok(bytes)
}

/// Reads a file into `bytes`. A rank that still runs may drop records meanwhile, which its header then tells.
fn read_whole(mut file: &File, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.clear();
    file.read_to_end(bytes)?;
    if trace::is_settled(bytes, &start_of(file, STATUS_BYTES)?) {
        return Ok(());
    }
    for _ in 0..MAX_TRIES {
        let header = start_of(file, HEADER_BYTES)?;
        trace::reconcile(bytes, &header);
        if trace::is_settled(&header, &start_of(file, STATUS_BYTES)?) {
            break;
        }
        std::thread::yield_now();
    }
    Ok(())
}

/// Reads a part of the recording in a directory. What is missing from it is in its caveats.
pub fn read(directory: &Path, window: Window) -> Result<Trace> {
    let paths = rank_files(directory)
        .map_err(|error| Error::bad_input(not_a_recording(cannot_read(directory, &error))))?;
    // The end is read first, as the ranks may stop while their files are read.
    let ended = files::load::<End>(&directory.join(END_FILE))
        .ok()
        .flatten()
        .map(|end| end.ended_ns);
    let mut loader = Loader::within(paths.len(), window);
    let mut max_length = 0;
    for file in paths.iter().filter_map(|path| File::open(path).ok()) {
        loader.survey(&start_of(&file, STATUS_BYTES).unwrap_or_default());
        max_length = max_length.max(file.metadata().map_or(0, |metadata| metadata.len()));
    }

    let room = Room::now();
    let mut unreadable = Vec::new();
    let mut bytes = Vec::new();
    for path in paths {
        room.check(
            loader
                .memory()
                .saturating_add(max_length.saturating_mul(READING_FACTOR)),
            "read",
        )?;
        match File::open(&path).and_then(|file| read_whole(&file, &mut bytes)) {
            Ok(()) => loader
                .add(&path.to_string_lossy(), &bytes)
                .map_err(Error::bad_input)?,
            Err(error) => unreadable.push(Diagnostic::warning(cannot_read(&path, &error))),
        }
    }
    drop(bytes);
    room.check(loader.memory(), "read")?;
    match loader.finish(ended) {
        Ok(mut trace) => {
            trace.caveats.append(&mut unreadable);
            Ok(trace)
        }
        Err(caveats) => {
            let error = not_a_recording(format!(
                "{} holds no rank that can be read",
                directory.display()
            ));
            Err(Error::new(
                ErrorKind::BadInput,
                [unreadable, caveats, vec![error]].concat(),
            ))
        }
    }
}

/// Reads the recording in a directory, and tells what is missing from it.
pub fn load(directory: &Path, tell: Tell<'_>) -> Result<Trace> {
    let trace = read(directory, Window::default())?;
    emit(tell, trace.caveats.clone());
    Ok(trace)
}
