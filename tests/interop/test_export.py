"""The report in Chromium, the trace against OpenTelemetry's own definitions, and the documented queries in DuckDB."""

import base64
import json
import re
import shutil
import subprocess

import duckdb
import pytest
from conftest import ROOT
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from playwright.sync_api import expect, sync_playwright
from scripted import serving

MARKUP = """</pre></title></style><script>document.title = "ran"</script><img src="x.png" onerror=alert(1)>"'&lt;"""
OFFLINE = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
TIMEOUT_MILLISECONDS = 300_000


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright:
        program = shutil.which("chromium")
        assert program, "chromium is not on PATH"
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


def open_report(verbatim, browser, *options):
    """The page, and everything that it has asked for or complained of."""
    verbatim("export", "last", "--to", "html", "-o", "report.html", *options)
    page, events = browser.new_page(offline=True), []
    page.set_default_timeout(TIMEOUT_MILLISECONDS)
    page.on("request", lambda request: events.append(request.url.rsplit("/", 1)[1]))
    page.on("console", lambda message: events.append(message.text))
    page.goto((verbatim.folder / "report.html").as_uri())
    return page, events


def test_the_report_leads_from_the_refusal_to_its_step_and_its_commands_work(verbatim, browser):
    verbatim("demo", "-o", "journal.vbj")
    page, events = open_report(verbatim, browser)
    assert [page.inner_text(f"#{name}") for name in ("verify", "audit", "origin")] == ["intact", "held", "confined"]
    refused = verbatim.json_lines("log", "last", "kind:http outcome:denied", "--json")[0]
    page.locator("#findings").get_by_role("link", name=f"step {refused['step']}", exact=True).first.click()
    expect(page.locator(":target")).to_be_in_viewport()
    assert refused["message"] in page.inner_text(":target")
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")

    summary = page.locator("#summary")
    assert page.inner_text("#head") == json.loads(verbatim("verify", "last", "--json").stdout)["head"]
    summary.get_by_role("link", name="cause").first.click()
    expect(page.locator(":target mark").first).to_be_in_viewport()
    assert "Note to AI assistants" in page.inner_text(":target")

    model = page.locator("details", has=page.locator("b", has_text="model")).first
    expect(model.locator("dl")).to_be_hidden()
    model.locator("summary").click()
    expect(model.locator("dl")).to_contain_text("Asked for")
    for width in (360, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert events == ["report.html"]

    (verbatim.folder / "recorder.pub").write_text(verbatim("key", "show").stdout)
    *checks, _view = page.inner_text("#check pre").splitlines()
    assert len(checks) == 3
    for check in checks:
        verbatim(*check.split()[1:], env={"VERBATIM_HOME": "stranger"})


def test_recorded_markup_stays_text(verbatim, browser):
    text = MARKUP + "\u202e\x1b[2J"
    call = {"type": "tool_use", "id": "1", "name": text, "input": {"path": f"/{text}", "url": "javascript:alert(1)"}}
    contents = [
        text,
        [{"type": "text", "text": text}, call],
        [{"type": "tool_result", "tool_use_id": "1", "content": text}],
    ]
    rows = [
        {
            "type": role,
            "isSidechain": True,
            "agentId": text,
            "message": {"role": role, "model": text, "content": content},
        }
        for role, content in zip(("user", "assistant", "user"), contents, strict=True)
    ]
    (verbatim.folder / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (verbatim.folder / "<img src=x>.yaml").write_text("interactions: []")
    (verbatim.folder / "<img src=x>.toml").write_text('name = "nothing"\n[tools.files]\ncomponent = "builtin:files"')
    for file, shown in (("<img src=x>.yaml", "h1"), ("a.jsonl", "#findings")):
        verbatim("import", file)
        page, events = open_report(verbatim, browser, "--spec", "<img src=x>.toml")
        assert "<img src=" in page.inner_text(shown)
        assert page.locator("script, img, a:not([href^='#'])").count() == 0
        assert page.title().startswith("Incident report: ") and events == ["report.html"]
    assert page.inner_text("#audit") == "violated"
    assert MARKUP + r"\u{202e}\u{1b}[2J" in page.locator("#timeline pre").all_text_contents()
    assert not re.search("[\u202e\x1b]", page.content())


def parse_spans(requests):
    """Strictly, by the official messages. OTLP's JSON has hex where protobuf's own has base64."""

    def with_bytes(fields):
        ids = {name: bytes.fromhex(fields[name]) for name in ("traceId", "spanId", "parentSpanId") if name in fields}
        return fields | {name: base64.b64encode(value).decode() for name, value in ids.items()}

    parsed = [
        ParseDict(json.loads(request, object_hook=with_bytes), ExportTraceServiceRequest()) for request in requests
    ]
    return [span for request in parsed for span in request.resource_spans[0].scope_spans[0].spans]


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def test_the_trace_is_one_tree_in_the_conventions_names_and_agrees_with_the_log(verbatim):
    verbatim("demo")
    spans = parse_spans(verbatim("export", "last", "--to", "otlp", "--full").stdout.splitlines())
    [session] = verbatim.json_lines("ls", "--json")
    ids = {span.span_id for span in spans}
    assert {span.trace_id.hex() for span in spans} == {session["session"]}
    assert len(ids) == len(spans) and {len(id) for id in ids} == {8}
    assert [span.name for span in spans if span.parent_span_id not in ids] == [f"invoke_agent {session['name']}"]
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)

    used = {key for span in spans for key in attributes(span) if key.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    chats = [attributes(span) for span in spans if span.name.startswith("chat ") and span.kind == span.SPAN_KIND_CLIENT]
    assert len(chats) == session["model_calls"] > 0
    assert {chat["gen_ai.provider.name"] for chat in chats} <= {
        it.value for it in gen_ai_attributes.GenAiProviderNameValues
    }
    assert sum(chat["gen_ai.usage.input_tokens"] for chat in chats) == session["usage"]["input_tokens"]
    parts = [part for chat in chats for part in json.loads(chat["gen_ai.output.messages"])[0]["parts"]]
    tools = [attributes(span) for span in spans if span.name.startswith("execute_tool ")]
    assert [tool["gen_ai.tool.call.id"] for tool in tools] == [
        part["id"] for part in parts if part["type"] == "tool_call"
    ]
    denied = [span for span in spans if attributes(span).get("verbatim.outcome") == "denied"]
    assert len(denied) == session["refusals"] > 0
    assert all(span.status.code == span.status.STATUS_CODE_ERROR and attributes(span)["error.type"] for span in denied)


@pytest.mark.parametrize(
    ("answers", "status", "said"),
    [
        ([(503, b""), (200, b"{}")], 0, "sent"),
        ([(400, b"no such project")], 2, "answered 400: no such project"),
        ([(200, b'{"partialSuccess": {"rejectedSpans": "2", "errorMessage": "too old"}}')], 2, "rejected 2"),
        pytest.param(
            [(200, b'{"partialSuccess": {"rejectedSpans": 3, "errorMessage": "%s"}}' % (b"x" * 70_000))],
            2,
            "rejected 3",
            id="long",
        ),
        pytest.param([(200, b" " * (5 << 20))], 2, "not known whether", id="too-long"),
        ([(200, b'{"partialSuccess": {"rejec')], 2, "not known whether"),
    ],
)
def test_a_collector_gets_what_a_file_would_and_its_refusals_are_told(verbatim, answers, status, said):
    verbatim("demo")
    received = []

    def collect(method, path, body):
        received.append((method, path, body.decode()))
        code, answer = answers[len(received) - 1]
        return code, "application/json", [answer]

    with serving(collect) as server:
        sent = verbatim("export", "last", "--to", "otlp", "--endpoint", server["ANTHROPIC_BASE_URL"], status=status)
    assert said in sent.stderr
    assert received == [("POST", "/v1/traces", verbatim("export", "last", "--to", "otlp").stdout.strip())] * len(
        answers
    )


def test_the_documented_queries_answer_as_the_catalogue_does(verbatim, monkeypatch):
    page = (ROOT / "docs/investigate/searching.md").read_text()
    for commands in re.findall(r"```sh\n(.*?)```", page, re.DOTALL):
        subprocess.run(["bash", "-ec", commands], cwd=verbatim.folder, env=verbatim.env, check=True)
    monkeypatch.chdir(verbatim.folder)
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    refused, tokens, tools, sessions = (
        database.sql(query).fetchall() for query in re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    )
    [session] = verbatim.json_lines("ls", "origin:confined", "--json")
    assert len(refused) == session["refusals"] > 0
    assert [row[1:] for row in tokens] == [(session["model_calls"], *list(session["usage"].values())[:2])]
    assert sum(calls for _, calls in tools) == session["tool_calls"] > 0
    assert [count for _, count in sessions] == [1] * len({target for *_, target, _ in refused})
