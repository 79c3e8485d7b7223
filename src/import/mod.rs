//! Reads what a DBA team already has: crontabs, pt-archiver command lines, and their clients' password files.

pub mod crontab;
mod dsn;
pub mod environment;
pub mod inline_secrets;
pub mod libpq;
pub mod mysql_tls;
pub mod option_file;
mod percona_config;
mod pgpass;
pub mod pt_archiver;
mod user_column;
mod wrappers;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::model::{Invalid, as_saved_plainly, bytes, invalid};

fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>, Invalid> {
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
    Ok(content)
}

/// A line that is not text is an error, unless it is `dispensable`: then it reads as empty.
fn decode(path: &Path, content: &[u8], dispensable: impl Fn(&[u8]) -> bool) -> Result<String, Invalid> {
    let line_end = if content.trim_ascii_end().contains(&b'\n') { b'\n' } else { b'\r' };
    let mut text = String::new();
    for (number, line) in (1_u64..).zip(content.split_inclusive(|byte| *byte == line_end)) {
        text += match str::from_utf8(line) {
            Ok(line) if !line.contains('\0') => line,
            Err(_) if dispensable(line) => "\n",
            _ => invalid!("{}:{number}: this is not UTF-8 text; save the file as UTF-8", path.display()),
        };
    }
    Ok(as_saved_plainly(&text).replace(char::from(line_end), "\n"))
}

/// A UTF-8 file of at most `limit` bytes, or standard input for `-`.
pub fn read_text(path: &Path, limit: u64) -> Result<String, Invalid> {
    decode(path, &read_bytes(path, limit)?, |_| false)
}

/// As [`read_text`], for the files of programs that read bytes. Old ones have comments in GBK or Latin-1.
pub fn read_commented_text(path: &Path, limit: u64) -> Result<String, Invalid> {
    decode(path, &read_bytes(path, limit)?, |line| line.trim_ascii_start().starts_with(b"#"))
}
