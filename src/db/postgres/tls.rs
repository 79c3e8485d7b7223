//! TLS as libpq's `sslmode` means it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::CertificateRevocationListDer;
use rustls::pki_types::pem::PemObject;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::db::trust::{Verifier, certificates, hashed_files, provider, with_identity};
use crate::model::SYSTEM_ROOTS;

type Settings = BTreeMap<String, String>;

const VERSION_NAMES: [&str; 4] = ["tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"];

fn revocations(options: &Settings) -> Result<Vec<CertificateRevocationListDer<'static>>> {
    let mut files = Vec::from_iter(options.get("sslcrl").map(PathBuf::from));
    if let Some(folder) = options.get("sslcrldir") {
        files.extend(hashed_files(folder, "r").with_context(|| format!("cannot read {folder}"))?);
    }
    let mut lists = Vec::new();
    for file in files {
        let read = CertificateRevocationListDer::pem_file_iter(&file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let found = read.ok().filter(|found| !found.is_empty());
        lists.extend(found.with_context(|| format!("cannot read a PEM revocation list in {}", file.display()))?);
    }
    if let Some(folder) = options.get("sslcrldir")
        && lists.is_empty()
    {
        bail!("{folder} has no revocation list under its hash; run openssl rehash on it");
    }
    Ok(lists)
}

fn verifier(options: &Settings, mode: &str) -> Result<Verifier> {
    let checks_name = mode == "verify-full";
    let mut roots = RootCertStore::empty();
    let mut pinned = Vec::new();
    match options.get("sslrootcert").filter(|path| *path != SYSTEM_ROOTS) {
        Some(path) => {
            pinned = certificates(path)?;
            roots.add_parsable_certificates(pinned.clone());
        }
        None if mode == "verify-ca" => bail!("sslmode=verify-ca needs sslrootcert"),
        None if checks_name => roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec(),
        None => return Ok(Verifier::of_any_certificate()),
    }
    let revoked = revocations(options)?;
    // A pinned certificate is not looked up in the lists.
    pinned.retain(|_| revoked.is_empty());
    let chain = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider());
    let chain = chain.with_crls(revoked).enforce_revocation_expiration().build()?;
    Ok(Verifier { chain: Some(chain), pinned, checks_name, ..Verifier::of_any_certificate() })
}

fn versions(options: &Settings) -> Result<Vec<&'static SupportedProtocolVersion>> {
    let bound = |key: &str, usual: &str| {
        let name = options.get(key).map_or(usual.to_owned(), |name| name.to_lowercase());
        VERSION_NAMES.contains(&name.as_str()).then_some(name).with_context(|| format!("{key} is no version of TLS"))
    };
    let allowed = bound("ssl_min_protocol_version", "tlsv1.2")?..=bound("ssl_max_protocol_version", "tlsv1.3")?;
    let spoken = [("tlsv1.3", &TLS13), ("tlsv1.2", &TLS12)].into_iter();
    let versions: Vec<_> = spoken.filter(|(name, _)| allowed.contains(&name.to_string())).map(|(_, one)| one).collect();
    Some(versions).filter(|versions| !versions.is_empty()).context("the allowed versions of TLS leave out 1.2 and 1.3")
}

pub fn connector(options: &Settings) -> Result<(SslMode, MakeRustlsConnect)> {
    let mode = options.get("sslmode").map_or("prefer", String::as_str);
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&versions(options)?)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier(options, mode)?));
    if options.contains_key("sslcert") != options.contains_key("sslkey") {
        bail!("sslcert and sslkey go together");
    }
    let mut config = with_identity(builder, options.get("sslcert").zip(options.get("sslkey")))?;
    config.enable_sni = options.get("sslsni").is_none_or(|flag| flag.starts_with('1'));
    let mode = match mode {
        "disable" => SslMode::Disable,
        "prefer" => SslMode::Prefer,
        _ => SslMode::Require,
    };
    Ok((mode, MakeRustlsConnect::new(config)))
}
