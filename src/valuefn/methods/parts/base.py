"""How a part is named, stored and found again."""

import pkgutil
from collections.abc import Mapping
from typing import Any, Self

from valuefn.core.settings import Choice, Settings, parse_pairs, spelled
from valuefn.errors import InputError, search_working_folder


class Part(Choice):
    """One of a family of parts. A user's own is named `module:Class`.

    As text, its settings follow a colon. Semicolons may part them, as inside a method's text they must.
    """

    def __init_subclass__(cls) -> None:
        if not {"family", "name"} & vars(cls).keys():
            cls.name = f"{cls.__module__}:{cls.__name__}"
        super().__init_subclass__()

    @classmethod
    def read(cls, given: Any) -> "Self | Unimported":
        """`parse`, which also takes a class and `module:Class`. It imports nothing."""
        given = given() if isinstance(given, type) and issubclass(given, cls) else given
        given = given.replace(";", ",") if isinstance(given, str) else given
        if isinstance(given, str) and ":" in given and "=" not in given.split(":")[1]:
            module, name, text = [*given.split(":", 2), ""][:3]
            given = {"name": f"{module}:{name}", **parse_pairs(text.split(",") if text else [])}
        if isinstance(given, Mapping) and ":" in (name := str(given.get("name"))):
            options = {key: value for key, value in given.items() if key != "name"}
            return cls.added[name](**options) if name in cls.added else Unimported(cls, name, options)
        return given if isinstance(given, Unimported) else cls.parse(given)

    def to_json(self) -> Any:
        """A part with no settings is its name."""
        return super().to_json() if self.values() else self.name

    def __str__(self) -> str:
        return super().__str__().replace(",", ";")


class Unimported(Settings):
    """A user's part whose module is yet to be imported, since a run folder's settings may run no code."""

    family: type[Part]
    name: str
    options: dict[str, Any]

    def imported(self) -> Part:
        search_working_folder()
        try:
            found = pkgutil.resolve_name(self.name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"Cannot find the {self.family.family} {self.name}: {error}.") from error
        if not (isinstance(found, type) and issubclass(found, self.family)):
            raise InputError(f"{self.name} should be a subclass of valuefn.{self.family.__name__}.")
        return found(**self.options)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, **self.options}

    def __str__(self) -> str:
        return spelled(self.name, self.options).replace(",", ";")


def imported(setting: Any) -> Any:
    """A method's setting, with any user's part imported."""
    return setting.imported() if isinstance(setting, Unimported) else setting


def unimported(method: Settings | None) -> list[str]:
    """The names of the parts for whose sake a method would import a module."""
    return [
        part.name for part in (method.values() if method else {}).values() if isinstance(part, Unimported)
    ]
