from durable_worker import Worker, run_workers

worker = Worker()
worker.step("echo")(lambda value: value)
run_workers([worker], redis="redis://127.0.0.1:1")
