//! The URL of a bucket. It is held like a server's: the key id is the user, and the secret key the password.

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::{Secret, ServerAddress, decoded, known_options};
use crate::model::{Invalid, invalid};

const OPTIONS: [&str; 4] = ["endpoint", "region", "profile", "style"];
const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'?').add(b'#').add(b'&').add(b'+').add(b' ').add(b'@');
const ADVICE: &str = "write s3://bucket/folder?endpoint=https://host, with # / ? in a secret key as %23 %2F %3F";

/// Errors never quote the URL, which may hold a secret key.
pub fn parse(text: &str) -> Result<ServerAddress, Invalid> {
    let url = Url::parse(text).map_err(|error| Invalid::new(format!("the URL is not valid ({error}); {ADVICE}")))?;
    let has_stray_part =
        url.fragment().is_some() || [url.path(), url.query().unwrap_or_default()].concat().contains('@');
    let Some(bucket) = url.host_str().filter(|bucket| !bucket.is_empty() && !has_stray_part && url.port().is_none())
    else {
        invalid!("the URL is not valid; {ADVICE}");
    };
    let options = known_options(&url, &OPTIONS)?;
    if options.get("style").is_some_and(|style| !["path", "virtual"].contains(&style.as_str())) {
        invalid!("the URL option style is path or virtual");
    }
    let is_plain = |url: Url| ["http", "https"].contains(&url.scheme()) && url.password().is_none();
    if options.get("endpoint").is_some_and(|endpoint| !Url::parse(endpoint).is_ok_and(is_plain)) {
        invalid!("the URL option endpoint is https://HOST or http://HOST:PORT");
    }
    let folder = decoded(url.path());
    let parts: Vec<&str> = folder.split('/').filter(|part| !part.is_empty()).collect();
    if parts.iter().any(|part| [".", ".."].contains(part)) {
        invalid!("a bucket's folder cannot have . or .. in it");
    }
    Ok(ServerAddress {
        user: decoded(url.username()),
        password: url.password().map(|secret| Secret(decoded(secret))),
        host: bucket.to_owned(),
        database: Some(parts.join("/")).filter(|folder| !folder.is_empty()),
        options,
        ..ServerAddress::default()
    })
}

/// Without the secret key.
pub fn url(bucket: &ServerAddress) -> String {
    let encoded = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
    let key = utf8_percent_encode(&bucket.user, NON_ALPHANUMERIC).to_string();
    let mut url = format!("s3://{key}{}{}", if key.is_empty() { "" } else { "@" }, bucket.host);
    url.extend(bucket.database.as_ref().map(|folder| format!("/{}", encoded(folder))));
    for (ordinal, (name, value)) in bucket.options.iter().enumerate() {
        url += &format!("{}{name}={}", if ordinal == 0 { '?' } else { '&' }, encoded(value));
    }
    url
}

#[cfg(test)]
mod tests {
    use crate::model::address::Address;

    #[test]
    fn a_secret_key_is_held_apart_and_stays_out_of_errors() {
        let address = Address::parse("s3://AK:hunter%2F2@cold//a%20b/?endpoint=http://127.0.0.1:9000").unwrap();
        assert_eq!(address.password().unwrap().0, "hunter/2");
        assert_eq!(address.to_string(), "s3://AK@cold/a%20b?endpoint=http://127.0.0.1:9000");
        for url in
            ["s3://AK:hunter/2@cold", "s3://AK:12/hunter@cold", "s3://cold?endpoint=http://a:hunter%40b", "s3:///x"]
        {
            assert!(!Address::parse(url).unwrap_err().to_string().contains("hunter"));
        }
    }
}
