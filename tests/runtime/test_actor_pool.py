"""Generation on the Ray that istd starts by itself."""

import os
import signal
import tracemalloc
from dataclasses import replace

import pytest

from istd.core import storage
from istd.core.errors import IstdError
from istd.core.options import Fusion, Split
from istd.data.shards import Manifest
from istd.generation.build import generate
from istd.generation.shard_job import run_job
from istd.runtime import actor_pool
from istd.runtime.actor_pool import ray_workers
from istd.runtime.quiet_ray import connect_ray
from tests.processes import contents
from tests.support import DATA_CONFIG, write_dataset

OPTIONS = ("--fusion.top_k", 2, "--fusion.candidates", 8, "--shard_frames", 8)


@pytest.fixture(scope="module", autouse=True)
def ray():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RANK", "0")
        with connect_ray() as started:
            yield started


@pytest.mark.parametrize("count", [1, 3])
def test_the_command_writes_the_same_bytes_with_any_number_of_workers(istd, datasets, shards, tmp_path, count):
    code, result, _ = istd("generate", "--data", *datasets, "--out", tmp_path, *OPTIONS, "--workers", count, "--json")
    assert code == 0
    assert result["shards"] == len(Manifest.load(storage.locate(shards)).shards)
    assert contents(tmp_path) == contents(shards)


def test_a_killed_actor_costs_only_the_call_in_flight(datasets, shards, tmp_path):
    calls, out = tmp_path / "calls", tmp_path / "out"

    def die_once_in_mid_job(job, shared):
        with calls.open("a") as file:
            print(job.split, job.number, file=file)
        write = storage.write
        if (job.split, job.number) == ("train", 1) and calls.read_text().count("train 1") == 1:
            storage.write = lambda *arguments: (write(*arguments), os.kill(os.getpid(), signal.SIGKILL))
        return run_job(job, shared)

    with ray_workers(2) as pool:
        generate(datasets, out, DATA_CONFIG, lambda f, *rest: pool(die_once_in_mid_job if f is run_job else f, *rest))
    assert contents(out) == contents(shards)
    made = calls.read_text().splitlines()
    assert made.count("train 1") == 2
    assert len(made) == len(set(made)) + 1


def test_frames_that_kill_every_worker_end_the_job(monkeypatch):
    monkeypatch.setattr(actor_pool, "ATTEMPTS", 2)
    with ray_workers(1) as workers, pytest.raises(IstdError, match="2 workers died on the same frames"):
        list(workers(lambda item, shared: os.kill(os.getpid(), signal.SIGKILL), [0], None))


def test_a_cluster_with_no_free_core_is_an_error_not_a_hang(ray, monkeypatch):
    monkeypatch.setattr(actor_pool, "WAIT_FOR_A_CORE_SECONDS", 1)
    every_core = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    try:
        assert every_core.wait(300)
        with ray_workers(1) as workers, pytest.raises(IstdError, match="no free core"):
            list(workers(lambda item, shared: item, [0], None))
    finally:
        ray.util.remove_placement_group(every_core)


def test_workers_do_not_take_themselves_for_ranks():
    with ray_workers(1) as workers:
        assert list(workers(lambda name, shared: os.environ.get(name), ["RANK"], None)) == [None]


def test_bad_frames_are_all_named_and_nothing_is_written(istd, tmp_path):
    data = write_dataset(tmp_path / "data", "abcd")
    os.truncate(data / "images" / "a.png", 200)
    (data / "masks" / "b.png").unlink()
    code, _, said = istd("generate", "--data", data, "--out", tmp_path / "out", "--workers", 1)
    assert code == 2
    assert "a.png" in said
    assert "b.png" in said
    assert not (tmp_path / "out").exists()


def test_the_drivers_memory_does_not_follow_the_pixels(tmp_path):
    config = replace(DATA_CONFIG, split=Split(0, 0), fusion=Fusion(top_k=1, candidates=2, source_frames=8))
    shape, peaks = (256, 256), {}
    with ray_workers(2) as workers:
        for frames in (2, 16, 160):  # the first pays for the imports
            data = write_dataset(tmp_path / f"data{frames}", [f"{n:03d}" for n in range(frames)], shape=shape)
            tracemalloc.start()
            generate([data], tmp_path / f"out{frames}", config, workers)
            peaks[frames] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert (peaks[160] - peaks[16]) / (160 - 16) < shape[0] * shape[1] / 20


def test_ray_is_left_out_of_a_small_job_unless_workers_are_asked_for():
    def process(item, shared):
        return os.getpid()

    with ray_workers() as workers:
        assert set(workers(process, range(actor_pool.FEW_CALLS), None)) == {os.getpid()}
        assert os.getpid() not in set(workers(process, range(actor_pool.FEW_CALLS + 1), None))
    with ray_workers(1) as workers:
        assert os.getpid() not in set(workers(process, [0], None))
