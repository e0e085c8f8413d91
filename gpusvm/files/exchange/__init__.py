"""Models in other tools' formats: LIBSVM and ONNX."""
