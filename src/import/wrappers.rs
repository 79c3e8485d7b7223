//! The programs that stand before pt-archiver in a crontab, and what they add to its meaning.

use crate::model::{Invalid, invalid};

/// Each with those of its options that take a value.
const WRAPPERS: [(&str, &[&str]); 7] = [
    ("perl", &[]),
    ("nohup", &[]),
    ("exec", &[]),
    ("nice", &["-n", "--adjustment"]),
    ("ionice", &["-c", "-n", "--class", "--classdata"]),
    ("flock", &["-w", "-E", "--wait", "--timeout", "--conflict-exit-code"]),
    ("timeout", &["-s", "-k", "--signal", "--kill-after"]),
];

#[derive(Debug, Default, PartialEq)]
pub struct Call {
    /// pt-archiver's own.
    pub arguments: Vec<String>,
    pub wrappers: Vec<&'static str>,
    pub lock_file: Option<String>,
    pub time_limit: Option<String>,
}

/// `split` gives the words of a command that needs no shell.
pub fn unwrap(command: &str, split: impl Fn(&str) -> Option<Vec<String>>) -> Result<Call, Invalid> {
    let mut call = Call::default();
    let mut words = split(command).unwrap_or_default().into_iter().peekable();
    while let Some(program) = words.next() {
        let name = program.rsplit('/').next().unwrap_or_default();
        if name == "pt-archiver" {
            return Ok(Call { arguments: words.collect(), ..call });
        }
        let Some((wrapper, with_values)) = WRAPPERS.into_iter().find(|(known, _)| *known == name) else { break };
        call.wrappers.push(wrapper);
        while let Some(option) = words.next_if(|word| word.starts_with('-')) {
            if wrapper == "perl" && option != "-w" {
                invalid!("perl's options can change what pt-archiver does");
            }
            words.next_if(|_| with_values.contains(&option.as_str()));
        }
        match wrapper {
            "timeout" => call.time_limit = words.next(),
            "flock" => call.lock_file = words.next(),
            _ => {}
        }
        if wrapper == "flock" && words.next_if(|word| word == "-c" || word == "--command").is_some() {
            words = words.next().and_then(|inner| split(&inner)).unwrap_or_default().into_iter().peekable();
        }
    }
    invalid!("the line has more than pt-archiver with plain arguments")
}
