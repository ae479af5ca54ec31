"""The JSON Schema for scenarios says what the reader does. The program under test is in $SHARDSCOPE."""

from __future__ import annotations

import copy
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
import yaml
from jsonschema import Draft202012Validator

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "resources/schema/scenario.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
READERS = "scenario_reader scenario_annotations model_scenario ps_scenario ps_run_files ps_batches heter_scenario"
READERS += " faults cluster_file checkpoint/scenario_sections"


class Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number, as YAML 1.2 and editors do."""


Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?[\d.]+[eE][-+]?\d+$"), list("-+.0123456789"))


def load(text: str) -> Any:
    return json.loads(json.dumps(yaml.load(text, Loader)))


def programs_of(sample: str) -> str:
    folder = ROOT / "samples" / sample
    return f"program: '{folder}/main.pdmodel'\nstartup: '{folder}/startup.pdmodel'\n"


SKETCH = 'sketch: "x = input([4])\\ny = relu(x)"\n'
SERVERS = programs_of("hot-server")
STAGES = programs_of("which-stage-limits")
GPT = "model: {layers: 1, hidden: 8, heads: 2, sequence: 4, vocabulary: 8}\n"

# Between them they have every mapping of the schema. They get past the readers, but need not run.
SHAPES = [
    SKETCH
    + """
assume: {}
meshes: {m: {ranks: [0]}}
shard: {x: {spec: [null]}}
place: [{ops: [0]}]
recompute: [{ops: [0]}]
pipeline: {}
train: {}
ordering: {}
load_checkpoint: {from: a}
save_checkpoint: {step: 1}
faults: [{slow: 0, factor: 2}, {kill: 0}, {restart: 0}, {cap_memory: 0, to: 1GB}, {slow_link: 0, factor: 2},
         {cut_link: 0}, {drop: 0}, {edit: 0, variable: x, set: 1}]
cluster: {device: {}, host: {}, within_host: {}, between_hosts: {}, collectives: {}, links: [{between: [0, 1]}],
          calibration: {sources: [a], ops: {}}}
""",
    "ranks: {0: {program: a}}\none_device: {program: a}",
    GPT + "parallel: {}\nsearch: {}",
    "model: {type: dlrm, layers: 1, hidden: 8}",
    SERVERS
    + f"""
data: {{files: [a], slots: [label], batch_size: 1}}
ps:
  mode: async
  strategy: {{a_sync_configs: {{}}, trainer_desc_configs: {{}}, fs_client_param: {{}}}}
  actions: [{{do: save, path: a}}, {{do: save_cache, path: a, table: a}}, {{do: load, path: a}}, {{do: shrink}},
            {{do: table_stat, table: a}}, {{do: save_inference, path: a, feed: a, fetch: a}}, {{do: revert}},
            {{do: set_date, date: 20240131}}, {{do: stop_server}},
            {{do: infer, feeds: '{ROOT}/tests/io/data/numpy.npz', fetch: a}}]
""",
    SERVERS + "ps: {other_programs: [{program: a, startup: a}]}",
    STAGES
    + "ps: {mode: sync, heter: {workers: [1, 1], devices: {}, link: {}, available: {},"
    + " stage_times: [{forward: 1ms, backward: 1ms}]}}",
    programs_of("a-client-drops-out") + "ps: {mode: fl, coordinator: {}}",
]

BAD = [
    "title: no job",
    SKETCH + "program: a",
    SKETCH + "steps: 0",
    SKETCH + "steps: 1000001",
    SKETCH + "steps: three",
    SKETCH + "fidelity: exact",
    SKETCH + "jitter: 1",
    SKETCH + "zero: 4",
    SKETCH + "fetch: {y: 1}",
    SKETCH + "parallel: {dp: 2}",
    SKETCH + "one_device: {program: a}",
    SKETCH + "data: {files: a, slots: a, batch_size: 1}",
    SKETCH + "meshes: {m: {axes: [dp]}}",
    SKETCH + "meshes: {m: [0]}\nshard: {x: {mesh: m}}",
    SKETCH + "recompute: [{ops: [first]}]",
    SKETCH + "train: {learning_rate: -1e-3}",
    SKETCH + "cluster: {device: {memory: much}}",
    SKETCH + "cluster: {device: {memory: 80}}",
    SKETCH + "cluster: {between_hosts: {bandwidth: 200}}",
    SKETCH + "faults: [{slow: 0}]",
    SKETCH + "faults: [{kill: 0, at: 5}]",
    SKETCH + "faults: [{kill: 0, at: 1ms, step: 1}]",
    SKETCH + "faults: [{edit: 0, variable: x, set: 1, add: 1}]",
    SKETCH + "save_checkpoint: {to: ../elsewhere}",
    "ranks: {first: {program: a}}",
    "model: {layers: 1, hidden: 8}",
    "model: {type: dlrm, layers: 1, hidden: 8, heads: 2}",
    GPT + "search: {devices: 0}",
    SERVERS + "ps: {trainers: 5000}",
    SERVERS + "ps: {mode: eager}",
    SERVERS + "ps: {actions: [{do: save}]}",
    STAGES + "ps: {heter: {threads: 2}}",
]


def refusal(scenario: Any, folder: Path) -> str:
    """What the program says against a scenario, or nothing."""
    if "SHARDSCOPE" not in os.environ:
        pytest.skip("SHARDSCOPE does not name the program")
    file = folder / "scenario.yaml"
    file.write_text(yaml.safe_dump(scenario, sort_keys=False))
    done = subprocess.run([os.environ["SHARDSCOPE"], "run", str(file)], capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1, 2), done.stderr
    return done.stderr if done.returncode == 2 else ""


def closed_mappings(schema: Any) -> Iterator[Any]:
    if isinstance(schema, dict) and schema.get("additionalProperties") is False:
        yield schema
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else []:
        yield from closed_mappings(part)


def mappings_in(value: Any, schema: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The path to each mapping of `value` that allows only listed keys, with its part of the schema."""
    if "$ref" in schema:
        yield from mappings_in(value, SCHEMA["$defs"][schema["$ref"].split("/")[-1]], path)
    elif "anyOf" in schema:
        fitting = next(one for one in schema["anyOf"] if VALIDATOR.evolve(schema=one).is_valid(value))
        yield from mappings_in(value, fitting, path)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from mappings_in(item, schema["items"], (*path, index))
    elif isinstance(value, dict):
        if schema.get("additionalProperties") is False:
            yield path, schema
        for key, item in value.items():
            inner = schema.get("properties", {}).get(key, schema.get("additionalProperties", {}))
            yield from mappings_in(item, inner, (*path, key))


def test_the_schema_is_one() -> None:
    Draft202012Validator.check_schema(SCHEMA)


@pytest.mark.parametrize(
    "file", [*ROOT.glob("samples/*/scenario.yaml"), ROOT / "tests/io/data/every-key.yaml"], ids=lambda f: f.parent.name
)
def test_samples_are_valid(file: Path) -> None:
    VALIDATOR.validate(load(file.read_text()))


def test_every_key_of_the_readers_is_in_the_schema() -> None:
    source = "".join((ROOT / f"core/io/{name}.cpp").read_text() for name in READERS.split())
    lists = re.findall(r"allowKeys\(\s*\{(.*?)\}", source, re.DOTALL)
    keys = {key for names in lists for key in re.findall(r'"(\w+)"', names)}
    keys |= set(re.findall(r'(?:\.|->)(?:find|require)\("([a-z_]+)"\)', source))
    keys |= set(re.findall(r'readModel(?:Count|Flag)\(\*?section, "(\w+)"', source))
    keys |= set(re.findall(r'\badd\(\s*"(\w+)"', (ROOT / "core/cluster/parameters.cpp").read_text()))
    table = source[source.index("constexpr Key kKeys[]") :].partition("\n};")[0]
    assert set(re.findall(r'\{"(\w+)",', table)) <= set(SCHEMA["properties"])
    assert len(keys) > 100
    # Paddle's own fields, in sections that the schema leaves open.
    keys -= {"accumulate_steps", "class", "table_name", "use_cvm"}
    assert keys - {key for mapping in closed_mappings(SCHEMA) for key in mapping["properties"]} == set()


def test_both_take_the_same_keys_in_each_mapping(tmp_path: Path) -> None:
    """The reader names the first unknown key, so it must pass all of the schema's and stop at one more."""
    met = set()
    for scenario in map(load, SHAPES):
        VALIDATOR.validate(scenario)
        for path, schema in mappings_in(scenario, SCHEMA):
            if id(schema) in met:
                continue
            met.add(id(schema))
            mapping = changed = copy.deepcopy(scenario)
            for step in path:
                mapping = mapping[step]
            mapping["stray"] = 1
            assert not VALIDATOR.is_valid(changed), path
            mapping.update({key: None for key in schema["properties"] if key not in mapping})
            mapping["stray"] = mapping.pop("stray")
            assert "unknown key 'stray'" in refusal(changed, tmp_path), path
    assert [list(one["properties"]) for one in closed_mappings(SCHEMA) if id(one) not in met] == []


@pytest.mark.parametrize("text", BAD, ids=lambda text: text.splitlines()[-1])
def test_both_refuse_a_bad_scenario(text: str, tmp_path: Path) -> None:
    assert not VALIDATOR.is_valid(load(text))
    assert re.search(r"scenario\.yaml:\d+", refusal(load(text), tmp_path))


@pytest.mark.parametrize("text", [SKETCH, GPT, SERVERS + "ps: {mode: async}"])
def test_both_take_what_the_bad_ones_start_from(text: str, tmp_path: Path) -> None:
    VALIDATOR.validate(load(text))
    assert refusal(load(text), tmp_path) == ""
