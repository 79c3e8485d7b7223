//! What the engines' TLS has in common.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::model::TLS_ORIGIN;

/// The files that OpenSSL finds in a folder: `1a2b3c4d.0` for a certificate, and with the `mark` r for a CRL.
pub fn hashed_files(folder: &str, mark: &str) -> std::io::Result<Vec<PathBuf>> {
    let is_hashed = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let (hash, ending) = name.split_once('.').unwrap_or_default();
        let is_numbered = ending.strip_prefix(mark).is_some_and(|number| number.parse::<u32>().is_ok());
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && is_numbered
    };
    Ok(std::fs::read_dir(folder)?.flatten().map(|entry| entry.path()).filter(is_hashed).collect())
}

/// Ends the message of a failed handshake, since the URL does not show the settings that came from elsewhere.
pub fn origin_hint(options: &BTreeMap<String, String>) -> String {
    let hint = |origin| format!("; TLS follows {origin}, so change that or override it in the URL");
    options.get(TLS_ORIGIN).map(hint).unwrap_or_default()
}
