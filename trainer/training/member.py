"""This module runs one machine's process in multi-machine training, for one training phase."""

import json
import logging
import os
import pickle
import sys
import threading
from pathlib import Path
from typing import Any, TextIO

from captions import progress
from captions.errors import InputError, ShowtellError
from trainer.cluster import members
from trainer.hardware import devices
from trainer.training import run


class _Reporter(logging.Handler):
    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream

    def send(self, message: dict[str, Any]) -> None:
        print(json.dumps(message), file=self._stream, flush=True)

    def emit(self, record: logging.LogRecord) -> None:
        bar = {"bar": record.bar} if hasattr(record, "bar") else {}
        self.send({"level": record.levelno, "text": record.getMessage()} | bar)


def _end_with_the_supervisor() -> None:
    sys.stdin.read()
    os._exit(1)


def main() -> None:
    watcher = threading.Thread(target=_end_with_the_supervisor)
    watcher.start()
    reporter = _Reporter(os.fdopen(os.dup(1), "w"))
    os.dup2(2, 1)  # whatever else prints goes to the log
    progress.logger.setLevel(logging.DEBUG)
    progress.logger.propagate = False
    progress.logger.addHandler(reporter)
    cluster, status = members.find([]), 1
    assert cluster
    try:
        job = pickle.loads(Path(sys.argv[1]).read_bytes())
        devices.join_machines()
        progress.say(f"Training on {len(cluster.addresses)} machines.")
        run.next_phase(job, is_chief=cluster.place == 0)
        if cluster.place:
            watcher.join()  # exiting now would also end the chief, which is still validating
        status = 0
    except ShowtellError as error:
        reporter.send({"error": str(error), "input": isinstance(error, InputError)})
    except Exception:
        logging.getLogger(__name__).exception("Training failed")
    os._exit(status)  # TensorFlow's own exit waits for the other machines


if __name__ == "__main__":
    main()
