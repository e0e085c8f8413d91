"""The scikit-learn API. An estimator states its tasks and its formulation; the solver does the rest."""
