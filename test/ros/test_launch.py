"""Each launch file through real `ros2 launch`, wherever that and the built package are found."""

import shutil

import pytest
from sensor_msgs.msg import Image

from support import EPOCH, survey, write_bag

pytest.importorskip("launch_ros", reason="needs a full ROS install")
pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="needs a full ROS install")


@pytest.mark.parametrize(
    "words", ["uav_slab", "uav_slab adaptive:=true model:=none", "buoy_array", "replay"]
)
def test_a_field_and_a_forecast_appear_and_ctrl_c_is_clean(ros, words):
    name, *arguments = words.split()
    if name == "replay":
        time, points, values = survey(60)
        (ros.folder / "c.yaml").write_text("sources: [{topic: /temperature, position: /fix}]")
        arguments = [
            f"bag:={write_bag(ros.folder / 'log.bag', EPOCH + time, points, values, 'ros1')}",
            f"config:={ros.folder / 'c.yaml'}",
        ]
    launch = ros.spawn(
        "ros2",
        "launch",
        "--noninteractive",
        "streamphy_ros",
        f"{name}.launch.py",
        "rviz:=false",
        *arguments,
    )
    images = [ros.listen(Image, f"/streamphy/{topic}/mean") for topic in ("field", "forecast")]
    ros.until(lambda: all(len(messages) > 3 for messages in images))
    assert ros.stop(launch) == 0
    assert "Traceback" not in launch.log.read_text() and "has died" not in launch.log.read_text()
