//! The folder that has the store, the journals, the secrets and the runs' files.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::{Secret, fingerprint};

const STORE: &str = "store.db";
pub(super) const MEMBERSHIP: &str = "host.json";

#[derive(Debug, Clone)]
pub struct Home {
    pub root: PathBuf,
}

/// By the numbers of statfs(2).
fn network_file_system(magic: u32) -> Option<&'static str> {
    match magic {
        0x6969 => Some("NFS"),
        0x517B | 0xFF53_4D42 | 0xFE53_4D42 => Some("SMB"),
        _ => None,
    }
}

impl Home {
    pub fn open(chosen: Option<PathBuf>) -> Result<Self> {
        let default =
            || directories::ProjectDirs::from("", "", "stowdeck").map(|folders| folders.data_dir().to_owned());
        let root = chosen.or_else(default).context("this account has no home folder; pass --home")?;
        let unusable = || format!("cannot use {} as the home", root.display());
        make_folder(&root).with_context(unusable)?;
        let facts = fs::metadata(&root).with_context(unusable)?;
        // Whoever can write a home can run shell steps as its owner.
        if facts.uid() != rustix::process::geteuid().as_raw() {
            bail!("{}: it belongs to another account; run stowdeck as that account", unusable());
        }
        if facts.mode() & 0o1000 != 0 {
            bail!("{}: it is a shared folder; choose a folder inside it", unusable());
        }
        if facts.mode() & 0o077 != 0 {
            // Closing a folder such as /var/lib to other accounts would break whatever else lives in it.
            if holds_other_folders(&root) && !is_home(&root) {
                bail!("{}: it has other folders and is open to other accounts; choose a new folder", unusable());
            }
            fs::set_permissions(&root, fs::Permissions::from_mode(facts.mode() & 0o700)).with_context(unusable)?;
        }
        Ok(Self { root: root.canonicalize().with_context(unusable)? })
    }

    /// Writes as much as SQLite needs to open the store.
    pub fn check_writable(&self) -> Result<()> {
        let written = tempfile::tempfile_in(&self.root).and_then(|mut file| file.write_all(&[0; 32 << 10]));
        written.with_context(|| format!("cannot write in {}", self.root.display()))
    }

    pub fn check_local(&self) -> Result<()> {
        if let Some(kind) = network_file_system(rustix::fs::statfs(&self.root)?.f_type as u32) {
            bail!(
                "the home {} is on {kind}, where its locks and its store's log are unsafe; move it to a local disk",
                self.root.display()
            );
        }
        Ok(())
    }

    pub fn store(&self) -> PathBuf {
        self.root.join(STORE)
    }

    pub fn exists(&self) -> bool {
        is_home(&self.root)
    }

    /// A small JSON file.
    pub fn note<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.root.join(name);
        let read = || {
            Ok::<_, anyhow::Error>(if_present(fs::read(&path))?.map(|text| serde_json::from_slice(&text)).transpose()?)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save_note(&self, name: &str, note: &impl Serialize) -> Result<()> {
        let path = self.root.join(name);
        replace_file(&path, &serde_json::to_vec(note)?).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn folder(&self, name: &str) -> Result<PathBuf> {
        let path = self.root.join(name);
        make_folder(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(path)
    }

    pub fn bookmarks(&self) -> PathBuf {
        self.root.join("bookmarks")
    }

    pub fn scheduler_lock(&self) -> PathBuf {
        self.root.join("scheduler.lock")
    }

    fn secret_path(&self, key: &str) -> PathBuf {
        self.root.join("secrets").join(fingerprint(key))
    }

    pub fn save_secret(&self, key: &str, secret: &Secret) -> Result<()> {
        self.folder("secrets")?;
        replace_file(&self.secret_path(key), secret.0.as_bytes()).context("cannot save a secret in the home")
    }

    pub fn secret(&self, key: &str) -> Result<Option<Secret>> {
        let text = if_present(fs::read_to_string(self.secret_path(key)));
        Ok(text.context("cannot read a secret in the home")?.map(Secret))
    }

    pub fn forget_secret(&self, key: &str) -> Result<()> {
        if_present(fs::remove_file(self.secret_path(key)))?;
        Ok(())
    }
}

fn is_home(folder: &Path) -> bool {
    [STORE, MEMBERSHIP].iter().any(|name| folder.join(name).exists())
}

/// The entries of a folder that are named by a number, in its order.
pub(super) fn numbered_in(folder: &Path) -> Vec<(i64, PathBuf)> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut found = Vec::from_iter(paths.filter_map(|path| Some((path.file_name()?.to_str()?.parse().ok()?, path))));
    found.sort();
    found
}

fn holds_other_folders(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| entry.file_name() != "lost+found" && entry.path().is_dir())
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn make_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub fn open_to_append(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).read(true).append(true).mode(0o600).open(path)
}

/// Durably replaces a file with a 0600 one, whole or not at all.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut staged = tempfile::NamedTempFile::new_in(folder)?;
    staged.write_all(content)?;
    staged.as_file().sync_all()?;
    staged.persist(path)?;
    File::open(folder)?.sync_all()
}

/// The file, locked until it is closed, or `None` when another holds it.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    let file = open_to_append(path).with_context(|| format!("cannot open {}", path.display()))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
    }
}

/// A lock that cannot be examined counts as held, so that doubt never declares a process dead.
pub fn is_locked(path: &Path) -> bool {
    match if_present(File::open(path)) {
        Ok(Some(file)) => file.try_lock_shared().is_err(),
        Ok(None) => false,
        Err(_) => true,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn nfs_is_told_from_a_local_disk() {
        let kinds =
            [libc::NFS_SUPER_MAGIC, libc::EXT4_SUPER_MAGIC].map(|magic| super::network_file_system(magic as u32));
        assert_eq!(kinds, [Some("NFS"), None]);
    }
}
