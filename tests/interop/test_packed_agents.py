"""The files that Claude Code and Codex keep in their homes hold placeholders, and `pack` takes none for a secret."""

import pytest
from scripted_agents import CLAUDE_CODE, CODEX, CREDENTIAL, Shell, project, sign_in

SCRIPT = [Shell("env; cat ~/.claude/.credentials.json ~/.codex/auth.json; echo more >> notes.txt"), "Done."]


@pytest.mark.parametrize("way", ["key", "subscription"])
@pytest.mark.parametrize("agent", [CLAUDE_CODE, CODEX], ids=lambda agent: agent.preset)
def test_a_replayable_copy_of_a_continued_session_lacks_nothing(agent, way):
    with project(agent, SCRIPT, {"notes.txt": "some\n"}) as net:
        sign_in(net, agent, way)
        net("record", "--preset", agent.preset, "--", *agent.batch, "Add a line")
        net("record", "--preset", agent.preset, "--", *agent.continued, "Is that all?")
        [report] = net.json_lines("pack", "last", "--replayable", "-o", "packed.vbj", "--json")
        assert report["erased"] == []
        assert report["contents"]["carried"] == report["contents"]["named"]
        packed = (net.folder / "packed.vbj").read_bytes()
        assert b"Add a line" in packed and CREDENTIAL.encode() not in packed
