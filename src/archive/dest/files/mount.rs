//! Notices a folder whose file system is not mounted. Files that went there would be hidden once it is again.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::archive::Request;
use crate::archive::plan::records::ADOPT;
use crate::files::records_of;
use crate::model::{Address, fingerprint};
use crate::store::Home;

const NOTES: &str = "mounts";

/// The top of the file system that has `folder`, or would have it.
fn mount_point(folder: &Path) -> Option<PathBuf> {
    let real = folder.ancestors().find_map(|path| path.canonicalize().ok())?;
    let device = |path: &Path| path.metadata().ok().map(|facts| facts.dev());
    real.ancestors().take_while(|path| device(path) == device(&real)).last().map(Path::to_owned)
}

/// With the name of the home's note on it.
fn folder(request: &Request) -> Option<(&Path, String)> {
    let Some(Address::Folder(path)) = &request.archive else { return None };
    Some((path, format!("{NOTES}/{}.json", fingerprint(&path.to_string_lossy()))))
}

pub fn refusal(home: &Home, request: &Request) -> Result<Option<String>> {
    let Some((path, note)) = folder(request).filter(|_| !request.adopts) else { return Ok(None) };
    let has_left =
        |earlier: &PathBuf| Some(earlier) != mount_point(path).as_ref() && !path.join(records_of(None)).exists();
    Ok(home.note(&note)?.filter(has_left).map(|earlier: PathBuf| {
        format!(
            "{} has none of its archive, and is no longer on the file system at {}. Mount that; or to start anew here, {ADOPT}",
            path.display(),
            earlier.display()
        )
    }))
}

pub fn remember(home: &Home, request: &Request) -> Result<()> {
    let Some((path, note)) = folder(request) else { return Ok(()) };
    home.folder(NOTES)?;
    mount_point(path).map_or(Ok(()), |point| home.save_note(&note, &point))
}
