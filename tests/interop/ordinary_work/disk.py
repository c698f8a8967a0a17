"""Jobs in a writable folder."""

import encodings.cp437  # noqa: F401 (`zipfile` imports it late, and only what is imported here is built in)
import errno
import gzip  # noqa: F401 (the same goes for `tarfile`)
import io
import os
import shutil
import sqlite3
import tarfile
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path


def attempt(action: Callable[[], object]) -> str:
    try:
        return repr(action())
    except OSError as error:
        return errno.errorcode[error.errno or 0]


def tree(folder: str) -> dict[str, str]:
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): path.read_text() for path in sorted(files)}


def database(folder: str) -> object:
    with closing(sqlite3.connect(f"{folder}/notes.db")) as connection:
        connection.execute("create table notes(number integer primary key, text)")
        connection.executemany("insert into notes(text) values (?)", [(f"note {n}" * 20,) for n in range(200)])
        connection.commit()
        connection.execute("delete from notes")
        connection.rollback()
        connection.execute("delete from notes where number % 2")
        connection.commit()
    with closing(sqlite3.connect(f"{folder}/notes.db")) as connection:
        queries = ["select count(*), sum(length(text)) from notes", "pragma integrity_check"]
        return [os.listdir(folder), *(connection.execute(query).fetchall() for query in queries)]


def archives(folder: str) -> object:
    members = {"a.txt": b"one", "deep/er/é.txt": b"two" * 5000}
    with tarfile.open(f"{folder}/a.tar.gz", "w:gz") as tar, zipfile.ZipFile(f"{folder}/a.zip", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            member.mtime = 1_000_000
            tar.addfile(member, io.BytesIO(content))
            archive.writestr(name, content, zipfile.ZIP_DEFLATED)
    with zipfile.ZipFile(f"{folder}/a.zip", "a") as archive:
        archive.writestr("added.txt", "three")
    with tarfile.open(f"{folder}/a.tar.gz") as tar, zipfile.ZipFile(f"{folder}/a.zip") as archive:
        tar.extractall(f"{folder}/out/tar")
        archive.extractall(f"{folder}/out/zip")
    return [tree(f"{folder}/out"), os.stat(f"{folder}/out/tar/a.txt").st_mtime]


def temporary_files(folder: str) -> object:
    seen: list[object] = []
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with tempfile.NamedTemporaryFile("w+", dir=scratch, delete=False) as named:
            named.write("kept")
        os.replace(named.name, f"{folder}/kept.txt")
        with tempfile.TemporaryFile(dir=scratch) as unnamed:
            unnamed.write(b"0123456789")
            unnamed.seek(4)
            seen += [unnamed.read().decode(), os.listdir(scratch)]
        shutil.copyfile(f"{folder}/kept.txt", f"{scratch}/copy.txt")
    return [*seen, tree(folder)]


def appending(folder: str) -> object:
    path = Path(folder, "log.txt")
    with path.open("ab", buffering=0) as one, path.open("a+b", buffering=0) as other:
        for file, text in [(one, b"1"), (other, b"22"), (one, b"333")]:
            file.write(text)
        other.seek(0)
        seen: list[object] = [other.read(), other.write(b"4"), other.tell()]
        with path.open("rb", buffering=0) as reader:
            seen += [reader.read(), reader.read(1), one.write(b"later"), reader.read()]
            seen += [reader.seek(100), reader.read(1), reader.seek(-2, os.SEEK_END), reader.read()]
        one.truncate(2)
        one.write(b"end")
    with path.open("r+b") as editor:
        editor.seek(8)
        editor.write(b"gap")
    return [repr(value) for value in [*seen, path.read_bytes()]]


def paths(folder: str) -> object:
    os.makedirs(f"{folder}/a/b", exist_ok=True)
    os.chdir(folder)
    Path("a/file").write_text("text")
    for target, link in [("a/file", "link"), ("missing", "dangling"), ("loop", "loop"), ("a/b", "shortcut")]:
        os.symlink(target, link)
    names = ["a", "a/", "a/.", "a/b/..", "a//file", "a/file/", "a/file/x", "missing", "missing/x", "n" * 300]
    names += ["link", "link/", "dangling", "loop", "shortcut/", "shortcut/../file", folder, f"{folder}/"]
    looks: dict[str, Callable[[str], object]] = {
        "stat": lambda name: os.stat(name).st_mode,
        "lstat": lambda name: os.lstat(name).st_mode,
        "readlink": os.readlink,
        "realpath": os.path.realpath,
    }
    uses: dict[str, Callable[[str], object]] = {
        "read": lambda name: os.read(os.open(name, os.O_RDONLY), 10),
        "list": lambda name: sorted(os.listdir(name)),
    }
    seen = {f"{verb} {name}": attempt(partial(act, name)) for verb, act in (looks | uses).items() for name in names}
    for above in Path(folder).parents:
        seen |= {f"{verb} {above}": attempt(partial(look, str(above))) for verb, look in looks.items()}
    changes: list[Callable[[], object]] = [
        lambda: os.mkdir("a"),
        lambda: os.mkdir(folder),
        lambda: os.mkdir("missing/x"),
        lambda: os.rmdir("a"),
        lambda: os.rmdir("a/file"),
        lambda: os.remove("a/b"),
        lambda: os.remove("a/file/"),
        lambda: os.rename("a/file", "a/b"),
        lambda: os.rename("a", "a/b/c"),
        lambda: os.open("link", os.O_CREAT | os.O_EXCL | os.O_WRONLY),
        lambda: os.open("a", os.O_WRONLY),
        lambda: os.write(os.open("a/file", os.O_RDONLY), b"x"),
        lambda: os.read(os.open("a/file", os.O_WRONLY), 1),
        lambda: os.link("a/file", "hard"),
        lambda: os.path.samefile("hard", "link"),
        lambda: Path("dangling").write_text("made"),
        lambda: os.rmdir("a/b/"),
    ]
    return [seen, [attempt(change) for change in changes]]


def read(path: str) -> object:
    return [attempt(lambda: os.stat(path)), attempt(Path(path).read_text)]


JOBS = [database, archives, temporary_files, appending, paths, read]
