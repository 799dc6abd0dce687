"""The source that a module was imported from, which its file may no longer hold."""

import ast
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import psutil

from dragonfly_env import InputError

_CLOCK_SLACK = 2  # Seconds. A process's start is known no better.
_imported: dict[str, tuple[Any, bytes | None]] = {}
"""By module: its spec, which a reload replaces, and its source, or None if that was never seen."""


def loaded_source(module: Any, must_be_current: bool) -> bytes | None:
    """The source of the code that runs in this process."""
    file, name = Path(module.__file__), module.__name__
    if name not in _imported or _imported[name][0] is not module.__spec__:
        source = file.read_bytes()
        is_older = file.stat().st_mtime < psutil.Process().create_time() - _CLOCK_SLACK
        is_script = name in ("__main__", "__mp_main__")  # It was read as the process began.
        is_loaded = is_older or is_script or file.suffix != ".py" or _agrees(module, source)
        _imported[name] = module.__spec__, source if is_loaded else None
    if must_be_current and _imported[name][1] != file.read_bytes():
        raise InputError(
            f"{file} has changed since it was imported, so its old code would run. Call "
            f"importlib.reload({name}), or restart Python."
        )
    return _imported[name][1]


def _agrees(module: ModuleType, source: bytes) -> bool:
    """Whether the module has this source's functions, and its literal constants and defaults."""
    try:
        tree = ast.parse(source)
        codes = set(_codes(compile(source, str(module.__file__), "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return False
    assigned = Counter(
        node.id if isinstance(node, ast.Name) else node.attr
        for node in ast.walk(tree)
        if isinstance(node, ast.Name | ast.Attribute) and not isinstance(node.ctx, ast.Load)
    )

    def checks(body: list[ast.stmt], namespace: Mapping[str, Any]) -> Iterator[bool]:
        for own in namespace.values():
            function = inspect.unwrap(own) if inspect.isfunction(own) else None
            if inspect.isfunction(function) and function.__code__.co_filename == module.__file__:
                yield function.__code__ in codes
        for name, node in {_name_of(node): node for node in body}.items():
            own = namespace.get(name)
            if not name or (name.startswith("__") and not name.endswith("__")):
                continue
            if isinstance(node, ast.Assign | ast.AnnAssign):
                # A counter or a list that the module changes as it runs says nothing.
                is_constant = name.isupper() or isinstance(own, int | float | str | tuple)
                if assigned[name] == 1 and is_constant:
                    yield _is_value(node.value, own)
            elif not assigned[name]:
                yield name in namespace
                if isinstance(node, ast.ClassDef) and isinstance(own, type):
                    yield from checks(node.body, vars(own))
                elif isinstance(node, ast.FunctionDef) and inspect.isfunction(own):
                    yield from map(_is_value, node.args.defaults, own.__defaults__ or ())
                    keywords = filter(None, node.args.kw_defaults)
                    yield from map(_is_value, keywords, (own.__kwdefaults__ or {}).values())

    return all(checks(tree.body, vars(module)))


def _name_of(node: Any) -> str:
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", node)
    return getattr(target, "id", None) or getattr(node, "name", "")


def _is_value(node: Any, value: Any) -> bool:
    """False only if the node is a literal with content, and the value is another."""
    with suppress(ValueError, TypeError):
        literal = ast.literal_eval(node)
        return literal in ([], {}) or bool(literal == value)
    return True


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)
