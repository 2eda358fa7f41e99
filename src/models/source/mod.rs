//! Where a checkpoint's files are.

mod gguf;

use std::collections::BTreeSet;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::config::read_json;
use super::hub::{Repository, is_plain_path};
use super::{ConfigFile, Hub};
use crate::Result;
use crate::io::{StateDict, split_names};

/// The files that hold a checkpoint's weights or list their shards, from the first choice to the last.
const WEIGHTS: [&str; 4] = [
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
];
/// The endings that make a text a file's name rather than a model's.
const FILE_ENDINGS: [&str; 11] =
    ["safetensors", "json", "bin", "pt", "pth", "ckpt", "checkpoint", "npy", "npz", "onnx", "h5"];

/// A checkpoint: a folder, a GGUF file, or a model on a [`Hub`].
///
/// A path converts to a folder or a GGUF file. A text converts to the one of that name if there is
/// one, and else to a model on [`Hub::from_env`]. A text that may be a path is never sent there: one that names
/// a file, ends as a file of weights does, or starts with a folder that exists. A GGUF file on
/// the hub is `hf://OWNER/MODEL/FILE.gguf`.
#[derive(Clone, Debug)]
pub struct Source {
    place: Place,
    /// The GGUF file there that holds the settings and the weights.
    gguf: Option<PathBuf>,
}

#[derive(Clone, Debug)]
enum Place {
    Folder(PathBuf),
    Remote(Repository),
}

impl Hub {
    /// The main branch of a model such as `timm/resnet18.a1_in1k`. Nothing is fetched yet.
    pub fn model(&self, name: &str) -> Source {
        self.model_at(name, "main")
    }

    /// A branch, tag or commit of a model.
    pub fn model_at(&self, name: &str, revision: &str) -> Source {
        Source::remote(Repository::new(self.clone(), name, revision))
    }
}

impl Source {
    fn remote(repository: Repository) -> Self {
        Self { place: Place::Remote(repository), gguf: None }
    }

    /// The model in the GGUF file of this name, in the folder or on the hub. For a split one, name
    /// any of its files.
    ///
    /// ```
    /// let hub = tensure::models::Hub::from_env().home("no/such/folder").offline(true);
    /// let source = hub.model("HuggingFaceTB/SmolLM2-360M-Instruct-GGUF").with_gguf("model.gguf");
    /// assert!(source.gguf().is_err());
    /// ```
    #[must_use]
    pub fn with_gguf(self, name: &str) -> Self {
        Self { gguf: Some(name.into()), ..self }
    }

    /// The path of the GGUF file, if the checkpoint is one. It is downloaded first if need be, with
    /// all of its parts. [`StateDict::open`] gives its metadata, such as the tokenizer's.
    ///
    /// # Errors
    ///
    /// Those of [`file`](Self::file).
    pub fn gguf(&self) -> Result<Option<PathBuf>> {
        let Some(name) = &self.gguf else { return Ok(None) };
        if let Place::Folder(folder) = &self.place {
            let path = folder.join(name);
            ensure!(
                path.exists(),
                Io,
                "there is no file {}; one on the hub is named `hf://OWNER/MODEL/FILE.gguf`",
                path.display()
            );
            return Ok(Some(path));
        }
        let name = name.to_string_lossy();
        split_names(&name).iter().flatten().try_for_each(|part| self.file(part).map(drop))?;
        self.file(&name).map(Some)
    }

    /// The path of a file such as `tokenizer.json`, which is downloaded first if need be.
    ///
    /// # Errors
    ///
    /// If the name leads outside the checkpoint, or the file is not there and cannot be fetched.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        self.first_of(&[name])
    }

    /// [`file`](Self::file), for one that a checkpoint need not have. With downloads off, a file
    /// that is not in the cache counts as absent.
    ///
    /// # Errors
    ///
    /// If the name leads outside the checkpoint, or the server cannot say whether it has the file.
    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>> {
        match (self.on_disk(name)?, &self.place) {
            (None, Place::Remote(repository)) if !repository.is_offline() => repository.fetch(name),
            (found, _) => Ok(found),
        }
    }

    /// The settings in `config.json`, or a GGUF file's under the same keys.
    ///
    /// # Errors
    ///
    /// Those of [`file`](Self::file), or if the file holds no JSON object. A GGUF file must hold a
    /// Llama.
    pub fn config(&self) -> Result<ConfigFile> {
        if let Some(path) = self.gguf()? {
            return gguf::config(&path);
        }
        ConfigFile::named(read_json(&self.file("config.json")?)?, "config.json")
    }

    /// The settings in another JSON file, such as `generation_config.json`, if the checkpoint has it.
    ///
    /// # Errors
    ///
    /// Those of [`optional_file`](Self::optional_file), or if the file holds no JSON object.
    pub fn settings(&self, name: &str) -> Result<Option<ConfigFile>> {
        self.optional_file(name)?.map(|path| ConfigFile::named(read_json(&path)?, name)).transpose()
    }

    /// The tensors of `model.safetensors` or else of `pytorch_model.bin`, or of the shards that the
    /// index of either lists. None is read yet. Those of a GGUF file get the names, and the order of rows, that they have in transformers.
    ///
    /// # Errors
    ///
    /// Those of [`file`](Self::file) and [`StateDict::open`], or if two shards have one tensor.
    pub fn weights(&self) -> Result<StateDict> {
        if let Some(path) = self.gguf()? {
            return gguf::weights(&path);
        }
        let path = self.first_of(&WEIGHTS)?;
        if path.extension().is_none_or(|ending| ending != "json") {
            return StateDict::open(path);
        }
        let index = read_json(&path)?;
        let map = index["weight_map"].as_object();
        let shards: Option<BTreeSet<_>> =
            map.and_then(|map| map.values().map(|shard| shard.as_str()).collect());
        let Some(shards) = shards else {
            bail!(Format, "{} has no `weight_map` from tensors to files", path.display())
        };
        let mut state = StateDict::new();
        for shard in shards {
            state.merge(StateDict::open(self.file(shard)?)?)?;
        }
        Ok(state)
    }

    fn on_disk(&self, name: &str) -> Result<Option<PathBuf>> {
        ensure!(is_plain_path(name), Argument, "`{name}` is not the name of a file in {self}");
        match &self.place {
            Place::Folder(folder) => Ok(Some(folder.join(name)).filter(|path| path.is_file())),
            Place::Remote(repository) => repository.cached(name),
        }
    }

    /// Looks for all of the names on the disk before it asks a server for any.
    fn first_of(&self, names: &[&str]) -> Result<PathBuf> {
        for name in names {
            if let Some(path) = self.on_disk(name)? {
                return Ok(path);
            }
        }
        let hint = match &self.place {
            Place::Remote(repository) => {
                match names.iter().find_map(|name| repository.fetch(name).transpose()) {
                    Some(path) => return path,
                    None => repository.held_at(),
                }
            }
            Place::Folder(file) if file.is_file() => bail!(
                Io,
                "{} is a file; give the folder that holds config.json and the weights",
                file.display()
            ),
            Place::Folder(_) => String::new(),
        };
        bail!(Io, "{self} has no {}{hint}", names.join(" and no "))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.place, &self.gguf) {
            (Place::Folder(folder), Some(name)) => folder.join(name).display().fmt(f),
            (Place::Folder(folder), None) => write!(f, "the folder {}", folder.display()),
            (Place::Remote(repository), _) => repository.fmt(f),
        }
    }
}

/// By its name, or else by its first bytes, since some programs name their files by a hash.
fn is_gguf(path: &Path) -> bool {
    let (named, mut magic) = (path.extension().unwrap_or_default(), [0; 4]);
    if named.eq_ignore_ascii_case("gguf") {
        return !path.is_dir();
    }
    path.is_file()
        && std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
        && magic == *b"GGUF"
}

impl From<&str> for Source {
    fn from(name: &str) -> Self {
        let path = Path::new(name);
        if let Some(address) = name.strip_prefix("hf://") {
            return match address.match_indices('/').nth(1) {
                Some((at, _)) => {
                    Hub::from_env().model(&address[..at]).with_gguf(&address[at + 1..])
                }
                None => Hub::from_env().model(address),
            };
        }
        if path.symlink_metadata().is_ok() || is_gguf(path) {
            return path.into();
        }
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        let mut repository = Repository::new(Hub::from_env(), name, "main");
        repository.may_be_local = FILE_ENDINGS.iter().any(|known| ending == *known)
            || path.parent().is_some_and(|parent| parent.symlink_metadata().is_ok());
        Self::remote(repository)
    }
}

impl From<&String> for Source {
    fn from(name: &String) -> Self {
        name.as_str().into()
    }
}

impl From<String> for Source {
    fn from(name: String) -> Self {
        name.as_str().into()
    }
}

impl From<&PathBuf> for Source {
    fn from(folder: &PathBuf) -> Self {
        folder.as_path().into()
    }
}

impl From<&Path> for Source {
    fn from(folder: &Path) -> Self {
        folder.to_owned().into()
    }
}

impl From<PathBuf> for Source {
    fn from(path: PathBuf) -> Self {
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if is_gguf(&path) => {
                Self { place: Place::Folder(folder.into()), gguf: Some(name.into()) }
            }
            _ => Self { place: Place::Folder(path), gguf: None },
        }
    }
}

impl From<&Source> for Source {
    fn from(source: &Source) -> Self {
        source.clone()
    }
}
