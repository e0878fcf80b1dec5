//! HTTP and HTTPS through curl, which has the site's certificates, proxies and name service; a static binary has none.

use std::path::Path;
use std::process::Command;

use jobtile_core::location;

use super::{Attempt, Fault, Watch, listing};

/// curl's codes for a bad address, a local file that it cannot use, too many redirects and a certificate that is refused.
const LASTING: [i32; 7] = [1, 3, 23, 26, 47, 60, 77];

#[derive(Clone)]
pub struct Http {
    url: String,
    credentials: Option<String>,
}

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
    pub fn new(url: &str, credentials: Option<&str>) -> Self {
        let with_colon =
            |both: &str| location::decoded(both) + if both.contains(':') { "" } else { ":" };
        Self {
            url: url.replace(' ', "%20"),
            credentials: credentials.map(with_colon),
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

    /// The address and the password go on standard input, since every user of a host can read a command line.
    fn request(&self, options: &[&str], file: Option<(&str, &Path)>, watch: &Watch<'_>) -> Attempt {
        let mut command = Command::new("curl");
        command.args([
            "--silent",
            "--show-error",
            "--globoff",
            "--netrc-optional",
            "--write-out",
            "%{http_code}",
        ]);
        command.args([
            "--proto",
            "=http,https",
            "--connect-timeout",
            "30",
            "--speed-limit",
            "1",
            "--speed-time",
            "120",
        ]);
        command.args(options).args(
            file.iter()
                .flat_map(|(option, path)| [option.as_ref(), path.as_os_str()]),
        );
        let made = file
            .filter(|(option, _)| *option == "--output")
            .map(|(_, path)| path);
        command
            .args(
                made.is_none()
                    .then_some(["--output", "/dev/null"])
                    .into_iter()
                    .flatten(),
            )
            .args(["--config", "-"]);
        let user = self
            .credentials
            .as_deref()
            .map_or(String::new(), |both| format!("user = {}\n", quoted(both)));
        let ran = watch.run(
            &mut command,
            &format!("url = {}\n{user}", quoted(&self.url)),
            made,
        )?;
        let status: u16 = ran.stdout.trim().parse().unwrap_or(0);
        let answer = format!("the server answered with status {status}");
        Err(match (ran.code, status) {
            (_, 404 | 410) if options.contains(&"--location") => Fault::Missing,
            (_, 412) => Fault::Exists,
            (Some(0), 200..300) => return Ok(()),
            (_, 401 | 403) => {
                Fault::Permanent(answer + "; a password can be in the URL or in ~/.netrc")
            }
            (_, 408 | 425 | 429 | 500 | 502..=504) => Fault::Transient(answer),
            (Some(0), _) => Fault::Permanent(answer),
            (Some(code), _) if LASTING.contains(&code) => Fault::Permanent(ran.last_words()),
            _ => Fault::Transient(ran.last_words()),
        })
    }

    pub fn get(&self, into: &Path, watch: &Watch<'_>) -> Attempt {
        // Of an empty answer, some versions of curl make no file.
        let fetched = std::fs::write(into, "").map_err(Fault::from);
        let fetched =
            fetched.and_then(|()| self.request(&["--location"], Some(("--output", into)), watch));
        fetched.inspect_err(|_| _ = std::fs::remove_file(into))
    }

    pub fn exists(&self, watch: &Watch<'_>) -> bool {
        self.request(&["--head", "--location"], None, watch).is_ok()
    }

    /// A folder goes file by file, as WebDAV has it.
    pub fn put(&self, from: &Path, may_replace: bool, watch: &Watch<'_>) -> Attempt {
        // Not every server heeds If-None-Match.
        if !may_replace && self.exists(watch) {
            return Err(Fault::Exists);
        }
        let options: &[&str] = if may_replace || from.is_dir() {
            &[]
        } else {
            &["--header", "If-None-Match: *"]
        };
        listing::walk(from)?
            .iter()
            .try_for_each(|(part, about)| match self.below(part) {
                _ if about.is_dir() => {
                    match self
                        .below(&part.join(""))
                        .request(&["--request", "MKCOL"], None, watch)
                    {
                        Err(stop @ Fault::Interrupted(_)) => Err(stop),
                        _ => Ok(()),
                    }
                }
                _ if about.is_symlink() => {
                    watch.warn_of_empty_link(&from.join(part));
                    Ok(())
                }
                below => {
                    let own = if from.is_dir() { &below } else { self };
                    own.request(
                        options,
                        Some(("--upload-file", &listing::below(from, part))),
                        watch,
                    )
                }
            })
    }
}
