"""Celery on a fair queue with a rate limit. Tasks and workers need no change, only the queue's arguments."""

import subprocess
import sys
import time
from pathlib import Path

from celery import Celery
from kombu import Queue

app = Celery("reports", backend="rpc://")
app.conf.update(
    # Customers take turns, and all workers together are given no more than 10 reports a second.
    task_queues=[Queue("reports", queue_arguments={"x-fair-key": "customer", "x-rate-limit": 10})],
    task_default_queue="reports",
    # The broker decides whose turn it is, so a worker should not take tasks before it can start them.
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    broker_transport_options={"confirm_publish": True},
)


@app.task(name="build_report")
def build_report(customer: str, number: int) -> tuple[float, str]:
    return time.monotonic(), f"report {number} for {customer}"


def main(url: str) -> None:
    app.conf.update(broker_url=url)
    results = [
        build_report.apply_async((customer, number), headers={"customer": customer})
        for customer, count in {"acme": 4, "bolt": 2, "cork": 1}.items()
        for number in range(1, count + 1)
    ]

    celery = [sys.executable, "-m", "celery", "--quiet", "--app=fair_celery", f"--broker={url}"]
    command = [*celery, "worker", "--concurrency=1", "--without-mingle"]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdout=subprocess.DEVNULL) as worker:
        try:
            for _, report in sorted(result.get(timeout=30) for result in results):
                print(report)
        finally:
            worker.terminate()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "amqp://localhost")
