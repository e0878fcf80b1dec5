//! HTTP and HTTPS through curl, which has the site's certificates, proxies and name service; a static binary has none.

use std::path::Path;
use std::process::Command;

use jobtile_core::location;

use super::watch::{Watch, failure_reason};
use super::{Attempt, Fault, listing};

/// curl's codes for a bad address, a local file that it cannot use, too many redirects and a certificate that is refused.
const PERMANENT_CODES: [i32; 7] = [1, 3, 23, 26, 47, 60, 77];

/// A URL that curl can reach, with the credentials for it.
#[derive(Clone)]
pub struct Http {
    url: String,
    /// The user and the password as curl takes them, with a colon between.
    credentials: Option<String>,
}

/// The local file that a request reads or writes.
#[derive(Clone, Copy)]
enum Body<'a> {
    None,
    Download(&'a Path),
    Upload(&'a Path),
}

/// Quotes a value for curl's configuration file.
fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
            .replace('\r', "\\r")
    )
}

impl Http {
    /// `credentials` are a user and perhaps a password, as they stand in a URL.
    pub fn new(url: &str, credentials: Option<&str>) -> Self {
        let credentials = credentials.map(|written| {
            let mut decoded = location::decoded(written);
            // Without a colon, curl would ask for the password.
            if !written.contains(':') {
                decoded.push(':');
            }
            decoded
        });
        Self {
            url: url.replace(' ', "%20"),
            credentials,
        }
    }

    fn below(&self, part: &Path) -> Self {
        let (path, query) = self
            .url
            .split_at(self.url.find('?').unwrap_or(self.url.len()));
        let url = format!(
            "{}/{}{query}",
            path.trim_end_matches('/'),
            location::encoded(&part.to_string_lossy())
        );
        Self {
            url,
            ..self.clone()
        }
    }

    /// Makes one request. The address and the password go on standard input, since every user of a host can read a
    /// command line.
    fn request(&self, options: &[&str], body: Body<'_>, watch: &Watch<'_>) -> Attempt {
        let mut command = Command::new("curl");
        command
            .args(["--silent", "--show-error", "--globoff", "--netrc-optional"])
            .args(["--write-out", "%{http_code}"])
            .args(["--proto", "=http,https"])
            .args(["--connect-timeout", "30"])
            .args(["--speed-limit", "1", "--speed-time", "120"])
            .args(options);
        let mut download = None;
        match body {
            Body::None => {}
            Body::Download(path) => download = Some(path),
            Body::Upload(path) => {
                command.arg("--upload-file").arg(path);
            }
        }
        command
            .arg("--output")
            .arg(download.unwrap_or(Path::new("/dev/null")));
        command.args(["--config", "-"]);
        let mut config = format!("url = {}\n", quoted(&self.url));
        if let Some(credentials) = &self.credentials {
            config += &format!("user = {}\n", quoted(credentials));
        }

        let output = watch.run(&mut command, &config, download)?;
        let status: u16 = output.stdout.trim().parse().unwrap_or(0);
        let answer = format!("the server answered with status {status}");
        // Only the requests that read follow redirects.
        let is_read = options.contains(&"--location");
        let fault = match (output.status.code(), status) {
            (Some(0), 200..300) => return Ok(()),
            (_, 404 | 410) if is_read => Fault::Missing,
            (_, 412) => Fault::Exists,
            (_, 401 | 403) => {
                Fault::Permanent(answer + "; a password can be in the URL or in ~/.netrc")
            }
            (_, 408 | 425 | 429 | 500 | 502..=504) => Fault::Transient(answer),
            (Some(0), _) => Fault::Permanent(answer),
            (Some(code), _) if PERMANENT_CODES.contains(&code) => {
                Fault::Permanent(failure_reason(&output))
            }
            _ => Fault::Transient(failure_reason(&output)),
        };
        Err(fault)
    }

    /// Downloads the URL to `into`, which is removed again if that fails.
    pub fn get(&self, into: &Path, watch: &Watch<'_>) -> Attempt {
        // For an empty answer, some versions of curl make no file.
        let result = match std::fs::write(into, "") {
            Ok(()) => self.request(&["--location"], Body::Download(into), watch),
            Err(error) => Err(error.into()),
        };
        if result.is_err() {
            let _ = std::fs::remove_file(into);
        }
        result
    }

    /// Whether the server answers a `HEAD` request with success.
    pub fn exists(&self, watch: &Watch<'_>) -> bool {
        self.request(&["--head", "--location"], Body::None, watch)
            .is_ok()
    }

    /// Uploads a file or a directory. A directory goes file by file, as WebDAV has it.
    pub fn put(&self, from: &Path, may_replace: bool, watch: &Watch<'_>) -> Attempt {
        // Not every server heeds If-None-Match.
        if !may_replace && self.exists(watch) {
            return Err(Fault::Exists);
        }
        let is_directory = from.is_dir();
        let options: &[&str] = if may_replace || is_directory {
            &[]
        } else {
            &["--header", "If-None-Match: *"]
        };
        for (part, metadata) in listing::walk(from)? {
            if metadata.is_dir() {
                self.make_collection(&part, watch)?;
                continue;
            }
            if metadata.is_symlink() {
                watch.warn_of_empty_link(&from.join(&part));
                continue;
            }
            let file = listing::below(from, &part);
            if is_directory {
                self.below(&part)
                    .request(options, Body::Upload(&file), watch)?;
            } else {
                self.request(options, Body::Upload(&file), watch)?;
            }
        }
        Ok(())
    }

    /// Makes a directory on the server. A refusal is no fault, since it may exist already or not be needed.
    fn make_collection(&self, part: &Path, watch: &Watch<'_>) -> Attempt {
        let with_slash = self.below(&part.join(""));
        match with_slash.request(&["--request", "MKCOL"], Body::None, watch) {
            Err(fault @ Fault::Interrupted(_)) => Err(fault),
            _ => Ok(()),
        }
    }
}
