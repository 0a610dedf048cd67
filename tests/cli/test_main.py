import pytest

import csiloc
from csiloc.cli import COMMANDS


def test_version_flag_prints_the_package_version(cli):
    assert cli("--version")[:2] == (0, f"csiloc {csiloc.__version__}\n")


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help_lists_every_command_without_truncation(cli, flag):
    status, out, _ = cli(flag)
    assert status == 0
    assert all(f"\n  {name} " in out for name in COMMANDS)
    assert not any(line.endswith("...") for line in out.splitlines()[1:])
