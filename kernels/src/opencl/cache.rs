//! Built programs on disk, and the choices that timing made among them.
//!
//! A file is a checksum and then the driver's binary. Drivers trust a binary and may crash on a
//! damaged one, so none reaches them unchecked. A file appears whole or not at all, by renaming.
//! The cache only saves time, so each of its failures just leads to a build from source.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use super::DeviceInfo;

/// Where built programs are kept between runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cache {
    /// Nowhere.
    Off,
    /// In this folder, which is made if it is missing.
    Folder(PathBuf),
}

/// The user's cache folder. PoCL gets none: it has its own, and to hand out a binary it compiles
/// every kernel of the program one more time.
pub(super) fn default_for(info: &DeviceInfo) -> Cache {
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = if cfg!(windows) {
        variable("LOCALAPPDATA")
    } else if cfg!(target_os = "macos") {
        variable("HOME").map(|home| home.join("Library/Caches"))
    } else {
        variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))
    };
    match base {
        Some(base) if info.platform != "Portable Computing Language" => {
            Cache::Folder(base.join("tensure").join("opencl"))
        }
        _ => Cache::Off,
    }
}

/// The place of one program for one device and driver.
pub(super) struct Entry<'a> {
    folder: &'a Path,
    /// Everything that the binary depends on.
    key: [&'a str; 5],
}

impl<'a> Entry<'a> {
    pub fn new(folder: &'a Path, info: &'a DeviceInfo, options: &'a str, source: &'a str) -> Self {
        Self { folder, key: [&info.platform, &info.name, &info.driver, options, source] }
    }

    pub fn load(&self) -> Option<Vec<u8>> {
        let bytes = fs::read(self.path()).ok()?;
        let (checksum, binary) = bytes.split_first_chunk()?;
        (*checksum == self.checksum(binary)).then(|| binary.to_vec())
    }

    pub fn save(&self, binary: &[u8]) -> std::io::Result<()> {
        fs::create_dir_all(self.folder)?;
        // Process numbers repeat across containers that share a folder, so the name is random.
        let unique = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
        let draft = self.folder.join(format!("{unique:016x}.part"));
        let mut file = fs::File::create_new(&draft)?;
        let written = file.write_all(&self.checksum(binary)).and_then(|()| file.write_all(binary));
        drop(file);
        written.and_then(|()| fs::rename(&draft, self.path())).inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{:016x}.bin", hash(self.key)))
    }

    /// It covers the key too, so that a file under the wrong name counts as damaged.
    fn checksum(&self, binary: &[u8]) -> [u8; 8] {
        hash((binary, self.key)).to_le_bytes()
    }
}

pub(super) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
