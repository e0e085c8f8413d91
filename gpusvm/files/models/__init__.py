"""The model file. docs/file-formats.md describes the format."""
