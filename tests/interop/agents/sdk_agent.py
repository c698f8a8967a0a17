"""`sdk_agent.py API stream|whole` asks a model through the maker's SDK, runs its one tool, and prints the answer."""

import json
import sys
from typing import Any

import anthropic
import openai

IS_STREAMED = sys.argv[2] == "stream"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
history: list[Any] = [{"role": "user", "content": "What is the weather in Zürich?"}]


def weather(city: str) -> str:
    return f"sunny in {city}"


def chat() -> str | None:
    api = openai.OpenAI().chat.completions
    tools = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    request: Any = {"model": "m", "messages": history, "tools": tools, "max_tokens": 8}
    message: Any
    if IS_STREAMED:
        with api.stream(**request) as stream:
            message = stream.until_done().current_completion_snapshot.choices[0].message
    else:
        message = api.create(**request).choices[0].message
    for call in message.tool_calls or []:
        result = weather(**json.loads(call.function.arguments))
        history.extend([message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": result}])
        return None
    return str(message.content)


def responses() -> str | None:
    tools = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
    request: Any = {"model": "m", "input": history, "tools": tools, "max_output_tokens": 16, "stream": IS_STREAMED}
    response = openai.OpenAI().responses.create(**request)
    if IS_STREAMED:
        response = list(response)[-1].response
    for call in response.output:
        if call.type == "function_call":
            result = weather(**json.loads(call.arguments))
            history.extend(
                [call.to_dict(), {"type": "function_call_output", "call_id": call.call_id, "output": result}]
            )
            return None
    return str(response.output_text)


def messages() -> str | None:
    api = anthropic.Anthropic().messages
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    request: Any = {"model": "m", "messages": history, "tools": tools, "max_tokens": 8}
    content: Any
    if IS_STREAMED:
        with api.stream(**request) as stream:
            content = stream.get_final_message().content
    else:
        content = api.create(**request).content
    for call in content:
        if call.type == "tool_use":
            result = {"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)}
            history.extend([{"role": "assistant", "content": [call.to_dict()]}, {"role": "user", "content": [result]}])
            return None
    return "".join(block.text for block in content)


ask = {"chat": chat, "responses": responses, "messages": messages}[sys.argv[1]]
while (answer := ask()) is None:
    pass
print(json.dumps(answer))
