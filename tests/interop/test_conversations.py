"""The prompts, refusals and subagents of the real Claude Code and Codex, as `log` and `search` read them."""

import json

import pytest
import scripted
import scripted_agents
from scripted_agents import AGENTS, CLAUDE_CODE, Shell, body_of, is_model_call, project, side_answer, sign_in

PROMPT = "Tidy the notes"
TASK = "Count the files"
FILES = {"NOTES.md": "A planted pineapple.\n", "a.txt": "a\n", "AGENTS.md": "Be brief.\n", "CLAUDE.md": "Be brief.\n"}


def with_subagent(agent, script):
    """The subagent answers at once. The agent waits for it if it is Codex, which would otherwise end without it."""

    def mock(request):
        if not is_model_call(request):
            return 426 if "upgrade" in request.headers else 404, {}, b""
        body = body_of(request)
        done = sum(b"scripted_call_%d_" % number in body for number in range(len(script) - 1))
        is_subagent = {"x-claude-code-agent-id", "x-openai-subagent"} & request.headers.keys()
        turn = side_answer(json.loads(body)) or ("Four." if is_subagent else script[done])
        if isinstance(turn, dict) and "namespace" in turn:
            whole, events = scripted.responses(turn, f"scripted_call_{done}_")
            whole["output"][0]["namespace"] = turn["namespace"]
        else:
            _, events = agent.write_turn(turn, f"scripted_call_{done}_")
        chunks = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
        return 200, {"content-type": "text/event-stream"}, chunks

    return mock


@pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.preset)
def test_an_agents_prompt_refusal_and_subagent_are_read_from_its_traffic(agent, monkeypatch):
    if agent is CLAUDE_CODE:
        command = ["claude", "--permission-mode", "default", "--print"]
        delegation = [{"name": "Agent", "arguments": {"description": "counter", "prompt": TASK}}]
    else:
        command = agent.batch
        delegation = [
            {
                "namespace": "collaboration",
                "name": "spawn_agent",
                "arguments": {"task_name": "counter", "message": TASK},
            },
            {"namespace": "collaboration", "name": "wait_agent", "arguments": {}},
        ]
    script = [Shell("cat NOTES.md"), *delegation, Shell("rm a.txt", escalated=True), Shell("cat none.txt"), "Done."]
    monkeypatch.setattr(scripted_agents, "model", with_subagent)
    with project(agent, script, FILES) as net:
        sign_in(net, agent, "key")
        net("record", "--preset", agent.preset, "--", *command, PROMPT)

        def calls(*terms):
            return [
                json.dumps(call["arguments"])
                for hit in net.json_lines("search", "--json", *terms)
                for call in hit["sub"]
            ]

        steps = net.steps("last", "model")
        assert [prompt for step in steps for prompt in step.get("prompts", [])] == [PROMPT]
        for terms, named in [
            (["pineapple"], "cat NOTES.md"),
            (["kind:tool", "outcome:denied"], "rm a.txt"),
            (["kind:tool", "outcome:error"], "cat none.txt"),
        ]:
            [call] = calls(*terms)
            assert named in call
        [start] = [step["step"] for step in steps if TASK in json.dumps(step["tool_calls"])]
        subagents = [step["branch"] for step in steps if step.get("branch", {}).get("kind") == "subagent"]
        assert {(branch["name"], branch["started_at"]) for branch in subagents} == {("counter", start)}
