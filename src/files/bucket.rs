//! Objects in an S3-compatible bucket.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use md5::{Digest, Md5};
use reqwest::{Certificate, Client, Method, RequestBuilder, StatusCode};
use rusty_s3::{Credentials, S3Action, UrlStyle};
use tokio::time::{sleep, timeout};
use url::Url;

use super::aws_settings::AwsSettings;
use super::listing;
use crate::db::{DbError, Failure};
use crate::model::{ServerAddress, clipped, duration};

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

fn client(authorities: Option<String>) -> Result<Client> {
    // A redirect would carry the rows to a host that the user never named.
    let builder = Client::builder().redirect(reqwest::redirect::Policy::none());
    let Some(path) = authorities else { return Ok(builder.build()?) };
    let pem = std::fs::read(&path).with_context(|| format!("cannot read the CA bundle {path}"))?;
    let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
    Ok(builder
        .tls_certs_only(found.with_context(|| format!("the CA bundle {path} has no PEM certificate"))?)
        .build()?)
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

impl Bucket {
    pub fn at(address: &ServerAddress, deadline: Duration) -> Result<Self> {
        let settings = AwsSettings::read(address)?;
        let Some(endpoint) = settings.endpoint() else {
            bail!(
                "the bucket {} has no endpoint; add ?endpoint=https://HOST to its URL, or set AWS_ENDPOINT_URL",
                address.host
            );
        };
        let endpoint = Url::parse(&endpoint).ok().filter(|url| url.has_host() && url.password().is_none());
        let endpoint = endpoint.context("the bucket's endpoint is not of the form https://HOST or http://HOST:PORT")?;
        let style = if settings.has_bucket_in_host() { UrlStyle::VirtualHost } else { UrlStyle::Path };
        let bucket = rusty_s3::Bucket::new(endpoint, style, address.host.clone(), settings.region())
            .map_err(|error| anyhow!("cannot use the bucket {} at its endpoint: {error}", address.host))?;
        Ok(Self {
            bucket,
            credentials: settings.credentials()?,
            prefix: address.database.as_ref().map(|prefix| format!("{prefix}/")).unwrap_or_default(),
            client: client(settings.authorities())?,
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
    async fn try_once(&self, request: RequestBuilder, body: Bytes) -> Result<Option<Bytes>, DbError> {
        let host = self.bucket.base_url().authority();
        let lost = |cause: String| DbError::new(Failure::Lost, format!("{host}: {cause}"));
        let broken = |error: reqwest::Error| lost(anyhow!(error.without_url()).root_cause().to_string());
        let silent = |_| lost(format!("no answer within {}", duration(self.deadline)));
        let allowed = self.deadline + Duration::from_secs((body.len() / SLOWEST_BYTES_PER_SECOND) as u64);
        let sending = request.body(body).send();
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
        let wants_bucket_in_host = ["PathStyleDomainForbidden", "SecondLevelDomainForbidden"].contains(&code);
        let remedy = if wants_bucket_in_host { "; add style=virtual to the bucket's URL" } else { "" };
        Err(DbError::new(failure, format!("{host} answered {said}{remedy}")))
    }

    /// Every request that is sent here can be repeated without harm.
    async fn send(&self, method: Method, mut action: impl S3Action<'_>, body: Bytes) -> Result<Option<Bytes>> {
        // A bucket with Object Lock takes no upload without it.
        let checksum = (method == Method::PUT).then(|| BASE64_STANDARD.encode(Md5::digest(&body)));
        checksum.iter().for_each(|checksum| action.headers_mut().insert("content-md5", checksum.clone()));
        let mut waits = RETRY_WAITS.into_iter();
        loop {
            let request = self.client.request(method.clone(), action.sign(SIGNED_FOR));
            let request = checksum.iter().fold(request, |request, checksum| request.header("content-md5", checksum));
            match (self.try_once(request, body.clone()).await, waits.next()) {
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
            let page = listing::parse(&String::from_utf8_lossy(&answer))?;
            let files = page.keys.iter().filter(|key| !key.ends_with('/'));
            names.extend(files.filter_map(|key| key.strip_prefix(&self.prefix)).map(str::to_owned));
            token = page.token;
            if token.is_none() {
                return Ok(names);
            }
        }
    }
}
