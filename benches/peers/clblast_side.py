"""CLBlast's side, for `matmul` on the OpenCL device that the first argument names."""

import ctypes
import ctypes.util
import sys
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p

from side import Run, serve, values

SIDE = 1024
ALL_DEVICES = 0xFFFFFFFF
DEVICE_NAME = 0x102B
READ_WRITE_COPY = 1 | 32
ROW_MAJOR = 101
NOT_TRANSPOSED = 111


def load(name: str, package: str) -> ctypes.CDLL:
    path = ctypes.util.find_library(name)
    if path is None:
        sys.exit(f"cannot find the {name} library (apt install {package})")
    return ctypes.CDLL(path)


def check(status: int) -> None:
    if status != 0:
        sys.exit(f"OpenCL or CLBlast failed with status {status}")


def find_device(cl: ctypes.CDLL, wanted: str) -> c_void_p:
    platforms, devices, count = (c_void_p * 32)(), (c_void_p * 32)(), c_uint()
    check(cl.clGetPlatformIDs(32, platforms, byref(count)))
    for platform in platforms[: count.value]:
        if cl.clGetDeviceIDs(c_void_p(platform), c_uint64(ALL_DEVICES), 32, devices, byref(count)):
            continue
        for device in map(c_void_p, devices[: count.value]):
            name = ctypes.create_string_buffer(1024)
            check(cl.clGetDeviceInfo(device, DEVICE_NAME, c_size_t(1024), name, None))
            if name.value.decode().strip() == wanted:
                return device
    sys.exit(f"no OpenCL device is named {wanted}")


def matmul(_name: str) -> Run:
    cl, blas = load("OpenCL", "ocl-icd-libopencl1"), load("clblast", "libclblast-dev")
    device = find_device(cl, sys.argv[1])

    def create(kind: str, *arguments: object) -> c_void_p:
        function, status = getattr(cl, f"clCreate{kind}"), c_int()
        function.restype = c_void_p
        made = c_void_p(function(*arguments, byref(status)))
        check(status.value)
        return made

    context = create("Context", None, 1, byref(device), None, None)
    queue = create("CommandQueue", context, device, c_uint64(0))
    size, zero, count = c_size_t(4 * SIDE * SIDE), c_size_t(0), c_size_t(SIDE)
    left, right, product = (
        create("Buffer", context, c_uint64(READ_WRITE_COPY), size, start.tobytes())
        for start in (values(seed, SIDE, SIDE) for seed in (1, 2, 3))
    )
    sizes = (ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, count, count, count)
    operands = (c_float(1), left, zero, count, right, zero, count, c_float(0), product, zero, count)

    class Product:
        """Stays on the device until a check asks NumPy to convert it."""

        def __array__(self, dtype: object = None, copy: object = None) -> object:
            host = values(0, SIDE, SIDE)
            address = c_void_p(host.ctypes.data)
            check(cl.clEnqueueReadBuffer(queue, product, 1, zero, size, address, 0, None, None))
            return host

    def run() -> list[Product]:
        check(blas.CLBlastSgemm(*sizes, *operands, byref(queue), None))
        check(cl.clFinish(queue))
        return [Product()]

    return run


if __name__ == "__main__":
    serve("", matmul)
