//! The syntax of `rabbitmq.conf`: lines of `key = value`, comments, `include` and `$(VARIABLE)`.

use std::path::{Path, PathBuf};

use super::entry::{Entries, Entry, Origin};
use crate::config::Error;
use crate::flavor::read_text;

/// Both also end a file that includes itself, however often.
const MAX_FILES: usize = 100;
const MAX_ENTRIES: usize = 10_000;
const MAX_VALUE: usize = 64 << 10;
/// Around a value of several lines.
const LONG_QUOTE: &str = "'''";

pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn read(file: &Path, variables: Variables<'_>, entries: &mut Entries) -> Result<(), Error> {
    Reader { variables, entries, files: 0, lines: 0 }.read(file)
}

/// The files that match, in order of name. A folder stands for all of its files.
pub fn matching(pattern: &Path) -> Result<Vec<PathBuf>, String> {
    let pattern = if pattern.is_dir() { pattern.join("*") } else { pattern.into() };
    // Only the name is a pattern, so a folder may be called anything.
    let folder = glob::Pattern::escape(&pattern.with_file_name("").to_string_lossy());
    let pattern = Path::new(&folder).join(pattern.file_name().unwrap_or_default());
    let found = glob::glob(&pattern.to_string_lossy()).map_err(|error| error.to_string())?;
    let found: Vec<_> = found.collect::<Result<_, _>>().map_err(|error| error.to_string())?;
    // A folder by a file's name is what Docker makes of a mistyped mount, and reading it says so.
    let is_meant = |file: &PathBuf| !file.is_dir() || file.extension().is_some_and(|extension| extension == "conf");
    Ok(found.into_iter().filter(is_meant).collect())
}

struct Reader<'a> {
    variables: Variables<'a>,
    entries: &'a mut Entries,
    files: usize,
    lines: usize,
}

impl Reader<'_> {
    fn read(&mut self, file: &Path) -> Result<(), Error> {
        let text = read_text(file)?;
        let mut lines = (1..).zip(text.lines().map(str::trim));
        while let Some((number, line)) = lines.next() {
            let origin = Origin::Line(file.into(), number);
            match line.split_once('=').map(|(key, value)| (key.trim_end(), value.trim_start())) {
                _ if line.is_empty() || line.starts_with('#') => {}
                Some((key, value)) if is_key(key) && value.starts_with(LONG_QUOTE) => {
                    let value = long_value(value, lines.by_ref().map(|(_, line)| line));
                    let value =
                        value.ok_or_else(|| origin.error(format_args!("{key}: a {LONG_QUOTE} is never closed")))?;
                    self.assign(key, &value, origin)?;
                }
                Some((key, value)) if is_key(key) && (value.is_empty() || value.starts_with('#')) => {
                    return Err(origin.error(format_args!("{key}: the value is missing")));
                }
                Some((key, value)) if is_key(key) => self.assign(key, unquoted(value), origin)?,
                _ => match line.split_once(char::is_whitespace) {
                    Some(("include", pattern)) => self.include(file, unquoted(pattern.trim_start()), &origin)?,
                    _ if line.starts_with(['[', '{', '%']) => {
                        return Err(origin.error("expected KEY = VALUE; a file of Erlang terms must end in .config"));
                    }
                    _ => return Err(origin.error("expected KEY = VALUE")),
                },
            }
        }
        Ok(())
    }

    fn assign(&mut self, key: &str, written: &str, origin: Origin) -> Result<(), Error> {
        let mut entry = Entry::new(key, "", origin);
        self.lines += 1;
        if self.lines > MAX_ENTRIES {
            return Err(entry.error(format_args!("there are more than {MAX_ENTRIES} keys")));
        }
        entry.value = self.substitute(written).map_err(|reason| entry.error(reason))?;
        self.entries.add(entry);
        Ok(())
    }

    fn include(&mut self, from: &Path, pattern: &str, origin: &Origin) -> Result<(), Error> {
        let path = from.with_file_name(pattern);
        let is_pattern = pattern.contains(['*', '?']);
        for file in if is_pattern { matching(&path).map_err(|reason| origin.error(reason))? } else { vec![path] } {
            self.files += 1;
            if self.files > MAX_FILES {
                return Err(origin.error(format_args!("more than {MAX_FILES} files are included")));
            }
            self.read(&file)?;
        }
        Ok(())
    }

    /// `$(NAME)` is an earlier key's value, or a variable's.
    fn substitute(&self, mut rest: &str) -> Result<String, String> {
        let mut value = String::new();
        while let Some((before, after)) = rest.split_once("$(")
            && let Some((name, after)) = after.split_once(')')
        {
            let found = self.entries.peek(name).map(|entry| entry.value.clone()).or_else(|| (self.variables)(name));
            // Anything else may be part of a password.
            let is_name = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
            let unset = || format!("the variable {} is not set", if is_name { name } else { "in $(...)" });
            value.extend([before, &found.ok_or_else(unset)?]);
            if value.len() > MAX_VALUE {
                return Err("the value is larger than 64 KiB".into());
            }
            rest = after;
        }
        Ok(value + rest)
    }
}

/// What stands between the quotes, of which `first` has the opening one.
fn long_value<'a>(first: &'a str, more: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = String::new();
    for line in first.strip_prefix(LONG_QUOTE).into_iter().chain(more) {
        match line.split_once(LONG_QUOTE) {
            Some((last, _)) => return Some((value + last).trim().into()),
            None => value.extend([line, "\n"]),
        }
    }
    None
}

fn is_key(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || r"_-.\@".contains(c))
}

/// A `#` starts a comment, unless the value is in single quotes. Double quotes are part of the value.
fn unquoted(written: &str) -> &str {
    let quoted = written.strip_prefix('\'').and_then(|inner| {
        let ends_value =
            |&(at, _): &(usize, &str)| matches!(inner[at + 1..].trim_start().chars().next(), None | Some('#'));
        inner.match_indices('\'').find(ends_value).map(|(at, _)| &inner[..at])
    });
    quoted.unwrap_or_else(|| written.split_once('#').map_or(written, |(value, _)| value).trim_end())
}
