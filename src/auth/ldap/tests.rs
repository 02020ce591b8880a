use std::sync::Arc;

use super::ber;
use super::evaluate::evaluate;
use super::facts::{Facts, Need};
use super::names::{Template, Variables, normalize};
use super::query::Query;
use crate::auth::Refusal;

/// The user is in the group `in` and not in `out`. The directory lacks `missing`, and fails on any other.
fn answer(query: &str, user: &str) -> &'static str {
    let (query, mut facts) = (query.parse::<Query>().unwrap(), Facts::new());
    let variables = Variables::of_user(user).with("name", "ann.q").with("permission", "read");
    loop {
        let need = match evaluate(&query, &variables, &facts) {
            Ok(Ok(_)) => return "yes",
            Ok(Err(Refusal::Denied(_))) => return "no",
            Ok(Err(Refusal::Unavailable(_))) => return "failure",
            Err(need) => need,
        };
        let (Need::Member { group: dn, .. } | Need::Values { dn, .. } | Need::Entry { dn }) = &need else { panic!() };
        let fact = match dn.as_str() {
            "in" => Ok(vec!["a".into(), "^ann".into()]),
            "out" => Ok(Vec::new()),
            "missing" => Err(Refusal::Denied(String::new())),
            _ => Err(Refusal::Unavailable(String::new())),
        };
        facts.insert(need, Arc::new(fact));
    }
}

#[test]
fn no_error_becomes_a_yes() {
    for (query, expected) in [
        (r#"{'not', {in_group, "out"}}"#, "yes"),
        (r#"{'not', {in_group, "missing"}}"#, "no"),
        (r#"{'not', {exists, "broken"}}"#, "failure"),
        (r#"{'not', {'or', [{in_group, "broken"}, {in_group, "missing"}, {in_group, "out"}]}}"#, "failure"),
        (r#"{'not', {'and', [{in_group, "broken"}, {in_group, "in"}]}}"#, "failure"),
        (r#"{'not', {equals, {attribute, "broken", "a"}, "a"}}"#, "failure"),
        (r#"{'not', {match, "a", {attribute, "missing", "a"}}}"#, "no"),
        (r#"{'not', {for, [{permission, write, {constant, true}}]}}"#, "no"),
        (r#"{'not', {for, [{routing_key, <<"a">>, {constant, true}}]}}"#, "no"),
        (r#"{'or', [{in_group, "broken"}, {in_group, "in"}]}"#, "yes"),
        (r#"{equals, "a", {attribute, "in", "a"}}"#, "yes"),
        (r#"{equals, {attribute, "out", "a"}, {attribute, "out", "b"}}"#, "no"),
        (r#"{match, "${name}", {attribute, "in", "a"}}."#, "yes"),
    ] {
        assert_eq!(answer(query, "ann"), expected, "{query}");
    }
}

#[test]
fn a_name_matches_only_itself() {
    let own = r#"{match, "${name}", "^${username}\\."}"#;
    assert_eq!(["ann", ".*", "a|", "(", "${name}"].map(|user| answer(own, user)), ["yes", "no", "no", "no", "no"]);
}

#[test]
fn a_name_adds_no_part_to_a_dn() {
    for (template, user, expected) in [
        ("uid=${username},dc=x", "a,ou=b+c", r"uid=a\2Cou=b\2Bc,dc=x"),
        ("uid=${username},dc=x", "# é\0 ", r"uid=\23 é\00\20,dc=x"),
        ("uid=${username},ou=${vhost}", "${ad_user}", "uid=${ad_user},ou=${vhost}"),
        ("cn=${ad_user},dc=${ad_domain}", r"corp\a;b", r"cn=a\3Bb,dc=corp"),
        ("${username}", r"corp\ann", r"corp\ann"),
    ] {
        assert_eq!(template.parse::<Template>().unwrap().dn(&Variables::of_user(user)), expected);
    }
    assert_eq!(normalize(r"CN = A\, \C3\89=, dc=c"), normalize(r"cn=a\2c é\3D,DC=C"));
    assert_ne!(normalize(r"cn=a\,dc=c"), normalize("cn=a,dc=c"));
}

#[test]
fn numbers_and_lengths_are_read_as_they_are_written() {
    for (value, size) in [(0, 3), (127, 3), (128, 4), (32_767, 4), (u16::MAX, 5)] {
        let bytes = ber::number(ber::INTEGER, value);
        assert_eq!((ber::Reader(&bytes).number(ber::INTEGER).unwrap(), bytes.len()), (value.into(), size));
    }
    let long = ber::element(ber::STRING, [b'a'; 300]);
    assert_eq!(ber::Reader(&long).text().unwrap().len(), 300);
    assert!((0..long.len()).all(|cut| ber::Reader(&long[..cut]).text().is_err()));
}
