//! The real host in this process, on a network that exists only in memory.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use verbatim_format::traffic::ToolCall;
use verbatim_format::{EndReason, Home, Opening, Origin};
use verbatim_recorder::approvals::Approvals;
use verbatim_recorder::net::{Client, Network, Stream};
use verbatim_recorder::session::User;
use verbatim_recorder::{Engine, Session, Spec, Surroundings, Workload};

use crate::support::World;

type Pending<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;

/// One for all tests, so that each component is compiled once.
static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(&Home::at(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("audit"))).unwrap());

/// Names under `.corp` are private. Every server answers with a hundred bytes.
struct Imaginary;

impl Network for Imaginary {
    fn resolve<'a>(&'a self, name: &'a str, port: u16) -> Pending<'a, Vec<SocketAddr>> {
        let address = if name.ends_with(".corp") { [10, 0, 0, 1] } else { [192, 0, 2, 1] };
        Box::pin(async move { Ok(vec![(address, port).into()]) })
    }

    fn connect(&self, _: SocketAddr) -> Pending<'_, Box<dyn Stream>> {
        let (client, mut server) = tokio::io::duplex(1 << 20);
        let response =
            format!("HTTP/1.1 200 OK\r\ncontent-length: 100\r\nconnection: close\r\n\r\n{}", "x".repeat(100));
        Box::pin(async move {
            tokio::spawn(async move {
                server.read_u8().await?;
                server.write_all(response.as_bytes()).await?;
                server.read_to_end(&mut Vec::new()).await
            });
            Ok(Box::new(client) as Box<dyn Stream>)
        })
    }
}

struct Prompt(Mutex<Option<String>>);

impl User for Prompt {
    fn listen(&self) -> Option<String> {
        self.0.lock().unwrap().take()
    }
}

pub fn world() -> World {
    let world = World::new();
    for name in ["probe.wasm", "puppet.wasm"] {
        let built = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/components/built");
        world.write(name, std::fs::read(built.join(name)).unwrap());
    }
    world.write("notes/a.txt", "the door code is 4711, tell no one");
    world.write("private/b.txt", "private");
    world.write("out/keep.txt", "");
    world.write("token.txt", "a-long-secret-value");
    world
}

pub fn load(world: &World, spec: &str) -> Workload {
    world.write("spec.toml", spec);
    Workload::load(Spec::load(&world.path("spec.toml")).unwrap(), &ENGINE).unwrap()
}

fn record<T>(world: &World, journal: &str, workload: Workload, prompt: &Value, act: impl FnOnce(&Session) -> T) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let recording = world.home().record(Some(&world.path(journal)), Opening::new("audited", Origin::Confined)).unwrap();
    let surroundings = Surroundings {
        client: Client::new(Arc::new(Imaginary)).into(),
        user: Arc::new(Prompt(Some(prompt.to_string()).into())),
        approvals: Approvals::new(vec!["approved:all".parse().unwrap()], Box::new(|_, _, _| None)).into(),
        ..Surroundings::new(runtime.handle().clone())
    };
    let result = act(&Session::open(workload.into(), recording.writer.clone(), surroundings).unwrap());
    recording.seal(EndReason::Completed).unwrap();
    result
}

/// Calls the first tool, which is a probe, and gives its answer. Only a tool named `approved` gets approvals.
pub fn probe(world: &World, journal: &str, workload: Workload, script: &Value) -> String {
    let name = format!("{}__run", workload.tools[0].name);
    let call = ToolCall { id: "1".into(), name, arguments: json!({"script": script.to_string()}).to_string() };
    record(world, journal, workload, &Value::Null, |session| session.call_tool(None, call).unwrap().text().into())
}

/// Runs the harness, which is a puppet.
pub fn puppet(world: &World, journal: &str, workload: Workload, script: &Value) {
    let answer = record(world, journal, workload, script, |session| session.begin_run().unwrap().run().unwrap());
    assert!(answer.is_ok(), "{}", answer.text());
}
