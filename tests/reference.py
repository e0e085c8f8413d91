"""Kernels and optimality conditions from their definitions, in extended precision, using none of gpusvm."""

import numpy as np
from scipy import sparse

WIDE = np.longdouble


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def noisy_halves(rows=200, features=2, seed=0):
    """Normal rows, labelled by whether the first column plus noise is positive."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, features))
    return X, (X[:, 0] + 0.5 * random.standard_normal(rows) > 0).astype(int)


def kernel_matrix(name, X, Z, gamma=1.0, degree=3, coef0=0.0):
    X, Z = dense(X).astype(WIDE), dense(Z).astype(WIDE)
    if name in ("rbf", "laplace"):
        squared = np.array([((Z - x) ** 2).sum(axis=1) for x in X]).reshape(len(X), len(Z))
        return np.exp(-gamma * (squared if name == "rbf" else np.sqrt(squared)))
    dots, x_norms, z_norms = X @ Z.T, (X**2).sum(axis=1)[:, None], (Z**2).sum(axis=1)
    if name == "cosine":
        lengths = np.sqrt(x_norms * z_norms)
        return np.divide(dots, lengths, out=np.zeros_like(dots), where=lengths > 0)
    if name == "tanimoto":
        union = x_norms + z_norms - dots
        return np.divide(dots, union, out=np.ones_like(dots), where=union > 0)
    if name == "sigmoid":
        return np.tanh(gamma * dots + coef0)
    return {"linear": dots, "poly": (gamma * dots + coef0) ** degree}[name]


def _expansion(model, X, Z):
    """Σ β k(x, z) for each row z of Z, without the intercept, and a constant that was taken out of it."""
    beta, vectors = dense(model.dual_coef_)[0].astype(WIDE), dense(X)[model.support_].astype(WIDE)
    if model.kernel == "linear" and type(model).__name__ != "OneClassSVM":
        center = dense(X).astype(WIDE).mean(axis=0)  # Σβ = 0, so this only keeps digits
        weights = beta @ (vectors - center)
        # The rounding left in Σβ, times a far-off center twice, would swamp a constant from `weights`.
        has_all_columns = len(center) == model.n_features_in_
        return (dense(Z) - center) @ weights, center @ (dense(model.coef_)[0] if has_all_columns else weights)
    return beta @ kernel_matrix(model.kernel, vectors, Z, model.gamma_, model.degree, model.coef0), 0


def decision_values(model, X, Z):
    """A one-output model's values on Z, from its public attributes and its training data X."""
    values, constant = _expansion(model, X, Z)
    return (values + (constant + model.intercept_[0])).astype(float)


def _gap(gradient, can_rise, can_fall):
    return float(gradient.max(where=can_fall, initial=-np.inf) - gradient.min(where=can_rise, initial=np.inf))


def violation(model, X, y=None, weights=None):
    """The KKT violation of a one-output model of any formulation. It asserts that β is feasible."""
    kind, count = type(model).__name__, X.shape[0]
    weights = np.ones(count) if weights is None else np.asarray(weights, float)
    beta = np.zeros(count)
    beta[model.support_] = dense(model.dual_coef_)[0]
    values, mass = _expansion(model, X, X)[0], np.abs(beta).sum()
    if kind == "OneClassSVM":
        assert abs(beta.sum() - model.nu * weights.sum()) <= 1e-9 * mass
        assert ((beta >= 0) & (beta <= weights)).all()
        return _gap(values, beta < weights, beta > 0)

    # ν-SVR's two variables for each row sum to C·ν·Σw, however much of that cancels in β.
    assert abs(beta.sum()) <= 1e-9 * mass + (1e-14 * model.C * weights.sum() if kind == "NuSVR" else 0)
    if kind == "NuSVC":  # its coefficients were divided by the margin, and their sum says by how much
        bound = weights * mass / (model.nu * weights.sum())
    else:
        bound = np.where(weights > 0, model.C, 0) * weights
    assert (np.abs(beta) <= bound * (1 + 1e-9)).all()
    below, above = np.abs(beta) < bound * (1 - 1e-9), beta != 0

    if kind in ("SVC", "NuSVC"):
        positive = np.asarray(y) == model.classes_[1]
        assert (beta[positive] >= 0).all() and (beta[~positive] <= 0).all()
        can_rise, can_fall = np.where(positive, below, above), np.where(positive, above, below)
        if kind == "SVC":
            return _gap(values - np.where(positive, 1, -1), can_rise, can_fall)
        return max(_gap(values, can_rise & side, can_fall & side) for side in (positive, ~positive))

    errors, weighted = values - np.asarray(y, float), weights > 0
    if kind == "SVR":
        rising = (errors + np.where(beta < 0, -model.epsilon, model.epsilon))[weighted & (below | (beta < 0))]
        falling = (errors + np.where(beta > 0, model.epsilon, -model.epsilon))[
            weighted & (below | (beta > 0))
        ]
        return float(falling.max(initial=-np.inf) - rising.min(initial=np.inf))
    budget = model.C * model.nu * weights.sum()
    assert mass <= budget * (1 + 1e-9)
    if mass < budget * (1 - 1e-9):  # the tube has closed, and ν-SVR is SVR with ε = 0
        return _gap(errors, weighted & (below | (beta < 0)), weighted & (below | (beta > 0))) / 2
    return max(
        _gap(errors, weighted & (below | (beta < 0)), beta > 0),
        _gap(errors, beta < 0, weighted & (below | (beta > 0))),
    )
