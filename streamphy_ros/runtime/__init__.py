"""Back ends that run a model's ONNX graphs."""

from .backend import Runtime, load

__all__ = ["Runtime", "load"]
