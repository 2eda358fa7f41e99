//! Web addresses, and where a redirect leads.

use std::fmt;

use ureq::http::Uri;

use crate::error::Result;

/// An `http` or `https` address with a host. It prints without its password and its query.
#[derive(Clone)]
pub(super) struct Address(pub Uri);

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let mut escaped = String::new();
        for byte in url.trim().bytes() {
            match byte {
                b' ' | 0x80.. => escaped.push_str(&format!("%{byte:02X}")),
                _ => escaped.push(char::from(byte)),
            }
        }
        let uri = escaped.parse::<Uri>();
        let uri = uri.map_err(|cause| error!(Argument, "the address is not valid: {cause}"))?;
        ensure!(
            matches!(uri.scheme_str(), Some("http" | "https"))
                && uri.host().is_some_and(|host| !host.is_empty()),
            Argument,
            "an address must start with http:// or https:// and a host"
        );
        Ok(Self(uri))
    }

    /// The address that a `Location` header means here.
    pub fn join(&self, location: &str) -> Result<Self> {
        let (scheme, path) = (self.scheme(), self.0.path());
        let root = format!("{scheme}://{}", self.0.authority().map_or("", |a| a.as_str()));
        let has_scheme = location.split(['/', '?', '#']).next().is_some_and(|s| s.contains(':'));
        Self::parse(&match location.as_bytes() {
            _ if has_scheme => location.to_owned(),
            [b'/', b'/', ..] => format!("{scheme}:{location}"),
            [b'/', ..] => format!("{root}{location}"),
            [b'?', ..] => format!("{root}{path}{location}"),
            _ => {
                let (mut folder, mut rest) = (parent(path), location);
                while let Some((step @ ("." | ".."), after)) = rest.split_once('/') {
                    (folder, rest) = (if step == "." { folder } else { parent(folder) }, after);
                }
                format!("{root}{folder}/{rest}")
            }
        })
    }

    fn scheme(&self) -> &str {
        self.0.scheme_str().unwrap_or("")
    }

    pub fn is_secure(&self) -> bool {
        self.scheme() == "https"
    }

    /// What tells one server from another.
    pub fn origin(&self) -> (bool, String, u16) {
        let port = self.0.port_u16().unwrap_or(if self.is_secure() { 443 } else { 80 });
        (self.is_secure(), self.0.host().unwrap_or("").to_ascii_lowercase(), port)
    }

    /// The last part of the path, cut down to what every file system takes.
    pub fn file_name(&self) -> String {
        let last = self.0.path().rsplit('/').next().unwrap_or("");
        let safe = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
        let name: String = last.chars().map(safe).collect();
        match name[name.len().saturating_sub(100)..].trim_matches('.') {
            "" => "file".to_owned(),
            name => name.to_owned(),
        }
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let server = self.0.authority().and_then(|all| all.as_str().rsplit('@').next());
        write!(f, "{}://{}{}", self.scheme(), server.unwrap_or(""), self.0.path())
    }
}
