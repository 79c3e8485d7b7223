//! How a survey looks: the tables, and below them all that is known of the selected one.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use super::SurveyPage;
use crate::console::Tone;
use crate::console::widgets::{Canvas, Column, Note, below, cell, column, inset, or_dash};
use crate::model::{Age, bytes, count, counted, short_count, some_of};
use crate::ops::survey::Surveyed;

const COLUMNS: [Column; 8] = [
    column("    TABLE", 19).growing(1).up_to(48),
    column("SIZE", 9).right(),
    column("ROWS", 6).right().when_wider_than(120),
    column("A MONTH", 10).right().when_wider_than(96),
    column("AGE COLUMN", 11).growing(1).up_to(24),
    column("OLD ROWS", 8).right(),
    column("OLD SIZE", 9).right().when_wider_than(110),
    column("", 12).growing(4),
];

fn facts(table: &Surveyed, age: Age) -> Vec<Note> {
    let Some(measure) = &table.measure else { return vec![Note::new(Tone::Muted, "It has yet to be measured.")] };
    let mut notes =
        Vec::from_iter(table.entry.has_job.then(|| Note::fact("job", table.entry.jobs.join(", ")).toned(Tone::Good)));
    notes.extend(measure.obstacles.iter().map(|obstacle| Note::fact("in the way", obstacle).toned(Tone::Bad)));
    notes.extend(measure.in_use_by.as_ref().map(|child| {
        Note::fact("in use", format!("{child} may have live rows under old ones, so it is not proposed. Ticked, it loses only rows that nothing points at"))
            .toned(Tone::Warn)
    }));
    let unproposed = "it looks like reference data, so it is not proposed";
    notes.extend(measure.is_reference.then(|| Note::fact("in use", unproposed).toned(Tone::Warn)));
    notes.extend(measure.partitions.zip(measure.partitioned_by.as_ref()).map(|(number, column)| {
        let whole = if table.takes_whole_partitions() { ", taken whole, which needs no index" } else { "" };
        Note::fact("partitions", format!("{number} by {column}{whole}; p shows them"))
    }));
    let other = if measure.columns.len() > 1 && !table.entry.has_job { "; c for another" } else { "" };
    notes
        .extend(measure.proposed().map(|own| Note::fact("age by", format!("{}: {}{other}", own.name, own.describe()))));
    notes.extend(measure.old_rows.zip(measure.old_bytes).map(|(rows, size)| {
        let growth = measure.growth_bytes_per_month.map(|growth| format!("; a month adds {}", bytes(growth)));
        let text = format!(
            "about {} of {} rows, {}{}",
            count(rows),
            count(table.entry.facts.rows),
            bytes(size),
            growth.unwrap_or_default()
        );
        Note::fact(format!("over {age}"), text)
    }));
    notes.extend(
        (!table.children.is_empty())
            .then(|| Note::fact("children", some_of(table.children.iter().map(String::as_str)))),
    );
    notes
}

impl SurveyPage {
    pub(super) fn draw_survey(&mut self, canvas: &mut Canvas, area: Rect) {
        let [area, about] = Layout::vertical([Fill(1), Length(if area.height > 30 { 8 } else { 6 })]).areas(area);
        let inside = inset(canvas.panel(about, self.list.selected().map_or("Table", |own| &own.entry.name), false));
        canvas.notes(inside, &self.list.selected().map(|own| facts(own, self.age)).unwrap_or_default());

        let title =
            format!("Survey of {}{}", self.connection, if self.only_uncovered { ": without a job" } else { "" });
        let inside = self.list.panel(canvas, area, &title, true);
        let measured = self.tables.iter().filter(|own| own.measure.is_some()).count();
        let remark = match measured < self.tables.len() {
            true => format!("measured {} of {}", count(measured as u64), count(self.tables.len() as u64)),
            false => format!("{} by {}", counted(measured as u64, "table"), self.order.label()),
        };
        canvas.remark(area, &title, Tone::Muted, if self.list.loaded { &remark } else { "" });
        let ticked = self.ticked_and_shown().len();
        let (tone, lead) = match (ticked, self.ticked.len() - ticked) {
            (0, 0) => (
                Tone::Muted,
                format!("Tick tables; Enter then asks for their age. Counted as old here: over {}.", self.age),
            ),
            (ticked, 0) => {
                (Tone::Accent, format!("{ticked} ticked. Enter asks for the age and the archive, and shows the jobs."))
            }
            (ticked, hidden) => (Tone::Warn, format!("{ticked} ticked. {hidden} more are hidden, and get no job.")),
        };
        canvas.line(inset(inside), canvas.span(tone, lead));
        let when_empty = match self.tables.is_empty() {
            true => "This account sees no tables here. d looks in the other databases, and Esc goes back.",
            false => "Every table has a job. u shows them all.",
        };
        let (theme, ticked) = (canvas.theme, &self.ticked);
        self.list.draw(canvas, below(inside, 1), (true, when_empty), &COLUMNS, |table| {
            let (entry, measure) = (&table.entry, table.measure.as_ref());
            let (tick, name_tone, remark_tone) = match measure {
                _ if ticked.contains(&entry.name) => ("[x]", Tone::Accent, Tone::Text),
                _ if entry.has_job => (" ✓ ", Tone::Text, Tone::Good),
                Some(own) if !own.obstacles.is_empty() => (" - ", Tone::Muted, Tone::Muted),
                Some(_) if !table.is_ready() => ("[ ]", Tone::Text, Tone::Warn),
                _ => ("[ ]", Tone::Text, Tone::Text),
            };
            let figure = |text: Option<Option<String>>| {
                text.map_or(cell(theme, Tone::Muted, "…"), |text| or_dash(theme, text))
            };
            [
                cell(theme, name_tone, format!("{tick} {}", entry.name)),
                cell(theme, Tone::Text, bytes(entry.facts.bytes)),
                cell(theme, Tone::Text, short_count(entry.facts.rows)),
                figure(measure.map(|own| own.growth_bytes_per_month.map(|size| format!("+{}", bytes(size))))),
                figure(measure.map(|own| own.column.clone())),
                figure(measure.map(|own| own.old_rows.map(short_count))),
                figure(measure.map(|own| own.old_bytes.map(bytes))),
                cell(theme, remark_tone, table.remark()),
            ]
        });
    }
}
