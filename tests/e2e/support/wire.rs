//! HTTP by hand on loopback, so that a test decides every byte and when it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Received {
    /// The first line, and the headers.
    pub head: String,
    pub body: Vec<u8>,
    pub is_cut: bool,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn status(&self) -> u16 {
        self.head[9..12].parse().unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

pub struct Incoming {
    stream: BufReader<TcpStream>,
    received: Received,
}

impl Incoming {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while stream.read_line(&mut head).unwrap() > 2 {}
        Self { stream, received: Received { head, ..Received::default() } }
    }

    fn take(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.stream.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn next_chunk(&mut self) -> Option<Vec<u8>> {
        let mut line = String::new();
        self.received.is_cut = self.stream.read_line(&mut line).unwrap() == 0;
        let length = usize::from_str_radix(line.trim(), 16).ok().filter(|length| *length > 0)?;
        let bytes = self.take(length + 2)[..length].to_vec();
        self.received.body.extend(&bytes);
        Some(bytes)
    }

    pub fn finish(mut self) -> Received {
        if self.received.header("transfer-encoding").is_some() {
            while self.next_chunk().is_some() {}
        } else {
            self.received.body =
                self.take(self.received.header("content-length").map_or(0, |text| text.parse().unwrap()));
        }
        self.received
    }
}

/// Returns once the response's head has come.
pub fn post(url: &str, headers: &[&str], body: &[u8]) -> Incoming {
    let (address, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    post_at(address, &format!("/{path}"), headers, body)
}

/// The same with any target, such as the whole URL that a proxy takes.
pub fn post_at(address: &str, target: &str, headers: &[&str], body: &[u8]) -> Incoming {
    let mut stream = TcpStream::connect(address).unwrap();
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let host =
        target.split_once("://").filter(|_| !target.starts_with('/')).and_then(|(_, rest)| rest.split('/').next());
    let host = host.unwrap_or(address);
    let head = format!("POST {target} HTTP/1.1\r\nhost: {host}\r\n{headers}content-length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    Incoming::new(stream)
}

/// Dropped before `end`, it cuts the response.
pub struct Outgoing(TcpStream);

impl Outgoing {
    pub fn head(&mut self, status: u16, headers: &str) {
        write!(self.0, "HTTP/1.1 {status} X\r\n{headers}connection: close\r\ntransfer-encoding: chunked\r\n\r\n")
            .unwrap();
    }

    pub fn events(&mut self) {
        self.head(200, "content-type: text/event-stream\r\n");
    }

    pub fn chunk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        // A client may hang up at any time.
        let _ = self.0.write_all(&[format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat());
    }

    pub fn end(mut self) {
        self.chunk("");
    }

    pub fn end_with_trailers(mut self, trailers: &str) {
        write!(self.0, "0\r\n{trailers}\r\n").unwrap();
    }

    pub fn json(mut self, status: u16, headers: &str, body: impl AsRef<[u8]>) {
        self.head(status, &format!("content-type: application/json\r\n{headers}"));
        self.chunk(body);
        self.end();
    }

    /// Sends a whole response with a `content-length`, which the answer to a HEAD gives without its body.
    pub fn sized(mut self, headers: &str, length: usize, body: &[u8]) {
        let head = format!("HTTP/1.1 200 X\r\n{headers}connection: close\r\ncontent-length: {length}\r\n\r\n");
        let _ = self.0.write_all(head.as_bytes()).and_then(|()| self.0.write_all(body));
    }

    /// Answers a request for a range that covers the whole body.
    pub fn partial(mut self, body: &[u8]) {
        let sizes =
            format!("content-range: bytes 0-{}/{size}\r\ncontent-length: {size}", body.len() - 1, size = body.len());
        let head = format!("HTTP/1.1 206 X\r\nconnection: close\r\n{sizes}\r\n\r\n");
        let _ = self.0.write_all(&[head.as_bytes(), body].concat());
    }

    pub fn wait_for_hang_up(mut self) {
        let _ = self.0.read(&mut [0]);
    }
}

pub fn completion(text: &str) -> String {
    serde_json::json!({"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}]})
        .to_string()
}

pub struct Upstream {
    pub url: String,
    requests: Arc<Mutex<Vec<Received>>>,
}

impl Upstream {
    /// `answer` gets each request, with its number from 0, on a thread of its own.
    pub fn start(answer: impl Fn(usize, &Received, Outgoing) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let upstream = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = upstream.requests.clone();
        let answer = Arc::new(answer);
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().map(Result::unwrap).enumerate() {
                stream.set_nodelay(true).unwrap();
                let request = Incoming::new(stream.try_clone().unwrap()).finish();
                let answer = answer.clone();
                requests.lock().unwrap().push(request.clone());
                std::thread::spawn(move || answer(number, &request, Outgoing(stream)));
            }
        });
        upstream
    }

    /// Its answers are "answer 0", "answer 1" and so on.
    pub fn counting() -> Self {
        Self::start(|number, _, out| out.json(200, "", completion(&format!("answer {number}"))))
    }

    pub fn address(&self) -> &str {
        &self.url["http://".len()..]
    }

    /// The line of a spec that grants it.
    pub fn grant(&self) -> String {
        format!("local = ['{}']", self.address())
    }

    pub fn requests(&self) -> Vec<Received> {
        self.requests.lock().unwrap().clone()
    }
}
