"""Spreads a step's jobs over Beam's workers. A job is a function call on one batch of photos.

Only the names of job files pass through Beam's shuffle, never photo bytes. A job writes its result
atomically to a file of its own, so a retry duplicates nothing. The pipeline is one Create and one
Map, because Dask's runner gives wrong results for some other transforms.
"""

import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import apache_beam as beam
from tfx.dsl.components.base.base_beam_executor import BaseBeamExecutor

from captions import periodic, progress
from captions.errors import ShowtellError
from captions.storage import atomic

T = TypeVar("T")


def in_batches(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


class JobExecutor(BaseBeamExecutor):
    """An executor that runs lists of picklable jobs as Beam pipelines."""

    def scratch_folder(self) -> Path:
        scratch = Path(self._get_tmp_dir())
        scratch.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=scratch))
        folder.chmod(scratch.stat().st_mode)  # the workers may run as another user
        return folder

    def map_jobs(
        self, label: str, jobs: Sequence[Callable[[], T]], sizes: Sequence[int]
    ) -> list[T]:
        """Call every job on a worker, and return the results in order. `sizes` counts photos."""
        if len(jobs) < 2:  # there is nothing to spread, and a cluster would load the model again
            with progress.working(label):
                return [job() for job in jobs]
        folder = self.scratch_folder()
        names = [str(folder / f"{number}.job") for number in range(len(jobs))]
        for name, job in zip(names, jobs, strict=True):
            Path(name).write_bytes(pickle.dumps(job))
        with _watching(label, folder, sizes), self._make_beam_pipeline() as pipeline:
            _ = pipeline | beam.Create(names) | beam.Map(_run)
        results = [pickle.loads(Path(name).with_suffix(".done").read_bytes()) for name in names]
        for result in results:
            if isinstance(result, ShowtellError):
                raise result
        return results


def _run(name: str) -> None:
    """Run the job in the file `name` on a worker, and write its result beside that file."""
    job = Path(name)
    if not job.exists():
        raise ShowtellError(f"A Beam worker cannot see {name}. Mount the home there, at that path.")
    if _is_done(job):  # an engine repeats the jobs that a lost worker had finished
        return
    try:
        result = pickle.loads(job.read_bytes())()
    except ShowtellError as error:
        result = error  # map_jobs raises it again, since a runner would bury it in a traceback
    atomic.write_bytes(job.with_suffix(".done"), pickle.dumps(result))


def _is_done(job: Path) -> bool:
    return job.with_suffix(".done").exists()


@contextmanager
def _watching(label: str, folder: Path, sizes: Sequence[int]) -> Iterator[None]:
    """Show progress by counting the result files in `folder`. `sizes` has each job's photos."""
    total = sum(sizes)

    def count() -> None:
        done = sum(sizes[int(path.stem)] for path in folder.glob("[0-9]*.done"))
        progress.advance(label, min(done, total - 1), total)

    with periodic.every(1, count):
        yield
    progress.advance(label, total, total)
