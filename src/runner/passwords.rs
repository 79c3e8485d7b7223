//! Finds a connection's password: in the home, a variable, a file or a command, or where its own client would.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use tokio::sync::Mutex;

use crate::import::{option_file, pgpass, read_text};
use crate::model::address::{Address, Secret, ServerAddress, TLS_KEYS, checked_option};
use crate::model::connection::{Connection, PasswordSource};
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

fn fill_from_option_file(server: &mut ServerAddress, path: &Path) -> Result<()> {
    let mut options = option_file::read(path)?;
    // A URL that says anything of TLS says all of it.
    if !TLS_KEYS.iter().any(|key| server.options.contains_key(*key)) {
        for (key, value) in TLS_KEYS.iter().filter_map(|key| options.get_key_value(*key)) {
            server.options.insert(key.clone(), checked_option(key, value).with_context(|| path.display().to_string())?);
        }
    }
    if server.user.is_empty() {
        server.user = options.remove("user").unwrap_or_default();
    }
    // The file's password belongs to the file's user.
    if server.password.is_none() && options.get("user").is_none_or(|user| *user == server.user) {
        server.password = options.remove("password").map(Secret);
    }
    Ok(())
}

fn fill_as_psql_does(server: &mut ServerAddress) -> Result<()> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    if server.user.is_empty() {
        server.user = variable("PGUSER").or_else(|| variable("USER")).unwrap_or_default();
    }
    server.password = server.password.take().or_else(|| variable("PGPASSWORD").map(Secret));
    let in_home = || std::env::home_dir().map(|home| home.join(".pgpass"));
    if let Some(path) = variable("PGPASSFILE").map(Into::into).or_else(in_home).filter(|_| server.password.is_none()) {
        server.password = pgpass::password(&path, server)?;
    }
    Ok(())
}

pub async fn with_password(store: &Store, connection: &Connection) -> Result<Address> {
    let mut address = Address::parse(&connection.url)?;
    let is_postgres = matches!(address, Address::Postgres(_));
    if address.holds_files() && connection.password_from == PasswordSource::Client {
        return Ok(address);
    }
    let (Address::MySql(server) | Address::Postgres(server) | Address::S3(server)) = &mut address else {
        return Ok(address);
    };
    if let Some(path) = server.options.get("option-file").cloned() {
        fill_from_option_file(server, Path::new(&path))?;
    }
    match &connection.password_from {
        PasswordSource::Saved => {
            server.password = Some(
                store
                    .home
                    .secret(&connection_secret(&connection.name))?
                    .context("its saved password is gone; add the connection again")?,
            )
        }
        PasswordSource::Env(name) => {
            server.password =
                Some(Secret(std::env::var(name).ok().with_context(|| format!("the variable {name} is not set"))?))
        }
        PasswordSource::File(path) => server.password = Some(first_line(&read_text(path, option_file::LARGEST_BYTES)?)),
        PasswordSource::Command(command) => server.password = Some(from_command(command).await?),
        PasswordSource::OptionFile(path) => fill_from_option_file(server, path)?,
        PasswordSource::Client if is_postgres => fill_as_psql_does(server)?,
        PasswordSource::Client => {
            if let Some(path) = std::env::home_dir().map(|home| home.join(".my.cnf")).filter(|path| path.exists()) {
                fill_from_option_file(server, &path)?;
            }
            server.password = server.password.take().or_else(|| std::env::var("MYSQL_PWD").ok().map(Secret));
        }
    }
    Ok(address)
}
