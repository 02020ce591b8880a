//! The source's modules depend one way, in the order that the manual gives, and so do the children of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
const MANUAL: &str = include_str!("../../docs/internals/architecture.md");
/// Stands for what a module defines in its own file.
const OWN_FILE: &str = "mod.rs";

type Path = Vec<String>;

/// Each module with the number of its row in the manual's table.
fn rows() -> BTreeMap<&'static str, usize> {
    let table = MANUAL.lines().skip_while(|line| !line.starts_with("| Module")).take_while(|line| !line.is_empty());
    let names = |(row, line): (_, &'static str)| {
        line.split('|').nth(1).unwrap().split('`').skip(1).step_by(2).map(move |name| (name, row))
    };
    table.enumerate().flat_map(names).collect()
}

fn rust_files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| rust_files(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|kind| kind == "rs").then_some(path)),
    }
}

/// Each module's code, without its comments and the tests at its end.
fn modules() -> BTreeMap<Path, String> {
    let read = |file: PathBuf| {
        let path = file.strip_prefix(SOURCE).unwrap().with_extension("");
        let path = path.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect();
        let text = fs::read_to_string(&file).unwrap();
        let lines = text.split("\nmod tests {").next().unwrap().lines();
        (path, Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with("//"))).join("\n"))
    };
    rust_files(SOURCE.into()).into_iter().filter(|file| !file.ends_with("lib.rs")).map(read).collect()
}

/// Every path of two or more words, with the groups of a `use` spread out. An alias ends its path.
fn paths(code: &str) -> Vec<Path> {
    let (mut all, mut groups, mut path) = (Vec::new(), Vec::<Path>::new(), Path::new());
    for piece in code.replace(" as ", "::").split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_') {
        let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric() && letter != '_');
        path.extend((!word.is_empty()).then(|| word.into()));
        match &piece[word.len()..] {
            ":" => {}
            "{" if word.is_empty() && !path.is_empty() || !groups.is_empty() && piece == "{" => {
                groups.push(std::mem::take(&mut path))
            }
            end => {
                all.extend((!path.is_empty()).then(|| [groups.concat(), std::mem::take(&mut path)].concat()));
                groups.pop_if(|_| end == "}");
            }
        }
    }
    all.retain(|path| path.len() > 1);
    all
}

/// The paths in a module's code that lead into this crate, from its root.
fn imports(module: &Path, all: &BTreeMap<Path, String>) -> Vec<Path> {
    let from_root = |path: Path| match path.iter().take_while(|word| *word == "super").count() {
        0 if path[0] == "crate" => Some(path[1..].to_vec()),
        0 => all.contains_key(&[module, &path[..1]].concat()).then(|| [&module[..], &path].concat()),
        up => Some([&module[..module.len().checked_sub(up)?], &path[up..]].concat()),
    };
    paths(&all[module]).into_iter().filter_map(from_root).filter(|path| !path.is_empty()).collect()
}

/// For each top-level module, the children that each of its children uses. A re-export counts for its source.
fn uses_among_children(all: &BTreeMap<Path, String>) -> BTreeMap<String, BTreeMap<String, BTreeSet<String>>> {
    let mut graphs = BTreeMap::<_, BTreeMap<_, BTreeSet<_>>>::new();
    for module in all.keys().filter(|module| all.contains_key(&module[..1])) {
        let (parent, user) = (module[..1].to_vec(), module.get(1).map_or(OWN_FILE, String::as_str));
        let exports = imports(&parent, all);
        for path in imports(module, all).iter().filter(|path| path.len() > 1 && path[0] == parent[0]) {
            let used = match exports.iter().find(|export| export.last() == Some(&path[1])) {
                _ if all.contains_key(&path[..2]) => &path[1],
                Some(export) if export[0] == parent[0] => &export[1],
                Some(_) => continue,
                None => OWN_FILE,
            };
            let graph = graphs.entry(parent[0].clone()).or_default();
            graph.entry(user.to_owned()).or_default().extend((used != user).then(|| used.to_owned()));
        }
    }
    graphs
}

/// What is left of a graph without the nodes that use nothing or are used by nothing, again and again.
fn cycles(mut graph: BTreeMap<String, BTreeSet<String>>) -> BTreeMap<String, BTreeSet<String>> {
    loop {
        let before = graph.clone();
        graph.values_mut().for_each(|used| used.retain(|name| before.contains_key(name)));
        graph.retain(|name, used| !used.is_empty() && before.values().any(|others| others.contains(name)));
        if graph == before {
            return graph;
        }
    }
}

#[test]
fn a_module_uses_only_those_in_rows_below_its_own() {
    let (rows, all, mut wrong) = (rows(), modules(), BTreeSet::new());
    for module in all.keys() {
        let own = rows.get(module[0].as_str());
        for path in imports(module, &all).iter().filter(|path| path[0] != module[0]) {
            if rows.get(path[0].as_str()).is_some_and(|row| Some(row) <= own) {
                wrong.insert(format!("{} uses {}", module.join("/"), path[0]));
            }
        }
    }
    let listed = BTreeSet::from_iter(rows.keys().copied());
    assert_eq!(BTreeSet::from_iter(all.keys().map(|path| path[0].as_str())), listed, "the table lists every module");
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_children_of_a_module_form_no_cycle() {
    let graphs = uses_among_children(&modules()).into_iter();
    let lines = graphs.flat_map(|(parent, graph)| {
        cycles(graph)
            .into_iter()
            .map(move |(user, used)| format!("{parent}/{user} uses {}", Vec::from_iter(used).join(", ")))
    });
    let lines = Vec::from_iter(lines);
    assert!(lines.is_empty(), "\n{}", lines.join("\n"));
}

#[test]
fn a_cycle_is_found_through_groups_aliases_and_re_exports() {
    for (case, parent, first, second, expected) in [
        ("one way", "pub use b::B;", "use super::B;", "use crate::other::{a, b};", ""),
        ("a re-export", "pub use a::{A, Z as Y};", "use super::{b::{B, C}};", "fn f() { crate::top::Y::new() }", "a b"),
        ("the parent's own", "use a::A; struct Own;", "use super::{\n    Own,\n};", "", "a mod.rs"),
    ] {
        let files = [("top", parent), ("top a", first), ("top b", second)];
        let all = files.map(|(path, code)| (path.split(' ').map(String::from).collect(), code.to_owned())).into();
        let found = cycles(uses_among_children(&all).remove("top").unwrap());
        assert_eq!(Vec::from_iter(found.into_keys()).join(" "), expected, "{case}");
    }
}
