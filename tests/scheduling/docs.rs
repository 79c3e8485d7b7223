//! The manual pages against the product.

use crate::desk::{home_with, job};
use crate::support::Home;

fn page(name: &str) -> String {
    std::fs::read_to_string(format!("docs/{name}")).unwrap()
}

/// The code blocks in `language` of every page but those in `except`.
fn examples(language: &str, except: &[&str]) -> Vec<String> {
    let names = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<String> = names.filter(|name| name.ends_with(".md") && !except.contains(&&**name)).collect();
    names.sort();
    let text: String = names.iter().map(|name| page(name)).collect();
    text.split(&format!("```{language}\n")).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()).collect()
}

#[test]
fn every_job_file_in_the_docs_applies() {
    let home = Home::default();
    for name in ["chat", "chat-replica", "chat-standby", "history", "history-standby", "shop"] {
        home.run(&format!("conn add {name} mysql://u@127.0.0.1:1/{name}")).exits(0);
    }
    home.run("alert add sms command true").exits(0);
    home.write("fleet.toml", page("fleet.md").split("```text\n").nth(1).unwrap().split("```").next().unwrap());
    home.run("inventory sync fleet.toml --yes").exits(0);
    let jobs = examples("toml", &["console.md", "tools.md"]);
    assert!(jobs.len() >= 3);
    jobs.iter().for_each(|example| home.apply(example));
}

#[test]
fn every_command_and_setting_is_in_the_docs() {
    let home = Home::default();
    let help = home.run("--help").exits(0).out;
    let list = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands =
        list.lines().filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        assert!(page("commands.md").contains(&format!("`{command}")), "commands.md lacks {command}");
    }
    for setting in home.run("settings --json").json().as_object().unwrap().keys() {
        assert!(page("operations.md").contains(&format!("`{setting}`")), "operations.md lacks {setting}");
    }
}

#[test]
fn every_command_line_in_the_docs_is_understood() {
    let home = Home::default();
    let text = examples("sh", &[]).concat().replace("\\\n", "");
    let lines: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("stowdeck ")).collect();
    assert!(lines.len() > 10);
    // Arguments are read in order, so any that is unknown is refused before `--help` ends the command.
    for line in lines.into_iter().filter(|line| !line.starts_with("pt-archiver")) {
        let words = shell_words::split(line).unwrap().into_iter();
        let words = shell_words::join(words.take_while(|word| !["<", "<<<", ">", "|"].contains(&word.as_str())));
        home.run(&format!("{words} --help")).exits(0).says(if line == "--version" { "stowdeck " } else { "Usage:" });
    }
    for (number, arguments) in text.lines().filter_map(|line| line.strip_prefix("stowdeck pt-archiver")).enumerate() {
        home.run(&format!("pt-archiver {arguments} --save example-{number}")).exits(0);
    }
}

#[test]
fn every_field_of_a_run_is_in_the_docs() {
    let home = home_with(&job("j", "", "true"));
    let run = home.run("run j --wait --json").exits(0).json();
    for field in [&run, &run["steps"][0]].into_iter().flat_map(|fields| fields.as_object().unwrap().keys()) {
        assert!(page("commands.md").contains(&format!("`{field}`")), "commands.md lacks {field}");
    }
}

#[test]
fn the_readme_lists_every_page_and_every_link_leads_somewhere() {
    let (readme, link) =
        (include_str!("../../README.md"), regex_lite::Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap());
    let pages = std::fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    for page in pages.filter(|path| path.extension().unwrap() == "md").chain(["README.md".into()]) {
        assert!(!page.starts_with("docs") || readme.contains(page.to_str().unwrap()), "the README lacks {page:?}");
        for (_, [file, anchor]) in
            link.captures_iter(&std::fs::read_to_string(&page).unwrap()).map(|found| found.extract())
        {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = std::fs::read(&target).unwrap_or_else(|_| panic!("{page:?} links to {target:?}"));
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', ',', '\'', ':', '.'], "")
            };
            let has_heading =
                String::from_utf8_lossy(&text).lines().any(|line| line.starts_with('#') && slug(line) == anchor);
            assert!(anchor.is_empty() || has_heading, "{page:?} links to {target:?}#{anchor}");
        }
    }
}
