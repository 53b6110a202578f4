import atexit
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from durable_pools import Worker
from tests.apps.journal import note

atexit.register(note, "atexit")
worker = Worker()
processes, threads = ProcessPoolExecutor(1), ThreadPoolExecutor(1)


@worker.step
def use(what):
    if what == "joblib":
        import joblib

        pids = set()
        while len(pids) < 2:  # until both of its processes have started
            pids.update(joblib.Parallel(n_jobs=2)(joblib.delayed(os.getpid)() for _ in range(4)))
    elif what == "idle executor":
        processes.submit(abs, 1).result()
    elif what == "busy executors":
        processes.submit(time.sleep, 600)
        threads.submit(time.sleep, 600)
    else:
        multiprocessing.Process(target=time.sleep, args=[600]).start()
