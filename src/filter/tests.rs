use fastrand::Rng;

use super::*;
use crate::message::amqp10::{self, Head, Properties, Value as Item, Writer, section};
use crate::message::{self, Format};

const NOW: u64 = 10_000;

fn encoded(write: impl FnOnce(&mut Writer<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut Writer::new(&mut bytes));
    bytes
}

fn head(priority: Option<u8>, properties: Properties<'_>, own: &[(&str, Item<'_>)]) -> Vec<u8> {
    encoded(|out| {
        amqp10::Header { priority, ..Default::default() }.write(out);
        properties.write(out);
        out.described(section::APPLICATION_PROPERTIES);
        out.map(|map| own.iter().for_each(|&(key, value)| _ = map.put(key).put(value)));
    })
}

/// The names of those of five messages that pass. The last came over AMQP 0-9-1.
fn passing(key: &str, argument: Value) -> Result<String, String> {
    let filter = StreamFilter::new(&Table::from_iter([(key, argument)])).map_err(|bad| bad.why)?.unwrap();
    let red = Properties {
        subject: "red".into(),
        message_id: Item::ULong(7),
        content_type: Item::Symbol(b"a/b"),
        creation_time: Item::Timestamp(5000),
        ..Properties::default()
    };
    let a = [
        ("n", Item::Long(1)),
        ("f", Item::Double(1.5)),
        ("s", "héllo".into()),
        ("b", true.into()),
        ("z", Item::Null),
        ("y", Item::Symbol(b"sym")),
        ("bin", Item::Binary(b"\xff\0")),
    ];
    let b = [
        ("n", Item::UByte(2)),
        ("f", Item::Float(2.0)),
        ("s", "a_b%".into()),
        ("b", false.into()),
        ("big", u64::MAX.into()),
        ("nan", f64::NAN.into()),
        ("a b]", Item::Int(1)),
    ];
    let (headers, mut buffer) = (Table::from_iter([("n", Value::I32(5)), ("x-k", Value::I32(1))]), Vec::new());
    let e = message::Properties {
        headers: Some(headers.to_raw(&mut buffer)),
        message_id: Some(b"id-5"),
        reply_to: Some(b"r q"),
        timestamp: Some(70),
        priority: Some(1),
        ..Default::default()
    };
    let green = Properties { subject: "&green".into(), message_id: "id-2".into(), ..Properties::default() };
    let all = [
        ('a', Format::Amqp10, head(Some(9), red, &a)),
        ('b', Format::Amqp10, head(None, green, &b)),
        ('c', Format::Amqp10, Vec::new()),
        ('d', Format::Amqp10, head(None, Properties::default(), &[("n", "2".into())])),
        ('e', Format::Amqp091, e.encode()),
    ];
    let mut scratch = Vec::new();
    let passed = all.iter().filter(|&&(_, format, ref properties)| {
        filter.matches(&Message { format, properties, ..Message::default() }, NOW, &mut scratch)
    });
    Ok(passed.map(|(name, ..)| name).collect())
}

#[test]
fn sql_selects_what_it_does_in_rabbitmq() {
    for (expression, expected) in [
        ("n=1", "a"),
        ("n<>1", "bde"),
        ("n != 1", "bde"),
        ("NOT n>1", "ad"),
        ("NOT n=1 AND b=FALSE", "b"),
        ("n=1 OR n=2 AND b", "a"),
        ("n=f", "b"),
        ("1+2*n=5", "b"),
        ("8-n-1=2", "e"),
        ("n/2=0.5", "a"),
        ("n%2=1", "ae"),
        ("f%2=0", ""),
        ("n/0=1 OR n=2", "b"),
        ("NOT (n/0=1) OR NOT (n%0=1)", ""),
        ("-n<-1", "be"),
        ("1.0E+5>n", "abe"),
        ("NOT b", "b"),
        ("NOT b>FALSE", "ab"),
        ("(n=1)=TRUE", "a"),
        ("z IS NULL AND [nan] IS NULL", "abcde"),
        ("s IS NOT NULL", "ab"),
        ("[a b]]]=1", "b"),
        ("big>18446744073709551614", "b"),
        ("big*big*big>0", "b"),
        ("big=18446744073709551615.0", ""),
        ("y=\"sym\" AND bin=0xFF00", "a"),
        ("s>'b'", "a"),
        ("'it''s'=\"it's\"", "abcde"),
        ("bin LIKE '%'", "a"),
        ("bin LIKE '%_' OR bin NOT LIKE '%_'", ""),
        ("s LIKE 'h_llo'", "a"),
        ("s LIKE 'a!_b!%' ESCAPE '!'", "b"),
        ("s NOT LIKE '%l%'", "b"),
        ("n LIKE '2'", "d"),
        ("n IN (1,'2',z)", "ad"),
        ("n NOT IN (1,z)", "bde"),
        ("z NOT IN (1)", ""),
        ("h.priority=4", "bcd"),
        ("header.priority>4", "a"),
        ("properties.subject='red' AND p.message_id=7 AND p.content_type='a/b'", "a"),
        ("p.message_id LIKE 'id-%'", "be"),
        ("p.creation_time<UTC()", "a"),
        ("p.creation_time=70000 AND p.reply_to='/queues/r%20q' AND a.n=5", "e"),
        ("[x-k]=1", ""),
        ("\tTRUE\r\n", "abcde"),
        ("1", ""),
    ] {
        assert_eq!(passing(SQL, expression.into()).as_deref(), Ok(expected), "{expression}");
    }
}

#[test]
fn a_mistake_in_sql_is_named() {
    for (expression, cause) in [
        ("", "expected a name or a value, but found the end"),
        ("n=1 n", "expected an operator or the end, but found n"),
        ("n=1=TRUE", "but found ="),
        ("- -n=1", "but found -"),
        ("n=NULL", "but found NULL"),
        ("(n) IS NULL", "but found IS"),
        ("(n=1", "expected )"),
        ("n NOT 1", "expected LIKE or IN"),
        ("n IN ()", "but found )"),
        ("n=1 and b", "and is reserved"),
        ("date=1", "written [date]"),
        ("h.durable", "h.durable cannot be filtered on"),
        ("_a=1", "unexpected character '_'"),
        ("s='a", "lacks its closing '"),
        ("[a[b]=1", "lacks its closing ]"),
        ("[a\nb]=1", "control character"),
        ("bin=0xff", "pairs of the digits"),
        ("bin=0xF", "pairs of the digits"),
        ("n<1.0E999", "too large"),
        ("s LIKE n", "expected a string"),
        ("s LIKE 'a' ESCAPE ''", "one character"),
        ("s LIKE 'a!' ESCAPE '!'", "ends with its escape"),
        ("s LIKE 'a\t'", "control character"),
    ] {
        let error = Sql::parse(expression).unwrap_err().to_string();
        assert!(error.contains(cause), "{expression}: {error}");
    }
}

#[test]
fn sql_may_reach_its_limits_but_not_pass_them() {
    let long = |characters: usize| format!("s='{}'", "é".repeat(characters - 4));
    let nested = |depth: usize| format!("{}TRUE{}", "(".repeat(depth), ")".repeat(depth));
    for (expression, expected) in [
        (long(4096), Ok(false)),
        (long(4097), Err(SqlError::TooLong)),
        ("NOT ".repeat(199) + "FALSE", Ok(true)),
        ("NOT ".repeat(200) + "FALSE", Err(SqlError::TooManyTokens)),
        (nested(99), Ok(true)),
        (nested(100), Err(SqlError::TooManyTokens)),
        ("(".repeat(4096), Err(SqlError::TooManyTokens)),
    ] {
        assert_eq!(Sql::parse(&expression).map(|sql| sql.matches(&Head::default(), NOW)), expected, "{expression}");
    }
}

#[test]
fn property_filters_select_what_they_do_in_rabbitmq() {
    let many = Vec::from_iter((0..17).map(|number| number.to_string()));
    let many = Vec::from_iter(many.iter().map(|name| (name.as_str(), Item::Null)));
    let [standard, own] = Section::ALL;
    let rows: [(_, &[(&str, Item<'_>)], _); 19] = [
        (standard, &[("subject", "red".into()), ("message-id", Item::ULong(7))], Some("a")),
        (standard, &[("subject", "red".into()), ("message-id", Item::ULong(8))], Some("")),
        (standard, &[("message-id", "&p:id".into())], Some("be")),
        (standard, &[("subject", "&s:n".into())], Some("b")),
        (standard, &[("subject", "&&green".into())], Some("b")),
        (standard, &[("creation-time", Item::Timestamp(70_000))], Some("e")),
        (standard, &[("subject", "&green".into())], None),
        (standard, &[("subject", Item::Null)], None),
        (standard, &[("content-type", "a/b".into())], None),
        (standard, &[("colour", "red".into())], None),
        (standard, &[], None),
        (own, &[("n", Item::Double(2.0))], Some("b")),
        (own, &[("n", "2".into())], Some("d")),
        (own, &[("n", Item::Null)], Some("abde")),
        (own, &[("z", Item::Null), ("b", true.into())], Some("a")),
        (own, &[("y", "&p:s".into())], Some("a")),
        (own, &[("y", Item::Symbol(b"&p:s"))], Some("")),
        (own, &many[..16], Some("")),
        (own, &many, None),
    ];
    for (section, fields, expected) in rows {
        let map = encoded(|out| {
            out.map(|map| {
                for &(key, value) in fields {
                    let key = if section == own { Item::String(key.as_bytes()) } else { Item::Symbol(key.as_bytes()) };
                    map.put(key).put(value);
                }
            });
        });
        assert_eq!(passing(section.argument(), Value::Bytes(map)).ok().as_deref(), expected, "{fields:?}");
    }
}

/// `None` for unknown.
fn truth(expression: &str) -> Option<bool> {
    let holds = |text: &str| Sql::parse(text).unwrap().matches(&Head::default(), NOW);
    let (is_true, is_false) = (holds(expression), holds(&format!("NOT ({expression})")));
    (is_true != is_false).then_some(is_true)
}

/// A condition, and its value in Kleene's logic: 0 is false, 1 unknown and 2 true.
fn condition(random: &mut Rng, depth: u32) -> (String, u8) {
    if depth == 0 {
        let (text, value) = random.choice([("FALSE", 0), ("absent=1", 1), ("'text'", 1), ("1<2", 2)]).unwrap();
        return (text.into(), value);
    }
    let ((left, a), (right, b)) = (condition(random, depth - 1), condition(random, depth - 1));
    match random.u8(..3) {
        0 => (format!("NOT {left}"), 2 - a),
        1 => (format!("({left} AND {right})"), a.min(b)),
        _ => (format!("({left} OR {right})"), a.max(b)),
    }
}

#[test]
fn logic_has_three_values() {
    for seed in 0..2000 {
        let (text, value) = condition(&mut Rng::with_seed(seed), seed as u32 % 5);
        assert_eq!(truth(&text), (value != 1).then_some(value == 2), "seed {seed}: {text}");
    }
}

/// The textbook's table: whether each start of the text matches the pattern so far.
fn is_like(text: &[char], pattern: &[char]) -> bool {
    let mut row = Vec::from_iter((0..=text.len()).map(|length| length == 0));
    for &element in pattern {
        let cell = |length: usize| match element {
            '%' => row[..=length].contains(&true),
            _ => length > 0 && row[length - 1] && (element == '_' || element == text[length - 1]),
        };
        row = (0..=text.len()).map(cell).collect();
    }
    row[text.len()]
}

#[test]
fn like_agrees_with_the_textbook() {
    let mut matched = 0;
    for seed in 0..1500 {
        let random = &mut Rng::with_seed(seed);
        let length = random.usize(..if seed % 10 == 0 { 200 } else { 8 });
        let text = Vec::from_iter((0..length).map(|_| random.choice(['a', 'a', 'b', 'é']).unwrap()));
        // Made from the text, or a long one would never match.
        let vary = |&own: &char| match random.usize(..length + 10) {
            0 => vec![],
            1 => vec!['b'],
            2..=4 => vec!['%'],
            5 => vec!['%', own],
            6 | 7 => vec!['_'],
            _ => vec![own],
        };
        let pattern = Vec::from_iter(text.iter().flat_map(vary));
        let expression = format!("'{}' LIKE '{}'", String::from_iter(&text), String::from_iter(&pattern));
        assert_eq!(truth(&expression), Some(is_like(&text, &pattern)), "seed {seed}: {expression}");
        matched += u32::from(is_like(&text, &pattern));
    }
    assert!((300..1400).contains(&matched), "{matched}");
}

#[test]
fn like_does_not_backtrack() {
    assert_eq!(truth(&format!("'{}' LIKE '{}b'", "a".repeat(2500), "%a_".repeat(500))), Some(false));
}

#[test]
fn arithmetic_at_the_edges_is_right_or_unknown() {
    let least = format!("(-{} - 1)", i128::MAX);
    for (expression, expected) in [
        (format!("{} + 1 > 0", i128::MAX), Some(true)),
        (format!("-{least} > 0"), Some(true)),
        (format!("{least} / -1 > 0"), Some(true)),
        (format!("{least} % -1 = 0"), Some(true)),
        ("-7 % 2 = -1".into(), Some(true)),
        ("9007199254740993 > 9007199254740992.0".into(), Some(true)),
        ("1.0E308 * 10 > 0".into(), None),
        ("0.0 / 0.0 = 0".into(), None),
        ("'1' + 1 = 2".into(), None),
    ] {
        assert_eq!(truth(&expression), expected, "{expression}");
    }
}

#[test]
fn no_run_of_words_panics() {
    let words = "n s p.to ( ) ( ) , + - * / % = < <> AND OR NOT IN IS NULL LIKE ESCAPE UTC() 0 1 1.5 1.0E308 0x0A ' '%_' \
                 'é' [ ] . é 170141183460469231731687303715884105727";
    let words = Vec::from_iter(words.split(' '));
    let stored = head(None, Properties::default(), &[("n", i64::MIN.into()), ("s", "é".into())]);
    let mut parsed = 0;
    for seed in 0..30_000 {
        let random = &mut Rng::with_seed(seed);
        let text = Vec::from_iter((0..random.usize(1..7)).map(|_| words[random.usize(..words.len())]));
        if let Ok(sql) = Sql::parse(&text.join(if seed % 2 == 0 { " " } else { "" })) {
            sql.matches(&Head::stored(&stored), NOW);
            parsed += 1;
        }
    }
    assert!(parsed > 1000, "{parsed}");
}
