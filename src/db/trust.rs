//! What the engines' TLS has in common.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, SignatureScheme};
use x509_cert::der::{Decode, Encode};

use crate::model::TLS_ORIGIN;

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but it is the provider that sqlx links")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

#[derive(Debug)]
pub struct Verifier {
    /// Without it, any certificate will do.
    pub chain: Option<Arc<WebPkiServerVerifier>>,
    /// The roots that may be a server's own certificate.
    pub pinned: Vec<CertificateDer<'static>>,
    pub checks_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub fn of_any_certificate() -> Self {
        Self {
            chain: None,
            pinned: Vec::new(),
            checks_name: false,
            algorithms: provider().signature_verification_algorithms,
        }
    }
}

/// rustls reads only X.509 version 3, and OpenSSL long made version 1 by default.
fn public_key(certificate: &CertificateDer<'_>) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let key = x509_cert::Certificate::from_der(certificate)
        .and_then(|read| read.tbs_certificate.subject_public_key_info.to_der());
    let by_rustls = || Ok(ParsedCertificate::try_from(certificate)?.subject_public_key_info());
    key.map_or_else(|_| by_rustls(), |key| Ok(key.into()))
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
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let named = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let mut algorithms = named.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|algorithm| key.verify_signature(*algorithm, message, signature.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

pub fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = read.with_context(|| format!("cannot read the certificates in {path}"))?;
    Some(found).filter(|found| !found.is_empty()).with_context(|| format!("{path} has no PEM certificate"))
}

/// `files` are a client's certificate and its key. The certificate is sent unread, so it can be of any version.
pub fn with_identity(
    builder: ConfigBuilder<ClientConfig, WantsClientCert>,
    files: Option<(&String, &String)>,
) -> Result<ClientConfig> {
    let Some((certificate, key)) = files else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_file(key).ok().with_context(|| format!("cannot read a key in {key}"))?;
    let identity = CertifiedKey::new(certificates(certificate)?, provider().key_provider.load_private_key(key)?);
    Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))))
}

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
