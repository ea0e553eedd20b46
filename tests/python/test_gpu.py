# SPDX-License-Identifier: MIT
"""A GPU's memory, from the stand-in for NVIDIA's driver."""

import pytest
from engine import BUILD, run_script

STANDIN = BUILD / "tests/backends/cuda/standin"


@pytest.mark.skipif(not STANDIN.exists(), reason="pindown-cuda is not built: it needs cuda.h")
def test_a_recycled_pointer_is_a_miss():
    out = run_script(
        """
        import ctypes, pindown
        from ctypes import byref, c_size_t, c_void_p
        from engine import SIZE, Engine, counts
        cuda, engine = ctypes.CDLL("libcuda.so.1"), Engine()
        cuda.standin_window.restype = c_void_p
        def window(address):
            return cuda.standin_window(c_void_p(address))
        def register(address, length, access):
            assert access == pindown.Access.LOCAL_WRITE | pindown.Access.ON_DEVICE
            return engine.register(window(address), length, access)
        cache = engine.cache(register=register)  # before CUDA starts, as PyTorch starts it lazily
        assert cache.describe().no_cuda is None
        context = c_void_p()
        assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
        assert cuda.cuCtxPushCurrent_v2(context) == 0

        class Tensor:
            def __init__(self, fill):
                self.pointer = c_void_p()
                assert cuda.cuMemAlloc_v2(byref(self.pointer), c_size_t(SIZE)) == 0
                ctypes.memset(window(self.pointer.value), fill, SIZE)
                self.__cuda_array_interface__ = {
                    "shape": (SIZE // 4,), "typestr": "<f4", "data": (self.pointer.value, False)}
            def __del__(self):
                cuda.cuMemFree_v2(self.pointer)

        addresses = set()
        for fill in range(5):
            tensor = Tensor(fill)
            for _ in range(2):
                with cache.get(tensor) as ref:
                    assert engine.read(ref.handle, window(ref.address), SIZE).count(fill) == SIZE
            addresses.add(ref.address)
            assert cache.stats().device_bytes_pinned >= SIZE
            del tensor
        print(len(addresses), counts(cache))
        cache.close()
        """,
        LD_LIBRARY_PATH=str(STANDIN),
    )
    assert out == "1 (5, 5)\n"
