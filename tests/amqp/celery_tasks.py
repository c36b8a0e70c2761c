"""The application that test_celery's worker runs."""

import os

from celery import Celery

app = Celery("tasks", broker=os.environ.get("CELERY_TEST_URL"), backend="rpc://")
app.conf.update(task_acks_late=True, broker_transport_options={"confirm_publish": True})


@app.task(bind=True, name="square")
def square(task, number):
    if task.request.retries < number % 3:
        raise task.retry(countdown=0.1)
    return number * number, task.request.retries
