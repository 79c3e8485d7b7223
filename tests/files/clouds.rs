//! What other object stores and AWS's own files ask for.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, mpsc};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::archive::Setup;
use crate::scene::{DUE, THREE_ROWS};
use crate::support::server::PASSWORD;
use crate::support::{Home, Outcome, Running};

const CERTIFICATES: &str =
    "new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.pem $2; }
    new ca && new store '-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE'";

fn run_with(home: &Home, line: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut command = home.command(line);
    command.env_clear().envs(home.variables()).envs(variables.iter().copied());
    Running::start(command).finish()
}

/// An empty bucket under the authority `ca.pem`, which refuses every PUT with `code`. Gives its URL, and each PUT's head.
fn refusing_puts(home: &Home, code: &'static str) -> (String, mpsc::Receiver<String>) {
    assert!(
        Command::new("sh").args(["-c", CERTIFICATES]).current_dir(home.path("")).output().unwrap().status.success()
    );
    #[expect(deprecated, reason = "it is the provider that the product links")]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let (certificate, key) =
        (CertificateDer::from_pem_file(home.path("store.pem")), PrivateKeyDer::from_pem_file(home.path("store.key")));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate.unwrap()], key.unwrap()).unwrap());
    let (listener, (heard, puts)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("s3://key:secret@cold?endpoint=https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), client));
            let head = Vec::from_iter((&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()))
                .join("\n");
            let (status, body) = match &head {
                _ if head.starts_with("PUT") => ("403 Forbidden", format!("<Error><Code>{code}</Code></Error>")),
                _ if head.contains("list-type") => ("200 OK", "<ListBucketResult/>".to_owned()),
                _ => ("404 Not Found", "<Error><Code>NoSuchKey</Code></Error>".to_owned()),
            };
            let _ = head.starts_with("PUT").then(|| heard.send(head));
            let _ = write!(
                stream.get_mut(),
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        }
    });
    (url, puts)
}

#[test]
fn a_private_authority_is_trusted_an_upload_has_a_signed_checksum_and_a_refused_style_is_named() {
    for code in ["PathStyleDomainForbidden", "SecondLevelDomainForbidden"] {
        let mut archive = Setup::sqlite_folder().archive(THREE_ROWS);
        let puts;
        (archive.urls[1], puts) = refusing_puts(&archive.home, code);
        let line = archive.line("archive", DUE);
        run_with(&archive.home, &line, &[]).exits(1).says("certificate");
        run_with(&archive.home, &line, &[("AWS_CA_BUNDLE", "ca.pem")]).exits(1).says("style=virtual");
        let put = puts.recv().unwrap();
        assert!(put.contains("SignedHeaders=content-md5") && put.contains("\ncontent-md5: "), "{put}");
        assert_eq!(archive.source.count("t"), 3);
    }
}

#[test]
fn the_config_file_gives_a_profiles_endpoint_region_and_keys() {
    let archive = Setup { in_bucket: true, ..Setup::sqlite_folder() }.archive(THREE_ROWS);
    let (home, bucket) = (&archive.home, archive.bucket.as_ref().unwrap());
    let (endpoint, keys) = (
        format!("endpoint_url = http://127.0.0.1:{}", bucket.port),
        format!("aws_access_key_id = dba\naws_secret_access_key = {PASSWORD}"),
    );
    let config = format!(
        "[default]\n{endpoint}\n# role_arn = old\n{keys}\n[profile nested]\nservices = own\n{keys}\n[services own]\ns3 =\n  {endpoint}\n\
         [profile role]\n{endpoint}\n{keys}\nrole_arn = x\n[profile sso]\n{endpoint}\nsso_session = x\n\
         [profile private]\n{endpoint}\nca_bundle = absent.pem\n{keys}\n"
    );
    std::fs::write(home.path("config"), config).unwrap();
    for (profile, code, said) in [
        ("default", 0, "ok"),
        ("nested", 0, "ok"),
        ("role", 1, "has role_arn"),
        ("sso", 1, "has sso_session"),
        ("private", 1, "absent.pem"),
    ] {
        let variables = [("AWS_CONFIG_FILE", "config"), ("AWS_PROFILE", profile)];
        run_with(home, &format!("conn test s3://{}", bucket.name), &variables).exits(code).says(said);
    }
}
