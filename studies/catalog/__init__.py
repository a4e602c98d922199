"""The built-in studies. Each is a folder here, or a single file, and is found without being listed."""

import ast
import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from studies.study.study import Study

DECORATOR = "register_study"


def questions() -> dict[str, str]:
    """Each study's name and question, read from its source so that `--help` need not import torch."""
    return dict(sorted(pair for module, source in _sources().items() for pair in _declared(module, source)))


def load() -> None:
    """Register them all."""
    for module in _sources():
        importlib.import_module(f"{__name__}.{module}")


def find_study(name: str) -> "type[Study[Any, Any]]":  # noqa: UP037
    """The study of this name, whether it is built in or a plugin has registered it."""
    # Both import torch, which `--help` must not wait for.
    from layerwise.base.errors import unknown_name
    from studies.study.study import STUDIES

    load()
    if name not in STUDIES:
        raise unknown_name("study", name, STUDIES)
    return STUDIES[name]


def _sources() -> dict[str, bytes]:
    """The source of each module that may register a study, by its name within this package."""
    here, found = Path(__file__).parent, {}
    for path in sorted([*here.glob("[a-z]*.py"), *here.glob("[a-z]*/[a-z_]*.py")]):
        if DECORATOR.encode() in (source := path.read_bytes()):
            found[".".join(path.relative_to(here).with_suffix("").parts).removesuffix(".__init__")] = source
    return found


def _declared(module: str, source: bytes) -> Iterator[tuple[str, str]]:
    try:
        body = ast.parse(source).body
    except SyntaxError:  # `load` reports it. A half-written study must not stop the other commands.
        return
    for node in body:
        if isinstance(node, ast.ClassDef) and any(
            ast.unparse(decorator).endswith(DECORATOR) for decorator in node.decorator_list
        ):
            # Only an import would reveal a computed name, so the folder's stands in for it.
            name = _strings([*body, *node.body]).get("name", module.partition(".")[0].replace("_", "-"))
            yield name, " ".join((ast.get_docstring(node) or name).split("\n\n")[0].split())


def _strings(statements: list[ast.stmt]) -> dict[str, str]:
    """The names to which these statements assign a string, directly or through an earlier name."""
    found: dict[str, str] = {}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value):
                if isinstance(value, ast.Constant) and isinstance(value.value, str):
                    found[target] = value.value
                elif isinstance(value, ast.Name) and value.id in found:
                    found[target] = found[value.id]
    return found
