"""Photo models: their options, training, encoding, prediction and ONNX export."""
