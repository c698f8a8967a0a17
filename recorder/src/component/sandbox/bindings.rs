//! Everything that the host offers to a component.

use super::{files, http, io, sockets, stores};

wasmtime::component::bindgen!({
    path: "wit",
    inline: "
        package verbatim:host;

        world host {
            include wasi:cli/imports@0.2.12;
            import wasi:http/outgoing-handler@0.2.12;
            import wasi:keyvalue/store@0.2.0-draft;
            import wasi:keyvalue/atomics@0.2.0-draft;
            import wasi:keyvalue/batch@0.2.0-draft;
            import wasi:logging/logging@0.1.0-draft;
            import wasi:config/store@0.2.0-rc.1;
            import verbatim:agent/model@1.0.0;
            import verbatim:agent/tools@1.0.0;
            import verbatim:agent/user@1.0.0;
        }
    ",
    world: "verbatim:host/host",
    imports: { default: trappable },
    with: {
        "wasi:io/error.error": io::StreamFailure,
        "wasi:io/poll.pollable": io::Pollable,
        "wasi:io/streams.input-stream": io::Input,
        "wasi:io/streams.output-stream": io::Output,
        "wasi:filesystem/types.descriptor": files::Descriptor,
        "wasi:filesystem/types.directory-entry-stream": files::DirectoryEntries,
        "wasi:http/types.fields": http::Fields,
        "wasi:http/types.outgoing-request": http::OutgoingRequest,
        "wasi:http/types.outgoing-body": http::OutgoingBody,
        "wasi:http/types.request-options": http::RequestOptions,
        "wasi:http/types.future-incoming-response": http::FutureResponse,
        "wasi:http/types.incoming-response": http::IncomingResponse,
        "wasi:http/types.incoming-body": http::IncomingBody,
        "wasi:http/types.future-trailers": http::FutureTrailers,
        "wasi:sockets/network.network": sockets::Network,
        "wasi:sockets/tcp.tcp-socket": sockets::Socket,
        "wasi:sockets/udp.udp-socket": sockets::Socket,
        "wasi:sockets/udp.incoming-datagram-stream": sockets::Datagrams,
        "wasi:sockets/udp.outgoing-datagram-stream": sockets::Datagrams,
        "wasi:keyvalue/store.bucket": stores::Bucket,
    },
});
