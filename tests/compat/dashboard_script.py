"""`DASHBOARD OUT` trains with that client, and refuses each attempt to reach the network."""

import os
import socket
import sys

import torch
from matplotlib import pyplot as plt

from tests.compat.toys import Slope, fit, rows


class Showing(Slope):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Parameter(torch.arange(8.0))

    def eval_log(self, batch, outputs, logger, steps):
        figure, axes = plt.subplots(figsize=(1, 1))
        axes.plot([0, 1])
        logger.eval_figures(steps, {"plot": figure})
        logger.eval_audios(steps, {"tone": torch.full((1, 100), 0.5)}, 16000)


def refuse_the_network(event, arguments):
    is_remote = (
        event in ("socket.connect", "socket.sendto") and arguments[0].family != socket.AF_UNIX
    )
    if is_remote or event in ("socket.getaddrinfo", "socket.gethostbyname"):
        # An exception would not do: the clients pass over a network that fails.
        print(f"The client tried {event}{arguments}", file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    dashboard, out = sys.argv[1:]
    sys.addaudithook(refuse_the_network)
    if dashboard == "clearml":
        from clearml import Task
        from clearml.utilities.check_updates import CheckPackageUpdates

        # It looks for a newer release even in offline mode, and has no setting against that.
        CheckPackageUpdates._package_version_checked = True
        # Its study of this repository's imports can keep `close` waiting for five minutes.
        Task._update_repository = lambda task: None
    settings = {"dashboard_logger": dashboard, "project_name": "voices", "model_param_stats": True}
    fit(
        Showing(),
        out,
        rows(2),
        epochs=2,
        log_model_step=1,
        keywords={"dashboard_logger": None},
        **settings,
    )
