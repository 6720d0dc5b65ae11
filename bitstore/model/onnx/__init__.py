"""A model as an ONNX graph of standard operators, from raw columns to predictions. It needs `onnx`."""

from bitstore.model.onnx.conversion import to_onnx

__all__ = ["to_onnx"]
