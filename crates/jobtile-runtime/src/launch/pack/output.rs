//! The logs of a stored member. Its output comes through pipes, so that one which prints nothing costs no file.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;

/// What a pipe holds on Linux.
const PIPE_BYTES: usize = 64 << 10;
/// A process that has escaped from its member may write for ever, so the last copy ends after so many reads.
const MAX_LAST_READS: usize = 32;

/// One of a member's two streams.
struct Stream {
    /// It is `None` once all writers have closed it.
    pipe: Option<PipeReader>,
    path: PathBuf,
    file: Option<File>,
    /// The line that is not whole yet, if the stream is shown as well.
    unshown: Option<Vec<u8>>,
}

/// The standard output and the standard error of one member.
pub struct Output {
    streams: [Stream; 2],
    /// Why some of the output has been lost.
    pub loss: Option<String>,
}

impl Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            absent => {
                std::fs::create_dir_all(self.path.parent().unwrap_or(&self.path))?;
                absent.insert(File::options().create(true).append(true).open(&self.path)?)
            }
        };
        file.write_all(bytes)
    }

    /// Adds `bytes` to what is shown, and returns the lines that are whole now. Members thus do not cut into each other's.
    fn whole_lines(&mut self, bytes: &[u8]) -> Vec<u8> {
        let Some(unshown) = &mut self.unshown else {
            return Vec::new();
        };
        unshown.extend(bytes);
        let length = match unshown.iter().rposition(|byte| *byte == b'\n') {
            Some(last) => last + 1,
            None if unshown.len() >= PIPE_BYTES => unshown.len(),
            None => 0,
        };
        unshown.drain(..length).collect()
    }
}

/// Writes to this process's own stream of that position. The logs have it all, so a reader that has gone is no fault.
fn show(position: usize, bytes: &[u8]) {
    let _ = match position {
        _ if bytes.is_empty() => Ok(()),
        0 => io::stdout()
            .write_all(bytes)
            .and_then(|()| io::stdout().flush()),
        _ => io::stderr().write_all(bytes),
    };
}

impl Output {
    /// Makes the pipes for logs in `directory`, and returns their other ends too. `is_shown` copies the output to this
    /// process's own streams as well.
    pub fn open(directory: &Path, is_shown: bool) -> io::Result<(Self, [PipeWriter; 2])> {
        let stream = |name| -> io::Result<(Stream, PipeWriter)> {
            let (reader, writer) = io::pipe()?;
            rustix::fs::fcntl_setfl(&reader, OFlags::NONBLOCK)?;
            let path = directory.join(name);
            Ok((
                Stream {
                    pipe: Some(reader),
                    path,
                    file: None,
                    unshown: is_shown.then(Vec::new),
                },
                writer,
            ))
        };
        let (stdout, stdout_writer) = stream("stdout")?;
        let (stderr, stderr_writer) = stream("stderr")?;
        let output = Self {
            streams: [stdout, stderr],
            loss: None,
        };
        Ok((output, [stdout_writer, stderr_writer]))
    }

    /// The pipes that are still open, each with its position.
    pub fn pipes(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        let streams = self.streams.iter().enumerate();
        streams.filter_map(|(position, stream)| Some((position, stream.pipe.as_ref()?.as_fd())))
    }

    /// Makes a buffer for [`Self::copy`].
    pub fn buffer() -> Vec<u8> {
        vec![0; PIPE_BYTES]
    }

    /// Copies what one pipe holds, and returns whether that was anything.
    pub fn copy(&mut self, position: usize, buffer: &mut [u8]) -> bool {
        let stream = &mut self.streams[position];
        match stream.pipe.as_mut().map(|pipe| pipe.read(buffer)) {
            Some(Ok(0)) => stream.pipe = None,
            Some(Ok(length)) => {
                show(position, &stream.whole_lines(&buffer[..length]));
                self.add(position, &buffer[..length]);
                return true;
            }
            Some(Err(_)) | None => {}
        }
        false
    }

    /// Copies what is left when the member has ended.
    pub fn copy_rest(&mut self, buffer: &mut [u8]) {
        for position in 0..self.streams.len() {
            let mut reads = 0;
            while reads < MAX_LAST_READS && self.copy(position, buffer) {
                reads += 1;
            }
            show(
                position,
                &self.streams[position].unshown.take().unwrap_or_default(),
            );
        }
    }

    /// Adds a message of jobtile's to the standard error.
    pub fn add_message(&mut self, text: &str) {
        self.add(1, text.as_bytes());
    }

    fn add(&mut self, position: usize, bytes: &[u8]) {
        let stream = &mut self.streams[position];
        if let Err(error) = stream.write(bytes) {
            let cause = crate::error::cause(&error);
            self.loss
                .get_or_insert(format!("cannot write {}: {cause}", stream.path.display()));
        }
    }
}
