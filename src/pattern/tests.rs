use super::budget::MAX_STEPS;
use super::*;

fn outcome(pattern: &Pattern, name: &str) -> Result<bool, PatternError> {
    pattern.matches(name, &mut Budget::new(MAX_STEPS, 0))
}

/// Each answer is that of `re:run` in Erlang/OTP 27, which RabbitMQ 4.2.5 runs on.
#[test]
fn patterns_mean_what_they_mean_to_rabbitmq() {
    for (pattern, name, expected) in [
        (r"^[\w.-]{1,255}$", "shop.orders-1", true),
        (r"^[\w-.]+$", "shop.orders-1", true),
        (r"^[\w-.]+$", "a,b", false),
        (r"^[[:alpha:]-.]$", "-", true),
        (r"^[\d-a-z]$", "m", true),
        (r"^\Qa.b[\E$", "a.b[", true),
        (r"^\Qa.b\E$", "axb", false),
        (r"[\Qa-\Ez]", "m", false),
        (r"[]a]", "]", true),
        (r"^\w+$", "日本", false),
        (r"^a.+[^b]$", "a日本", true),
        (r"^.$", "é", false),
        (r"(*UTF8)^.$", "é", true),
        (r"(?i)é", "É", false),
        (r"^(?!amq\.).+$", "日本", true),
        (r"^(?!amq\.)", "amq.gen-1", false),
        ("^仓库(东|西)$", "仓库东", true),
        ("a$", "a\n", true),
        (r"\w$", "a\n", true),
        ("a$", "a\r", false),
        (r"^a{,3}$", "a{,3}", true),
        (r"^a{1, 3}$", "a", false),
        (r"^\y[\B]\xg$", "yB\0g", true),
        (r"^(a)\1\Q0\E$", "aa0", true),
        (r"^(a|ab)(?1)c$", "aabc", false),
        (r"^(?<x>a)\k<x>(?&x)$", "aaa", true),
        (r"^(a)?(?(1)b|c)$", "c", true),
        ("(?x) ^ a # [ \n b\\  $", "ab ", true),
        (r"(?X)(?C1)a(?=b\K)\C", "ab", true),
        (r"[[:<:]]a", "b a", true),
        ("", "", true),
    ] {
        assert_eq!(outcome(&Pattern::new(pattern), name), Ok(expected), "{pattern} on {name}");
    }
    for pattern in ["[z-a]", "(", ")", "[a", "*a", "a**", r"[a-\d]", r"\u0041", "a\\", "(?<=a+)b", "(*pla:a)"] {
        assert!(matches!(Pattern::new(pattern).check(), Err(PatternError::Invalid(_))), "{pattern}");
    }
}

#[test]
fn a_variable_is_text_wherever_it_stands() {
    for pattern in ["^{id}$", r"^\Q{id}\E$", r"(?x) ^ {id} $", r"^()\1{id}\z"] {
        for id in [".*", r"\E.*", "a|", "0", "a b#", "(?i)A", "{id}", "é["] {
            let pattern = Pattern::with_variables(pattern, &[("{id}", id)]);
            assert_eq!([id, "a"].map(|name| outcome(&pattern, name)), [Ok(true), Ok(false)], "{id}");
        }
    }
    let long = Pattern::with_variables(&"{id}".repeat(10_000), &[("{id}", &"a".repeat(60_000))]);
    assert_eq!(long.check(), Err(PatternError::TooLarge));
}

#[test]
fn work_and_memory_are_bounded_whatever_the_pattern_asks_for() {
    let name = format!("{}!", "a".repeat(30));
    for pattern in [
        r"^(a+)+$",
        r"(*LIMIT_MATCH=4000000000)(*LIMIT_HEAP=4000000)(*NO_START_OPT)^(a+)+$",
        r"(?C1)^(a|a)+$",
        // Few steps at each place where a match could start.
        r"a?a?a?a?a?a?a?a?a?a?a?a?\d",
        // No backtracking.
        r"(?:\B\B\B\B\B\B\B\B\B\B){300}\w\d",
        r"(?R)",
        r"((a)?(?1)(?1))",
        &format!(r"{}(a|b)*\d", "()".repeat(1000)),
    ] {
        assert_eq!(outcome(&Pattern::new(pattern), &name), Err(PatternError::TooCostly), "{pattern}");
    }
    assert_eq!(Pattern::new(r"(?:(?:(?:(?=z)\b){60000}){60000}){60000}b").check(), Err(PatternError::TooLarge));
}

#[test]
fn ordinary_patterns_fit_on_the_longest_names() {
    let services = Vec::from_iter((0..40).map(|n| format!(r".*svc{n}\..+"))).join("|");
    for length in [40, 70, 130, 250] {
        let name = format!("{}tail", &"shop.orders.eu.".repeat(20)[..length - 4]);
        for pattern in [r"(.*)\.(.*)\.dlq", r"[a-z.]+\.dlq", r"(\w|\.|-)+\.dlq", &services] {
            assert_eq!(outcome(&Pattern::new(&format!("{pattern}|tail$")), &name), Ok(true), "{pattern} on {length}");
        }
    }
    assert_eq!(outcome(&Pattern::new("^(a+)+$"), &format!("{}!", "a".repeat(254))), Err(PatternError::TooCostly));
}

#[test]
fn matches_share_a_budget_and_cheap_ones_outlast_it() {
    let (costly, cheap, name) = (Pattern::new(r"^(a+)+$"), Pattern::new(r"^\w+!"), format!("{}!", "a".repeat(30)));
    let mut budget = Budget::new(150_000, 64);
    for _ in 0..1000 {
        assert_eq!(costly.matches(&name, &mut budget), Err(PatternError::TooCostly));
    }
    assert!(budget.spent <= 150_000 + 1000 * 64, "{}", budget.spent);
    assert_eq!(cheap.matches(&name, &mut budget), Ok(true));
}

#[test]
fn long_lists_and_counted_groups_fit() {
    let list = |count, end| Vec::from_iter((0..count).map(|n| format!(r"shop\.orders\.queue-{n}{end}"))).join("|");
    for (pattern, name) in [
        (format!("^({})$", list(5000, "")), "shop.orders.queue-4999"),
        (format!("^({})$", list(600, r"\.\d+")), "shop.orders.queue-599.1"),
        (r"^([a-z]|\d|\.){1,255}$".into(), &*"a.1".repeat(85)),
    ] {
        let pattern = Pattern::new(&pattern);
        assert_eq!([name, "shop.orders.queue-"].map(|name| outcome(&pattern, name)), [Ok(true), Ok(false)], "{name}");
    }
}

#[test]
fn literals_and_both_kinds_of_callouts_agree() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = |parts: &[&str], most| {
        String::from_iter((0..random.usize(..=most)).map(|_| parts[random.usize(..parts.len())]))
    };
    let mut literal = 0;
    for _ in 0..5000 {
        let source = text(&["a", "b", "ab", "\n", "^", "$", ".*", ".", "*", "|", "(", ")", "(a|b)", "(?:a|)"], 6);
        // A comment has PCRE2 place the callouts.
        let [own, automatic] = ["", "(?#)"].map(|prefix| Pattern::new(&format!("{prefix}{source}")));
        literal += usize::from(own.is_literal());
        for _ in 0..8 {
            let name = text(&["a", "b", "\n"], 4);
            assert_eq!(outcome(&own, &name).ok(), outcome(&automatic, &name).ok(), "{source:?} on {name:?}");
        }
    }
    assert!(literal > 1000, "{literal}");
}
