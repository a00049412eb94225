"""Where shipped files are, and how results reach the disk whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import StreamphyError


def share() -> Path:
    """The folder with `models/` and `config/`: the checkout, or `share/` of an install."""
    here = Path(__file__).resolve()
    places = [here.parents[1], *(parent / "share" / "streamphy_ros" for parent in here.parents)]
    for place in places:
        if (place / "package.xml").is_file():
            return place
    raise StreamphyError("the shipped models and configurations are missing; reinstall the package")


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Give a scratch folder whose files move into `out` only if the block succeeds."""
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as scratch:
        yield Path(scratch)
        for file in Path(scratch).iterdir():
            if file.is_dir() and (out / file.name).exists():
                (out / file.name).rename(Path(tempfile.mkdtemp(dir=scratch)) / file.name)
            os.replace(file, out / file.name)
