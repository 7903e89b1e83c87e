//! A schema registry that can fail.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

/// A way in which the registry fails every request.
#[derive(Clone, Copy, Debug)]
pub enum RegistryFault {
    Status(u16),
    /// A 404 that is not the registry's, as a proxy would give.
    WrongPath,
    CutOff,
    HangUp,
}

/// What the registry holds and how it behaves. A test may change it at any time.
#[derive(Default)]
pub struct RegistryState {
    /// The answers, by their paths. A path with a query matches only requests with exactly that query.
    pub documents: HashMap<String, Value>,
    pub fault: Option<RegistryFault>,
    pub authorization: Option<String>,
    /// It has no route for GUIDs, or for an id that is not a Java `int`.
    pub is_old: bool,
    /// It has only Apicurio's own API.
    pub is_apicurio: bool,
    /// It has no schema at all for this many requests.
    pub lags_for: usize,
    pub requests: usize,
}

/// A schema registry on the loopback interface.
pub struct MockRegistry {
    pub url: String,
    pub state: Arc<Mutex<RegistryState>>,
}

impl MockRegistry {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<RegistryState>>::default();
        let served = state.clone();
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|stream| answer(stream, &served))
        });
        let registry = Self { url, state };
        registry.put("/subjects", json!([]));
        registry
    }

    pub fn put(&self, path: &str, document: Value) {
        self.state
            .lock()
            .unwrap()
            .documents
            .insert(path.to_owned(), document);
    }

    pub fn register(&self, id: u32, schema: &Value) {
        self.put(
            &format!("/schemas/ids/{id}"),
            json!({"schema": schema.to_string()}),
        );
    }

    /// Returns when a request has met the fault.
    pub fn fail_once_asked(&self, fault: RegistryFault) {
        let before = {
            let mut state = self.state.lock().unwrap();
            state.fault = Some(fault);
            state.requests
        };
        super::wait_until(&format!("a request meets {fault:?}"), || {
            self.state.lock().unwrap().requests > before
        });
    }
}

fn answer(mut stream: TcpStream, state: &Mutex<RegistryState>) {
    let head: Vec<String> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let target = head
        .first()
        .and_then(|line| line.split(' ').nth(1))
        .unwrap_or_default();
    let path = target.split_once('?').map_or(target, |(path, _)| path);
    let authorization = head
        .iter()
        .find_map(|line| line.strip_prefix("authorization: "));
    let mut state = state.lock().unwrap();
    state.requests += 1;
    let (status, body) = match (
        state.fault,
        state.documents.get(target).or(state.documents.get(path)),
    ) {
        (Some(RegistryFault::HangUp), _) => return,
        (Some(RegistryFault::Status(status)), _) => (
            status,
            json!({"error_code": status * 10 + 1, "message": "no"}).to_string(),
        ),
        (Some(RegistryFault::WrongPath), _) => (404, "<h1>Not Found</h1>".into()),
        (Some(RegistryFault::CutOff), _) => (200, r#"{"schema":"{\"ty"#.into()),
        _ if state.authorization.as_deref() != authorization => {
            (401, format!("not {authorization:?}"))
        }
        _ if state.requests <= state.lags_for => (
            404,
            json!({"error_code": 40403, "message": "no"}).to_string(),
        ),
        (None, Some(document)) => (200, document.to_string()),
        (None, None) if state.is_apicurio => {
            let is_routed = ["/ids/globalIds/", "/ids/contentIds/", "/groups/"]
                .iter()
                .any(|part| path.contains(part));
            let name = if is_routed {
                "ArtifactNotFoundException"
            } else {
                "NotFoundException"
            };
            (404, json!({"error_code": 404, "name": name}).to_string())
        }
        (None, None) if state.is_old => (
            404,
            json!({"error_code": 404, "message": "Not Found"}).to_string(),
        ),
        (None, None) if path.starts_with("/subjects") => (
            404,
            json!({"error_code": 40401, "message": "no"}).to_string(),
        ),
        (None, None) => (
            404,
            json!({"error_code": 40403, "message": "Schema not found"}).to_string(),
        ),
    };
    let _ = write!(
        stream,
        "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
}

/// A record in Avro's binary encoding, written by apache-avro.
pub fn encode(schema: &apache_avro::Schema, row: Value) -> Vec<u8> {
    let value = apache_avro::types::Value::try_from(row)
        .unwrap()
        .resolve(schema)
        .unwrap();
    apache_avro::writer::datum::GenericDatumWriter::builder(schema)
        .build()
        .unwrap()
        .write_value_to_vec(value)
        .unwrap()
}

pub fn framed(id: u32, body: &[u8]) -> Vec<u8> {
    [&[0], &id.to_be_bytes()[..], body].concat()
}

pub fn record(fields: &[(&str, &str)]) -> Value {
    let fields: Vec<Value> = fields
        .iter()
        .map(|(name, ty)| json!({"name": name, "type": ty}))
        .collect();
    json!({"type": "record", "name": "Order", "fields": fields})
}
