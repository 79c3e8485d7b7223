//! The job editor.

use crate::shell_job;
use crate::support::Home;
use crate::support::home::BINARY;
use crate::terminal::{self, CLEAR, ENTER, SMALL, SUBMIT, TAB, Terminal, UP};

const ADD_STEP: &str = "\x0e";
const CHILDREN: &str = "\x12";
const OPEN_AS_TEXT: &str = "\x0f";

fn save(console: &mut Terminal) {
    console.press(SUBMIT).sees(" y  save").press("y").sees("✓ ").loses("draft, not saved");
}

#[test]
fn an_error_shows_at_its_field_and_the_draft_survives_a_hang_up() {
    let home = Home::default();
    let mut console = Terminal::console(&home, &[]);
    console
        .press("n")
        .sees("New job")
        .go_to("schedule")
        .press("61 2 * * *")
        .press(TAB)
        .press("夜间备份")
        .press(ADD_STEP)
        .sees("Add a step");
    console.press("shell").press(ENTER).sees("Step 1: shell").press("true").press(SUBMIT).sees("✗ ");
    let text = console.text();
    assert!(text.lines().skip_while(|line| !line.contains("› schedule")).nth(1).unwrap().contains("✗ "), "{text}");
    console.hang_up();

    let mut console = Terminal::console(&home, &[]);
    console
        .sees("1 job draft not saved")
        .press("D")
        .sees("夜间备份")
        .go_to("schedule")
        .press(CLEAR)
        .press("30 2 * * *");
    save(&mut console);
    home.run("job export").says("夜间备份").says("30 2 * * *").says("command = \"true\"");
    console.press("D").sees("there are no drafts");
}

#[test]
fn a_pasted_crontab_line_fills_the_job_and_steps_can_be_reordered() {
    let home = Home::default();
    let mut console = Terminal::console(&home, &[]);
    console.press("n").sees("New job").go_to("schedule").paste("15 3 * * 1-5 echo second\n").sees("Step 1: shell");
    console.press(ADD_STEP).sees("Add a step").press("shell").press(ENTER).sees("Step 2: shell").press("echo first");
    console.press(UP).sees("K move up").press("K");
    save(&mut console);
    let exported = home.run("job export").says("15 3 * * 1-5").out;
    assert!(exported.find("echo first").unwrap() < exported.find("echo second").unwrap());
}

#[test]
fn a_line_from_cron_d_loses_its_user() {
    let home = Home::default();
    let mut console = Terminal::console(&home, &[]);
    console.press("n").sees("New job").go_to("schedule").paste("15 3 * * * root /opt/backup");
    console.sees("cron ran it as root").press(ENTER).loses("cron ran it");
    save(&mut console);
    home.run("job export").says("command = \"/opt/backup\"");
}

#[test]
fn keys_typed_ahead_reach_what_they_were_meant_for() {
    let home = Home::default();
    home.apply(&[shell_job("first", "echo one"), shell_job("second", "echo two")].concat());
    let mut console = Terminal::console(&home, &[]);
    console.press("2je").press("17 4 * * *").sees("Edit second").sees("17 4 * * *");
}

#[test]
fn escape_keeps_text_that_has_a_mistake() {
    let home = Home::default();
    home.apply(&shell_job("greet", "echo hello"));
    let mut command = terminal::command(&home, BINARY, &[]);
    command.env("EDITOR", "sed -i 's/^commmand/command/; t; s/^command = \"echo hello/commmand = \"echo goodbye/'");
    let mut console = Terminal::start(command, SMALL);
    console.sees("Today").press("2e").sees("echo hello").press(OPEN_AS_TEXT).sees("The text has a mistake");
    console.press(terminal::ESC).loses("The text has a mistake").sees("echo goodbye");
}

#[test]
fn the_job_can_be_edited_as_text() {
    let home = Home::default();
    home.apply(&shell_job("greet", "echo hello"));
    let mut command = terminal::command(&home, BINARY, &[]);
    command.env("EDITOR", "sed -i s/hello/goodbye/");
    let mut console = Terminal::start(command, SMALL);
    console
        .sees("Today")
        .press("2")
        .sees("greet")
        .press("e")
        .sees("echo hello")
        .press(OPEN_AS_TEXT)
        .sees("echo goodbye");
    save(&mut console);
    home.run("job export").says("echo goodbye");
}

#[test]
fn two_consoles_do_not_overwrite_each_other_unawares() {
    let home = Home::default();
    home.apply(&shell_job("greet", "echo hello"));
    let [mut first, mut second] = [" from-one", " from-two"].map(|more| {
        let mut console = Terminal::console(&home, &[]);
        console.press("2").sees("greet").press("e").sees("Edit greet").go_up_to("command").press(more).sees(more);
        console
    });
    save(&mut first);
    second
        .press(SUBMIT)
        .sees("changed meanwhile")
        .sees("hello from-one")
        .press("n")
        .loses("changed meanwhile")
        .sees("hello from-two");
    home.run("job export").says("from-one");
    second.press(SUBMIT).sees("changed meanwhile").press("o").sees(" y  save").press("y").sees("greet saved");
    home.run("job export").says("from-two");
}

#[test]
fn a_draft_holds_no_password_and_takes_the_saved_jobs_back_on_resuming() {
    let home = Home::default();
    let shell = shell_job("keys", "mysql -phunter1 -e 'DO 1'") + "input = 'hunter2'\nenv = { DB_PASS = 'hunter3' }\n";
    let sql = "[[job.step]]\nkind = 'sql'\nconnection = 'sqlite://a.db'\nsql = \"ALTER ROLE a PASSWORD 'hunter4'\"\n";
    home.apply(&(shell + sql));
    let before = home.run("job export").out;
    let drafts = || {
        let files = std::fs::read_dir(home.root().join("drafts")).unwrap();
        files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect::<String>()
    };
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("keys").press("e").sees("Edit keys").press("17 4 * * *").sees("17 4 * * *");
    console.hang_up();
    assert!(drafts().contains("17 4") && !drafts().contains("hunter"), "{}", drafts());
    let mut console = Terminal::console(&home, &[]);
    console.sees("1 job draft not saved").press("D").sees("Edit keys");
    save(&mut console);
    let after = home.run("job export").says("17 4 * * *").out;
    assert_eq!(after.split_once("[[job.step]]").unwrap().1, before.split_once("[[job.step]]").unwrap().1);

    console.press("n").sees("New job").go_to("source").paste("mysql:/dba:hunter5@db").sees("hunter5@db");
    console.unfold(0).sees("› where").press("id < 17").sees("id < 17").sees("hunter5@db");
    console.hang_up();
    assert!(drafts().contains("id < 17") && !drafts().contains("hunter"), "{}", drafts());
}

#[test]
fn ticks_in_the_tree_of_children_set_what_moves() {
    let home = Home::default();
    let [source, dest] = ["shop.db", "history.db"].map(|name| format!("sqlite://{}", home.path(name).display()));
    std::fs::write(home.path("shop.db"), "").unwrap();
    home.apply(&format!(
        "[[job]]\nname = 'tables'\n[[job.step]]\nkind = 'sql'\nconnection = '{source}'\nsql = '''
         CREATE TABLE orders (id INTEGER PRIMARY KEY, replaces INT REFERENCES orders);
         CREATE TABLE invoices (id INTEGER PRIMARY KEY, order_id INT REFERENCES orders);
         CREATE TABLE items (id INTEGER PRIMARY KEY, order_id INT REFERENCES orders);
         CREATE TABLE notes (id INTEGER PRIMARY KEY, item_id INT REFERENCES items)'''
         [[job]]\nname = 'old'\n[[job.step]]\nkind = 'archive'\nsource = '{source}'\ntable = 'orders'\nwhere = 'id < 0'\ndest = '{dest}'"
    ));
    home.run("run tables --wait").exits(0);
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("old").press("e").sees("Edit old").go_up_to("where").sees("3 tables by foreign keys");
    console
        .press(CHILDREN)
        .sees("[ ] invoices(order_id)")
        .sees("stays, and keeps its orders row")
        .sees("orders(replaces)");
    console.press("G ").sees("[x] items").sees("[x] notes").sees("moved with its items row").press(ENTER);
    save(&mut console);
    home.run("job export old").says("unreferenced = true").says("\"items\"").says("\"notes\"");

    console
        .press("e")
        .sees("Edit old")
        .go_up_to("where")
        .press(CHILDREN)
        .sees("[x] notes")
        .press("a")
        .sees("[x] invoices");
    console.press(ENTER);
    save(&mut console);
    let exported = home.run("job export old").says("with_children = true").out;
    assert!(!exported.contains("unreferenced") && !exported.contains("notes"), "{exported}");
    home.run("find notes 1 --json").says("\"searched\": 2");
    home.run("find nothing 1").says("is in no job");
}
