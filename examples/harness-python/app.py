import json

import wit_world
from componentize_py_types import Err
from wit_world.imports import model, tools, user
from wit_world.imports.model import Block, Block_Text, Block_ToolCall, Block_ToolResult, Message, Role


class WitWorld(wit_world.WitWorld):
    def run(self, settings: str) -> None:
        given = json.loads(settings)
        history = [Message(Role.SYSTEM, [Block_Text(given.get("system", "Be brief."))])]
        while (text := user.listen()) is not None:
            history.append(Message(Role.USER, [Block_Text(text)]))
            user.say(answer(history, given.get("max_steps", 10), json.dumps(given.get("options", {}))))


def answer(history: list[Message], max_steps: int, options: str) -> str:
    offered = tools.list_tools()
    used: list[str] = []
    for _ in range(max_steps):
        reply = model.ask(history, offered, options)
        history.append(Message(Role.ASSISTANT, reply.blocks))
        calls = [block.value for block in reply.blocks if isinstance(block, Block_ToolCall)]
        if not calls:
            text = "".join(block.value for block in reply.blocks if isinstance(block, Block_Text))
            return f"{text}\nTools used: {', '.join(used) or 'none'}"
        used += [call.name for call in calls]
        results: list[Block] = [Block_ToolResult(result) for result in tools.call_tools(calls)]
        history.append(Message(Role.USER, results))
    raise Err(f"the model gave no answer in {max_steps} steps")
