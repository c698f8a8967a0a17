//! Adapts `wasi:sockets`. No socket is real: calls succeed until one names an address, and that call is refused and
//! recorded.

use std::net::SocketAddr;

use verbatim_format::{Call, Op};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::bindings::wasi::sockets::ip_name_lookup::{self, ResolveAddressStream};
use super::bindings::wasi::sockets::network::{self, ErrorCode, IpAddress, IpAddressFamily, IpSocketAddress};
use super::bindings::wasi::sockets::{instance_network, tcp, tcp_create_socket, udp, udp_create_socket};
use super::io::{Input, Output, Pollable, StreamFailure};
use super::{Guest, constant, unreachable_methods};

pub struct Network;

pub struct Socket {
    family: IpAddressFamily,
    bound: Option<IpSocketAddress>,
}

pub struct Datagrams;

type This = Resource<Socket>;
type SocketResult<T = ()> = Result<T, ErrorCode>;

const UNCONNECTED: ErrorCode = ErrorCode::InvalidState;
const UNSUPPORTED: ErrorCode = ErrorCode::NotSupported;

fn socket_address(address: IpSocketAddress) -> SocketAddr {
    match address {
        IpSocketAddress::Ipv4(address) => (<[u8; 4]>::from(address.address), address.port).into(),
        IpSocketAddress::Ipv6(address) => (<[u16; 8]>::from(address.address), address.port).into(),
    }
}

impl Guest {
    fn refuse<T>(&mut self, attempt: &str, address: Option<IpSocketAddress>) -> Result<SocketResult<T>> {
        let address = address.map(|address| format!(" {}", socket_address(address))).unwrap_or_default();
        self.effect(Call::new(Op::Socket).target(format!("{attempt}{address}")))?;
        Ok(Err(ErrorCode::AccessDenied))
    }

    /// Allows a bind to port 0, because clients do that before they name their destination.
    fn bind(&mut self, this: &This, attempt: &str, address: IpSocketAddress) -> Result<SocketResult> {
        if socket_address(address).port() != 0 {
            return self.refuse(attempt, Some(address));
        }
        self.table.get_mut(this)?.bound = Some(address);
        Ok(Ok(()))
    }
}

/// Defines the methods that TCP and UDP sockets share.
macro_rules! socket_methods {
    ($bind:literal) => {
        fn start_bind(&mut self, this: This, _: Resource<Network>, address: IpSocketAddress) -> Result<SocketResult> {
            self.bind(&this, $bind, address)
        }

        fn local_address(&mut self, this: This) -> Result<SocketResult<IpSocketAddress>> {
            Ok(self.table.get(&this)?.bound.ok_or(UNCONNECTED))
        }

        fn address_family(&mut self, this: This) -> Result<IpAddressFamily> {
            Ok(self.table.get(&this)?.family)
        }

        constant! {
            finish_bind(This) -> SocketResult = Ok(());
            remote_address(This) -> SocketResult<IpSocketAddress> = Err(UNCONNECTED);
            receive_buffer_size(This) -> SocketResult<u64> = Err(UNSUPPORTED);
            set_receive_buffer_size(This, u64) -> SocketResult = Ok(());
            send_buffer_size(This) -> SocketResult<u64> = Err(UNSUPPORTED);
            set_send_buffer_size(This, u64) -> SocketResult = Ok(());
        }

        always_ready!(Socket);
    };
}

macro_rules! always_ready {
    ($resource:ty) => {
        fn subscribe(&mut self, _: Resource<$resource>) -> Result<Resource<Pollable>> {
            self.push(Pollable::Ready)
        }

        fn drop(&mut self, this: Resource<$resource>) -> Result<()> {
            self.discard(this)
        }
    };
}

impl network::Host for Guest {
    constant! { network_error_code(Resource<StreamFailure>) -> Option<ErrorCode> = None; }
}

impl network::HostNetwork for Guest {
    fn drop(&mut self, network: Resource<Network>) -> Result<()> {
        self.discard(network)
    }
}

impl instance_network::Host for Guest {
    fn instance_network(&mut self) -> Result<Resource<Network>> {
        self.push(Network)
    }
}

impl ip_name_lookup::Host for Guest {
    fn resolve_addresses(
        &mut self,
        _: Resource<Network>,
        name: String,
    ) -> Result<SocketResult<Resource<ResolveAddressStream>>> {
        self.effect(Call::new(Op::Dns).target(name))?;
        Ok(Err(ErrorCode::AccessDenied))
    }
}

impl ip_name_lookup::HostResolveAddressStream for Guest {
    unreachable_methods! {
        resolve_next_address(Resource<ResolveAddressStream>) -> SocketResult<Option<IpAddress>>;
        subscribe(Resource<ResolveAddressStream>) -> Resource<Pollable>;
        drop(Resource<ResolveAddressStream>) -> ();
    }
}

impl tcp_create_socket::Host for Guest {
    fn create_tcp_socket(&mut self, family: IpAddressFamily) -> Result<SocketResult<This>> {
        self.push(Socket { family, bound: None }).map(Ok)
    }
}

impl tcp::Host for Guest {}

impl tcp::HostTcpSocket for Guest {
    socket_methods!("tcp bind");

    fn start_connect(&mut self, _: This, _: Resource<Network>, address: IpSocketAddress) -> Result<SocketResult> {
        self.refuse("tcp connect", Some(address))
    }

    fn start_listen(&mut self, this: This) -> Result<SocketResult> {
        self.refuse("tcp listen", self.table.get(&this)?.bound)
    }

    constant! {
        finish_connect(This) -> SocketResult<(Resource<Input>, Resource<Output>)> = Err(ErrorCode::NotInProgress);
        finish_listen(This) -> SocketResult = Err(ErrorCode::NotInProgress);
        accept(This) -> SocketResult<(This, Resource<Input>, Resource<Output>)> = Err(UNCONNECTED);
        shutdown(This, tcp::ShutdownType) -> SocketResult = Err(UNCONNECTED);
        is_listening(This) -> bool = false;
        set_listen_backlog_size(This, u64) -> SocketResult = Ok(());
        keep_alive_enabled(This) -> SocketResult<bool> = Err(UNSUPPORTED);
        set_keep_alive_enabled(This, bool) -> SocketResult = Ok(());
        keep_alive_idle_time(This) -> SocketResult<u64> = Err(UNSUPPORTED);
        set_keep_alive_idle_time(This, u64) -> SocketResult = Ok(());
        keep_alive_interval(This) -> SocketResult<u64> = Err(UNSUPPORTED);
        set_keep_alive_interval(This, u64) -> SocketResult = Ok(());
        keep_alive_count(This) -> SocketResult<u32> = Err(UNSUPPORTED);
        set_keep_alive_count(This, u32) -> SocketResult = Ok(());
        hop_limit(This) -> SocketResult<u8> = Err(UNSUPPORTED);
        set_hop_limit(This, u8) -> SocketResult = Ok(());
    }
}

impl udp_create_socket::Host for Guest {
    fn create_udp_socket(&mut self, family: IpAddressFamily) -> Result<SocketResult<This>> {
        self.push(Socket { family, bound: None }).map(Ok)
    }
}

impl udp::Host for Guest {}

impl udp::HostUdpSocket for Guest {
    socket_methods!("udp bind");

    fn stream(
        &mut self,
        _: This,
        peer: Option<IpSocketAddress>,
    ) -> Result<SocketResult<(Resource<Datagrams>, Resource<Datagrams>)>> {
        if peer.is_some() {
            self.refuse("udp connect", peer)
        } else {
            Ok(Ok((self.push(Datagrams)?, self.push(Datagrams)?)))
        }
    }

    constant! {
        unicast_hop_limit(This) -> SocketResult<u8> = Err(UNSUPPORTED);
        set_unicast_hop_limit(This, u8) -> SocketResult = Ok(());
    }
}

impl udp::HostIncomingDatagramStream for Guest {
    always_ready!(Datagrams);

    fn receive(&mut self, _: Resource<Datagrams>, _: u64) -> Result<SocketResult<Vec<udp::IncomingDatagram>>> {
        self.refuse("udp receive", None)
    }
}

impl udp::HostOutgoingDatagramStream for Guest {
    always_ready!(Datagrams);
    constant! { check_send(Resource<Datagrams>) -> SocketResult<u64> = Ok(1); }

    fn send(&mut self, _: Resource<Datagrams>, datagrams: Vec<udp::OutgoingDatagram>) -> Result<SocketResult<u64>> {
        self.refuse("udp send", datagrams.first().and_then(|datagram| datagram.remote_address))
    }
}
