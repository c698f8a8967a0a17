// A tool as anyone would write it with jco. The engine has no file or environment API, so those come from WASI.

import { openMailbox } from "example:javascript/mail";
import { getEnvironment } from "wasi:cli/environment@0.2.12";
import { get as getSetting, getAll } from "wasi:config/store@0.2.0-rc.1";
import { getDirectories } from "wasi:filesystem/preopens@0.2.12";
import { log } from "wasi:logging/logging@0.1.0-draft";

/**
 * @param {string} url
 * @param {number} milliseconds The length of the timer that the request races.
 * @returns {Promise<string>}
 */
export async function exercise(url, milliseconds) {
  const started = performance.now();
  const time = Date.now();
  const random = [Math.random(), [...crypto.getRandomValues(new Uint8Array(8))], crypto.randomUUID()];
  const files = useFiles(`${JSON.stringify(random)}\n`);
  console.log("fetching", url);
  console.error("started at", started);

  const pending = get(url, {});
  const timer = new Promise((resolve) => setTimeout(() => resolve("timer"), milliseconds));
  const first = await Promise.race([pending.then(() => "response"), timer]);
  const response = { first, ...(await pending) };
  await timer;
  return JSON.stringify({ time, random, files, response, elapsed: performance.now() - started });
}

/**
 * @param {string} url
 * @returns {Promise<string>}
 */
export async function token(url) {
  const token = new Map(getEnvironment()).get("TOKEN") ?? "";
  return JSON.stringify({ token, response: await get(url, { Authorization: `Bearer ${token}` }) });
}

/**
 * @param {string} key
 * @returns {string}
 */
export function configure(key) {
  const seen = { value: getSetting(key), unset: getSetting("unset") ?? null, all: Object.fromEntries(getAll()) };
  log("info", "settings", `${key} is ${seen.value}`);
  try {
    return JSON.stringify({ ...seen, mail: openMailbox("inbox").count() });
  } catch (error) {
    log("error", "mail", error instanceof Error ? error.message : String(error));
    return JSON.stringify(seen);
  }
}

/**
 * @param {string} url
 * @param {Record<string, string>} headers
 * @returns {Promise<object>}
 */
async function get(url, headers) {
  try {
    const response = await fetch(url, { headers });
    return { status: response.status, body: await response.text() };
  } catch (error) {
    return { error: String(error) };
  }
}

/**
 * @param {string} text
 * @returns {object}
 */
function useFiles(text) {
  const folder = getDirectories().find(([, name]) => name === "/data")?.[0];
  if (!folder) {
    return { error: "there is no /data" };
  }
  try {
    const output = folder.openAt({}, "javascript.txt", { create: true, truncate: true }, { write: true });
    output.write(new TextEncoder().encode(text), 0n);
    output.appendViaStream().blockingWriteAndFlush(new TextEncoder().encode("appended\n"));

    const input = folder.openAt({}, "javascript.txt", {}, { read: true });
    const { size, dataModificationTimestamp } = input.stat();
    const [bytes] = input.read(size, 0n);
    const names = [];
    const entries = folder.readDirectory();
    for (let entry = entries.readDirectoryEntry(); entry; entry = entries.readDirectoryEntry()) {
      names.push(entry.name);
    }
    const modified = Number(dataModificationTimestamp?.seconds);
    return { text: new TextDecoder().decode(bytes), size: Number(size), modified, names };
  } catch (error) {
    return { error: String(error) };
  }
}
