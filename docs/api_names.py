"""Tells mkdocstrings, which reads the source without running it, which names are public."""

import griffe

import jhough


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg, **_):
        """Adds the names that the package loads lazily, and lists those at the top level only."""
        if pkg.name == "jhough":
            pkg.exports = list(jhough._HOME)
            for name, module in jhough._HOME.items():
                pkg.set_member(name, griffe.Alias(name, f"jhough.{module}.{name}"))
                if exports := pkg[module].exports:
                    pkg[module].exports = [other for other in exports if str(other) != name]

    def on_attribute_instance(self, *, attr, **_):
        """Shows a public constant even if it has no docstring."""
        if attr.parent.is_module and not attr.docstring:
            attr.docstring = griffe.Docstring("", parent=attr)
