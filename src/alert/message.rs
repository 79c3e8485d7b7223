//! Puts the alerts that are due together into one message, so that a storm costs one send.

use serde_json::{Value, json};

use crate::model::{Delivery, Event, clipped, one_line};
use crate::store::host_name;

/// Room for the closing line that counts what was left out.
const CLOSING_BYTES: usize = 80;

/// For a channel that sets no limit of its own.
pub const LONGEST_TEXT: usize = 16_000;

pub struct Message<'a>(pub &'a [Delivery]);

fn paragraph(delivery: &Delivery) -> String {
    let alert = &delivery.alert;
    let run = alert.run.map(|run| format!(", run {run}")).unwrap_or_default();
    let repeats = match (delivery.count, alert.event) {
        (1, _) => String::new(),
        (count, Event::Missed) => format!(", the latest of {count} missed by all jobs"),
        (count, _) => format!(", {count} times"),
    };
    let subject = one_line(&alert.subject);
    let detail = one_line(&clipped(&alert.detail, 600));
    format!("\n{subject} ({}{run}{repeats}): {detail}", alert.at.local())
}

impl Message<'_> {
    /// One line, fit for a mail header.
    pub fn subject(&self) -> String {
        let others = if self.0.len() > 1 { format!(", and {} more", self.0.len() - 1) } else { String::new() };
        one_line(&format!("stowdeck on {}: {}{others}", host_name(), self.0[0].alert.subject))
    }

    pub fn text(&self, limit: usize) -> String {
        let mut text = format!("stowdeck on {}", host_name());
        for (ordinal, paragraph) in self.0.iter().map(paragraph).enumerate() {
            if text.len() + paragraph.len() + CLOSING_BYTES > limit {
                return format!("{text}\nand {} more; see `stowdeck alert list`", self.0.len() - ordinal);
            }
            text += &paragraph;
        }
        text
    }

    /// The first alert's fields, beside the text and the list of all.
    pub fn json(&self, limit: usize) -> Value {
        let one = |delivery: &Delivery| {
            let mut fields = json!(delivery.alert);
            fields["count"] = json!(delivery.count);
            fields
        };
        let mut body = one(&self.0[0]);
        body["host"] = json!(host_name());
        body["text"] = json!(self.text(limit));
        body["alerts"] = self.0.iter().map(one).collect();
        body
    }
}
