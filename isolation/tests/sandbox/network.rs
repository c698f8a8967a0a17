//! The sandbox's network, and the sockets that the host serves in it.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use verbatim_isolation::{Listener, Plan};

use crate::support::*;

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

/// Prepares a sandbox, and checks that it has a network of its own before anything in it can dial.
fn prepared_apart(listeners: Vec<Listener>, script: &str) -> (verbatim_isolation::Prepared, Pipes) {
    let (prepared, pipes) = prepared(&Plan { listeners, ..plan(script) }).unwrap();
    let net = prepared.kernel["namespaces"].lines().find(|line| line.starts_with("net ")).unwrap();
    assert_ne!(net.split(' ').nth(1), net.split(' ').nth(2));
    (prepared, pipes)
}

#[test]
fn the_hosts_loopback_is_out_of_reach() {
    needs_sandbox!();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!("exec 3<>/dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
    assert_all_fail([], &[&script]);
    let mut shared = plan(&script);
    shared.weakened.network = true;
    output(&shared);
}

#[test]
fn every_address_is_local() {
    needs_sandbox!();
    let mut cases =
        vec![("0.0.0.0:80", "192.0.2.1:80"), ("[::]:443", "192.0.2.1:443"), ("192.0.2.5:9000", "192.0.2.5:9000")];
    if TcpListener::bind("[::1]:0").is_ok() {
        cases.extend([("[::]:80", "[2001:db8::1]:80"), ("[2001:db8::5]:9000", "[2001:db8::5]:9000")]);
    }
    for (bound, dialled) in cases.into_iter().map(|(bound, dialled)| (address(bound), address(dialled))) {
        let script = format!("cat </dev/tcp/{}/{}", dialled.ip(), dialled.port());
        let (mut prepared, pipes) = prepared_apart(vec![Listener::Tcp(bound)], &script);
        let listener = TcpListener::from(prepared.sockets.remove(0));
        let _running = prepared.start(drop).unwrap();
        let (mut stream, _) = listener.accept().unwrap();
        write!(stream, "{}", stream.local_addr().unwrap().ip().to_canonical()).unwrap();
        drop(stream);
        assert_eq!(pipes.rest(), dialled.ip().to_string());
    }
}

#[test]
fn many_listeners_come_in_their_order() {
    needs_sandbox!();
    let ports = 1..300;
    let listeners = ports.clone().map(|port| Listener::Udp(SocketAddr::from(([127, 0, 0, 1], port)))).collect();
    let (mut prepared, _pipes) = prepared_apart(listeners, "printf query >/dev/udp/127.0.0.1/53");
    let sockets: Vec<_> = prepared.sockets.drain(..).map(UdpSocket::from).collect();
    assert!(sockets.iter().map(|socket| socket.local_addr().unwrap().port()).eq(ports));
    let _running = prepared.start(drop).unwrap();
    assert_eq!(sockets[52].recv(&mut [0; 9]).unwrap(), "query".len());
}

#[test]
fn a_unix_listener_is_a_socket_in_the_sandboxs_memory() {
    needs_sandbox!();
    let script = r#"perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new("/run/deep/tools")->print("hello")'"#;
    let (mut prepared, _pipes) = prepared_apart(vec![Listener::Unix("/run/deep/tools".into())], script);
    let listener = UnixListener::from(prepared.sockets.remove(0));
    assert_eq!(prepared.start(drop).unwrap().wait().unwrap(), verbatim_isolation::Change::Exited(0));
    assert_eq!(io::read_to_string(listener.accept().unwrap().0).unwrap(), "hello");

    let (_folder, path) = folder(&[]);
    let on_host =
        Plan { listeners: vec![Listener::Unix("/work/tools".into())], ..plan_with([bind(path, "/work", true)], "") };
    assert!(setup_error(&on_host).ends_with("a folder of the host"));
}
