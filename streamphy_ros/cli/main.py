"""The `streamphy` command. Only this module and the nodes exit; each command imports on use."""

import argparse
import io
import math
import shlex
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from .. import __version__
from ..core.errors import StreamphyError

if TYPE_CHECKING:
    from ..model.manifest import Manifest

EXTRAS = {
    "torch": "train",
    "onnx": "train",
    "rasterio": "geotiff",
    "pymavlink": "ardupilot",
    "icartt": "icartt",
}
Arguments = argparse.Namespace
AddArgument = Callable[..., argparse.Action]


def demo(args: Arguments) -> None:
    from .demo import run_demo

    print(run_demo(args.out, args.model, args.duration, args.adaptive, args.seed))


def simulate(args: Arguments) -> None:
    from ..simulation import systems

    if args.viscosity and args.kind != "vorticity":
        raise StreamphyError("--viscosity is only for vorticity; leave it out")
    options = {"viscosity": args.viscosity} if args.viscosity else {}
    systems.check_replaceable(args.out)
    runs = systems.simulate(args.kind, args.runs, args.seed, args.frames, **options)
    systems.write(runs, args.out)
    print(f"Wrote {args.runs} runs of {', '.join(map(str, runs.data_vars))} to {args.out}")


def train(args: Arguments) -> None:
    began_s = time.monotonic()
    from streamphy_training.pipeline import train
    from streamphy_training.recipe import Recipe

    from ..model.model import Model

    recipe = Recipe.load(args.recipe) if args.recipe else None
    base = Model.load(args.base) if args.base else None
    # A model gets shared, so the command that it records keeps file names but not folders.
    command = shlex.join(["streamphy", *(Path(word).name or word for word in args.words)])
    model = train(
        args.data,
        args.value,
        args.out,
        args.minutes,
        recipe,
        base,
        command,
        began_s,
        args.forecast_only,
    )
    if model:
        print(f"Wrote {args.out}")
        _print_training_summary(model.manifest)


def _print_training_summary(manifest: "Manifest") -> None:
    vrmse = manifest.scores["validation"]
    print(f"Validation VRMSE: {vrmse['model']} with the model, {vrmse['no_model']} with no model")
    networks = "used" if manifest.networks else "not run, since they gave no gain"
    print(f"StreamPhy's networks: {networks}")
    if manifest.tempo and manifest.tempo.used:
        print("Forecast: TempO")
    else:
        print("Forecast: the filter, which TempO did not beat in this time")
    if manifest.weak:
        print("The model lost to no model, so the no-model estimate will always run beside it.")


def evaluate(args: Arguments) -> None:
    import json

    from ..evaluation.gridded import evaluate

    scores = evaluate(args.data, args.model, args.pattern, args.ratio, args.records)
    print(json.dumps(scores, indent=2))


def replay(args: Arguments) -> None:
    from ..replay.command import Options, replay

    options = Options(**{key: vars(args)[key] for key in Options.__dataclass_fields__})
    print(replay(args.logs, args.out, options))


def export(args: Arguments) -> None:
    from ..model.model import Model

    model = Model.load(args.model, check_graphs=args.tensorrt)
    if args.tensorrt:
        from ..runtime.engines import export_engines

        print("\n".join(f"Wrote {path}" for path in export_engines(model)))
    else:
        from streamphy_training.export import export_again

        export_again(model)
        print(f"Wrote the ONNX graphs of {model.folder}, and checked them against torch")


def doctor(args: Arguments) -> None:
    from .doctor import diagnose

    for line in diagnose(args.model):
        print(line, flush=True)


def _positive(kind: type) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < kind(text) < math.inf:
            raise ValueError
        return kind(text)

    return positive_number


_number = _positive(float)
_count = _positive(int)


def _name(word: str) -> str:
    """Names are matched with those in UTF-8 files, whatever the locale."""
    return word.encode("utf-8", "surrogateescape").decode("utf-8", "replace")


def _threshold(word: str) -> str:
    if not math.isfinite(float(word.rpartition("=")[2])):
        raise ValueError
    return _name(word)


def _demo_arguments(add: AddArgument) -> None:
    add("--out", type=Path, default=Path("streamphy_demo"), metavar="DIR")
    add("--model", default="plume", help="a model of the plume's domain; '' for none")
    add("--duration", type=_number, default=240.0, metavar="SECONDS")
    add("--adaptive", action="store_true", help="follow the estimator's suggestions")
    add("--seed", type=_count, default=7)


def _simulate_arguments(add: AddArgument) -> None:
    add("kind", choices=["plume", "vorticity", "shallow-water", "reaction-diffusion"])
    add("--out", type=Path, required=True, metavar="FILE.nc")
    add("--runs", type=_count, default=64)
    add("--frames", type=_count, help="in each run (default: 64 for plume, else 50)")
    add("--seed", type=int, default=0, help="different seeds share no run; shipped models used 0")
    add("--viscosity", type=_number, help="of vorticity (default: 1e-3)")


def _train_arguments(add: AddArgument) -> None:
    add("data", type=Path, nargs="+")
    add("--value", type=_name, nargs="+", required=True, metavar="NAME")
    add("--out", type=Path, required=True, metavar="MODEL")
    add("--minutes", type=_number, default=10.0, help="for the whole command (default: 10)")
    add("--recipe", metavar="YAML", help="a file, or a shipped recipe's name")
    add("--from", dest="base", metavar="MODEL", help="fine-tune this model")
    add("--forecast-only", action="store_true", help="with --from, leave its estimator as it is")


def _evaluate_arguments(add: AddArgument) -> None:
    add("data", type=Path)
    add("--model", required=True)
    add("--pattern", choices=["uniform", "slab", "track", "stations"], default="uniform")
    add("--ratio", type=_number, default=0.03, help="share of the cells read in a frame")
    add("--records", type=_count, default=8, help="at most this many, of 24 frames each")


def _replay_arguments(add: AddArgument) -> None:
    add("logs", type=Path, nargs="+", metavar="LOG")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--model")
    add("--config", metavar="YAML")
    add(
        "--value",
        type=_name,
        nargs="+",
        default=[],
        metavar="NAME",
        help="a column, topic or TOPIC.FIELD",
    )
    add("--position", metavar="FILE|TOPIC", help="the flight log, or one of a bag's positions")
    add(
        "--time-zone",
        action="append",
        default=[],
        metavar="[FILE=]ZONE",
        help="of times that state none, such as Europe/Zurich or UTC-7",
    )
    add(
        "--clock-offset",
        action="append",
        default=[],
        metavar="[FILE=]SECONDS",
        help="added to the times of the readings, or of that file",
    )
    add("--every", type=_number, metavar="SECONDS", help="between frames")
    add("--start", metavar="TIME", help="seconds from the first reading, or a date")
    add("--end", metavar="TIME")
    add("--truth", metavar="FILE.nc|TOPIC", help="score the whole grid against this")
    add(
        "--threshold",
        type=_threshold,
        action="append",
        default=[],
        metavar="[NAME=]VALUE",
        help="report where this value is exceeded; repeat it for several variables",
    )
    add(
        "--msg", type=Path, nargs="+", default=[], metavar="PATH", help="your .msg files or folders"
    )
    add("--separate", action="store_true", help="treat each log as its own mission")
    add("--geotiff", action="store_true", help="also write survey.tif")
    add("--mcap", action="store_true", help="also write the field topics as a bag")


def _export_arguments(add: AddArgument) -> None:
    add("model")
    add("--tensorrt", action="store_true")


def _doctor_arguments(add: AddArgument) -> None:
    add("--model", default="plume")


COMMANDS = [
    (demo, _demo_arguments, "fly simulated UAVs through a gas plume, and write a report"),
    (simulate, _simulate_arguments, "solve a physical system to make training data"),
    (train, _train_arguments, "train a model on gridded history, station data or past logs"),
    (
        evaluate,
        _evaluate_arguments,
        "score a model on gridded data that it samples as vehicles would",
    ),
    (replay, _replay_arguments, "turn bags or logs into a map, scores and a report"),
    (export, _export_arguments, "write a model's ONNX graphs again, or build TensorRT engines"),
    (doctor, _doctor_arguments, "list versions and back ends, with their agreement and latency"),
]


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser("streamphy", description="Map a field from moving sensors.")
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(required=True, metavar="COMMAND")
    for run, add_arguments, summary in COMMANDS:
        command = commands.add_parser(run.__name__, help=summary, description=summary)
        command.set_defaults(run=run)
        add_arguments(command.add_argument)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    args = parser().parse_args(words, Arguments(words=words))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a name's letters
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args.run(args)
    except KeyboardInterrupt:
        print("\nInterrupted.", file=sys.stderr)
        return 130
    except ModuleNotFoundError as error:
        extra = EXTRAS.get(str(error.name))
        target = f'".[{extra}]"' if extra else "."
        print(
            f"streamphy: {error.name} is missing; in the checkout, run: pip install {target}",
            file=sys.stderr,
        )
        return 1
    except (StreamphyError, OSError, MemoryError) as error:
        print(f"streamphy: {error}", file=sys.stderr)
        return 1
    return 0
