//! Chooses the text files that a run appends to. One statement loads a whole file, so all its lines need the same form.

use anyhow::Result;

use crate::files::{DataFile, Manifest, Origin, Storage, StoredColumn, checksum, records_of};
use crate::model::FileFormat;

/// The parts of text files that were written in another format, or with other columns or character sets than their table has now.
async fn parts_in_other_form(storage: &Storage, origin: &Origin, format: FileFormat) -> Result<Vec<DataFile>> {
    let mut parts = Vec::new();
    for name in storage.list(&format!("{}/manifest", records_of(Some(&origin.tables[0].archive)))).await? {
        let manifest = if Manifest::is_name(&name) { Manifest::load(storage, &name).await? } else { None };
        let Some(manifest) = manifest else { continue };
        for (file, then) in manifest.files.into_iter().zip(&manifest.origin.tables) {
            let now = origin.tables.iter().find(|now| now.archive == then.archive);
            let form = |own: &StoredColumn| (own.name.clone(), own.charset.clone());
            if manifest.format != format
                || now.is_some_and(|now| !now.columns.iter().map(form).eq(then.columns.iter().map(form)))
            {
                parts.push(file);
            }
        }
    }
    Ok(parts)
}

/// Each of the `wanted` names, or else the first of NAME.2, NAME.3 and so on that has no lines in another form.
pub async fn fitting(
    storage: &Storage,
    origin: &Origin,
    format: FileFormat,
    wanted: Vec<String>,
) -> Result<Vec<String>> {
    let Storage::Folder(folder) = storage else { return Ok(wanted) };
    if wanted.iter().all(|name| folder.length(name).is_ok_and(|length| length == 0)) {
        return Ok(wanted);
    }
    let (parts, mut names) = (parts_in_other_form(storage, origin, format).await?, Vec::new());
    for first in wanted {
        'names: for name in [first.clone()].into_iter().chain((2..).map(|number| format!("{first}.{number}"))) {
            for part in parts.iter().filter(|part| part.path == name) {
                let lines = storage.get_part(&name, part.offset, part.bytes).await?;
                if lines.is_some_and(|lines| checksum(&lines) == part.sha256) {
                    continue 'names;
                }
            }
            names.push(name);
            break;
        }
    }
    Ok(names)
}
