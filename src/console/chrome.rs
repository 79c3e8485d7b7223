//! What surrounds every screen: the tabs, the footer with its keys, and passing messages.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::widgets::{Canvas, below, phrases, row};
use super::{Action, Binding, Mode, Nature, SCREENS, Tone};
use crate::model::{Moment, one_line};

const SMALLEST: (u16, u16) = (60, 16);
const SHORT_LABELS: [&str; SCREENS.len()] =
    ["Dash", "Jobs", "Runs", "Conns", "Alerts", "Audit", "Log", "Arch", "Hosts"];

/// Says so when the terminal cannot hold a screen.
pub fn too_small(canvas: &mut Canvas, area: Rect) -> bool {
    let small = area.width < SMALLEST.0 || area.height < SMALLEST.1;
    if small {
        canvas.hint(area, &format!("stowdeck needs at least {}x{}.", SMALLEST.0, SMALLEST.1));
    }
    small
}

pub struct Header {
    pub screen: usize,
    pub mode: Mode,
    pub live_counts: Option<(usize, usize)>,
}

impl Header {
    fn tabs(&self, canvas: &Canvas, labels: [&str; SCREENS.len()], own_label: &str) -> Vec<Span<'static>> {
        let tab = |(ordinal, screen): (usize, &Action)| {
            let key = screen.binding().keys;
            match ordinal == self.screen {
                true => [canvas.span(Tone::Selected, format!(" {key} {own_label} ")), Span::raw("")],
                false => [canvas.span(Tone::Key, format!(" {key} ")), Span::raw(format!("{} ", labels[ordinal]))],
            }
        };
        self.mode.screens().iter().enumerate().flat_map(tab).collect()
    }

    fn badges(&self, canvas: &Canvas) -> Vec<Span<'static>> {
        let health = canvas.health;
        let badges = [
            (self.mode.demo, " DEMO "),
            (self.mode.read_only, " READ-ONLY "),
            (
                health.is_some_and(|health| !health.scheduling && (self.mode.read_only || health.scheduler.is_some())),
                " NOT SCHEDULING ",
            ),
            (health.is_some_and(|health| health.stuck_alerts > 0), " ALERTS STUCK "),
            (health.is_some_and(|health| !health.silent_hosts.is_empty()), " SILENT "),
        ];
        let shown = badges.into_iter().filter(|(shown, _)| *shown);
        shown.flat_map(|(_, text)| [Span::raw(" "), canvas.span(Tone::Badge, text)]).collect()
    }

    /// As the terminal narrows it gives up the clock, then the name, then the tabs' labels, but never a badge.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let width = |spans: &[Span]| spans.iter().map(Span::width).sum::<usize>();
        let mut right = self.badges(canvas);
        let room = usize::from(area.width).saturating_sub(width(&right));
        let (full, short) = (SCREENS.map(|screen| screen.binding().label), SHORT_LABELS);
        let labels = [(full, full), (short, full), (short, short), ([""; SCREENS.len()], full)];
        let choices = labels.map(|(others, own)| self.tabs(canvas, others, own[self.screen]));
        let mut left = choices.into_iter().find(|tabs| width(tabs) <= room).unwrap_or_default();
        let name = canvas.span(Tone::Title, " stowdeck ");
        if width(&left) + name.width() <= room {
            left.insert(0, name);
        }
        let clock = canvas.now.in_zone(&jiff::tz::TimeZone::system()).strftime("%a %b %-d %H:%M %Z ").to_string();
        let counts = canvas.health.map(|health| self.live_counts.unwrap_or((health.running, health.queued)));
        let counts = counts.map(|(running, queued)| format!("{running} running · {queued} queued · "));
        let facts = canvas.span(Tone::Muted, counts.unwrap_or_default() + &clock);
        if width(&left) + facts.width() < room {
            right.insert(0, facts);
        }
        canvas.line(area, Line::from(left));
        canvas.line(area, Line::from(right).right_aligned());
    }
}

/// Takes the body's first line while a hold is in force, and returns the rest.
pub fn hold_banner(canvas: &mut Canvas, body: Rect) -> Rect {
    let holds = canvas.health.into_iter().flat_map(|health| &health.holds);
    let in_force = holds.filter(|hold| hold.is_in_force(canvas.now));
    let in_force: Vec<String> =
        in_force.map(|hold| format!("{}: {}, by {}", hold.scope, hold.reason, hold.who)).collect();
    let text = match &in_force[..] {
        [] => return body,
        [one] => format!(" HOLD (H lifts it) on {one}"),
        [first, ..] => format!(" {} HOLDS (H lists them), the first on {first}", in_force.len()),
    };
    canvas.line(body, one_line(&text));
    canvas.paint(row(body, 0), Tone::Badge);
    below(body, 1)
}

/// Takes the body's first line, and returns the rest.
pub fn outage_banner(canvas: &mut Canvas, body: Rect, since: Moment) -> Rect {
    canvas
        .line(body, format!(" STORE DOWN since {}: all below is from before then", phrases::local(since, "%H:%M:%S")));
    canvas.paint(row(body, 0), Tone::Badge);
    below(body, 1)
}

/// The way back and the way to the other keys stay in view, however many keys there are.
pub fn footer(canvas: &mut Canvas, area: Rect, own: &[Action], general: &[Action], typing: bool) {
    const PINNED: [Action; 3] = [Action::Back, Action::Help, Action::Quit];
    let hint = |action: &Action| {
        let key = action.shown_key(typing)?;
        let Binding { nature, label, .. } = action.binding();
        let spans = [canvas.span(Tone::Key, format!(" {key} ")), canvas.span(Tone::Muted, format!("{label} "))];
        (nature != Nature::Moves).then_some(spans)
    };
    let at_root = !own.contains(&Action::Back) && !typing;
    let pinned = PINNED.iter().filter(|action| match action {
        Action::Back => !at_root,
        Action::Quit => at_root,
        _ => general.contains(action),
    });
    let right = Line::from_iter(pinned.filter_map(hint).flatten()).right_aligned();
    let mut left = Line::default();
    let room = usize::from(area.width).saturating_sub(right.width());
    let palette = general.iter().filter(|action| **action == Action::Palette);
    for spans in own.iter().filter(|action| !PINNED.contains(action)).chain(palette).filter_map(hint) {
        if left.width() + spans.iter().map(Span::width).sum::<usize>() > room {
            break;
        }
        left.extend(spans);
    }
    canvas.line(area, left);
    canvas.line(area, right);
}

/// Over the page's lower border, so that it hides nothing.
pub fn toast(canvas: &mut Canvas, body: Rect, tone: Tone, text: &str) {
    let sign = if tone == Tone::Good { "✓" } else { "!" };
    let span = canvas.span(tone, format!(" {sign} {} ", one_line(text)));
    let width = (span.width() as u16).min(body.width - 4);
    let area = Rect { x: body.x + 2, width, ..row(body, body.height - 1) };
    canvas.clear(area);
    canvas.line(area, Line::from(span).style(canvas.theme.style(Tone::Title)));
}
