//! The file system under a folder or a SQLite file. What goes below a bare mount point is hidden once that is mounted again.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{AtFlags, CWD, StatxFlags, statfs, statx};

use crate::archive::Request;
use crate::archive::plan::records::ADOPT;
use crate::files::{LEDGER, records_of};
use crate::model::Address;
use crate::store::Home;

const NOTE: &str = "mounts.json";
/// `TMPFS_MAGIC` in statfs(2).
const TMPFS: i128 = 0x0102_1994;
/// A system may keep these in memory without anyone having asked for that.
const SCRATCH: [&str; 4] = ["/tmp", "/var/tmp", "/dev/shm", "/run"];

/// By each dest that this home has used, its mount point then.
type Mounts = BTreeMap<PathBuf, PathBuf>;

/// As much of `path` as exists, without links.
fn existing(path: &Path) -> PathBuf {
    path.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default()
}

fn mount_point(path: &Path) -> PathBuf {
    // Only its id tells a bind mount, and on an overlay only folders have their mount's device.
    let mount = |path: &Path| {
        let id = statx(CWD, path, AtFlags::empty(), StatxFlags::MNT_ID).map(|facts| facts.stx_mnt_id);
        (path.metadata().map(|facts| facts.dev()).ok(), id.ok())
    };
    let real = existing(path);
    let folder = real.ancestors().find(|path| path.is_dir()).unwrap_or(&real);
    folder.ancestors().take_while(|path| mount(path) == mount(folder)).last().unwrap_or(folder).to_owned()
}

/// With whether it has an archive. A run that has lost its folder may have left an entry of the ledger.
fn dest(request: &Request) -> Option<(&PathBuf, bool)> {
    match request.archive.as_ref()? {
        Address::Folder(path) => {
            let mut records = path.join(records_of(None)).read_dir().into_iter().flatten().flatten();
            Some((path, records.any(|entry| entry.path() != path.join(LEDGER))))
        }
        Address::Sqlite(path, _) => Some((path, path.metadata().is_ok_and(|facts| facts.len() > 0))),
        _ => None,
    }
}

/// Whether `earlier`, the mount point of `used`, should be under `path` and is not.
fn is_missed(path: &Path, (used, earlier): (&PathBuf, &PathBuf)) -> bool {
    match path == used {
        true => mount_point(path) != *earlier,
        false => existing(path).starts_with(earlier) && mount_point(earlier) != *earlier,
    }
}

pub fn refusal(home: &Home, request: &Request) -> Result<Option<String>> {
    let Some((path, has_archive)) = dest(request).filter(|_| !request.adopts) else { return Ok(None) };
    let (mounts, point): (Mounts, _) = (home.note(NOTE)?.unwrap_or_default(), mount_point(path));
    if let Some((_, earlier)) = mounts.iter().find(|mount| !has_archive && is_missed(path, *mount)) {
        return Ok(Some(format!(
            "{} has no archive, and is no longer on the file system at {}. Mount that; or to start anew here, {ADOPT}",
            path.display(),
            earlier.display()
        )));
    }
    let is_in_memory = statfs(&point).is_ok_and(|facts| i128::from(facts.f_type) == TMPFS)
        && (SCRATCH.iter().any(|scratch| point == Path::new(scratch)) || point.starts_with("/run/user"));
    // With the home there too, nothing is meant to last.
    let is_meant = request.is_restore() || mounts.get(path) == Some(&point) || mount_point(&home.root) == point;
    Ok((is_in_memory && !is_meant).then(|| {
        format!(
            "{} is kept in memory, so a reboot would lose its rows. Archive to a disk; or if that is meant, {ADOPT}",
            path.display()
        )
    }))
}

pub fn remember(home: &Home, request: &Request) -> Result<()> {
    let Some((path, _)) = dest(request).filter(|_| !request.is_restore() || request.adopts) else { return Ok(()) };
    let known: Mounts = home.note(NOTE)?.unwrap_or_default();
    let mut mounts = known.clone();
    mounts.retain(|used, earlier| !request.adopts || !is_missed(path, (used, earlier)));
    mounts.insert(path.clone(), mount_point(path));
    if mounts == known { Ok(()) } else { home.save_note(NOTE, &mounts) }
}
