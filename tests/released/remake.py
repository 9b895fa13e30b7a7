"""Makes the archives in homes/ again, each with its release's own code from git history.

    python -m tests.released.remake [RELEASE...]

After a release, add it to `RELEASES`, write its `home_X_Y.py`, and run this for it alone.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tests.released.releases import RELEASES, archive, place, programs, source_of, write_photos


def anonymous(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def remake(release):
    script = Path(__file__).with_name(f"home_{release.replace('.', '_')}.py")
    with place(release) as folder:
        source = source_of(release, folder / "source")
        write_photos(folder / "photos", range(RELEASES[release].photos))
        if release == "0.1":
            (folder / "my_decoder.py").write_text(programs(source / "docs/decoders.md")[0])
        # A copy of the script, so that no path of this checkout reaches the home.
        command = [sys.executable, shutil.copy(script, source / "make_home.py")]
        environment = os.environ | {"PYTHONPATH": str(source), "PYTHONDONTWRITEBYTECODE": "1"}
        subprocess.run(command, cwd=folder, env=environment, check=True)
        shutil.rmtree(source)
        # These logs are named after the machine that wrote them, and nothing reads them back.
        for log in list(folder.rglob("*tfevents*")):
            log.unlink()
        archive(release).parent.mkdir(exist_ok=True)
        with tarfile.open(archive(release), "w:xz", preset=9) as packed:
            packed.add(folder, ".", filter=anonymous)


if __name__ == "__main__":
    for name in sys.argv[1:] or RELEASES:
        remake(name)
