//! The services that take an HTTP POST: each one's body, signature and way of saying no.

use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use serde_json::{Value, json};
use url::Url;

use super::Undelivered;
use super::message::Message;
use crate::model::{ChannelKind, ChannelSecrets, Moment, clipped, one_line};

const WECOM_TEXT_BYTES: usize = 2048;
/// Even if every character is escaped, the body stays under Feishu's 20 KB.
const TEXT_BYTES: usize = 8000;
const ANSWER_BYTES: usize = 64 << 10;
const DINGTALK_TOO_FAST: i64 = 410_100;
const DINGTALK_TOO_MANY: i64 = 660_026;
const FEISHU_TOO_FAST: i64 = 11_232;
const WECOM_TOO_FAST: i64 = 45_009;

fn signature(key: &str, message: &str) -> String {
    BASE64_STANDARD.encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), message.as_bytes()))
}

/// A signature lasts an hour, so every try is signed anew.
fn request(kind: ChannelKind, url: &mut Url, key: Option<&str>, message: &Message<'_>) -> Value {
    let now = Moment::now().0;
    let text = message.text(if kind == ChannelKind::Wecom { WECOM_TEXT_BYTES } else { TEXT_BYTES });
    match kind {
        ChannelKind::Slack => json!({ "text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;") }),
        ChannelKind::Dingtalk | ChannelKind::Wecom => {
            if let Some(key) = key
                && kind == ChannelKind::Dingtalk
            {
                url.query_pairs_mut()
                    .append_pair("timestamp", &now.to_string())
                    .append_pair("sign", &signature(key, &format!("{now}\n{key}")));
            }
            // WeCom reads `<@name>` as a mention. The text has no byte to spare.
            let text = if kind == ChannelKind::Wecom { text.replace("<@", "(@") } else { text };
            json!({ "msgtype": "text", "text": { "content": text } })
        }
        ChannelKind::Feishu => {
            // Feishu reads `<at user_id="all">` in plain text as a call to everyone.
            let mut body = json!({ "msg_type": "text", "content": { "text": text.replace("<at ", "< at ") } });
            if let Some(key) = key {
                let seconds = (now / 1000).to_string();
                body["sign"] = json!(signature(&format!("{seconds}\n{key}"), ""));
                body["timestamp"] = json!(seconds);
            }
            body
        }
        _ => message.json(TEXT_BYTES),
    }
}

/// An answer may quote the request, whose path and query are the secret.
fn without_secrets(answer: &str, url: &Url) -> String {
    let query = url.query_pairs().map(|(_, value)| value.into_owned());
    let parts = url.path().split('/').map(str::to_owned).chain(query).filter(|part| part.len() >= 6);
    one_line(&clipped(&parts.fold(answer.trim().to_owned(), |answer, part| answer.replace(&part, "***")), 200))
}

pub async fn post(kind: ChannelKind, secrets: &ChannelSecrets, message: &Message<'_>) -> Result<(), Undelivered> {
    let mut url = Url::parse(&secrets.target).context("its URL is not valid")?;
    let body = request(kind, &mut url, secrets.signing_key.as_deref(), message);
    let exchange = async {
        // A redirect would turn the POST into a GET that succeeds and delivers nothing.
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).build()?;
        let mut response = client.post(url.clone()).json(&body).send().await?;
        let retry_after = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        let mut answer = Vec::new();
        while answer.len() < ANSWER_BYTES
            && let Some(chunk) = response.chunk().await?
        {
            answer.extend(chunk);
        }
        Ok((response.status(), retry_after.unwrap_or(0), String::from_utf8_lossy(&answer).into_owned()))
    };
    let (status, retry_after, answer) = exchange.await.map_err(|error: reqwest::Error| anyhow!(error.without_url()))?;
    let refusal = |what: String, seconds: u64| {
        Err(Undelivered {
            cause: format!("{what}: {}", without_secrets(&answer, &url)),
            wait: Duration::from_secs(seconds),
            has_reached_others: false,
        })
    };
    let field = match kind {
        ChannelKind::Dingtalk | ChannelKind::Wecom => Some("errcode"),
        ChannelKind::Feishu => Some("code"),
        _ => None,
    };
    let code = field.and_then(|field| serde_json::from_str::<Value>(&answer).ok()?.get(field)?.as_i64());
    match (field, code) {
        (_, Some(DINGTALK_TOO_FAST)) => refusal("too fast".to_owned(), 600),
        (_, Some(DINGTALK_TOO_MANY | FEISHU_TOO_FAST | WECOM_TOO_FAST)) => refusal("too fast".to_owned(), 60),
        _ if !status.is_success() => refusal(format!("HTTP {}", status.as_u16()), retry_after),
        (None, _) | (_, Some(0)) => Ok(()),
        (Some(field), Some(code)) => refusal(format!("{field} {code}"), 0),
        (Some(field), None) => refusal(format!("the answer has no {field}"), 0),
    }
}
