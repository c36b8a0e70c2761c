"""The oldest releases that pyproject.toml allows can load the generated code."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import leveret

PACKAGE_DIRECTORY = Path(leveret.__file__).parent
PYPROJECT = PACKAGE_DIRECTORY.parents[1] / "pyproject.toml"


@pytest.mark.parametrize(
    ("distribution", "pattern"),
    [("grpcio", r"GRPC_GENERATED_VERSION = '(.+)'"), ("protobuf", r"# Protobuf Python Version: (.+)")],
)
def test_floor_satisfies_the_generated_code(distribution, pattern):
    requirements = map(Requirement, tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"])
    (specifiers,) = (each.specifier for each in requirements if each.name == distribution)
    (floor,) = (Version(each.version) for each in specifiers if each.operator == ">=")
    sources = "".join(file.read_text() for file in PACKAGE_DIRECTORY.glob("v1/*_pb2*.py"))
    assert floor >= max(map(Version, re.findall(pattern, sources)))
