"""`save FOLDER` writes a model with Paddle. `load FOLDER` has Paddle read each conversion of it, and compares bits."""

import sys
from pathlib import Path

import numpy as np
import paddle
from paddle.distributed.auto_parallel.static import utils
from paddle.distributed.auto_parallel.static.converter import Converter
from paddle.distributed.auto_parallel.static.dist_saver import DistributedSaver

RANDOM = np.random.default_rng(0)
VALUES = {
    "b": RANDOM.normal(size=6).astype("float16"),
    "brain": RANDOM.integers(0x3000, 0x4000, size=(2, 6)).astype("uint16"),
    "grid": RANDOM.normal(size=(4, 6)),
    "ids": RANDOM.integers(0, 2**40, size=4),
    "w": RANDOM.normal(size=(4, 6)).astype("float32"),
    "w_moment1_0": RANDOM.normal(size=(4, 6)).astype("float32"),
}
SCHEDULER = {"last_epoch": 3, "last_lr": 0.25}


def same(name, loaded):
    expected = dict(VALUES)
    if name in ("model_state", "engine"):
        # Paddle's own defect, of which we warn: it merges only the first row of a grid of pieces.
        expected["grid"] = VALUES["grid"][:2]
    for key, value in expected.items():
        got = np.array(loaded[key])
        assert (got.dtype, got.shape, got.tobytes()) == (value.dtype, value.shape, value.tobytes()), (name, key)
    print("same", name)


def on_one_rank():
    names = {} if paddle.__version__.startswith("2.") else {"dim_names": ["x"]}
    return {
        key: {"process_shape": [1], "process_group": [0], "dims_mapping": [-1] * value.ndim, **names}
        for key, value in VALUES.items()
    }


def load_stream(file):
    if not paddle.__version__.startswith("2."):
        tensors = [paddle.to_tensor(np.zeros_like(VALUES[key])) for key in sorted(VALUES)]
        paddle.base.core.load_combine_func(
            str(file), sorted(VALUES), [t.get_tensor() for t in tensors], False, paddle.CPUPlace()
        )
        return dict(zip(sorted(VALUES), tensors))
    paddle.enable_static()
    program = paddle.static.Program()
    block = program.global_block()
    outputs = [block.create_var(name=key, persistable=True) for key in sorted(VALUES)]
    block.append_op(type="load_combine", inputs={}, outputs={"Out": outputs}, attrs={"file_path": str(file)})
    paddle.static.Executor(paddle.CPUPlace()).run(program)
    return {key: paddle.static.global_scope().find_var(key).get_tensor() for key in VALUES}


def load(folder):
    whole = paddle.load(str(folder / "whole.pdparams"))
    assert whole["LR_Scheduler"] == SCHEDULER and whole["brain"].dtype == paddle.bfloat16
    same("pickle", whole)
    nested = paddle.load(str(folder / "nested-again.pdparams"))
    assert nested["more"] == {"scheduler": SCHEDULER} and isinstance(nested["model"]["w"], paddle.Tensor)
    same("nested", nested["model"])

    states, attributes = (sorted(map(str, (folder / "model_state").glob(end))) for end in ("*.pdmodel", "*.pdattr"))
    pieces, layouts, _ = utils.load_distributed_checkpoint(states, attributes)
    same("model_state", utils.merge_and_slice_parameter(pieces, layouts, on_one_rank()))
    same("engine", Converter(*DistributedSaver().load(str(folder / "engine" / "model")), on_one_rank()).convert())

    # Paddle's loader moves pieces to a GPU, whether there is one or not.
    paddle.Tensor.cuda = lambda self, *args, **kwargs: self
    for name, options in [("distcp", {}), ("safetensors", {"safetensors": True})]:
        if (folder / name).exists():
            state = {key: paddle.to_tensor(np.zeros_like(value)) for key, value in VALUES.items()}
            paddle.distributed.load_state_dict(state, str(folder / name), **options)
            same(name, state)

    if (folder / "whole.safetensors").exists():
        same("whole_safetensors", paddle.load(str(folder / "whole.safetensors"), safetensors=True))
    same("tensor_stream", load_stream(folder / "whole.pdiparams"))


if __name__ == "__main__":
    home = Path(sys.argv[2])
    if sys.argv[1] == "save":
        tensors = {key: paddle.to_tensor(value) for key, value in VALUES.items()}
        paddle.save({**tensors, "LR_Scheduler": SCHEDULER}, str(home / "saved.pdparams"))
        paddle.save({"model": tensors, "more": {"scheduler": SCHEDULER}}, str(home / "nested.pdparams"))
        uneven = paddle.to_tensor(np.arange(20, dtype="float16").reshape(2, 10))
        paddle.save({"uneven": uneven}, str(home / "uneven.pdparams"))
    else:
        load(home)
