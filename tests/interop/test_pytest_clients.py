"""The pytest plugin sees every HTTP library, and lets nothing else out in a replay."""

import shutil

import pytest
from conftest import ROOT
from contained import internet
from suites import KEY, suite_in

HEAD = """
        import asyncio, http.client, json, os, socket, subprocess, sys, urllib.request
        from concurrent.futures import ThreadPoolExecutor
        import pytest
        SITE = os.environ["SITE"]
        PORT = int(SITE.rpartition(":")[2])
"""


@pytest.fixture
def suite(tmp_path):
    with suite_in(tmp_path) as suite:
        yield suite


def test_each_library_keeps_its_redirects_streams_and_urls(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        import aiohttp, httpx, httpx2, requests, urllib3
        pytestmark = pytest.mark.verbatim
        LINES = b"data: 1\\n\\ndata: 2\\n\\n"

        @pytest.fixture(autouse=True)
        def is_all_on_the_record(verbatim):
            yield
            assert [request.url for request in verbatim.requests][:2] == [f"{{SITE}}/moved", f"{{SITE}}/here"]

        @pytest.mark.parametrize("library", [httpx, httpx2], ids=["httpx", "httpx2"])
        def test_httpx(library):
            with library.Client(follow_redirects=True, timeout=None) as client:
                assert client.get(f"{{SITE}}/moved").url == f"{{SITE}}/here"
                assert client.get(f"{{SITE}}/packed").json()["path"] == "/packed"
                assert client.post(f"{{SITE}}/a%20b?q=é", content=iter([b"a", b"b"])).json()["sent"] == "ab"
                with client.stream("GET", f"{{SITE}}/lines") as response:
                    assert b"".join(response.iter_bytes()) == LINES

        @pytest.mark.parametrize("library", [httpx, httpx2], ids=["httpx", "httpx2"])
        @pytest.mark.anyio
        async def test_async_httpx(library, anyio_backend):
            async with library.AsyncClient(follow_redirects=True, timeout=None) as client:
                assert (await client.get(f"{{SITE}}/moved")).url == f"{{SITE}}/here"
                responses = await asyncio.gather(*(client.get(f"{{SITE}}/{{n}}") for n in range(5)))
                assert [response.json()["path"] for response in responses] == [f"/{{n}}" for n in range(5)]

        @pytest.fixture
        def anyio_backend():
            return "asyncio"

        def test_requests():
            assert requests.get(f"{{SITE}}/moved").url == f"{{SITE}}/here"
            assert requests.get(f"{{SITE}}/packed").json()["path"] == "/packed"
            assert requests.post(SITE, data=iter([b"a", b"b"])).json()["sent"] == "ab"
            assert b"".join(requests.get(f"{{SITE}}/lines", stream=True).iter_content(None)) == LINES

        def test_urllib3():
            assert urllib3.request("GET", f"{{SITE}}/moved").json()["path"] == "/here"

        def test_urllib():
            with urllib.request.urlopen(f"{{SITE}}/moved") as response:
                assert response.url == f"{{SITE}}/here"
            with ThreadPoolExecutor(4) as threads:
                sent = threads.map(lambda body: json.load(urllib.request.urlopen(SITE, body))["sent"], [b"a", b"b"])
                assert list(sent) == ["a", "b"]

        def test_http_client():
            connection = http.client.HTTPConnection("127.0.0.1", PORT)
            connection.connect()
            for path in ["/moved", "/here"]:
                connection.request("GET", path)
                assert json.load(connection.getresponse())["path"] == path

        @pytest.mark.anyio
        async def test_aiohttp():
            async with aiohttp.ClientSession() as client:
                assert str((await client.get(f"{{SITE}}/moved")).url) == f"{{SITE}}/here"
                assert (await (await client.get(f"{{SITE}}/packed")).json())["path"] == "/packed"
                assert (await (await client.post(SITE, data="ab")).json())["sent"] == "ab"
                assert await (await client.get(f"{{SITE}}/lines")).read() == LINES

        @pytest.mark.parametrize("way", ["inherited", "cleared", "system"])
        def test_child(way):
            command = ["curl", "-fsSL", f"{{SITE}}/moved"]
            if way == "system":
                assert os.system(" ".join(command)) == 0
            else:
                subprocess.run(command, env=None if way == "inherited" else {{"PATH": os.defpath}}, check=True)
        """,
    )
    assert "verbatim: 12 recorded" in suite()
    assert "verbatim: 12 replayed" in suite.replay()


def test_https_needs_no_certificate_in_any_library_and_no_proxy_in_a_replay():
    source = """
import asyncio, subprocess, urllib.request
import aiohttp, httpx, httpx2, pytest, requests
URL = "https://api.example.com/a?b=c"
GET = f"import urllib.request; print(urllib.request.urlopen({URL!r}).read().decode(), end='')"

async def with_aiohttp():
    async with aiohttp.ClientSession(trust_env=True) as client:
        return await (await client.get(URL)).read()

WAYS = {
    "httpx": lambda: httpx.get(URL, timeout=None).content,
    "httpx2": lambda: asyncio.run(httpx2.AsyncClient(timeout=None).get(URL)).content,
    "requests": lambda: requests.get(URL).content,
    "urllib": lambda: urllib.request.urlopen(URL).read(),
    "aiohttp": lambda: asyncio.run(with_aiohttp()),
    "child": lambda: subprocess.check_output(["python", "-c", GET]),
}

@pytest.mark.verbatim
@pytest.mark.filterwarnings("error::urllib3.exceptions.InsecureRequestWarning")
@pytest.mark.parametrize("way", WAYS)
def test_it(way, verbatim):
    assert WAYS[way]() == b"api.example.com/a?b=c"
    assert [request.url for request in verbatim.requests] == [URL]
"""
    with internet(["api.example.com"], lambda request: (200, {}, f"{request.host}{request.path}".encode())) as net:
        net.env["PATH"] = f"{net.tools}/frameworks/bin:{net.env['PATH']}"
        shutil.copytree(ROOT / "python/pytest_verbatim", net.folder / "pytest_verbatim")
        (net.folder / "test_it.py").write_text(source)
        command = ["python", "-m", "pytest", "-p", "pytest_verbatim.plugin"]
        assert "6 recorded" in net.run(*command).stdout
        for env in [{}, {"https_proxy": "http://127.0.0.1:9"}]:
            assert "6 replayed" in net.run(*command, env=env).stdout
        assert len(net.requests) == 6


def test_a_library_is_seen_although_the_test_is_the_first_to_import_it(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        @pytest.mark.verbatim
        def test_it(verbatim):
            assert not {{"aiohttp", "httpcore", "httpcore2", "urllib3"}} & sys.modules.keys()
            import aiohttp, httpx, httpx2, requests

            async def get():
                async with aiohttp.ClientSession() as client:
                    await (await client.get(SITE)).read()

            asyncio.run(get())
            for library in [httpx, httpx2, requests]:
                library.get(SITE, timeout=None)
            assert len(verbatim.requests) == 4
        """,
    )
    suite()
    suite.replay()


def test_a_pool_is_live_for_unmarked_tests_alone(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        import aiohttp, httpx, requests
        clients = [httpx.Client(timeout=None), requests.Session()]
        loop = asyncio.new_event_loop()

        async def get(path):
            if len(clients) == 2:
                clients.append(aiohttp.ClientSession())
            return await (await clients[2].get(SITE + path)).json()

        @pytest.mark.parametrize("path", ["/before", pytest.param("/marked", marks=pytest.mark.verbatim), "/after"])
        def test_it(path):
            answers = [client.get(SITE + path).json() for client in clients[:2]] + [loop.run_until_complete(get(path))]
            assert [answer["path"] for answer in answers] == [path] * 3
            assert not [name for name in os.environ if "proxy" in name.lower()]
        """,
    )
    suite()
    suite.site.paths.clear()
    suite()
    assert suite.site.paths == ["/before"] * 3 + ["/after"] * 3


def test_a_thread_that_a_replayed_test_leaves_behind_serves_only_unmarked_tests(suite):
    suite.write(
        "conftest.py",
        f"""{HEAD}
        pool = ThreadPoolExecutor(1)

        def get(path):
            return pool.submit(lambda: urllib.request.urlopen(SITE + path).read())

        def pytest_unconfigure():
            print(get("/at-the-end").exception())
        """,
    )
    suite.write(
        "test_it.py",
        """
        import pytest
        from conftest import get

        @pytest.mark.parametrize("path", [pytest.param("/marked", marks=pytest.mark.verbatim), "/unmarked"])
        def test_it(path):
            get(path).result()
        """,
    )
    suite()
    suite.site.paths.clear()
    assert "a replayed test left running" in suite()
    assert suite.site.paths == ["/unmarked"]


def test_a_replay_refuses_other_connections_unless_they_are_allowed(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        def unix():
            with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as client:
                server.bind(f"{{os.getpid()}}.sock")
                server.listen()
                client.connect(f"{{os.getpid()}}.sock")

        WAYS = {{
            "tcp": lambda: socket.create_connection(("127.0.0.1", PORT)).close(),
            "udp": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("127.0.0.1", PORT)),
            "asyncio": lambda: asyncio.run(asyncio.open_connection("127.0.0.1", PORT)),
            "unix": unix,
        }}

        @pytest.mark.verbatim
        @pytest.mark.parametrize("way", WAYS)
        def test_it(way):
            urllib.request.urlopen(SITE).read()
            try:
                WAYS[way]()
            except OSError:
                pass
        """,
    )
    assert "a connection to localhost was not recorded" in suite()
    output = suite.replay(status=1)
    assert "4 failed" in output and "@pytest.mark.verbatim(allow=['localhost'])" in output

    suite.write("pytest.ini", "[pytest]\nverbatim_allow = localhost *.sock\n")
    suite.site.paths.clear()
    assert "4 removed" in suite("--verbatim=all")
    suite(env={"CI": "true"})
    assert len(suite.site.paths) == 8 and suite.files() == {}


def test_a_replay_refuses_a_lookup_before_it_is_made(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        from socket import gethostbyname

        WAYS = [lambda name: socket.getaddrinfo(name, 1), gethostbyname, lambda name: socket.socket().connect((name, 1))]

        @pytest.mark.verbatim
        @pytest.mark.parametrize("way", range(3))
        def test_it(way):
            WAYS[way]("database.invalid")
        """,
    )
    # With only loopback, a lookup that got through could reach nobody.
    alone = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    output = suite.run(*alone, suite.python, "-m", "pytest", "--verbatim=none", status=1)
    assert "3 failed" in output and "allow=['database.invalid']" in output and "allow=['database.invalid:1']" in output


def test_clients_made_at_import_replay_with_no_key_and_others_see_none(suite):
    suite.write("app.py", "import anthropic, openai\nclients = openai.OpenAI(), anthropic.Anthropic()")
    suite.write("conftest.py", "import app")
    suite.write(
        "test_it.py",
        f"""{HEAD}
        from app import clients
        ASKED = dict(model="m", max_tokens=9, messages=[{{"role": "user", "content": "Weather?"}}])

        @pytest.mark.verbatim
        def test_it(verbatim):
            [call] = clients[0].chat.completions.create(**ASKED).choices[0].message.tool_calls
            assert verbatim.tool_calls[0].result is None
            turn = [{{"role": "assistant", "tool_calls": [call]}}, {{"role": "tool", "tool_call_id": call.id, "content": "sun"}}]
            list(clients[0].chat.completions.create(**ASKED | {{"messages": ASKED["messages"] + turn}}, stream=True))
            clients[1].messages.create(**ASKED)

            first, second, third = verbatim.model_calls
            assert (first.model, first.stop, first.messages[0].text) == ("m", "tool_calls", "Weather?")
            assert (second.text, third.usage.output_tokens) == ("It is sunny.", 1)
            answered, unanswered = verbatim.tool_calls
            assert (answered.name, answered.arguments, answered.result.content) == ("weather", {{"city": "Bern"}}, "sun")
            assert unanswered.result is None
            assert first.request.json()["max_tokens"] == 9 and first.request.status == 200
            assert first.request.is_replayed != verbatim.is_live

        def test_unmarked():
            assert "placeholder" not in str(os.environ)

        @pytest.mark.skipif("OPENAI_API_KEY" not in os.environ, reason="needs a key")
        def test_with_a_key():
            assert os.environ["OPENAI_API_KEY"] == "{KEY}"
        """,
    )
    assert "OPENAI_API_KEY" in suite(status=4), "a project with no journal is left as it is"
    assert "3 passed" in suite(env={"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY})
    assert not any(KEY.encode() in content for content in suite.files().values())
    assert "2 passed, 1 skipped" in suite.replay()


def test_a_placeholder_hides_no_key_that_the_suite_sets_itself(suite):
    suite.write("journals/test_other/test_other.vbj", "")
    suite.write(".env", "OPENAI_API_KEY=from-the-file\n")
    suite.write("conftest.py", "import os\nos.environ.setdefault('ANTHROPIC_API_KEY', 'dummy')")
    suite.write(
        "test_it.py",
        """
        import os
        seen = dict(os.environ)

        def test_it():
            assert seen.get("OPENAI_API_KEY") is None
            assert seen["ANTHROPIC_API_KEY"] == os.environ["ANTHROPIC_API_KEY"] == "dummy"
            assert seen.get("GOOGLE_API_KEY") is None
        """,
    )
    suite(env={"GEMINI_API_KEY": KEY})
