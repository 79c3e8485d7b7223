//! Reads what a DBA team already has: crontabs, pt-archiver command lines and MySQL option files.

pub mod crontab;
mod dsn;
pub mod inline_secrets;
pub mod option_file;
pub mod pt_archiver;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::model::text::{as_saved_plainly, bytes};
use crate::model::{Invalid, invalid};

/// A UTF-8 file of at most `limit` bytes, or standard input for `-`.
pub fn read_text(path: &Path, limit: u64) -> Result<String, Invalid> {
    let mut content = Vec::new();
    let read = match path.to_str() {
        Some("-") => std::io::stdin().take(limit + 1).read_to_end(&mut content),
        _ => File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut content)),
    };
    if let Err(error) = read {
        invalid!("cannot read {}: {error}", path.display());
    }
    if content.len() as u64 > limit {
        invalid!("{} is larger than the limit of {}", path.display(), bytes(limit));
    }
    match String::from_utf8(content) {
        Ok(text) if !text.contains('\0') => Ok(as_saved_plainly(&text)),
        _ => invalid!("{} is not UTF-8 text; save it as UTF-8", path.display()),
    }
}
