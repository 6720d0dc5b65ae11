"""A model as an ONNX graph of standard operators, from raw columns to predictions. It needs `onnx`."""
