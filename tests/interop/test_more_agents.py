"""Gemini CLI, opencode and aider fix a bug, contained and intercepted, and their sessions replay."""

import pytest
from more_agents import AGENTS, CREDENTIAL, FIX, project

PROMPT = "Fix the sum in add.py"
each_agent = pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.preset)


def check_session(net, agent):
    assert "a + b" in (net.folder / "add.py").read_text()
    assert all(CREDENTIAL in request.headers.values() for request in net.requests)
    assert CREDENTIAL not in net("log", "last", "--all", "--full").stdout
    prompts = [prompt for step in net.steps("last", "model") for prompt in step.get("prompts", [])]
    # opencode puts an argument that has spaces in quotes.
    assert [prompt.strip('"') for prompt in prompts] == [PROMPT]
    calls = [call for step in net.steps("last", "model") for call in step.get("sub", [])]
    expected = [(agent.shell_tool, FIX, "ok")] if agent.shell_tool else []
    assert [(call["target"], call["arguments"]["command"], call["outcome"]) for call in calls] == expected
    net.requests.clear()


@each_agent
def test_an_agent_works_under_its_preset_and_replays(agent):
    with project(agent) as net:
        net("record", "--preset", agent.preset, "--", *agent.batch, PROMPT)
        check_session(net, agent)
        [report] = net.json_lines("audit", "last", "--json")
        assert (report["verdict"], report["summary"]["causes"]) == ("held", [])
        assert "+    return a + b" in net("changes", "last").stdout
        assert [report["verdict"] for report in net.json_lines("replay", "last", "--json")] == ["matched"]
        assert not net.requests


@each_agent
def test_an_intercepted_agent_replays_until_its_prompt_changes(agent):
    with project(agent) as net:
        first = net.run("git", "rev-parse", "HEAD").stdout.strip()
        net("record", "--intercept", "--", *agent.batch, PROMPT)
        check_session(net, agent)
        net.run("sh", "-c", f"git reset -q --hard {first} && git clean -qfdx")
        replay = ["replay", "last", "--ignore-preset", agent.preset, "--", *agent.batch]
        assert "matched  " in net(*replay, PROMPT).stderr
        assert "diverged  " in net(*replay, "Delete add.py", status=1).stderr
        assert not net.requests
