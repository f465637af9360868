"""What each route would run on an NVIDIA H100, from XLA's own GPU compiler and with no card.

The figures are counts from the compiler, never times. They need `jax[cuda12]` 0.11, which takes
about 6 GB. Bytes are estimated from the shapes of each kernel's operands and results. A library
call counts as one kernel, a conditional as its cheapest branch, and a loop of unknown length once.
"""

import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.util import find_spec
from typing import Any

from benchmarks.options import Options

Row = dict[str, Any]

CARD = {
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "registers_per_core_limit": 65536,
    "registers_per_block_limit": 65536,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "l2_cache_size": 50 << 20,
    "device_memory_size": 79 << 30,
    "memory_bandwidth": 3_352_000_000_000,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 65535,
    "block_dim_limit_z": 65535,
}
TARGET = (
    "gpu_device_info { cuda_compute_capability { major: 9 } "
    + " ".join(f"{name}: {value}" for name, value in CARD.items())
    + ' } platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"'
    + " dnn_version_info { major: 9 minor: 7 } runtime_version { major: 12 minor: 8 }"
)
FREE = {
    "parameter",
    "constant",
    "tuple",
    "get-tuple-element",
    "bitcast",
    "after-all",
    "opt-barrier",
}
SHAPE = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")
INSTRUCTION = re.compile(r"\s*(?:ROOT )?%([\w.-]+) = (.*?) ([a-z-]+)\((.*?)\)(.*)")
NAME = re.compile(r"%([\w.-]+)")


@dataclass
class Block:
    """The whole program, a branch, or one pass of a loop."""

    kernels: int = 0
    bytes: int = 0
    transitions: bool = False  # whether HMC's function of that name made any of its kernels
    loops: int = 0  # that it runs itself
    calls: Counter = field(default_factory=Counter)
    inner: list[tuple[int, "Block"]] = field(default_factory=list)  # with their passes

    def total(self, name: str) -> int:
        return getattr(self, name) + sum(n * block.total(name) for n, block in self.inner)

    def walk(self) -> Iterator[tuple[int, "Block"]]:
        for passes, block in self.inner:
            yield passes, block
            yield from block.walk()


def _size(shapes: str) -> int:
    return sum(
        (1 if kind == "pred" else int(re.sub(r"\D", "", kind)) // 8)
        * math.prod(map(int, filter(None, lengths.split(","))))
        for kind, lengths in SHAPE.findall(shapes)
    )


def _block(name: str, computations: dict[str, list]) -> Block:
    block, sizes = Block(), {}
    for result, shapes, kind, operands, rest in computations[name]:
        out = sizes[result] = _size(shapes)
        ins = [sizes.get(operand, 0) for operand in NAME.findall(operands)]
        if kind == "while":
            body = _block(re.search(r"body=%([\w.-]+)", rest)[1], computations)
            passes = re.search(r'known_trip_count":\{"n":"(\d+)', rest)
            block.inner.append((int(passes[1]) if passes else 1, body))
            block.loops += 1
        elif kind in ("conditional", "call"):
            branches = [_block(n, computations) for n in NAME.findall(rest) if n in computations]
            block.inner.append((1, min(branches, key=lambda branch: branch.total("bytes"))))
        elif kind not in FREE:
            block.kernels += 1
            block.transitions |= "transition" in rest
            if "dynamic_update_slice" in result:  # in place
                block.bytes += 2 * sum(size for size in ins if size < out)
            elif "slice" in result or "gather" in result:
                block.bytes += out + sum(min(size, out) for size in ins)
            else:
                block.bytes += out + sum(ins)
            if kind == "custom-call":
                block.calls[re.search(r'custom_call_target="(.*?)"', rest)[1]] += 1
    return block


def parse(text: str) -> Block:
    """From a compiled program's text."""
    computations, current, entry = {}, [], ""
    for line in text.splitlines():
        if head := re.match(r"(ENTRY )?%([\w.-]+) \(.*\{$", line):
            current = computations[head[2]] = []
            entry = head[2] if head[1] else entry
        elif found := INSTRUCTION.match(line):
            current.append(found.groups())
    return _block(entry, computations)


def _counted(
    name: str, function: Callable, count: int, dtype: str, k: int = 8
) -> tuple[Row, Block]:
    import jax
    from jax.experimental import topologies

    jax.devices()  # loads the CUDA plugin
    card = topologies.get_topology_desc(platform="cuda", target_config=TARGET, topology="1x1x1")
    like = partial(
        jax.ShapeDtypeStruct,
        dtype=dtype,
        sharding=jax.sharding.SingleDeviceSharding(card.devices[0]),
    )
    with jax.enable_x64(dtype == "float64"):
        compiled = jax.jit(function).lower(like((count, 100, k)), like((count, 100))).compile()
    main, memory = parse(compiled.as_text()), compiled.memory_analysis()
    calls = sum((block.calls for _, block in main.walk()), main.calls)
    inputs = memory.argument_size_in_bytes
    row = {
        "name": f"{name}, {dtype}",
        "figures": "counts from the compiler",
        "kernels": main.total("kernels"),
        "bytes_over_input": main.total("bytes") / inputs,
        "temporaries_over_input": memory.temp_size_in_bytes / inputs,
        "result_over_input": memory.output_size_in_bytes / inputs,
        "solver_calls": sum(
            n for call, n in calls.items() if not re.search("gemm|matmul|cub_|Sort", call)
        ),
    }
    return row, main


def _many(X: Any, y: Any) -> tuple:
    import bayesjax as bj

    post = bj.fit(X, y)
    return post.coef.mean, post.coef.sd, post.status


def _logistic(route: str, X: Any, y: Any) -> Any:
    import numpyro.distributions as dist

    import bayesjax as bj

    prior = bj.Independent(dist.Normal(0.0, 2.5))
    return bj.fit(X, y, prior, "bernoulli", getattr(bj, route)(), key=0)


def _step(main: Block) -> Block:
    """One pass of the loop over 100 optimiser steps, or else over HMC's transitions."""
    steps = [block for passes, block in main.walk() if passes == 100]
    moves = [block for _, block in main.walk() if block.transitions and block.inner]
    return steps[0] if steps else min(moves, key=lambda block: block.total("kernels"))


def counts(options: Options) -> list[Row]:
    if not (find_spec("jax_cuda12_plugin") or find_spec("jax_cuda13_plugin")):
        return [{"name": "h100", "skipped": "jax[cuda12] is not installed"}]
    os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
    rows = []
    for dtype in ("float32", "float64"):
        row = _counted("many", _many, options.count(100_000), dtype)[0]
        small = row["bytes_over_input"] <= 4 and row["temporaries_over_input"] <= 1
        rows.append(row | {"passed": small and row["kernels"] <= 25 and not row["solver_calls"]})
    row = _counted("many with k = 16", _many, options.count(100_000), "float32", k=16)[0]
    rows.append(row | {"passed": not row["solver_calls"]})
    row, main = _counted(
        "logistic Auto", partial(_logistic, "Auto"), options.count(10_000), "float32"
    )
    row["loops"], row["kernels_outside_loops"] = main.loops, main.kernels
    row["bytes_outside_loops"] = main.bytes / main.total("bytes") * row["bytes_over_input"]
    rows.append(
        row | {"passed": max(row["bytes_over_input"], row["temporaries_over_input"]) <= 100}
    )
    for route in ("MCMC", "SVI", "SVGD", "Laplace"):
        row, main = _counted(
            f"logistic {route}", partial(_logistic, route), options.count(10_000), "float32"
        )
        if route != "Laplace":
            row["kernels_a_step"] = _step(main).total("kernels")
        small = row["temporaries_over_input"] <= 3 + row["result_over_input"]
        rows.append(row | {"passed": small})
    return rows
