"""The CUDA back end. Nothing here imports CuPy until a GPU is opened."""
