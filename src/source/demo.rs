//! The demo's messages: a shop's database through Debezium, and a product list through OData.

use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use crate::source::kafka::embedded::Broker;

const ORDERS: &str = "shop.public.orders";
pub(crate) const PRODUCTS: &str = "erp.products";
const PARTITIONS: i32 = 2;

/// The time of the first message, 2024-03-01T09:00:00Z.
const START_MILLIS: i64 = 1_709_283_600_000;
const ORDER_COUNT: i64 = 1_000;
const CUSTOMERS: [&str; 4] = ["Fjord Cycles", "Café Müller", "東京書店", "O'Neill & Co"];
const PRODUCT_NAMES: [&str; 4] = ["Kettle", "Teapot", "Grinder", "Scales"];

/// One message to send.
struct DemoMessage {
    topic: &'static str,
    partition: i32,
    key: Option<String>,
    /// It is `None` for a tombstone.
    value: Option<String>,
    time: i64,
}

/// Creates the demo's topics on `broker`, sends their messages, and returns how many those are.
pub(crate) fn fill(broker: &Broker) -> anyhow::Result<usize> {
    for topic in [ORDERS, PRODUCTS] {
        broker.create_topic(topic, PARTITIONS)?;
    }
    let mut count = 0;
    for message in messages() {
        broker.send(BaseRecord {
            key: message.key.as_deref().map(str::as_bytes),
            payload: message.value.as_deref().map(str::as_bytes),
            ..BaseRecord::to(message.topic)
                .partition(message.partition)
                .timestamp(message.time)
        })?;
        count += 1;
    }
    broker.flush()?;
    Ok(count)
}

/// All the messages. They are the same every time, so that a second demo finds them already committed.
fn messages() -> impl Iterator<Item = DemoMessage> {
    let cut_off = DemoMessage {
        value: Some(r#"{"op":"c","after":{"id":"#.into()),
        ..order_change(0, "c", Value::Null, Value::Null)
    };
    (1..=ORDER_COUNT)
        .flat_map(order_history)
        .chain([cut_off])
        .chain((1..=40).map(product))
}

/// Every order is placed, one in four is shipped, and one in fifty is deleted.
fn order_history(id: i64) -> Vec<DemoMessage> {
    let mut history = vec![order_change(id, "c", Value::Null, order(id, "placed"))];
    if id % 4 == 1 {
        history.push(order_change(
            id,
            "u",
            order(id, "placed"),
            order(id, "shipped"),
        ));
    } else if id % 50 == 0 {
        history.push(order_change(id, "d", order(id, "placed"), Value::Null));
        history.push(DemoMessage {
            value: None,
            ..order_change(id, "d", Value::Null, Value::Null)
        });
    }
    history
}

fn order_time(id: i64) -> i64 {
    START_MILLIS + id * 97_000
}

fn order(id: i64, status: &str) -> Value {
    let cents = (1_990 + id * 731 % 20_000) as i32;
    json!({
        "id": id,
        "customer": CUSTOMERS[id as usize % CUSTOMERS.len()],
        "total": base64_simd::STANDARD.encode_to_string(cents.to_be_bytes()),
        "status": status,
        "placed_at": order_time(id) * 1_000 + 491,
    })
}

fn order_change(id: i64, op: &str, before: Value, after: Value) -> DemoMessage {
    let time = order_time(id) + if op == "c" { 0 } else { 60_000 };
    let row = |field: &str| {
        json!({"type": "struct", "field": field, "optional": true, "name": "shop.public.orders.Value", "fields": [
            {"field": "id", "type": "int64"},
            {"field": "customer", "type": "string"},
            {"field": "total", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
             "parameters": {"scale": "2", "connect.decimal.precision": "10"}},
            {"field": "status", "type": "string"},
            {"field": "placed_at", "type": "int64", "name": "io.debezium.time.MicroTimestamp"},
        ]})
    };
    let source = json!({"type": "struct", "field": "source", "fields": [
        {"field": "connector", "type": "string"}, {"field": "db", "type": "string"},
        {"field": "schema", "type": "string"}, {"field": "table", "type": "string"},
        {"field": "ts_ms", "type": "int64"}, {"field": "lsn", "type": "int64"},
    ]});
    let value = json!({
        "schema": {"type": "struct", "name": "shop.public.orders.Envelope",
                   "fields": [row("before"), row("after"), source, {"field": "op", "type": "string"}]},
        "payload": {"before": before, "after": after, "op": op, "source": {
            "connector": "postgresql", "db": "shop", "schema": "public", "table": "orders",
            "ts_ms": time, "lsn": time - START_MILLIS,
        }},
    });
    let key = Some(json!({"id": id}).to_string());
    DemoMessage {
        topic: ORDERS,
        partition: id as i32 % PARTITIONS,
        key,
        value: Some(value.to_string()),
        time,
    }
}

/// Atom and JSON take turns, as two clients of one service might send them.
fn product(id: i64) -> DemoMessage {
    let name = PRODUCT_NAMES[id as usize % PRODUCT_NAMES.len()];
    let price = 12 + id;
    let time = START_MILLIS + id * 60_000;
    let value = if id % 2 == 1 {
        format!(
            r#"<entry xmlns="http://www.w3.org/2005/Atom" xmlns:d="http://schemas.microsoft.com/ado/2007/08/dataservices"
                 xmlns:m="http://schemas.microsoft.com/ado/2007/08/dataservices/metadata">
               <id>https://erp.example/odata/Products({id})</id>
               <content type="application/xml"><m:properties>
                 <d:ID m:type="Edm.Int32">{id}</d:ID><d:Name>{name}</d:Name><d:Price m:type="Edm.Decimal">{price}.50</d:Price>
                 <d:Released m:type="Edm.DateTime">2023-11-14T22:13:20</d:Released>
               </m:properties></content></entry>"#
        )
    } else {
        let metadata = json!({"uri": format!("https://erp.example/odata/Products({id})")});
        let price = format!("{price}.50");
        let released = "/Date(1700000000000)/";
        json!({"d": {"__metadata": metadata, "ID": id, "Name": name, "Price": price, "Released": released}}).to_string()
    };
    DemoMessage {
        topic: PRODUCTS,
        partition: 0,
        key: None,
        value: Some(value),
        time,
    }
}
