"""Describe an MPI or threaded job once, see where every rank will land, and run it with exactly that binding."""

from jobtile import skew
from jobtile._cluster import Cluster
from jobtile._errors import BadInput, Diagnostic, JobtileError, JobtileWarning, Refused, SystemFailure
from jobtile._executor import Call, Executor
from jobtile._handle import Handle, JobFailed, attach
from jobtile._job import Check, Job, Requirement
from jobtile._plan import Plan, Rank
from jobtile._report import Finding, Report, report
from jobtile._status import Status, statuses
from jobtile._tune import Trial, Tuning, tune

__all__ = [
    "BadInput",
    "Call",
    "Check",
    "Cluster",
    "Diagnostic",
    "Executor",
    "Finding",
    "Handle",
    "Job",
    "JobFailed",
    "JobtileError",
    "JobtileWarning",
    "Plan",
    "Rank",
    "Refused",
    "Report",
    "Requirement",
    "Status",
    "SystemFailure",
    "Trial",
    "Tuning",
    "attach",
    "report",
    "skew",
    "statuses",
    "tune",
]
