//! Alerts, and the channels that carry them.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::moment::Moment;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ChannelKind {
    Command,
    Webhook,
    Mail,
    Slack,
    Dingtalk,
    #[value(alias = "lark")]
    Feishu,
    Wecom,
}

impl ChannelKind {
    pub fn name(self) -> &'static str {
        ["command", "webhook", "mail", "slack", "dingtalk", "feishu", "wecom"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Event {
    Failed,
    Partial,
    TimedOut,
    Lost,
    Slow,
    Stalled,
    Approval,
    Idle,
    Backlog,
    Partitions,
    Queue,
    Missed,
    Host,
    Recovered,
    Test,
}

impl Event {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// A channel's URL, command and signing key are secrets, and are kept apart from it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Channel {
    pub name: String,
    pub kind: ChannelKind,
    /// The target's host, which is safe to show.
    pub host: Option<String>,
    /// Empty for all.
    #[serde(default)]
    pub events: Vec<Event>,
    pub from: Option<String>,
    #[serde(default)]
    pub to: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ChannelSecrets {
    pub target: String,
    pub signing_key: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub event: Event,
    pub job: Option<String>,
    pub run: Option<i64>,
    pub subject: String,
    pub detail: String,
    pub at: Moment,
}

/// An alert on its way through one channel.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Delivery {
    pub id: i64,
    pub channel: String,
    #[serde(flatten)]
    pub alert: Alert,
    /// How many alerts were folded into this one, itself included.
    pub count: u32,
    /// `pending`, `sent` or `dropped`.
    pub state: String,
    pub attempts: u32,
    pub next_try: Moment,
    pub sent_at: Option<Moment>,
    pub error: Option<String>,
}

impl Alert {
    /// Alerts with one topic are repeats of each other.
    pub fn topic(&self) -> String {
        match (&self.job, self.run) {
            // Downtime makes every job miss its times at once.
            _ if self.event == Event::Missed => self.event.name().to_owned(),
            _ if self.event == Event::Host => self.subject.clone(),
            (Some(job), _) => format!("{} job {job}", self.event.name()),
            (None, run) => format!("{} run {}", self.event.name(), run.unwrap_or_default()),
        }
    }
}

impl Channel {
    pub fn takes(&self, event: Event) -> bool {
        self.events.is_empty() || self.events.contains(&event)
    }

    pub fn events_text(&self) -> String {
        if self.events.is_empty() {
            "all".to_owned()
        } else {
            self.events.iter().map(|event| event.name()).collect::<Vec<_>>().join(",")
        }
    }
}
