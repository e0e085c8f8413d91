"""Data files, model files and output files. Import the module that you need: this one loads nothing."""
