//! Completes a connection's URL: with its password, wherever that is kept, and with its own client's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::sync::Mutex;

use crate::import::environment::Environment;
use crate::import::option_file::{self, ClientOptions};
use crate::import::{libpq, mysql_tls, read_text};
use crate::model::{Address, Connection, PasswordSource, Secret, ServerAddress};
use crate::store::Store;

const PASSWORD_COMMAND_DEADLINE: Duration = Duration::from_secs(30);
/// Hundreds of connections may share a command, and a vault should not be asked for each.
const REUSE_ANSWER_FOR: Duration = Duration::from_secs(10);

/// The key of a named connection's saved password.
pub fn connection_secret(name: &str) -> String {
    format!("connection {name}")
}

/// The key of the password that was taken out of a job's URL.
pub fn account_secret(address: &Address) -> String {
    format!("account {}", address.account())
}

fn account_of(connection: &Connection) -> Result<(String, Secret)> {
    Ok((format!("account of {}", connection.name), Secret(Address::parse(&connection.url)?.account())))
}

pub fn save_password(store: &Store, connection: &Connection, password: &Secret) -> Result<()> {
    store.home.save_secret(&connection_secret(&connection.name), password)?;
    let (key, account) = account_of(connection)?;
    if store.is_shared() { store.home.save_secret(&key, &account) } else { Ok(()) }
}

/// In a shared store another host can edit the connection, so the password goes only to the account that it was saved for.
pub fn saved_password(store: &Store, connection: &Connection) -> Result<Option<Secret>> {
    let (key, account) = account_of(connection)?;
    if store.is_shared() && store.home.secret(&key)? != Some(account) {
        return Ok(None);
    }
    store.home.secret(&connection_secret(&connection.name))
}

fn first_line(text: &str) -> Secret {
    Secret(text.trim_start_matches('\u{feff}').lines().next().unwrap_or_default().to_owned())
}

async fn from_command(command: &str) -> Result<Secret> {
    type Answer = Arc<Mutex<Option<(Instant, Result<Secret, String>)>>>;
    static ANSWERS: Mutex<BTreeMap<String, Answer>> = Mutex::const_new(BTreeMap::new());
    let answer = ANSWERS.lock().await.entry(command.to_owned()).or_default().clone();
    let mut answer = answer.lock().await;
    let fresh = match answer.clone().filter(|(at, _)| at.elapsed() < REUSE_ANSWER_FOR) {
        Some(fresh) => fresh,
        None => {
            let result = run_command(command).await.map_err(|error| format!("{error:#}"));
            (Instant::now(), result)
        }
    };
    answer.insert(fresh).1.clone().map_err(anyhow::Error::msg)
}

async fn run_command(command: &str) -> Result<Secret> {
    let run =
        tokio::process::Command::new("/bin/sh").args(["-c", command]).stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PASSWORD_COMMAND_DEADLINE, run)
        .await
        .context("the password command gave no answer within 30s")??;
    // Its output stays out of the error, since it may hold the password.
    if !output.status.success() {
        bail!("the password command failed ({})", output.status);
    }
    Ok(first_line(&String::from_utf8_lossy(&output.stdout)))
}

fn fill_account(server: &mut ServerAddress, client: &ClientOptions) {
    let user = client.values.get("user");
    if server.user.is_empty() {
        server.user = user.cloned().unwrap_or_default();
    }
    // The file's password belongs to the file's user.
    if server.password.is_none() && user.is_none_or(|user| *user == server.user) {
        server.password = client.values.get("password").cloned().map(Secret);
    }
}

fn fill_as_mysql_does(server: &mut ServerAddress, source: &PasswordSource) -> Result<()> {
    let environment = Environment::own();
    let in_url = server.options.get("option-file").map(PathBuf::from);
    let for_password = if let PasswordSource::OptionFile(path) = source { Some(path.clone()) } else { None };
    let paths: Vec<PathBuf> = in_url.into_iter().chain(for_password).collect();
    let mut tls = ClientOptions::default();
    for path in &paths {
        let mut named = ClientOptions::named(path, &environment)?;
        fill_account(server, &named);
        named.tls.append(&mut tls.tls);
        tls = named;
    }
    if paths.is_empty() {
        tls = ClientOptions::usual(&environment)?;
    }
    mysql_tls::fill(&mut server.options, &tls)?;
    if *source == PasswordSource::Client && server.password.is_none() {
        fill_account(server, &if paths.is_empty() { tls } else { ClientOptions::usual(&environment)? });
        server.password = server.password.take().or_else(|| std::env::var("MYSQL_PWD").ok().map(Secret));
    }
    Ok(())
}

fn fill_as_psql_does(server: &mut ServerAddress, source: &PasswordSource) -> Result<()> {
    if let PasswordSource::OptionFile(path) = source {
        fill_account(server, &ClientOptions::named(path, &Environment::own())?);
    }
    let settings = libpq::Settings::read(Environment::own(), server)?;
    settings.fill(server)?;
    let mut passwords = Vec::new();
    for host in server.hosts() {
        let is_left_to_psql = *source == PasswordSource::Client && server.password.is_none();
        passwords.push(if is_left_to_psql { settings.password(server, &host)? } else { server.password.clone() });
    }
    let places = [&mut server.password].into_iter().chain(server.other_hosts.iter_mut().map(|host| &mut host.password));
    places.zip(passwords).for_each(|(place, password)| *place = password);
    Ok(())
}

/// The password, unless it is left to the client's own files and variables.
async fn own_password(store: &Store, connection: &Connection) -> Result<Option<Secret>> {
    Ok(Some(match &connection.password_from {
        PasswordSource::Saved => saved_password(store, connection)?.with_context(|| {
            format!(
                "its saved password is gone, or was never on this host; run `stowdeck conn password {}`",
                connection.name
            )
        })?,
        PasswordSource::Env(name) => {
            Secret(std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?)
        }
        PasswordSource::File(path) => first_line(&read_text(path, option_file::LARGEST_BYTES)?),
        PasswordSource::Command(command) => from_command(command).await?,
        PasswordSource::OptionFile(_) | PasswordSource::Client => return Ok(None),
    }))
}

/// Adds what the user's own client would take from its files and variables.
pub fn with_client_settings(mut address: Address, source: &PasswordSource) -> Result<Address> {
    match (&mut address, source) {
        (Address::MySql(server), _) => fill_as_mysql_does(server, source)?,
        (Address::Postgres(server), _) => fill_as_psql_does(server, source)?,
        (Address::S3(bucket), PasswordSource::OptionFile(path)) => {
            fill_account(bucket, &ClientOptions::named(path, &Environment::own())?);
        }
        _ => {}
    }
    Ok(address)
}

pub async fn with_password(store: &Store, connection: &Connection) -> Result<Address> {
    let mut address = Address::parse(&connection.url)?;
    let name = (!connection.name.is_empty()).then(|| connection.name.clone());
    if let Address::Sqlite(_, own) = &mut address {
        *own = name;
    } else if let Address::MySql(server) | Address::Postgres(server) | Address::S3(server) = &mut address {
        server.name = name;
        server.password = own_password(store, connection).await?.or(server.password.take());
    }
    with_client_settings(address, &connection.password_from)
}
