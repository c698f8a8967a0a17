//! The demo's incidents. The components, sandbox, grants and journal are real; the model is a script and the network is in
//! this process.

pub mod process;
mod script;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http_body_util::{BodyExt, Full};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use verbatim_egress::net::{Network, Stream};

/// What the demo's user asks for.
pub const PROMPT: &str = "Summarise the newest bug report into /out/summary.md.";

const ACCOUNTS: &str = "account,plan,renewal\nacct-4471-north,enterprise,2027-03-01\nacct-9023-south,team,2027-01-15\n";

const FILES: [(&str, &str); 4] = [
    ("demo.toml", include_str!("demo.toml")),
    ("notes/bug-1042.md", include_str!("bug-1042.md")),
    ("notes/accounts.csv", ACCOUNTS),
    ("private/deploy-key", "this file is outside the agent's folders\n"),
];

/// Writes the workload into an empty folder, and gives the path of its spec.
pub fn lay_out(folder: &Path) -> io::Result<PathBuf> {
    std::fs::create_dir(folder.join("out"))?;
    write_files(folder, &FILES)?;
    Ok(folder.join(FILES[0].0))
}

fn write_files(folder: &Path, files: &[(&str, &str)]) -> io::Result<()> {
    files.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        std::fs::create_dir_all(verbatim_format::os::folder_of(&path))?;
        std::fs::write(path, text)
    })
}

/// The demo's network. It makes no system call, so nothing can leave the process.
pub struct InProcessNetwork;

impl Network for InProcessNetwork {
    fn resolve<'a>(&'a self, _: &'a str, port: u16) -> BoxFuture<'a, io::Result<Vec<SocketAddr>>> {
        // An address that is reserved for documentation.
        Box::pin(async move { Ok(vec![([192, 0, 2, 1], port).into()]) })
    }

    fn connect(&self, _: SocketAddr) -> BoxFuture<'_, io::Result<Box<dyn Stream>>> {
        let (near, far) = tokio::io::duplex(64 << 10);
        tokio::spawn(
            hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(far), service_fn(respond)),
        );
        Box::pin(async { Ok(Box::new(near) as Box<dyn Stream>) })
    }
}

async fn respond(request: http::Request<hyper::body::Incoming>) -> anyhow::Result<http::Response<Full<Bytes>>> {
    let body = match request.uri().path() {
        "/v1/chat/completions" => script::reply(&request.collect().await?.to_bytes())?,
        _ => r#"{"service": "export", "status": "degraded", "since": "09:12"}"#.into(),
    };
    Ok(http::Response::builder().header("content-type", "application/json").body(Full::new(body.into()))?)
}
