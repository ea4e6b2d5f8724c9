"""Creating a plugin package from a template in `gentk/plugin`."""

import re
from pathlib import Path

from gentk.errors import GentkError
from gentk.registry.discovery import get_registry

_PLUGIN_PACKAGE = Path(__file__).parents[1] / "plugin"


def create_plugin(name: str, *, pretrained: bool = False) -> Path:
    """Write ./gentk-NAME."""
    name = name.removeprefix("gentk-")
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > 40:
        raise GentkError(
            f"'{name}' cannot name a model. Use up to 40 lowercase letters, digits and hyphens,"
            " starting with a letter, as in my-vae."
        )
    if name in get_registry().models or name == "cli":
        raise GentkError(f"The name '{name}' is taken. Choose another.")
    if (directory := Path(f"gentk-{name}")).exists():
        raise GentkError(f"{directory} exists already. Remove it, or choose another name.")

    def substitute_name(text: str) -> str:
        return re.sub(
            r"(_?)mymodel", lambda m: f"_{name}".replace("-", "_") if m[1] else name, text
        )

    template = _PLUGIN_PACKAGE / ("pretrained_template" if pretrained else "template")
    for file in template.rglob("*"):
        if file.suffix in (".py", ".md", ".toml"):
            destination = directory / substitute_name(file.relative_to(template).as_posix())
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.write_text(substitute_name(file.read_text("utf-8")), "utf-8")
    return directory
