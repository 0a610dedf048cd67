"""JSON values and arrays to components, checked against their type annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import is_dataclass
from enum import Enum
from inspect import isabstract
from types import NoneType
from typing import (
    Annotated,
    Any,
    Literal,
    Union,
    get_args,
    get_origin,
    get_protocol_members,
    is_protocol,
)

import numpy as np

from csiloc.core.arrays import Array
from csiloc.core.errors import InputError
from csiloc.core.schema import COMPONENTS_BY_TAG, ComponentType
from csiloc.methods import METHODS, get_method_class
from csiloc.methods.plugins import load_plugins
from csiloc.persistence.fields import check_shapes, get_component_type, get_saved_fields

NON_FINITE_FLOATS = ("NaN", "Infinity", "-Infinity")


class Decoder:
    """Decodes the JSON of the current format, given the file's `arrays` by member name."""

    def __init__(self, arrays: Mapping[str, Array]) -> None:
        self._unused_arrays = dict(arrays)

    def decode(self, saved: Any, annotation: Any) -> Any:
        """Return the value of type `annotation` that `saved` encodes, or raise ValueError."""
        origin = get_origin(annotation) or annotation
        arguments = get_args(annotation)
        if origin is Annotated:
            return self.decode(saved, arguments[0])
        if hasattr(origin, "__value__"):  # a `type` alias, such as numpy's NDArray
            return self.decode(saved, origin.__value__)
        if origin is Union:
            return self._decode_union(saved, arguments)
        if origin is np.ndarray:
            return self.decode_array(saved)
        if origin is bytes:
            return self.decode_array(saved).tobytes()
        if origin in (dict, Mapping):
            key_type, item_type = arguments
            return {
                int(key) if key_type is int else key: self.decode(item, item_type)
                for key, item in saved.items()
            }
        if origin in (tuple, list, Sequence):
            return self._decode_sequence(saved, origin, arguments)
        if is_dataclass(origin) or isabstract(origin) or is_protocol(origin):
            return self.decode_component(saved, origin)
        return _decode_scalar(saved, annotation)

    def decode_array(self, saved: Any) -> Array:
        """Return the array that `saved` refers to. Each is used once, which bounds the work on a file."""
        return self._unused_arrays.pop(saved["array"])

    def decode_component(self, saved: Any, expected_class: Any) -> Any:
        """Return the component that `saved` encodes, which must be or implement `expected_class`."""
        tag = saved["type"]
        component_type = find_component_type(tag)
        if saved["version"] != component_type.version:
            remedy = "upgrade csiloc" if saved["version"] > component_type.version else "fit it again"
            raise InputError(
                f"component {tag!r} has version {saved['version']}, but version "
                f"{component_type.version} is registered; {remedy}"
            )
        component = self.build_component(saved["fields"], component_type.cls)
        if is_protocol(expected_class):
            is_expected = all(hasattr(component, name) for name in get_protocol_members(expected_class))
        else:
            is_expected = isinstance(component, expected_class)
        if not is_expected:
            raise ValueError(f"component {tag!r} is not a {expected_class.__name__}")
        return component

    def build_component(self, saved_values: Mapping[str, Any], cls: type) -> Any:
        """Return an instance of `cls` from `saved_values` by key. A field with a default may be absent."""
        fields_by_key = {field.key.name: field for field in get_saved_fields(cls)}
        component_type = get_component_type(cls)
        values = {}
        for key, saved in saved_values.items():
            if key in component_type.retired_keys:
                continue
            if key not in fields_by_key:
                raise ValueError(f"component {component_type.tag!r} has no key {key!r:.40}")
            field = fields_by_key[key]
            values[field.attribute] = self.decode(saved, field.annotation)
        check_shapes(cls, values)
        return cls(**values)

    def _decode_union(self, saved: Any, alternatives: tuple[Any, ...]) -> Any:
        if saved is None and NoneType in alternatives:
            return None
        candidates = [alternative for alternative in alternatives if alternative is not NoneType]
        for candidate in candidates[:-1]:
            unused_arrays = dict(self._unused_arrays)
            try:
                return self.decode(saved, candidate)
            except ValueError, TypeError, LookupError:
                self._unused_arrays = unused_arrays
        return self.decode(saved, candidates[-1])

    def _decode_sequence(self, saved: Any, origin: Any, arguments: tuple[Any, ...]) -> Sequence[Any]:
        if not isinstance(saved, list):
            raise ValueError(f"{saved!r:.40} is not a list")
        is_fixed_length = origin is tuple and arguments[-1] is not ...
        item_types = arguments if is_fixed_length else arguments[:1] * len(saved)
        items = [self.decode(item, item_type) for item, item_type in zip(saved, item_types, strict=True)]
        return items if origin is list else tuple(items)


def _decode_scalar(saved: Any, annotation: Any) -> Any:
    if annotation is Any:
        return saved
    if annotation is float and saved in NON_FINITE_FLOATS:
        return float(saved)
    if get_origin(annotation) is Literal:
        is_valid = saved in get_args(annotation)
    elif issubclass(annotation, Enum):
        return annotation(saved)
    else:
        is_valid = isinstance(saved, float | int if annotation is float else annotation)
    if not is_valid:
        raise ValueError(f"{saved!r:.40} is not a {annotation}")
    return saved


def find_component_type(tag: str) -> ComponentType:
    """Return the registration of `tag`, importing built-in methods until one of them registers it."""
    # A method's tag is its name, so trying that first usually saves importing the others.
    for method_name in sorted(METHODS, key=lambda name: name != tag):
        if tag in COMPONENTS_BY_TAG:
            break
        get_method_class(method_name)
    if tag not in COMPONENTS_BY_TAG:
        load_plugins()
    if tag not in COMPONENTS_BY_TAG:
        raise InputError(
            f"component type {tag!r:.60} is not registered; import the module that defines it before "
            "loading the model, or upgrade csiloc"
        )
    return COMPONENTS_BY_TAG[tag]
