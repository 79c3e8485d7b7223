//! The files from which pt-archiver takes options ahead of its command line.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::read_commented_text;
use crate::model::{Invalid, invalid};

const LARGEST_BYTES: u64 = 1 << 20;
const SHARED: [&str; 2] = ["/etc/percona-toolkit/percona-toolkit.conf", "/etc/percona-toolkit/pt-archiver.conf"];
const IN_HOME: [&str; 2] = [".percona-toolkit.conf", ".pt-archiver.conf"];

/// The files to read, in order, and the rest of the command line. A leading `--config` replaces the usual files.
pub fn files<'a>(arguments: &'a [String], environment: &Environment) -> Result<(Vec<PathBuf>, &'a [String]), Invalid> {
    let named =
        |list: &str| list.split(',').filter(|name| !name.is_empty()).map(|name| environment.path(name)).collect();
    match arguments {
        [option, list, rest @ ..] if option == "--config" => return Ok((named(list), rest)),
        [option, rest @ ..] if let Some(list) = option.strip_prefix("--config=") => return Ok((named(list), rest)),
        _ => {}
    }
    let mut files = Vec::new();
    for path in SHARED.map(PathBuf::from).into_iter().chain(IN_HOME.iter().filter_map(|name| environment.in_home(name)))
    {
        match std::fs::File::open(&path) {
            Ok(_) => files.push(path),
            Err(error) if error.kind() == ErrorKind::PermissionDenied && environment.is_other_account => {
                invalid!("{} may have options for it, and is closed to this account", path.display())
            }
            Err(_) => {}
        }
    }
    Ok((files, arguments))
}

fn parse(text: &str) -> Vec<String> {
    let (mut arguments, mut verbatim) = (Vec::new(), false);
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(['#', ';'])) {
        let comment = line.match_indices('#').find(|(ordinal, _)| line[..*ordinal].ends_with(char::is_whitespace));
        let line = line[..comment.map_or(line.len(), |(ordinal, _)| ordinal)].trim_end();
        match line.split_once('=') {
            _ if line == "--" => verbatim = true,
            _ if verbatim => arguments.push(line.to_owned()),
            Some((name, value)) => arguments.extend([format!("--{}", name.trim_end()), value.trim_start().to_owned()]),
            // A value after a space may be a password, which must not be quoted as an option's name.
            None if line.contains(char::is_whitespace) => arguments.push(line.to_owned()),
            None => arguments.push(format!("--{line}")),
        }
    }
    arguments
}

/// A file's options, as they would stand on the command line.
pub fn arguments(path: &Path) -> Result<Vec<String>, Invalid> {
    Ok(parse(&read_commented_text(path, LARGEST_BYTES)?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_lines_as_pt_archiver_does() {
        let text = "# a\n ; b\nno-delete # why\nwhere = v = 'a#b'\n--\n--limit=5\n";
        assert_eq!(super::parse(text), ["--no-delete", "--where", "v = 'a#b'", "--limit=5"]);
    }
}
