"""Models and policies as files that other programs run: ONNX, StableHLO and MATLAB's."""
