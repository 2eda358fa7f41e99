"""Times CLBlast's SGEMM for benches/opencl.rs, so that building Tensure needs no CLBlast.

Usage: clblast.py DEVICE_NAME SIDE. For each line of input it multiplies two square matrices, and
prints the seconds that this took and a weighted sum of the product.
"""

import ctypes
import ctypes.util
import sys
import time
from array import array
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p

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


def main() -> None:
    cl, blas = load("OpenCL", "ocl-icd-libopencl1"), load("clblast", "libclblast-dev")
    device, side = find_device(cl, sys.argv[1]), int(sys.argv[2])

    def create(kind: str, *arguments: object) -> c_void_p:
        function, status = getattr(cl, f"clCreate{kind}"), c_int()
        function.restype = c_void_p
        made = c_void_p(function(*arguments, byref(status)))
        check(status.value)
        return made

    context = create("Context", None, 1, byref(device), None, None)
    queue = create("CommandQueue", context, device, c_uint64(0))
    size, zero, count = c_size_t(4 * side * side), c_size_t(0), c_size_t(side)

    def upload(period: int) -> c_void_p:
        values = array("f", (i % period - period // 2 for i in range(side * side)))
        return create("Buffer", context, c_uint64(READ_WRITE_COPY), size, values.tobytes())

    left, right, product = upload(13), upload(17), upload(1)
    result = (c_float * (side * side))()
    sizes = (ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, count, count, count)
    operands = (c_float(1), left, zero, count, right, zero, count, c_float(0), product, zero, count)
    for _ in sys.stdin:
        start = time.perf_counter()
        check(blas.CLBlastSgemm(*sizes, *operands, byref(queue), None))
        check(cl.clFinish(queue))
        seconds = time.perf_counter() - start
        check(cl.clEnqueueReadBuffer(queue, product, 1, zero, size, result, 0, None, None))
        print(seconds, sum(x * (i % 7 + 1) for i, x in enumerate(result)), flush=True)


if __name__ == "__main__":
    main()
