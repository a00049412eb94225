"""Build TensorRT engines from ONNX graphs, with TensorRT 10, 11 or TensorRT-RTX."""

import functools
import hashlib
import importlib
import importlib.util
import os
import re
from pathlib import Path
from typing import Any

from ..errors import StreamphyError
from ..files import staged
from ..model.folder import GRAPHS, Model, inside

MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
HALF_GRAPHS = ("decode", "tempo_encode", "tempo_flow", "tempo_decode")  # never the recurrent ones
MAX_MEMBERS = 64


@functools.cache
def library() -> tuple[Any, Any]:
    """The TensorRT module, and the one logger that a process may give it."""
    for name in MODULES:
        if importlib.util.find_spec(name):
            trt = importlib.import_module(name)
            return trt, trt.Logger(trt.Logger.ERROR)
    raise StreamphyError("TensorRT is missing; use JetPack's, or run: pip install tensorrt-rtx")


def largest(model: Model, graph: str) -> int:
    """The most that a graph's dynamic axis has to take."""
    return (
        MAX_MEMBERS
        if graph.startswith("tempo")
        else int(model.wet.sum()) * len(model.manifest.variables)
    )


def halved(graph: bytes) -> bytes:
    """The graph in float16 between float32 ends. TensorRT 11 takes precision only from types."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(
        convert_float_to_float16(onnx.load_from_string(graph), keep_io_types=True)
    )
    converted.topological_sort()
    return converted.model.SerializeToString()


def build(graph: bytes, most: int) -> bytes:
    trt, logger = library()
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser, config = trt.OnnxParser(network, logger), builder.create_builder_config()
    if not parser.parse(graph):
        raise StreamphyError(
            f"TensorRT cannot parse a graph ({parser.get_error(0)}); run `streamphy export`"
        )
    config.clear_flag(trt.BuilderFlag.TF32)  # on by default, and it keeps only 10 bits
    profile = builder.create_optimization_profile()
    for given in map(network.get_input, range(network.num_inputs)):
        if given.shape[0] < 0:
            profile.set_shape(
                given.name,
                *(
                    (n, *tuple(given.shape)[1:])
                    for n in (1, min(most, 4096 if most > MAX_MEMBERS else 16), most)
                ),
            )
    config.add_optimization_profile(profile)
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise StreamphyError("TensorRT could not build an engine; check that it supports this GPU")
    return bytes(engine)


def gpu_name() -> str:
    """TensorRT-RTX finishes an engine on whichever GPU loads it; TensorRT's are tied to one."""
    if "rtx" in library()[0].__name__:
        return "rtx"
    from .cuda import device_name

    return device_name()


def engine_file(model: Model, graph: str, half: bool, folder: Path | None = None) -> Path:
    """The engine for this graph, GPU and version, built into `folder` or the cache if need be."""
    source, most = inside(model.folder, f"{graph}.onnx").read_bytes(), largest(model, graph)
    key = hashlib.sha256(source + str(most).encode()).hexdigest()[:12]
    name = re.sub(
        r"[^\w.-]",
        "_",
        f"{graph}-{key}-{gpu_name()}-{library()[0].__version__}-fp{16 if half else 32}.engine",
    )
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "streamphy"
    # Engines hold GPU code, so only those that were built on this machine are ever loaded.
    if not (cache / name).is_file():
        engine = build(halved(source) if half else source, most)
        with staged(cache) as scratch:
            (scratch / name).write_bytes(engine)
    if folder:
        with staged(folder) as scratch:
            (scratch / name).write_bytes((cache / name).read_bytes())
    return (folder or cache) / name


def export_engines(model: Model) -> list[Path]:
    graphs = [graph for graph in GRAPHS if (model.folder / f"{graph}.onnx").is_file()]
    variants = [
        (graph, half) for graph in graphs for half in (False, True)[: 1 + (graph in HALF_GRAPHS)]
    ]
    return [engine_file(model, graph, half, model.folder) for graph, half in variants]
