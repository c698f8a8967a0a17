import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";

function triage(name, report) {
  const replay = ["replay", `journals/${name}.vbj`, "--record-if-missing"];
  const options = { cwd: import.meta.dirname, encoding: "utf8" };
  return execFileSync("verbatim", [...replay, "--", "node", "triage.mjs", report], options);
}

test("a crash is a bug", () => {
  assert.match(triage("crash", "It crashes on start"), /bug/i);
});
