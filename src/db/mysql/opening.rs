//! Opens a connection, directly or through an SSH host.

use std::io;
use std::time::Duration;

use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection};
use tokio::net::TcpStream;

use super::errors::translate;
use super::tls_relay::through_socket;
use super::{tls, tls_relay};
use crate::db::tunnel::{LOGIN_TAKES, Tunnel};
use crate::db::{DbError, DbResult, Failure, origin_hint};
use crate::model::{OtherHost, ServerAddress};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

fn connect_options(address: &ServerAddress) -> Result<MySqlConnectOptions, sqlx::Error> {
    // sqlx would otherwise set a zone and a mode of its own, and hide those that a DBA's client gets.
    let server = MySqlConnectOptions::new().host(&address.host).port(address.port);
    let mut options =
        server.pipes_as_concat(false).no_engine_substitution(false).timezone(None).disable_statement_logging();
    if !address.user.is_empty() {
        options = options.username(&address.user);
    }
    if let Some(password) = address.password.as_ref().filter(|password| !password.0.is_empty()) {
        options = options.password(&password.0);
    }
    if let Some(socket) = address.options.get("socket") {
        options = options.socket(socket);
    }
    tls::configure(options, &address.options)
}

fn connect_error(address: &ServerAddress, server_name: &str, error: &sqlx::Error) -> DbError {
    let translated = translate(server_name, error);
    let is_handshake = match error {
        sqlx::Error::Io(error) => error.kind() == io::ErrorKind::InvalidData,
        other => matches!(other, sqlx::Error::Tls(_) | sqlx::Error::Configuration(_)),
    };
    let hint = match translated.failure {
        _ if is_handshake => origin_hint(&address.options),
        Failure::Denied if address.password.is_none() => {
            "; no password was given: put it in ~/.my.cnf, or use `stowdeck conn add --ask-password`".to_owned()
        }
        _ => String::new(),
    };
    DbError::new(translated.failure, translated.message + &hint)
}

/// `tunnel` gets the last one that was started.
async fn connect(address: &ServerAddress, tunnel: &mut Option<Tunnel>) -> Result<MySqlConnection, sqlx::Error> {
    let options = connect_options(address)?;
    let place = &OtherHost { host: address.host.clone(), port: address.port, password: None }.to_string();
    let opened = match address.via() {
        None => options.connect().await,
        Some(via) => {
            let tunnel = &mut *tunnel;
            let carry = |client: tokio::net::UnixStream| async move {
                *tunnel = Some(Tunnel::over(client.into_std()?, via, place).await?);
                Ok(())
            };
            through_socket(options.clone(), carry).await
        }
    };
    let may_relay = tls::verifies_nothing(&address.options) && !address.options.contains_key("socket");
    match (opened, address.via()) {
        (Err(error), None) if may_relay && tls_relay::is_needed(&error) => {
            let server = TcpStream::connect((address.host.as_str(), address.port)).await?;
            server.set_nodelay(true)?;
            tls_relay::connect(address, options, server).await
        }
        (Err(error), Some(via)) if may_relay && tls_relay::is_needed(&error) => {
            *tunnel = None;
            let (second, server) = Tunnel::open(via, place).await?;
            *tunnel = Some(second);
            tls_relay::connect(address, options, server).await
        }
        (opened, _) => opened,
    }
}

pub async fn open(address: &ServerAddress, server_name: &str, deadline: Duration) -> DbResult<MySqlConnection> {
    let deadline = CONNECT_DEADLINE.min(deadline) + address.via().map_or(Duration::ZERO, |_| LOGIN_TAKES);
    let mut tunnel = None;
    let opened = match tokio::time::timeout(deadline, connect(address, &mut tunnel)).await {
        Ok(result) => result.map_err(|error| connect_error(address, server_name, &error)),
        Err(_) => Err(DbError::new(Failure::Lost, format!("{server_name}: no answer"))),
    };
    match tunnel {
        Some(tunnel) => tunnel.conclude(server_name, opened).await,
        None => opened,
    }
}
