"""Declarations that fix how a dataclass is saved, independently of its Python names."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Key:
    """The key of a field in a model file, as in `mean: Annotated[FloatArray, Key("mean", "features")]`."""

    name: str
    shape: str | None = None
    """An array's axes, separated by spaces: a size, or a name that has one size throughout the component."""


@dataclass(frozen=True)
class ComponentType:
    """A saved dataclass, with the type tag and schema version that identify it in a model file."""

    cls: type
    tag: str
    version: int
    retired_keys: tuple[str, ...] = ()


COMPONENTS_BY_TAG: dict[str, ComponentType] = {}
COMPONENTS_BY_CLASS: dict[type, ComponentType] = {}


def register_component[T: type](
    tag: str, version: int = 1, retired_keys: tuple[str, ...] = ()
) -> Callable[[T], T]:
    """Return a decorator that lets a dataclass be saved under `tag`.

    Every field needs a `Key`. Raise `version` when a key or its meaning changes. Loading ignores
    `retired_keys`, which older files hold. A model file can instantiate registered classes only, and never
    names a module to import.
    """

    def register_class(cls: T) -> T:
        existing = COMPONENTS_BY_TAG.get(tag)
        if existing is not None and existing.cls.__qualname__ != cls.__qualname__:
            raise ValueError(f"component tag {tag!r} is already registered for {existing.cls.__qualname__}")
        COMPONENTS_BY_TAG[tag] = COMPONENTS_BY_CLASS[cls] = ComponentType(cls, tag, version, retired_keys)
        return cls

    return register_class
