"""The host's own model client, in each of the three APIs. Every session is replayed after its server has gone."""

import shutil

import pytest
from scripted import following, serving

APIS = ["openai-chat", "openai-responses", "anthropic"]
FILES = '[tools.files]\ncomponent = "builtin:files"\nfolders = [{ path = "notes", at = "/notes", writable = true }]\n'


def write_spec(verbatim, api, server, tools=""):
    url = server if api == "anthropic" else f"{server}/v1"
    model = f'[model]\napi = "{api}"\nurl = "{url}"\nname = "smol"\n'
    harness = '[harness]\nsystem = "Be brief."\noptions = { max_tokens = 16 }\n'
    (verbatim.folder / "spec.toml").write_text(model + harness + tools)


@pytest.mark.parametrize("api", APIS)
def test_a_real_model_replays_after_its_server_has_stopped(verbatim, llama, api):
    write_spec(verbatim, api, llama.url)
    answer = verbatim("run", "spec.toml", "What is the capital of France?", "-o", "run.vbj").stdout
    llama.stop()
    (verbatim.folder / "spec.toml").unlink()

    [step] = verbatim.steps("run.vbj", "model")
    assert step["outcome"] == "ok" and step["text"].strip() and step["text"].strip() in answer
    assert step["usage"]["input_tokens"] > 0 and 0 < step["usage"]["output_tokens"] <= 16
    verbatim.prove("run.vbj")


@pytest.mark.parametrize("api", APIS)
def test_tool_turns_reach_the_model_and_replay_with_the_folder_gone(verbatim, api):
    notes = verbatim.folder / "notes"
    notes.mkdir()
    (notes / "weather.txt").write_text("Sleet all day")
    script = following(
        [
            {"name": "files__read", "arguments": {"file": "/notes/weather.txt"}},
            {"name": "files__read", "arguments": {"path": "/notes/weather.txt"}},
            {"name": "files__write", "arguments": {"path": "/notes/plan.txt", "content": "Hat for Zürich ☂"}},
            "Take a hat ☂",
        ]
    )
    requests = []

    def answer(method, path, body):
        requests.append(body.decode())
        return script(method, path, body)

    with serving(answer) as upstream:
        write_spec(verbatim, api, upstream["ANTHROPIC_BASE_URL"], FILES)
        assert verbatim("run", "spec.toml", "Plan my day", "-o", "run.vbj").stdout == "Take a hat ☂\n"
    assert (notes / "plan.txt").read_text() == "Hat for Zürich ☂"
    news = ["Plan my day", "`file` is not expected", "Sleet all day", "Wrote 19 bytes"]
    assert [[text for text in news if text in body] for body in requests] == [news[:n] for n in (1, 2, 3, 4)]

    shutil.rmtree(notes)
    assert [step["outcome"] for step in verbatim.steps("run.vbj", "tool")] == ["error", "ok", "ok"]
    verbatim.prove("run.vbj")
    assert not notes.exists()
