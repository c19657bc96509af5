//! Finds and reads rule files.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::HashSet;
use walkdir::WalkDir;

use super::compile::MAX_FILE_BYTES;
use crate::chore;
use crate::limit::UnitLimits;

/// Where rule files are.
#[derive(Clone, Debug, Default)]
pub struct RuleFiles {
    /// Files and folders.
    pub paths: Vec<PathBuf>,
    /// Find files as envoyproxy/ratelimit does: any extension counts, and a path that is missing or holds no file
    /// is no error.
    pub lenient: bool,
    pub unit_limits: UnitLimits,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("there is no such file or folder; check the path, or write a rule file with `spillway example`")]
    Missing,
    #[error("the folder has no *.yaml, *.yml or *.json file; `spillway example` prints one to start from")]
    NoRuleFile,
    #[error("cannot be read: {0}")]
    Io(String),
}

impl From<&io::Error> for Unreadable {
    fn from(error: &io::Error) -> Self {
        if error.kind() == io::ErrorKind::NotFound { Self::Missing } else { Self::Io(error.to_string()) }
    }
}

#[derive(Clone)]
pub struct Contents {
    pub bytes: Vec<u8>,
    pub hash: blake3::Hash,
}

impl RuleFiles {
    /// Every rule file once, in the order in which they merge.
    pub(super) fn list(&self) -> Vec<(PathBuf, Result<Metadata, Unreadable>)> {
        let mut listed = Vec::new();
        let mut seen = HashSet::default();
        for root in &self.paths {
            let found = self.walk(root);
            if found.is_empty() && !self.lenient {
                listed.push((root.clone(), Err(Unreadable::NoRuleFile)));
            }
            listed.extend(found.into_iter().filter(|(_, found)| match found {
                Ok(metadata) => seen.insert(inode(metadata)),
                Err(cause) => !(self.lenient && *cause == Unreadable::Missing),
            }));
        }
        listed
    }

    fn walk(&self, root: &Path) -> Vec<(PathBuf, Result<Metadata, Unreadable>)> {
        let is_hidden = |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let is_wanted = |path: &Path| {
            let extension = path.extension().unwrap_or_default();
            self.lenient || ["yaml", "yml", "json"].iter().any(|wanted| extension.eq_ignore_ascii_case(wanted))
        };
        let mut folders = HashSet::default();
        let entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(|entry| {
            let mut is_new = || entry.path().metadata().map_or(true, |metadata| folders.insert(inode(&metadata)));
            (entry.depth() == 0 || !is_hidden(entry.path())) && (!entry.file_type().is_dir() || is_new())
        });
        let found = entries.inspect(|_| chore::give_way()).filter_map(|entry| match entry {
            Ok(entry) => {
                let (path, kind) = (entry.path(), entry.file_type());
                let counts = if entry.depth() == 0 { !path.is_dir() } else { kind.is_file() && is_wanted(path) };
                counts.then(|| (path.into(), path.metadata().map_err(|error| (&error).into())))
            }
            // A link back to a folder above has no I/O error. Other broken links matter only by a rule file's name.
            Err(error) => {
                let (path, cause) = (error.path().unwrap_or(root), error.io_error()?);
                let is_named = !self.lenient && is_wanted(path);
                let counts = path == root || (!is_hidden(path) && (is_named || path.is_dir() || !path.is_symlink()));
                counts.then(|| (path.into(), Err(cause.into())))
            }
        });
        found.collect()
    }
}

pub fn inode(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Stops just past the largest size that compiles.
pub fn read(path: &Path) -> Result<Contents, Unreadable> {
    const PIECE: u64 = 256 << 10;
    let read = || -> io::Result<_> {
        let mut file = File::open(path)?;
        let mut bytes = Vec::with_capacity(file.metadata()?.len().min(MAX_FILE_BYTES as u64) as usize);
        let mut hasher = blake3::Hasher::new();
        while let length @ 1.. = file.by_ref().take(PIECE).read_to_end(&mut bytes)? {
            chore::give_way();
            hasher.update(&bytes[bytes.len() - length..]);
            if bytes.len() > MAX_FILE_BYTES {
                break;
            }
        }
        Ok(Contents { bytes, hash: hasher.finalize() })
    };
    read().map_err(|error| (&error).into())
}
