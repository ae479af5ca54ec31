"""Reads ProgramDescs, and the annotations that Paddle keeps beside them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import paddle
from paddle.distributed.auto_parallel.static.dist_context import get_default_distributed_context
from paddle.distributed.auto_parallel.static.process_group import get_all_process_groups

from ..layout import Layout, Mesh, Piece
from ..recorder import Recorder
from ..records import Placement, Programs, WholeJob


def is_desc(program: Any) -> bool:
    return isinstance(program, paddle.base.framework.Program)


def serialize(main: Any, startup: Any) -> Programs:
    return Programs(main.desc.serialize_to_string(), startup.desc.serialize_to_string(), ".pdmodel")


def rings(*programs: Any) -> set[int]:
    ops = (op for program in programs for block in program.blocks for op in block.ops)
    return {op.attr("ring_id") for op in ops if op.has_attr("ring_id") and op.attr("ring_id") >= 0}


def without_communication(startup: Any) -> Any:
    copy = startup.clone()
    block = copy.global_block()
    for index, op in reversed(list(enumerate(block.ops))):
        if op.has_attr("ring_id") or op.type.startswith("c_"):
            block._remove_op(index)
    return copy


def feed_names(program: Any) -> list[str]:
    return [name for name, variable in program.global_block().vars.items() if variable.is_data]


def parameter_names(program: Any) -> list[str]:
    return [parameter.name for parameter in program.all_parameters()]


def scope_values(names: Iterable[str], scope: Any) -> dict[str, Piece]:
    tensors = {name: variable.get_tensor() for name in names if (variable := scope.find_var(name))}
    return {name: Piece(np.array(tensor)) for name, tensor in tensors.items() if tensor._is_initialized()}


def initial_values(names: list[str], startup: Any, scope: Any) -> dict[str, Piece]:
    """What the scope holds; for the rest, what the startup program gives."""
    held = scope_values(names, scope)
    if len(held) == len(names):
        return held
    fresh = paddle.static.Scope()
    with paddle.static.scope_guard(fresh):
        paddle.static.Executor(paddle.CPUPlace()).run(startup)
    return {**scope_values(names, fresh), **held}


def annotated_meshes(program: Any) -> list[Mesh]:
    """The meshes that this program's annotations name, in the order that Paddle first met them."""
    shard, place = _tensor_annotations(program), _op_annotations(program)
    used = [*(layout.mesh for layout in shard.values()), *(entry.mesh for entry in place)]
    order = [Mesh.of(mesh) for mesh in get_default_distributed_context().process_meshes]
    return sorted(dict.fromkeys(used), key=lambda mesh: order.index(mesh) if mesh in order else len(order))


def annotate(main: Any, startup: Any) -> WholeJob:
    """Call before completion, which annotates everything."""
    return WholeJob(serialize(main, startup), _tensor_annotations(main), _op_annotations(main), segments(main))


def segments(program: Any) -> list[tuple[int, list[int]]]:
    found: dict[tuple[int, str], list[int]] = {}
    for block in program.blocks:
        for index, op in enumerate(block.ops):
            scope = op.attr("op_namescope") if op.has_attr("op_namescope") else ""
            match = re.search(r"auto_parallel/rc_\d+", scope)
            if match and op.attr("op_role") in (0, 256):  # forward, or the loss
                found.setdefault((block.idx, match[0]), []).append(index)
    return [(block, ops) for (block, _), ops in found.items()]


def _tensor_annotations(program: Any) -> dict[str, Layout]:
    context, shard = get_default_distributed_context(), {}
    for variable in program.list_vars():
        tensor = context.get_dist_tensor_for_program(variable)
        if tensor and any(map(tensor.dist_attr.is_annotated, ("dims_mapping", "process_mesh"))):
            shard[variable.name] = Layout.of(tensor.dist_attr)
    return shard


def _op_annotations(program: Any) -> list[Placement]:
    """Ops that follow each other on a mesh share an entry, unless they fix how they see an operand."""
    context = get_default_distributed_context()
    place: list[Placement] = []
    for block in program.blocks:
        for index, op in enumerate(block.ops):
            pinned = context.get_dist_op_for_program(op)
            if not pinned or not pinned.dist_attr.is_annotated("process_mesh"):
                continue
            mesh = Mesh.of(pinned.dist_attr.process_mesh)
            views = sorted({**pinned.dist_attr.inputs_dist_attrs, **pinned.dist_attr.outputs_dist_attrs}.items())
            specs = {n: Layout(mesh, tuple(v.dims_mapping)) for n, v in views if v.is_annotated("dims_mapping")}
            if place and not specs and (place[-1].block, place[-1].mesh, place[-1].specs) == (block.idx, mesh, {}):
                place[-1].ops.append(index)
            else:
                place.append(Placement(block.idx, [index], mesh, specs))
    return place


def used_groups(rank: int, used: set[int]) -> dict[int, list[int]]:
    """Auto-parallel's groups, in the order that a rank opens them."""
    return {g.id: list(map(int, g.ranks)) for g in get_all_process_groups() if g.id in used and rank in g.ranks}


def record_rank(recorder: Recorder, context: Any) -> None:
    """Keeps what Paddle's Parallelizer left in a DistributedContext."""
    record, serial = recorder.record, context.serial_main_program
    main, startup = context.dist_main_programs[recorder.rank], context.dist_startup_programs[recorder.rank]

    def layout(name: str) -> Layout | None:
        attr = context.get_tensor_dist_attr_for_program(serial.global_block().var(name))
        return Layout.of(attr) if attr and attr.process_mesh else None

    for name in [*feed_names(serial), *record.parameter_names, *record.fetch]:
        found = layout(name) if serial.global_block().has_var(name) else None
        if found and name in record.fetch:
            sources = filter(None, map(layout, _reduced_into(serial.global_block(), name)))
            axes = {axis for source in sources if source.mesh == found.mesh for _, axis in source.split_axes()}
            found = dataclasses.replace(found, mean_over=tuple(sorted(axes - set(found.dims_mapping))))
        if found:
            record.layouts[name] = found
    record.groups = used_groups(recorder.rank, rings(main, startup))
    if record.pipeline:
        record.stage = (main._pipeline_opt or {}).get("standalone_opt", {}).get("pp_stage", 0)
    record.programs = serialize(main, startup)


def _reduced_into(block: Any, name: str) -> set[str]:
    """The nearest tensors of several elements from which a one-number value is computed.

    Paddle 2 leaves each rank with the reduction of its own piece, so the loss differs along the axes that split these.
    """

    def is_number(variable: str) -> bool:
        return all(size == 1 for size in block.var(variable).shape)

    numbers = {name} if is_number(name) else set()
    tensors: set[str] = set()
    for op in reversed(block.ops):
        if numbers.intersection(op.output_arg_names):
            for operand in op.input_arg_names:
                if block.has_var(operand) and op.type != "conditional_block":
                    (numbers if is_number(operand) else tensors).add(operand)
    return tensors
