"""Run on the simulator: arrays on a GPU, from a producer whose stream has not yet written them."""

import ctypes
import sys
import tempfile
from ctypes import byref, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_void_p

import numpy as np
import shardrun as sr
from support import SAMPLES, assert_same, call, normal, sample

TO_GPU, TO_HOST, NON_BLOCKING, CUDA = 1, 2, 1, 2
KINDS = "iuf..cb"
process = ctypes.PyDLL(None)
process.PyCapsule_New.restype = ctypes.py_object
process.PyCapsule_GetPointer.restype = c_void_p


class Tensor(ctypes.Structure):
    """DLPack's DLManagedTensor, with no deleter."""

    _fields_ = (
        *(("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32)),
        *(("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16)),
        *(("shape", ctypes.POINTER(c_int64)), ("strides", ctypes.POINTER(c_int64))),
        *(("offset", c_size_t), ("context", c_void_p), ("deleter", c_void_p)),
    )


def cuda(function, *arguments):
    assert getattr(process, "cuda" + function)(*arguments) == 0


def made_by(function, *arguments):
    handle = c_void_p()
    cuda(function, byref(handle), *arguments)
    return handle


class GpuArray:
    """In Fortran's order. The simulator runs its upload only once something waits for that."""

    def __init__(self, array):
        self.form = array = np.array(array, order="F")
        size = c_size_t(array.nbytes)
        self.data, pinned = made_by("Malloc", size), made_by("MallocHost", size)
        ctypes.memmove(pinned, array.ctypes.data, array.nbytes)
        self.stream = made_by("StreamCreateWithFlags", NON_BLOCKING)
        cuda("MemcpyAsync", self.data, pinned, size, TO_GPU, self.stream)

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream):
        assert stream == 1, "the default stream"
        written = made_by("EventCreate")
        cuda("EventRecord", written, self.stream)
        cuda("StreamWaitEvent", None, written, 0)
        form, axes = self.form, c_int64 * self.form.ndim
        self.tensor = Tensor(
            *(self.data, (CUDA, 0), form.ndim, KINDS.index(form.dtype.kind), 8 * form.itemsize, 1),
            *(axes(*form.shape), axes(*(stride // form.itemsize for stride in form.strides))),
        )
        return process.PyCapsule_New(byref(self.tensor), b"dltensor", None)

    def __array_namespace__(self):
        return sys.modules[__name__]


def from_dlpack(result):
    """As a library would take a result in, but it downloads it too."""
    assert result.__dlpack_device__() == (CUDA, 0)
    capsule = ctypes.py_object(result.__dlpack__())
    tensor = Tensor.from_address(process.PyCapsule_GetPointer(capsule, b"dltensor"))
    array = np.empty(tensor.shape[: tensor.ndim], f"{KINDS[tensor.code]}{tensor.bits // 8}")
    size = c_size_t(array.nbytes)
    cuda("Memcpy", c_void_p(array.ctypes.data), c_void_p(tensor.data), size, TO_HOST)
    downloads.append(array)
    return array


downloads = []
for backend in ("cuda", "cpu"):
    with sr.Session(backend=backend):
        for job in SAMPLES:
            arrays, options = sample(job)
            found = call(job, {name: GpuArray(array) for name, array in arrays.items()}, options)
            assert_same(found.outputs, call(job, arrays, options).outputs)
            assert found.report["backend"] == backend
            assert len(downloads) == len(found.outputs)
            downloads.clear()

gallery, queries = normal(300, 8), normal(3, 8, seed=1)
assert_same(
    sr.Index(GpuArray(gallery)).search(GpuArray(queries)), sr.Index(gallery).search(queries)
)
assert len(downloads) == 2


def changed_index_results(folder):
    gallery = normal(1100, 128)
    sr.Index(gallery, "cosine", np.arange(1100)[::-1]).save(folder)
    index = sr.Index.load(folder)
    index.add(GpuArray(2 * gallery[:70]))
    index.remove([1099, 1101, 5])
    assert len(index) == 1167
    queries = gallery[[0, 1, 1090]] + 0.01
    return [
        *index.range_search(queries, 0.9),
        *index.range_search(queries[0], 0.1, allow=np.arange(0, 1100, 2)),
        *index.search(queries, 2, 0.9),
        *index.search(queries),
    ]


with tempfile.TemporaryDirectory() as folder:
    with sr.Session(backend="cuda"):
        found = changed_index_results(folder)
    with sr.Session(backend="cpu"):
        assert_same(found, changed_index_results(folder))

# The planes alone serve a gallery of twenty times the GPU's memory.
gallery = np.random.default_rng(0).standard_normal((200_000, 256), np.float32)
options = {"queries": gallery[[3, -1]] + 0.3, "metric": "cosine", "threshold": 0.9}
with sr.Session(backend="cuda", memory=gallery.nbytes // 20):
    found = sr.search(gallery, method="screen", **options)
assert found.indices.tolist() == [3, 199_999]
assert found.report["per_rank"][0]["details"]["rows_by_planes_in_last_batch"] == 200_000

# They pass a row whose score is the threshold itself. Rows of signs leave the bound no slack.
for metric in ("dot", "cosine", "l2"):
    for gallery in (normal(640, 77), np.sign(normal(640, 256)), normal(640, 200) + 1000):
        query = gallery[gallery.std(axis=1).argmax()] * np.float32(1.0001)
        with tempfile.TemporaryDirectory() as folder:
            with sr.Session(backend="cpu"):
                sr.Index(gallery, metric).save(folder)
                best = sr.search(index=folder, queries=query, top=1)
            with sr.Session(backend="cuda"):
                found = sr.search(index=folder, queries=query, threshold=best.scores[0, 0])
        assert found.indices.tolist() == best.indices[0].tolist()
        assert found.report["per_rank"][0]["details"]["rows_by_planes_in_last_batch"] == 640
print("passed")
