"""A real Dask cluster that listens on the loopback interface only."""

from contextlib import contextmanager

from distributed import Client, LocalCluster


@contextmanager
def local_cluster(workers):
    cluster = LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )  # fmt: skip
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client
