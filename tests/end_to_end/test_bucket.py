"""Data in a real S3-compatible server, and in an emulator of Google Cloud Storage."""

import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from apache_beam.internal.gcp import auth
from google.cloud import storage

from captions.errors import ShowtellError
from captions.synthetic import write_scenes
from components.beam import buckets as beam_files
from pipeline.config import loading
from pipeline.home import repair
from pipeline.home.folder import Home
from pipeline.runners.launch import Launcher
from tests.captions.writers import packed_scenes
from tests.pipeline.runners.kubeflow import services
from tests.runs import showtell
from trainer.data.records import read_records

PHOTOS = 30


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    with services.seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as address:
        yield address


@pytest.fixture(autouse=True)
def s3(endpoint, monkeypatch):
    """A client, in an environment that names this server and no other."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in {
        "ENDPOINT_URL": endpoint,
        "ACCESS_KEY_ID": services.S3_KEY,
        "SECRET_ACCESS_KEY": services.S3_SECRET,
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setattr(beam_files, "_clients", threading.local())
    return boto3.Session().client("s3")


@pytest.fixture
def upload(s3):
    """Copies a folder to a new bucket, and returns the bucket's name."""

    def upload(folder, prefix=""):
        bucket = uuid.uuid4().hex
        s3.create_bucket(Bucket=bucket)
        for file in filter(os.path.isfile, folder.rglob("*")):
            key = f"{prefix}{file.relative_to(folder)}"
            s3.put_object(Bucket=bucket, Key=key, Body=file.read_bytes())
        return bucket

    return upload


def shard(data, home):
    """CaptionExampleGen's state and records."""
    home = Home(home)
    home.create()
    repair.records(home)
    config = loading.load("synthetic", data).for_model("scratch")
    *_, step = map(
        Launcher(config, home, uuid.uuid4().hex).launch, ["ImportHome", "CaptionExampleGen"]
    )
    shards = step.outputs["examples"].glob("*/*")
    return step.state, {path.parts[-2:]: list(read_records([path])) for path in shards}


@pytest.fixture(scope="module")
def disk(tmp_path_factory):
    """A folder with scenes in `files`, their containers in `packed`, and their records."""
    folder = tmp_path_factory.mktemp("disk")
    write_scenes(folder / "files", PHOTOS)
    packed = packed_scenes(folder / "files", folder / "packed")
    return folder, packed, shard(folder / "files", tmp_path_factory.mktemp("home"))[1]


def test_a_bucket_gives_the_records_of_the_disk_and_is_cached_until_it_changes(
    s3, upload, disk, tmp_path, monkeypatch
):
    folder, _, on_disk = disk
    bucket = upload(folder / "files", "photos [1] é/")
    data, home = f"s3://{bucket}/photos [1] é", tmp_path / "home"
    assert sum(map(len, on_disk.values())) == PHOTOS

    connect, connections = beam_files._connect, []
    monkeypatch.setattr(beam_files, "_connect", lambda *a: connections.append(a) or connect(*a))
    assert shard(data, home) == ("ran", on_disk)
    assert shard(data, home) == ("cached", on_disk)
    assert len(connections) == 1

    write_scenes(tmp_path / "other", 1, seed=1)
    photo = (tmp_path / "other/scene-000000.jpg").read_bytes()
    s3.put_object(Bucket=bucket, Key="photos [1] é/scene-000000.jpg", Body=photo)
    state, changed = shard(data, home)
    assert state == "ran" and photo in [one.image for part in changed.values() for one in part]


def test_containers_in_a_bucket_give_the_records_of_the_files(upload, disk, tmp_path):
    folder, packed, expected = disk
    bucket = upload(folder / "packed")
    for path in packed:
        assert shard(f"s3://{bucket}/{path.name}", tmp_path / "home")[1] == expected


def test_google_cloud_storage(disk, tmp_path, monkeypatch):
    folder, _, expected = disk
    with services.gcs(tmp_path) as address:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", address)
        monkeypatch.setattr(
            auth, "get_service_credentials", lambda options: None
        )  # not the tester's
        bucket = storage.Client.create_anonymous_client().create_bucket("photos", project="none")
        for file in [*folder.glob("files/*"), *folder.glob("packed/*")]:
            bucket.blob(str(file.relative_to(folder))).upload_from_filename(file)
        for path in ("files", "files/metadata.jsonl", "packed/x.parquet", "packed/x.tar"):
            assert shard(f"gs://photos/{path}", tmp_path / "home") == ("ran", expected)
        assert shard("gs://photos/packed/x.tar", tmp_path / "home")[0] == "cached"
        bucket.blob("packed/x.tar").upload_from_filename(folder / "packed/x.tar")
        assert shard("gs://photos/packed/x.tar", tmp_path / "home")[0] == "ran"
        files = beam_files.BeamFiles()
        assert files.stat("gs://photos/files") is files.stat("gs://photos/absent") is None
        with pytest.raises(FileNotFoundError):
            files.read("gs://photos/absent")
        assert "gs://absent cannot be read" in showtell("check", "gs://absent/photos").err


def test_a_backfill_reads_a_bucket(upload, pushed_home, tmp_path):
    write_scenes(tmp_path / "files", 5)
    source, model = f"s3://{upload(tmp_path / 'files', 'in/')}/in", pushed_home / "serving"
    result = showtell("backfill", source, tmp_path / "out", "--model", model, "--json").json
    assert (result["photos"], result["failed"]) == (5, 0)


def test_dated_drops_and_a_buckets_root(upload, tmp_path):
    for day in (1, 2, 3):
        write_scenes(tmp_path / f"2025-01-0{day}", 10 * day, start=100 * day)
        (tmp_path / f"2025-01-0{day}" / ("READY" if day < 3 else "UPLOADING")).touch()
    settings = ["--set", "data.window=1", "--set", "data.marker=READY", "--json"]
    on_disk, in_bucket = (
        showtell("check", f"{root}/{{YYYY}}-{{MM}}-{{DD}}", *settings).json
        for root in (tmp_path, f"s3://{upload(tmp_path)}")
    )
    assert in_bucket["splits"] == on_disk["splits"]
    assert sum(split["images"] for split in in_bucket["splits"].values()) == 20
    whole = showtell("check", f"s3://{upload(tmp_path / '2025-01-02')}", "--json").json
    assert whole["splits"] == on_disk["splits"]


def test_the_file_interface(upload, tmp_path):
    contents = {"empty": b"", "a.gz": b"not gzip", **{str(n): os.urandom(9999) for n in range(8)}}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    folder, files = f"s3://{upload(tmp_path, 'in/')}/in", beam_files.BeamFiles()
    with ThreadPoolExecutor(4) as pool:
        read = pool.map(files.read, [f"{folder}/{name}" for name in 2 * list(contents)])
    assert list(read) == 2 * list(contents.values())
    assert files.stat(f"{folder}/a.gz").size == 8
    assert files.stat(folder) is files.stat(f"{folder}/absent") is None
    assert list(files.list(folder[:-1])) == []  # a prefix of the name is not a folder
    with pytest.raises(FileNotFoundError):
        files.read(f"{folder}/absent")


def test_a_login_that_ends_midway_stops_the_run_and_skips_no_photo(upload, tmp_path):
    (tmp_path / "photo").write_bytes(b"x")
    path, files = f"s3://{upload(tmp_path)}/photo", beam_files.BeamFiles()
    assert files.read(path) == b"x"
    beam_files._client(path).client.client = boto3.Session(services.S3_KEY, "ended").client("s3")
    with pytest.raises(ShowtellError, match="photo cannot be read.*403"):
        files.stat(path)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({}, "NoSuchBucket"),
        ({"AWS_SECRET_ACCESS_KEY": "wr0ng"}, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "Unable to locate credentials"),
        ({"AWS_ENDPOINT_URL": "http://127.0.0.1:{closed}", "AWS_MAX_ATTEMPTS": "1"}, "connect"),
    ],
)
def test_a_bucket_that_cannot_be_read_gets_a_sentence(monkeypatch, tmp_path, changes, cause):
    for name, value in changes.items():
        monkeypatch.setenv(name, value.format(closed=services.free_ports(1)[0]))
    outcome = showtell("run", "--data", "s3://absent/photos", "--home", tmp_path / "home")
    assert outcome.status == 2 and not (tmp_path / "home").exists()
    assert outcome.err.startswith("Error: The bucket s3://absent cannot be read: ")
    assert cause in outcome.err and "wr0ng" not in outcome.err
