"""Launches kernels from known Python stacks: `python frames.py CASE LIBRARY`.

LIBRARY is `python_launcher.c`, or for the case `hip` the HIP runtime.
"""

import asyncio
import ctypes
import gc
import itertools
import json
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

library = ctypes.CDLL(sys.argv[2])
numbers = itertools.count(1)
expected: dict[int, list[tuple[str, str, int]]] = {}


def note(number: int) -> int:
    """Keeps the interpreter's own account of the caller's stack."""
    frames = expected[number] = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        frames.append((frame.f_code.co_name, frame.f_code.co_filename, frame.f_lineno))
        frame = frame.f_back
    return number


def launch() -> int:
    library.launch_numbered(note(next(numbers)))
    return 0


def recurse(depth: int) -> None:
    if depth:
        recurse(depth - 1)
    else:
        launch()


def generator() -> Iterator[int]:
    for _ in range(2):
        yield launch()


async def coroutine() -> None:
    await asyncio.sleep(0)
    launch()


class Größe:
    def __init__(self) -> None:
        self.cycle = self
        self.計算()

    def 計算(self) -> None:
        launch()


def generated(number: int) -> None:
    """Runs code that is freed at once, so that the next takes its address."""
    source = "\n" * (number % 3) + f"def made_{number % 2}():\n"
    source += "\n" * (number % 5 * 40) + "    launch()\n"
    names: dict[str, Any] = {"launch": launch}
    exec(compile(source, f"/données/🐍 {number % 7}.py", "exec"), names)  # noqa: S102
    names.pop(f"made_{number % 2}")()


def work() -> None:
    for number in range(100):
        recurse(number % 20)
        list(generator())
        Größe()
        sorted([1, 2], key=lambda _: launch())
        generated(number)
    recurse(400)
    asyncio.run(coroutine())


def threads() -> None:
    library.start()
    gc.set_threshold(20, 2, 2)
    sys.setswitchinterval(1e-4)
    others = [threading.Thread(target=work) for _ in range(3)]
    for thread in others:
        thread.start()
    work()
    for thread in others:
        thread.join()
    library.synchronise()
    print(json.dumps(expected))


def shutdown() -> None:
    """Exits while daemon threads are launching from deep stacks."""
    library.start()
    for _ in range(3):
        threading.Thread(
            target=nested(100, library.launch_for_ever), daemon=True
        ).start()
    time.sleep(0.1)


def wait_for_batch() -> None:
    print("waiting", flush=True)
    sys.stdin.read()


def stuck() -> None:
    library.start()
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    launch()
    library.synchronise()
    wait_for_batch()


def nested(depth: int, innermost: Callable[[], Any]) -> Callable[[], Any]:
    """A function that calls `innermost` through so many frames, each with code of its own."""
    for level in range(depth):
        names = {"inner": innermost}
        source = f"def level_{level}():\n    return inner()"
        exec(compile(source, f"/project/layer_{level}.py", "exec"), names)  # noqa: S102
        innermost = names[f"level_{level}"]
    return innermost


def timed() -> None:
    library.start()
    library.added_ns.restype = ctypes.c_double
    # With this function and the module, the stack has 30 frames.
    print(json.dumps({"ns_per_call": nested(28, library.added_ns)()}))


def hip() -> None:
    device, size = ctypes.c_void_p(), 1 << 20
    assert library.hipMalloc(ctypes.byref(device), ctypes.c_size_t(size)) == 0
    library.hipMemset(device, note(1), ctypes.c_size_t(size))
    assert library.hipDeviceSynchronize() == 0
    print(json.dumps(expected))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
