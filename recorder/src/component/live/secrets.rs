//! Placeholders for secrets, and the one place where a value takes their place.

use base64::prelude::*;
use http::HeaderValue;
use percent_encoding::utf8_percent_encode;
use verbatim_egress::hosts::{self, Route};
use verbatim_egress::net::Request;
use verbatim_egress::scrub::URL_ESCAPED;
use verbatim_format::{Answer, Digest, Grants, SecretPlace};

use crate::component::workload::LoadedComponent;

pub(crate) struct Secret {
    pub name: String,
    pub placeholder: String,
    pub value: String,
}

/// Says nothing of the value, and is the same in every session, so that sessions compare and forks carry on.
pub(crate) fn placeholder(component: &str, secret: &str) -> String {
    format!("verbatim-secret-{:.16}", Digest::of(format!("{component}\0{secret}").as_bytes()))
}

/// The answer to [`Op::Environment`](verbatim_format::Op::Environment).
pub fn environment(component: &str, grants: &Grants) -> Answer {
    let secrets = grants.secrets.iter().map(|secret| (secret.name.clone(), placeholder(component, &secret.name)));
    super::as_json(&grants.env.clone().into_iter().chain(secrets).collect::<Vec<_>>())
}

/// Gives a fact for each secret that went in. Anywhere else, a placeholder is sent as it is.
pub(super) fn insert(member: &LoadedComponent, route: Route, request: &mut Request) -> Vec<String> {
    let is_private = route == Route::Local || request.url.scheme() == "https";
    let mut facts = Vec::new();
    for grant in &member.reach.secrets {
        let Some(secret) = member.secrets.iter().find(|secret| secret.name == grant.name) else { continue };
        if !is_private || !grant.hosts.iter().any(|host| hosts::matches(host, &request.url)) {
            continue;
        }
        let is_used = match &grant.place {
            SecretPlace::Header(name) => secret.put_in_header(request, name),
            SecretPlace::Query(name) => secret.put_in_query(request, name),
        };
        facts.extend(is_used.then(|| format!("{} {}", grant.name, grant.place)));
    }
    facts
}

impl Secret {
    fn swap(&self, text: &str, value: &str) -> Option<String> {
        text.contains(&self.placeholder).then(|| text.replace(&self.placeholder, value))
    }

    fn swap_in_basic(&self, header: &str) -> Option<String> {
        let (scheme, encoded) = header.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"))?;
        let credentials = String::from_utf8(BASE64_STANDARD.decode(encoded.trim()).ok()?).ok()?;
        Some(format!("{scheme} {}", BASE64_STANDARD.encode(self.swap(&credentials, &self.value)?)))
    }

    fn put_in_header(&self, request: &mut Request, name: &str) -> bool {
        let mut is_used = false;
        for (_, value) in request.headers.iter_mut().filter(|(own, _)| *own == name) {
            let text = String::from_utf8_lossy(value.as_bytes());
            let swapped = self.swap(&text, &self.value).or_else(|| self.swap_in_basic(&text));
            if let Some(swapped) = swapped.and_then(|swapped| HeaderValue::try_from(swapped).ok()) {
                (*value, is_used) = (swapped, true);
            }
        }
        is_used
    }

    fn put_in_query(&self, request: &mut Request, name: &str) -> bool {
        let (query, value) = (request.url.query().unwrap_or_default(), utf8_percent_encode(&self.value, URL_ESCAPED));
        let swap = |pair: &str| {
            // Some servers also split at a semicolon, which would make what follows another parameter.
            let (own, given) = pair.split_once('=').filter(|(own, given)| *own == name && !given.contains(';'))?;
            Some(format!("{own}={}", self.swap(given, &value.to_string())?))
        };
        let swapped =
            query.split('&').map(|pair| swap(pair).unwrap_or_else(|| pair.into())).collect::<Vec<_>>().join("&");
        let is_used = swapped != query;
        if is_used {
            request.url.set_query(Some(&swapped));
        }
        is_used
    }
}
