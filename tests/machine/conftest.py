import pytest

from tests.machine.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.catch_up()
    rig.check_references()
