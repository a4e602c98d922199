"""Settings as TOML, in and out."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import tomli_w

from layerwise.base.errors import UserError
from layerwise.base.settings import Settings

SettingsT = TypeVar("SettingsT", bound=Settings)


def configured(defaults: SettingsT, path: Path | None, **flags: Any) -> SettingsT:
    """The defaults, changed by the file if there is one, and then by each flag that was given."""
    given = {name: value for name, value in flags.items() if value is not None}
    if path is None:
        return defaults.but(**given)
    try:
        in_file = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read the settings file {path}: {error.strerror}. Check --config.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. `layerwise settings` prints an example."
        ) from None
    try:
        # Checked together, since one may be right only with the other.
        return defaults.but(**in_file | given)
    except UserError as error:
        raise UserError(f"in {path}{' with the flags given' * bool(given)}, {error}") from None


def settings_toml(settings: dict[str, Any]) -> str:
    """TOML has no null, so settings that are unset are named in a comment."""
    unset = ", ".join(_unset(settings))
    return tomli_w.dumps(_set_only(settings)) + (f"\n# Also there to be set: {unset}\n" if unset else "")


def _set_only(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _set_only(inner) for key, inner in value.items() if inner is not None}
    return [_set_only(inner) for inner in value] if isinstance(value, list) else value


def _unset(settings: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _unset(value, f"{prefix}{key}.")
        elif value is None:
            yield prefix + key
