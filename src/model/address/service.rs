//! PostgreSQL's service files, which name sets of connection settings.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::variable;
use crate::model::{Invalid, as_saved_plainly, invalid};

const LARGEST_BYTES: u64 = 1 << 20;
/// Where Debian's, PostgreSQL's own and Red Hat's builds look when `PGSYSCONFDIR` is not set.
const SYSTEM_FOLDERS: [&str; 3] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc"];

#[derive(Default)]
pub struct Service {
    pub settings: BTreeMap<String, String>,
    /// Its heading and its file.
    pub origin: String,
}

/// The first of two lines wins.
fn find_in(path: &Path, name: &str) -> Result<Option<Service>, Invalid> {
    let mut content = Vec::new();
    match std::fs::File::open(path).and_then(|file| file.take(LARGEST_BYTES + 1).read_to_end(&mut content)) {
        Err(error) => invalid!("cannot read {}: {error}", path.display()),
        Ok(length) if length as u64 > LARGEST_BYTES => invalid!("{} is larger than the limit of 1 MiB", path.display()),
        Ok(_) => {}
    }
    let (text, heading) = (as_saved_plainly(&String::from_utf8_lossy(&content)), format!("[{name}]"));
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|line| line.starts_with(&heading)) {
        return Ok(None);
    }
    let mut service = Service { origin: format!("{heading} in {}", path.display()), ..Service::default() };
    for line in lines.take_while(|line| !line.starts_with('[')) {
        let Some((keyword, value)) = line.split_once('=').filter(|(keyword, _)| !keyword.contains([' ', ':'])) else {
            invalid!("{} has a line that is not keyword=value", service.origin)
        };
        service.settings.entry(keyword.to_owned()).or_insert(value.to_owned());
    }
    Ok(Some(service))
}

/// The service that is `named`, or else the one in `PGSERVICE`. With neither it is empty.
pub fn find(named: Option<&String>) -> Result<Service, Invalid> {
    let Some(name) = named.cloned().or_else(|| variable("PGSERVICE")) else { return Ok(Service::default()) };
    let own =
        variable("PGSERVICEFILE").map(PathBuf::from).or(std::env::home_dir().map(|home| home.join(".pg_service.conf")));
    let folders = variable("PGSYSCONFDIR").map_or(SYSTEM_FOLDERS.map(str::to_owned).to_vec(), |folder| vec![folder]);
    let shared = folders.into_iter().map(|folder| Path::new(&folder).join("pg_service.conf"));
    for path in own.into_iter().chain(shared).filter(|path| path.exists()) {
        if let Some(service) = find_in(&path, &name)? {
            return Ok(service);
        }
    }
    let namer = if named.is_some() { "the connection" } else { "PGSERVICE" };
    invalid!(
        "{namer} names the service {name:?}, which no service file has; add it to ~/.pg_service.conf, or set PGSERVICEFILE"
    )
}
