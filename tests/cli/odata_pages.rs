//! What an OData document is does not depend on whether it is long enough to be cut up.

use crate::scratch::Scratch;

#[test]
fn a_long_document_gives_the_rows_that_a_short_one_does() {
    // Each with whether it is a page. `E` stands for the entities.
    let documents = [
        (r#"{"d":{"results":[E],"__sync":"x"}}"#, true),
        (r#"{"d":{"__sync":"x","results":[E]},"__other":1}"#, true),
        (r#"{"d":{"results":[E],"own":1,"__next":"x"}}"#, true),
        (r#"{"d":[E]}"#, true),
        (r#"{"valu\u0065":[E],"@odata.count":1}"#, true),
        (r#"{"own":1,"value":[E],"@odata.nextLink":"x"}"#, true),
        (
            r#"{"value":[E],"own":1,"@odata.context":"$metadata#Parts"}"#,
            true,
        ),
        (
            r#"{"@odata.context":"$metadata\u0023Parts","value":[E],"own":1}"#,
            true,
        ),
        (r#"{"value":[E],"own":1}"#, false),
        (
            r#"{"value":[E],"@odata.context":"$metadata#Parts/$entity"}"#,
            false,
        ),
        (r#"{"d":{"results":[E],"__metadata":{}}}"#, false),
        (r#"{"d":{"results":[E]},"own":1}"#, false),
    ];
    let scratch = Scratch::new();
    for (document, is_page) in documents {
        for count in [3, 400] {
            let entities: Vec<_> = (0..count)
                .map(|id| format!(r#"{{"Id":{id},"Text":"{:1000}"}}"#, ""))
                .collect();
            scratch.write(
                "in",
                document.replace("[E]", &format!("[{}]", entities.join(","))),
            );
            let rows = scratch.run("convert --input odata in", 0).rows();
            let ids: Vec<_> = rows.iter().map(|row| row["Id"].as_i64()).collect();
            let wanted = if is_page {
                (0..count).map(Some).collect()
            } else {
                vec![None]
            };
            assert!(
                ids == wanted,
                "{document} with {count} entities gives {} rows",
                rows.len()
            );
        }
    }
}
