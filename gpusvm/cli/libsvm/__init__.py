"""`gsvm-train` and `gsvm-predict`, which take the place of LIBSVM's commands."""
