"""The pytest plugin's modes, journals, failures and rules, and the pages about it."""

import re
import shlex
import shutil

import pytest
from conftest import ROOT, TOOLS
from suites import KEY, suite_in

HEAD = """
        import json, os, urllib.request, uuid
        import pytest
        pytestmark = pytest.mark.verbatim

        def post(path, **fields):
            request = urllib.request.Request(os.environ["SITE"] + path, json.dumps(fields).encode())
            request.add_header("content-type", "application/json")
            return json.load(urllib.request.urlopen(request))
"""
TWO_CALLS = f"""{HEAD}
        def test_it():
            post("/first", city="Bern")
            post("/second", city="Oslo")
"""


@pytest.fixture
def suite(tmp_path):
    with suite_in(tmp_path) as suite:
        yield suite


def test_each_mode_records_what_it_says(suite):
    suite.write("test_it.py", TWO_CALLS)
    assert "test_it.vbj" in suite.replay(status=1)
    assert "recorded journals/test_it/test_it.vbj" in suite()
    files = suite.files()
    assert sorted(files) == ["journals/test_it/test_it.txt", "journals/test_it/test_it.vbj"]
    assert "1 replayed" in suite() and len(suite.site.paths) == 2

    assert "1 unchanged" in suite("--verbatim=all", env={"CI": "true"})
    assert suite.files() == files and len(suite.site.paths) == 4

    suite.edit("test_it.py", "Oslo", "Rome")
    suite.site.paths.clear()
    assert "1 recorded" in suite("--verbatim=changed")
    assert suite.site.paths == ["/second"] and b"Rome" in suite.files()["journals/test_it/test_it.txt"]
    suite.replay()


def test_a_miss_fails_the_test_whatever_it_does_with_the_error(suite):
    handlers = {"raises": "raise", "swallows": "pass", "skips": "pytest.skip()", "expects": "pytest.xfail()"}
    test = "        def test_{}():\n            try: post('/', city='Bern')\n            except OSError: {}\n"
    suite.write("test_it.py", HEAD + "".join(test.format(*handler) for handler in handlers.items()))
    suite()
    suite.edit("test_it.py", "Bern", "Rome")
    output = suite.replay("--junit-xml=report.xml", status=1)
    assert re.search(r"^4 failed in", output, re.MULTILINE)
    for text in ["$.city", '"Bern"', '"Rome"', "@pytest.mark.verbatim(ignore="]:
        assert output.count(text) >= 4 and text in (suite.folder / "report.xml").read_text().replace("&quot;", '"')


def test_a_replay_fails_for_a_call_that_is_left_out_or_a_text_that_disagrees(suite):
    suite.write("test_it.py", TWO_CALLS)
    suite()
    suite.edit("test_it.py", 'post("/second"', 'dict(path="/second"')
    assert "/second" in suite.replay(status=1)
    suite.write("test_it.py", TWO_CALLS)
    suite.edit("journals/test_it/test_it.txt", "Oslo", "Rome")
    assert "test_it.txt" in suite.replay(status=1)


def test_a_failed_recording_is_not_kept(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        @pytest.fixture
        def bad_teardown():
            yield
            assert False

        def test_fails():
            assert not post("/")

        def test_skips():
            post("/")
            pytest.skip()

        def test_teardown(bad_teardown):
            post("/")

        def test_makes_no_call():
            pass

        def test_is_interrupted():
            post("/")
            raise KeyboardInterrupt
        """,
    )
    assert "3 discarded" in suite(status=2)
    assert suite.files() == {}
    suite.replay("-k", "no_call")


def test_an_error_from_the_server_is_kept_only_on_request(suite):
    suite.write("test_it.py", f"{HEAD}\n        def test_it():\n            pytest.raises(OSError, post, '/')")
    suite.site.status = 503
    assert "keep_errors" in suite(status=1) and suite.files() == {}
    suite.edit("test_it.py", "mark.verbatim", "mark.verbatim(keep_errors=True)")
    suite()
    suite.replay()


def test_rules_add_up_from_the_suite_to_the_test(suite):
    suite.write("pytest.ini", "[pytest]\nverbatim_ignore =\n    uuids\n")
    suite.write(
        "test_it.py",
        f"""{HEAD}
        @pytest.mark.verbatim(ignore="$.noise")
        def test_with_a_rule():
            post("/", id=str(uuid.uuid4()), noise=os.getpid())

        def test_without():
            post("/", id=str(uuid.uuid4()), noise=os.getpid())
        """,
    )
    suite()
    output = suite.replay(status=1)
    assert "1 failed, 1 passed" in output and "FAILED test_it.py::test_without" in output
    suite.edit("test_it.py", 'ignore="$.noise"', 'ignored="$.noise"')
    assert "takes only the keywords" in suite.replay("-k", "a_rule", status=1)
    suite.edit("test_it.py", 'ignored="$.noise"', 'ignore="$.noise ~ ("')
    assert "$.noise ~ (" in suite.replay("-k", "a_rule", status=1)


def test_every_parameter_has_its_own_journal_alone_and_under_xdist(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        IDS = ["plain", "a/b", "a-b", "a:b", "Up", "up", "../../x", "é\\n", "", "x" * 300, "x" * 301, "1.5"]

        @pytest.mark.parametrize("text", IDS)
        def test_it(text):
            assert json.loads(post("/", text=text)["sent"]) == {{"text": text}}

        class TestClass:
            def test_it(self):
                post("/class")
        """,
    )
    assert "verbatim: 13 recorded" in suite("-n", "2")
    names = suite.journals()
    assert len({name.casefold() for name in names}) == 13
    assert {"TestClass.test_it", "test_it[plain]", "test_it[1.5]", "test_it[..-..-x]"} < set(names)
    assert "verbatim: 13 replayed" in suite.replay("-n", "2")
    assert "verbatim: 1 replayed" in suite.replay("test_it.py::test_it[a:b]")
    assert "verbatim: 2 replayed" in suite.replay("-k", "up")


def test_fixtures_replay_whichever_test_sets_them_up(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        @pytest.fixture(scope="module")
        def shared():
            yield post("/create")
            post("/delete")

        @pytest.fixture(scope="session")
        def late():
            return post("/late")

        @pytest.fixture
        def own():
            yield post("/open")
            post("/close")

        def test_one(shared, own, request):
            assert request.getfixturevalue("late")["path"] == "/late"
            post("/one")

        def test_two(shared, late):
            assert shared["path"] == "/create"
            post("/two")
        """,
    )
    suite()
    assert suite.journals() == ["fixture-late", "fixture-shared", "fixture-shared-teardown", "test_one", "test_two"]
    assert b"/close" in suite.files()["journals/test_it/test_one.txt"]
    for selected in ["one", "two", "test"]:
        suite.replay("-k", selected)
    suite.edit("test_it.py", "/create", "/make")
    assert "/make" in suite.replay(status=1)


SHARED = f"""{HEAD}
        @pytest.fixture(scope="module")
        def shared():
            assert "FAILS_EARLY" not in os.environ
            post("/create")
            yield
            post("/stop")
            assert "FAILS_LATE" not in os.environ
            post("/delete")

        def test_it(shared):
            pass
"""


def test_a_fixture_must_make_its_recorded_calls(suite):
    suite.write("test_it.py", SHARED)
    suite()
    suite.edit("test_it.py", 'post("/create")', "pass")
    assert "never asked for" in suite.replay(status=1)
    assert "1 removed" in suite("--verbatim=changed")
    suite.replay()


def test_a_fixture_that_fails_keeps_its_journals_and_shows_its_own_error(suite):
    suite.write("test_it.py", SHARED)
    suite()
    files = suite.files()
    for variable in ["FAILS_EARLY", "FAILS_LATE"]:
        for mode in ["all", "none"]:
            output = suite(f"--verbatim={mode}", env={variable: "1"}, status=1)
            assert "AssertionError" in output and "never asked for" not in output
            assert suite.files() == files


def test_changed_makes_a_teardown_live_only_after_a_live_setup(suite):
    suite.write("test_it.py", SHARED)
    suite()
    suite.site.paths.clear()
    suite("--verbatim=changed")
    assert suite.site.paths == []
    suite.edit("test_it.py", "/create", "/make")
    suite("--verbatim=changed")
    assert suite.site.paths == ["/make", "/stop", "/delete"]


def test_setup_functions_of_modules_and_classes_are_replayed(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        import unittest

        def setup_module(): post("/module")
        def teardown_module(): post("/end")

        class TestPlain:
            def setup_class(cls): post("/class")
            def test_it(self): pass

        class TestUnit(unittest.TestCase):
            @classmethod
            def setUpClass(cls): post("/unit")
            def test_it(self): pass
        """,
    )
    assert "4 recorded" in suite()
    assert "4 replayed" in suite.replay()


def test_fixtures_of_one_name_have_their_own_journals(suite):
    base = '\n        @pytest.fixture(scope="module")\n        def thing(): post("/base")'
    suite.write("conftest.py", HEAD + base)
    suite.write(
        "test_it.py",
        f"""{HEAD}
        @pytest.fixture(scope="module")
        def thing(thing): post("/extended")

        @pytest.fixture(scope="module")
        def city(request): post("/city", name=request.param)

        @pytest.mark.parametrize("city", ["Bern"], indirect=True)
        def test_one(thing, city): pass

        @pytest.mark.parametrize("city", ["Oslo"], indirect=True)
        def test_two(city): pass

        class TestIt:
            @pytest.fixture(scope="module")
            @staticmethod
            def thing(): post("/own")

            def test_three(self, thing): pass
        """,
    )
    assert "5 recorded" in suite()
    for selected in ["one", "two", "three", "test"]:
        suite.replay("-k", selected)


def test_an_expected_failure_neither_loses_a_journal_nor_excuses_a_bad_one(suite):
    suite.write(
        "test_it.py",
        f"""{HEAD}
        @pytest.mark.xfail
        def test_it():
            assert "NO_START" not in os.environ
            post("/first")
            assert "NO_KEY" not in os.environ
            assert not post("/second")
        """,
    )
    suite()
    files = suite.files()
    for mode, variable in [("all", "NO_START"), ("all", "NO_KEY"), ("changed", "NO_START")]:
        assert "1 discarded" in suite(f"--verbatim={mode}", env={variable: "1"})
        assert suite.files() == files
    suite.edit("test_it.py", "/second", "/other")
    assert "1 recorded" in suite("--verbatim=changed")
    suite.edit("journals/test_it/test_it.txt", "/first", "/wrong")
    assert "does not agree" in suite.replay(status=1)


def test_a_secret_that_a_test_puts_in_a_variable_is_masked(suite):
    secret = "x9Qw8Er7Ty6Ui5Op4As3"
    suite.write(
        "test_it.py",
        f"""{HEAD}
        def test_it(monkeypatch):
            monkeypatch.setenv("SHOP_API_KEY", "{secret}")
            post("/", text="Use " + os.environ["SHOP_API_KEY"])
        """,
    )
    suite()
    assert b"Use [SHOP_API_KEY]" in suite.files()["journals/test_it/test_it.txt"]
    assert not any(secret.encode() in content for content in suite.files().values())
    suite.replay()


def test_a_suite_with_no_mark_needs_no_binary_and_is_left_alone(suite):
    suite.write("test_it.py", "import socket\ndef test_it(): assert 'connect' not in vars(socket.socket)")
    assert "verbatim" not in suite(env={"PATH": "/nowhere"})
    suite.write("test_it.py", TWO_CALLS)
    assert "nor on PATH" in suite(env={"PATH": "/nowhere"}, status=1)


def test_the_documented_example_records_replays_and_notices_a_change(suite):
    shutil.copytree(ROOT / "examples/pytest", suite.folder, dirs_exist_ok=True, ignore=lambda *_: ["journals"])
    assert (suite.folder / "test_triage.py").read_text() in (ROOT / "docs/test/pytest.md").read_text()
    suite.site.script = ["Bug"]
    suite(env={"OPENAI_API_KEY": KEY})
    suite.replay()
    suite.edit("triage.py", "bug or feature", "bug or wish")
    assert "$.messages[0].content" in suite.replay(status=1)


def test_the_documented_move_from_pytest_recording_needs_no_key(suite):
    suite.python = TOOLS / "frameworks/bin/python"
    suite.env["PATH"] = f"{suite.python.parent}:{suite.env['PATH']}"
    suite.site.script = ["Bug"]
    suite.write("tests/triage.py", (ROOT / "examples/pytest/triage.py").read_text())
    suite.write(
        "tests/test_it.py",
        """
        import os, pytest, requests
        from triage import triage

        @pytest.fixture(scope="module")
        def vcr_config():
            return {"filter_headers": ["authorization"]}

        @pytest.mark.vcr
        @pytest.mark.parametrize("report", ["It crashes", "a/b: é"])
        def test_it(report):
            assert triage(report) == "Bug"

        @pytest.mark.vcr()
        class TestTool:
            def test_it(self):
                assert requests.get(os.environ["SITE"] + "/packed").json()["path"] == "/packed"
                assert requests.get(os.environ["SITE"] + "/moved").json()["path"] == "/here"
        """,
    )
    suite("--record-mode=once", env={"OPENAI_API_KEY": KEY})
    suite.site.paths.clear()

    steps = (ROOT / "docs/test/from-vcr.md").read_text().split("\n## Move the suite\n")[1].split("\n## ")[0]
    commands = re.findall(r"^\$ (.*)", steps, re.MULTILINE)
    assert [shlex.split(command)[0] for command in commands] == ["verbatim", "grep", "pytest", "pytest", "rm"]
    for command in commands:
        suite.run("sh", "-c", command)
    assert suite.site.paths == [] and len(suite.files()) == 6
    assert "verbatim: 3 replayed" in suite.replay()
