"""Makes the executor `jobtile` known to PSI/J, which runs every module in a folder of this name."""

from packaging.version import Version
from psij.descriptor import Descriptor

__PSI_J_EXECUTORS__ = [
    Descriptor(name="jobtile", version=Version("1"), cls="jobtile.psij_executor.JobtileExecutor", nice_name="jobtile")
]
