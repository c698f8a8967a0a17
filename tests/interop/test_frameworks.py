"""SDKs and agent frameworks record and replay a turn with a tool call, with the providers' real URLs and model names."""

import json
import shutil

import pytest
from conftest import ROOT
from contained import from_scripted, internet
from scripted import following

HOSTS = ["api.openai.com", "api.anthropic.com", "generativelanguage.googleapis.com"]
KEY = "sk-test-0123456789abcdefghij"
KEYS = dict.fromkeys(["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"], KEY)
ANSWER = "Take no umbrella."
SCRIPT = [{"name": "weather", "arguments": {"city": "Bern"}}, ANSWER]

COMMON = '''
import asyncio, json
QUESTION = "What is the weather in Bern?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}

def weather(city: str) -> str:
    """Gives the weather in a city."""
    return f"sunny in {city}"
'''
MAIN = """
if __name__ == "__main__":
    print(asyncio.run(ask()))
"""
# Each makes its client at import, as most applications do.
PYTHON = {
    "openai": """
from openai import OpenAI
client = OpenAI()

async def ask():
    asked = dict(model="gpt-5", tools=[{"type": "function", "name": "weather", "parameters": SCHEMA}])
    items = [{"role": "user", "content": QUESTION}]
    [call] = client.responses.create(input=items, **asked).output
    result = weather(**json.loads(call.arguments))
    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
    return client.responses.create(input=items, **asked).output_text
""",
    "anthropic": """
from anthropic import Anthropic
client = Anthropic()

async def ask():
    asked = dict(model="claude-sonnet-4-5", max_tokens=99, tools=[{"name": "weather", "input_schema": SCHEMA}])
    messages = [{"role": "user", "content": QUESTION}]
    [call] = client.messages.create(messages=messages, **asked).content
    result = {"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    with client.messages.stream(messages=messages, **asked) as stream:
        return stream.get_final_text()
""",
    "google": """
from google import genai
client = genai.Client()

async def ask():
    chat = client.aio.chats.create(model="gemini-2.5-flash", config={"tools": [weather]})
    return (await chat.send_message(QUESTION)).text
""",
    "pydantic_ai": """
from pydantic_ai import Agent
agent = Agent("openai:gpt-5", tools=[weather])

async def ask():
    return (await agent.run(QUESTION)).output
""",
    "openai_agents": """
from agents import Agent, Runner, function_tool
agent = Agent(name="Forecaster", tools=[function_tool(weather)])

async def ask():
    return (await Runner.run(agent, QUESTION)).final_output
""",
    "langchain": """
from langchain.agents import create_agent
agent = create_agent("openai:gpt-5", tools=[weather])

async def ask():
    return agent.invoke({"messages": [QUESTION]})["messages"][-1].text
""",
    "llama_index": """
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.llms.openai import OpenAI
agent = FunctionAgent(tools=[weather], llm=OpenAI(model="gpt-4o-mini"))

async def ask():
    return str(await agent.run(QUESTION))
""",
}
VERCEL = """
import { generateText, stepCountIs, tool } from "ai";
import { PROVIDER } from "@ai-sdk/PROVIDER";
import { z } from "zod";

const weather = tool({ inputSchema: z.object({ city: z.string() }), execute: ({ city }) => `sunny in ${city}` });
const asked = { model: PROVIDER("MODEL"), tools: { weather }, stopWhen: stepCountIs(3) };
console.log((await generateText({ ...asked, prompt: "What is the weather in Bern?" })).text);
"""
NODE = {
    f"vercel_{provider}": VERCEL.replace("PROVIDER", provider).replace("MODEL", model)
    for provider, model in [("openai", "gpt-5"), ("anthropic", "claude-sonnet-4-5")]
}
SUITE = f"""
import importlib, pytest
programs = {{name: importlib.import_module(f"with_{{name}}") for name in {list(PYTHON)}}}

@pytest.mark.verbatim
@pytest.mark.asyncio
@pytest.mark.parametrize("name", programs)
async def test_turn(name, verbatim):
    assert await programs[name].ask() == {ANSWER!r}
    [call] = verbatim.tool_calls
    assert (call.name, call.arguments) == ("weather", {{"city": "Bern"}})
    assert "sunny in Bern" in call.result.content
    assert [call.text for call in verbatim.model_calls] == ["", {ANSWER!r}]
"""


def providers(request):
    if request.path == "/v1/traces/ingest":
        return 204, {}, b""
    assert KEY in str(request.headers) and request.path.startswith("/v1")
    if "googleapis" in request.host:
        call = {"functionCall": {"name": "weather", "args": {"city": "Bern"}}}
        part = {"text": ANSWER} if b"functionResponse" in request.body else call
        reply = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
        return 200, {"content-type": "application/json"}, json.dumps(reply).encode()
    status, headers, chunks = from_scripted(following(SCRIPT))(request)
    if request.path == "/v1/responses" and headers["content-type"] == "application/json":
        # Some of these clients insist on fields that the others do not read.
        reply = json.loads(chunks[0]) | {"created_at": 1}
        reply["output"][0] |= {"id": "item_1", "status": "completed"}
        for part in reply["output"][0].get("content", []):
            part["annotations"] = []
        chunks = [json.dumps(reply).encode()]
    return status, headers, chunks


@pytest.fixture
def net():
    with internet(HOSTS, providers) as net:
        net.env["PATH"] = f"{net.tools}/frameworks/bin:{net.env['PATH']}"
        # This Node.js would look for the file where it was installed, which is out of reach here.
        net.env["OPENSSL_CONF"] = "/dev/null"
        for name, program in PYTHON.items():
            (net.folder / f"with_{name}.py").write_text(COMMON + program + MAIN)
        for name, program in NODE.items():
            (net.folder / f"with_{name}.mjs").write_text(program)
        (net.folder / "node_modules").symlink_to(net.tools / "vercel/node_modules")
        yield net


def model_requests(net):
    return [request for request in net.requests if "/traces/" not in request.path]


@pytest.mark.parametrize("way", [[], ["--intercept"]], ids=["gateway", "intercept"])
@pytest.mark.parametrize("name", [*PYTHON, *NODE])
def test_a_turn_is_recorded_and_replays_with_no_key(net, name, way):
    command = ["python", f"with_{name}.py"] if name in PYTHON else ["node", f"with_{name}.mjs"]
    # The gateway takes Gemini's calls only if this variable is set, since other Google APIs share the key.
    base = {"GOOGLE_GEMINI_BASE_URL": f"https://{HOSTS[2]}"} if name == "google" and not way else {}
    assert ANSWER in net("record", *way, "-o", "run.vbj", "--", *command, env=KEYS | base).stdout
    assert len(model_requests(net)) == len(net.steps("run.vbj", "model")) == 2
    log = net("log", "run.vbj", "--calls").stdout
    assert "weather" in log and "sunny in Bern" in log and ANSWER in log

    net.requests.clear()
    replayed = net("replay", "run.vbj", "--", *command)
    assert ANSWER in replayed.stdout and "matched" in replayed.stderr
    assert net.requests == []


def test_each_python_framework_records_and_replays_under_the_plugin(net):
    shutil.copytree(ROOT / "python/pytest_verbatim", net.folder / "pytest_verbatim")
    (net.folder / "test_turns.py").write_text(SUITE)
    command = ["python", "-m", "pytest", "-p", "pytest_verbatim.plugin"]
    assert f"verbatim: {len(PYTHON)} recorded" in net.run(*command, env=KEYS).stdout
    assert len(model_requests(net)) == 2 * len(PYTHON)

    net.requests.clear()
    assert f"verbatim: {len(PYTHON)} replayed" in net.run(*command, env={"CI": "true"}).stdout
    assert net.requests == []
