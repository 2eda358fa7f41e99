//! Requests, redirects and retries.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use rustls::crypto::CryptoProvider;
use sha2::{Digest, Sha256};
use ureq::http::{Response, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use super::Download;
use super::address::Address;
use super::cache::hex;
use crate::error::{Error, Result};
use crate::io::{io_error, write_atomically};

const MAX_REDIRECTS: usize = 10;
const MAX_WAIT: Duration = Duration::from_secs(60);
/// As good as no limit, and safe to add to an `Instant`.
const MAX_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// Why an attempt left no file.
enum Failure {
    /// Another attempt would end the same way.
    Lasting(Error),
    /// Another attempt may work, after at least this wait.
    Passing(Error, Duration),
    /// The server has no such file.
    Missing,
    /// Nothing marked the end of the body, which had this SHA-256.
    Unconfirmed(String),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

impl From<ureq::Error> for Failure {
    fn from(cause: ureq::Error) -> Self {
        use ureq::Error::{
            ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, Protocol, Timeout,
        };
        let error = match &cause {
            Timeout(ureq::Timeout::Resolve | ureq::Timeout::Connect) => {
                error!(Io, "connecting timed out")
            }
            Timeout(_) => error!(Io, "the server stalled and the request timed out"),
            Io(cause) => error!(Io, "{cause}"),
            _ => error!(Io, "{cause}"),
        };
        match cause {
            // How a refused certificate arrives.
            Io(cause) if cause.kind() == io::ErrorKind::InvalidData => Self::Lasting(error),
            Io(_)
            | Timeout(_)
            | Protocol(_)
            | HostNotFound
            | ConnectionFailed
            | ConnectProxyFailed(_) => Self::Passing(error, Duration::ZERO),
            _ => Self::Lasting(error),
        }
    }
}

/// Makes `path` hold the whole file, or leaves it as it was. False means status 404.
pub(super) fn fetch(download: &Download, address: &Address, path: &Path) -> Result<bool> {
    let mut transfer = Transfer { download, address, agent: agent(download), unconfirmed: None };
    let (mut retries, mut wait) = (0, download.retry_wait.min(MAX_WAIT));
    loop {
        let (error, least) = match transfer.attempt(path) {
            Ok(()) => return Ok(true),
            Err(Failure::Missing) => return Ok(false),
            Err(Failure::Lasting(error)) => return Err(error),
            Err(Failure::Passing(error, least)) => (error, least),
            Err(Failure::Unconfirmed(hash)) => {
                if transfer.unconfirmed.replace(hash).is_none() {
                    continue;
                }
                let cause = "the server does not mark the end of the file, and two copies differ";
                (error!(Io, "{cause}"), Duration::ZERO)
            }
        };
        if retries == download.retries {
            let text = format_args!("{error} (attempts: {})", u64::from(retries) + 1);
            return Err(Error::new(error.kind(), text));
        }
        std::thread::sleep(wait.max(least).min(MAX_WAIT));
        (retries, wait) = (retries + 1, MAX_WAIT.min(2 * wait));
    }
}

fn agent(download: &Download) -> Agent {
    let connect = Some(download.connect_timeout.min(MAX_TIMEOUT));
    let stall = Some(download.stall_timeout.min(MAX_TIMEOUT));
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange; a program can install a provider that has it"
    )]
    let provider = CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| rustls::crypto::ring::default_provider().into());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    Agent::config_builder()
        .tls_config(tls.build())
        .proxy(download.use_proxy.then(Proxy::try_from_env).flatten())
        .user_agent(concat!("tensure/", env!("CARGO_PKG_VERSION")))
        .accept_encoding("identity")
        .http_status_as_error(false)
        // ureq would either drop the token at every redirect, or pass it to another port.
        .max_redirects(0)
        .timeout_resolve(connect)
        .timeout_connect(connect)
        .timeout_recv_response(stall)
        .timeout_per_read(stall)
        .timeout_per_write(stall)
        .build()
        .new_agent()
}

struct Transfer<'a> {
    download: &'a Download,
    address: &'a Address,
    agent: Agent,
    /// The SHA-256 of the latest copy that may have been cut short.
    unconfirmed: Option<String>,
}

impl Transfer<'_> {
    fn attempt(&self, path: &Path) -> Result<(), Failure> {
        let response = self.request()?;
        let mut failure = None;
        let written = write_atomically(path, |file| match self.receive(response, file) {
            Ok(written) => written.map_err(io_error),
            Err(cause) => {
                failure = Some(cause);
                bail!(Io, "the transfer failed")
            }
        });
        failure.map_or_else(|| Ok(written?), Err)
    }

    /// Follows redirects to a response that has the file.
    fn request(&self) -> Result<Response<Body>, Failure> {
        let mut address = self.address.clone();
        for _ in 0..=MAX_REDIRECTS {
            let mut request = self.agent.get(&address.0);
            if let Some(token) = self.download.token.as_ref().filter(|token| !token.is_empty())
                && address.origin() == self.address.origin()
            {
                request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
            }
            let response = request.call()?;
            let field = |name| response.headers().get(name).map(|value| value.as_bytes());
            let field = |name| field(name).map(String::from_utf8_lossy);
            let refusal = || error!(Io, "the server answered {}", response.status());
            match (response.status().as_u16(), field(header::LOCATION)) {
                (200, _) => return Ok(response),
                (404, _) => return Err(Failure::Missing),
                (301..=303 | 307 | 308, Some(to)) => address = self.redirect(&address, &to)?,
                (408 | 429 | 500 | 502..=504, _) => {
                    let asked = field(header::RETRY_AFTER).and_then(|text| text.parse().ok());
                    return Err(Failure::Passing(
                        refusal(),
                        Duration::from_secs(asked.unwrap_or(0)),
                    ));
                }
                _ => return Err(refusal().into()),
            }
        }
        Err(error!(Io, "there are more than {MAX_REDIRECTS} redirects").into())
    }

    fn redirect(&self, from: &Address, location: &str) -> Result<Address> {
        let to = from.join(location).map_err(|cause| error!(Io, "a redirect is bad: {cause}"))?;
        ensure!(
            to.is_secure() || !from.is_secure() || self.download.sha256.is_some(),
            Io,
            "a redirect leaves HTTPS for {to}, which is followed only if `sha256` is set"
        );
        Ok(to)
    }

    /// Copies the body to `file` and checks it. The inner error is the disk's.
    fn receive(
        &self,
        response: Response<Body>,
        file: &mut dyn Write,
    ) -> Result<io::Result<()>, Failure> {
        let coding = response.headers().get(header::TRANSFER_ENCODING);
        let chunked = coding.is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"chunked"));
        let length = response.body().content_length();
        let delimited = chunked || length.is_some();
        let bar = self.progress_bar(length);
        let mut body = response.into_body().into_reader();
        let (mut hash, mut received, mut buffer) = (Sha256::new(), 0, vec![0; 1 << 16]);
        loop {
            let bytes = match body.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => &buffer[..count],
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => return Err(broken_off(cause, received)),
            };
            if let Err(cause) = file.write_all(bytes) {
                return Ok(Err(cause));
            }
            if self.download.sha256.is_some() || !delimited {
                hash.update(bytes);
            }
            received += bytes.len() as u64;
            bar.set_position(received);
        }
        if length.is_some_and(|length| length != received) {
            return Err(broken_off(io::ErrorKind::UnexpectedEof.into(), received));
        }
        self.check(hex(hash), received, delimited).map(Ok)
    }

    /// A body that is not `delimited` ends with its connection, just as a broken one does. It is
    /// believed if it has the right checksum, or else if it comes twice alike.
    fn check(&self, hash: String, received: u64, delimited: bool) -> Result<(), Failure> {
        match &self.download.sha256 {
            Some(expected) if *expected != hash => {
                let error =
                    error!(Format, "the {received} bytes have SHA-256 {hash}, not {expected}");
                Err(if delimited { error.into() } else { Failure::Passing(error, Duration::ZERO) })
            }
            None if !delimited && received == 0 => {
                Err(broken_off(io::ErrorKind::UnexpectedEof.into(), 0))
            }
            None if !delimited && self.unconfirmed.as_ref() != Some(&hash) => {
                Err(Failure::Unconfirmed(hash))
            }
            _ => Ok(()),
        }
    }

    fn progress_bar(&self, length: Option<u64>) -> ProgressBar {
        if !self.download.progress {
            return ProgressBar::hidden();
        }
        let template = match length {
            Some(_) => "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}",
            None => "{msg} {spinner} {bytes} {bytes_per_sec}",
        };
        ProgressBar::with_draw_target(length, ProgressDrawTarget::stderr())
            .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
            .with_message(self.address.file_name())
            .with_finish(ProgressFinish::Abandon)
    }
}

fn broken_off(cause: io::Error, received: u64) -> Failure {
    let cause = match ureq::Error::from(cause) {
        ureq::Error::Timeout(_) => "the server stalled and the request timed out".to_owned(),
        ureq::Error::Io(cause) => cause.to_string(),
        other => other.to_string(),
    };
    let error = error!(Io, "the transfer broke off after {received} bytes: {cause}");
    Failure::Passing(error, Duration::ZERO)
}
