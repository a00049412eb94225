import importlib.util
import os

import pytest

# Tests use small arrays and several processes, where BLAS threads only get in each other's way.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
collect_ignore = [
    folder
    for folder, module in [("training", "torch"), ("ros", "rclpy")]
    if not importlib.util.find_spec(module)
]


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("ROS_HOME", str(tmp_path / "ros_home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def cli(capsys):
    """Run the command line in this process, and return what it printed."""
    from streamphy_ros.cli import main

    def run(*words, fails=False):
        status = main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert status == fails, err
        if fails:
            assert "Traceback" not in err
            return err.strip().splitlines()[-1]
        return out

    return run
