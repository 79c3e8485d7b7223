//! Saving, removing and testing named connections.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, bail};
use clap::Args;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::archive::{Search, describe_files, find_replicas};
use crate::db::{Db, Options};
use crate::files::Storage;
use crate::model::{
    Address, Care, Connection, Group, Invalid, PasswordSource, Secret, Step, check_name, counted, invalid_key, is_url,
    not_valid, some_of,
};
use crate::resolve::{self, connection_secret};
use crate::store::{Store, StoredJob};

const TESTED_AT_ONCE: usize = 32;

#[derive(Clone, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct NewConnection {
    /// Name that jobs and commands use for it
    pub name: String,
    /// mysql://user@host:3306/database, postgres://user@host:5432/database, sqlite:///file.db, file:///folder or s3://bucket
    pub url: String,
    /// Reach the server through this SSH host, by your own ssh and its config: HOST, USER@HOST or USER@HOST:PORT
    #[arg(long, value_name = "HOST")]
    pub via: Option<String>,
    /// Read the password from this environment variable
    #[arg(long, value_name = "NAME")]
    pub password_env: Option<String>,
    /// Read the password from the first line of this file
    #[arg(long, value_name = "FILE")]
    pub password_file: Option<PathBuf>,
    /// Read the password from this command's output
    #[arg(long, value_name = "COMMAND")]
    pub password_command: Option<String>,
    /// Read the user and the password from this MySQL option file
    #[arg(long, value_name = "FILE")]
    pub option_file: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub care: Care,
}

impl From<&Connection> for NewConnection {
    fn from(connection: &Connection) -> Self {
        let mut new = Self {
            name: connection.name.clone(),
            url: connection.url.clone(),
            care: connection.care.clone(),
            ..Self::default()
        };
        if let Ok(address) = Address::parse(&connection.url)
            && let Some(via) = address.via()
            && let Ok(direct) = address.clone().through(None)
        {
            (new.url, new.via) = (direct.to_string(), Some(via.to_owned()));
        }
        match connection.password_from.clone() {
            PasswordSource::Client | PasswordSource::Saved => {}
            PasswordSource::Env(name) => new.password_env = Some(name),
            PasswordSource::File(path) => new.password_file = Some(path),
            PasswordSource::Command(command) => new.password_command = Some(command),
            PasswordSource::OptionFile(path) => new.option_file = Some(path),
        }
        new
    }
}

/// A password, typed or in the URL, goes to a 0600 file. A replaced connection keeps its saved one if none is given.
pub async fn save(store: &Store, new: NewConnection, typed: Option<Secret>, replace: bool) -> Result<Connection> {
    check_name("connection", &new.name).map_err(not_valid("name"))?;
    let mut address = Address::parse(&new.url).map_err(not_valid("url"))?;
    if new.via.is_some() {
        address = address.through(new.via.as_deref())?;
    }
    new.care.validate()?;
    for replica in &new.care.replica {
        resolve::connection(store, replica).await.map_err(not_valid("replica"))?;
    }
    let old = store.connection(&new.name).await?;
    if old.is_some() && !replace {
        bail!(Invalid::taken("name", format!("{:?} is taken", new.name)));
    }
    let password = typed.or_else(|| address.password().cloned());
    let absolute = |path: Option<PathBuf>| path.map(std::path::absolute).transpose();
    let sources = [
        password.as_ref().map(|_| PasswordSource::Saved),
        new.password_env.map(PasswordSource::Env),
        absolute(new.password_file)?.map(PasswordSource::File),
        new.password_command.map(PasswordSource::Command),
        absolute(new.option_file)?.map(PasswordSource::OptionFile),
    ];
    let password_from = match &sources.into_iter().flatten().collect::<Vec<_>>()[..] {
        [] => old.map(|old| old.password_from).filter(|source| *source == PasswordSource::Saved).unwrap_or_default(),
        [one] => one.clone(),
        _ => invalid_key!("password", "has more than one source; give one"),
    };
    let connection = Connection { name: new.name, url: address.to_string(), password_from, care: new.care };
    match &password {
        Some(password) => resolve::save_password(store, &connection, password)?,
        None if connection.password_from != PasswordSource::Saved => {
            store.home.forget_secret(&connection_secret(&connection.name))?
        }
        None => {}
    }
    store.save_connection(&connection).await?;
    store.audit("save connection", &connection.name, &connection.url).await?;
    Ok(connection)
}

/// Saves the password of a connection, or of a URL's account, in this home. The store is not written.
pub async fn save_password(store: &Store, target: &str, password: &Secret) -> Result<()> {
    if is_url(target) {
        return store.home.save_secret(&resolve::account_secret(&Address::parse(target)?), password);
    }
    let connection = resolve::connection(store, target).await?;
    if connection.password_from != PasswordSource::Saved {
        let source = connection.password_from.describe();
        bail!(Invalid::new(format!(
            "{target} takes its password from {source}; change that with `stowdeck conn add --replace`"
        )));
    }
    resolve::save_password(store, &connection, password)
}

/// The jobs and groups that use each connection, as "the job x".
pub(super) fn users<'a>(
    jobs: &[StoredJob],
    groups: impl IntoIterator<Item = &'a Group>,
) -> HashMap<String, Vec<String>> {
    let mut users: HashMap<String, Vec<String>> = HashMap::new();
    for StoredJob { job, .. } in jobs {
        for target in job.steps.iter().flat_map(Step::connections).collect::<HashSet<_>>() {
            users.entry(target.clone()).or_default().push(format!("the job {}", job.name));
        }
    }
    for group in groups {
        for name in group.connections() {
            users.entry(name).or_default().push(format!("the group {}", group.name));
        }
    }
    users
}

pub async fn check_unused(store: &Store, name: &str) -> Result<()> {
    if let Some(primary) = store.connections().await?.iter().find(|one| one.care.replica.iter().any(|own| own == name))
    {
        bail!("the connection {name} is a replica of the connection {}; change or delete that first", primary.name);
    }
    if let Some(users) = users(&store.jobs().await?, &store.groups().await?).get(name) {
        let users = some_of(users.iter().map(String::as_str));
        bail!("the connection {name} is used by {users}; change or delete them first");
    }
    Ok(())
}

pub async fn remove(store: &Store, name: &str) -> Result<()> {
    resolve::connection(store, name).await?;
    check_unused(store, name).await?;
    store.remove_connection(name).await?;
    store.home.forget_secret(&connection_secret(name))?;
    store.audit("delete connection", name, "").await
}

pub(super) async fn open(store: &Store, target: &str) -> Result<(Db, Address)> {
    let address = resolve::address(store, target).await?;
    Ok((Db::connect(&address, &Options { label: "catalog".to_owned(), ..Options::default() }).await?, address))
}

/// What answers, in one line.
pub async fn test(store: &Store, target: &str) -> Result<String> {
    let started = Instant::now();
    if store.bare_address(target).await?.is_some_and(|address| address.is_files()) {
        let storage = Storage::at(&resolve::address(store, target).await?, Options::default().deadline)?;
        return Ok(format!("{}, {} ms", describe_files(&storage).await?, started.elapsed().as_millis()));
    }
    let (mut db, address) = open(store, target).await?;
    let tables = db.engine.tables(address.named_database()).await?.len() as u64;
    let took = started.elapsed().as_millis();
    let tables = counted(tables, "table");
    let found = find_replicas(&store.home, &mut db, &Search::on(&address, &[])).await?;
    let replicas = Some(found.names().join(", ")).filter(|names| !names.is_empty());
    let read_only = if db.server().read_only { ", read-only" } else { "" };
    let replicas = replicas.map(|names| format!("; replicas: {names}")).unwrap_or_default();
    Ok(format!("{}{read_only}, {tables}, {took} ms{replicas}", db.server().version))
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Tested {
    pub name: String,
    pub ok: bool,
    /// What answered, or the error.
    pub detail: String,
}

/// Tests the named connections, many at once.
pub async fn test_all(store: &Store, names: &[String]) -> Result<Vec<Tested>> {
    let names = names.to_vec();
    for name in names.iter().filter(|name| !is_url(name)) {
        resolve::connection(store, name).await?;
    }
    let one = |(ordinal, name): (usize, String)| async move {
        let result = test(store, &name).await;
        let name = if is_url(&name) { "URL".to_owned() } else { name };
        (ordinal, Tested { name, ok: result.is_ok(), detail: result.unwrap_or_else(|error| format!("{error:#}")) })
    };
    // In any order, so that a server that does not answer holds up no other.
    let mut tested: Vec<_> =
        stream::iter(names.into_iter().enumerate()).map(one).buffer_unordered(TESTED_AT_ONCE).collect().await;
    tested.sort_by_key(|(ordinal, _)| *ordinal);
    Ok(tested.into_iter().map(|(_, tested)| tested).collect())
}

pub async fn test_every(store: &Store) -> Result<Vec<Tested>> {
    test_all(store, &store.connections().await?.into_iter().map(|connection| connection.name).collect::<Vec<_>>()).await
}
