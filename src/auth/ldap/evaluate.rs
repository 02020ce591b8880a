//! Answers a query from the facts at hand, with no I/O, or says which fact it needs next.
//!
//! The logic has three values. What is unknown stays so under `not`, and so no error ever allows anything.

use super::facts::{Fact, Facts, Need};
use super::names::{Template, Variables, normalize};
use super::query::{Query, Text};
use crate::auth::backend::Refusal;
use crate::auth::permission::Grant;
use crate::pattern::{Budget, Pattern};

/// How many findings a reason names.
const MAX_FINDINGS: usize = 8;

/// The error says why it is unknown.
type Truth = Result<bool, Refusal>;

/// The reason for a yes or a no.
pub fn evaluate(query: &Query, variables: &Variables<'_>, facts: &Facts) -> Result<Result<String, Refusal>, Need> {
    let mut evaluation = Evaluation { variables, facts, findings: Vec::new(), budget: Grant::budget() };
    let (truth, mut findings) = (evaluation.truth(query)?, evaluation.findings);
    if findings.len() > MAX_FINDINGS {
        findings.splice(MAX_FINDINGS.., ["and more".into()]);
    }
    let reason = |otherwise: &str| if findings.is_empty() { otherwise.into() } else { findings.join("; ") };
    Ok(match truth {
        Ok(true) => Ok(reason("every user may")),
        Ok(false) => Err(Refusal::Denied(reason("no rule allows it"))),
        Err(unknown) => Err(unknown),
    })
}

/// The answer, if constants alone give it. It allocates nothing, since it is on the path of messages.
pub fn constant<'a>(query: &Query, variable: &impl Fn(&str) -> Option<&'a str>) -> Option<bool> {
    match query {
        Query::Constant(answer) => Some(*answer),
        Query::For(cases) => {
            for case in cases {
                if variable(&case.variable)? == case.value {
                    return constant(&case.query, variable);
                }
            }
            Some(false)
        }
        _ => None,
    }
}

struct Evaluation<'a> {
    variables: &'a Variables<'a>,
    facts: &'a Facts,
    /// What has counted towards the answer.
    findings: Vec<String>,
    budget: Budget,
}

impl<'a> Evaluation<'a> {
    fn truth(&mut self, query: &Query) -> Result<Truth, Need> {
        let variables = self.variables;
        Ok(match query {
            Query::Constant(answer) => Ok(*answer),
            Query::Exists(dn) => {
                let dn = dn.dn(variables);
                let found = self.fact(Need::Entry { dn: dn.clone() })?.as_ref().map(|found| !found.is_empty());
                self.note(found.map_err(Clone::clone), |not| format!("'{dn}' is {not}in the directory"))
            }
            Query::InGroup { group, attribute, member } => {
                let (group, member) = (group.dn(variables), member.text(variables));
                let fact = self.fact(Need::Member { group: group.clone(), attribute: attribute.clone(), member })?;
                let is_in = fact.as_ref().map(|found| !found.is_empty());
                self.note(is_in.map_err(Clone::clone), |not| format!("the user is {not}in '{group}'"))
            }
            Query::InNestedGroup { group, attribute, scope } => {
                let (group, member) = (group.dn(variables), variables.get("user_dn").unwrap_or_default().into());
                let fact = self.fact(Need::Groups { member, attribute: attribute.clone(), scope: *scope })?;
                let is_in = fact.as_ref().map(|groups| groups.contains(&normalize(&group)));
                self.note(is_in.map_err(Clone::clone), |not| format!("the user is {not}in '{group}'"))
            }
            Query::For(cases) => {
                for case in cases {
                    match variables.get(&case.variable) {
                        Some(value) if value == case.value => return self.truth(&case.query),
                        Some(_) => {}
                        None => return Ok(Err(Refusal::Denied(format!("there is no {} here", case.variable)))),
                    }
                }
                Err(Refusal::Denied("no case of a 'for' query applies".into()))
            }
            Query::Not(inner) => self.truth(inner)?.map(|answer| !answer),
            Query::And(all) => self.until(false, all)?,
            Query::Or(any) => self.until(true, any)?,
            Query::Equals(left, right) => {
                let (left, right) = (self.values(left)?, self.values(right)?);
                left.and_then(|left| self.equals(&left, &right?))
            }
            Query::Match(subject, pattern) => {
                let (subjects, sources) = (self.values(subject)?, self.values(pattern)?);
                subjects.and_then(|subjects| self.matches(&subjects, pattern, &sources?))
            }
        })
    }

    /// One `decisive` answer settles it, whatever is unknown beside it.
    fn until(&mut self, decisive: bool, queries: &[Query]) -> Result<Truth, Need> {
        let (start, mut otherwise) = (self.findings.len(), Ok(!decisive));
        for query in queries {
            let own = self.findings.len();
            match self.truth(query)? {
                Ok(answer) if answer == decisive => {
                    self.findings.drain(start..own);
                    return Ok(Ok(decisive));
                }
                Ok(_) => {}
                // A failure of the directory must not be remembered as a refusal.
                Err(_) if matches!(otherwise, Err(Refusal::Unavailable(_))) => {}
                unknown => otherwise = unknown,
            }
        }
        Ok(otherwise)
    }

    fn fact(&self, need: Need) -> Result<&'a Fact, Need> {
        self.facts.get(&need).map(|fact| &**fact).ok_or(need)
    }

    fn note(&mut self, truth: Truth, finding: impl FnOnce(&str) -> String) -> Truth {
        truth.inspect(|&answer| self.findings.push(finding(if answer { "" } else { "not " })))
    }

    fn values(&self, text: &Text) -> Result<Fact, Need> {
        Ok(match text {
            Text::String(template) if self.has_wildcard_id(template) => {
                Err(Refusal::Denied("the client id has a wildcard".into()))
            }
            Text::String(template) => Ok(vec![template.text(self.variables)]),
            Text::Attribute { dn, name } => {
                self.fact(Need::Values { dn: dn.dn(self.variables), attribute: name.clone() })?.clone()
            }
        })
    }

    /// As an id, a wildcard would let the client bind to the topics of all the others.
    fn has_wildcard_id(&self, template: &Template) -> bool {
        let id = self.variables.get("variable_map.client_id");
        template.as_str().contains("client_id}") && id.is_some_and(|id| id.contains(['#', '*']))
    }

    fn equals(&mut self, left: &[String], right: &[String]) -> Truth {
        let is_equal = match (left, right) {
            ([one], many) | (many, [one]) => many.contains(one),
            _ => !left.is_empty() && left == right,
        };
        self.note(Ok(is_equal), |not| format!("{} is {not}{}", quoted(left), quoted(right)))
    }

    /// As in RabbitMQ, only one side may have several values.
    fn matches(&mut self, subjects: &[String], pattern: &Text, sources: &[String]) -> Truth {
        if subjects.len() > 1 && sources.len() > 1 {
            return Err(Refusal::Denied("both sides of a 'match' query have several values".into()));
        }
        let mut truth = Ok(false);
        for source in sources {
            let compiled = match pattern {
                Text::String(template) => template.pattern(self.variables),
                Text::Attribute { .. } => Pattern::new(source),
            };
            for subject in subjects {
                match compiled.matches(subject, &mut self.budget) {
                    Ok(true) => return self.note(Ok(true), |_| format!("'{subject}' matches '{source}'")),
                    Ok(false) => {}
                    Err(cause) => truth = Err(Refusal::Denied(format!("the pattern '{source:.100}' {cause}"))),
                }
            }
        }
        self.note(truth, |_| format!("{} does not match {}", quoted(subjects), quoted(sources)))
    }
}

fn quoted(values: &[String]) -> String {
    match values {
        [one] => format!("'{one:.255}'"),
        _ => format!("an attribute with {} values", values.len()),
    }
}
