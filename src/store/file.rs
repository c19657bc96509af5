//! The state file on disk: claiming it, replacing it atomically, and never destroying what cannot be read.

mod format;
mod gentle;
#[cfg(test)]
mod tests;

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Seek};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub use self::format::Damage;
use self::format::{ReadError, VERSION};
use self::gentle::Gentle;
use super::MemoryStore;
use crate::bucket::State;
use crate::clock::Now;
use crate::limit::MICROS_PER_SECOND;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// A few megabytes of buckets, which is dozens for each shard.
const LOADED_AT_ONCE: usize = 1 << 16;

/// A state file that no other process can use until this is dropped.
pub struct StateFile {
    path: PathBuf,
    _lock: File,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Restored {
    /// There is no file yet.
    Nothing,
    Buckets {
        /// How many microseconds the wall clock is behind the time of the save.
        clock_behind: u64,
    },
    /// The file was damaged, and none of it was loaded.
    SetAside { damage: Damage, moved_to: PathBuf },
}

#[derive(Debug, thiserror::Error)]
#[error("the state file {} {cause}", path.display())]
pub struct Error {
    path: PathBuf,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("is not a regular file; name a file, such as /var/lib/spillway/state")]
    NotAFile,
    #[error("needs a folder that exists and that this user can read and write: {0}")]
    Folder(io::Error),
    #[error("is in use by another Spillway; stop that one, or give each its own file")]
    InUse,
    #[error("cannot be locked through {lock}: {1}", lock = .0.display())]
    Lock(PathBuf, io::Error),
    #[error("cannot be read: {0}; make it readable, or move it away to start with full buckets")]
    Read(io::Error),
    #[error(
        "has format version {0}, and this Spillway reads version {VERSION}; run the newer Spillway, or move the file \
         away to start with full buckets"
    )]
    Newer(u32),
    #[error("is damaged ({0}) and cannot be set aside: {1}")]
    SetAside(Damage, io::Error),
    #[error("cannot be saved: {0}")]
    Save(io::Error),
}

impl StateFile {
    /// Claims the file, and makes sure that its folder takes new files.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let path = follow_links(path);
        match claim(&path) {
            Ok(_lock) => Ok(Self { path, _lock }),
            Err(cause) => Err(Error { path, cause }),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Loads all of the file into `store`, or none of it.
    pub fn restore(&self, store: &MemoryStore) -> Result<Restored, Error> {
        let restored = match load(&self.path, store) {
            Ok(saved) => Ok(Restored::Buckets { clock_behind: saved.utc.saturating_sub(store.now().utc) }),
            Err(ReadError::Io(cause)) if cause.kind() == ErrorKind::NotFound => Ok(Restored::Nothing),
            Err(ReadError::Io(cause)) => Err(Cause::Read(cause)),
            Err(ReadError::Newer(version)) => Err(Cause::Newer(version)),
            Err(ReadError::Damaged(damage)) => match set_aside(&self.path) {
                Ok(moved_to) => Ok(Restored::SetAside { damage, moved_to }),
                Err(cause) => Err(Cause::SetAside(damage, cause)),
            },
        };
        restored.map_err(|cause| Error { path: self.path.clone(), cause })
    }

    /// Replaces the file whole, or leaves it as it was. Returns how many buckets it holds.
    pub fn save(&mut self, store: &MemoryStore) -> Result<u64, Error> {
        self.save_gently(store, || false)
    }

    /// Likewise, but spreads the writing out for as long as `has_time` holds.
    pub fn save_gently(&mut self, store: &MemoryStore, has_time: impl Fn() -> bool) -> Result<u64, Error> {
        let draft = draft_of(&self.path);
        let replace = || {
            let file = create_anew(&draft)?;
            let buckets = format::write(store, Gentle::new(&file, has_time))?;
            file.sync_all()?;
            fs::rename(&draft, &self.path)?;
            // The rename lasts through a power cut only once the folder is on disk too.
            open_folder(&self.path)?.sync_all()?;
            Ok(buckets)
        };
        replace().map_err(|cause| {
            fs::remove_file(&draft).ok();
            Error { path: self.path.clone(), cause: Cause::Save(cause) }
        })
    }
}

/// A rename would replace a link rather than its target, which need not exist yet.
fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        path = path.with_file_name(target);
    }
    path
}

fn claim(path: &Path) -> Result<File, Cause> {
    if path.metadata().is_ok_and(|found| !found.is_file()) || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(Cause::NotAFile);
    }
    open_folder(path).map_err(Cause::Folder)?;
    // Each save makes a new file, so the lock needs one of its own.
    let lock_path = path.with_added_extension("lock");
    let lock = match private().create(true).open(&lock_path) {
        Err(cause) if lock_path.exists() || is_disk_full(&cause) => return Err(Cause::Lock(lock_path, cause)),
        opened => opened.map_err(Cause::Folder)?,
    };
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Cause::InUse,
        TryLockError::Error(cause) => Cause::Lock(lock_path, cause),
    })?;
    let draft = draft_of(path);
    match create_anew(&draft).and_then(|_| fs::remove_file(&draft)) {
        // A full disk may empty again, and must not stop decisions.
        Err(cause) if !is_disk_full(&cause) => Err(Cause::Folder(cause)),
        _ => Ok(lock),
    }
}

fn open_folder(path: &Path) -> io::Result<File> {
    File::open(path.with_file_name("."))
}

fn is_disk_full(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// Always the same name, so that the next start clears away what a killed save left.
fn draft_of(path: &Path) -> PathBuf {
    path.with_added_extension("saving")
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

/// Never writes through a link, nor inherits an older file's permissions.
fn create_anew(path: &Path) -> io::Result<File> {
    fs::remove_file(path).ok();
    private().create_new(true).open(path)
}

fn set_aside(path: &Path) -> io::Result<PathBuf> {
    let mut names = (1..u32::MAX).map(|number| path.with_added_extension(format!("damaged-{number}")));
    let free = names.find(|name| name.symlink_metadata().is_err()).ok_or(ErrorKind::AlreadyExists)?;
    fs::rename(path, &free).map(|()| free)
}

/// Reads the file twice, first only to check it, so that it never has to be held in memory. Returns when it was saved.
fn load(path: &Path, store: &MemoryStore) -> Result<Now, ReadError> {
    let mut file = File::open(path)?;
    let saved = format::read(&mut file, |_, _| {})?;
    file.rewind()?;
    let (now, mut batch) = (store.now(), Vec::new());
    format::read(&mut file, |key, state| {
        batch.push((key, carry_over(state, saved, now)));
        if batch.len() == LOADED_AT_ONCE {
            store.set_all(&batch);
            batch.clear();
        }
    })?;
    store.set_all(&batch);
    Ok(saved)
}

/// Moves a state from the steady clock of the process that saved it to this one's. Only UTC spans the two, so it
/// measures the downtime; if it ran backwards, no time has passed.
fn carry_over(state: State, saved: Now, now: Now) -> State {
    let downtime = now.utc.saturating_sub(saved.utc);
    let shift = i128::from(now.steady) - i128::from(downtime) - i128::from(saved.steady);
    let shifted = |micros: u64| (i128::from(micros) + shift).clamp(0, u64::MAX.into()) as u64;
    let full_at = match state.full_at {
        // None of these is a time on the steady clock.
        second if state.is_window() || second == 0 || second == u32::MAX => second,
        second => {
            let micros = shifted(u64::from(second) * MICROS_PER_SECOND);
            micros.div_ceil(MICROS_PER_SECOND).try_into().unwrap_or(u32::MAX)
        }
    };
    State { updated: shifted(state.updated).min(now.steady), full_at, ..state }
}
