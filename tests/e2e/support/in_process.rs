//! The real host in this process, on a network that exists only in memory.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use verbatim_egress::net::{Client, Network, Stream};
use verbatim_format::{EndReason, Home};
use verbatim_providers::ToolCall;
use verbatim_recorder::component::confined_opening;
use verbatim_recorder::{Engine, Services, Session, Spec, Workload};

use super::World;

type Pending<'a, T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send + 'a>>;
type Resolver = Box<dyn Fn(&str) -> Vec<IpAddr> + Send + Sync>;

/// One for all tests, so that each component is compiled once.
static ENGINE: LazyLock<Engine> =
    LazyLock::new(|| Engine::new(&Home::at(Path::new(env!("CARGO_TARGET_TMPDIR")))).unwrap());

/// Every server answers with a hundred bytes.
pub struct Imaginary {
    resolver: Resolver,
    /// Each name that was looked up and each address that was dialled.
    pub seen: Mutex<Vec<String>>,
}

impl Imaginary {
    pub fn new(resolver: impl Fn(&str) -> Vec<IpAddr> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { resolver: Box::new(resolver), seen: Mutex::default() })
    }
}

impl Network for Imaginary {
    fn resolve<'a>(&'a self, name: &'a str, port: u16) -> Pending<'a, Vec<SocketAddr>> {
        self.seen.lock().unwrap().push(name.into());
        Box::pin(async move { Ok((self.resolver)(name).into_iter().map(|address| (address, port).into()).collect()) })
    }

    fn connect(&self, address: SocketAddr) -> Pending<'_, Box<dyn Stream>> {
        self.seen.lock().unwrap().push(address.to_string());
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

pub fn load(world: &World, spec: &str) -> Workload {
    Workload::load(Spec::load(&world.path(spec)).unwrap(), &ENGINE).unwrap()
}

pub fn record<T>(
    world: &World,
    journal: &str,
    workload: Workload,
    network: Arc<Imaginary>,
    adjust: impl FnOnce(Services) -> Services,
    act: impl FnOnce(&Session) -> T,
) -> T {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let opening = confined_opening("in process");
    let recording = world.home().record(Some(&world.path(journal)), opening).unwrap();
    let services = Services { client: Client::new(network).into(), ..Services::new(runtime.handle().clone()) };
    let result = act(&Session::open(workload.into(), recording.writer.clone(), adjust(services)).unwrap());
    recording.seal(EndReason::Completed).unwrap();
    result
}

/// Calls a tool that is a probe, and gives its answer.
pub fn probe(session: &Session, tool: &str, script: &Value) -> String {
    let arguments = json!({"script": script.to_string()}).to_string();
    session.call_tool(None, ToolCall { id: "1".into(), name: format!("{tool}__run"), arguments }).unwrap().text().into()
}
