//! The remote end of a transfer: a path or a URL. Anything that may be a credential is kept out of
//! every message.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::diagnostic::ValueError;

/// Where a transfer's file comes from or goes to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A path on the machine where jobtile is called.
    Path(String),
    /// A path on the cluster, even if that is reached through ssh.
    OnCluster(String),
    /// A path on a host that is reached through ssh.
    Ssh {
        /// The host as ssh takes it: `HOST` or `USER@HOST`.
        destination: String,
        /// The port, if the URL gives one.
        port: Option<u16>,
        /// The file's path on that host.
        path: String,
    },
    /// Any other URL. `url` is without the credentials.
    Url {
        /// The scheme, such as `https`.
        scheme: String,
        /// The URL without its credentials.
        url: String,
        /// The `USER:PASSWORD` that stood in the URL.
        credentials: Option<String>,
    },
}

/// The scheme in lower case, if the text begins with one.
pub fn scheme(text: &str) -> Option<String> {
    let (name, _) = text.split_once(':')?;
    let is_legal = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    if !is_legal || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return None;
    }
    Some(name.to_ascii_lowercase())
}

/// Undoes the percent-encoding of a part of a URL.
pub fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// Percent-encodes a path for use in a URL.
pub fn encoded(path: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'.')
        .remove(b'-')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(path, ESCAPED).to_string()
}

/// The URL without its credentials, and what was taken out as `USER:PASSWORD`. The user of an ssh
/// URL stays in it. Any other text is returned as it is.
pub fn without_credentials(text: &str) -> (String, Option<String>) {
    match split_credentials(text) {
        Some((url, credentials)) => (url, Some(credentials.into())),
        None => (text.into(), None),
    }
}

fn split_credentials(text: &str) -> Option<(String, &str)> {
    let (start, rest) = text.split_once("://")?;
    let scheme = scheme(text)?;
    let authority = rest.split('/').next()?;
    // A password may hold a bare slash, and then what looks like a port is no number.
    let has_bad_port = authority
        .rsplit_once(':')
        .is_some_and(|(_, port)| !port.chars().all(|c| c.is_ascii_digit()));
    let (credentials, _) = if has_bad_port && !authority.contains(['@', '[', '{']) {
        rest.split_once('@')?
    } else {
        authority.rsplit_once('@')?
    };
    let user = credentials.split(':').next()?;
    // A name without a password is no secret, except over HTTP, where it may be a token.
    if user == credentials && !scheme.starts_with("http") {
        return None;
    }
    let host_and_path = &rest[credentials.len() + 1..];
    let url = match scheme.as_str() {
        "scp" | "sftp" => format!("{start}://{user}@{host_and_path}"),
        _ => format!("{start}://{host_and_path}"),
    };
    Some((url, credentials))
}

/// A path or a URL as a message may show it: without credentials, and without a URL's query, which
/// may hold a token.
pub fn shown(text: &str) -> String {
    let (text, _) = without_credentials(text);
    if scheme(&text).is_some()
        && let Some((url, _)) = text.split_once('?')
    {
        return format!("{url}?...");
    }
    text
}

fn ssh(destination: &str, port: Option<&str>, path: &str) -> Result<Location, ValueError> {
    let hint = "write it as in sftp://user@host:22/absolute/path or sftp://host/~/path";
    let is_plain = destination
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.@:[]".contains(c));
    if destination.is_empty() || destination.starts_with('-') || !is_plain {
        return Err(ValueError::new("names no host that ssh can be given", hint));
    }
    if path.contains(char::is_control) {
        return Err(ValueError::new(
            "holds a line break or another control character",
            "rename the file",
        ));
    }
    let Ok(port) = port.map(str::parse).transpose() else {
        return Err(ValueError::new("has a port that is no number", hint));
    };
    // Relative paths start in the home directory. They get a leading `./`, since one that began
    // with a dash would be an option.
    let path = path
        .strip_prefix("/~/")
        .or(path.strip_prefix("~/"))
        .unwrap_or(path);
    let path = if path.starts_with('/') {
        path.into()
    } else {
        format!("./{path}")
    };
    Ok(Location::Ssh {
        destination: destination.into(),
        port,
        path,
    })
}

/// Splits `host:port`. The colons of an IPv6 address in brackets do not start a port.
fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, "")) => (host, None),
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    }
}

impl FromStr for Location {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let Some(scheme) = scheme(text) else {
            // scp's own notation, `user@host:path`, has no scheme.
            if let Some((destination, path)) = text.split_once(':')
                && destination.contains('@')
                && !destination.contains('/')
            {
                return ssh(destination, None, path);
            }
            return Ok(Self::Path(text.into()));
        };
        let (url, credentials) = without_credentials(text);
        let rest = &url[scheme.len() + 1..];
        let (authority, path) = match rest.strip_prefix("//") {
            Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
            None => ("", rest),
        };
        match (scheme.as_str(), authority) {
            ("cluster", _) => Ok(Self::OnCluster(rest.into())),
            ("file", "" | "localhost") => Ok(Self::Path(decoded(path))),
            ("file", "." | "..") => Ok(Self::Path(decoded(&rest[2..]))),
            ("file", host) => Err(ValueError::new(
                format!("names the host {host} in a file URL"),
                "write file:///absolute/path, file://./relative/path or sftp://host/path",
            )),
            ("scp" | "sftp", _) => {
                let (destination, port) = split_port(authority);
                ssh(destination, port, &decoded(path))
            }
            _ => Ok(Self::Url {
                scheme,
                url,
                credentials,
            }),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) | Self::OnCluster(path) => f.write_str(path),
            Self::Ssh {
                destination, path, ..
            } => write!(f, "{destination}:{path}"),
            Self::Url { url, .. } => f.write_str(&shown(url)),
        }
    }
}

/// The text with a star in place of each byte that may be a credential. Lengths and line breaks
/// are kept, so that spans into the text stay valid.
pub fn masked(text: &str) -> String {
    let mut secrets = secrets_in_urls(text);
    secrets.extend(secrets_in_elements(text));
    let mut bytes = text.as_bytes().to_vec();
    for range in secrets {
        let Some(secret) = bytes.get_mut(range) else {
            continue;
        };
        for byte in secret {
            if *byte != b'\n' {
                *byte = b'*';
            }
        }
    }
    String::from_utf8_lossy(&bytes).into()
}

/// Where the credentials and the queries of the URLs in `text` are.
fn secrets_in_urls(text: &str) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    let mut previous_url_end = 0;
    for (position, separator) in text.match_indices("://") {
        if position == 0 || position < previous_url_end {
            continue;
        }
        let start = text[..position]
            .trim_end_matches(|c: char| c.is_ascii_alphabetic())
            .len();
        let url = text[start..]
            .split(|c: char| c.is_whitespace() || "\"<".contains(c))
            .next()
            .unwrap_or_default();
        if let Some((_, credentials)) = split_credentials(url) {
            let authority = position + separator.len();
            secrets.push(authority..authority + credentials.len());
        }
        if let Some(question_mark) = url.find('?') {
            let end = url.trim_end_matches(['\'', ',', ']']).len();
            secrets.push(start + question_mark + 1..start + end);
        }
        previous_url_end = start + url.len();
    }
    secrets
}

/// Where the contents of the XML elements are that have `Password` in their names.
fn secrets_in_elements(text: &str) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    for (position, word) in text.match_indices("Password") {
        let before_name = text[..position]
            .trim_end_matches(|c: char| c.is_ascii_alphanumeric() || ":-_.".contains(c));
        if !before_name.ends_with('<') {
            continue;
        }
        let after_word = position + word.len();
        let Some(rest_of_tag) = text[after_word..].find('>') else {
            continue;
        };
        let start = after_word + rest_of_tag + 1;
        let end = text[start..]
            .find("</")
            .map_or(text.len(), |length| start + length);
        secrets.push(start..end);
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_names_its_place() {
        for (text, place) in [
            ("a b/c%20d", "a b/c%20d"),
            ("file:///tmp/a%20b", "/tmp/a b"),
            ("FILE://./in", "./in"),
            ("scp://me:pw@host:22/~/in", "me@host:./in"),
            ("sftp://host/data/in", "host:/data/in"),
            ("me@host:-in", "me@host:./-in"),
            ("https://token@host/in?signature=1", "https://host/in?..."),
            ("ftp://me:p/w@host/in", "ftp://host/in"),
        ] {
            assert_eq!(text.parse::<Location>().unwrap().to_string(), place);
        }
        for text in [
            "file://host/in",
            "scp://-oProxyCommand=x/in",
            "scp://host:port/in",
            "sftp://host/a%0Ab",
        ] {
            assert!(text.parse::<Location>().is_err(), "{text}");
        }
    }

    #[test]
    fn masks_keep_the_length() {
        assert_eq!(
            masked("'http://a:é@h/x?t=1', <w:Password Type='t'>pw</w:Password> scp://me@h/x"),
            "'http://****@h/x?***', <w:Password Type='t'>**</w:Password> scp://me@h/x"
        );
    }
}
