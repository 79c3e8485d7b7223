//! The terminal console: the only user of ratatui and crossterm.

mod actions;
mod app;
mod chrome;
mod commands;
mod dialogs;
mod editor;
mod event_loop;
mod form;
mod log;
mod pages;
mod plans;
mod scheduling;
mod screens;
mod terminal;
mod theme;
mod view;
mod widgets;

use std::io::IsTerminal;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};

use crate::store::Store;
use event_loop::EventLoop;

pub use actions::{Action, Binding, EVERYWHERE, Nature, SCREENS, SCROLLING, key_name};
pub use app::App;
pub use chrome::Header;
pub use scheduling::Embedded;
pub use terminal::Terminal;
pub use theme::{Theme, Tone};
pub use view::{Address, Busy, Command, Effects, Errand, Message, Mode, Page, Then, Throttle, View, ViewId};

/// How long a loop that is blocked on a stalled terminal may delay the console's end.
const LEAVING_TAKES: Duration = Duration::from_millis(800);

#[derive(clap::Args)]
pub struct Options {
    /// Draw the console with ASCII characters only
    #[arg(long, env = "STOWDECK_ASCII", value_parser = clap::builder::FalseyValueParser::new())]
    ascii: bool,
    /// The console's theme: default, dark, light, ansi16, mono or one of your own
    #[arg(long, value_name = "NAME")]
    theme: Option<String>,
}

pub fn require_terminal() -> Result<()> {
    if !(std::io::stdin().is_terminal() && std::io::stdout().is_terminal()) {
        bail!("the console needs a terminal; use `ssh -t`, or see `stowdeck --help` for the commands");
    }
    Ok(())
}

/// A saved theme that has broken since must not lock anyone out, so its error is shown in the console.
async fn first_theme(store: &Store, chosen: Option<String>) -> Result<(Theme, Option<anyhow::Error>)> {
    let no_colour = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
    if let Some(name) = chosen.or(no_colour.then(|| "mono".to_owned())) {
        return Ok((Theme::load(&store.home.root, &name)?, None));
    }
    Ok(match Theme::load(&store.home.root, &store.settings().await?.theme) {
        Ok(theme) => (theme, None),
        Err(error) => (Theme::plain(), Some(error)),
    })
}

/// Passes signals on to the loop. The future ends a moment after one has asked it to leave.
fn relay_signals(inbox: Sender<Message>) -> Result<impl Future<Output = ()>> {
    let [mut hang_up, mut terminate, mut quit] =
        [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::quit())?];
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut suspend = signal(SignalKind::from_raw(rustix::process::Signal::TSTP.as_raw()))?;
    let mut hung_up = tokio::task::spawn_blocking(terminal::wait_for_hang_up);
    Ok(async move {
        loop {
            let message = tokio::select! {
                _ = interrupt.recv() => Message::Interrupt,
                _ = suspend.recv() => Message::Suspend,
                _ = hang_up.recv() => break,
                _ = terminate.recv() => break,
                _ = quit.recv() => break,
                _ = &mut hung_up => break,
            };
            let _ = inbox.send(message);
        }
        let _ = inbox.send(Message::Leave);
        tokio::time::sleep(LEAVING_TAKES).await;
    })
}

/// Returns a last word for the user, if there is one.
pub async fn run(store: Store, options: Options, demo: bool) -> Result<Option<String>> {
    let mode = Mode { demo, read_only: store.is_read_only, is_shared: store.is_shared() };
    let (theme, theme_error) = first_theme(&store, options.theme).await?;
    // Under NO_COLOR crossterm also drops bold and reverse, so the theme decides instead.
    crossterm::style::force_color_output(true);
    let (sender, inbox) = mpsc::channel();
    let asked_to_leave = relay_signals(sender.clone())?;
    let embedded = Arc::new(Embedded::new(store.clone(), mode));
    embedded.start().await?;

    let report_panic = std::panic::take_hook();
    let on_panic = sender.clone();
    std::panic::set_hook(Box::new(move |panic| {
        terminal::restore();
        report_panic(panic);
        let _ = on_panic.send(Message::Leave);
    }));
    let scheduler = embedded.clone();
    let runtime = Handle::current();
    let event_loop = tokio::task::spawn_blocking(move || {
        let mut effects = Effects::new(store, runtime.clone(), sender.clone());
        theme_error.iter().for_each(|error| effects.report(error));
        let app = App::new(effects, theme, mode);
        EventLoop { app, ascii: options.ascii, inbox, sender, scheduler, runtime }.run()
    });
    let ended = tokio::select! {
        ended = event_loop => ended.unwrap_or_else(|_| Err(anyhow!("the console crashed; runs and schedules go on"))),
        () = asked_to_leave => Ok(true),
    };
    let handed_over = embedded.stop(*ended.as_ref().unwrap_or(&true)).await?;
    ended?;
    Ok(handed_over.then(|| "A daemon keeps scheduling; `stowdeck daemon --stop` ends it.".to_owned()))
}
