//! The TLS settings of MySQL's and MariaDB's option files, as options of an address.

use std::collections::BTreeMap;

use super::option_file::ClientOptions;
use crate::model::{Invalid, TLS_MODES, TLS_ORIGIN, checked_option, invalid};

const FILES: [&str; 4] = ["ssl-ca", "ssl-capath", "ssl-cert", "ssl-key"];
const LISTS: [&str; 3] = ["tls-version", "ssl-cipher", "tls-ciphersuites"];
/// These only make a handshake quicker.
const NEEDLESS: [&str; 2] = ["ssl-session-data", "ssl-session-data-continue-on-failed-reuse"];

/// The two clients spell a mode differently, and one file may serve both, so the strictest spelling counts.
fn mode(client: &ClientOptions, url: &BTreeMap<String, String>) -> Result<Option<String>, Invalid> {
    let switch = |key: &str| client.tls.get(key).map(|setting| setting.is_on());
    let named = client.tls.get("ssl-mode").map(|setting| {
        checked_option("ssl-mode", &setting.value)
            .map_err(|error| Invalid::new(format!("{}: {error}", setting.file.display())))
    });
    let named = named.transpose()?;
    let is_off = named.as_deref().map_or(switch("ssl") == Some(false), |mode| mode == "disabled");
    let has_authority = ["ssl-ca", "ssl-capath"].iter().any(|key| client.tls.contains_key(*key));
    let asked = [
        named.as_deref(),
        is_off.then_some("disabled"),
        url.contains_key("ssl-cert").then_some("preferred"),
        (switch("ssl") == Some(true) && !is_off).then_some("required"),
        (url.contains_key("ssl-ca") || (has_authority && !is_off)).then_some("verify_ca"),
        (switch("ssl-verify-server-cert") == Some(true)).then_some("verify_identity"),
    ];
    Ok(TLS_MODES.into_iter().rfind(|mode| asked.contains(&Some(mode))).map(str::to_owned))
}

/// Adds to a URL's `options` what they leave out. A setting that cannot be honoured is refused.
pub fn fill(options: &mut BTreeMap<String, String>, client: &ClientOptions) -> Result<(), Invalid> {
    if !options.contains_key("ssl-mode") {
        options.extend(mode(client, options)?.map(|mode| ("ssl-mode".to_owned(), mode)));
    }
    if options.get("ssl-mode").is_some_and(|mode| mode == "disabled") {
        return Ok(());
    }
    let mut origins = Vec::new();
    for (key, setting) in &client.tls {
        origins.push(setting.file.display().to_string());
        let value = match key.as_str() {
            "ssl" | "ssl-mode" | "ssl-verify-server-cert" => continue,
            "ssl-fips-mode" if !setting.is_on() => continue,
            key if NEEDLESS.contains(&key) => continue,
            key if FILES.contains(&key) => checked_option(key, &setting.value)?,
            key if LISTS.contains(&key) => setting.value.clone(),
            _ => invalid!(
                "{} sets {key}, which stowdeck cannot honour; to go without it, end that file with a [stowdeck] \
                 group that has the line {key}=, or name another option file",
                setting.file.display()
            ),
        };
        options.entry(key.clone()).or_insert(value);
    }
    origins.sort();
    origins.dedup();
    options.extend((!origins.is_empty()).then(|| (TLS_ORIGIN.to_owned(), origins.join(", "))));
    Ok(())
}
