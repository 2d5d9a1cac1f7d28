"""Writes docs/api.md from the docstrings: python docs/make_api.py"""

import ast
import inspect
import textwrap
from pathlib import Path

import jhough
import jhough.detector

MODULES = (
    jhough,
    jhough.detector,
    jhough.contrast,
    jhough.isk,
    jhough.svm,
    jhough.ops,
    jhough.metrics,
    jhough.plot,
)


def signature(name, function):
    """As the source has it, less the annotations, whose printed form varies with the versions."""
    arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.Name):  # a default that is a constant of the module
            value = inspect.unwrap(function).__globals__.get(node.id)
            node.id = repr(value) if isinstance(value, int | float | str) else node.id
    return f"{name}({ast.unparse(arguments)})"


def entry(name, value):
    if inspect.isclass(value):
        members = {k: v for k, v in vars(value).items() if isinstance(v, property) and k[0] != "_"}
        lines = [f"\n    {k}: {inspect.getdoc(v).splitlines()[0]}" for k, v in members.items()]
        body = inspect.getdoc(value) + ("\n\nProperties:" + "".join(lines) if lines else "")
    else:
        body = f"{signature(name, value)}\n\n{inspect.getdoc(value)}"
    return f"### {name}\n\n```text\n{body}\n```\n"


def reference():
    parts, seen = (
        ["# API reference\n\nMade from the docstrings by `python docs/make_api.py`.\n"],
        [],
    )
    for module in MODULES:
        parts.append(f"## {module.__name__}\n\n{inspect.getdoc(module).splitlines()[0]}\n")
        for name in module.__all__:
            value = getattr(module, name)
            defined = inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value))
            if defined and value.__module__.startswith("jhough") and value not in seen:
                seen.append(value)
                parts.append(entry(name, value))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference(), encoding="utf-8")
