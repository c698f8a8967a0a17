"""Like `scripted.py SCRIPT COMMAND...`, for a coding agent that gives a subagent the prompt SUBTASK.

A turn with a `type` is an item of the Responses API, which is how Codex gets its custom and namespaced tools.
"""

import json
import os
import subprocess
import sys
import threading
import time

from scripted import Answer, Response, Turn, following, serving

# A replay holds the subagent's answer for little longer than it took, so this is how much slower its parent may be then.
# It is well below the 30 seconds for which Codex waits for a subagent.
SUBAGENT_SECONDS = 15
TIMEOUT = 300


def with_subagent(script: list[Turn]) -> Answer:
    """A subagent that runs beside its parent asks before the parent goes on, and is answered once the parent waits."""
    names = [turn.get("name") if isinstance(turn, dict) else None for turn in script]
    has_asked = threading.Event()
    is_awaited = threading.Event()

    def answer(method: str, path: str, body: bytes) -> Response:
        done = sum(b"scripted_call_%d" % number in body for number in range(len(script)))
        if done == 0 and b"SUBTASK" in body:
            has_asked.set()
            if "wait_agent" in names:
                assert is_awaited.wait(TIMEOUT), "the parent never waited"
                time.sleep(SUBAGENT_SECONDS)
            return following(["Nothing here."])(method, path, body)
        if "spawn_agent" in names[:done]:
            assert has_asked.wait(TIMEOUT), "the subagent never asked"
        if names[done] == "wait_agent":
            is_awaited.set()
        turn = script[done]
        if isinstance(turn, str) or "type" not in turn:
            return following(script)(method, path, body)
        item = {**turn, "call_id": f"scripted_call_{done}"}
        events = [
            {"type": "response.created", "response": {"id": "resp_1"}},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": {"id": "resp_1", "status": "completed", "output": [item]}},
        ]
        return 200, "text/event-stream", [f"data: {json.dumps(event)}\n\n".encode() for event in events]

    return answer


if __name__ == "__main__":
    with serving(with_subagent(json.loads(sys.argv[1]))) as upstream:
        sys.exit(subprocess.call(sys.argv[2:], env=os.environ | upstream))
