"""Celery on a fair queue with a rate limit. The tasks and the worker need no change, only the queue's arguments."""

import sys
from queue import SimpleQueue

from celery import Celery
from celery.contrib.testing.worker import start_worker
from kombu import Queue

# Customers take turns, and all workers together start no more than 10 reports a second.
REPORTS = Queue("reports", queue_arguments={"x-fair-key": "customer", "x-rate-limit": 10})

app = Celery("reports", broker=sys.argv[1] if len(sys.argv) > 1 else "amqp://localhost")
app.conf.update(
    task_queues=[REPORTS],
    task_default_queue="reports",
    broker_transport_options={"confirm_publish": True},
    # The broker decides whose turn it is, so a worker should not take tasks before it can start them.
    task_acks_late=True,
    worker_prefetch_multiplier=1,
)
finished: SimpleQueue[str] = SimpleQueue()


@app.task(name="build_report")
def build_report(customer: str, number: int) -> None:
    finished.put(f"report {number} for {customer}")


def main() -> None:
    orders = {"acme": 4, "bolt": 2, "cork": 1}
    for customer, count in orders.items():
        for number in range(1, count + 1):
            build_report.apply_async((customer, number), headers={"customer": customer})

    # In production this is `celery worker`, in as many processes as you like.
    with start_worker(app, perform_ping_check=False):
        for _ in range(sum(orders.values())):
            # Celery has taken over sys.stdout for its log.
            print(finished.get(timeout=30), file=sys.__stdout__)


if __name__ == "__main__":
    main()
