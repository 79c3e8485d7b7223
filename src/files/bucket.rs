//! Objects in an S3-compatible bucket. The endpoint and the keys come from the URL, the environment or the
//! credentials file, and from nowhere else.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use reqwest::{Client, Method, StatusCode};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};
use tokio::time::{sleep, timeout};
use url::Url;

use crate::db::{DbError, Failure};
use crate::model::{ServerAddress, clipped, duration};
use crate::store::if_present;

const SIGNED_FOR: Duration = Duration::from_secs(900);
/// Services ask for a few quick tries. After these the move reconnects, with its own patience.
const RETRY_WAITS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
/// An upload may take the deadline, and a second more for each of these.
const SLOWEST_BYTES_PER_SECOND: usize = 128 << 10;

pub struct Bucket {
    bucket: rusty_s3::Bucket,
    credentials: Credentials,
    /// Empty, or ending in a slash.
    prefix: String,
    client: Client,
    deadline: Duration,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// One section of an AWS credentials file.
fn profile(text: &str, wanted: &str) -> HashMap<String, String> {
    let mut section = "";
    let mut settings = HashMap::new();
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        if let Some((name, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            section = name.trim();
        } else if let Some((key, value)) = line.split_once('=')
            && section == wanted
        {
            settings.insert(key.trim().to_lowercase(), value.trim().to_owned());
        }
    }
    settings
}

fn credentials(address: &ServerAddress) -> Result<Credentials> {
    if let Some(secret) = &address.password {
        return Ok(Credentials::new(&address.user, &secret.0));
    }
    let from = |setting: &dyn Fn(&str) -> Option<String>| {
        let key = setting("AWS_ACCESS_KEY_ID").filter(|key| address.user.is_empty() || *key == address.user)?;
        let token = setting("AWS_SESSION_TOKEN").unwrap_or_default();
        Some(Credentials::new_with_token(key, setting("AWS_SECRET_ACCESS_KEY")?, token))
    };
    let named = address.options.get("profile").cloned();
    if let Some(credentials) = from(&variable)
        && named.is_none()
    {
        return Ok(credentials);
    }
    let usual = || Some(std::env::home_dir()?.join(".aws/credentials"));
    let path = variable("AWS_SHARED_CREDENTIALS_FILE").map(PathBuf::from).or_else(usual).unwrap_or_default();
    let text = if_present(std::fs::read_to_string(&path)).with_context(|| format!("cannot read {}", path.display()))?;
    let name = named.or_else(|| variable("AWS_PROFILE")).unwrap_or_else(|| "default".to_owned());
    let settings = profile(&text.unwrap_or_default(), &name);
    from(&|key| settings.get(&key.to_lowercase()).cloned()).with_context(|| {
        format!(
            "there are no keys for the bucket {}; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add the profile [{name}] to {}",
            address.host,
            path.display()
        )
    })
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

impl Bucket {
    pub fn at(address: &ServerAddress, deadline: Duration) -> Result<Self> {
        let given = |option: &str, variables: [&str; 2]| {
            address.options.get(option).cloned().or_else(|| variables.into_iter().find_map(variable))
        };
        let Some(endpoint) = given("endpoint", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]) else {
            bail!(
                "the bucket {} has no endpoint; add ?endpoint=https://HOST to its URL, or set AWS_ENDPOINT_URL",
                address.host
            );
        };
        let endpoint = Url::parse(&endpoint).ok().filter(|url| url.has_host() && url.password().is_none());
        let endpoint = endpoint.context("the bucket's endpoint is not of the form https://HOST or http://HOST:PORT")?;
        let region = given("region", ["AWS_REGION", "AWS_DEFAULT_REGION"]).unwrap_or_else(|| "us-east-1".to_owned());
        let style = match address.options.get("style").map(String::as_str) {
            Some("virtual") => UrlStyle::VirtualHost,
            _ => UrlStyle::Path,
        };
        let bucket = rusty_s3::Bucket::new(endpoint, style, address.host.clone(), region)
            .map_err(|error| anyhow!("cannot use the bucket {} at its endpoint: {error}", address.host))?;
        Ok(Self {
            bucket,
            credentials: credentials(address)?,
            prefix: address.database.as_ref().map(|prefix| format!("{prefix}/")).unwrap_or_default(),
            // A redirect would carry the rows to a host that the user never named.
            client: Client::builder().redirect(reqwest::redirect::Policy::none()).build()?,
            deadline,
        })
    }

    pub fn locate(&self, name: &str) -> String {
        format!("s3://{}/{}", self.bucket.name(), self.key(name))
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// `None` when there is no such key. Errors never quote the URL, which has a signature.
    async fn try_once(&self, method: Method, url: Url, body: Bytes) -> Result<Option<Bytes>, DbError> {
        let host = url.authority().to_owned();
        let lost = |cause: String| DbError::new(Failure::Lost, format!("{host}: {cause}"));
        let broken = |error: reqwest::Error| lost(anyhow!(error.without_url()).root_cause().to_string());
        let silent = |_| lost(format!("no answer within {}", duration(self.deadline)));
        let allowed = self.deadline + Duration::from_secs((body.len() / SLOWEST_BYTES_PER_SECOND) as u64);
        let sending = self.client.request(method, url).body(body).send();
        let mut response = timeout(allowed, sending).await.map_err(silent)?.map_err(broken)?;
        let mut content = Vec::with_capacity(response.content_length().unwrap_or(0).min(64 << 20) as usize);
        while let Some(part) = timeout(self.deadline, response.chunk()).await.map_err(silent)?.map_err(broken)? {
            content.extend_from_slice(&part);
        }
        let status = response.status();
        if status.is_success() {
            return Ok(Some(content.into()));
        }
        let answer = String::from_utf8_lossy(&content);
        let [code, message] = ["Code", "Message"].map(|name| element(&answer, name).unwrap_or_default());
        let failure = match status {
            StatusCode::NOT_FOUND if code == "NoSuchKey" => return Ok(None),
            StatusCode::INSUFFICIENT_STORAGE | StatusCode::NOT_IMPLEMENTED => Failure::Other,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT => Failure::Lost,
            _ if status.is_server_error() || code == "RequestTimeout" => Failure::Lost,
            _ => Failure::Other,
        };
        let said = clipped(format!("HTTP {} {code} {message}", status.as_u16()).trim(), 300);
        Err(DbError::new(failure, format!("{host} answered {said}")))
    }

    /// Every request that is sent here can be repeated without harm.
    async fn send(&self, method: Method, action: impl S3Action<'_>, body: Bytes) -> Result<Option<Bytes>> {
        let mut waits = RETRY_WAITS.into_iter();
        loop {
            match (self.try_once(method.clone(), action.sign(SIGNED_FOR), body.clone()).await, waits.next()) {
                (Err(error), Some(wait)) if error.failure == Failure::Lost => sleep(wait).await,
                (answer, _) => return Ok(answer?),
            }
        }
    }

    pub(super) async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        let key = self.key(name);
        self.send(Method::PUT, self.bucket.put_object(Some(&self.credentials), &key), content).await.map(drop)
    }

    pub(super) async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let key = self.key(name);
        self.send(Method::GET, self.bucket.get_object(Some(&self.credentials), &key), Bytes::new()).await
    }

    pub(super) async fn remove(&self, name: &str) -> Result<()> {
        let key = self.key(name);
        self.send(Method::DELETE, self.bucket.delete_object(Some(&self.credentials), &key), Bytes::new())
            .await
            .map(drop)
    }

    pub(super) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let mut token = None::<String>;
        loop {
            let mut action = self.bucket.list_objects_v2(Some(&self.credentials));
            action.with_prefix(if folder.is_empty() { self.key("") } else { self.key(folder) + "/" });
            if let Some(token) = token {
                action.with_continuation_token(token);
            }
            let answer = self.send(Method::GET, action, Bytes::new()).await?.unwrap_or_default();
            let page = ListObjectsV2::parse_response(&String::from_utf8_lossy(&answer))
                .map_err(|_| anyhow!("the endpoint's answer is not an S3 listing"))?;
            let files = page.contents.iter().filter(|object| !object.key.ends_with('/'));
            names.extend(files.filter_map(|object| object.key.strip_prefix(&self.prefix)).map(str::to_owned));
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(names);
            }
        }
    }
}
