//! A disk that fills, a bucket that fails, and keys that are wrong or missing.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Command;

use crate::archive::{Archive, Setup};
use crate::proxy::Proxy;
use crate::scene::{DUE, THREE_ROWS};
use crate::support::home::BINARY;
use crate::support::server::PASSWORD;
use crate::support::{Outcome, Running};

/// About 400 KiB that does not compress.
const NOISE: &str = "CREATE TABLE t (id INT PRIMARY KEY, due INT, noise BLOB);
    INSERT INTO t SELECT seq, 1, RANDOM_BYTES(1024) FROM seq_1_to_400";

/// Archives to a file system of `size` that only this command sees, and copies what it left there to the dest.
fn on_small_disk(archive: &Archive, size: &str, flags: &str) -> Outcome {
    let script = r#"mkdir cold && mount -t tmpfs -o "size=$0" small cold || exit 99
        "$@"; code=$?; cp -r cold kept && umount cold && rmdir cold && mv kept cold && exit $code"#;
    let mut command = Command::new("unshare");
    command
        .args(["-rm", "sh", "-c", script, size, BINARY])
        .args(shell_words::split(&archive.line("archive", flags)).unwrap());
    command.envs(archive.home.variables()).current_dir(archive.home.path(""));
    Running::start(command).finish()
}

#[test]
fn mariadb_a_full_disk_loses_nothing() {
    // It fills while staging, while publishing at the end, and after some files are out.
    for (size, flags) in [("200k", ""), ("700k", ""), ("400k", "--file-rows 100")] {
        let archive = Setup::mariadb_folder().archive(NOISE);
        let before = archive.source.exact("t");
        on_small_disk(&archive, size, &format!("{DUE} --batch-rows 20 {flags}"))
            .exits(1)
            .says("No space left on device");
        assert!(archive.source.count("t") < 400);
        archive.archive(DUE).exits(0);
        assert_eq!(archive.query("t", "SELECT count(*), count(DISTINCT id) FROM files"), ["400|400"]);
        archive.is_sound();
        archive.restore(DUE).exits(0);
        assert_eq!(archive.source.exact("t"), before);
    }
}

#[test]
fn mariadb_a_full_disk_leaves_no_half_line() {
    let archive = Setup::mariadb_folder().archive(NOISE);
    let flags = format!("{DUE} --batch-rows 20 --format tsv --file-name t.txt");
    on_small_disk(&archive, "700k", &flags).exits(1).says("No space left on device");
    assert_eq!(std::fs::read(archive.folder().join("t.txt")).unwrap(), b"");
    archive.archive(&flags).exits(0);
    archive.verify("").exits(0).says("1 file, 400 rows");
}

/// A loopback server that gives every request the same answer. Returns its port.
fn answering(status: &'static str, body: &'static str) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]);
            let _ = write!(
                client,
                "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            let _ = std::io::copy(&mut client, &mut std::io::sink());
        }
    });
    port
}

#[test]
fn mariadb_a_failing_bucket_loses_nothing() {
    for (stage, status, body, cause) in [
        ("journaled", "200 OK", "", "was read back changed"),
        ("journaled", "507 Insufficient Storage", "<Error><Code>StorageFull</Code></Error>", "HTTP 507 StorageFull"),
        ("deleted", "403 Forbidden", "<Error><Code>ExpiredToken</Code></Error>", "HTTP 403 ExpiredToken"),
        ("publishing", "503 Slow Down", "", "gave up after"),
        ("unlisted", "200 OK", "", "was read back changed"),
    ] {
        let mut archive = Setup::mariadb_bucket().archive(THREE_ROWS);
        let port = archive.bucket.as_ref().unwrap().port;
        let proxy = Proxy::to(port);
        archive.urls[1] = archive.bucket.as_ref().unwrap().url(proxy.port);
        let run = archive.held_at(stage, "archive", &format!("{DUE} --reconnect-for 1s"));
        proxy.lead_to(answering(status, body));
        let failed = archive.finish(run, stage).exits(1).says(cause).says("may still be staged");
        assert!(!failed.err.contains("X-Amz") && !failed.err.contains(PASSWORD), "{}", failed.err);
        assert_eq!(archive.source.count("t"), if stage == "journaled" { 3 } else { 1 });
        proxy.lead_to(port);
        archive.archive(DUE).exits(0);
        archive.holds("3|0|c", "1|1|a 2|1|b");
    }
}

#[test]
fn a_buckets_endpoint_and_keys_come_only_from_what_the_user_gives() {
    let archive = Setup { in_bucket: true, ..Setup::sqlite_folder() }.archive(THREE_ROWS);
    let bucket = archive.bucket.as_ref().unwrap();
    let (bare, endpoint) = (format!("s3://{}", bucket.name), format!("http://127.0.0.1:{}", bucket.port));
    let test = |url: &str, variables: &[(&str, &str)]| {
        let mut command = archive.home.command(&format!("conn test '{url}'"));
        command.env_clear().envs(archive.home.variables()).envs(variables.iter().copied());
        Running::start(command).finish()
    };
    let (at, key) = (format!("{bare}?endpoint={endpoint}"), ("AWS_ACCESS_KEY_ID", "dba"));
    test(&bare, &[key, ("AWS_SECRET_ACCESS_KEY", PASSWORD), ("AWS_REGION", "us-east-1")])
        .exits(1)
        .says("has no endpoint");
    test(&at, &[]).exits(1).says("there are no keys");
    test(&at, &[key, ("AWS_SECRET_ACCESS_KEY", "wrong")]).exits(1).says("SignatureDoesNotMatch");
    test(&bare, &[key, ("AWS_SECRET_ACCESS_KEY", PASSWORD), ("AWS_ENDPOINT_URL", &endpoint)]).exits(0);
    std::fs::create_dir(archive.home.path(".aws")).unwrap();
    let profiles = format!(
        "[default]\naws_access_key_id = x\naws_secret_access_key = y\n[cold]\naws_access_key_id=dba\naws_secret_access_key = {PASSWORD}\n"
    );
    std::fs::write(archive.home.path(".aws/credentials"), profiles).unwrap();
    test(&at, &[]).exits(1).says("InvalidAccessKeyId");
    test(&format!("{at}&profile=cold"), &[]).exits(0);
    test(&at.replace("//cold", "//no-such"), &[("AWS_PROFILE", "cold")]).exits(1).says("NoSuchBucket");
}

#[test]
fn a_secret_key_in_a_jobs_url_is_saved_apart() {
    let archive = Setup { in_bucket: true, ..Setup::sqlite_folder() }.archive(THREE_ROWS);
    let [source, dest] = &archive.urls;
    archive.home.apply(&format!(
        "[[job]]\nname = 'j'\n[[job.step]]\nkind = 'archive'\nsource = '{source}'\ntable = 't'\nwhere = 'due = 1'\ndest = '{dest}'"
    ));
    archive.home.run("run j --wait").exits(0);
    archive.holds("3|0|c", "1|1|a 2|1|b");
    let shown = ["job export", "logs 1", "audit"].map(|line| archive.home.run(line).exits(0).out).concat();
    assert!(shown.contains("s3://dba@") && !format!("{shown}{:?}", archive.manifests()).contains(PASSWORD));
    archive.home.run("restore --run 1 --yes").exits(0);
    archive.holds("1|1|a 2|1|b 3|0|c", "");
}
