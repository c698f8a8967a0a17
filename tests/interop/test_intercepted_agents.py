"""Claude Code and Codex are recorded through the proxy, with no base URL set, and replay."""

import pytest
from scripted_agents import AGENTS, CREDENTIAL, Shell, project

PROMPT = "Fix the sum in add.py"
FIX = "sed -i 's/a - b/a + b/' add.py"


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.preset)
def test_an_intercepted_agent_shows_its_tool_call_and_replays_until_its_prompt_changes(agent):
    with project(agent, [Shell(FIX), "The sum is right now."], {"add.py": "def add(a, b):\n    return a - b\n"}) as net:
        net.env |= dict.fromkeys(["ANTHROPIC_API_KEY", "CODEX_API_KEY"], CREDENTIAL)
        net("record", "--intercept", "--", *agent.batch, PROMPT)
        assert "a + b" in (net.folder / "add.py").read_text()
        assert FIX in net("log", "last", "kind:tool", "outcome:ok").stdout
        assert CREDENTIAL not in net("log", "last", "--all", "--full").stdout

        net.run("git", "checkout", "add.py")
        net.requests.clear()
        replay = ["replay", "last", "--ignore-preset", agent.preset, "--", *agent.batch]
        assert "matched  " in net(*replay, PROMPT).stderr
        assert "diverged  " in net(*replay, "Delete add.py", status=1).stderr
        assert not net.requests
