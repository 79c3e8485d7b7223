//! What psql takes from its service file, its variables and `~/.postgresql` where a URL is silent.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::environment::Environment;
use super::pgpass;
use crate::model::{Invalid, OtherHost, SSL_MODES, SYSTEM_ROOTS, Secret, ServerAddress, TLS_ORIGIN, invalid, service};

const VARIABLES: [(&str, &str); 25] = [
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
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
const SESSION_KINDS: [&str; 6] = ["any", "read-write", "read-only", "primary", "standby", "prefer-standby"];
const FOR_SESSION: [&str; 6] =
    ["connect_timeout", "options", "timezone", "datestyle", "channel_binding", "target_session_attrs"];
const FOR_HANDSHAKE: [&str; 3] = ["sslsni", "ssl_min_protocol_version", "ssl_max_protocol_version"];

struct Setting {
    value: String,
    /// The variable, or the place in a service file or the URL.
    origin: String,
}

pub struct Settings {
    by_keyword: BTreeMap<String, Setting>,
    environment: Environment,
}

impl Settings {
    pub fn read(environment: Environment, server: &ServerAddress) -> Result<Self, Invalid> {
        let from_variable = |(keyword, name): (&str, &str)| {
            let value = environment.variable(name)?.to_owned();
            Some((keyword.to_owned(), Setting { value, origin: name.to_owned() }))
        };
        let mut by_keyword: BTreeMap<String, Setting> = VARIABLES.into_iter().filter_map(from_variable).collect();
        let service = service::find(server.options.get("service"))?;
        for (settings, origin) in [(&service.settings, service.origin.as_str()), (&server.options, "the URL")] {
            let setting = |(keyword, value): (&String, &String)| {
                (keyword.clone(), Setting { value: value.clone(), origin: format!("{keyword} of {origin}") })
            };
            by_keyword.extend(settings.iter().map(setting));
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
                ("hostaddr", address) => {
                    (address == server.host || server.options.contains_key("hostaddr")) && !on_socket
                }
                ("sslmode", mode) => mode == "allow" || SSL_MODES.contains(&mode),
                ("sslcertmode", mode) => ["allow", "disable"].contains(&mode),
                ("gssencmode", mode) => on_socket || ["prefer", "disable"].contains(&mode),
                ("channel_binding", mode) => ["disable", "prefer", "require"].contains(&mode),
                ("target_session_attrs", kind) => SESSION_KINDS.contains(&kind),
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
        let trusts_system = self.value("sslrootcert") == Some(SYSTEM_ROOTS);
        let implied = match self.value("requiressl") {
            Some(flag) if flag.starts_with('1') => Some("require"),
            _ => trusts_system.then_some("verify-full"),
        };
        options.retain(|keyword, value| keyword != "sslmode" || value != "allow");
        let mode = self.value("sslmode").or(implied).filter(|mode| *mode != "allow");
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

    /// That of one of the server's hosts.
    pub fn password(&self, server: &ServerAddress, host: &OtherHost) -> Result<Option<Secret>, Invalid> {
        if let Some(password) = self.value("password") {
            return Ok(Some(Secret(password.to_owned())));
        }
        let file = self.value("passfile").map(PathBuf::from).or(self.environment.in_home(".pgpass"));
        file.map_or(Ok(None), |file| pgpass::password(&file, server, host))
    }
}
