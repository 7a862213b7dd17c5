"""The machine code that the heuristics pick for the benchmark's cases, on four AMD archs."""

import itertools
import re

import pytest

import miopy
from miopy.bench import cases
from miopy.execution.choice import ranked
from miopy.runtime import backends, kernel_cache
from miopy.runtime.code_object import resources
from miopy.runtime.disassembly import disassemble
from miopy.runtime.source import assemble

# What makes a block's writes visible to the device, in order, and what drops stale lines before it
# reads, by LLVM's AMDGPU memory model.
FENCES = {
    "gfx90a": ((r"s_waitcnt vmcnt\(0\)",), "buffer_wbinvl1_vol"),
    "gfx942": (("buffer_wbl2 sc1", r"s_waitcnt vmcnt\(0\)"), "buffer_inv sc1"),
    "gfx1100": (("s_waitcnt_vscnt null, 0x0",), "buffer_gl1_inv"),
    "gfx1201": (("global_wb scope:SCOPE_DEV", "s_wait_storecnt 0x0"), "global_inv scope:SCOPE_DEV"),
}
WRITE_BACK = re.compile("buffer_wbl2|global_wb scope:SCOPE_DEV")
LOAD_OF_16_BYTES = re.compile(r"(global|flat|buffer)_load_(dwordx4|b128)\b")
STORE = re.compile(r"(global|flat)_store")
ATOMIC = re.compile(r"(global|flat)_atomic")
CASES = [*cases.published(), *cases.awkward()]
STEPS = cases.layers() + cases.widths() + cases.norms() + cases.losses()
CASES += [cases.Benchmark(step.suite, problem) for step in STEPS for problem in step.timed]
IN_CI = ("gfx942", "gfx1100")


def ticket_faults(instructions, arch):
    """A ticket needs one release since the last store, and then one acquire behind a branch."""
    release, acquire = FENCES[arch]
    tickets = [i for i, line in enumerate(instructions) if ATOMIC.match(line)]
    if not tickets:
        yield "no ticket"
    for i in tickets:
        before = itertools.takewhile(lambda line: not STORE.match(line), instructions[i::-1])
        after = itertools.takewhile(lambda line: "s_barrier" not in line, instructions[i:])
        if not re.search(".*".join(release), ";".join(reversed([*before]))):
            yield "no complete release before the ticket"
        if not re.search(f"s_cbranch.*{acquire}", ";".join(after)):
            yield "no acquire for the last block alone"
    if sum(bool(WRITE_BACK.match(line)) for line in instructions) > len(tickets):
        yield "more than one write-back"
    if instructions.count(acquire) > len(tickets):
        yield "more than one invalidate"


def faults(case, launch, source, device):
    code = kernel_cache.compiled(source, device)
    used, instructions = resources(code), disassemble(code, device.arch)
    if used.spills or used.scratch_bytes:
        yield f"{used.spills} spills and {used.scratch_bytes} bytes of scratch"
    if used.shared_bytes > device.shared_bytes:
        yield f"{used.shared_bytes} bytes of shared memory"
    if used.wave_size != device.wave_size or launch.block > used.max_block:
        yield f"wave size {used.wave_size} and blocks of at most {used.max_block}"
    is_vector_path = launch.kernel.defines.get("VECTOR", 1) * case.first.layout.itemsize >= 16
    if is_vector_path and not any(map(LOAD_OF_16_BYTES.match, instructions)):
        yield "no 16-byte load"
    if miopy.Scratch.COUNTER in launch.buffers:
        yield from ticket_faults(instructions, device.arch)


def audit(chosen, arch):
    """The launches that were looked at. Each distinct kernel is compiled once."""
    device, launches, found = backends.target(arch), {}, []
    for case in chosen:
        for launch in next(ranked(case.problem, device)).plan.launches:
            source = assemble(launch.kernel, device, aligned=not case.offset)
            if (key := (source.digest, miopy.Scratch.COUNTER in launch.buffers)) not in launches:
                launches[key] = launch
                found += [
                    f"{case.label}: {fault} in {source.entry} {dict(launch.kernel.defines)}"
                    for fault in faults(case, launch, source, device)
                ]
    if found:
        pytest.fail("\n".join(found), pytrace=False)
    return list(launches.values())


@pytest.mark.parametrize("arch", FENCES)
def test_a_large_reduced_loss_loads_16_bytes_and_is_fenced(arch):
    x = miopy.TensorDescriptor(shape=(4096, 4096), dtype="float16")
    (launch,) = audit([cases.Benchmark("sample", miopy.MSELoss(input=x, target=x))], arch)
    assert launch.kernel.defines["VECTOR"] == 8
    assert miopy.Scratch.COUNTER in launch.buffers


@pytest.mark.parametrize(
    "arch",
    [pytest.param(a, marks=pytest.mark.full if a in IN_CI else pytest.mark.long) for a in FENCES],
)
@pytest.mark.parametrize("kind", sorted({f"{case.op}-{case.direction}" for case in CASES}))
def test_the_benchmarks_kernels(kind, arch):
    assert audit([case for case in CASES if f"{case.op}-{case.direction}" == kind], arch)


@pytest.mark.full
def test_the_audit_sees_scratch_narrow_loads_and_a_bare_ticket(tmp_path):
    (path := tmp_path / "planted.hip").write_text("""
        extern "C" __global__ void planted(float* x, unsigned* counter, long long i) {
          volatile float indexed[1000] = {};
          x[0] = indexed[i] + x[i];
          x[1] = atomicAdd(counter, 1u);
        }
    """)
    kernel, device = miopy.Kernel(path, "planted", {"VECTOR": 8}), backends.target("gfx942")
    launch = miopy.Launch(kernel, 1, 64, ["x", miopy.Scratch.COUNTER], [0])
    scratch, *others = faults(CASES[0], launch, assemble(kernel, device, True), device)
    assert re.fullmatch(r"0 spills and 40\d\d bytes of scratch", scratch)
    assert others == [
        "no 16-byte load",
        "no complete release before the ticket",
        "no acquire for the last block alone",
    ]


@pytest.mark.parametrize(
    ("ticket", "fault"),
    [
        ("store write_back wait atomic branch invalidate", None),
        ("store write_back atomic branch invalidate", "no complete release"),
        ("store wait write_back atomic branch invalidate", "no complete release"),
        ("write_back wait store atomic branch invalidate", "no complete release"),
        ("store write_back wait atomic invalidate", "no acquire for the last block alone"),
        ("store write_back wait atomic branch write_back invalidate", "more than one write-back"),
        ("store write_back wait invalidate atomic branch invalidate", "more than one invalidate"),
    ],
)
def test_the_audit_sees_a_missing_wait_and_a_needless_fence(ticket, fault):
    lines = {
        "store": "global_store_dword v4, v2, s[2:3]",
        "write_back": "buffer_wbl2 sc1",
        "wait": "s_waitcnt vmcnt(0) lgkmcnt(0)",
        "atomic": "global_atomic_add v5, v4, v5, s[12:13] sc0",
        "branch": "s_cbranch_execz 2",
        "invalidate": "buffer_inv sc1",
    }
    found = ticket_faults([lines[word] for word in ticket.split()], "gfx942")
    assert [fault in each for each in found] == ([True] if fault else [])
