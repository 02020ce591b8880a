//! Rules, each of which says what a group may do, and the queries that they come to.

use super::connection::Scope;
use super::names::Template;
use super::query::{Case, Query, Text};

/// Stands for every vhost in a rule.
const ANY_VHOST: &str = "*";

/// A pattern that is `None` allows no queue or exchange, but any routing key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rule {
    /// A DN, or a `cn` directly below the groups' base. `None` is every user.
    pub group: Option<Template>,
    pub tags: Vec<String>,
    pub vhosts: Vec<Template>,
    pub configure: Option<Template>,
    pub write: Option<Template>,
    pub read: Option<Template>,
    pub topic_write: Option<Template>,
    pub topic_read: Option<Template>,
}

/// How the groups of rules list their members.
pub struct Groups<'a> {
    pub base: Option<&'a str>,
    pub member_attribute: &'a str,
    pub are_nested: bool,
}

impl Groups<'_> {
    /// POSIX groups do.
    pub fn list_names(&self) -> bool {
        self.member_attribute.eq_ignore_ascii_case("memberUid")
    }
}

/// A query for each kind of question.
#[derive(Debug, Default)]
pub struct Policy {
    /// These two allow nothing if they are `None`.
    pub vhost: Option<Query>,
    pub resource: Option<Query>,
    /// This one allows everything.
    pub topic: Option<Query>,
    pub tags: Vec<(String, Query)>,
    /// Each rule in words, with the query that says whether it applies in a vhost.
    pub summaries: Vec<(String, Query)>,
}

impl Policy {
    /// Where there is a query already, both it and the rules must allow.
    pub fn add_rules(&mut self, rules: &[Rule], groups: &Groups<'_>) {
        if rules.is_empty() {
            return;
        }
        // The group comes last, so that the directory is asked only about the rules that could apply.
        let any_rule = |condition: &dyn Fn(&Rule) -> Query| {
            let applies = |rule: &Rule| Query::And(vec![rule.in_vhost(), condition(rule), rule.in_group(groups)]);
            Query::Or(rules.iter().filter(|rule| !rule.vhosts.is_empty()).map(applies).collect())
        };
        narrow(&mut self.vhost, any_rule(&|_| Query::Constant(true)));
        let name = |pattern: &Option<Template>| matching("name", pattern, false);
        let resource = by_permission([
            ("configure", any_rule(&|rule| name(&rule.configure))),
            ("write", any_rule(&|rule| name(&rule.write))),
            ("read", any_rule(&|rule| name(&rule.read))),
        ]);
        narrow(&mut self.resource, resource);
        // A rule opens the topics of only those exchanges that it opens itself.
        let topic = |patterns: fn(&Rule) -> [&Option<Template>; 2]| {
            let is_limited = rules.iter().any(|rule| patterns(rule)[1].is_some());
            let limit = |rule: &Rule| {
                let [exchange, key] = patterns(rule);
                Query::And(vec![name(exchange), matching("routing_key", key, true)])
            };
            if is_limited { any_rule(&limit) } else { Query::Constant(true) }
        };
        let (write, read) =
            (topic(|rule| [&rule.write, &rule.topic_write]), topic(|rule| [&rule.read, &rule.topic_read]));
        narrow(&mut self.topic, by_permission([("write", write), ("read", read)]));
        for rule in rules {
            self.tags.extend(rule.tags.iter().map(|tag| (tag.clone(), rule.in_group(groups))));
            self.summaries.push((rule.summary(), Query::And(vec![rule.in_vhost(), rule.in_group(groups)])));
        }
    }

    pub fn has_nested_groups(&self) -> bool {
        let others = [&self.vhost, &self.resource, &self.topic].into_iter().flatten();
        self.tags.iter().map(|(_, query)| query).chain(others).any(Query::has_nested_groups)
    }
}

impl Rule {
    pub fn has_short_group(&self) -> bool {
        self.group.as_ref().is_some_and(|group| !group.as_str().contains('='))
    }

    fn summary(&self) -> String {
        let who = self.group.as_ref().map_or("every user".into(), |group| format!("group '{group}'"));
        let resources = [("configure", &self.configure), ("write", &self.write), ("read", &self.read)];
        let all = resources.into_iter().chain([("topic_write", &self.topic_write), ("topic_read", &self.topic_read)]);
        let patterns = Vec::from_iter(all.filter_map(|(key, pattern)| Some(format!("{key} '{}'", pattern.as_ref()?))));
        format!("{who}: {}", if patterns.is_empty() { "the vhost alone".into() } else { patterns.join(", ") })
    }

    fn in_vhost(&self) -> Query {
        if self.vhosts.iter().any(|vhost| vhost.as_str() == ANY_VHOST) {
            return Query::Constant(true);
        }
        let is = |vhost: &Template| Query::Equals(variable("vhost"), Text::String(vhost.clone()));
        Query::Or(self.vhosts.iter().map(is).collect())
    }

    fn in_group(&self, groups: &Groups<'_>) -> Query {
        let group = match (&self.group, groups.base) {
            (None, _) => return Query::Constant(true),
            (Some(name), Some(base)) if self.has_short_group() => name.below(base),
            (Some(dn), _) => dn.clone(),
        };
        let attribute = groups.member_attribute.into();
        if groups.are_nested {
            return Query::InNestedGroup { group, attribute, scope: Scope::Subtree };
        }
        let member = Template::of_variable(if groups.list_names() { "username" } else { "user_dn" });
        Query::InGroup { group, attribute, member }
    }
}

fn narrow(query: &mut Option<Query>, by: Query) {
    *query = Some(match query.take() {
        None | Some(Query::Constant(true)) => by,
        Some(given) => Query::And(vec![given, by]),
    });
}

fn variable(name: &str) -> Text {
    Text::String(Template::of_variable(name))
}

/// As in a user's permissions, an empty pattern allows nothing.
fn matching(name: &str, pattern: &Option<Template>, by_default: bool) -> Query {
    match pattern {
        None => Query::Constant(by_default),
        Some(pattern) if pattern.as_str().is_empty() => Query::Constant(false),
        Some(pattern) => Query::Match(variable(name), Text::String(pattern.clone())),
    }
}

fn by_permission(cases: impl IntoIterator<Item = (&'static str, Query)>) -> Query {
    let case = |(value, query): (&str, Query)| Case { variable: "permission".into(), value: value.into(), query };
    Query::For(cases.into_iter().map(case).collect())
}
