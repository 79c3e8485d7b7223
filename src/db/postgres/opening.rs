//! Opens a connection to the first of a URL's hosts that will do.

use std::future::poll_fn;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::JoinHandle;
use tokio_postgres::config::ChannelBinding;
use tokio_postgres::error::DbError as Notice;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, Client, Config, Connection, SimpleQueryMessage};

use super::errors::translate;
use super::tls;
use crate::db::tunnel::{LOGIN_TAKES, Tunnel};
use crate::db::{DbError, DbResult, Failure, origin_hint};
use crate::model::{OtherHost, ServerAddress};
use crate::store::{StoreConnection, Unavailable};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

pub type Opened = (Client, JoinHandle<()>, UnboundedReceiver<Box<Notice>>);

fn config(address: &ServerAddress, host: &OtherHost, name: &str) -> Config {
    let option = |key: &str| address.options.get(key).map(String::as_str);
    let mut config = Config::new();
    config.host(option("socket").unwrap_or(&host.host)).port(host.port);
    config.application_name(name).keepalives_idle(Duration::from_secs(30));
    if let Some(ip) = option("hostaddr").and_then(|ip| ip.parse().ok()) {
        config.hostaddr(ip);
    }
    if !address.user.is_empty() {
        config.user(&address.user);
    }
    if let Some(password) = &host.password {
        config.password(&password.0);
    }
    if let Some(database) = &address.database {
        config.dbname(database);
    }
    if let Some(options) = option("options") {
        config.options(options);
    }
    config.channel_binding(match option("channel_binding") {
        Some("require") => ChannelBinding::Require,
        Some("disable") => ChannelBinding::Disable,
        _ => ChannelBinding::Prefer,
    });
    config
}

async fn open_host(address: &ServerAddress, host: &OtherHost, server_name: &str, name: &str) -> DbResult<Opened> {
    let hint = origin_hint(&address.options);
    // psql uses no TLS on a socket, whatever it is told.
    let is_socket = host.host.starts_with('/') || address.options.contains_key("socket");
    let (mode, mut tls) = tls::connector(&if is_socket { Default::default() } else { address.options.clone() })
        .map_err(|error| DbError::new(Failure::Other, format!("{server_name}: {error:#}{hint}")))?;
    let mut config = config(address, host, name);
    config.ssl_mode(mode);
    let explain = |error| match translate(server_name, &error) {
        own if own.failure == Failure::Other && error.as_db_error().is_none() => {
            DbError::new(Failure::Other, own.message + &hint)
        }
        other => other,
    };
    let Some(via) = address.via() else { return config.connect(tls).await.map(pumped).map_err(explain) };
    let place = OtherHost { host: address.options.get("hostaddr").unwrap_or(&host.host).clone(), ..host.clone() };
    let failed = |cause: String| DbError::new(Failure::Other, format!("{server_name}: {cause}"));
    let tls = MakeTlsConnect::<UnixStream>::make_tls_connect(&mut tls, &host.host);
    let tls = tls.map_err(|error| failed(error.to_string()))?;
    let (tunnel, stream) = Tunnel::open(via, &place.to_string()).await.map_err(|error| failed(error.to_string()))?;
    tunnel.conclude(server_name, config.connect_raw(stream, tls).await.map(pumped).map_err(explain)).await
}

fn pumped<S, T>((client, mut connection): (Client, Connection<S, T>)) -> Opened
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (heard, notices) = unbounded_channel();
    let pump = tokio::spawn(async move {
        // Its error also reaches whoever uses the client next.
        while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
            if let AsyncMessage::Notice(notice) = message {
                let _ = heard.send(Box::new(notice));
            }
        }
    });
    (client, pump, notices)
}

/// Fails unless the session is of the `kind` that `target_session_attrs` names.
async fn check_kind(client: &Client, kind: &str, server_name: &str) -> DbResult<()> {
    let condition = match kind {
        "read-write" => "NOT current_setting('transaction_read_only')::bool",
        "read-only" => "current_setting('transaction_read_only')::bool",
        "primary" => "NOT pg_is_in_recovery()",
        "standby" => "pg_is_in_recovery()",
        _ => return Ok(()),
    };
    let answer = client.simple_query(&format!("SELECT WHERE {condition}")).await;
    if answer
        .map_err(|error| translate(server_name, &error))?
        .iter()
        .any(|part| matches!(part, SimpleQueryMessage::Row(_)))
    {
        return Ok(());
    }
    Err(DbError::new(Failure::Lost, format!("{server_name}: it is not {kind}, as target_session_attrs asks")))
}

/// As in psql, a host that answers and refuses the login ends the search.
pub async fn open(address: &ServerAddress, server_name: &str, name: &str, deadline: Duration) -> DbResult<Opened> {
    let asked =
        address.options.get("connect_timeout").and_then(|seconds| seconds.parse().ok()).filter(|seconds| *seconds > 0);
    let deadline = asked.map_or(CONNECT_DEADLINE, Duration::from_secs).min(deadline)
        + address.via().map_or(Duration::ZERO, |_| LOGIN_TAKES);
    let kinds = match address.options.get("target_session_attrs").map_or("any", String::as_str) {
        "prefer-standby" => vec!["standby", "any"],
        kind => vec![kind],
    };
    let mut causes = Vec::new();
    for kind in kinds {
        causes.clear();
        for host in address.hosts() {
            let server_name = &if address.other_hosts.is_empty() { server_name.to_owned() } else { host.to_string() };
            let opening = async {
                let opened = open_host(address, &host, server_name, name).await?;
                check_kind(&opened.0, kind, server_name).await.map(|()| opened)
            };
            match tokio::time::timeout(deadline, opening).await {
                Err(_) => causes.push(format!("{server_name}: no answer")),
                Ok(Err(error)) if error.failure == Failure::Lost => causes.push(error.message),
                Ok(opened) => return opened,
            }
        }
    }
    Err(DbError::new(Failure::Lost, causes.join("; ")))
}

/// A connection to a shared store, made as any other to PostgreSQL is.
pub async fn store_connection(
    address: &ServerAddress,
    server_name: &str,
    name: &str,
) -> anyhow::Result<StoreConnection> {
    match open(address, server_name, name, CONNECT_DEADLINE).await {
        Ok((client, pump, _)) => Ok(StoreConnection(client, pump)),
        Err(error) if error.failure == Failure::Lost => Err(Unavailable(error.message).into()),
        Err(error) => Err(anyhow::anyhow!("cannot connect to the store at {}", error.message)),
    }
}
