//! `run` with Avro through a schema registry.

use apache_avro::Schema;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use serde_json::json;

use crate::support::pipeline::{ORDERS, Pipeline};
use crate::support::registry::{MockRegistry, RegistryFault, encode, framed, record};
use crate::support::{assert_says, wait_until};

/// With `{"id": long}` as schema 1.
fn registry() -> (MockRegistry, impl Fn(i64) -> Vec<u8>) {
    let registry = MockRegistry::start();
    let schema = record(&[("id", "long")]);
    registry.register(1, &schema);
    let schema = Schema::parse(schema).unwrap();
    (registry, move |id| {
        framed(1, &encode(&schema, json!({"id": id})))
    })
}

#[test]
fn alternating_schema_versions_lose_no_field_and_give_few_files() {
    let registry = MockRegistry::start();
    let versions = [
        record(&[("id", "long"), ("old", "long")]),
        record(&[("id", "long"), ("new", "long")]),
    ];
    (1..)
        .zip(&versions)
        .for_each(|(id, schema)| registry.register(id, schema));
    let schemas = versions
        .each_ref()
        .map(|schema| Schema::parse(schema.clone()).unwrap());
    let settings = format!(
        "registry.url = '{}'\n[[stream]]\ntopics = 'orders'\ninput = 'records'",
        registry.url
    );
    let pipeline = Pipeline::new(&[("orders", 2)], &(settings + "\npartition_by = []"));
    for partition in 0..2 {
        let messages = (partition * 50_000..(partition + 1) * 50_000).map(|id| {
            let (version, field) = [(0, "old"), (1, "new")][id % 2];
            framed(
                version as u32 + 1,
                &encode(&schemas[version], json!({"id": id, field: id + 1})),
            )
        });
        pipeline.send("orders", partition as i32, messages);
    }
    pipeline.land();
    assert!(pipeline.files("orders").len() <= 2);
    let mut seen = vec![false; 100_000];
    for row in pipeline.rows("orders") {
        let id = row["id"].as_u64().unwrap();
        let (sent, other) = [("old", "new"), ("new", "old")][id as usize % 2];
        assert!(row[sent] == id + 1 && row[other].is_null(), "{row}");
        assert!(!std::mem::replace(&mut seen[id as usize], true));
    }
    assert!(!seen.contains(&false));
}

#[test]
fn a_column_that_may_be_protected_pauses_that_topic_alone_until_the_settings_change() {
    let (registry, first) = registry();
    let changed = record(&[("id", "long"), ("flag", "boolean")]);
    registry.register(2, &changed);
    let settings = format!(
        "registry.url = '{}'\n{}",
        registry.url,
        ORDERS.replace("'orders'", "'o*'")
    );
    let pipeline = Pipeline::new(
        &[("orders", 1), ("other", 1)],
        &format!("{settings}columns.flags.drop = true"),
    );
    let flagged = encode(
        &Schema::parse(changed).unwrap(),
        json!({"id": 2, "flag": true}),
    );
    pipeline.send("orders", 0, [first(1), framed(2, &flagged)]);
    let member = pipeline.start();
    let page = member.await_page("/readyz", "topic orders is paused");
    assert_says(
        &page,
        &["offset 1", "columns.flags", "columns.flag.drop = false"],
    );
    pipeline.send("other", 0, (0..10).map(&first));
    pipeline.await_ids("other", 0..10);
    assert_eq!(pipeline.ids("orders"), [1]);
    member.stop();

    pipeline.expect("run --until-end", 78);
    pipeline.configure("shop", &format!("{settings}columns.flag.drop = false"));
    pipeline.land();
    assert!(
        pipeline
            .rows("orders")
            .iter()
            .any(|row| row["flag"] == true)
    );
    assert!(pipeline.files("dead_letters").is_empty());
}

#[test]
fn no_outage_makes_a_dead_letter_or_holds_up_another_topic() {
    let (registry, message) = registry();
    let settings = format!(
        "registry.url = '{}'\n{}",
        registry.url,
        ORDERS.replace("'orders'", "'o*'")
    );
    let pipeline = Pipeline::new(&[("orders", 1), ("other", 1)], &settings);
    pipeline.send("orders", 0, (0..10).map(&message));
    registry.state.lock().unwrap().fault = Some(RegistryFault::Status(503));
    let member = pipeline.start();
    assert_says(
        &member.await_page("/readyz", "topic orders is waiting"),
        &["did not give schema 1", "HTTP 503"],
    );
    for fault in [
        RegistryFault::Status(401),
        RegistryFault::Status(429),
        RegistryFault::Status(500),
        RegistryFault::WrongPath,
        RegistryFault::CutOff,
        RegistryFault::HangUp,
    ] {
        registry.fail_once_asked(fault);
    }
    pipeline.send_ids("other", 1, 0..10);
    pipeline.await_ids("other", 0..10);
    registry.state.lock().unwrap().fault = None;
    pipeline.await_ids("orders", 0..10);
    member.await_page("/readyz", "200 OK");
    assert!(pipeline.files("dead_letters").is_empty());
}

#[test]
fn guids_references_unknown_ids_and_protobuf() {
    let (registry, message) = registry();
    let money =
        json!({"type": "record", "name": "Money", "fields": [{"name": "cents", "type": "long"}]});
    let reference = json!({"name": "Money", "subject": "types/money #1", "version": 3});
    registry.put(
        "/subjects/types%2Fmoney%20%231/versions/3",
        json!({"id": 9, "schema": money.to_string()}),
    );
    let guid = uuid::Uuid::from_u128(7);
    let order = record(&[("id", "long"), ("price", "Money")]);
    registry.put(
        &format!("/schemas/guids/{guid}"),
        json!({"schema": order.to_string(), "references": [reference]}),
    );
    registry.put(
        "/schemas/ids/3",
        json!({"schemaType": "PROTOBUF", "schema": "message M {}"}),
    );
    let pipeline = Pipeline::new(
        &[("orders", 1)],
        &format!("registry.url = '{}'\n{ORDERS}", registry.url),
    );
    let header = [&[1], &guid.as_bytes()[..]].concat();
    let headers = OwnedHeaders::new().insert(Header {
        key: "__value_schema_id",
        value: Some(&header),
    });
    // The longs 1 and 50.
    pipeline
        .broker
        .send(
            BaseRecord::to("orders")
                .payload(&[2, 100][..])
                .headers(headers),
        )
        .unwrap();
    pipeline.send(
        "orders",
        0,
        [framed(404, &[2]), framed(3, &[0]), message(2)],
    );
    assert_says(&pipeline.land(), &["404", "Protobuf"]);
    assert_eq!(pipeline.ids("orders"), [1, 2]);
    assert!(
        pipeline
            .rows("orders")
            .iter()
            .any(|row| row["price"]["cents"] == 50)
    );
    assert_eq!(pipeline.rows("dead_letters").len(), 2);
}

#[test]
fn credentials_are_sent_and_never_printed() {
    let (registry, message) = registry();
    let pipeline = Pipeline::new(&[("orders", 1)], "");
    pipeline.send("orders", 0, [message(1)]);
    std::fs::write(pipeline.home.path().join("secret"), "hunter2\n").unwrap();
    let url = &registry.url;
    let basic = "Basic YW5uOmh1bnRlcjI=";
    for (keys, authorization) in [
        (
            format!("url = '{url}', username = 'ann', password = '${{file:secret}}'"),
            basic,
        ),
        (
            format!("url = '{}'", url.replace("//", "//ann:hunter2@")),
            basic,
        ),
        (
            format!("url = '{url}', token = 'hunter2'"),
            "Bearer hunter2",
        ),
    ] {
        pipeline.configure("shop", &format!("registry = {{ {keys} }}\n{ORDERS}"));
        for (wanted, code) in [("Bearer other", 69), (authorization, 0)] {
            registry.state.lock().unwrap().authorization = Some(wanted.into());
            let output = pipeline.expect("check --log-level debug", code);
            assert!(
                !output.contains("hunter2") && !output.contains("YW5u"),
                "{output}"
            );
        }
    }
}

#[test]
fn a_subject_can_be_adopted() {
    let registry = MockRegistry::start();
    let schema = record(&[("name", "string"), ("ID", "int")]);
    registry.put(
        "/subjects/batch/versions/latest",
        json!({"id": 5, "schema": schema.to_string()}),
    );
    let settings = |subject: &str| {
        format!(
            "registry.url = '{}'\n{ORDERS}schema = 'registry:{subject}'",
            registry.url
        )
    };
    let pipeline = Pipeline::new(&[("orders", 1)], &settings("botch"));
    pipeline.send("orders", 0, [r#"{"id":1,"name":"a"}"#]);
    assert_says(
        &pipeline.expect("run", 78),
        &["shop.toml:7: stream: schema", "has no subject botch"],
    );
    pipeline.configure("shop", &settings("batch"));
    pipeline.land();
    assert_eq!(pipeline.rows("orders")[0]["ID"], 1);
}

#[test]
fn bytes_that_only_look_framed_do_not_hold_the_topic_up() {
    let (registry, message) = registry();
    let pipeline = Pipeline::new(
        &[("orders", 1)],
        &format!("registry.url = '{}'\n{ORDERS}", registry.url),
    );
    registry.state.lock().unwrap().is_old = true;
    pipeline.send(
        "orders",
        0,
        [vec![1; 20], framed(u32::MAX, &[2]), message(1)],
    );
    pipeline.land();
    assert_eq!(
        (pipeline.ids("orders"), pipeline.rows("dead_letters").len()),
        (vec![1], 2)
    );
}

fn pipeline_on(url: &str) -> Pipeline {
    Pipeline::new(
        &[("orders", 1)],
        &format!("registry.url = '{url}'\n{ORDERS}"),
    )
}

#[test]
fn an_id_and_its_references_are_read_in_the_context_of_the_topic() {
    let registry = MockRegistry::start();
    registry.register(7, &record(&[("user", "long"), ("age", "long")]));
    let order = record(&[("id", "long"), ("price", "Money")]);
    let money = record(&[("cents", "long")]);
    let reference = json!({"name": "Money", "subject": "money", "version": 1});
    registry.put(
        "/schemas/ids/7?subject=orders-value&deleted=true",
        json!({"subject": ":.shop:orders-value", "schema": order.to_string(), "references": [reference]}),
    );
    // It was soft-deleted, so only this query finds it.
    let money = json!({"schema": money.to_string().replace("Order", "Money")});
    registry.put("/subjects/:.shop:money/versions/1?deleted=true", money);
    let settings = format!(
        "registry.url = '{}'\n{}",
        registry.url,
        ORDERS.replace("'orders'", "'o*'")
    );
    let pipeline = Pipeline::new(&[("orders", 1), ("other", 1)], &settings);
    for topic in ["orders", "other"] {
        pipeline.send(topic, 0, [framed(7, &[2, 100])]);
    }
    pipeline.land();
    assert_eq!(pipeline.rows("orders")[0]["price"]["cents"], 50);
    assert_eq!(pipeline.rows("other")[0]["age"], 50);
}

#[test]
fn a_schema_that_a_replica_lacks_for_a_moment_rejects_nothing() {
    let (registry, message) = registry();
    registry.state.lock().unwrap().lags_for = 2;
    let pipeline = pipeline_on(&registry.url);
    pipeline.send("orders", 0, (0..5).map(&message));
    pipeline.land();
    assert_eq!(
        (pipeline.ids("orders"), pipeline.files("dead_letters").len()),
        ((0..5).collect(), 0)
    );
}

#[test]
fn a_schema_that_was_missing_is_found_once_it_is_restored() {
    let registry = MockRegistry::start();
    let pipeline = pipeline_on(&registry.url);
    pipeline.send("orders", 0, [framed(5, &[2])]);
    let _member = pipeline.start();
    wait_until("a dead letter", || {
        !pipeline.files("dead_letters").is_empty()
    });
    registry.register(5, &record(&[("id", "long")]));
    wait_until("a row", || {
        pipeline.send("orders", 0, [framed(5, &[4])]);
        !pipeline.files("orders").is_empty()
    });
}

#[test]
fn a_binary_key_on_a_json_topic_needs_no_registry() {
    let pipeline = Pipeline::new(&[("orders", 1)], &format!("{ORDERS}key = ['id']"));
    for id in [7_i64, 5_000_000_000] {
        let key = id.to_be_bytes();
        let value = json!({"id": id}).to_string();
        let record = || BaseRecord::<[u8], [u8]>::to("orders").key(&key[..]);
        pipeline
            .broker
            .send(record().payload(value.as_bytes()))
            .unwrap();
        pipeline.broker.send(record()).unwrap();
    }
    pipeline.send("orders", 0, [r#"{"id":8}"#]);
    pipeline.land();
    assert_eq!(
        (pipeline.ids("orders"), pipeline.rows("dead_letters").len()),
        (vec![7, 8, 5_000_000_000], 2)
    );
}

#[test]
fn apicurio_is_read_by_any_of_its_urls_in_each_framing() {
    let registry = MockRegistry::start();
    registry.state.lock().unwrap().is_apicurio = true;
    registry.state.lock().unwrap().documents.clear();
    let put = |path: &str, document| registry.put(&format!("/apis/registry/v2/{path}"), document);
    let money =
        json!({"type": "record", "name": "Money", "fields": [{"name": "cents", "type": "long"}]});
    put("groups/default/artifacts/Money/versions/1", money);
    put(
        "groups/default/artifacts/Money/versions/1/references",
        json!([]),
    );
    // The order's schema has the global id 9 and the content id 4. Another schema has them the other way round.
    for (ids, order, other) in [("globalIds", 9, 4), ("contentIds", 4, 9)] {
        put(
            &format!("ids/{ids}/{order}"),
            record(&[("id", "long"), ("price", "Money")]),
        );
        put(
            &format!("ids/{ids}/{order}/references"),
            json!([{"artifactId": "Money", "version": "1", "name": "Money"}]),
        );
        put(
            &format!("ids/{ids}/{other}"),
            record(&[("user", "long"), ("age", "long")]),
        );
        put(&format!("ids/{ids}/{other}/references"), json!([]));
    }
    let versions = json!({"count": 1, "versions": [{"globalId": 9, "contentId": 4}]});
    put("groups/default/artifacts/orders-value/versions", versions);
    put("search/artifacts", json!({"count": 3}));
    for path in ["", "/apis/registry/v2/", "/apis/ccompat/v6"] {
        let pipeline = pipeline_on(&format!("{}{path}", registry.url));
        for (key, id, body) in [
            ("apicurio.value.globalId", 9_u64, [2, 100]),
            ("apicurio.value.contentId", 4, [4, 100]),
        ] {
            let headers = OwnedHeaders::new().insert(Header {
                key,
                value: Some(&id.to_be_bytes()),
            });
            pipeline
                .broker
                .send(BaseRecord::to("orders").payload(&body[..]).headers(headers))
                .unwrap();
        }
        let long = |id: u64, body: &[u8]| [&[0][..], &id.to_be_bytes(), body].concat();
        let prefixed = [
            long(9, &[6, 100]),
            long(4, &[8, 100]),
            framed(9, &[10, 100]),
            framed(4, &[12, 100]),
        ];
        pipeline.send("orders", 0, prefixed);
        assert_says(&pipeline.expect("check", 0), &["3 subjects"]);
        pipeline.land();
        assert_eq!(pipeline.ids("orders"), [1, 2, 3, 4, 5, 6], "{path}");
        assert!(
            pipeline
                .rows("orders")
                .iter()
                .all(|row| row["price"]["cents"] == 50)
        );
    }
}
