//! The parser of SQL filters, and what it accepts, run against a message. Brackets change nothing, and no message
//! matches both an expression and its negation.

#![no_main]

use leveret::filter::Sql;
use leveret::message::amqp10::{Head, Writer, section};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    // What follows a zero byte becomes the message's application properties.
    let (text, rest) = data.split_at(data.iter().position(|&byte| byte == 0).unwrap_or(data.len()));
    let Some((text, Ok(sql))) = str::from_utf8(text).ok().map(|text| (text, Sql::parse(text))) else { return };
    let (bytes, mut stored) = (rest.get(1..).unwrap_or_default(), Vec::new());
    let number = i64::from_le_bytes(bytes.first_chunk().copied().unwrap_or_default());
    Writer::new(&mut stored).described(section::APPLICATION_PROPERTIES).map(|map| {
        map.put("s").string(bytes).put("n").put(number).put("f").put(f64::from_bits(number as u64));
        map.put("b").put(number % 2 == 0);
    });
    let head = Head::stored(&stored);
    let matches = sql.matches(&head, 0);
    if let Ok(bracketed) = Sql::parse(&format!("({text})")) {
        assert_eq!(bracketed.matches(&head, 0), matches);
    }
    if let Ok(negated) = Sql::parse(&format!("NOT ({text})")) {
        assert!(!(matches && negated.matches(&head, 0)));
    }
});
