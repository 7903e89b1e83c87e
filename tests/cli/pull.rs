//! `pull` against a scripted service, which gives the faults that a real OData server does not give on demand.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::scratch::{FinishedRun, Scratch, numbers};

const METADATA: &str = r#"<Edmx Version="4.0"><DataServices><Schema Namespace="n">
  <EntityType Name="Part"><Key><PropertyRef Name="Id"/></Key>
    <Property Name="Id" Type="Edm.Int32"/><Property Name="Day" Type="Edm.Date"/></EntityType>
  <EntityType Name="Bin"><Key><PropertyRef Name="Site"/><PropertyRef Name="Id"/></Key>
    <Property Name="Site" Type="Edm.String"/><Property Name="Id" Type="Edm.Int32"/></EntityType>
  <EntityContainer Name="c"><EntitySet Name="Parts" EntityType="n.Part"/><EntitySet Name="Bins" EntityType="n.Bin"/>
  </EntityContainer>
</Schema></DataServices></Edmx>"#;

/// A request's query options, its headers in lower case, and its `path`.
type ReceivedRequest = HashMap<String, String>;

/// An OData service on the loopback interface, whose answers the test chooses.
struct ScriptedService {
    url: String,
    /// Those for pages.
    requests: Arc<Mutex<Vec<(Instant, ReceivedRequest)>>>,
}

impl ScriptedService {
    /// `answer` takes the number of the request and gives all that follows `HTTP/1.1`.
    fn start(answer: impl Fn(usize, &ReceivedRequest) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let service = Self {
            url: format!("http://{}/svc/Parts", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = service.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let head: Vec<_> = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .collect();
                let target = head[0].split(' ').nth(1).unwrap();
                let options = url::form_urlencoded::parse(
                    target.split_once('?').unwrap_or_default().1.as_bytes(),
                );
                let headers = head.iter().filter_map(|line| line.split_once(": "));
                let request: ReceivedRequest = options
                    .into_owned()
                    .chain(headers.map(|(name, value)| (name.to_lowercase(), value.into())))
                    .chain([("path".into(), target.split('?').next().unwrap().into())])
                    .collect();
                let response = if target.contains("$metadata") {
                    reply("200 OK", METADATA)
                } else {
                    let mut requests = requests.lock().unwrap();
                    requests.push((Instant::now(), request.clone()));
                    answer(requests.len() - 1, &request)
                };
                write!(&stream, "HTTP/1.1 {response}").unwrap();
            }
        });
        service
    }

    /// Gives these answers in turn.
    fn scripted<const N: usize>(answers: [String; N]) -> Self {
        Self::start(move |number, _| answers[number].clone())
    }

    fn line(&self, options: &str) -> String {
        format!("pull {} --lake lake --table parts {options}", self.url)
    }

    /// What each request had for this option or header.
    fn asked(&self, name: &str) -> Vec<String> {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .map(|(_, request)| request.get(name).cloned().unwrap_or_default())
            .collect()
    }
}

fn reply(status: &str, body: &str) -> String {
    format!(
        "{status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn page(ids: impl IntoIterator<Item = i64>, mut control: Value) -> String {
    control["value"] = ids.into_iter().map(|id| json!({ "Id": id })).collect();
    reply("200 OK", &control.to_string())
}

fn landed(scratch: &Scratch) -> Vec<i64> {
    let mut ids = numbers(&scratch.rows("lake/parts"), "Id");
    ids.sort_unstable();
    ids
}

#[test]
fn it_waits_as_told_and_fetches_a_broken_page_again() {
    let whole = page([1, 2], json!({}));
    let service = ScriptedService::scripted([
        reply("429 Busy\r\nRetry-After: 1", ""),
        whole[..whole.len() - 5].into(),
        whole,
    ]);
    let scratch = Scratch::new();
    scratch.run(&service.line(""), 0);
    assert_eq!(landed(&scratch), [1, 2]);
    let requests = service.requests.lock().unwrap();
    assert!(requests[1].0 - requests[0].0 >= Duration::from_secs(1));
}

#[test]
fn an_interrupted_pull_resumes_and_then_follows_its_delta_link() {
    let service = ScriptedService::scripted([
        page([1], json!({ "@odata.nextLink": "Parts?token=second" })),
        reply("503 Away\r\nRetry-After: 3600", ""),
        reply("200 OK", "<html>Please log in</html>"),
        page([2], json!({ "@odata.deltaLink": "Parts?token=changes" })),
        page([3], json!({ "@odata.deltaLink": "Parts?token=more" })),
    ]);
    let scratch = Scratch::new();
    let line = service.line("--set roll.age=1ns");
    scratch.run(&line, 69).says("a pause of 3600 s");
    scratch.run(&line, 1).says("page 2 is not an OData page");
    scratch.run(&line, 0).says("resuming after 1 row");
    scratch.run(&line, 0);
    assert_eq!(
        service.asked("token"),
        ["", "second", "second", "second", "changes"]
    );
    assert_eq!(
        service.asked("prefer")[0],
        "odata.track-changes, odata.maxpagesize=5000"
    );
    assert_eq!(landed(&scratch), [1, 2, 3]);
    assert!(scratch.files("lake/dead_letters").is_empty());
}

#[test]
fn an_expired_delta_link_leads_to_a_complete_reload() {
    let service = ScriptedService::scripted([
        page([1, 2], json!({ "@odata.deltaLink": "Parts?token=old" })),
        reply("410 Gone", ""),
        page([2], json!({})),
    ]);
    let scratch = Scratch::new();
    scratch.run(&service.line("--complete"), 0);
    scratch.run(&service.line("--complete"), 0).says("expired");
    scratch
        .write("now.json", r#"{"Id":2}"#)
        .run("compare lake/parts now.json --key Id --ignore Day", 0);
}

#[test]
fn credentials_stay_with_the_origin_and_out_of_logs() {
    let other = ScriptedService::scripted([
        page([2], json!({ "@odata.nextLink": "Parts?token=x" })),
        reply("401 No", ""),
        page([3], json!({})),
    ]);
    let redirect = reply(&format!("302 Found\r\nLocation: {}", other.url), "");
    let service =
        ScriptedService::scripted([page([1], json!({ "@odata.nextLink": other.url })), redirect]);
    let scratch = Scratch::new();
    let first = scratch
        .command(&service.line("").replace("//", "//ann:secret@"))
        .output()
        .unwrap();
    assert!(
        !FinishedRun::of(first, 78)
            .says("gets no credentials")
            .stderr
            .contains("secret")
    );
    FinishedRun::of(
        scratch
            .command(&service.line(""))
            .env("LAKEFEED_TOKEN", "secret")
            .output()
            .unwrap(),
        0,
    );
    assert_eq!(
        service.asked("authorization"),
        ["Basic YW5uOnNlY3JldA==", "Bearer secret"]
    );
    assert_eq!(other.asked("authorization"), ["", "", ""]);
}

#[test]
fn client_paging_gets_past_a_cap_that_a_plain_pull_reports() {
    let service = ScriptedService::start(|_, request| {
        let skip = request.get("$skip").map_or(0, |skip| skip.parse().unwrap());
        page((skip..7).take(3), json!({ "@odata.count": 7 }))
    });
    let scratch = Scratch::new();
    scratch
        .run(&service.line(""), 1)
        .says("counted 7 entities and sent 3")
        .says("--page-size 3");
    scratch.run(&service.line("--page-size 5 --select Day"), 0);
    assert_eq!(landed(&scratch), Vec::from_iter(0..7));
    // This service ignores the filter on the key, and its answer to that is left out.
    assert_eq!(service.asked("$filter")[1..], ["", "Id gt 2", "", "", ""]);
    assert_eq!(service.asked("$skip")[1..], ["", "", "3", "6", "7"]);
    assert_eq!(
        (
            &*service.asked("$orderby")[1],
            &*service.asked("$select")[1]
        ),
        ("Id", "Day,Id")
    );
}

#[test]
fn a_service_that_cannot_count_is_read_and_one_that_cannot_skip_is_stopped() {
    let service = ScriptedService::start(|_, request| match request.get("$count") {
        Some(_) => reply("501 No", ""),
        None => page([1], json!({})),
    });
    let scratch = Scratch::new();
    scratch
        .run(&service.line("--page-size 1"), 1)
        .says("the same page again");
    scratch.run(&service.line(""), 0);
    assert_eq!(landed(&scratch), [1]);
}

#[test]
fn a_row_that_comes_late_with_the_highest_value_lands_once() {
    let days = |rows: &[(i64, u8)]| {
        let rows: Value = rows
            .iter()
            .map(|(id, day)| json!({ "Id": id, "Day": format!("2024-03-0{day}") }))
            .collect();
        reply("200 OK", &json!({ "value": rows }).to_string())
    };
    let service = ScriptedService::scripted([
        days(&[(1, 1), (3, 2)]),
        days(&[(2, 2), (3, 2)]),
        days(&[(2, 2), (3, 2), (4, 3)]),
    ]);
    let scratch = Scratch::new();
    for rows in ["2 rows", "1 row", "1 row"] {
        scratch.run(&service.line("--since day"), 0).says(rows);
    }
    assert_eq!(
        service.asked("$filter"),
        ["", "Day ge 2024-03-02", "Day ge 2024-03-02"]
    );
    assert_eq!(landed(&scratch), [1, 2, 3, 4]);
    scratch
        .run(&service.line("--since Colour"), 2)
        .says("no property Colour");
}

#[test]
fn a_bad_entity_becomes_a_dead_letter_and_a_refusal_is_quoted() {
    let service = ScriptedService::scripted([
        reply(
            "200 OK",
            r#"{"value":[{"Id":1},{"Id":"bad"}],"@odata.nextLink":"Parts?token=x"}"#,
        ),
        page([3], json!({})),
        reply(
            "403 No",
            r#"{"error":{"code":"x","message":"Not your parts"}}"#,
        ),
    ]);
    let scratch = Scratch::new();
    scratch
        .run(&service.line(""), 65)
        .says("Parts page 1:1:20: rejected: column Id");
    assert_eq!(
        (landed(&scratch), scratch.rows("lake/dead_letters").len()),
        (vec![1, 3], 1)
    );
    scratch
        .run(&service.line(""), 78)
        .says("403 Forbidden: Not your parts");
}

#[test]
fn an_answer_that_is_no_collection_changes_nothing() {
    let others = [
        "{}",
        r#"{"status":"maintenance"}"#,
        "[]",
        r#"{"value":[{"Id":2}],"error":{"message":"x"}}"#,
    ];
    let service = ScriptedService::start(move |number, _| match number {
        0 => page(
            [1],
            json!({ "@odata.context": "$metadata#Parts", "SAP__Messages": [] }),
        ),
        _ => reply("200 OK", others[number - 1]),
    });
    let scratch = Scratch::new();
    scratch.run(&service.line("--complete"), 0);
    for _ in others {
        scratch
            .run(&service.line("--complete"), 1)
            .says("not an OData page");
    }
    assert_eq!(
        scratch.rows("lake/parts").len(),
        2,
        "the row and its truncate"
    );
    assert!(
        !std::fs::read_to_string(scratch.path("lake/parts.avsc"))
            .unwrap()
            .contains("status")
    );
}

#[test]
fn an_entity_that_gives_no_row_still_counts() {
    let service = ScriptedService::start(|_, request| {
        let all = [
            json!({ "Id": 1, "RECORDMODE": "X" }),
            json!({ "Id": 1 }),
            json!({ "Id": 2 }),
        ];
        let skip: usize = request.get("$skip").map_or(0, |skip| skip.parse().unwrap());
        reply(
            "200 OK",
            &json!({ "@odata.count": 3, "value": all[skip..(skip + 2).min(3)] }).to_string(),
        )
    });
    let scratch = Scratch::new();
    assert!(
        !scratch
            .run(&service.line("--page-size 2"), 0)
            .stderr
            .contains("counted")
    );
    assert_eq!(landed(&scratch), [1, 2]);
}

#[test]
fn links_that_go_in_a_circle_stop_the_pull() {
    let service = ScriptedService::start(|number, _| {
        page(
            [number as i64 % 2],
            json!({ "@odata.nextLink": format!("Parts?x={}", number % 2) }),
        )
    });
    Scratch::new().run(&service.line(""), 1).says("circle");
}

#[test]
fn a_key_in_the_url_is_sent_but_not_stored() {
    let service = ScriptedService::start(|_, _| {
        page(
            [],
            json!({ "@odata.deltaLink": "Parts?token=1&apikey=se%63ret" }),
        )
    });
    let scratch = Scratch::new();
    let line = service.line("").replace("Parts", "Parts?apikey=secret");
    for _ in 0..2 {
        scratch.run(&line, 0);
    }
    assert_eq!(
        [service.asked("token"), service.asked("apikey")],
        [["", "1"], ["secret", "secret"]]
    );
    let state: String = scratch
        .files("lake/_state")
        .iter()
        .map(|file| std::fs::read_to_string(file).unwrap())
        .collect();
    assert!(
        state.contains("token=1&apikey=<given>") && !state.contains("ret"),
        "{state}"
    );
}

#[test]
fn since_follows_a_renamed_column_and_refuses_a_dropped_one() {
    let service = ScriptedService::start(|_, _| {
        reply("200 OK", r#"{"value":[{"Id":1,"Day":"2024-03-01"}]}"#)
    });
    let scratch = Scratch::new();
    for _ in 0..2 {
        scratch.run(
            &service.line("--since Day --set columns.day.name=changed"),
            0,
        );
    }
    assert_eq!(
        (&*service.asked("$filter")[1], landed(&scratch)),
        ("Day ge 2024-03-01", vec![1])
    );
    scratch
        .run(&service.line("--since Day --set columns.Day.drop=true"), 2)
        .says("drops");
}

/// Has the parts 1 to 6. After the first request, part 1 is deleted and part 7 is added.
fn changing_service(filters: bool) -> ScriptedService {
    ScriptedService::start(move |number, request| {
        let number_in = |name: &str, prefix: &str| {
            request
                .get(name)
                .map(|text| text[prefix.len()..].parse().unwrap())
        };
        let after: Option<usize> = number_in("$filter", "Id gt ");
        if after.is_some() && !filters {
            return reply("400 No", "");
        }
        let ids = if number == 0 { 1..=6 } else { 2..=7 }.filter(|&id| Some(id as usize) > after);
        let ids = ids
            .skip(number_in("$skip", "").unwrap_or(0))
            .take(number_in("$top", "").unwrap());
        page(ids, json!({ "@odata.count": 6 }))
    })
}

fn truncates(scratch: &Scratch) -> usize {
    scratch
        .rows("lake/parts")
        .iter()
        .filter(|row| row["meta_op"] == "truncate")
        .count()
}

#[test]
fn client_paging_goes_by_key_and_passes_over_no_row_when_another_is_deleted() {
    let service = changing_service(true);
    let scratch = Scratch::new();
    scratch.run(&service.line("--page-size 3 --complete"), 0);
    assert_eq!(
        (landed(&scratch), truncates(&scratch)),
        (Vec::from_iter(1..=7), 1)
    );
    assert_eq!(
        service.asked("$filter"),
        ["", "Id gt 3", "Id gt 6", "Id gt 7"]
    );
    assert_eq!(service.asked("prefer")[0], "odata.maxpagesize=3");
}

#[test]
fn a_pass_that_had_to_skip_retires_no_row() {
    let service = changing_service(false);
    let scratch = Scratch::new();
    scratch
        .run(&service.line("--page-size 3 --complete"), 0)
        .says("not marked complete");
    assert_eq!(
        (landed(&scratch), truncates(&scratch)),
        (vec![1, 2, 3, 5, 6, 7], 0)
    );
}

#[test]
fn a_key_of_several_properties_is_gone_on_from_as_a_whole() {
    let bins = json!({ "value": [{ "Site": "A", "Id": 9 }, { "Site": "O'Hare", "Id": 2 }] });
    let service =
        ScriptedService::scripted([reply("200 OK", &bins.to_string()), page([], json!({}))]);
    Scratch::new().run(&service.line("--page-size 2").replace("/Parts", "/Bins"), 0);
    assert_eq!(
        service.asked("$filter")[1],
        "Site gt 'O''Hare' or (Site eq 'O''Hare' and (Id gt 2))"
    );
}

#[test]
fn a_service_that_does_not_sort_is_not_paged_by_key() {
    let service = ScriptedService::scripted([
        page([5, 3], json!({})),
        page([1], json!({})),
        page([], json!({})),
    ]);
    Scratch::new().run(&service.line("--page-size 2"), 0);
    assert_eq!(
        [service.asked("$filter"), service.asked("$skip")],
        [["", "", ""], ["", "2", "3"]]
    );
}

#[test]
fn a_service_that_refuses_to_track_a_query_is_asked_again_without() {
    let service = ScriptedService::start(|_, request| match request.get("token") {
        _ if request["prefer"].contains("track-changes") => reply("400 No", ""),
        None => page(
            [1],
            json!({ "@odata.count": 2, "@odata.nextLink": "Parts?token=x" }),
        ),
        Some(_) => page([2], json!({})),
    });
    let scratch = Scratch::new();
    scratch.run(&service.line("--filter Active"), 0);
    assert_eq!(landed(&scratch), [1, 2]);
    assert_eq!(service.asked("$count"), ["true", "", "true", ""]);
}

#[test]
fn a_link_is_relative_to_a_relative_context() {
    let first = json!({ "@odata.context": "../../$metadata#Parts", "@odata.nextLink": "Bins(1)/all/Parts?token=x" });
    let second =
        json!({ "@odata.context": "../../$metadata#Parts", "@odata.nextLink": "?token=y" });
    let service =
        ScriptedService::scripted([page([1], first), page([2], second), page([3], json!({}))]);
    Scratch::new().run(&service.line("").replace("/Parts", "/Bins(1)/all/Parts"), 0);
    assert_eq!(service.asked("path"), ["/svc/Bins(1)/all/Parts"; 3]);
}

#[test]
fn the_rest_of_an_expanded_collection_is_fetched() {
    let atom = |entries: &str, next: &str| {
        let link = if next.is_empty() {
            "".into()
        } else {
            format!("<link rel='next' href='Lines?part={next}'/>")
        };
        format!(
            "<feed xmlns='http://www.w3.org/2005/Atom' xmlns:m='http://docs.oasis-open.org/odata/ns/metadata' \
             xmlns:d='http://docs.oasis-open.org/odata/ns/data'>{link}{entries}</feed>"
        )
    };
    let entry = |link: &str, property: &str, value: u8| {
        format!(
            "<entry>{link}<content><m:properties><d:{property} m:type='Int32'>{value}</d:{property}></m:properties></content></entry>"
        )
    };
    let inline = format!(
        "<link rel='related/Lines'><m:inline>{}</m:inline></link>",
        atom(&entry("", "No", 1), "2")
    );
    let versions = [
        [
            r#"{"value":[{"Id":1,"Lines@odata.nextLink":"Lines?part=2","Lines":[{"No":1}]}]}"#
                .to_owned(),
            r#"{"value":[ {"No":2} ],"@odata.nextLink":"Lines?part=3"}"#.to_owned(),
            r#"{"value":[{"No":3}]}"#.to_owned(),
        ],
        [
            r#"{"d":{"results":[{"Id":1,"Lines":{"results":[],"__next":"Lines?part=2"}}]}}"#
                .to_owned(),
            r#"{"d":{"results":[{"No":1},{"No":2}],"__next":"Lines?part=3"}}"#.to_owned(),
            r#"{"d":{"results":[{"No":3}]}}"#.to_owned(),
        ],
        [
            atom(&entry(&inline, "Id", 1), ""),
            atom(&entry("", "No", 2), "3")
                .replace("d:", "other:")
                .replace(":d=", ":other="),
            atom(&entry("", "No", 3), ""),
        ],
    ];
    for parts in versions {
        let scratch = Scratch::new();
        scratch
            .write("page", &parts[0])
            .run("convert --input odata page", 65)
            .says("is not whole");
        let service = ScriptedService::start(move |_, request| {
            reply(
                "200 OK",
                &parts[request
                    .get("part")
                    .map_or(0, |part| part.parse::<usize>().unwrap() - 1)],
            )
        });
        scratch.run(&service.line(""), 0);
        let [row] = &scratch.rows("lake/parts")[..] else {
            panic!("not one row")
        };
        assert_eq!(row["Lines"], r#"[{"No":1},{"No":2},{"No":3}]"#);
    }
}

#[test]
fn of_two_overlapping_pulls_the_one_that_commits_later_stops() {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    // The second page is on a service of its own, which holds its answer back.
    let slow = ScriptedService::start(move |_, _| {
        arrive.send(()).unwrap();
        released.recv().unwrap();
        page([2], json!({}))
    });
    let service = ScriptedService::scripted([
        page([1], json!({ "@odata.nextLink": slow.url })),
        page([1, 2], json!({})),
    ]);
    let scratch = Scratch::new();
    let first = scratch
        .command(&service.line(""))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    arrived.recv().unwrap();
    scratch.run(&service.line(""), 0);
    release.send(()).unwrap();
    FinishedRun::of(first.wait_with_output().unwrap(), 1).says("another run");
    assert_eq!(landed(&scratch), [1, 2]);
}
