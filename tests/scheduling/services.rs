//! Local servers that answer as the alert services do.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::{Value, json};
use url::Url;

use crate::support::wait_for;

pub const TOKEN: &str = "token-8f3a1c";
pub const SIGNING_KEY: &str = "SEC-signing-key";
pub const MAIL_PASSWORD: &str = "mail-p@ss";

#[derive(Clone)]
pub struct Received {
    pub at: Instant,
    pub accepted: bool,
    /// What a person would read.
    pub text: String,
    pub body: Value,
}

#[derive(Default)]
struct Desk {
    received: Vec<Received>,
    /// Answers to give before the service goes back to its own.
    faults: VecDeque<String>,
}

pub struct Service {
    pub url: String,
    desk: Arc<Mutex<Desk>>,
}

/// `status` may be followed by header lines.
pub fn http(status: &str, body: impl ToString) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{body}", body.len())
}

fn signed(key: &str, message: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), message.as_bytes()))
}

fn within_the_hour(seconds: Option<i64>) -> bool {
    seconds.is_some_and(|seconds| (jiff::Timestamp::now().as_second() - seconds).abs() < 3600)
}

/// The service's answer to a post: `Ok` when it takes the message.
fn judge(kind: &str, url: &Url, body: &Value, text: &str) -> Result<String, String> {
    let query = |name: &str| url.query_pairs().find(|(key, _)| key == name).unwrap_or_default().1.into_owned();
    let errcode = |code: i64, message: &str| http("200 OK", json!({ "errcode": code, "errmsg": message }));
    let code = |code: i64, message: &str| http("200 OK", json!({ "code": code, "data": {}, "msg": message }));
    let (known, stamp) = (url.as_str().contains(TOKEN), body["timestamp"].as_str().unwrap_or_default());
    let dingtalk_signed = within_the_hour(query("timestamp").parse().ok().map(|stamp: i64| stamp / 1000))
        && query("sign") == signed(SIGNING_KEY, &format!("{}\n{SIGNING_KEY}", query("timestamp")));
    let feishu_signed =
        within_the_hour(stamp.parse().ok()) && body["sign"] == signed(&format!("{stamp}\n{SIGNING_KEY}"), "");
    match kind {
        "webhook" if known => Ok(http("204 No Content", "")),
        "webhook" => Err(http("404 Not Found", format!("Cannot POST {}", url.path()))),
        "slack" if !known => Err(http("404 Not Found", "no_service")),
        "slack" if text.is_empty() => Err(http("400 Bad Request", "no_text")),
        "slack" => Ok(http("200 OK", "ok")),
        "feishu" if !known => Err(code(19_001, "param invalid: incoming webhook access token invalid")),
        "feishu" if !feishu_signed => Err(code(19_021, "sign match fail")),
        "feishu" if body["msg_type"] != "text" || body.to_string().len() > 20_000 => Err(code(9499, "Bad Request")),
        "feishu" => Ok(code(0, "success")),
        "dingtalk" if !known => Err(errcode(300_001, "token is not exist")),
        "dingtalk" if !dingtalk_signed => Err(errcode(310_000, "sign not match")),
        "wecom" if !known => Err(errcode(93_000, "invalid webhook url")),
        "wecom" if text.len() > 2048 => Err(errcode(40_058, "text.content exceed max length 2048")),
        _ if body["msgtype"] != "text" || text.is_empty() => Err(errcode(40_008, "invalid message type")),
        _ => Ok(errcode(0, "ok")),
    }
}

fn line(reader: &mut impl BufRead) -> Option<String> {
    let mut line = String::new();
    (reader.read_line(&mut line).ok()? > 0).then(|| line.trim_end().to_owned())
}

fn serve_post(kind: &str, mut stream: &TcpStream, desk: &Mutex<Desk>) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let url = Url::parse(&format!("http://localhost{}", line(&mut reader)?.strip_prefix("POST ")?.split(' ').next()?));
    let headers: Vec<String> = std::iter::from_fn(|| line(&mut reader).filter(|header| !header.is_empty()))
        .map(|h| h.to_lowercase())
        .collect();
    let length = headers.iter().find_map(|header| header.strip_prefix("content-length: ")?.parse().ok())?;
    headers.iter().find(|header| header.starts_with("content-type: application/json"))?;
    let body: Value = serde_json::from_reader(reader.take(length)).ok()?;
    let text = match kind {
        "feishu" => &body["content"]["text"],
        "dingtalk" | "wecom" => &body["text"]["content"],
        _ => &body["text"],
    };
    let (text, mut desk) = (text.as_str().unwrap_or_default().to_owned(), desk.lock().unwrap());
    let answer = desk.faults.pop_front().map_or_else(|| judge(kind, &url.unwrap(), &body, &text), Err);
    desk.received.push(Received { at: Instant::now(), accepted: answer.is_ok(), text, body });
    stream.write_all(answer.unwrap_or_else(|refusal| refusal).as_bytes()).ok()
}

/// SMTP with a login and without TLS. The body of what it receives lists the recipients.
fn serve_mail(mut stream: &TcpStream, desk: &Mutex<Desk>) -> Option<()> {
    let (mut reader, mut recipients, mut known) = (BufReader::new(stream), Vec::new(), false);
    let mut say = move |reply: &str| stream.write_all(format!("{reply}\r\n").as_bytes()).ok();
    say("220 localhost ESMTP")?;
    loop {
        let request = line(&mut reader)?;
        let reply = match request.get(..4)? {
            "EHLO" => "250-localhost\r\n250-8BITMIME\r\n250 AUTH PLAIN".to_owned(),
            "AUTH" => {
                known = request.ends_with(&BASE64_STANDARD.encode(format!("\0dba\0{MAIL_PASSWORD}")));
                if known { "235 2.7.0 Accepted" } else { "535 5.7.8 Authentication failed" }.to_owned()
            }
            "QUIT" => return say("221 Bye"),
            _ if !known => "530 5.7.0 Authentication required".to_owned(),
            "RCPT" if request.contains("nobody") => "550 5.1.1 User unknown".to_owned(),
            "DATA" => {
                say("354 Go ahead")?;
                let lines: Vec<String> = std::iter::from_fn(|| line(&mut reader).filter(|line| line != ".")).collect();
                let (text, mut desk) = (lines.join("\n").replace("=\n", ""), desk.lock().unwrap());
                let fault = desk.faults.pop_front();
                desk.received.push(Received {
                    at: Instant::now(),
                    accepted: fault.is_none(),
                    text,
                    body: json!(recipients),
                });
                fault.unwrap_or("250 2.0.0 Queued".to_owned())
            }
            _ => {
                recipients.extend(request.strip_prefix("RCPT TO:").map(str::to_owned));
                "250 Ok".to_owned()
            }
        };
        say(&reply)?;
    }
}

impl Service {
    pub fn start(kind: &'static str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let url = match kind {
            "mail" => format!("smtp://dba:{}@{address}", MAIL_PASSWORD.replace('@', "%40")),
            "dingtalk" => format!("http://{address}/robot/send?access_token={TOKEN}"),
            "wecom" => format!("http://{address}/cgi-bin/webhook/send?key={TOKEN}"),
            _ => format!("http://{address}/hook/{TOKEN}"),
        };
        let desk = Arc::new(Mutex::new(Desk::default()));
        let served = desk.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let _ = if kind == "mail" { serve_mail(&stream, &served) } else { serve_post(kind, &stream, &served) };
            }
        });
        Self { url, desk }
    }

    pub fn fail_once(&self, answer: impl Into<String>) {
        self.desk.lock().unwrap().faults.push_back(answer.into());
    }

    pub fn received(&self) -> Vec<Received> {
        self.desk.lock().unwrap().received.clone()
    }

    /// Waits until it has taken a message that holds `text`.
    pub fn takes(&self, text: &str) -> Received {
        wait_for(text, || self.received().into_iter().find(|message| message.accepted && message.text.contains(text)))
    }
}
