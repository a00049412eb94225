import os
from pathlib import Path

from setuptools import find_packages, setup

NAME = "streamphy_ros"
TRAIN = ["torch>=2.4", "onnx>=1.15"]
# `colcon build --symlink-install` runs a link to this file, from a folder of its own.
SOURCE = Path(__file__).resolve().parent


def shared(folder: str, pattern: str = "*") -> tuple[str, list[str]]:
    files = [
        f"{folder}/{path.name}"
        for path in sorted((SOURCE / folder).glob(pattern))
        if path.suffix not in (".engine", "")
    ]
    return f"share/{NAME}/{folder}", files


models = sorted(path.parent.name for path in SOURCE.glob("models/*/manifest.yaml"))
data_files = [
    ("share/ament_index/resource_index/packages", [f"resource/{NAME}"]),
    (f"share/{NAME}", ["package.xml"]),
    shared("launch", "*.py"),
    shared("config"),
    *(shared(f"models/{model}") for model in models),
]
# colcon installs commands where only `ros2 run` looks. pip puts them in bin/ by itself.
if "COLCON" in os.environ:
    data_files.append(("bin", ["scripts/workspace/streamphy"]))

setup(
    name=NAME,
    version="0.1.0",
    description="Live maps of a physical field, with error bars and a forecast, from moving sensors",
    license="Apache-2.0",
    python_requires=">=3.10",
    packages=[*find_packages(include=[f"{NAME}*"]), *find_packages("training")],
    package_dir={"streamphy_training": "training/streamphy_training"},
    package_data={
        NAME: ["py.typed"],
        f"{NAME}.model": ["gate.onnx", "gate.npz"],
        f"{NAME}.replay": ["report.html", "report.js"],
        "streamphy_training": ["recipes/*"],
    },
    data_files=data_files,
    install_requires=(SOURCE / "requirements.txt").read_text().split(),
    extras_require={
        "train": TRAIN,
        # TensorRT itself comes with JetPack on a Jetson.
        "tensorrt": [
            "onnx>=1.15",
            "pycuda>=2024.1.1",
            "tensorrt>=10; platform_machine == 'x86_64'",
        ],
        "geotiff": ["rasterio"],
        "ardupilot": ["pymavlink>=2.4.42"],
        "icartt": ["icartt>=2"],
        "test": [
            *TRAIN,
            "h5py",
            "icartt>=2",
            "openpyxl",
            "pymavlink>=2.4.42",
            "pytest",
            "rasterio",
            "selenium",
        ],
        "benchmark": [*TRAIN, "gpytorch", "neuraloperator", "psutil", "pykrige", "scikit-learn"],
    },
    entry_points={
        "console_scripts": [
            f"streamphy = {NAME}.cli.main:main",
            *(
                f"{n}_node = {NAME}.nodes.{n}_node:main"
                for n in ("field", "forecast", "simulator", "player")
            ),
        ]
    },
)
