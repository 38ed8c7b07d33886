"""A stand-in for faiss-gpu: its limits, over the indexes and pointer types of faiss-cpu."""

import sys
from types import ModuleType

import faiss

MOST_SELECTED = 2048


class Config:
    """The real object takes a misspelt field in silence."""

    __slots__ = ("device",)


class Resources:
    stream = None

    def setTempMemory(self, size):
        assert self.stream is None and type(size) is int

    setPinnedMemory = setTempMemory

    def setDefaultStream(self, device, stream):
        assert type(device) is int
        self.stream = stream


class GpuIndex:
    def __init__(self, resources, index, config):
        assert resources.stream is not None, "FAISS would race with CuPy on a stream of its own"
        assert config.device == 0 and index.is_trained
        self.cpu, self.add_c = index, index.add_c

    def reserveMemory(self, rows):
        assert type(rows) is int and isinstance(self.cpu, faiss.IndexIVF)

    def search_c(self, rows, queries, count, distances, ids, parameters):
        assert 0 < count <= MOST_SELECTED
        assert parameters is None or 0 < parameters.nprobe <= MOST_SELECTED
        self.cpu.search_c(rows, queries, count, distances, ids, parameters)


def _flat(resources, dim, config):
    return GpuIndex(resources, faiss.IndexFlatL2(dim), config)


def _lists(resources, router, dim, lists, metric, config):
    return GpuIndex(resources, faiss.IndexIVFFlat(router.cpu, dim, lists, metric), config)


def install(monkeypatch):
    module = ModuleType("faiss")
    vars(module).update(
        vars(faiss),
        get_num_gpus=lambda: 1,
        cast_integer_to_cudastream_t=int,
        StandardGpuResources=Resources,
        GpuIndexFlatConfig=Config,
        GpuIndexIVFFlatConfig=Config,
        GpuIndexFlatL2=_flat,
        GpuIndexIVFFlat=_lists,
    )
    monkeypatch.setitem(sys.modules, "faiss", module)
