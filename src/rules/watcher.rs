//! Notices changes to rule files by polling, since file watches miss ConfigMap swaps and network mounts.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::compile::Compiler;
use super::files::{self, Contents, RuleFiles, Unreadable};
use super::{Problems, RuleSet};

/// A second write within one tick of a file system's clock, up to 2 s, leaves the timestamps as they were. So a file
/// is read on this many polls after they change, and only then are they trusted.
const POLLS_TO_SETTLE: u32 = 8;

/// What each file holds.
type Snapshot = Vec<(PathBuf, Result<blake3::Hash, Unreadable>)>;

/// Changes with any write or swap. Unlike the time of modification, that of change cannot be set back.
#[derive(PartialEq, Eq, Hash)]
struct Stamp {
    inode: (u64, u64),
    size: u64,
    times: [i64; 4],
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        let times = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
        Self { inode: files::inode(file), size: file.size(), times }
    }
}

pub struct Watcher {
    files: RuleFiles,
    /// What was last compiled, well or badly.
    loaded: Option<Snapshot>,
    /// What the last poll saw.
    polled: Option<Snapshot>,
    /// The contents last read under each stamp, and on how many polls.
    known: HashMap<Stamp, (blake3::Hash, u32)>,
    /// What each pipe held, since a pipe can be read only once.
    piped: HashMap<PathBuf, Result<Contents, Unreadable>>,
    has_found_files: bool,
}

impl Watcher {
    pub fn new(files: RuleFiles) -> Self {
        let (known, piped) = Default::default();
        Self { files, loaded: None, polled: None, known, piped, has_found_files: false }
    }

    /// Reads and compiles the files now.
    pub fn load(&mut self) -> Result<RuleSet, Problems> {
        let (snapshot, compiler) = self.read();
        (self.loaded, self.polled) = (Some(snapshot), None);
        self.known.clear();
        compiler.finish()
    }

    /// Compiles the files if they differ from the last load and two polls in a row agree on them.
    pub fn poll(&mut self) -> Option<Result<RuleSet, Problems>> {
        let snapshot = Some(self.glance());
        let is_steady = snapshot == self.polled;
        self.polled = snapshot;
        if !is_steady || self.polled == self.loaded {
            return None;
        }
        let (snapshot, compiler) = self.read();
        if self.polled.as_ref() != Some(&snapshot) {
            self.known.clear();
            return None;
        }
        self.loaded = Some(snapshot);
        Some(compiler.finish())
    }

    /// Even lenient paths may not all vanish once they have held rules. An empty folder is how to ask for no limits.
    fn list(&mut self) -> Vec<(PathBuf, Result<Metadata, Unreadable>)> {
        let (mut listed, paths) = (self.files.list(), &self.files.paths);
        if listed.is_empty() && self.has_found_files && !paths.iter().any(|path| path.exists()) {
            listed.extend(paths.first().map(|path| (path.clone(), Err(Unreadable::Missing))));
        }
        self.has_found_files |= !listed.is_empty();
        listed
    }

    fn contents(&mut self, path: &Path, file: &Metadata) -> Result<Contents, Unreadable> {
        if file.is_file() {
            return files::read(path);
        }
        self.piped.entry(path.into()).or_insert_with(|| files::read(path)).clone()
    }

    fn read(&mut self) -> (Snapshot, Compiler) {
        // Compiling comes after all the reading, so that files swapped together are read together.
        let listed = self.list().into_iter();
        let contents: Vec<_> =
            listed.map(|(path, found)| (found.and_then(|file| self.contents(&path, &file)), path)).collect();
        let mut compiler = Compiler::new(self.files.unit_limits);
        let snapshot = contents.into_iter().map(|(contents, path)| {
            match &contents {
                Ok(contents) => compiler.add_file(&path.to_string_lossy(), &contents.bytes),
                Err(cause) => compiler.add_failure(&path.to_string_lossy(), cause),
            }
            (path, contents.map(|contents| contents.hash))
        });
        (snapshot.collect(), compiler)
    }

    /// Reads only the files that may have changed.
    fn glance(&mut self) -> Snapshot {
        let known = std::mem::take(&mut self.known);
        let snapshot = self.list().into_iter().map(|(path, found)| {
            let contents = found.and_then(|file| {
                let stamp = Stamp::from(&file);
                let (hash, polls) = match known.get(&stamp) {
                    Some(&(hash, POLLS_TO_SETTLE)) => (hash, POLLS_TO_SETTLE),
                    unsettled => (self.contents(&path, &file)?.hash, unsettled.map_or(1, |(_, polls)| polls + 1)),
                };
                self.known.insert(stamp, (hash, polls));
                Ok(hash)
            });
            (path, contents)
        });
        snapshot.collect()
    }
}

#[cfg(test)]
mod tests;
