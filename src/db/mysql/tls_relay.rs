//! TLS for a certificate of X.509 version 1, which sqlx cannot read even where it is to verify nothing.
//!
//! sqlx takes no verifier and no stream of ours. So it speaks in the clear to a socket in a private folder, which is
//! there for that one connection, and this relay does the TLS.

use std::io;
use std::sync::Arc;

use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlSslMode};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::tls;
use crate::db::trust::{Verifier, provider, with_identity};
use crate::model::ServerAddress;

const CLIENT_SSL: u8 = 0x08;
/// A request for TLS is this much of the answer to the server's greeting.
const REQUEST_BYTES: usize = 32;
const FAST_LOGIN_DONE: [u8; 2] = [1, 3];
const PASSWORD_WANTED: [u8; 2] = [1, 4];

pub fn is_needed(error: &sqlx::Error) -> bool {
    let cause = match error {
        sqlx::Error::Io(error) => error.get_ref().and_then(|cause| cause.downcast_ref()),
        sqlx::Error::Tls(cause) => cause.downcast_ref(),
        _ => None,
    };
    let Some(rustls::Error::InvalidCertificate(CertificateError::Other(other))) = cause else { return false };
    other.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion)
}

/// A packet's number and its content.
async fn receive(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let head = from.read_u32_le().await?;
    let mut content = vec![0; (head & 0xff_ffff) as usize];
    from.read_exact(&mut content).await?;
    Ok(((head >> 24) as u8, content))
}

async fn send(to: &mut (impl AsyncWrite + Unpin), number: u8, content: &[u8]) -> io::Result<()> {
    let head = content.len() as u32 | u32::from(number) << 24;
    to.write_all(&[&head.to_le_bytes(), content].concat()).await?;
    to.flush().await
}

async fn log_in<S: AsyncRead + AsyncWrite + Unpin>(
    client: &mut UnixStream,
    address: &ServerAddress,
    mut server: S,
) -> io::Result<TlsStream<S>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier::of_any_certificate()));
    let config = with_identity(builder, tls::identity_files(&address.options)).map_err(io::Error::other)?;
    let (_, greeting) = receive(&mut server).await?;
    send(client, 0, &greeting).await?;
    let (_, mut answer) = receive(client).await?;
    answer[1] |= CLIENT_SSL;
    send(&mut server, 1, &answer[..REQUEST_BYTES]).await?;
    let name = ServerName::try_from(address.host.clone()).map_err(io::Error::other)?;
    let mut server = TlsConnector::from(Arc::new(config)).connect(name, server).await?;
    send(&mut server, 2, &answer).await?;
    loop {
        let (number, content) = receive(&mut server).await?;
        // Knowing of no TLS, sqlx would ask for a key to encrypt it with.
        if content == PASSWORD_WANTED {
            let password = address.password.as_ref().map_or("", |password| &password.0);
            send(&mut server, number.wrapping_add(1), &[password.as_bytes(), &[0]].concat()).await?;
            continue;
        }
        send(client, number, &content).await?;
        match content.first() {
            Some(0x00 | 0xff) => return Ok(server),
            _ if content == FAST_LOGIN_DONE => {}
            _ => send(&mut server, number.wrapping_add(1), &receive(client).await?.1).await?,
        }
    }
}

/// Has sqlx connect to a private socket, whose other end `carry` gets.
pub async fn through_socket<F: Future<Output = io::Result<()>>>(
    options: MySqlConnectOptions,
    carry: impl FnOnce(UnixStream) -> F,
) -> Result<MySqlConnection, sqlx::Error> {
    let folder = tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path)?;
    let options = options.socket(&path);
    match tokio::join!(options.connect(), async { carry(listener.accept().await?.0).await }) {
        (Err(sqlx::Error::Io(_)), Err(cause)) => Err(cause.into()),
        (connection, _) => connection,
    }
}

pub async fn connect(
    address: &ServerAddress,
    options: MySqlConnectOptions,
    server: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<MySqlConnection, sqlx::Error> {
    let relay = |mut client: UnixStream| async move {
        let mut server = log_in(&mut client, address, server).await?;
        tokio::spawn(async move { copy_bidirectional(&mut client, &mut server).await });
        Ok(())
    };
    through_socket(options.ssl_mode(MySqlSslMode::Disabled), relay).await
}
