"""The README and the manual, followed word for word."""

import json
import re
import subprocess

import pytest
import yaml

from streamphy_ros.cli.main import parser
from streamphy_ros.core.config import Config
from streamphy_ros.live.session import MappingSession
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    return [
        block
        for page in PAGES
        for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code):
    exec(code, {})


def test_configurations_and_commands_are_valid():
    configs = [Config.parse(yaml.safe_load(text), "the manual") for text in blocks("yaml")]
    first_flight = next(config for config in configs if config.variables)
    assert MappingSession(first_flight).variables[0].name == "methane"
    commands = re.findall(r"^streamphy ([^#\n]*)", "".join(blocks("bash")), re.M)
    names = {parser().parse_args(line.split()).run.__name__ for line in commands}
    assert names >= {"replay", "train"}


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), target


@pytest.mark.installs
def test_the_demo_command_on_a_fresh_copy(tmp_path):
    """`scripts/test` is running now, and nodes/test_launch.py runs the README's other command."""
    for path in ROOT.iterdir():
        if (
            not path.name.startswith(".")
            and path.name not in ("benchmarks", "build", "test")
            and path.suffix != ".egg-info"
        ):
            subprocess.run(["cp", "-r", path, tmp_path], check=True)
    subprocess.run([tmp_path / "scripts/demo", "--duration", "120"], check=True)
    scores = json.loads((tmp_path / "streamphy_demo/metrics.json").read_text())["variables"]
    assert "kriging" in scores["concentration"]["truth"]["clearly_beats"]
    assert (tmp_path / "streamphy_demo/report.html").exists()
