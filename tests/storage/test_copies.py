import asyncio
import itertools
import os

import pytest

from anysky.api.buckets import BucketMount
from anysky.api.calls import Caller
from anysky.client.files.bucket_copies import copy
from anysky.errors import AnyskyError, InvalidInputError, NotSupportedError
from anysky.spec.config import Config
from anysky.storage import checksums, transfer
from anysky.storage.access import Access
from anysky.storage.grants import grant_for
from anysky.storage.opening import open_bucket
from anysky.storage.urls import parse_url, url_of
from tests.beds import stores as bed

PART = checksums.PART_BYTES
EVERY_STORE = {name: value for each in bed.VARIABLES.values() for name, value in each.items()}


def cp(source, destination, variables=EVERY_STORE, config=None, ignoring=False):
    who = Caller("tester", {"AWS_EC2_METADATA_DISABLED": "true", **variables}, config or {})
    return copy(str(source), str(destination), who, lambda _: None, ignoring=ignoring)[0]


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def contents(folder):
    return {str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*") if each.is_file()}


def interrupted(monkeypatch, *arguments):
    """Two parts arrive, and then the copy ends as under Ctrl-C."""
    copy_part = transfer.Transfer._copy_part

    async def only_two(self, entry, upload, index, *rest):
        if index == 2:
            raise AnyskyError("cut off")
        await copy_part(self, entry, upload, index, *rest)

    with monkeypatch.context() as patch, pytest.raises(AnyskyError, match="cut off"):
        patch.setattr(transfer, "_LARGE_AT_ONCE", 1)
        patch.setattr(transfer.Transfer, "_copy_part", only_two)
        cp(*arguments)


@pytest.mark.parametrize(
    "url",
    [
        *("s3://a.b/c d/é", "s3+lab://b", "cos://eu-de/b/c", "hf://datasets/o/n@refs%2Fpr%2F1/p"),
        "https://acct.blob.core.windows.net/c/a%20b",
    ],
)
def test_urls_survive_a_round_trip(url):
    assert url_of(parse_url(f"{url}/")) == url


@pytest.mark.parametrize(
    "url",
    [
        "s3://",
        "s3://b/../c",
        "local://../b",
        "cos://b",
        "hf://gpt2",
        "https://example.com/x?sig=hush",
        "ftp://b",
    ],
)
def test_bad_urls(url):
    with pytest.raises(InvalidInputError) as caught:
        parse_url(url)
    assert "hush" not in str(caught.value)


def test_between_folders(tmp_path):
    source = write(tmp_path / "a", {"x/1": b"one", "2.log": b"two", ".skyignore": b"*.log"})
    (source / "link").symlink_to("/etc/passwd")
    assert cp(source, tmp_path / "b", ignoring=True).files_sent == 2
    stamp = (source / "x/1").stat().st_mtime_ns
    os.utime(write(source, {"x/1": b"uno"}) / "x/1", ns=(stamp, stamp))
    assert (cp(source, tmp_path / "b").files_sent, contents(tmp_path / "b")["x/1"]) == (2, b"uno")
    assert "link" not in contents(tmp_path / "b")
    with pytest.raises(InvalidInputError, match="is inside"):
        cp(source, source / "x")


def test_a_file_is_unchanged_though_fstat_and_stat_differ_as_on_windows(tmp_path, monkeypatch):
    source = write(tmp_path / "a", {"x": b"one"})
    fstat = os.fstat
    with monkeypatch.context() as patch:
        patch.setattr(os, "fstat", lambda number: os.stat_result(fstat(number), {"st_ctime_ns": 1}))
        cp(source, tmp_path / "b")
    assert contents(tmp_path / "b") == {"x": b"one"}


def test_hugging_face(fake, tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "PART_BYTES", 1000)
    fake.files = {"config.json": b"{}", "a b/weights": os.urandom(4500), "a b/empty": b""}
    hub, back = {"HF_ENDPOINT": fake.url, "HOME": str(tmp_path)}, tmp_path / "back"
    fake.damage = lambda data: data[::-1]
    for name in ("config.json", "a b/weights"):
        with pytest.raises(AnyskyError, match="does not match its checksum"):
            cp(f"hf://acme/model/{name}", f"{back}/", hub)
    assert contents(back) == {}
    fake.damage = lambda data: data
    interrupted(monkeypatch, "hf://acme/model/a b/weights", back / "a b/weights", hub)
    assert cp("hf://acme/model", back, hub).bytes_sent == 2502
    assert contents(back) == fake.files
    assert cp("hf://acme/model", back, hub).files_sent == 0
    with pytest.raises(InvalidInputError, match="does not exist"):
        cp("hf://acme/modle", back, hub)
    with pytest.raises(InvalidInputError, match="nothing at"):
        cp("hf://acme/model/typo", back, hub)
    with pytest.raises(NotSupportedError, match="only reads"):
        cp(back / "config.json", "hf://acme/model/new", hub | {"HF_TOKEN": "t"})


def test_rclone_fetches_a_gated_repository_with_its_grant(fake, stores, tmp_path):
    fake.files, fake.token = {"d/a b": b"1", "d/e/f": b"2", "other": b"3"}, "hf_secret"
    mount = BucketMount("/m", "hf://acme/model/d", parse_url("hf://acme/model/d"), "COPY")
    variables = {"HF_ENDPOINT": fake.url, "HF_TOKEN": fake.token}
    with pytest.raises(NotSupportedError, match=r"send_keys: \[hf\]"):
        asyncio.run(grant_for(mount, variables, Config(), own_identity_on=None))
    grant = asyncio.run(
        grant_for(mount, variables, Config({"storage": {"send_keys": ["hf"]}}), own_identity_on=None)
    )
    options = "".join(f"{name} = {value}\n" for name, value in grant.backend.items())
    write(tmp_path, {"conf": f"[node]\n{options}".encode(), "list": "\n".join(grant.files).encode()})
    listed = ("--files-from-raw", tmp_path / "list", "--no-traverse")
    stores.rclone("--config", tmp_path / "conf", "copy", *listed, f"node:{grant.root}", tmp_path / "got")
    assert contents(tmp_path / "got") == {"a b": b"1", "e/f": b"2"}


def test_round_all_the_stores(stores, tmp_path):
    files = {"empty": b"", "a/b c+é%2F#?&<.txt": b"odd", "a.txt": b"\r\n", "large": os.urandom(PART + 5)}
    urls = [f"{stores.bucket(kind)}/in/here" for kind in ("s3", "azure", "gcs")]
    stops = [write(tmp_path / "source", files), *urls, tmp_path / "back"]
    hops = list(itertools.pairwise(stops))
    assert [cp(*hop).files_sent for hop in hops] == [4] * 4
    assert contents(stops[-1]) == files
    assert [cp(*hop).files_sent for hop in hops] == [0] * 4
    assert [cp(stops[0], url).files_sent for url in urls] == [0] * 3
    write(stops[0], {"a.txt": b"\n\r"})
    assert [cp(*hop).files_sent for hop in hops] == [1] * 4
    for url in urls:
        assert stores.keys(url) == sorted(files)
        assert stores.read(f"{url}/large") == files["large"]


@pytest.mark.parametrize("kind", ["s3", "azure", "gcs"])
def test_a_large_file_resumes_in_both_directions(stores, tmp_path, monkeypatch, kind):
    url, data = f"{stores.bucket(kind)}/large", os.urandom(2 * PART + 7)
    source = write(tmp_path, {"large": bytes(2 * PART + 7)}) / "large"
    interrupted(monkeypatch, source, url)
    source.write_bytes(data)  # so those parts must not be used
    for hop in ((source, url), (url, tmp_path / "back")):
        interrupted(monkeypatch, *hop)
        assert cp(*hop).bytes_sent == 7
    assert (tmp_path / "back").read_bytes() == stores.read(url) == data
    assert stores.keys(url.rpartition("/")[0]) == ["large"]


def test_what_another_tool_sent_in_parts_is_copied_once(stores, tmp_path):
    data, first, second = os.urandom(PART + 3), stores.bucket(), stores.bucket("azure")
    stores.rclone(
        "copy", "--s3-upload-cutoff=0", "--s3-chunk-size=5M", write(tmp_path / "a", {"f": data}), first
    )
    for destination in (second, tmp_path / "b"):
        assert [cp(first, destination).files_sent for _ in range(2)] == [1, 0]
    assert stores.read(f"{second}/f") == (tmp_path / "b/f").read_bytes() == data


def test_listings_of_many_pages(stores):
    async def keys(url):
        async with Access(EVERY_STORE, Config()) as access:
            return [
                each.key async for each in (await open_bucket(parse_url(url), access)).entries("d/", page=2)
            ]

    files = {f"d/{number} +": "x" for number in range(5)}
    for kind in ("s3", "azure"):
        assert asyncio.run(keys(stores.bucket(kind, files | {"d2": "x"}))) == list(files)


PROFILE = f"aws_access_key_id = {bed.KEY_ID}\naws_secret_access_key = {bed.SECRET}\n"


@pytest.mark.parametrize(
    ("start", "name", "path", "text"),
    [
        ("r2://", "r2", ".cloudflare/r2.credentials", f"[r2]\n{PROFILE}"),
        ("cos://eu-de/", "ibm", ".ibm/credentials.yaml", PROFILE.replace("aws_", "").replace(" =", ":")),
        ("oci://", "oci", ".oci/s3.credentials", f"[oci]\n{PROFILE}"),
        ("nebius://", "nebius", ".aws/credentials", f"[nebius]\n{PROFILE}"),
        ("cw://", "coreweave", ".coreweave/cw.credentials", f"[cw]\n{PROFILE}"),
        ("vastdata://", "vastdata", ".vastdata/vastdata.credentials", f"[vastdata]\n{PROFILE}"),
        ("s3+lab://", "lab", ".aws/credentials", f"[lab]\n{PROFILE}"),
    ],
    ids=lambda value: value if value.isalnum() else "",
)
def test_each_row_signs_in_with_its_own_files(stores, tmp_path, monkeypatch, start, name, path, text):
    decoys = {"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:9", "AWS_SESSION_TOKEN": "x", "AWS_ACCESS_KEY_ID": "x"}
    for variable, value in decoys.items():
        monkeypatch.setenv(variable, value)
    url, home = stores.bucket(), write(tmp_path, {path: text.encode(), "f": b"hello"})
    config = {"storage": {"endpoints": {name: {"url": bed.S3, "virtual_hosts": False}}}}
    cp(home / "f", url.replace("s3://", start), {"HOME": str(home), **decoys}, config)
    assert stores.read(f"{url}/f") == b"hello"


def test_keys_that_are_wrong_or_may_only_read(stores, tmp_path):
    url, source = stores.bucket(files={"a": "1"}), write(tmp_path / "s", {"b": b"2"})
    reader = EVERY_STORE | {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "reader-secret"}
    assert cp(url, tmp_path / "back", reader).files_sent == 1
    with pytest.raises(AnyskyError, match=f"Cannot write {url}/b: access is denied"):
        cp(source, url, reader)
    with pytest.raises(AnyskyError, match="SignatureDoesNotMatch"):
        cp(url, tmp_path / "back", reader | {"AWS_SECRET_ACCESS_KEY": "wrong"})


def test_azure_with_a_sas_token_or_as_anyone(stores, tmp_path):
    url, where = stores.url("azure", stores.name("azure")), {"AZURE_STORAGE_ENDPOINT": bed.AZURE}
    stores.rclone("mkdir", "--azureblob-public-access=container", url)
    mount = BucketMount("/d", url, parse_url(url), "MOUNT")
    sas = asyncio.run(grant_for(mount, EVERY_STORE, Config(), own_identity_on=None)).backend["sas_url"]
    source, with_token = (
        write(tmp_path / "s", {"a": b"1"}),
        where | {"AZURE_STORAGE_SAS_TOKEN": sas.split("?")[1]},
    )
    with pytest.raises(AnyskyError, match="no credentials for Azure"):
        cp(source, url, where)
    cp(source, url, with_token)
    for name, variables in (("token", with_token), ("anyone", where)):
        cp(url, tmp_path / name, variables)
        assert contents(tmp_path / name) == {"a": b"1"}
