from pathlib import Path

import wit_world
from componentize_py_types import Err


class WitWorld(wit_world.WitWorld):
    def pending(self, path: str) -> list[str]:
        try:
            lines = Path(path).read_text().splitlines()
        except OSError as error:
            raise Err(f"cannot read {path}: {error.strerror}") from error
        return [line.removeprefix("- [ ] ") for line in lines if line.startswith("- [ ] ")]
