//! The names that tables and columns get.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::scratch::Scratch;
use crate::support::pipeline::{Pipeline, files_in};

const SHOP: &str = "[[stream]]\ntopics = ['shop']\ninput = 'maxwell'\n";

fn land_one_row_in_each(pipeline: &Pipeline, tables: &[&str]) {
    let insert = |table| json!({"database": "shop", "table": table, "type": "insert", "ts": 1, "data": {"of": table}});
    pipeline.send(
        "shop",
        0,
        tables.iter().map(|table| insert(table).to_string()),
    );
    pipeline.land();
}

/// Each table of the lake, with the source table of each of its rows.
fn sources_by_table(pipeline: &Pipeline) -> BTreeMap<String, Vec<Value>> {
    let schemas = files_in(&pipeline.lake())
        .into_iter()
        .filter(|file| file.extension().unwrap() == "avsc");
    let tables = schemas.map(|file| file.file_stem().unwrap().to_str().unwrap().to_owned());
    tables
        .map(|table| {
            (
                table.clone(),
                pipeline
                    .rows(&table)
                    .iter()
                    .map(|row| row["of"].clone())
                    .collect(),
            )
        })
        .collect()
}

#[test]
fn every_source_table_gets_a_name_of_its_own_and_keeps_it() {
    let pipeline = Pipeline::new(&[("shop", 1)], &format!("{SHOP}table = '{{table}}'"));
    let long = ["1", "2"].map(|end| "x".repeat(120) + end);
    let mut tables = [
        "订单",
        "用户",
        "_orders_gho",
        "dead_letters",
        "a-b",
        "a_b",
        "A_B",
        &long[0],
        &long[1],
    ];
    land_one_row_in_each(&pipeline, &tables);
    tables.reverse();
    land_one_row_in_each(&pipeline, &tables);

    let found = sources_by_table(&pipeline);
    assert_eq!(found.len(), tables.len());
    assert!(found.iter().all(|(name, sources)| name.len() <= 120
        && sources.len() == 2
        && sources[0] == sources[1]));
    let name_of = |source: &str| {
        found
            .iter()
            .find(|(_, sources)| sources[0] == source)
            .unwrap()
            .0
            .as_str()
    };
    // A later release must find these tables again, so the hashes are part of the stored format.
    assert_eq!(
        ["订单", "a-b", "a_b", "_orders_gho", "dead_letters"].map(name_of),
        [
            "u8ba2_u5355",
            "a_b",
            "a_b_3326e2e6",
            "t_orders_gho_1f22b3f7",
            "dead_letters_248fb1e7"
        ]
    );
    pipeline.expect("audit", 0);
}

#[test]
fn a_table_keeps_the_name_that_an_earlier_release_gave_it() {
    let pipeline = Pipeline::new(&[("shop", 1)], SHOP);
    // This makes a table with the name and the origin that release 0.1.0 gave `shop.订单`.
    land_one_row_in_each(&pipeline, &["__"]);
    let files = files_in(&pipeline.lake().join("_state/tables/shop___"));
    for manifest in files.iter().filter(|file| {
        file.extension()
            .is_some_and(|extension| extension == "json")
    }) {
        fs::write(
            manifest,
            fs::read_to_string(manifest)
                .unwrap()
                .replace("shop.__", "shop.订单"),
        )
        .unwrap();
    }
    land_one_row_in_each(&pipeline, &["用户", "订单"]);
    let found = sources_by_table(&pipeline);
    assert_eq!(found.len(), 2);
    assert!(found["shop___"].contains(&json!("订单")));
    assert_eq!(found["shop__u7528_u6237"], ["用户"]);
}

#[test]
fn a_columns_name_depends_on_no_other_and_is_never_a_position_to_hive() {
    let scratch = Scratch::new();
    let long = "长".repeat(200);
    let row = json!({"用户": 1, "订单": 2, "_col0": 3, "_COL12": 4, "_col": 5, &long: 6});
    scratch.write("in", row.to_string());
    scratch.run(
        "convert --input records in --lake lake --table t --set format=json --set meta=false",
        0,
    );
    let long_name = ["u957f"; 200].join("_")[..741].to_owned() + "_8b321843";
    let wanted = json!({"u7528_u6237": 1, "u8ba2_u5355": 2, "_col0_2": 3, "_COL12_2": 4, "_col": 5, long_name: 6});
    assert_eq!(scratch.rows("lake/t"), [wanted]);
    let schema: Value =
        serde_json::from_slice(&fs::read(scratch.path("lake/t.avsc")).unwrap()).unwrap();
    assert_eq!(schema["fields"][1]["columnName"], "订单");
}
