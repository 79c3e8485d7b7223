//! TLS as libpq's `sslmode` means it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::{TLS12, TLS13};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::db::hashed_files;
use crate::model::SYSTEM_ROOTS;

type Settings = BTreeMap<String, String>;

const VERSION_NAMES: [&str; 4] = ["tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"];

#[derive(Debug)]
struct Verifier {
    /// Without it, any certificate will do.
    chain: Option<Arc<WebPkiServerVerifier>>,
    /// The roots that may be a server's own certificate.
    pinned: Vec<CertificateDer<'static>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext, Other};
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The name is looked at last, so the chain is sound.
            Ok(_) | Err(Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {}
            // A self-signed certificate calls itself an authority, which libpq allows in a server and rustls does not.
            Err(Error::InvalidCertificate(Other(_))) if self.pinned.contains(certificate) => {}
            Err(error) => return Err(error),
        }
        if self.checks_name {
            verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = read.with_context(|| format!("cannot read the certificates in {path}"))?;
    Some(found).filter(|found| !found.is_empty()).with_context(|| format!("{path} has no PEM certificate"))
}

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

fn verifier(options: &Settings, mode: &str, provider: &Arc<CryptoProvider>) -> Result<Verifier> {
    let checks_name = mode == "verify-full";
    let algorithms = provider.signature_verification_algorithms;
    let mut roots = RootCertStore::empty();
    let mut pinned = Vec::new();
    match options.get("sslrootcert").filter(|path| *path != SYSTEM_ROOTS) {
        Some(path) => {
            pinned = certificates(path)?;
            roots.add_parsable_certificates(pinned.clone());
        }
        None if mode == "verify-ca" => bail!("sslmode=verify-ca needs sslrootcert"),
        None if checks_name => roots.roots = webpki_roots::TLS_SERVER_ROOTS.to_vec(),
        None => return Ok(Verifier { chain: None, pinned, checks_name, algorithms }),
    }
    let revoked = revocations(options)?;
    // A pinned certificate is not looked up in the lists.
    pinned.retain(|_| revoked.is_empty());
    let chain = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), provider.clone());
    let chain = chain.with_crls(revoked).enforce_revocation_expiration().build()?;
    Ok(Verifier { chain: Some(chain), pinned, checks_name, algorithms })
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
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, but it is the provider that sqlx links")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = verifier(options, mode, &provider)?;
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&versions(options)?)?;
    let config = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match (options.get("sslcert"), options.get("sslkey")) {
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key).ok().with_context(|| format!("cannot read a key in {key}"))?;
            config.with_client_auth_cert(certificates(certificate)?, key)?
        }
        (None, None) => config.with_no_client_auth(),
        _ => bail!("sslcert and sslkey go together"),
    };
    config.enable_sni = options.get("sslsni").is_none_or(|flag| flag.starts_with('1'));
    let mode = match mode {
        "disable" => SslMode::Disable,
        "prefer" => SslMode::Prefer,
        _ => SslMode::Require,
    };
    Ok((mode, MakeRustlsConnect::new(config)))
}
