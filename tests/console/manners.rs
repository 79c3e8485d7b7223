//! How the console treats the terminal, the scheduler and stray input.

use std::fs;
use std::net::TcpListener;

use memchr::memmem;
use rustix::process::Signal;

use crate::shell_job;
use crate::support::home::BINARY;
use crate::support::{Home, wait_until};
use crate::terminal::{self, ENTER, ESC, FRAME_END, FRAME_START, LARGE, SMALL, Terminal};

fn home_with_a_schedule() -> Home {
    let home = Home::default();
    home.apply(&shell_job("leap-day", "true").replace("[[job.step]]", "schedule = '0 0 29 2 *'\n[[job.step]]"));
    home
}

fn scheduler(home: &Home) -> Option<String> {
    home.run("status --json").json()["scheduler"]["kind"].as_str().map(str::to_owned)
}

#[test]
fn quitting_asks_and_by_default_a_daemon_takes_over() {
    for (answer, successor) in [(ENTER, Some("daemon")), ("s", None)] {
        let home = home_with_a_schedule();
        let mut console = Terminal::console(&home, &[]);
        assert!(!console.is_restored());
        assert_eq!(console.sees("this console is scheduling").press("q").sees("Quit?").press(answer).exit_code(), 0);
        assert!(console.is_restored());
        assert_eq!(console.text().contains("A daemon keeps scheduling"), successor.is_some());
        wait_until("the successor", || scheduler(&home).as_deref() == successor);
    }
}

#[test]
fn a_signal_restores_the_terminal_and_keeps_scheduling() {
    for signal in [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT] {
        let home = home_with_a_schedule();
        let mut console = Terminal::console(&home, &[]);
        console.sees("this console is scheduling").signal(signal);
        console.exit_code();
        assert!(console.is_restored(), "{signal:?}");
        wait_until("a daemon", || scheduler(&home).as_deref() == Some("daemon"));
    }
}

#[test]
fn a_suspended_console_gives_back_the_terminal_and_the_scheduler() {
    let home = home_with_a_schedule();
    let script = format!("set -m; '{BINARY}'; echo back in the shell; read -r; fg");
    let mut shell = Terminal::start(terminal::command(&home, "bash", &["-c", &script]), SMALL);
    shell.sees("this console is scheduling").press("\x1a").sees("back in the shell");
    assert!(shell.is_restored());
    wait_until("a daemon", || scheduler(&home).as_deref() == Some("daemon"));
    assert_eq!(
        shell.press(ENTER).sees("1 Dashboard").press("2").sees("LAST RESULTS").sees("leap-day").press("q").exit_code(),
        0
    );
}

#[test]
fn a_terminal_that_reads_nothing_delays_no_run() {
    let home = Home::default();
    let mut console = Terminal::console(&home, &[]);
    // Each redraw sends the whole screen, which soon fills the terminal's buffer.
    for _ in 0..100 {
        console.press("\x0c");
    }
    home.apply(&shell_job("tick", "true").replace("[[job.step]]", "schedule = 'every 1s'\n[[job.step]]"));
    wait_until("three runs", || home.runs().iter().filter(|run| run["status"] == "succeeded").count() >= 3);
    assert_eq!(scheduler(&home).as_deref(), Some("console"));
    console.hang_up();
    wait_until("a daemon", || scheduler(&home).as_deref() == Some("daemon"));
}

#[test]
fn a_server_that_never_answers_blocks_no_key() {
    let (home, silent) = (Home::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    home.run(&format!("conn add mute mysql://dba@{}/shop", silent.local_addr().unwrap())).exits(0);
    let mut console = Terminal::console(&home, &[]);
    console.press("4").sees("mute").press("t").sees("testing…").press("?").sees("Test the connection");
    console.press(ESC).loses("Test the connection").sees("testing…");
}

#[test]
fn pasted_text_triggers_nothing() {
    let home = home_with_a_schedule();
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("LAST RESULTS").paste("ty\rEdyq\r").press("d").sees("Delete leap-day?").paste("y\r");
    console.press("n").loses("Delete leap-day?").press("6").sees("create job");
    assert!(home.runs().is_empty());
    assert_eq!(home.run("job list --json").json()[0]["enabled"], true);
}

#[test]
fn a_read_only_console_changes_nothing() {
    let home = home_with_a_schedule();
    let audit = home.run("audit --json").out;
    let mut console = Terminal::console(&home, &["--read-only"]);
    console.sees("READ-ONLY").press("2").sees("LAST RESULTS");
    for key in ["t", "E", "d", "e", "c", "n", "x", "R", "I", ","] {
        console.press(key).sees("this console is read-only").press("j").loses("this console is read-only");
    }
    assert_eq!(scheduler(&home), None);
    assert_eq!(console.press("T").sees("theme ").press("q").exit_code(), 0);
    assert_eq!(home.run("audit --json").out, audit);
}

#[test]
fn several_jobs_are_filtered_marked_and_changed_at_once() {
    let home = Home::default();
    home.apply(&["shard-1", "shard-2", "backup"].map(|name| shell_job(name, "true")).concat());
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("3 jobs").press("/shard").press(ENTER).loses("backup").press("a").sees("2 marked");
    console.press("t").sees(" y  trigger").press("y").sees("2 runs triggered");
    wait_until("both runs", || home.runs().iter().all(|run| run["status"] == "succeeded"));
    console.press("d").sees("Delete 2 jobs?").press("y");
    console.sees("2 jobs deleted");
    assert_eq!(home.run("job list --json").json().as_array().unwrap().len(), 1);
    assert_eq!(home.runs().iter().filter(|run| run["job"] != "backup").count(), 2);
}

#[test]
fn a_marked_job_that_the_filter_hides_is_left_alone() {
    let home = Home::default();
    home.apply(&["shard-1", "shard-2", "backup"].map(|name| shell_job(name, "true")).concat());
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("3 jobs").press("a").sees("3 marked");
    console.press("/shard").press(ENTER).loses("backup").sees("2 marked; 1 hidden");
    console.press("d").sees("Delete 2 jobs?").press("y").sees("2 jobs deleted").sees("0 marked; 1 hidden");
    console.press("d").press("y").press("6").sees("Audit trail");
    home.run("job show backup").exits(0);
}

fn colours(console: &Terminal) -> Vec<vt100::Color> {
    let cells = (0..SMALL.1).flat_map(|row| (0..SMALL.0).filter_map(move |column| console.screen().cell(row, column)));
    cells.flat_map(|cell| [cell.fgcolor(), cell.bgcolor()]).filter(|colour| *colour != vt100::Color::Default).collect()
}

#[test]
fn no_color_and_ascii_hold_on_every_screen() {
    let home = Home::default();
    home.apply(&shell_job("loud", r"printf '\033[31mred\033[0m\n'; exit 1"));
    home.run("run loud --wait").exits(1);
    let mut command = terminal::command(&home, BINARY, &["--ascii"]);
    command.env("NO_COLOR", "1");
    let mut console = Terminal::start(command, SMALL);
    for (keys, text) in [
        ("", "exit code 1"),
        ("2", "LAST RESULTS"),
        ("3", "failed"),
        (ENTER, "Steps"),
        ("l", "Log of run 1"),
        ("?", "Here"),
    ] {
        console.press(keys).sees(text);
        assert_eq!(colours(&console), []);
    }
    assert!(console.received.is_ascii());
}

#[test]
fn a_theme_of_ones_own_is_switched_to_live_and_kept() {
    let home = home_with_a_schedule();
    fs::create_dir(home.root().join("themes")).unwrap();
    fs::write(home.root().join("themes/plum.toml"), "focus = '#aa00ff'").unwrap();
    let is_plum = |console: &mut Terminal| colours(console).contains(&vt100::Color::Rgb(0xaa, 0, 0xff)).then_some(());
    let mut console = Terminal::console(&home, &[]);
    assert!(is_plum(&mut console).is_none());
    console.press(":plum").sees("Theme plum").press(ENTER).sees("theme plum").wait_for("the colour", is_plum);
    Terminal::console(&home, &[]).wait_for("the colour in the next console", is_plum);
}

#[test]
fn each_frame_is_marked_so_that_a_terminal_can_show_it_whole() {
    let home = home_with_a_schedule();
    let mut console = Terminal::console(&home, &["--read-only"]);
    assert_eq!(console.press("2").sees("LAST RESULTS").press("q").exit_code(), 0);
    let mut frames = console.received.as_slice();
    let mut between = Vec::new();
    while let Some(start) = memmem::find(frames, FRAME_START) {
        between.push(&frames[..start]);
        frames = &frames[memmem::find(frames, FRAME_END).unwrap() + FRAME_END.len()..];
    }
    assert!(between.len() > 1 && between[1..].iter().all(|bytes| bytes.is_empty()), "{between:?}");
}

#[test]
fn any_size_of_terminal_is_survived() {
    let home = home_with_a_schedule();
    home.run("run leap-day --wait").exits(0);
    let mut console = Terminal::console(&home, &[]);
    for (keys, text) in
        [("1", "Today"), ("3", "STATUS"), (ENTER, "Steps"), ("l", "Log of"), ("n", "New job"), ("\x0e", "Add a step")]
    {
        console.press(keys).sees(text);
        for size in [(60, 16), LARGE, (61, 41), (300, 16)] {
            console.resize((30, 5)).sees("needs at least").resize(size).sees(text);
        }
    }
}
