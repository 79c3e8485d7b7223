//! What psql takes from its service file, its variables and `~/.postgresql` where a URL is silent.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::{pgpass, read_commented_text};
use crate::model::{Invalid, SSL_MODES, SYSTEM_ROOTS, Secret, ServerAddress, TLS_ORIGIN, invalid};

const LARGEST_BYTES: u64 = 1 << 20;
/// Where Debian's, PostgreSQL's own and Red Hat's builds look when `PGSYSCONFDIR` is not set.
const SYSTEM_FOLDERS: [&str; 3] = ["/etc/postgresql-common", "/etc/sysconfig/pgsql", "/etc"];
const VARIABLES: [(&str, &str); 24] = [
    ("hostaddr", "PGHOSTADDR"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("timezone", "PGTZ"),
    ("datestyle", "PGDATESTYLE"),
    ("sslmode", "PGSSLMODE"),
    ("requiressl", "PGREQUIRESSL"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
];
const FOR_SESSION: [&str; 5] = ["options", "timezone", "datestyle", "channel_binding", "target_session_attrs"];
const FOR_HANDSHAKE: [&str; 3] = ["sslsni", "ssl_min_protocol_version", "ssl_max_protocol_version"];

struct Setting {
    value: String,
    /// The variable, or the ordinal in a service file.
    origin: String,
}

pub struct Settings {
    by_keyword: BTreeMap<String, Setting>,
    environment: Environment,
}

/// The settings of `[name]`, if the file has that group. The first of two lines wins.
fn service_in(path: &Path, name: &str) -> Result<Option<BTreeMap<String, Setting>>, Invalid> {
    let text = read_commented_text(path, LARGEST_BYTES)?;
    let heading = format!("[{name}]");
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    if !lines.any(|line| line.starts_with(&heading)) {
        return Ok(None);
    }
    let mut settings = BTreeMap::new();
    for line in lines.take_while(|line| !line.starts_with('[')) {
        let Some((keyword, value)) = line.split_once('=').filter(|(keyword, _)| !keyword.contains([' ', ':'])) else {
            invalid!("{heading} in {} has a line that is not keyword=value; fix it, or unset PGSERVICE", path.display())
        };
        let origin = format!("{keyword} of {heading} in {}", path.display());
        settings.entry(keyword.to_owned()).or_insert(Setting { value: value.to_owned(), origin });
    }
    Ok(Some(settings))
}

fn service(environment: &Environment, name: &str) -> Result<BTreeMap<String, Setting>, Invalid> {
    let own = environment.variable("PGSERVICEFILE").map(PathBuf::from).or(environment.in_home(".pg_service.conf"));
    let folders = environment.variable("PGSYSCONFDIR").map_or(SYSTEM_FOLDERS.to_vec(), |folder| vec![folder]);
    let shared = folders.into_iter().map(|folder| Path::new(folder).join("pg_service.conf"));
    for path in own.into_iter().chain(shared).filter(|path| path.exists()) {
        if let Some(settings) = service_in(&path, name)? {
            return Ok(settings);
        }
    }
    invalid!("PGSERVICE names the service {name:?}, which no service file has; unset it, or set PGSERVICEFILE")
}

impl Settings {
    pub fn read(environment: Environment) -> Result<Self, Invalid> {
        let from_variable = |(keyword, name): (&str, &str)| {
            let value = environment.variable(name)?.to_owned();
            Some((keyword.to_owned(), Setting { value, origin: name.to_owned() }))
        };
        let mut by_keyword: BTreeMap<String, Setting> = VARIABLES.into_iter().filter_map(from_variable).collect();
        if let Some(name) = environment.variable("PGSERVICE") {
            by_keyword.extend(service(&environment, name)?);
        }
        by_keyword.retain(|_, setting| !setting.value.is_empty());
        Ok(Self { by_keyword, environment })
    }

    fn value(&self, keyword: &str) -> Option<&str> {
        self.by_keyword.get(keyword).map(|setting| setting.value.as_str())
    }

    /// The file that `keyword` names, or else the one in `~/.postgresql`.
    fn file(&self, keyword: &str, usual: &str) -> Option<PathBuf> {
        let named = self.value(keyword).map(|path| self.environment.path(path));
        named.or_else(|| Some(self.environment.in_home(".postgresql")?.join(usual)))
    }

    fn refuse_what_cannot_be_honoured(&self, server: &ServerAddress) -> Result<(), Invalid> {
        let on_socket = server.options.contains_key("socket");
        for (keyword, Setting { value, origin }) in &self.by_keyword {
            let is_honoured = match (keyword.as_str(), value.as_str()) {
                ("hostaddr", address) => address == server.host && !on_socket,
                ("sslmode", mode) => mode == "allow" || SSL_MODES.contains(&mode),
                ("sslcertmode", mode) => ["allow", "disable"].contains(&mode),
                ("gssencmode", mode) => on_socket || ["prefer", "disable"].contains(&mode),
                ("channel_binding", mode) => ["disable", "prefer", "require"].contains(&mode),
                ("target_session_attrs", kind) => ["any", "prefer-standby", "read-write", "read-only"].contains(&kind),
                ("requirepeer", _) => !on_socket,
                ("require_auth", _) => false,
                _ => true,
            };
            if !is_honoured {
                invalid!("{origin} is {value:?}, which stowdeck cannot honour; unset it for stowdeck");
            }
        }
        Ok(())
    }

    fn fill_tls(&self, options: &mut BTreeMap<String, String>) -> Result<(), Invalid> {
        let trusts_system =
            options.get("sslrootcert").map(String::as_str).or(self.value("sslrootcert")) == Some(SYSTEM_ROOTS);
        let implied = match self.value("requiressl") {
            Some(flag) if flag.starts_with('1') => Some("require"),
            _ => trusts_system.then_some("verify-full"),
        };
        let own_mode = options.get("sslmode").cloned();
        let mode = own_mode.as_deref().or(self.value("sslmode")).or(implied).filter(|mode| *mode != "allow");
        if trusts_system && mode != Some("verify-full") {
            invalid!("sslrootcert=system trusts every public authority, so it needs sslmode=verify-full");
        }
        if mode == Some("disable") {
            options.insert("sslmode".to_owned(), "disable".to_owned());
            return Ok(());
        }
        // Under `prefer` psql goes on in the clear when a certificate fails, so its roots promise nothing.
        let roots = match (mode, self.file("sslrootcert", "root.crt")) {
            _ if trusts_system => Some(SYSTEM_ROOTS.into()),
            (None | Some("prefer"), _) => None,
            (Some("verify-ca" | "verify-full"), named) if self.value("sslrootcert").is_some() => named,
            (_, file) => file.filter(|file| file.exists()),
        };
        let revoked_folder = self.value("sslcrldir").map(|folder| self.environment.path(folder));
        let revoked = if revoked_folder.is_none() || self.value("sslcrl").is_some() {
            self.file("sslcrl", "root.crl")
        } else {
            None
        };
        let certificate = self.file("sslcert", "postgresql.crt").filter(|file| file.exists());
        let certificate = if self.value("sslcertmode") != Some("disable") { certificate } else { None };
        let has_certificate = certificate.is_some() || options.contains_key("sslcert");
        let files = [
            ("sslrootcert", roots),
            ("sslcrl", revoked.filter(|file| file.exists())),
            ("sslcrldir", revoked_folder),
            ("sslcert", certificate),
            ("sslkey", if has_certificate { self.file("sslkey", "postgresql.key") } else { None }),
        ];
        let files = files.map(|(keyword, file)| (keyword, file.map(|file| file.display().to_string())));
        let values = FOR_HANDSHAKE.map(|keyword| (keyword, self.value(keyword).map(str::to_owned)));
        let mut origins = Vec::new();
        for (keyword, value) in [("sslmode", mode.map(str::to_owned))].into_iter().chain(files).chain(values) {
            if let Some(value) = value
                && !options.contains_key(keyword)
            {
                let shown = format!("{keyword}={value}");
                origins.push(self.by_keyword.get(keyword).map_or(shown, |setting| setting.origin.clone()));
                options.insert(keyword.to_owned(), value);
            }
        }
        options.extend((!origins.is_empty()).then(|| (TLS_ORIGIN.to_owned(), origins.join(", "))));
        Ok(())
    }

    /// Adds all but the password. A setting that cannot be honoured is refused.
    pub fn fill(&self, server: &mut ServerAddress) -> Result<(), Invalid> {
        self.refuse_what_cannot_be_honoured(server)?;
        if server.user.is_empty() {
            server.user = self.value("user").or(self.environment.variable("USER")).unwrap_or_default().to_owned();
        }
        server.database = server.database.take().or(self.value("dbname").map(str::to_owned));
        for keyword in FOR_SESSION {
            let value = self.value(keyword).filter(|value| !value.eq_ignore_ascii_case("default"));
            server.options.extend(value.map(|value| (keyword.to_owned(), value.to_owned())));
        }
        // psql uses no TLS on a socket, whatever it is told.
        if server.options.contains_key("socket") { Ok(()) } else { self.fill_tls(&mut server.options) }
    }

    pub fn password(&self, server: &ServerAddress) -> Result<Option<Secret>, Invalid> {
        if let Some(password) = self.value("password") {
            return Ok(Some(Secret(password.to_owned())));
        }
        let file = self.value("passfile").map(PathBuf::from).or(self.environment.in_home(".pgpass"));
        file.map_or(Ok(None), |file| pgpass::password(&file, server))
    }
}
