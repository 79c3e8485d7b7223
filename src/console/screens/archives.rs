//! Every archive that the ledger knows.

use std::time::Duration;

use ratatui::layout::Rect;

use crate::console::commands::{archives as commands, files};
use crate::console::widgets::{Browse, Canvas, Column, List, cell, column, phrases};
use crate::console::{Action, Effects, Throttle, Tone, View};
use crate::model::{ArchiveSummary, Moment, bytes, short_count};
use crate::ops::archives;

/// It reads the whole ledger.
const REFRESH_EVERY: Duration = Duration::from_secs(2);
const COLUMNS: [Column; 8] = [
    column("ARCHIVE", 14).growing(3).up_to(44),
    column("DEST", 8).growing(2).up_to(40),
    column("SOURCE", 14).growing(2).up_to(50).when_wider_than(120),
    column("ROWS", 7).right(),
    column("SIZE", 9).right(),
    column("DATES", 18).when_wider_than(100),
    column("LAST RUN", 10),
    column("LAST CHECK", 12),
];

pub struct Archives {
    list: List<ArchiveSummary>,
    reading: Throttle,
}

fn source(archive: &ArchiveSummary) -> String {
    archive.source.as_ref().map_or(archive.table.clone(), |source| format!("{} on {source}", archive.table))
}

fn months(archive: &ArchiveSummary) -> Option<String> {
    archive.dates.as_ref().map(|[oldest, newest]| format!("{} to {}", &oldest[..7], &newest[..7]))
}

fn remark(archive: &ArchiveSummary) -> (Tone, String) {
    match (&archive.problem, &archive.legal_hold, &archive.parent) {
        (Some(problem), ..) => (Tone::Bad, problem.clone()),
        (_, Some(reason), _) => (Tone::Warn, format!("Under a legal hold, which L lifts: {reason}")),
        (.., Some(parent)) => (Tone::Muted, format!("Children of {parent}, from {}", source(archive))),
        _ => (
            Tone::Muted,
            format!(
                "From {}{}",
                source(archive),
                months(archive).map(|months| format!(", {months}")).unwrap_or_default()
            ),
        ),
    }
}

impl Archives {
    pub fn new() -> Self {
        let words = |own: &ArchiveSummary| format!("{} {} {}", own.archive_table, own.dest, source(own));
        Self {
            list: List::new(|own| format!("{} {}", own.archive_table, own.dest), words),
            reading: Throttle::default(),
        }
    }
}

impl View for Archives {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        match self.list.selected() {
            Some(_) => vec![Ledger, Verify, Report, Export, Erase, LegalHold, Expire, Filter],
            None => vec![Report, Filter],
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let archive = self.list.selected().cloned().unwrap_or_default();
        // Files are checked and expired a family at a time.
        let family = Some(archive.parent.clone().unwrap_or_else(|| archive.archive_table.clone()));
        match action {
            Action::Report => commands::report(effects),
            Action::Ledger => commands::ledger(archive, effects),
            Action::Verify => files::verify(archive.dest, family, effects),
            Action::Expire => files::expire(archive.dest, family, effects),
            Action::Export => commands::export(archive, effects),
            Action::Erase => commands::erase(archive, effects),
            Action::LegalHold => commands::legal_hold(archive, effects),
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let inside = self.list.panel(canvas, area, "Archives", true);
        let when_empty =
            "No run has archived a row yet. `stowdeck verify` adds an archive that is older than the ledger.";
        let when = |at: Option<Moment>| at.map_or("-".to_owned(), |at| phrases::local(at, "%Y-%m-%d"));
        self.list.draw(canvas, inside, (true, when_empty), &COLUMNS, |own| {
            let (tone, check) = match (own.last_check, &own.problem) {
                (None, _) => (Tone::Muted, "never".to_owned()),
                (at, None) => (Tone::Good, format!("✓ {}", when(at))),
                (at, Some(_)) => (Tone::Bad, format!("✗ {}", when(at))),
            };
            let held = if own.legal_hold.is_some() { "held: " } else { "" };
            [
                cell(
                    theme,
                    if held.is_empty() { Tone::Text } else { Tone::Warn },
                    format!("{held}{}", own.archive_table),
                ),
                cell(theme, Tone::Accent, &own.dest),
                cell(theme, Tone::Muted, source(own)),
                cell(theme, Tone::Text, short_count(own.rows)),
                cell(theme, Tone::Text, bytes(own.bytes)),
                cell(theme, Tone::Muted, months(own).unwrap_or_else(|| "-".to_owned())),
                cell(theme, Tone::Muted, when(own.last_run)),
                cell(theme, tone, check),
            ]
        });
        self.list.footnote(canvas, area, remark);
    }

    fn refresh(&mut self, effects: &mut Effects) {
        if self.reading.is_due(REFRESH_EVERY) {
            effects
                .load(async |store| archives::list(store).await, |this: &mut Self, archives| this.list.set(archives));
        }
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
