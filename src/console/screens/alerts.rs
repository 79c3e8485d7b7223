//! The alert channels, and what was sent or is stuck.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use crate::console::dialogs::Question;
use crate::console::pages::RunPage;
use crate::console::widgets::{Browse, Canvas, Column, List, Note, cell, column, phrases};
use crate::console::{Action, Effects, Tone, View, commands};
use crate::model::{Channel, Delivery};
use crate::store::Store;

const LISTED: u32 = 1000;
const CHANNELS: [Column; 4] = [
    column("NAME", 14).growing(1).up_to(30),
    column("KIND", 8),
    column("TO", 22).growing(2).up_to(60),
    column("EVENTS", 16).growing(2),
];
const DELIVERIES: [Column; 5] = [
    column("TIME", 12),
    column("CHANNEL", 10).growing(1).up_to(24),
    column("STATE", 9),
    column("ALERT", 30).growing(4),
    column("LAST ERROR", 20).growing(3).when_wider_than(110),
];

fn state(delivery: &Delivery) -> (Tone, &'static str) {
    match (delivery.state.as_str(), delivery.attempts) {
        ("sent", _) if delivery.error.is_some() => (Tone::Warn, "◐ to some"),
        ("sent", _) => (Tone::Good, "✓ sent"),
        ("pending", 0) => (Tone::Muted, "○ waiting"),
        ("pending", _) => (Tone::Bad, "! stuck"),
        _ => (Tone::Bad, "✗ dropped"),
    }
}

fn show(delivery: &Delivery, effects: &mut Effects) {
    let alert = &delivery.alert;
    let (tone, state) = state(delivery);
    let mut notes = vec![
        Note::fact("raised", alert.at.local()),
        Note::fact("channel", &delivery.channel),
        Note::fact("state", format!("{state}, after {} tries", delivery.attempts)).toned(tone),
    ];
    notes.extend((delivery.count > 1).then(|| Note::fact("folded", format!("{} alerts", delivery.count))));
    notes.extend((delivery.state == "pending").then(|| Note::fact("next try", delivery.next_try.local())));
    notes.extend(delivery.error.iter().map(|error| Note::fact("error", error).toned(Tone::Bad)));
    notes.push(Note::fact("text", &alert.detail));
    let question = Question::new(&alert.subject, notes);
    effects.open(match alert.run {
        Some(run) => question.answer(Action::Open, "open its run", move |effects| effects.open(RunPage::new(run))),
        None => question,
    });
}

pub struct Alerts {
    channels: List<Channel>,
    deliveries: List<Delivery>,
    on_channels: bool,
}

impl Alerts {
    pub fn new() -> Self {
        let words = |one: &Delivery| format!("{} {} {}", one.channel, state(one).1, one.alert.subject);
        Self {
            channels: List::new(|channel| channel.name.clone(), |channel| channel.name.clone()),
            deliveries: List::new(|delivery| delivery.id.to_string(), words),
            on_channels: true,
        }
    }
}

impl View for Alerts {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        match (self.on_channels, self.channels.selected()) {
            (true, Some(_)) => vec![NextPanel, NewChannel, EditChannel, TestChannel, DeleteChannel, Filter, Previous],
            (true, None) => vec![NextPanel, NewChannel, Previous],
            (false, _) => vec![NextPanel, Open, Filter, NewChannel, Previous],
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.channels.selected()) {
            (Action::NextPanel | Action::Previous, _) => self.on_channels = !self.on_channels,
            (Action::Open, _) => self.deliveries.selected().into_iter().for_each(|delivery| show(delivery, effects)),
            (Action::NewChannel, _) => commands::channels::edit(None, effects),
            (Action::EditChannel, Some(channel)) => commands::channels::edit(Some(channel), effects),
            (Action::TestChannel, Some(channel)) => commands::channels::test(channel.name.clone(), effects),
            (Action::DeleteChannel, Some(channel)) => commands::channels::delete(channel.name.clone(), effects),
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let (theme, now) = (canvas.theme, canvas.now);
        let height = (self.channels.items().len().min(100) as u16 + 3).max(7).min(area.height / 2);
        let [upper, lower] = Layout::vertical([Length(height), Fill(1)]).areas(area);
        let inside = self.channels.panel(canvas, upper, "Channels", self.on_channels);
        let when_empty = "No channels yet, so a failure tells nobody. n adds one.";
        self.channels.draw(canvas, inside, (self.on_channels, when_empty), &CHANNELS, |channel| {
            let to = if channel.to.is_empty() { channel.host.clone() } else { Some(channel.to.join(", ")) };
            [
                cell(theme, Tone::Text, &channel.name),
                cell(theme, Tone::Text, channel.kind.name()),
                phrases::or_dash(theme, to),
                cell(theme, Tone::Muted, channel.events_text()),
            ]
        });
        let inside = self.deliveries.panel(canvas, lower, "Alerts", !self.on_channels);
        let when_empty = "Nothing has been sent. t on a channel sends a test.";
        self.deliveries.draw(canvas, inside, (!self.on_channels, when_empty), &DELIVERIES, |delivery| {
            let (tone, state) = state(delivery);
            let repeats = if delivery.count > 1 { format!("({}x) ", delivery.count) } else { String::new() };
            [
                cell(theme, Tone::Muted, phrases::when(delivery.alert.at, now)),
                cell(theme, Tone::Text, &delivery.channel),
                cell(theme, tone, state),
                cell(theme, Tone::Text, repeats + &delivery.alert.subject),
                cell(theme, Tone::Muted, delivery.error.as_deref().unwrap_or_default()),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        let load = async |store: &Store| Ok((store.channels().await?, store.deliveries(LISTED).await?));
        effects.load(load, |this: &mut Self, (channels, deliveries)| {
            this.channels.set(channels);
            this.deliveries.set(deliveries);
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(if self.on_channels { &mut self.channels } else { &mut self.deliveries })
    }
}
