//! The manual pages against the product.

use crate::desk::{home_with, job};
use crate::support::Home;

const PAGES: [&str; 7] = [
    include_str!("../../docs/jobs.md"),
    include_str!("../../docs/alerts.md"),
    include_str!("../../docs/moving-in.md"),
    include_str!("../../docs/operations.md"),
    include_str!("../../docs/commands.md"),
    include_str!("../../docs/fleet.md"),
    include_str!("../../docs/guard-rails.md"),
];

#[test]
fn every_job_file_in_the_docs_applies() {
    let home = Home::default();
    for line in ["conn add chat sqlite://chat.db", "conn add history sqlite://history.db", "alert add sms command true"]
    {
        home.run(line).exits(0);
    }
    let inventory = PAGES[5].split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    home.write("fleet.toml", inventory);
    home.run("inventory sync fleet.toml --yes").exits(0);
    let examples = PAGES.iter().flat_map(|page| page.split("```toml\n").skip(1));
    assert!(examples.map(|example| home.apply(example.split("```").next().unwrap())).count() >= 3);
}

#[test]
fn every_command_and_setting_is_in_the_docs() {
    let home = Home::default();
    let help = home.run("--help").exits(0).out;
    let list = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands =
        list.lines().filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    for command in commands.filter(|command| *command != "help") {
        assert!(PAGES[4].contains(&format!("`{command}")), "commands.md lacks {command}");
    }
    for setting in home.run("settings --json").json().as_object().unwrap().keys() {
        assert!(PAGES[3].contains(&format!("`{setting}`")), "operations.md lacks {setting}");
    }
}

#[test]
fn every_command_line_in_the_docs_is_understood() {
    let home = Home::default();
    let blocks = PAGES.iter().flat_map(|page| page.split("```sh\n").skip(1));
    let text: String = blocks.map(|block| block.split("```").next().unwrap()).collect();
    let lines: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("stowdeck ")).collect();
    assert!(lines.len() > 10);
    // Arguments are read in order, so any that is unknown is refused before `--help` ends the command.
    for line in lines.into_iter().filter(|line| !line.starts_with("pt-archiver")) {
        let words = line.split(['#', '<', '>', '|']).next().unwrap();
        home.run(&format!("{words} --help")).exits(0).says("Usage:");
    }
    let example = text.split("stowdeck pt-archiver").nth(1).unwrap().replace("\\\n", "");
    home.run(&format!("pt-archiver {} --save example", example.lines().next().unwrap())).exits(0);
}

#[test]
fn every_field_of_a_run_is_in_the_docs() {
    let home = home_with(&job("j", "", "true"));
    let run = home.run("run j --wait --json").exits(0).json();
    for field in [&run, &run["steps"][0]].into_iter().flat_map(|fields| fields.as_object().unwrap().keys()) {
        assert!(PAGES[4].contains(&format!("`{field}`")), "commands.md lacks {field}");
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
