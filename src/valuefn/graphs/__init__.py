"""Models as ONNX graphs. Each function here mirrors one that computes the same in NumPy or compiled code."""
