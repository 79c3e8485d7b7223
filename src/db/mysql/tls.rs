//! TLS as the mysql client's options mean it.

use std::collections::BTreeMap;

use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};

use crate::db::trust::hashed_files;

type Settings = BTreeMap<String, String>;

/// The driver takes no list of versions or ciphers, so what it agreed on is checked afterwards.
pub const AGREED: &str = "SHOW SESSION STATUS WHERE variable_name IN ('Ssl_version', 'Ssl_cipher')";
const NEWEST: &str = "TLSv1.3";

fn refusal(message: String) -> sqlx::Error {
    sqlx::Error::Configuration(message.into())
}

/// The driver's own error would not name the file.
fn read(key: &str, path: &str) -> Result<Vec<u8>, sqlx::Error> {
    std::fs::read(path).map_err(|error| refusal(format!("cannot read {key} {path}: {error}")))
}

fn authorities(settings: &Settings) -> Result<Vec<u8>, sqlx::Error> {
    let mut files = Vec::from_iter(settings.get("ssl-ca").map(|path| read("ssl-ca", path)).transpose()?);
    if let Some(folder) = settings.get("ssl-capath") {
        let listed =
            hashed_files(folder, "").map_err(|error| refusal(format!("cannot read ssl-capath {folder}: {error}")));
        files.extend(listed?.iter().filter_map(|path| std::fs::read(path).ok()));
    }
    let pem = files.join(&b'\n');
    // With nothing to add to its public authorities, the driver would trust those alone.
    if memchr::memmem::find(&pem, b"BEGIN CERTIFICATE").is_none() {
        return Err(refusal(
            "the server is to be verified, but no authority was found; name a PEM file in ssl-ca".into(),
        ));
    }
    Ok(pem)
}

fn names_authority(settings: &Settings) -> bool {
    settings.contains_key("ssl-ca") || settings.contains_key("ssl-capath")
}

/// As in the mysql client: naming a CA asks for it to be checked, and a socket needs no TLS.
fn mode(settings: &Settings) -> Result<MySqlSslMode, sqlx::Error> {
    match settings.get("ssl-mode") {
        Some(mode) => mode.parse(),
        None if names_authority(settings) => Ok(MySqlSslMode::VerifyCa),
        None if settings.contains_key("socket") && !settings.contains_key("ssl-cert") => Ok(MySqlSslMode::Disabled),
        None => Ok(MySqlSslMode::Preferred),
    }
}

pub fn verifies_nothing(settings: &Settings) -> bool {
    matches!(mode(settings), Ok(MySqlSslMode::Preferred | MySqlSslMode::Required))
}

/// The client's certificate and its key. One file may hold both.
pub fn identity_files(settings: &Settings) -> Option<(&String, &String)> {
    let (certificate, key) = (settings.get("ssl-cert"), settings.get("ssl-key"));
    certificate.or(key).zip(key.or(certificate))
}

pub fn configure(options: MySqlConnectOptions, settings: &Settings) -> Result<MySqlConnectOptions, sqlx::Error> {
    let mode = mode(settings)?;
    let options = match mode {
        MySqlSslMode::Disabled => return Ok(options.ssl_mode(mode)),
        MySqlSslMode::VerifyIdentity if !names_authority(settings) => options,
        MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity => options.ssl_ca_from_pem(authorities(settings)?),
        MySqlSslMode::Preferred | MySqlSslMode::Required => options,
    };
    Ok(match identity_files(settings) {
        Some((certificate, key)) => options
            .ssl_client_cert_from_pem(read("ssl-cert", certificate)?)
            .ssl_client_key_from_pem(read("ssl-key", key)?),
        None => options,
    }
    .ssl_mode(mode))
}

pub fn limits_handshake(settings: &Settings) -> bool {
    ["tls-version", "ssl-cipher", "tls-ciphersuites"].iter().any(|key| settings.contains_key(*key))
}

/// Why the settings rule out this version and cipher. A newer version than they list is no weaker, and passes.
pub fn objection(settings: &Settings, version: &str, cipher: &str) -> Option<String> {
    if version.is_empty() && matches!(mode(settings), Ok(MySqlSslMode::Disabled | MySqlSslMode::Preferred)) {
        return None;
    }
    let list = |key: &str| settings.get(key).map(|list| list.split([',', ':', ' ']).filter(|item| !item.is_empty()));
    if list("tls-version").is_some_and(|mut listed| listed.all(|one| one.to_lowercase() > version.to_lowercase())) {
        return Some(format!("the server speaks {version:?}, which tls-version rules out; add it there"));
    }
    // MariaDB names the ciphers of TLS 1.3 in ssl-cipher, and MySQL in a list of their own.
    ["ssl-cipher", "tls-ciphersuites"].into_iter().find_map(|key| {
        let listed: Vec<&str> = list(key)?.filter(|name| name.starts_with("TLS_") == (version == NEWEST)).collect();
        (!listed.is_empty() && !listed.contains(&cipher))
            .then(|| format!("the server chose the cipher {cipher:?}, which {key} does not name; add it there"))
    })
}
