"""From the ranks' records to whole values and scenario files."""

import io

import numpy as np
import pytest
import yaml
from shardscope import CaptureError
from shardscope.job import join_records
from shardscope.layout import Layout, Mesh, Piece, assemble
from shardscope.records import Programs, RankRecord, WholeJob
from shardscope.scenario import scenario_files

PAIR = Mesh((2,), (0, 1), ("dp",))
ROWS = Layout(PAIR, (0, -1))
PROGRAMS = Programs(b"main", b"startup", ".pdmodel")


def records(sizes=(2, 2), name="x"):
    result = []
    for rank in range(2):
        batches = [{name: Piece(np.full((size, 3), rank), ROWS)} for size in sizes]
        record = RankRecord("2.6.2", "a job", programs=PROGRAMS, meshes=[PAIR], fetch=["loss"], batches=batches)
        record.layouts = {name: ROWS, "loss": Layout(Mesh((2,), (0, 1)), (), mean_over=(0,))}
        record.groups = {14: [0, 1], 12: [1, 0]} if rank else {12: [1, 0], 14: [0, 1]}
        result.append(record)
    result[0].whole = WholeJob(PROGRAMS, {name: ROWS})
    return result


@pytest.mark.parametrize("seed", range(40))
def test_pieces_of_any_layout_join_to_the_whole(seed):
    random = np.random.default_rng(seed)
    shape = tuple(random.integers(1, 4, size=random.integers(1, 4)).tolist())
    mesh = Mesh(shape, tuple(random.permutation(int(np.prod(shape))).tolist()))
    layout = Layout(mesh, tuple(random.permutation([*range(len(shape)), -1, -1, -1])[:3].tolist()))
    whole, pieces = random.normal(size=random.integers(1, 7, size=3)), {}
    for rank, at in zip(mesh.ranks, np.ndindex(shape)):
        part = whole
        for dim, axis in layout.split_axes():
            part = np.array_split(part, shape[axis], dim)[at[axis]]
        pieces[rank] = Piece(part, layout)
    np.testing.assert_array_equal(assemble(pieces), whole)


def test_a_missing_piece_is_not_made_up():
    assert assemble({0: Piece(np.ones((2, 3)), ROWS)}) is None


def test_the_ranks_scenario_maps_whole_values_to_local_ones():
    files = scenario_files(join_records(records(), 3))
    scenario = yaml.safe_load(files["ranks/scenario.yaml"])
    assert (scenario["paddle"], scenario["steps"], scenario["feeds"]) == ("2.6.2", 2, "../feeds.npz")
    assert scenario["meshes"] == {"mesh0": {"ranks": [0, 1], "axes": ["dp"]}}
    assert scenario["shard"]["loss"] == {"mesh": "mesh0", "spec": [], "mean_over": ["dp"]}
    assert [entry.get("group_order") for entry in scenario["ranks"].values()] == [None, [14, 12]]
    assert np.load(io.BytesIO(files["feeds.npz"]))["x"][0, :, 0].tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize("name", ["file", "null", "1.5", "a: b, #c", "x@GRAD", "输入"])
def test_any_variable_name_survives(name):
    files = scenario_files(join_records(records(name=name), 3))
    assert list(yaml.safe_load(files["scenario.yaml"])["shard"]) == [name]
    assert list(np.load(io.BytesIO(files["feeds.npz"]))) == [name]


def test_a_short_last_batch_ends_the_scenario():
    job = join_records(records(sizes=(2, 2, 1)), 3)
    assert job.steps == 2
    assert job.notes == ["Batch 3 is shaped differently from the first, so the scenario ends before it."]


def test_a_job_with_no_one_device_program_opens_as_its_ranks():
    split = records()
    split[0].whole = None
    scenario = yaml.safe_load(scenario_files(join_records(split, 3))["scenario.yaml"])
    assert (scenario["ranks"][1]["program"], scenario["feeds"]) == ("ranks/rank1.pdmodel", "feeds.npz")


def test_an_unknown_parameter_is_refused():
    with pytest.raises(CaptureError, match="no parameter named w"):
        join_records(records(), 3, parameters={"w": np.ones(2)})
