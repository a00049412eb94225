"""Choose a back end. Another one serves a graph only after it agrees with ONNX Runtime on it."""

import glob
import pkgutil
import threading
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from ..core.arrays import Array
from ..core.errors import StreamphyError
from ..model.folder import MANIFEST
from ..model.model import Model
from . import engines
from .interface import Inputs, Networks, Runtime
from .ort import OnnxRuntime

TOLERANCE = 2e-3  # of an output's typical size
ACCELERATORS = ("tensorrt", "torch")
MAX_CAUSE = 500  # characters
EXAMPLE_READINGS = 100
TIMED_RUNS = 9
GPU_DEVICES = ("/dev/nvidia[0-9]*", "/dev/nvgpu", "/dev/nvhost-gpu", "/dev/dxg")


def example(reference: OnnxRuntime, model: Networks, graph: str) -> Inputs:
    """Inputs of the size and scale that mapping gives."""
    rng = np.random.default_rng(0)
    nodes = np.argwhere(model.valid_mask if isinstance(model, Model) else []).astype("i4")
    inputs = {}
    if graph.startswith("tempo"):
        count = engines.USUAL_MEMBERS
    elif graph == "encode":
        count = min(len(nodes), EXAMPLE_READINGS)
    else:
        count = len(nodes) or engines.largest(model, graph)
    for given in reference.sessions[graph].get_inputs():
        shape = [size if isinstance(size, int) else count for size in given.shape]
        inputs[given.name] = nodes[:count] if given.name == "nodes" else rng.random(shape, "f4") / 4
    if "conditions" in inputs:
        inputs["conditions"][:, 1] = 1
    return inputs


def disagreement(wanted: list[Array], got: list[Array]) -> float:
    """The largest relative RMS difference of any output."""
    pairs = zip(wanted, got, strict=True)
    gaps = [np.sqrt(np.mean((a - b) ** 2) / (np.mean(a**2) + 1e-8)) for a, b in pairs]
    return float(np.max(gaps))


def latency_ms(runtime: Runtime, graph: str, inputs: Inputs) -> float:
    durations_s = []
    for _ in range(TIMED_RUNS):
        began_s = time.perf_counter()
        runtime.run(graph, **inputs)
        durations_s.append(time.perf_counter() - began_s)
    return 1000 * float(np.median(durations_s))


def _cause(error: Exception) -> str:
    """One line for whatever a driver or a binding raised."""
    return " ".join(str(error).split())[:MAX_CAUSE] or type(error).__name__


def accelerator(name: str, model: Networks, reference: OnnxRuntime) -> Runtime:
    """A GPU back end that agrees with `reference` on all of its graphs, or an error."""

    def check(graph: str, run: Callable[..., list[Array]]) -> None:
        inputs = example(reference, model, graph)
        gap = disagreement(reference.run(graph, **inputs), run(graph, **inputs))
        if not gap < TOLERANCE:
            raise StreamphyError(
                f"'{graph}' differs from ONNX Runtime by {gap:.2%}, and {TOLERANCE:.1%} is allowed"
            )

    try:
        if name == "tensorrt":
            from .tensorrt import TensorRT

            return TensorRT(model, list(reference.sessions), check)
        # By name, since it needs torch and the training package, which a vehicle lacks.
        runtime = pkgutil.resolve_name("streamphy_training.torch_runtime:TorchRuntime")
        return runtime(model, list(reference.sessions), check)
    except Exception as error:  # drivers and bindings raise all sorts
        raise StreamphyError(
            f"the {name} back end cannot run ({_cause(error)}); "
            "fix that, or set `backend: onnxruntime`"
        ) from error


class Automatic:
    """Serves from ONNX Runtime, and hands each graph to a GPU once that is ready and faster."""

    def __init__(
        self, model: Networks, reference: OnnxRuntime, candidates: list[Callable[[], Runtime]]
    ) -> None:
        self.reference = reference
        self.chosen: dict[str, Runtime] = dict.fromkeys(reference.sessions, reference)
        self.problems: list[str] = []
        self.search = threading.Thread(target=self._search, args=(model, candidates), daemon=True)
        self.search.start()

    def _search(self, model: Networks, candidates: list[Callable[[], Runtime]]) -> None:
        for make in candidates:
            if engines.stopping.is_set():
                return
            try:
                runtime = make()
            except StreamphyError as error:
                self.problems.append(str(error))
                continue
            for graph in self.chosen:
                inputs = example(self.reference, model, graph)
                reference_ms = latency_ms(self.reference, graph, inputs)
                try:
                    if latency_ms(runtime, graph, inputs) < reference_ms:
                        self.chosen[graph] = runtime
                except Exception as error:
                    self._give_up(runtime, graph, error)
            return

    def _give_up(self, runtime: Runtime, graph: str, error: Exception) -> None:
        self.chosen[graph] = self.reference
        self.problems.append(f"the {runtime.name} back end failed on '{graph}' ({_cause(error)})")

    @property
    def name(self) -> str:
        return " + ".join(sorted({runtime.name for runtime in self.chosen.values()}))

    @property
    def problem(self) -> str:
        return "; ".join(self.problems)

    def run(self, graph: str, **inputs: Array) -> list[Array]:
        runtime = self.chosen[graph]
        if runtime is not self.reference:
            try:
                return runtime.run(graph, **inputs)
            except Exception as error:  # a GPU that fails in flight costs speed, not the map
                self._give_up(runtime, graph, error)
        return self.reference.run(graph, **inputs)


def has_gpu() -> bool:
    """Looks for NVIDIA's device files, since importing a GPU library costs hundreds of megabytes."""
    return any(glob.glob(pattern) for pattern in GPU_DEVICES)


def _check_memory(model: Model, reference: OnnxRuntime) -> None:
    """In a model with no checksums, nothing else shows that this part of the manifest was changed."""
    memory = model.manifest.memory
    shapes = {given.name: given.shape for given in reference.sessions["update"].get_inputs()}
    stated = [memory.order, memory.width]
    if "memory" in shapes and shapes["memory"][1:] != stated:
        raise StreamphyError(
            f"{model.folder / MANIFEST} gives the memory's order and width as {stated}, but its "
            f"graphs have {shapes['memory'][1:]}; set `memory` to those"
        )


def load(backend: str, model: Networks, graphs: list[str]) -> Runtime:
    if backend not in ("auto", "onnxruntime", *ACCELERATORS):
        raise StreamphyError(
            f"no back end '{backend}'; choose auto, onnxruntime, tensorrt or torch"
        )
    reference = OnnxRuntime(model.folder, graphs)
    if isinstance(model, Model) and "update" in graphs:
        _check_memory(model, reference)
    if backend in ACCELERATORS:
        return accelerator(backend, model, reference)
    if backend == "auto" and graphs and has_gpu():
        candidates: list[Callable[[], Runtime]] = [
            partial(accelerator, name, model, reference) for name in ACCELERATORS
        ]
        return Automatic(model, reference, candidates)
    return reference
