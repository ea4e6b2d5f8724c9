"""Writes the last section of plugins.md from the source: python docs/write_reference.py"""

import ast
import functools
import importlib.util
import itertools
import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

PAGE = Path(__file__).with_name("plugins.md")
HEADING = "## Reference\n"
HOOKS_MODULE = "gentk.registry.hooks"
SHOWN_DECORATORS = ("property", "classmethod", "staticmethod", "cached_property")


def list_documented_modules():
    """Return the modules that import-linter lets a plugin import, and `gentk.testing`."""
    config = tomllib.loads((PAGE.parents[1] / "pyproject.toml").read_text("utf-8"))
    contracts = config["tool"]["importlinter"]["contracts"]
    allowed = [line for contract in contracts for line in contract.get("ignored_imports", ())]
    return [*(line.rpartition(" ")[2] for line in allowed), "gentk.testing"]


@functools.cache
def parse_module(module):
    """Return the source lines and the syntax tree of `module`."""
    source = Path(importlib.util.find_spec(module).origin).read_text("utf-8")
    return source.splitlines(), ast.parse(source)


def get_defined_names(node):
    match node:
        case ast.FunctionDef() | ast.ClassDef():
            return [node.name]
        case (
            ast.TypeAlias(name=target) | ast.AnnAssign(target=target) | ast.Assign(targets=[target])
        ):
            return [part.id for part in ast.walk(target) if isinstance(part, ast.Name)]
    return []


def list_exports(module):
    """Return `__all__`, or else the public names that `module` defines or re-exports with `as`."""
    names = []
    for node in parse_module(module)[1].body:
        if get_defined_names(node) == ["__all__"]:
            return ast.literal_eval(node.value)
        names += get_defined_names(node)
        if isinstance(node, ast.ImportFrom):
            names += [alias.name for alias in node.names if alias.asname == alias.name]
    return [name for name in names if not name.startswith("_")]


def find_definition(module, name):
    """Return the defining module and node of `name`, or None if it is not gentk's."""
    tree = parse_module(module)[1]
    for node in tree.body:
        if name in get_defined_names(node):
            return module, node
    for node in ast.walk(tree):
        is_gentk_import = isinstance(node, ast.ImportFrom) and node.module.startswith("gentk")
        if is_gentk_import and name in (alias.name for alias in node.names):
            return find_definition(node.module, name)
    return None


def format_docstring(node):
    docstring = ast.get_docstring(node)
    return [f'"""{docstring}' + "\n" * ("\n" in docstring) + '"""'] if docstring else []


def format_members(module, node):
    """Return name -> stub for the public members of a class, including those of gentk's bases."""
    members = {}
    for base in node.bases:
        name = ast.unparse(base.value if isinstance(base, ast.Subscript) else base)
        if definition := find_definition(module, name):
            members |= format_members(*definition)
    for child in node.body:
        for name in get_defined_names(child):
            if not name.startswith("_") or name in ("__init__", "__call__", "__len__"):
                members[name] = format_stub(module, child)
    return members


def format_stub(module, node):
    """Return a definition without function bodies, private members and external decorators."""
    if not isinstance(node, ast.FunctionDef | ast.ClassDef):
        preceding_lines = reversed(parse_module(module)[0][: node.lineno - 1])
        comments = itertools.takewhile(lambda line: line.strip().startswith("#:"), preceding_lines)
        return "\n".join([*(line.strip() for line in reversed(list(comments))), ast.unparse(node)])
    decorators = [
        decorator
        for decorator in node.decorator_list
        if ast.unparse(decorator).endswith(SHOWN_DECORATORS)
        or ast.unparse(decorator).startswith("dataclass")
    ]
    fields = {name: getattr(node, name) for name in node._fields}
    header = type(node)(**fields | {"body": [], "decorator_list": decorators})
    body = format_docstring(node)
    if isinstance(node, ast.ClassDef):
        body += format_members(module, node).values()
    indented_body = textwrap.indent("\n".join(body or ["..."]), "    ")
    return f"{ast.unparse(ast.fix_missing_locations(header))}\n{indented_body}"


def format_section(title, module, names):
    stubs = dict.fromkeys(format_stub(*find_definition(module, name)) for name in names)
    command = [
        sys.executable,
        "-m",
        "ruff",
        "format",
        "--stdin-filename",
        str(PAGE.with_suffix(".py")),
    ]
    code = subprocess.check_output(command, input="\n".join(stubs), encoding="utf-8")
    return f"### {title}\n\n```python\n{code}```"


def render_page():
    hook_names = [name for name in list_exports(HOOKS_MODULE) if name.startswith("gentk_")]
    sections = [
        "Generated from the source by `make format`. A field without a default is required, and a"
        " class lists\nits inherited members too. A hook may leave out any of its arguments.",
        format_section("Hook signatures", HOOKS_MODULE, hook_names),
        *(
            format_section(f"`{name}`", name, list_exports(name))
            for name in list_documented_modules()
        ),
    ]
    manual = PAGE.read_text("utf-8").partition(HEADING)[0]
    return "\n\n".join([manual + HEADING.rstrip(), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
