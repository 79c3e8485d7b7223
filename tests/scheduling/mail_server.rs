//! A mail server that offers a login with or without TLS, relays for anyone, and remembers all that it hears.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::services::MAIL_PASSWORD;

const CERTIFICATES: &str =
    "new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.pem $2; }
    new ca && new mail '-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE'";

#[derive(Default)]
struct Desk {
    heard: String,
    fault: Option<&'static str>,
}

pub struct MailServer {
    pub port: u16,
    desk: Arc<Mutex<Desk>>,
}

/// Returns when the client asks for TLS, and gives `None` when it leaves.
fn converse(stream: impl Read + Write, offers_tls: bool, desk: &Mutex<Desk>) -> Option<()> {
    let (mut stream, mut in_text) = (BufReader::new(stream), false);
    loop {
        let mut request = String::new();
        stream.read_line(&mut request).ok().filter(|length| *length > 0)?;
        let mut desk = desk.lock().unwrap();
        desk.heard += &request.replace("=\r\n", "");
        let login = BASE64_STANDARD.encode(format!("\0dba\0{MAIL_PASSWORD}"));
        let word = request.split_whitespace().next().unwrap_or_default();
        let reply = match word {
            "." => desk.fault.take().unwrap_or("250 Queued"),
            _ if in_text => continue,
            "EHLO" if offers_tls => "250-localhost\r\n250-STARTTLS\r\n250 AUTH PLAIN",
            "EHLO" => "250-localhost\r\n250-8BITMIME\r\n250 AUTH PLAIN",
            "STARTTLS" => "220 Go ahead",
            "AUTH" if request.contains(&login) => "235 Accepted",
            "AUTH" => "535 Authentication failed",
            "RCPT" if request.contains("nobody") => "550 User unknown",
            "DATA" => "354 Go ahead",
            _ => "250 Ok",
        };
        in_text = word == "DATA";
        stream.get_mut().write_all(format!("{reply}\r\n").as_bytes()).ok()?;
        if word == "STARTTLS" {
            return Some(());
        }
    }
}

impl MailServer {
    pub fn plain() -> Self {
        Self::start(None)
    }

    /// Its authority is `ca.pem` in `folder`.
    pub fn with_tls(folder: &Path) -> Self {
        assert!(Command::new("sh").args(["-c", CERTIFICATES]).current_dir(folder).output().unwrap().status.success());
        let certificate = CertificateDer::from_pem_file(folder.join("mail.pem")).unwrap();
        let key = PrivateKeyDer::from_pem_file(folder.join("mail.key")).unwrap();
        #[expect(deprecated, reason = "it is the provider that the product links")]
        let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_no_client_auth().with_single_cert(vec![certificate], key);
        Self::start(Some(Arc::new(config.unwrap())))
    }

    fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), desk: Arc::default() };
        let desk = server.desk.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let _ = stream.write_all(b"220 localhost ESMTP\r\n");
                if let Some(((), config)) = converse(&stream, tls.is_some(), &desk).zip(tls.clone()) {
                    converse(StreamOwned::new(ServerConnection::new(config).unwrap(), stream), false, &desk);
                }
            }
        });
        server
    }

    pub fn fail_once(&self, answer: &'static str) {
        self.desk.lock().unwrap().fault = Some(answer);
    }

    pub fn heard(&self) -> String {
        self.desk.lock().unwrap().heard.clone()
    }
}
