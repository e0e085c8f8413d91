"""The kernels that the back end can launch."""

from gpusvm.backends.cuda.backend import Tuning

REALS = ("float", "double")
CAPACITIES = (128, 256, 512, 1024, 2048)


def instantiations(tuning):
    """Each kernel's template arguments. A small problem has a smaller capacity than the tuning's."""
    tiles = {("float", tuning.tile), ("double", 4)}
    threads = {size: min(tuning.smo_threads, size) for size in CAPACITIES if size <= tuning.capacity}
    plain = "select_members shrink collect measure gather convert_rows row_moments narrow add_tiles"
    typed = "sum_sources update_linear combine gather_panel store_panel sum_tiles"
    plain += " sum_losses sum_slopes add_segments clear_sums round_sums"
    in_double = "row_products dense_sums sparse_sums descend_coordinates"
    return {
        **{name: {()} for name in plain.split()},
        **{name: {(real,) for real in REALS} for name in typed.split()},
        **{name: {("double",)} for name in in_double.split()},
        "sum_squares": {("double", own) for own in (1, 2, 4)},
        **dict.fromkeys(("gram", "update", "kernel_matrix"), tiles),
        "scatter": {("int",), ("double",), ("unsigned char",)},
        "fill": {("float", tuning.fill_tile), ("double", 4)},
        "smo": {(real, count, size // count) for real in REALS for size, count in threads.items()},
    }


DEFAULT = instantiations(Tuning())
