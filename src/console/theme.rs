//! Styles by meaning, from the built-in themes and the user's own.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::Span;

use crate::import::read_text;
use crate::model::{Invalid, invalid, invalid_key, suggestion};

const BUILT_IN: [(&str, &str); 5] = [
    ("default", include_str!("../../themes/default.toml")),
    ("dark", include_str!("../../themes/dark.toml")),
    ("light", include_str!("../../themes/light.toml")),
    ("ansi16", include_str!("../../themes/ansi16.toml")),
    ("mono", include_str!("../../themes/mono.toml")),
];
const LARGEST_FILE_BYTES: u64 = 64 << 10;

/// What a piece of text means. Each is a key in a theme's file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Tone {
    Text,
    Muted,
    Border,
    Focus,
    Title,
    Accent,
    Selected,
    Key,
    Good,
    Warn,
    Bad,
    Found,
    Badge,
    Field,
}

#[derive(Debug, Clone, Default)]
pub struct Theme {
    pub name: String,
    /// Whether a run's output keeps its own colours.
    pub output_colours: bool,
    styles: [Style; Tone::Field as usize + 1],
}

/// Reads words such as `white on #202020 bold`.
fn parse_style(text: &str) -> Result<Style, Invalid> {
    let colour = |word: &str| {
        word.parse::<Color>()
            .map_err(|_| Invalid::new(format!("{word:?} is not a colour; write a name, 0 to 255, or #rrggbb")))
    };
    let lower = text.to_lowercase();
    let mut style = Style::new();
    let mut words = lower.split_whitespace();
    while let Some(word) = words.next() {
        style = match word {
            "bold" => style.add_modifier(Modifier::BOLD),
            "dim" => style.add_modifier(Modifier::DIM),
            "italic" => style.add_modifier(Modifier::ITALIC),
            "underline" => style.add_modifier(Modifier::UNDERLINED),
            "reverse" => style.add_modifier(Modifier::REVERSED),
            "on" => style.bg(colour(words.next().unwrap_or_default())?),
            _ => style.fg(colour(word)?),
        };
    }
    Ok(style)
}

fn own_folder(home: &Path) -> PathBuf {
    home.join("themes")
}

impl Theme {
    /// The built-in themes, then the user's.
    pub fn names(home: &Path) -> Vec<String> {
        let mut own: Vec<String> = (std::fs::read_dir(own_folder(home)).into_iter().flatten().flatten())
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".toml")?.to_owned()))
            .filter(|name| BUILT_IN.iter().all(|(built_in, _)| built_in != name))
            .collect();
        own.sort();
        BUILT_IN.iter().map(|(name, _)| (*name).to_owned()).chain(own).collect()
    }

    /// A user's file is laid over the built-in theme of its name, or else over the default.
    pub fn load(home: &Path, name: &str) -> Result<Self> {
        let names = Self::names(home);
        if !names.iter().any(|known| known == name) {
            invalid!("there is no theme {name:?}{}", suggestion(name, names.iter().map(String::as_str)));
        }
        let mut theme = Self::plain();
        BUILT_IN.iter().filter(|(built_in, _)| *built_in == name).try_for_each(|(_, text)| theme.lay_over(text))?;
        let path = own_folder(home).join(format!("{name}.toml"));
        if path.exists() {
            let text = read_text(&path, LARGEST_FILE_BYTES)?;
            theme.lay_over(&text).map_err(|error| Invalid::new(format!("{}: {error}", path.display())))?;
        }
        Ok(Self { name: name.to_owned(), ..theme })
    }

    /// The built-in default, whatever the user's files hold.
    pub fn plain() -> Self {
        let mut theme = Self { name: BUILT_IN[0].0.to_owned(), ..Self::default() };
        theme.lay_over(BUILT_IN[0].1).map_or_else(|_| Self::default(), |()| theme)
    }

    fn lay_over(&mut self, text: &str) -> Result<(), Invalid> {
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| Invalid::new(error.to_string()))?;
        for (key, value) in table {
            match (Tone::from_str(&key, true), value) {
                (Ok(tone), toml::Value::String(words)) => {
                    self.styles[tone as usize] =
                        parse_style(&words).map_err(|error| Invalid::new(format!("{key}: {error}")))?;
                }
                (Ok(_), _) => invalid_key!(&key, "takes words in quotes, such as \"red bold\""),
                (Err(_), toml::Value::Boolean(keep)) if key == "output_colours" => self.output_colours = keep,
                (Err(_), _) => {
                    let known: Vec<_> = Tone::value_variants().iter().filter_map(Tone::to_possible_value).collect();
                    invalid!("unknown key {key:?}{}", suggestion(&key, known.iter().map(|tone| tone.get_name())));
                }
            }
        }
        Ok(())
    }

    /// The style of the whole screen.
    pub fn base(&self) -> Style {
        self.styles[Tone::Text as usize]
    }

    /// Plain text takes the style of whatever is behind it.
    pub fn style(&self, tone: Tone) -> Style {
        if tone == Tone::Text { Style::new() } else { self.styles[tone as usize] }
    }

    pub fn span(&self, tone: Tone, text: impl Into<Cow<'static, str>>) -> Span<'static> {
        Span::styled(text, self.style(tone))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_themes_load_and_mono_has_no_colour() {
        let home = tempfile::tempdir().unwrap();
        for (name, _) in BUILT_IN {
            let theme = Theme::load(home.path(), name).unwrap();
            let has_colour = theme.styles.iter().any(|style| style.fg.is_some() || style.bg.is_some());
            assert_eq!((has_colour, theme.output_colours), (name != "mono", name != "mono"), "{name}");
        }
    }

    #[test]
    fn a_users_theme_fills_its_gaps_from_the_default_and_names_its_mistakes() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(own_folder(home.path())).unwrap();
        let load = |text: &str| {
            std::fs::write(own_folder(home.path()).join("mine.toml"), text).unwrap();
            Theme::load(home.path(), "mine").map_err(|error| error.to_string())
        };
        let theme = load("\u{feff}bad = \"#FF0000 on Blue BOLD\"\r\n").unwrap();
        assert_eq!(theme.style(Tone::Bad), Style::new().fg(Color::Rgb(255, 0, 0)).bg(Color::Blue).bold());
        assert_eq!(theme.style(Tone::Good), Style::new().fg(Color::Indexed(29)));
        assert!(load("bad = \"rouge\"").unwrap_err().contains("mine.toml: bad: \"rouge\" is not a colour"));
        assert!(load("acent = \"red\"").unwrap_err().contains("did you mean \"accent\""));
    }
}
