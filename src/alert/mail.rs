//! Mail, over SMTP.

use anyhow::{Context, Result, anyhow};
use lettre::address::Envelope;
use lettre::message::header::ContentType;
use lettre::transport::smtp::Error;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::transport::smtp::response::Category;
use lettre::{AsyncSmtpTransport, AsyncTransport, Tokio1Executor};
use url::Url;

use super::Undelivered;
use super::message::{LONGEST_TEXT, Message};
use crate::model::Channel;

type Transport = AsyncSmtpTransport<Tokio1Executor>;

/// After so many tries, a passing refusal may be of one recipient too.
const TRIES_TOGETHER: u32 = 2;

/// A password, or an authority to check the server by, asks for TLS whatever the URL's `tls` says.
fn tls(url: &Url) -> Result<Option<Tls>> {
    let authority = url.query_pairs().find(|(key, _)| key == "ssl-ca").map(|(_, path)| path.into_owned());
    if url.password().is_none() && authority.is_none() {
        return Ok(None);
    }
    let mut parameters = TlsParameters::builder(url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned());
    if let Some(path) = authority {
        let pem = std::fs::read(&path).with_context(|| format!("cannot read ssl-ca {path}"))?;
        parameters =
            parameters.certificate_store(CertificateStore::None).add_root_certificate(Certificate::from_pem(&pem)?);
    }
    let parameters = parameters.build()?;
    Ok(Some(if url.scheme() == "smtps" { Tls::Wrapper(parameters) } else { Tls::Required(parameters) }))
}

fn compose(channel: &Channel, message: &Message<'_>) -> Result<lettre::Message> {
    let sender = channel.from.as_deref().unwrap_or_default().parse()?;
    let mut mail = lettre::Message::builder().from(sender).message_id(None).subject(message.subject());
    for recipient in &channel.to {
        mail = mail.to(recipient.parse()?);
    }
    Ok(mail.header(ContentType::TEXT_PLAIN).body(message.text(LONGEST_TEXT))?)
}

/// The library gives up a mail at the first recipient that the server rejects.
async fn send_to_each(transport: &Transport, mail: &lettre::Message) -> Result<(), Undelivered> {
    let (envelope, mut refusals) = (mail.envelope(), Vec::new());
    for recipient in envelope.to() {
        let own = Envelope::new(envelope.from().cloned(), vec![recipient.clone()]).context("it has no recipient")?;
        let sent = transport.send_raw(&own, &mail.formatted()).await;
        refusals.extend(sent.err().map(|error| format!("{recipient}: {error}")));
    }
    let has_reached_others = refusals.len() < envelope.to().len();
    let cause = format!("{}{}", if has_reached_others { "sent to all but " } else { "" }, refusals.join("; "));
    if refusals.is_empty() { Ok(()) } else { Err(Undelivered { has_reached_others, ..anyhow!(cause).into() }) }
}

pub async fn send(channel: &Channel, url: &str, message: &Message<'_>) -> Result<(), Undelivered> {
    let mail = compose(channel, message)?;
    let (url, mut transport) =
        Url::parse(url).ok().zip(Transport::from_url(url).ok()).context("the mail URL is not valid")?;
    if let Some(tls) = tls(&url)? {
        transport = transport.tls(tls);
    }
    let transport: Transport = transport.build();
    // The codes 53x are about the login.
    let may_be_of_one = |error: &Error| {
        error.status().is_some_and(|code| code.category != Category::Unspecified3)
            && (error.is_permanent() || message.0.iter().any(|delivery| delivery.attempts >= TRIES_TOGETHER))
    };
    match transport.send(mail.clone()).await {
        Ok(_) => Ok(()),
        Err(error) if channel.to.len() > 1 && may_be_of_one(&error) => send_to_each(&transport, &mail).await,
        Err(error) if url.password().is_some() && error.status().is_none() => Err(anyhow!(
            "{error}; a password is sent only over verified TLS, so use a port that offers it, name a private \
             authority in ssl-ca, or leave the password out for a plain relay"
        )
        .into()),
        Err(error) => Err(anyhow!("{error}").into()),
    }
}
