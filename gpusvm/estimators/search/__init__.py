"""Cross-validation and parameter search, with the fits of all folds and candidates in shared batches."""
