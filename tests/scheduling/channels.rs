//! Each kind of channel against a server that answers as its service does.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::json;

use crate::desk::{home_with, job, milliseconds, text};
use crate::mail_server::MailServer;
use crate::services::{MAIL_PASSWORD, SIGNING_KEY, Service, TOKEN, http};
use crate::support::{Home, Running, wait_for, wait_until};

const FAILING: &str = "echo 'disk <full> & 满' >&2; exit 1";

fn add(home: &Home, kind: &str, url: &str) {
    let more = match kind {
        "dingtalk" | "feishu" => format!("--secret {SIGNING_KEY}"),
        "mail" => "--from stowdeck@example.com --to a@example.com,b@example.com".to_owned(),
        _ => String::new(),
    };
    home.run(&format!("alert add ops {kind} '{url}' {more} --replace")).exits(0);
}

/// A test goes through, a wrong secret is refused with `refusal`, and an alert is retried after `fault`.
fn exercise(kind: &'static str, refusal: &str, fault: String) -> (Home, Service) {
    let (home, service) = (home_with(&job("backup", "", FAILING)), Service::start(kind));
    add(&home, kind, &service.url.replace(TOKEN, "wrong-secret"));
    assert!(!home.run("alert test").exits(1).says(refusal).err.contains("wrong-secret"));
    add(&home, kind, &service.url);
    home.run("alert test ops").exits(0).says("ops: sent");
    service.takes("test alert");

    service.fail_once(fault);
    let _daemon = home.daemon();
    home.run("run backup --wait").exits(1);
    service.takes("backup failed");
    wait_until("the record", || home.list("alert list")[0]["state"] == "sent");
    assert_eq!(home.list("alert list")[0]["attempts"], 2);
    [TOKEN, SIGNING_KEY].into_iter().for_each(|secret| home.never_shows(secret));
    (home, service)
}

/// After the service says "too fast", the channel is left alone for `seconds`.
fn backs_off(home: &Home, service: &Service, answer: serde_json::Value, seconds: i64) {
    service.fail_once(http("200 OK", answer));
    home.apply(&job("other", "", "false"));
    let _daemon = home.daemon();
    let ended = milliseconds(&home.run("run other --wait --json").json()["ended_at"]);
    wait_until("the refusal", || {
        home.list("alert list").first().is_some_and(|alert| text(&alert["error"]).starts_with("too fast"))
    });
    assert!(home.in_store("SELECT free_at FROM channel_pace")[0] >= ended + seconds * 1000);
    home.run("status").says("1 stuck");
}

#[test]
fn a_webhook_gets_the_alert_as_json() {
    let (home, service) = exercise("webhook", "HTTP 404", http("503 Service Unavailable", ""));
    let body = service.takes("backup failed").body;
    let fields = ["event", "job", "run", "count", "detail"].map(|key| &body[key]);
    assert_eq!(json!(fields), json!(["failed", "backup", 1, 1, "exit code 1: disk <full> & 满"]));
    service.fail_once(http("302 Found\r\nLocation: /login", ""));
    home.run("alert test").exits(1).says("HTTP 302");
    service.fail_once("");
    assert!(!home.run("alert test").exits(1).says("connection closed").err.contains(TOKEN));
}

#[test]
fn slack_gets_escaped_text_and_its_retry_after_is_kept() {
    let (_home, service) =
        exercise("slack", "no_service", http("429 Too Many Requests\r\nRetry-After: 3", "rate_limited"));
    let [.., refused, taken] = &service.received()[..] else { panic!("too few posts") };
    assert!(taken.text.ends_with("disk &lt;full&gt; &amp; 满"), "{}", taken.text);
    assert!(taken.at - refused.at >= Duration::from_secs(3));
}

#[test]
fn dingtalk_gets_each_try_signed_and_at_most_twenty_a_minute() {
    let busy = http("200 OK", json!({ "errcode": -1, "errmsg": "system busy" }));
    let (home, service) = exercise("dingtalk", "errcode 300001", busy);
    let [.., refused, taken] = &service.received()[..] else { panic!("too few posts") };
    assert!(taken.at - refused.at > Duration::from_secs(3));
    backs_off(&home, &service, json!({ "errcode": 410_100, "errmsg": "send too fast" }), 600);
    home.run("alert add ops dingtalk --secret other --replace").exits(0);
    home.run("alert test").exits(1).says("sign not match");
}

#[test]
fn feishu_gets_a_signed_body() {
    let (home, service) = exercise("feishu", "code 19001", http("200 OK", "<html>a proxy's page</html>"));
    backs_off(&home, &service, json!({ "code": 11_232, "msg": "frequency limited" }), 60);
    home.run("alert add ops feishu --secret other --replace").exits(0);
    home.run("alert test").exits(1).says("sign match fail");
}

#[test]
fn wecom_is_told_apart_by_its_errcode() {
    let (home, service) = exercise("wecom", "errcode 93000", http("502 Bad Gateway", ""));
    backs_off(&home, &service, json!({ "errcode": 45_009, "errmsg": "api freq out of limit" }), 60);
}

#[test]
fn a_storm_becomes_one_message_that_fits_wecom() {
    let (home, service) = (home_with(&job("j", "", "true")), Service::start("wecom"));
    add(&home, "wecom", &service.url);
    home.in_store(&format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100)
         INSERT INTO runs (job, title, origin, status, queued_at, ended_at, reason)
         SELECT i, '任务' || i, 'manual', 'failed', unixepoch() * 1000, unixepoch() * 1000, '{}' FROM n",
        "满".repeat(300)
    ));
    let _daemon = home.daemon();
    // How many fit depends on the length of the host's name.
    let message = service.takes("more; see").text;
    let shown = message.matches("任务").count();
    assert!(shown >= 2 && message.contains(&format!("and {} more", 100 - shown)), "{message}");
    wait_until("the record", || home.list("alert list").iter().all(|alert| alert["state"] == "sent"));
    assert_eq!(service.received().len(), 1);
}

#[test]
fn mail_goes_to_every_recipient_after_a_login_over_verified_tls() {
    let home = home_with(&job("backup", "", FAILING));
    let server = MailServer::with_tls(&home.path(""));
    let unverified = format!("smtp://dba:{}@127.0.0.1:{}", MAIL_PASSWORD.replace('@', "%40"), server.port);
    add(&home, "mail", &unverified);
    home.run("alert test").exits(1).says("UnknownIssuer").says("ssl-ca");
    assert!(!server.heard().contains("AUTH"));
    let url = format!("{unverified}?ssl-ca={}", home.path("ca.pem").display());
    add(&home, "mail", &url.replace("mail-p", "wrong-secret"));
    assert!(!home.run("alert test").exits(1).says("535").err.contains("wrong-secret"));

    add(&home, "mail", &url);
    server.fail_once("451 4.7.1 Try again later");
    let _daemon = home.daemon();
    home.run("run backup --wait").exits(1);
    wait_until("the record", || home.list("alert list").first().is_some_and(|alert| alert["state"] == "sent"));
    assert_eq!(home.list("alert list")[0]["attempts"], 2);
    for part in ["TO:<a@example.com>", "TO:<b@example.com>", "Subject: stowdeck on ", "Message-ID: <", "disk <full>"] {
        assert!(server.heard().contains(part), "no {part} in {}", server.heard());
    }
    home.never_shows(&MAIL_PASSWORD[..6]);
    home.run("alert add ops mail --from a@example.com --to nobody@example.com --replace").exits(0);
    home.run("alert test").exits(1).says("User unknown");
}

#[test]
fn a_recipient_that_is_rejected_is_reported_and_keeps_the_alert_from_no_other() {
    let (home, server) = (home_with(&job("backup", "", FAILING)), MailServer::plain());
    let recipients = "a@example.com,nobody@example.com,b@example.com";
    home.run(&format!("alert add ops mail smtp://127.0.0.1:{} --from s@example.com --to {recipients}", server.port))
        .exits(0);
    home.run("run backup --wait").exits(1);
    wait_until("the record", || home.list("alert list").first().is_some_and(|alert| alert["state"] == "sent"));
    assert_eq!(server.heard().matches("disk <full>").count(), 2);
    assert!(server.heard().contains("TO:<b@example.com>\r\nDATA"));
    for (line, code) in [("alert list", 0), ("doctor", 1), ("alert test", 1)] {
        home.run(line).exits(code).says("sent to all but nobody@example.com");
    }
}

#[test]
fn dingtalks_other_limit_is_waited_out_and_wecom_mentions_nobody() {
    let (home, service) = (Home::default(), Service::start("dingtalk"));
    add(&home, "dingtalk", &service.url);
    backs_off(&home, &service, json!({ "errcode": 660_026, "errmsg": "too many messages" }), 60);
    let (home, service) = (home_with(&job("j", "", "echo '<@boss>' >&2; false")), Service::start("wecom"));
    add(&home, "wecom", &service.url);
    home.run("run j --wait").exits(1);
    assert!(!service.takes("@boss").text.contains("<@"));
}

#[test]
fn a_mail_server_without_tls_gets_no_password_but_may_relay() {
    let (home, server) = (Home::default(), MailServer::plain());
    for option in ["", "?tls=opportunistic", "?tls=required"] {
        add(&home, "mail", &format!("smtp://dba:hunter2@127.0.0.1:{}{option}", server.port));
        home.run("alert test").exits(1).says("STARTTLS").says("only over verified TLS");
    }
    assert!(!server.heard().contains("AUTH"), "{}", server.heard());
    add(&home, "mail", &format!("smtp://127.0.0.1:{}", server.port));
    home.run("alert test").exits(0);
    assert!(server.heard().contains("test alert"));
}

#[test]
fn a_command_gets_the_text_as_input_and_is_retried_when_it_fails() {
    let home = home_with(&job("j", "", "echo '$(touch injected); `touch injected`'; exit 1"));
    let gateway = r#"cd; [ -e up ] || exit 9; { cat; echo "$STOWDECK_EVENT $STOWDECK_JOB $STOWDECK_RUN"; } >> sms"#;
    add(&home, "command", gateway);
    home.run("alert test").exits(1).says("exit status: 9");
    let _daemon = home.daemon();
    home.run("run j --wait").exits(1);
    wait_for("a failed try", || home.list("alert list").pop().filter(|alert| alert["attempts"] != 0));
    home.write("up", "");
    wait_until("the text", || home.read("sms").ends_with("$(touch injected); `touch injected`\nfailed j 1\n"));
    assert!(!home.path("injected").exists());
}

#[test]
fn a_channel_that_never_answers_delays_no_run_and_no_other_channel() {
    let (home, service) = (home_with(&job("j", "", "false")), Service::start("webhook"));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    home.run(&format!("alert add dead webhook http://{}", silent.local_addr().unwrap())).exits(0);
    add(&home, "webhook", &service.url);
    let _daemon = home.daemon();
    home.run("run j --wait").exits(1);
    let _unanswered = silent.accept().unwrap();
    service.takes("j failed");
    home.run("run j --wait").exits(1);
    let dead = home.list("alert list").into_iter().find(|alert| alert["channel"] == "dead").unwrap();
    assert_eq!(dead["attempts"], 0, "its first try is still waiting for an answer");
}

#[test]
fn a_channel_is_checked_before_it_is_saved() {
    let home = Home::default();
    home.run("alert test").exits(2).says("no channel yet");
    home.run("alert add ops slack http://127.0.0.1/hunter2").exits(0);
    for (arguments, cause) in [
        ("ops slack http://127.0.0.1/hunter2", "--replace"),
        ("ops command --replace", "target is missing"),
        ("x slack hooks/hunter2", "must be a URL"),
        ("x slack http://127.0.0.1/ --secret hunter2", "only for dingtalk and feishu"),
        ("x mail smtp://a:hunter2@127.0.0.1 --from a@b.c", "needs a recipient"),
        ("x mail smtp://a:hunter2@127.0.0.1?ssl=true --from a@b.c --to a@b.c", "tls=required"),
        ("none command true", "no alerts"),
    ] {
        assert!(!home.run(&format!("alert add {arguments}")).exits(2).says(cause).err.contains("hunter2"));
    }
    home.apply(&job("j", "alert = ['ops']", "true"));
    home.run("alert rm ops").exits(1).says("the job j");
}

#[test]
fn a_target_and_its_secret_can_come_from_standard_input() {
    let (home, service) = (Home::default(), Service::start("dingtalk"));
    let add_from = |input: String| {
        home.write("input", input);
        let mut command = home.command("alert add ops dingtalk - --secret -");
        command.stdin(std::fs::File::open(home.path("input")).unwrap());
        Running::start(command).finish()
    };
    add_from(service.url.clone()).exits(2).says("the secret on the next");
    add_from(format!("{}\r\n{SIGNING_KEY}\r\n", service.url)).exits(0);
    home.run("alert test").exits(0);
}
