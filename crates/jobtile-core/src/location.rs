//! The far end of a transfer: a path or a URL. What may be a credential is kept out of every message.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::diagnostic::Mistake;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// On the machine where jobtile is called.
    Path(String),
    /// On the cluster, even if that is reached through ssh.
    OnCluster(String),
    Ssh {
        destination: String,
        port: Option<u16>,
        path: String,
    },
    /// `url` is without the credentials.
    Url {
        scheme: String,
        url: String,
        credentials: Option<String>,
    },
}

/// The scheme in lower case, if the text begins with one.
pub fn scheme(text: &str) -> Option<String> {
    let (name, _) = text.split_once(':')?;
    let is_legal = name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    (is_legal && name.starts_with(|c: char| c.is_ascii_alphabetic()))
        .then(|| name.to_ascii_lowercase())
}

pub fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

/// A path as it stands in a URL.
pub fn encoded(path: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'.')
        .remove(b'-')
        .remove(b'_')
        .remove(b'~');
    utf8_percent_encode(path, ESCAPED).to_string()
}

/// The URL without its password, and what was taken out as `USER:PASSWORD`. The user of an ssh URL stays.
pub fn without_credentials(text: &str) -> (String, Option<String>) {
    let parts = text
        .split_once("://")
        .zip(scheme(text))
        .and_then(|((start, rest), scheme)| {
            let authority = rest.split('/').next()?;
            let has_port = authority
                .rsplit_once(':')
                .is_none_or(|(_, port)| port.chars().all(|c| c.is_ascii_digit()));
            // A password may hold a bare slash, and then what looks like a port is no number.
            let is_broken = !has_port && !authority.contains(['@', '[', '{']);
            let (credentials, _) = if is_broken {
                rest.split_once('@')?
            } else {
                authority.rsplit_once('@')?
            };
            let (user, rest) = (
                credentials.split(':').next()?,
                &rest[credentials.len() + 1..],
            );
            Some(match scheme.as_str() {
                _ if user == credentials && !scheme.starts_with("http") => return None,
                "scp" | "sftp" => (format!("{start}://{user}@{rest}"), Some(credentials.into())),
                _ => (format!("{start}://{rest}"), Some(credentials.into())),
            })
        });
    parts.unwrap_or_else(|| (text.into(), None))
}

/// A path or a URL as a message may show it. A query may hold a token.
pub fn shown(text: &str) -> String {
    let (text, _) = without_credentials(text);
    text.split_once('?')
        .filter(|_| scheme(&text).is_some())
        .map_or(text.clone(), |(url, _)| format!("{url}?..."))
}

fn ssh(destination: &str, port: Option<&str>, path: &str) -> Result<Location, Mistake> {
    let cure = "write it as in sftp://user@host:22/absolute/path or sftp://host/~/path";
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.@:[]".contains(c);
    if destination.is_empty() || destination.starts_with('-') || !destination.chars().all(is_plain)
    {
        return Err(Mistake::new("names no host that ssh can be given", cure));
    }
    if path.contains(char::is_control) {
        return Err(Mistake::new(
            "holds a line break or another control character",
            "rename the file",
        ));
    }
    let port = port
        .map(str::parse)
        .transpose()
        .map_err(|_| Mistake::new("has a port that is no number", cure))?;
    // Relative paths start in the home folder, and one that begins with a dash would be an option.
    let own = path
        .strip_prefix("/~/")
        .or(path.strip_prefix("~/"))
        .unwrap_or(path);
    let path = if own.starts_with('/') {
        own.into()
    } else {
        format!("./{own}")
    };
    Ok(Location::Ssh {
        destination: destination.into(),
        port,
        path,
    })
}

impl std::str::FromStr for Location {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let Some(scheme) = scheme(text) else {
            return match text
                .split_once(':')
                .filter(|(login, _)| login.contains('@') && !login.contains('/'))
            {
                Some((destination, path)) => ssh(destination, None, path),
                None => Ok(Self::Path(text.into())),
            };
        };
        let (url, credentials) = without_credentials(text);
        let rest = &url[scheme.len() + 1..];
        let (authority, path) = rest.strip_prefix("//").map_or(("", rest), |rest| {
            rest.split_at(rest.find('/').unwrap_or(rest.len()))
        });
        match (scheme.as_str(), authority) {
            ("cluster", _) => Ok(Self::OnCluster(rest.into())),
            ("file", "" | "localhost") => Ok(Self::Path(decoded(path))),
            ("file", "." | "..") => Ok(Self::Path(decoded(&rest[2..]))),
            ("file", host) => Err(Mistake::new(
                format!("names the host {host} in a file URL"),
                "write file:///absolute/path, file://./relative/path or sftp://host/path",
            )),
            ("scp" | "sftp", _) => {
                let split = authority
                    .rsplit_once(':')
                    .filter(|(_, port)| !port.ends_with(']'));
                let (destination, port) =
                    split.map_or((authority, None), |(host, port)| (host, Some(port)));
                ssh(
                    destination,
                    port.filter(|port| !port.is_empty()),
                    &decoded(path),
                )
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

/// The text with stars in place of each byte that may be a credential, so that places in it stay where they are.
pub fn masked(text: &str) -> String {
    let mut secrets: Vec<std::ops::Range<usize>> = Vec::new();
    let mut seen_to = 0;
    for (at, _) in text.match_indices("://").filter(|(at, _)| *at > 0) {
        if at < seen_to {
            continue;
        }
        let start = text[..at]
            .trim_end_matches(|c: char| c.is_ascii_alphabetic())
            .len();
        let url = text[start..]
            .split(|c: char| c.is_whitespace() || "\"<".contains(c))
            .next()
            .unwrap_or_default();
        secrets.extend(
            without_credentials(url)
                .1
                .map(|credentials| at + 3..at + 3 + credentials.len()),
        );
        secrets.extend(
            url.find('?').map(|query| {
                start + query + 1..start + url.trim_end_matches(['\'', ',', ']']).len()
            }),
        );
        seen_to = start + url.len();
    }
    for (at, name) in text.match_indices("Password") {
        let tag =
            text[..at].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || ":-_.".contains(c));
        if let Some(length) = text[at + name.len()..]
            .find('>')
            .filter(|_| tag.ends_with('<'))
        {
            let start = at + name.len() + length + 1;
            secrets.push(
                start
                    ..text[start..]
                        .find("</")
                        .map_or(text.len(), |length| start + length),
            );
        }
    }
    let mut bytes = text.as_bytes().to_vec();
    for range in secrets {
        bytes
            .get_mut(range)
            .into_iter()
            .flatten()
            .filter(|byte| **byte != b'\n')
            .for_each(|byte| *byte = b'*');
    }
    String::from_utf8_lossy(&bytes).into()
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
