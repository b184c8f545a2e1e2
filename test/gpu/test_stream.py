import importlib
import inspect
import re
import threading

import numpy as np
import pytest

from support.nvidia import needs_nvrtc
from trt_detector.core.errors import DeviceUnavailableError, GpuError
from trt_detector.gpu import compiler
from trt_detector.gpu.compiler import Nvcc, Nvrtc, compile_cached
from trt_detector.gpu.record import DeviceRecord
from trt_detector.gpu.stream import Chain, Stream

SOURCE = """
struct Scale { float factor; };
extern "C" __global__ void add_row_sums(const Scale* scale, float* sums, int offset, float bias) {
  __shared__ float warps[2];
  float sum = (int)threadIdx.x + offset;
  for (int bits = 16; bits; bits /= 2) sum += __shfl_xor_sync(~0u, sum, bits);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x == 0) sums[blockIdx.x] += scale->factor * (warps[0] + warps[1]) + bias;
}
"""


def test_a_chain_runs_once_per_call_and_sees_changed_records(gpu):
    with gpu.current(), Stream(gpu) as stream:
        scale = DeviceRecord(stream, [("factor", "f4")])
        sums, host = stream.allocate(12), stream.pinned(3, np.float32)
        stream.zero(sums)
        add = stream.load(SOURCE).bind("add_row_sums", [3], [64], scale.buffer, sums, -1, 0.5)
        chain = Chain(stream, [add, lambda: stream.download(host, sums)])
        total = 0
        for factor in (1, 2, 2, 5):
            scale.set(factor)
            chain.enqueue()
            stream.synchronize()
            total += factor * sum(range(-1, 63)) + 0.5
            assert host.tolist() == [total] * 3
        assert chain.is_graph == gpu.has_graphs


def test_a_stream_can_be_used_and_closed_from_another_thread(gpu):
    with gpu.current():
        stream = Stream(gpu)
        buffer = stream.allocate(4)
    result = np.zeros(4, np.uint8)

    def work():
        with gpu.current(), stream:
            stream.upload(buffer, np.arange(4, dtype=np.uint8))
            stream.download(result, buffer)

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    assert result.tolist() == [0, 1, 2, 3]


def test_a_chain_that_cannot_be_captured_still_runs(emulated_gpu, caplog):
    runs = []
    with emulated_gpu.current(), Stream(emulated_gpu) as stream:

        def step():
            if stream.handle.recording is not None:
                raise GpuError("not while capturing")
            runs.append(1)

        chain = Chain(stream, [step])
        for _ in range(5):
            chain.enqueue()
    assert len(runs) == 5
    assert not chain.is_graph
    assert caplog.text.count("without a CUDA graph") == 1
    assert emulated_gpu.live == 0


@needs_nvrtc
def test_the_installed_cuda_python_has_every_name_that_we_use():
    binding = importlib.import_module("trt_detector.gpu.cuda_python")
    names = set(re.findall(r"\bdriver\.(\w+)", inspect.getsource(binding)))
    assert len(names) > 20
    assert {name for name in names if not hasattr(binding.driver, name)} == set()


def test_running_out_of_memory_is_a_gpu_error(real_gpu):
    with real_gpu.current(), Stream(real_gpu) as stream, pytest.raises(
        GpuError, match=r"(?i)memory"
    ):
        stream.allocate(2**42)


@pytest.mark.parametrize("choice", [Nvrtc, Nvcc])
def test_kernels_are_compiled_once(choice, empty_cache, monkeypatch):
    try:
        choice()
    except DeviceUnavailableError as error:
        pytest.skip(str(error))
    image = compile_cached(SOURCE, (8, 7), [choice])
    assert image.startswith(b"\x7fELF")
    assert compile_cached(SOURCE, (9, 0), [choice]) != image
    monkeypatch.setattr(choice, "compile", lambda *_: pytest.fail("compiled again"))
    assert compile_cached(SOURCE, (8, 7), [choice]) == image


@needs_nvrtc
def test_a_compile_error_is_reported():
    with pytest.raises(GpuError, match="nonsense"):
        compile_cached("nonsense", (8, 7), [Nvrtc])


def test_a_missing_compiler_names_the_fix(monkeypatch):
    monkeypatch.setattr(compiler.shutil, "which", lambda *_, **__: None)
    with pytest.raises(DeviceUnavailableError, match="Install the CUDA toolkit"):
        compile_cached(SOURCE, (8, 7), [Nvcc])
