// Node loads this first in an intercepted command. It sends `fetch` and every HTTP agent through Verbatim's proxy.
/* global process, Buffer */
"use strict";

const http = require("node:http");
const https = require("node:https");
const net = require("node:net");
const tls = require("node:tls");

const DISPATCHERS = [1, 2].map((version) => Symbol.for(`undici.globalDispatcher.${version}`));
const INSTALLED = Symbol.for("verbatim.proxy");

function install(proxy) {
  const authorization = `Basic ${Buffer.from(`${proxy.username}:${proxy.password}`).toString("base64")}`;
  const isProxy = (host, port) => host === proxy.hostname && String(port) === proxy.port;

  function tunnel(host, port, done) {
    // A `verbatim` inside the command lists its own gateway here.
    if (process.env.NO_PROXY?.split(",").includes(host)) return done(null, net.connect({ host, port }));
    const target = `${net.isIPv6(host) ? `[${host}]` : host}:${port}`;
    const headers = { host: target, "proxy-authorization": authorization };
    const createConnection = () => net.connect({ host: proxy.hostname, port: proxy.port, noDelay: true });
    const request = http.request({ method: "CONNECT", path: target, headers, createConnection });
    request.on("error", done);
    request.on("connect", ({ statusCode }, socket) => {
      if (statusCode === 200) return done(null, socket);
      socket.destroy();
      done(new Error(`verbatim: the proxy answered ${statusCode} for ${target}`));
    });
    request.end();
  }

  for (const { prototype } of [http.Agent, https.Agent]) {
    const direct = prototype.createConnection;
    prototype.createConnection = function (options, done) {
      const host = options?.host ?? "localhost";
      if (typeof done !== "function" || !options.port || options.socketPath || options.socket || isProxy(host, options.port)) {
        return direct.apply(this, arguments);
      }
      tunnel(host, options.port, (error, socket) => {
        if (error || prototype === http.Agent.prototype) return done(error, socket);
        done(null, direct.call(this, { ...options, socket }));
      });
    };
  }

  function connect({ hostname, port, protocol }, done) {
    const host = hostname.replace(/^\[|\]$/g, "");
    const isSecure = protocol === "https:";
    tunnel(host, port || (isSecure ? 443 : 80), (error, socket) => {
      if (error || !isSecure) return done(error, socket);
      const servername = net.isIP(host) ? undefined : host;
      const secure = tls.connect({ socket, host, servername, ALPNProtocols: ["http/1.1"] });
      secure.once("error", done).once("secureConnect", () => done(null, secure.off("error", done)));
    });
  }

  // Node exports no dispatcher class for `fetch`, but makes its first dispatcher when `Response` is first read.
  if (!globalThis.Response) return;
  for (const key of DISPATCHERS.filter((key) => globalThis[key]?.constructor.name === "Agent")) {
    globalThis[key] = new globalThis[key].constructor({ connect });
  }
}

// Bun and Deno read the proxy variables by themselves.
const url = process.env.HTTPS_PROXY;
if (url?.startsWith("http://verbatim:") && !process.versions.bun && !process.versions.deno && !globalThis[INSTALLED]) {
  globalThis[INSTALLED] = true;
  install(new URL(url));
}
