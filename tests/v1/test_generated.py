import itertools
import os
import re
import subprocess
import sysconfig
from pathlib import Path

from leveret.model.errors import Code
from leveret.v1.error_pb2 import ErrorCode

ROOT = Path(__file__).parents[2]


def generated(root):
    return {file.name: file.read_text() for file in root.glob("leveret/v1/*_pb2*")}


def test_generated_code_is_current(tmp_path):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    subprocess.run([ROOT / "proto" / "generate", tmp_path], check=True, env=os.environ | {"PATH": path})
    assert generated(tmp_path) == generated(ROOT / "cluster") != {}, "run proto/generate"


def test_error_codes_are_the_brokers():
    assert dict(ErrorCode.items()[1:]) == {f"ERROR_CODE_{code.name}": code for code in Code}


def test_everything_in_the_api_has_a_comment():
    declaration = re.compile(r"\s*(service|rpc|message|enum) |.* = \d+;")
    files = list(ROOT.glob("proto/leveret/v1/*.proto"))
    assert files
    for file in files:
        lines = file.read_text().splitlines()
        for above, line in itertools.pairwise(lines):
            assert not declaration.match(line) or above.strip().startswith("//"), f"{file.name}: {line}"
