//! Files on a local or mounted disk. Every call blocks in place, so a cancelled stage leaves no write under way.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use tokio::task::block_in_place;

use crate::store::if_present;

#[derive(Clone)]
pub struct Folder {
    root: PathBuf,
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("/"))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

fn make_durably(folder: &Path, allowed: u32) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    make_durably(parent(folder), allowed)?;
    match DirBuilder::new().mode(allowed).create(folder) {
        Err(error) if !folder.is_dir() => Err(error),
        _ => sync_parent(folder),
    }
}

/// Opens a file in a folder that may not exist yet, or that another run has just removed as empty.
/// Nobody gets more than the permissions `allowed`, even where the file was there before.
fn create(path: &Path, options: &mut OpenOptions, allowed: u32) -> io::Result<File> {
    options.mode(allowed & 0o666);
    let attempt = || make_durably(parent(path), allowed).and_then(|()| options.open(path));
    let file = if_present(attempt())?.map_or_else(attempt, Ok)?;
    let facts = file.metadata()?;
    // A link may lead to a device, which keeps no rows and whose permissions are not ours to change.
    if !facts.is_file() {
        return Err(io::Error::other("it is not a regular file; name another"));
    }
    let mode = facts.mode() & 0o777;
    if mode & !allowed != 0 {
        match file.set_permissions(Permissions::from_mode(mode & allowed)) {
            // A mount may set the permissions itself, and another account's file is that account's to close.
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) => {}
            changed => changed?,
        }
    }
    Ok(file)
}

fn write_durably(file: &mut File, content: &[u8]) -> io::Result<()> {
    file.write_all(content)?;
    file.sync_all()?;
    // So that reading back asks the disk and not the cache. It is only advice.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fadvise(&*file, 0, None, rustix::fs::Advice::DontNeed);
    Ok(())
}

impl Folder {
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// As private as the home, unless the folder has the set-group-ID bit, which says that its group shares it.
    fn allowed(&self) -> u32 {
        if fs::metadata(&self.root).is_ok_and(|facts| facts.mode() & 0o2000 != 0) { 0o750 } else { 0o700 }
    }

    pub(super) fn obstacle(&self) -> Option<String> {
        let existing = self.root.ancestors().find(|path| path.exists())?;
        match rustix::fs::access(existing, rustix::fs::Access::WRITE_OK) {
            _ if !existing.is_dir() => Some(format!("{} is not a folder", existing.display())),
            Err(error) => Some(format!("{} cannot be written: {error}", existing.display())),
            Ok(()) => None,
        }
    }

    pub(super) fn put(&self, name: &str, content: &[u8]) -> Result<()> {
        let path = self.path(name);
        // Readers pass over a name that starts with a dot, and a second try reuses it.
        let partial = path.with_file_name(format!(".{}.partial", name.rsplit('/').next().unwrap_or_default()));
        let write = || {
            let mut file =
                create(&partial, OpenOptions::new().write(true).create(true).truncate(true), self.allowed())?;
            write_durably(&mut file, content)?;
            fs::rename(&partial, &path)?;
            sync_parent(&path)
        };
        Ok(block_in_place(|| write().inspect_err(|_| drop(fs::remove_file(&partial))))?)
    }

    pub(super) fn get(&self, name: &str, offset: u64, length: u64) -> Result<Option<Bytes>> {
        block_in_place(|| {
            let Some(mut file) = if_present(File::open(self.path(name)))? else { return Ok(None) };
            let mut content = Vec::with_capacity(file.metadata()?.len().saturating_sub(offset).min(length) as usize);
            file.seek(SeekFrom::Start(offset))?;
            file.take(length).read_to_end(&mut content)?;
            Ok(Some(content.into()))
        })
    }

    /// Folders that it leaves empty go too.
    pub(super) fn remove(&self, name: &str) -> Result<()> {
        let path = self.path(name);
        block_in_place(|| {
            if if_present(fs::remove_file(&path))?.is_some() {
                if_present(sync_parent(&path))?;
            }
            let mut folders = path.ancestors().skip(1).take_while(|folder| *folder != self.root);
            let _ = folders.try_for_each(fs::remove_dir);
            Ok(())
        })
    }

    pub(super) fn list(&self, folder: &str) -> Result<Vec<String>> {
        block_in_place(|| {
            let mut names = Vec::new();
            let mut folders = vec![self.path(folder)];
            while let Some(folder) = folders.pop() {
                for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
                    let entry = entry?;
                    match entry.file_type()?.is_dir() {
                        true if entry.file_name() == "lost+found" => {}
                        true => folders.push(entry.path()),
                        false => names.push(entry.path().strip_prefix(&self.root)?.to_string_lossy().into_owned()),
                    }
                }
            }
            Ok(names)
        })
    }

    pub fn length(&self, name: &str) -> Result<u64> {
        Ok(if_present(fs::metadata(self.path(name)))?.map_or(0, |facts| facts.len()))
    }

    /// Opens a file to append to, once no other stowdeck is appending to it.
    pub async fn appender(&self, name: &str) -> Result<Appender> {
        let path = self.path(name);
        let failed = || format!("cannot write {}", path.display());
        let file = create(&path, OpenOptions::new().read(true).append(true).create(true), self.allowed())
            .with_context(failed)?;
        while let Err(error) = file.try_lock() {
            ensure!(matches!(error, fs::TryLockError::WouldBlock), "{}: {error}", failed());
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        Ok(Appender { file, path })
    }
}

pub struct Appender {
    file: File,
    path: PathBuf,
}

impl Appender {
    pub fn length(&self) -> Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// A write that fails is cut off again, so that no half row stays.
    pub fn append(&mut self, content: &[u8]) -> Result<()> {
        let before = self.length()?;
        block_in_place(|| write_durably(&mut self.file, content).and_then(|()| sync_parent(&self.path)))
            .inspect_err(|_| drop(self.file.set_len(before)))
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}
