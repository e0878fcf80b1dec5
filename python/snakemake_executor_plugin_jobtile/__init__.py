"""Snakemake's executor `jobtile`, which submits each job of a workflow through jobtile."""

# Snakemake reads the types of the settings, so annotations must not be postponed.
# ruff: noqa: FA100

import os
import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any, Optional

import jobtile
from jobtile import _native
from jobtile._status import status_of_each
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

# Snakemake's resources, and the keys of a job that take their values as they are.
KEYS = {
    "nodes": "total_nodes",
    "tasks_per_node": "processes_per_node",
    "gpu": "gpus_per_node",
    "gpu_model": "gpu_type",
    "queue": "queue",
    "account": "account",
    "qos": "qos",
}
# A resource that begins so sets the key that follows.
PREFIX = "jobtile_"
# Schedulers fail now and then, and the job goes on meanwhile.
MAX_FAILURES = 5
SHOWN_LINES = 20


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    cluster: Optional[str] = field(
        default=None,
        metadata={"help": "A cluster file, a configured cluster's name, a scheduler's name, or `local`."},
    )


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # A job gets this process's environment, and a command line would show its secrets.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)


def _number(resources: dict[str, Any], name: str) -> Optional[int]:
    """A resource that is a number. One that depends on a file which is yet to be made is a text."""
    value = resources.get(name)
    return value if isinstance(value, int) and value > 0 else None


def job_keys(job: JobExecutorInterface, shell_code: str) -> dict[str, Any]:
    """The job that runs `shell_code` with the resources of one of Snakemake's."""
    resources = dict(job.resources.items())
    tasks = _number(resources, "tasks")
    keys: dict[str, Any] = {
        "name": job.name,
        "processes": tasks or 1,
        "threads_per_process": _number(resources, "cpus_per_task") or max(job.threads, 1),
    }
    if tasks or "mpi" in resources:
        # The rule starts its ranks itself, by a `jobtile run` that inherits the geometry.
        keys["script"] = shell_code
    else:
        keys["command"] = ["/bin/sh", "-c", shell_code.replace("{{", "{{{{")]
    if megabytes := _number(resources, "mem_mb_per_cpu"):
        keys["memory_per_core"] = f"{megabytes}MB"
    elif megabytes := _number(resources, "mem_mb"):
        keys["total_memory"] = f"{megabytes}MB"
    if minutes := _number(resources, "runtime"):
        keys["walltime"] = f"{minutes}m"
    for name, value in resources.items():
        if name in KEYS and value:
            keys[KEYS[name]] = value
    for name, value in resources.items():
        if name.startswith(PREFIX):
            keys[name.removeprefix(PREFIX)] = {"true": True, "false": False}.get(value, value)
    return keys


class Executor(RemoteExecutor):
    def __post_init__(self) -> None:
        try:
            self._cluster = jobtile.Cluster(self.executor_settings.cluster)
        except jobtile.JobtileError as error:
            raise WorkflowError(str(error)) from None
        self._threads = 1
        self._unfinished: set[str] = set()
        os.environ.update(self.envvars())

    @property
    def cores(self) -> Any:
        """The cores that Snakemake is told of inside a job. It would count the node's, and not the job's."""
        limit = super().cores
        return self._threads if limit == "all" else limit

    def get_job_exec_prefix(self, job: JobExecutorInterface) -> str:
        return f"cd {shlex.quote(str(self.workflow.workdir_init))}"

    def run_job(self, job: JobExecutorInterface) -> None:
        self._threads = max(job.threads, 1)
        try:
            described = jobtile.Job(**job_keys(job, self.format_job_exec(job)))
            # A handle would follow the job with queries of its own, beside those that Snakemake paces.
            id = _native.submit(described._source, self._cluster._native)
        except jobtile.JobtileError as error:
            self.report_job_error(SubmittedJobInfo(job), msg=f"jobtile cannot submit it:\n{error}\n")
            return
        self._unfinished.add(id)
        self.logger.info(f"Job {job.jobid} is jobtile's {id}.")
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=id, aux={"failures": 0}))

    async def check_active_jobs(self, active_jobs: list[SubmittedJobInfo]) -> AsyncIterator[SubmittedJobInfo]:
        if not active_jobs:
            return
        async with self.status_rate_limiter:
            results = status_of_each([info.external_jobid for info in active_jobs])
        for info, result in zip(active_jobs, results):
            if isinstance(result, jobtile.JobtileError):
                info.aux["failures"] += 1
                if info.aux["failures"] < MAX_FAILURES:
                    yield info
                else:
                    self.report_job_error(info, msg=f"{result}\n")
            elif not result.has_ended:
                info.aux["failures"] = 0
                yield info
            else:
                self._report_end(info, result)

    def _report_end(self, info: SubmittedJobInfo, status: jobtile.Status) -> None:
        self._unfinished.discard(status.id)
        if status.state == "succeeded":
            self.report_job_success(info)
        else:
            self.report_job_error(info, msg=_account_of_failure(status))

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        # Snakemake's list is empty for as long as its jobs are being asked about.
        for id in self._unfinished.copy():
            try:
                _native.cancel(id)
            except jobtile.JobtileError as error:
                self.logger.error(f"{id} may still be running: {error}")


def _account_of_failure(status: jobtile.Status) -> str:
    lines = [f"{jobtile.JobFailed(status)}; its output: jobtile logs {status.id}"]
    try:
        _, stderr = _native.logs(status.id)
    except jobtile.JobtileError:
        stderr = ""
    lines += stderr.splitlines()[-SHOWN_LINES:]
    return "\n".join(lines) + "\n"
