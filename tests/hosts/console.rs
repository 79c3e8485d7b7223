//! The Hosts screen.

use crate::desk::{UNTIL_GO, job};
use crate::site::store;
use crate::support::Home;
use crate::terminal::{ENTER, ESC, TAB, Terminal};

#[test]
fn it_shows_the_hosts_and_drains_gives_up_and_removes_one() {
    let store = store();
    let link = crate::site::Link::to(&store);
    let (far, here) = (store.host("far"), link.host(&store, "here"));
    here.apply(&job("nightly", "run_on = ['far']", &format!("echo from afar; {UNTIL_GO}")));
    let mut console = Terminal::console(&here, &[]);
    console.press("9").sees("✓ leader").sees("○ stopped");
    let agent = far.agent();
    let run = here.trigger("nightly");
    console.sees("nightly on far").sees("1/64").press("p").sees("○ draining").press("p").sees("✓ up");
    console.press(TAB).press(ENTER).sees("from afar").press("l").sees("Log of run 1").sees("from afar");
    console.press(ESC).loses("Log of run 1").press("9").sees("Runs and pins").press(TAB);

    here.dies(agent, run);
    console.sees(" SILENT ").sees("lost").sees("Jobs wait for it");
    console
        .press("O")
        .sees("Stop waiting for far?")
        .sees("Only far may run nightly")
        .press("y")
        .sees("No host has a run");
    here.run("job disable nightly").exits(0);
    console.press("d").sees("Remove the host far?").press("y").sees("far removed").loses("✗ silent");
    link.cut();
    console.sees("STORE DOWN");
    link.mend();
    console.loses("STORE DOWN").press("q");
    far.write("go", "");
}

#[test]
fn a_home_on_its_own_has_no_such_screen() {
    let home = Home::alone();
    let mut console = Terminal::console(&home, &[]);
    console.sees("7 Log").press("9").press("?").sees("Keys");
    assert!(!console.text().contains("Hosts"));
}
