"""What the benchmarks share: repeated timing, a capped child process, and tables."""

import multiprocessing
import platform
import resource
import statistics
import time

import psutil

PEER_MEMORY = 8 * 10**9
PEER_SECONDS = 90


def seconds(job, budget=1.0, most=41):
    """The median time of `job()`, after one run to warm up unless that alone spent the budget."""
    times = []
    while len(times) < most and (
        sum(times) < budget or (len(times) < 4 and times[-1] < 3 * budget)
    ):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:] or times)


def cpu_time():
    """The CPU seconds of this process, and of its children that have ended."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _child(pipe, function, arguments):
    cap = psutil.Process().memory_info().vms + PEER_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    try:
        pipe.send(function(*arguments))
    except Exception as error:
        no_memory = isinstance(error, MemoryError) or "bad_alloc" in str(error)
        pipe.send("out of memory" if no_memory else f"failed ({str(error).strip()[:40]})")


def capped(function, *arguments):
    """Run in a fresh process with capped memory and time. A text says why there is no result."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(theirs, function, arguments))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(PEER_SECONDS) else f"over {PEER_SECONDS} s"
    except EOFError:
        return "failed (killed)"
    finally:
        process.kill()
        process.join()


def duration(value):
    if isinstance(value, str):
        return value
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def ratio(theirs, ours):
    return "" if isinstance(theirs, str) else f"{theirs / ours:.1f}×"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def describe_machine():
    cores, memory = psutil.cpu_count(), psutil.virtual_memory().total / 2**30
    print(
        f"{platform.machine()}, {cores} cores, {memory:.0f} GiB, Python {platform.python_version()}"
    )
