//! Fetching a model's files from the Hugging Face Hub, and keeping them.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Source;
use super::config::read_json;
use crate::Result;
use crate::data::Download;
use crate::io::StateDict;

/// A server of models, and the cache of what came from it.
///
/// A file in the cache is used with no request, and so is one that Python's `huggingface_hub` left
/// under the same home.
///
/// ```
/// use tensure::models::Hub;
///
/// let hub = Hub::from_env().home("no/such/folder").offline(true);
/// assert!(hub.model("openai-community/gpt2").config().is_err());
/// ```
#[derive(Clone)]
#[must_use]
pub struct Hub {
    endpoint: String,
    token: String,
    home: Option<PathBuf>,
    offline: bool,
    progress: bool,
}

impl Hub {
    /// The hub that `HF_ENDPOINT`, `HF_TOKEN`, `HF_HOME` and `HF_HUB_OFFLINE` describe.
    pub fn from_env() -> Self {
        let text = |name| std::env::var(name).ok().filter(|text| !text.is_empty());
        let path = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let offline = text("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Self {
            endpoint: text("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: text("HF_TOKEN").unwrap_or_default(),
            home: path("HF_HOME").or_else(|| Some(caches?.join("huggingface"))),
            offline: ["1", "true", "yes", "on"].contains(&offline.trim()),
            progress: true,
        }
    }

    /// The server's address, such as a mirror's.
    pub fn endpoint(self, endpoint: impl Into<String>) -> Self {
        Self { endpoint: endpoint.into(), ..self }
    }

    /// The access token, which goes to the endpoint and to no other server. An empty one is not sent.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: token.into(), ..self }
    }

    /// The folder that holds the cache.
    pub fn home(self, folder: impl Into<PathBuf>) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    /// Whether a file that is not in the cache is an error, with no request made.
    pub fn offline(self, offline: bool) -> Self {
        Self { offline, ..self }
    }

    /// Whether to show a progress bar, if standard error is a terminal. On by default.
    pub fn progress(self, progress: bool) -> Self {
        Self { progress, ..self }
    }

    /// The main branch of a model such as `timm/resnet18.a1_in1k`. Nothing is fetched yet.
    pub fn model(&self, name: &str) -> Source {
        self.model_at(name, "main")
    }

    /// A branch, tag or commit of a model.
    pub fn model_at(&self, name: &str, revision: &str) -> Source {
        Source::remote(Repository {
            hub: self.clone(),
            name: name.into(),
            revision: revision.into(),
        })
    }
}

/// Leaves out the token, and the endpoint, which can hold a password.
impl fmt::Debug for Hub {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hub")
            .field("home", &self.home)
            .field("offline", &self.offline)
            .finish_non_exhaustive()
    }
}

/// One revision of one model.
#[derive(Clone, Debug)]
pub(super) struct Repository {
    hub: Hub,
    pub name: String,
    revision: String,
}

impl Repository {
    /// The file, if our cache or Python's has it.
    pub fn cached(&self, file: &str) -> Result<Option<PathBuf>> {
        let ours = self.folder("tensure")?.join(self.escaped_revision()).join(file);
        let theirs = self.folder("hub")?;
        let commit = std::fs::read_to_string(theirs.join("refs").join(&self.revision));
        let commit = commit.as_deref().map_or(&*self.revision, str::trim);
        let theirs = theirs.join("snapshots").join(commit).join(file);
        Ok([ours, theirs].into_iter().find(|path| path.is_file()))
    }

    /// Downloads the file, unless the server has none.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        let (hub, name, revision) = (&self.hub, &self.name, self.escaped_revision());
        let path = self.folder("tensure")?.join(&revision).join(file);
        let url =
            format!("{}/{name}/resolve/{revision}/{file}", hub.endpoint.trim_end_matches('/'));
        let download =
            Download::new(url).bearer_token(&hub.token).offline(hub.offline).progress(hub.progress);
        if !download.save_if_found(&path)? {
            return Ok(None);
        }
        // A mirror can deliver, in full, an error page or its own broken copy.
        check_contents(&path).inspect_err(|_| _ = std::fs::remove_file(&path))?;
        Ok(Some(path))
    }

    fn escaped_revision(&self) -> String {
        self.revision.replace('/', "%2F")
    }

    fn folder(&self, cache: &str) -> Result<PathBuf> {
        let Self { hub, name, revision } = self;
        ensure!(
            is_plain_path(name) && name.matches('/').count() <= 1 && !name.contains("--"),
            Argument,
            "`{name}` is neither a folder nor a model's name such as `openai-community/gpt2`"
        );
        ensure!(is_plain_path(revision), Argument, "`{revision}` is not a revision");
        let Some(home) = &hub.home else { bail!(Io, "there is no home folder; set HF_HOME") };
        Ok(home.join(cache).join(format!("models--{}", name.replace('/', "--"))))
    }
}

/// Whether a relative path stays inside its folder, and means the same in an address.
pub(super) fn is_plain_path(path: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && part.chars().all(plain))
}

fn check_contents(path: &Path) -> Result<()> {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => read_json(path).map(drop),
        Some("safetensors") => StateDict::open(path).map(drop),
        _ => Ok(()),
    }
}
