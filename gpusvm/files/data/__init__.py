"""Data files: every format, as rows for training or for a trained model."""
