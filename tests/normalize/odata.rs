//! OData's pages, deltas and entities, as Atom and as JSON.

use lakefeed::testing::InputKind;
use lakefeed::testing::Links;
use lakefeed::testing::Reason;
use lakefeed::testing::Settings;
use serde_json::json;

use crate::stream::{Stream, assert_rows, entry, feed, message, service, zone};

const TYPES: &str = r#"
    <EnumType Name="Color"/><TypeDefinition Name="Money" UnderlyingType="Edm.Decimal" Precision="9" Scale="2"/>
    <ComplexType Name="Place"><Property Name="Floor" Type="Edm.Int32"/><Property Name="Within" Type="E.Place"/></ComplexType>
    <EntityType Name="Thing"><Key><PropertyRef Name="No"/></Key><Property Name="No" Type="Edm.String"/></EntityType>
    <EntityType Name="Part" BaseType="E.Thing">
      <Property Name="Name" Type="Edm.String" m:FC_TargetPath="SyndicationTitle" m:FC_KeepInContent="false"/>
      <Property Name="Price" Type="E.Money"/><Property Name="Color" Type="E.Color"/><Property Name="Place" Type="E.Place"/>
      <Property Name="Sizes" Type="Collection(Edm.Int32)"/><Property Name="Made" Type="Edm.DateTime" sap:display-format="Date"/>
      <Property Name="Seen" Type="Edm.DateTimeOffset" Precision="3"/><Property Name="Opens" Type="Edm.Time"/>
    </EntityType>"#;

fn with_metadata() -> Stream {
    Stream::with(Settings {
        metadata: service(TYPES),
        source_time_zone: zone("Asia/Tokyo"),
        ..Settings::new(InputKind::OData)
    })
}

#[test]
fn every_version_gives_the_same_row() {
    let atom = feed(
        r#"<entry><id>http://h/Parts('A')</id><title>Bolt</title><content><m:properties><d:No>A</d:No><d:Price> 1.5 </d:Price>
        <d:Color>Red</d:Color><d:Place><d:Floor>2</d:Floor></d:Place><d:Sizes><d:element>4</d:element></d:Sizes>
        <d:Made>2024-03-01T00:00:00</d:Made><d:Seen>2024-03-01T01:00:00+01:00</d:Seen><d:Opens>PT13H20M</d:Opens>
        </m:properties></content></entry>"#,
    );
    let v2 = json!({"d": {"results": [{"__metadata": {"uri": "Parts('A')", "type": "Erp.Part"}, "No": "A", "Name": "Bolt", "Price": "1.5",
        "Color": "Red", "Place": {"__metadata": {"type": "Erp.Place"}, "Floor": 2}, "Sizes": {"results": [4]}, "Made": "/Date(1709251200000)/",
        "Seen": "/Date(1709251200000)/", "Opens": "PT13H20M", "Bin": {"__deferred": {"uri": "x"}}}]}});
    let v4 = json!({"@odata.context": "$metadata#Parts(No,Name)/$entity", "@odata.id": "Parts('A')", "Name": "Bolt", "Price": 1.5, "Color": "Red",
        "Place": {"Floor": 2}, "Sizes": [4], "Made": "2024-03-01", "Seen": "2024-03-01T00:00:00Z", "Opens": "13:20:00", "Bin@odata.navigationLink": "x"});
    let wanted = json!({"No": "A", "Name": "Bolt", "Price": "1.50", "Color": "Red", "Place": {"Floor": 2, "Within": null}, "Sizes": [4],
        "Made": "2024-03-01", "Seen": "2024-03-01T00:00:00.000Z", "Opens": "13:20:00", "meta_missing": null});
    let mut stream = with_metadata();
    for payload in [atom, v2.to_string(), v4.to_string()] {
        stream.gives(payload, wanted.clone());
    }
    assert_eq!(
        (stream.versions, &stream.table().key),
        (1, &vec!["No".to_owned()])
    );
}

#[test]
fn types_come_from_the_payload_where_there_is_no_metadata() {
    let mut stream = Stream::new(InputKind::OData);
    let properties = r#"<d:A m:type="Collection(Edm.Int64)"><d:element>1</d:element></d:A><d:B><d:C m:type="Edm.Binary">AP9B</d:C></d:B>
        <d:D m:type="Edm.DateTime"/><d:E m:type="Edm.GeographyPoint"><g:Point xmlns:g="urn:gml">1 2</g:Point></d:E>"#;
    let wanted = json!({"A": [1], "B": {"C": "AP9B"}, "D": null, "E": r#"<g:Point xmlns:g="urn:gml">1 2</g:Point>"#});
    stream.gives(feed(&entry(properties)), wanted);
    assert_eq!(
        stream.types(),
        [
            "A array<long>",
            "B record",
            "D timestamp-micros",
            "E string"
        ]
    );

    let mut stream = Stream::new(InputKind::OData);
    stream.gives(
        json!({"A": "5", "A@odata.type": "#Int64", "B@type": "Date", "B": "2024-03-01", "value": [1]}),
        json!({"A": 5, "value": "[1]"}),
    );
    assert_eq!(stream.types(), ["A long", "B date", "value string"]);
}

#[test]
fn keys_are_read_out_of_ids() {
    for (id, key, wanted) in [
        (
            "http://h/s.svc/Parts('O''Neil (Jr), a/b')",
            "No",
            json!({"No": "O'Neil (Jr), a/b"}),
        ),
        (
            "Lines(Doc=%27A%2F1%27,Pos=2L)",
            "",
            json!({"Doc": "A/1", "Pos": 2}),
        ),
        ("Bins(1)/Parts(guid'0a-1b')", "No", json!({"No": "0a-1b"})),
        (
            "Days(datetime'2024-03-01T00%3A00')",
            "Day",
            json!({"Day": "2024-03-01T00:00:00.000000Z"}),
        ),
        ("http://h/Parts/7", "No", json!({"No": 7})),
        ("Parts/12d", "No", json!({"No": "12d"})),
        ("Parts/a%2Fb%3D", "No", json!({"No": "a/b="})),
        ("Parts/a%20(b)", "No", json!({"No": "a (b)"})),
        ("Parts(7)", "", json!({"odata_id": "Parts(7)"})),
    ] {
        let key = if key.is_empty() {
            Vec::new()
        } else {
            vec![key.to_owned()]
        };
        let mut stream = Stream::with(Settings {
            key,
            ..Settings::new(InputKind::OData)
        });
        stream.gives(json!({"@removed": {}, "@id": id}), wanted);
    }
}

#[test]
fn a_delta_keeps_other_entity_sets_out_of_the_table() {
    let mut stream = Stream::with(Settings {
        table: Some("parts".into()),
        key: vec!["No".into()],
        ..Settings::new(InputKind::OData)
    });
    let page = json!({"@odata.context": "http://h/$metadata#Parts/$delta", "@odata.count": 4, "@odata.deltaLink": "Parts?t=1", "value": [
        {"@odata.id": "Parts(7)", "Qty": 3},
        {"@odata.context": "#Parts/$link", "source": "Parts(7)", "target": "Bins(1)"},
        {"@odata.context": "#Bins/$entity", "@odata.id": "Bins(1)", "Shelf": "A"},
        {"@odata.context": "#Parts/$deletedEntity", "id": "Parts(8)", "reason": "deleted"},
    ]});
    let rows = stream.send(&message(page.to_string().as_bytes())).unwrap();
    assert_eq!(
        rows.iter()
            .map(|row| row.table.name.as_str())
            .collect::<Vec<_>>(),
        ["parts", "parts_bins", "parts"]
    );
    assert_rows(
        &[rows[2].json.clone()],
        json!([{"No": 8, "meta_op": "delete", "meta_missing": "Qty"}]),
    );
    assert_eq!(
        stream.links,
        Links {
            next: None,
            delta: Some("Parts?t=1".into()),
            base: Some("http://h/$metadata#Parts/$delta".into()),
            count: Some(4)
        }
    );
}

#[test]
fn sap_change_modes_decide_the_operation() {
    let change = |mode: &str, counter: &str| json!({"No": 1, "ODQ_CHANGEMODE": mode, "ODQ_ENTITYCNTR": counter});
    let page = json!({"d": {"results": [change("C", "1"), change("U", "-1"), change("U", "1"), change("D", "-1"), change("", "0"), {"No": 1, "RECORDMODE": "X"}]}});
    let operations = json!([{"meta_op": "insert"}, {"meta_op": "update"}, {"meta_op": "delete"}, {"meta_op": "upsert"}]);
    assert_rows(&Stream::new(InputKind::OData).rows(page), operations);
}

#[test]
fn xml_is_read_in_its_declared_encoding() {
    let document = |encoding: &str| {
        format!(
            "<?xml version=\"1.0\" encoding='{encoding}'?>\r\n<!-- x -->{}",
            feed(&entry("<d:A>é\r\n&#13;</d:A>"))
        )
    };
    let latin1: Vec<u8> = document("ISO-8859-1").chars().map(|c| c as u8).collect();
    let utf16: Vec<u8> = format!("\u{feff}{}", document("UTF-16"))
        .encode_utf16()
        .flat_map(u16::to_be_bytes)
        .collect();
    for bytes in [latin1, utf16, document("utf-16").into_bytes()] {
        assert_rows(
            &Stream::new(InputKind::OData).rows_of(&message(&bytes)),
            json!([{"A": "é\n\r"}]),
        );
    }
}

#[test]
fn a_broken_page_gives_no_row() {
    let mut stream = Stream::new(InputKind::OData);
    let whole = feed(&entry("<d:A>1</d:A>"));
    assert_eq!(
        stream.rejection(whole.replace("</feed>", "")).reason,
        Reason::Malformed
    );
    assert_eq!(
        stream
            .rejection(format!(
                r#"<!DOCTYPE feed [<!ENTITY e "x">]>{}"#,
                whole.replace(">1<", ">&e;<")
            ))
            .reason,
        Reason::Malformed
    );
    assert!(
        stream
            .rejection(whole.replace(
                "</feed>",
                "<m:error><m:message>Timeout</m:message></m:error></feed>"
            ))
            .detail
            .contains("Timeout")
    );
    assert!(
        stream
            .rejection(json!({"odata.error": {"message": {"value": "Denied"}}}))
            .detail
            .contains("Denied")
    );
}

#[test]
fn a_page_may_have_members_beside_its_entities() {
    let mut stream = Stream::new(InputKind::OData);
    assert_eq!(
        stream
            .rows(json!({"@odata.context": "$metadata#Parts", "value": [{"a": 1}, {"a": 2}], "SAP__Messages": []}))
            .len(),
        2
    );
    assert!(
        stream
            .rejection(json!({"value": [{"a": 1}], "error": {"message": "Timeout"}}))
            .detail
            .contains("Timeout")
    );
}

#[test]
fn a_flaw_in_what_is_not_read_does_no_harm_unless_it_breaks_the_markup() {
    let with = |other: &str| {
        feed(&entry("<d:a>1</d:a>").replace("<content>", &format!("{other}<content>")))
    };
    let mut stream = Stream::new(InputKind::OData);
    for harmless in [
        r#"<title xmlns:x="u" a="&nbsp;">&nbsp;</title>"#,
        r#"<author xmlns:x="/?a&b" nowrap/>"#,
    ] {
        stream.gives(with(harmless), json!({"a": "1"}));
    }
    for broken in [
        "<title>R & D</title>",
        r#"<a"b></a"b>"#,
        "<title></titles>",
        "</x>",
    ] {
        assert_eq!(
            stream.rejection(with(broken)).reason,
            Reason::Malformed,
            "{broken}"
        );
    }
    assert!(
        stream
            .rejection(with("<title>R & D</title>"))
            .detail
            .contains("must be written `&amp;`")
    );
}

#[test]
fn an_attribute_that_is_given_twice_is_malformed() {
    let with = |attributes: &str| feed(&entry(&format!("<d:a {attributes}>1</d:a>")));
    let mut stream = Stream::new(InputKind::OData);
    for distinct in [r#"ax="1" bx="2""#, r#"type="1" m:type='Edm.String'"#] {
        stream.gives(with(distinct), json!({"a": "1"}));
    }
    for repeated in [
        r#"m:null="false" m:null="true""#,
        r#"m:null="false" x="1" m:null='true'"#,
        r#"xmlns:x="u" xmlns:x="v""#,
    ] {
        let rejection = stream.rejection(with(repeated));
        assert_eq!(rejection.reason, Reason::Malformed, "{repeated}");
        assert!(rejection.detail.contains("twice"), "{repeated}");
    }
}
