"""Names the journals of a fixture that is wider than one test."""

import inspect
import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from .journals import short_digest

# pytest runs these functions and their teardowns through fixtures of its own.
_XUNIT = re.compile(r"_(?:xunit|unittest)_(setup_module|setup_class|setUpClass)_fixture_")


def source_of(definition: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> Path | None:
    """The fixture's file, unless it belongs to an installed plugin, such as one that starts containers."""
    if _XUNIT.match(definition.argname):
        return Path(request.node.path)
    code = getattr(inspect.unwrap(definition.func), "__code__", None)
    if code is None or {"site-packages", "dist-packages"} & set(Path(code.co_filename).parts):
        return None
    return Path(code.co_filename)


def name_of(definition: pytest.FixtureDef[Any], request: pytest.FixtureRequest, source: Path) -> str:
    if xunit := _XUNIT.match(definition.argname):
        return xunit[1]
    name = definition.argname
    qualified = inspect.unwrap(definition.func).__qualname__
    is_method = "." in qualified.rpartition("<locals>.")[2]
    # Such a fixture can be in use beside another of its name.
    if name in definition.argnames or (is_method and request.scope != "class"):
        place = os.path.relpath(source, request.node.path)
        name += "-" + short_digest(f"{place}::{qualified}")
    return f"{name}[{_parameter(definition, request)}]" if hasattr(request, "param") else name


def _parameter(definition: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> str:
    # Each test numbers its indirect parameters from 0, so only their values tell them apart.
    if definition.params is None:
        with suppress(TypeError, ValueError):
            return short_digest(json.dumps(request.param))
    return str(getattr(request, "param_index", 0))
