//! `logs` across runs, and lengths of time in place of times.

use crate::support::Home;

fn job(name: &str, command: &str) -> String {
    format!("[[job]]\nname = '{name}'\nstep = [{{ kind = 'shell', command = '''{command}''' }}]\n")
}

#[test]
fn lines_are_merged_by_time_and_narrowed_by_job_level_text_and_time() {
    let home = Home::default();
    let gate = home.path("gate").display().to_string();
    home.apply(
        &[
            job("outer", &format!("until test -e {gate}; do sleep 0.1; done")),
            job("inner", r"sleep 1; printf 'Disk \033[31mFull\033]0;x\a error'; exit 1"),
        ]
        .concat(),
    );
    home.run("run outer").exits(0);
    home.run("run inner --wait").exits(1);
    std::thread::sleep(std::time::Duration::from_millis(1100));
    home.write("gate", "");
    home.wait_for_run("its end", |run| run["job"] == "outer" && run["status"] == "succeeded");

    let lines = home.run("logs --json").json();
    let jobs = Vec::from_iter(lines.as_array().unwrap().iter().map(|line| line["job"].as_str().unwrap()));
    assert_eq!((jobs[0], jobs[jobs.len() - 2], jobs[jobs.len() - 1]), ("outer", "inner", "outer"));
    let found = home.run("logs --grep 'disk full' --since 12h").exits(0).out;
    assert!(found.contains("ERROR inner #2  Disk Full error\n") && found.lines().count() == 2, "{found}");
    for nothing in ["--grep 'disk Full'", "--until 1h", "--job outer --level error", "1 --grep disk"] {
        assert_eq!(home.run(&format!("logs {nothing} --json")).exits(0).json(), serde_json::json!([]), "{nothing}");
    }
    home.run("logs --job iner").exits(2).says("inner");
    home.run("logs --since 12m").exits(2).says("minutes or months");
    assert_eq!(home.run("runs --since 12h --json").json().as_array().unwrap().len(), 2);
    assert_eq!(home.run("runs --until 12h --json").json().as_array().unwrap().len(), 0);
    home.run("hold --reason sale --from 2h --until 3h").exits(0);
    home.run("run outer --wait").exits(0);
}

#[test]
fn following_takes_in_runs_that_start_later() {
    let home = Home::default();
    home.apply(&job("later", "echo found-$((6*7))"));
    let mut command = home.command("logs --follow --grep found-42");
    let mut follower = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    (0..2).for_each(|_| drop(home.run("run later --wait").exits(0)));
    let lines = std::io::BufRead::lines(std::io::BufReader::new(follower.stdout.take().unwrap()));
    let lines = Vec::from_iter(lines.take(2).map(Result::unwrap));
    follower.kill().and_then(|()| follower.wait()).unwrap();
    assert!(lines[0].ends_with("later #1  found-42") && lines[1].ends_with("later #2  found-42"), "{lines:?}");
}
