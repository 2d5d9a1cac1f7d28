"""Tells mkdocstrings, which reads the source without running it, which names are public."""

import inspect
import re

import griffe

import jhough

# An entry of a docstring that describes several names, as in "x, y: of one shape."
SHARED_ENTRY = re.compile(r"^    (\w+(?:, \w+)+)(: .*(?:\n {8}.*)*)", re.M)


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg, **_):
        """Lists the names of the top level there alone, and leaves the packages to their pages."""
        if pkg.name == "jhough":
            pkg.exports = [
                name for name in pkg.exports if not inspect.ismodule(getattr(jhough, str(name)))
            ]
            top = set(map(str, pkg.exports))
            for module in pkg.modules.values():
                if module.exports:
                    module.exports = [name for name in module.exports if str(name) not in top]

    def on_instance(self, *, obj, **_):
        """Gives each name of a shared entry its own, so that each is shown with its shape."""
        if obj.docstring:
            obj.docstring.value = SHARED_ENTRY.sub(
                lambda entry: "\n".join(f"    {name}{entry[2]}" for name in entry[1].split(", ")),
                obj.docstring.value,
            )

    def on_attribute_instance(self, *, attr, **_):
        """Shows a public constant even if it has no docstring."""
        if attr.parent.is_module and not attr.docstring:
            attr.docstring = griffe.Docstring("", parent=attr)
