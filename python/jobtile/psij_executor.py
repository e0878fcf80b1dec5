"""The PSI/J executor `jobtile`. PSI/J loads this file by its path, so its imports are absolute."""

from __future__ import annotations

import builtins
import json
import os
from typing import Any

import psij

import jobtile
from jobtile._values import plain

STATES = {
    "running": psij.JobState.ACTIVE,
    "succeeded": psij.JobState.COMPLETED,
    "failed": psij.JobState.FAILED,
    "timeout": psij.JobState.FAILED,
    "lost": psij.JobState.FAILED,
    "cancelled": psij.JobState.CANCELED,
}
SPEC = ("name", "executable", "arguments", "directory", "inherit_environment", "environment")
FILES = ("stdin_path", "stdout_path", "stderr_path", "pre_launch", "post_launch")
RESOURCES = ("cpu_cores_per_process", "gpu_cores_per_process", "exclusive_node_use", "memory")
COUNTS = ("node_count", "process_count", "processes_per_node")
ATTRIBUTES = ("duration", "queue_name", "account", "reservation_id", "custom_attributes")


def _fields(holder: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(holder, name, None) for name in names}


def _job(spec: psij.JobSpec) -> jobtile.Job:
    # A program names the launcher of the site that it was written for, and jobtile finds that of this one.
    launcher = "mpirun" if spec.launcher in ("srun", "aprun", "jsrun") else spec.launcher
    fields = _fields(spec, SPEC + FILES)
    fields["launcher"] = launcher
    fields["attributes"] = _fields(spec.attributes, ATTRIBUTES)
    fields["resources"] = _fields(spec.resources, COUNTS + RESOURCES)
    return jobtile.Job.loads(json.dumps(plain(fields), indent=1))


class JobtileExecutor(psij.JobExecutor):
    """`url` is what `--cluster` takes. A job's `native_id` is its id in jobtile's store."""

    def __init__(self, url: str | None = None, config: psij.JobExecutorConfig | None = None) -> None:
        super().__init__(url=url, config=config or psij.JobExecutorConfig())
        self._cluster = os.path.abspath(url) if url and os.path.isfile(url) else url
        self._handles: dict[str, jobtile.Handle] = {}

    def submit(self, job: psij.Job) -> None:
        spec = self._check_job(job)
        try:
            handle = _job(spec).submit(self._cluster)
        except (jobtile.BadInput, jobtile.Refused) as error:
            raise psij.InvalidJobException(str(error), error) from error
        except jobtile.JobtileError as error:
            raise psij.SubmitException(str(error), error) from error
        job._native_id = handle.id
        self._set_job_status(job, psij.JobStatus(psij.JobState.QUEUED))
        self._follow(job, handle)

    def cancel(self, job: psij.Job) -> None:
        if job.native_id is None:
            raise psij.SubmitException("the job has not been submitted")
        try:
            if not job.status.final:
                self._handles[job.id].cancel()
        except jobtile.JobtileError as error:
            raise psij.SubmitException(str(error), error) from error

    def list(self) -> builtins.list[str]:
        return [status.id for status in jobtile.statuses() if not status.has_ended]

    def attach(self, job: psij.Job, native_id: str) -> None:
        if job.status.state != psij.JobState.NEW:
            raise psij.InvalidJobException("only a new job can be attached")
        job.executor = self
        job._native_id = native_id
        try:
            self._follow(job, jobtile.attach(native_id))
        except jobtile.BadInput as error:
            self._advance(job, psij.JobStatus(psij.JobState.FAILED, message=str(error)))

    def _advance(self, job: psij.Job, status: psij.JobStatus) -> None:
        """PSI/J's states only go forward, and its programs count on seeing ACTIVE before an end."""
        if job.status.final or not status.state.is_greater_than(job.status.state):
            return
        if status.state in (psij.JobState.COMPLETED, psij.JobState.FAILED):
            self._advance(job, psij.JobStatus(psij.JobState.ACTIVE))
        self._set_job_status(job, status)

    def _follow(self, job: psij.Job, handle: jobtile.Handle) -> None:
        def on_status(status: jobtile.Status) -> None:
            code = 128 + status.signal if status.signal else status.exit_code
            state = STATES.get(status.state, psij.JobState.QUEUED)
            self._advance(job, psij.JobStatus(state, message=status.reason, exit_code=code))

        def on_done(_: object) -> None:
            if handle.cancelled():
                self._advance(job, psij.JobStatus(psij.JobState.CANCELED))
            elif handle.exception():
                self._advance(job, psij.JobStatus(psij.JobState.FAILED, message=str(handle.exception())))

        self._handles[job.id] = handle
        handle.add_status_callback(on_status)
        handle.add_done_callback(on_done)
