//! The server's half of `wasi:http`, which stock toolchains import whether they use it or not.

use wasmtime::component::Resource;

use crate::component::sandbox::bindings::wasi::http::types::{
    ErrorCode, Fields, HostIncomingRequest, HostOutgoingResponse, HostResponseOutparam, IncomingBody, IncomingRequest,
    Method, OutgoingBody, OutgoingResponse, ResponseOutparam, Scheme,
};
use crate::component::sandbox::{Guest, unreachable_methods};

impl HostIncomingRequest for Guest {
    unreachable_methods! {
        method(Resource<IncomingRequest>) -> Method;
        path_with_query(Resource<IncomingRequest>) -> Option<String>;
        scheme(Resource<IncomingRequest>) -> Option<Scheme>;
        authority(Resource<IncomingRequest>) -> Option<String>;
        headers(Resource<IncomingRequest>) -> Resource<Fields>;
        consume(Resource<IncomingRequest>) -> Result<Resource<IncomingBody>, ()>;
        drop(Resource<IncomingRequest>) -> ();
    }
}

impl HostResponseOutparam for Guest {
    unreachable_methods! {
        send_informational(Resource<ResponseOutparam>, u16, Resource<Fields>) -> Result<(), ErrorCode>;
        set(Resource<ResponseOutparam>, Result<Resource<OutgoingResponse>, ErrorCode>) -> ();
        drop(Resource<ResponseOutparam>) -> ();
    }
}

impl HostOutgoingResponse for Guest {
    unreachable_methods! {
        new(Resource<Fields>) -> Resource<OutgoingResponse>;
        status_code(Resource<OutgoingResponse>) -> u16;
        set_status_code(Resource<OutgoingResponse>, u16) -> Result<(), ()>;
        headers(Resource<OutgoingResponse>) -> Resource<Fields>;
        body(Resource<OutgoingResponse>) -> Result<Resource<OutgoingBody>, ()>;
        drop(Resource<OutgoingResponse>) -> ();
    }
}
