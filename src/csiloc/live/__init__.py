"""Live sources, rooms and MQTT. These need the extra `live`."""

from importlib.util import find_spec

from csiloc.core.errors import InputError


def require_packages(*package_names: str) -> None:
    """Raise an InputError that names the extra, if any of `package_names` is not installed."""
    if missing := [name for name in package_names if find_spec(name) is None]:
        raise InputError(f"module {missing[0]} is missing; install it with: pip install 'csiloc[live]'")
