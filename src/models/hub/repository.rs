//! One revision of one model: its files in the caches, and the commit that they come from.

use std::cell::Cell;
use std::ffi::OsStr;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use super::Hub;
use crate::Result;
use crate::data::{Answer, Download, sha256_of};
use crate::io::{StateDict, io_error, split_names, write_atomically};
use crate::models::config::read_json;

/// The file in a revision's folder that names the commit. No file of a model can have an `@`.
const PIN: &str = "@commit";

#[derive(Clone, Debug)]
pub(in crate::models) struct Repository {
    hub: Hub,
    name: String,
    revision: String,
    /// Whether the name may be a path on this machine, and so must not be sent.
    pub may_be_local: bool,
}

/// Where a revision's files are kept.
struct Cache {
    ours: PathBuf,
    /// Python's folders of the same commit.
    snapshots: Vec<PathBuf>,
    commit: Option<String>,
}

impl Repository {
    pub fn new(hub: Hub, name: &str, revision: &str) -> Self {
        Self { hub, name: name.into(), revision: revision.into(), may_be_local: false }
    }

    /// The file, if our cache or Python's has it.
    pub fn cached(&self, file: &str) -> Result<Option<PathBuf>> {
        let Cache { ours, snapshots, .. } = self.cache(false)?;
        let folders = [ours].into_iter().chain(snapshots);
        Ok(folders.map(|folder| folder.join(file)).find(|path| path.is_file()))
    }

    pub fn is_offline(&self) -> bool {
        self.hub.offline
    }

    /// Downloads the file, unless the server has none.
    pub fn fetch(&self, file: &str) -> Result<Option<PathBuf>> {
        ensure!(
            !self.may_be_local,
            Io,
            "there is no folder `{}`; it looks like a path, so the hub was not asked. For the \
             hub's model of that name, use `Hub::model`",
            self.name
        );
        let Cache { ours, commit, .. } = self.cache(!self.hub.offline)?;
        let inspect = |answer: Answer<'_>| {
            let found = answer.field("x-repo-commit").filter(|commit| is_commit(commit));
            match found.or(commit.as_deref()).filter(|_| answer.status() < 400) {
                Some(found) => self.pin(&ours, found, commit.as_deref()).map(|()| true),
                None => Ok(true),
            }
        };
        let path = ours.join(file);
        if !self.download(commit.as_deref(), file, &path, &inspect)? {
            return Ok(None);
        }
        // A mirror can deliver, in full, an error page or its own broken copy.
        check_contents(&path).inspect_err(|_| _ = fs::remove_file(&path))?;
        Ok(Some(path))
    }

    /// For the end of an error: the commit that the cache holds a branch to, and how to leave it.
    pub fn held_at(&self) -> String {
        match self.cache(false) {
            Ok(Cache { ours, snapshots, commit: Some(commit) }) if commit != self.revision => {
                let by =
                    snapshots.iter().find(|folder| !ours.join(PIN).exists() && folder.exists());
                let folder = by.and_then(|folder| folder.ancestors().nth(2)).unwrap_or(&ours);
                format!(
                    "; the cache holds it at commit {commit}, until you delete {}",
                    folder.display()
                )
            }
            _ => String::new(),
        }
    }

    fn download(
        &self,
        commit: Option<&str>,
        file: &str,
        path: &Path,
        inspect: &dyn Fn(Answer<'_>) -> Result<bool>,
    ) -> Result<bool> {
        let (hub, revision) = (&self.hub, commit.unwrap_or(&self.revision).replace('/', "%2F"));
        let endpoint = hub.endpoint.trim_end_matches('/');
        let download = Download::new(format!("{endpoint}/{}/resolve/{revision}/{file}", self.name));
        let unauthorized = Cell::new(false);
        let save = |token: &str| {
            let download = download.clone().bearer_token(token).offline(hub.offline);
            download.progress(hub.progress).save_inspected(path, &|answer| {
                unauthorized.set(answer.status() == 401);
                self.explain_refusal(answer).and_then(|()| inspect(answer))
            })
        };
        match hub.token.is_none().then(|| hub.stored_token()).flatten() {
            // A login that has expired must not stand in the way of a public model.
            Some(stored) => {
                save(&stored).or_else(|e| if unauthorized.get() { save("") } else { Err(e) })
            }
            None => save(hub.token.as_deref().unwrap_or("")),
        }
    }

    fn explain_refusal(&self, answer: Answer<'_>) -> Result<()> {
        let (Self { name, revision, .. }, status) = (self, answer.status());
        let log_in = "set HF_TOKEN or run `hf auth login`";
        match (status, answer.field("x-error-code")) {
            (..=399, _) => Ok(()),
            (_, Some("RevisionNotFound")) => match self.held_at().as_str() {
                "" => bail!(Io, "the model {name} has no revision `{revision}`"),
                held => bail!(Io, "the history of the model {name} has been rewritten{held}"),
            },
            (_, Some("GatedRepo")) => {
                bail!(Io, "{name} is gated ({status}); accept its terms on the hub, and {log_in}")
            }
            (401, _) | (_, Some("RepoNotFound")) => {
                bail!(
                    Io,
                    "there is no model {name} ({status}), unless it is private; then {log_in}"
                )
            }
            _ => Ok(()),
        }
    }

    /// Makes sure that `commit` is the one that was asked for, and that of all the files in `folder`.
    fn pin(&self, folder: &Path, commit: &str, asked: Option<&str>) -> Result<()> {
        let pinned = read_commit(&folder.join(PIN));
        let expected = pinned.as_deref().or(asked).unwrap_or(commit);
        ensure!(
            expected == commit,
            Io,
            "the server has moved to commit {commit}, and the other files are of {expected}{}",
            self.held_at()
        );
        if pinned.is_some() || commit == self.revision {
            return Ok(());
        }
        for file in files_in(folder) {
            ensure!(
                self.is_of_commit(folder, &file, commit)?,
                Io,
                "the cached {file} is not that of commit {commit}; delete {} to fetch the model \
                 anew, or name the older commit with `Hub::model_at`",
                folder.display()
            );
        }
        write_atomically(&folder.join(PIN), |pin| {
            pin.write_all(commit.as_bytes()).map_err(io_error)
        })
    }

    /// Compares a file that was cached with no record of its commit. The hub states the SHA-256 of a
    /// large file, and any other is fetched again.
    fn is_of_commit(&self, folder: &Path, file: &str, commit: &str) -> Result<bool> {
        let (hash, stated) = (sha256_of(&folder.join(file))?, Cell::new(None));
        let copy =
            folder.join(format!("@{}-{:?}", std::process::id(), std::thread::current().id()));
        _ = fs::remove_file(&copy);
        let fetched = self.download(Some(commit), file, &copy, &|answer| {
            let tag = answer.field("x-linked-etag").map(|tag| tag.trim_matches('"'));
            stated.set(tag.filter(|tag| tag.len() == hash.len()).map(|tag| tag == hash));
            Ok(stated.get().is_none())
        })?;
        let same = if fetched { sha256_of(&copy).map(|new| new == hash) } else { Ok(false) };
        _ = fs::remove_file(&copy);
        stated.get().map_or(same, Ok)
    }

    /// With `create`, our folder is made, in the first cache that can be written.
    fn cache(&self, create: bool) -> Result<Cache> {
        let Self { hub, name, revision, .. } = self;
        let is_word = |part: &str| !part.starts_with(['.', '-']) && !part.contains("--");
        ensure!(
            is_plain_path(name) && name.matches('/').count() <= 1 && name.split('/').all(is_word),
            Argument,
            "`{name}` is neither a folder nor a model's name such as `openai-community/gpt2`"
        );
        ensure!(is_plain_path(revision), Argument, "`{revision}` is not a revision");
        let model = format!("models--{}", name.replace('/', "--"));
        let [ours, theirs] =
            hub.caches().map(|roots| Vec::from_iter(roots.iter().map(|root| root.join(&model))));

        let ours =
            Vec::from_iter(ours.iter().map(|model| model.join(revision.replace('/', "%2F"))));
        let Some(first) = ours.first() else { bail!(Io, "there is no home folder; set HF_HOME") };
        let filled = ours.iter().find(|f| f.read_dir().is_ok_and(|mut all| all.next().is_some()));
        let make = |folder: &&PathBuf| create && fs::create_dir_all(folder).is_ok();
        let ours = filled.or_else(|| ours.iter().find(make)).unwrap_or(first).clone();

        let named = (revision.len() == 40 && is_commit(revision)).then(|| revision.clone());
        let commit = named.or_else(|| read_commit(&ours.join(PIN))).or_else(|| {
            theirs.iter().find_map(|model| read_commit(&model.join("refs").join(revision)))
        });
        let snapshot = commit.as_deref().unwrap_or(revision);
        let snapshots = theirs.iter().map(|model| model.join("snapshots").join(snapshot)).collect();
        Ok(Cache { ours, snapshots, commit })
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.revision.as_str() {
            "main" => write!(f, "the hub's model {}", self.name),
            revision => write!(f, "revision `{revision}` of the hub's model {}", self.name),
        }
    }
}

/// Whether a relative path stays inside its folder, and means the same in an address.
pub(in crate::models) fn is_plain_path(path: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    path.split('/').all(|part| !matches!(part, "" | "." | "..") && part.chars().all(plain))
}

fn is_commit(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn read_commit(path: &Path) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned()).filter(|text| is_commit(text))
}

/// The names of a model's files under a folder, without locks and partial files.
fn files_in(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            files.extend(files_in(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else if is_plain_path(&name) && !name.starts_with('.') {
            files.push(name);
        }
    }
    files
}

fn check_contents(path: &Path) -> Result<()> {
    let is_pytorch = |name: &OsStr| name.to_string_lossy().starts_with("pytorch_model");
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("json") => read_json(path).map(drop),
        Some("safetensors") => StateDict::open(path).map(drop),
        Some("bin") if path.file_name().is_some_and(is_pytorch) => StateDict::open(path).map(drop),
        // The other files of a split one may be yet to come.
        Some("gguf") if path.to_str().and_then(split_names).is_none() => {
            StateDict::open(path).map(drop)
        }
        _ => Ok(()),
    }
}
