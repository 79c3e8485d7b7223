//! Buckets on a real MinIO, as a test sees them.

use std::path::Path;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use reqwest::Method;
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Credentials, S3Action, UrlStyle};

use crate::support::server::PASSWORD;
use crate::support::{reserve_port, wait_for};

pub struct Bucket {
    pub port: u16,
    pub name: String,
    signer: rusty_s3::Bucket,
    keys: Credentials,
}

/// Waits until the server is up.
fn send<'a>(method: Method, action: impl S3Action<'a>) -> Vec<u8> {
    #[expect(deprecated, reason = "it is the provider that the product links")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let attempt = || async {
        let answer =
            client.request(method.clone(), action.sign(Duration::from_secs(600))).body("").send().await.ok()?;
        assert!(!answer.status().is_client_error(), "{:?}", answer.text().await);
        Some(answer.error_for_status().ok()?.bytes().await.ok()?.to_vec())
    };
    wait_for("the S3 server", || runtime.block_on(attempt()))
}

impl Bucket {
    pub fn on_shared_server() -> Self {
        Self::on(crate::support::shared::port("s3", "s3", &[]))
    }

    pub fn on(port: u16) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("cold-{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let endpoint = format!("http://127.0.0.1:{port}").parse().unwrap();
        let signer = rusty_s3::Bucket::new(endpoint, UrlStyle::Path, name.clone(), "us-east-1").unwrap();
        let bucket = Self { port, name, signer, keys: Credentials::new("dba", PASSWORD) };
        send(Method::PUT, bucket.signer.create_bucket(&bucket.keys));
        bucket
    }

    /// Of the folder `old rows`, reached at `port`.
    pub fn url(&self, port: u16) -> String {
        format!("s3://dba:{PASSWORD}@{}/old%20rows?endpoint=http://127.0.0.1:{port}", self.name)
    }

    pub fn names(&self) -> Vec<String> {
        let answer = send(Method::GET, self.signer.list_objects_v2(Some(&self.keys)));
        let page = ListObjectsV2::parse_response(str::from_utf8(&answer).unwrap()).unwrap();
        assert_eq!(page.next_continuation_token, None);
        page.contents.iter().map(|object| object.key.strip_prefix("old rows/").unwrap().to_owned()).collect()
    }

    pub fn download(&self, name: &str, to: &Path) {
        std::fs::create_dir_all(to.parent().unwrap()).unwrap();
        let content = send(Method::GET, self.signer.get_object(Some(&self.keys), &format!("old rows/{name}")));
        std::fs::write(to, content).unwrap();
    }
}

/// A server of one test's own. It is killed when dropped.
pub struct PrivateS3 {
    pub port: u16,
    command: Command,
    process: Child,
    _folder: tempfile::TempDir,
}

impl PrivateS3 {
    pub fn start() -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), reserve_port());
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/start-s3"));
        command.arg(folder.path()).arg(port.to_string());
        Self { port, process: command.spawn().unwrap(), command, _folder: folder }
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills it if it is up, and starts it on the same data.
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().unwrap();
        Bucket::on(self.port);
    }
}

impl Drop for PrivateS3 {
    fn drop(&mut self) {
        self.kill();
    }
}
