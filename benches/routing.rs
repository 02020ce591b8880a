//! Each exchange type with few bindings and with many: routing one message, and binding and unbinding one key.

use std::hint::black_box;

use criterion::{Criterion, criterion_group, criterion_main};
use leveret::message::{Table, Value};
use leveret::routing::{Query, router};

fn key(kind: &str, nth: u64) -> String {
    match nth % 3 {
        1 if kind == "topic" => format!("orders.*.{nth}.#"),
        2 if kind == "topic" => format!("#.{nth}.created"),
        _ => format!("orders.eu.{nth}.created"),
    }
}

fn headers(nth: u64) -> Table {
    [("region", "eu".into()), ("customer", Value::I64(nth as i64))].into_iter().collect()
}

fn routing(criterion: &mut Criterion) {
    for kind in ["direct", "fanout", "topic", "headers"] {
        let mut group = criterion.benchmark_group(kind);
        for bindings in [10, 100_000] {
            let (mut router, mut buffer) = (router(kind).unwrap(), Vec::new());
            (0..bindings).for_each(|id| router.bind(id, &key(kind, id), &headers(id), id));
            let (routing_key, message) = (key("direct", 7), headers(7).to_raw(&mut buffer));
            group.bench_function(format!("route/{bindings}"), |bencher| {
                bencher.iter(|| {
                    let mut reached = 0;
                    let query = Query { key: black_box(routing_key.as_bytes()), headers: message, properties: &[] };
                    router.route(&query, &mut |_| reached += 1).unwrap();
                    assert_eq!(reached, if kind == "fanout" { bindings } else { 1 });
                })
            });
            let (key, arguments) = (key(kind, bindings), headers(bindings));
            group.bench_function(format!("bind and unbind/{bindings}"), |bencher| {
                bencher.iter(|| {
                    router.bind(bindings, &key, &arguments, bindings);
                    router.unbind(bindings, &key);
                })
            });
        }
    }
}

criterion_group!(benches, routing);
criterion_main!(benches);
