//! The log viewer.

use crate::shell_job;
use crate::support::Home;
use crate::terminal::{ENTER, Terminal};

fn log_of(home: &Home, command: &str) -> Terminal {
    std::fs::write(home.path("script"), command).unwrap();
    home.apply(&shell_job("talk", "sh script"));
    home.run("run talk").exits(0);
    let mut console = Terminal::console(home, &[]);
    console.press("3").sees("talk").press("l").sees("Log of run 1");
    console
}

#[test]
fn colours_are_kept_and_nothing_else_disturbs_the_screen() {
    let home = Home::default();
    let output = r"\033[31mred\033[0m\n\033[2J\033[Hcleared\n\033]0;title\007titled\n\033]52;c;eA==\007copied\na\tb\n\377\376bytes\n中文\033[?1049l\nlast\n";
    let mut console = log_of(&home, &format!("printf '{output}'"));
    console.sees("last").sees("cleared").sees("titled").sees("bytes").sees("中文");
    let red = console.text().lines().position(|line| line.starts_with("│  red")).unwrap() as u16;
    assert_eq!(console.screen().cell(red, 3).unwrap().fgcolor(), vt100::Color::Idx(1));
    assert!((2..22).all(|row| console.screen().cell(row, 79).unwrap().contents() == "│"), "{}", console.text());
    let sent = String::from_utf8(console.received.clone()).unwrap();
    assert!(!["\x1b]", "\t", "\x07", "\x1b[?1049l"].iter().any(|code| sent.contains(code)));
}

#[test]
fn it_follows_jumps_finds_errors_and_copies() {
    let home = Home::default();
    let script = "echo first; seq 1 3000; echo 'ERROR 1205 lock wait'; seq 3001 6000; while [ ! -e go ]; do sleep 0.1; done; echo later";
    let mut console = log_of(&home, script);
    console.sees("6000").sees("following");
    std::fs::write(home.path("go"), "").unwrap();
    console.sees("later").press("g").sees("first").press("e").sees("› ERROR 1205").sees("3001");
    console.press("vjy").sees("copied 2 lines");
    let copied = "\x1b]52;c;RVJST1IgMTIwNSBsb2NrIHdhaXQKMzAwMQ==\x07";
    console.wait_for("OSC 52", |console| String::from_utf8_lossy(&console.received).contains(copied).then_some(()));
    console.press("L").loses("3001").sees("ERROR 1205").press("LL").sees("3001");
    console.press("/absent").press(ENTER).sees("no line contains absent").press("G").sees("later");
}
