"""`import trainer` finds this file only under `tenuto coqui`, which puts its folder on the path.

A path entry, unlike an entry in `sys.modules`, also reaches a data loader's spawned workers.
"""

from tenuto.compat.coqui.aliases import fill_package

fill_package(__name__)
