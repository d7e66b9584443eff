"""Running a user's Python file to get a policy out of it."""

import hashlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

USERS_CODE = "__klcontrol_user__"  # marks the file's globals, so that errors can point into it


def named_in_file(path: Path, name: str) -> Any:
    """Run a file as a module, and return what it calls ``name``, which may hold dots."""
    from inference.errors import unknown

    path = path.resolve()
    module_name = "klcontrol_user_" + hashlib.sha256(bytes(path)).hexdigest()[:12]
    module = ModuleType(module_name)
    vars(module).update({"__file__": str(path), USERS_CODE: True})
    sys.modules[module_name] = module  # dataclasses and pickle look their module up
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))  # as when Python runs the file
    # Compiled afresh: cached bytecode misses an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    found: Any = module
    for part in name.split("."):
        if not hasattr(found, part):
            public = [key for key in dir(found) if key[0] != "_" and callable(getattr(found, key))]
            problem = unknown("name", part, public) if public else f"nothing is named {part!r}"
            raise ValueError(f"{path.name}: {problem}")
        found = getattr(found, part)
    return found
