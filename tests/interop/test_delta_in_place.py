"""A Delta table in an object store is written in place, and keeps no file that it does not name."""

import io
import json
import os
import signal
import threading
import time
from urllib.parse import parse_qs, unquote

import pytest
from deltalake import DeltaTable

import test_s3
from desk import DEADLINE_SECONDS, wait_until
from test_s3 import is_copy

s3 = test_s3.s3

TABLE = "s3://lake/t"
FORCED_VACUUM = ["--older-than=0s", "--force"]


def job(desk, numbers, mode="append", path=TABLE, **sink):
    rows = ", ".join(f"({n}, 'a b:{n % 2}')" for n in numbers)
    sql = f"select * from (values {rows}) v(n, p)"
    return desk.job(sql, path=path, format="delta", mode=mode, partition_by=["p"], **sink)


def in_delta_rs(s3, path=TABLE, version=None):
    options = {"endpoint": s3.url, "allow_http": "true", "region": "us-east-1"}
    options |= {"access_key_id": "key", "secret_access_key": "secret"}
    is_remote = str(path).startswith("s3://")
    table = DeltaTable(path, version, storage_options=options if is_remote else None)
    return sorted(table.to_pyarrow_table()["n"].to_pylist())


def keys(s3):
    return [it["Key"] for it in s3.client.list_objects_v2(Bucket="lake").get("Contents", [])]


def leftovers(s3):
    """The objects that are neither a commit nor a file that some commit adds."""
    named = {key for key in keys(s3) if key.startswith("t/_delta_log/0")}
    for commit in [key for key in named if key.endswith(".json")]:
        lines = s3.client.get_object(Bucket="lake", Key=commit)["Body"].read().splitlines()
        named |= {"t/" + unquote(it["add"]["path"]) for it in map(json.loads, lines) if "add" in it}
    assert named <= set(keys(s3)), "a commit names a file that is not there"
    return sorted(set(keys(s3)) - named)


def is_put(request, ending):
    return request["REQUEST_METHOD"] == "PUT" and request["PATH_INFO"].endswith(ending)


def test_no_file_is_copied_and_earlier_versions_stay_whole(desk, s3):
    requests = []
    s3.meddle = requests.append
    desk.batchctl("run", job(desk, [1, 2, 3], "error-if-exists", max_rows_per_file=1)).ok()
    desk.batchctl("run", job(desk, [4], "overwrite-partitions")).ok()
    desk.batchctl("compact", TABLE, "--local").ok()
    assert not any(map(is_copy, requests))
    assert sum(is_put(it, ".parquet") for it in requests) == 5
    assert [in_delta_rs(s3, version=it) for it in range(3)] == [[1, 2, 3], [1, 3, 4], [1, 3, 4]]
    assert leftovers(s3) == []
    desk.batchctl("vacuum", TABLE, *FORCED_VACUUM).ok()
    commits = [key for key in keys(s3) if key.endswith(".json")]
    logged = [s3.client.get_object(Bucket="lake", Key=key)["Body"].read() for key in commits]
    assert [b"erased by a vacuum" in it for it in logged] == [True, True, True, False]
    assert in_delta_rs(s3) == [1, 3, 4]


def test_a_table_is_created_under_a_marker_for_its_log_with_its_files_in_row_order(desk, s3):
    s3.put("t/_delta_log/")
    sql = "select 11 - value as n from range(12) r(value) order by n"
    desk.write(sql, path=TABLE, format="delta", max_rows_per_file=1).ok()
    assert desk.rows("select n from t", t=TABLE) == [(n,) for n in range(12)]
    assert in_delta_rs(s3) == list(range(12))


def test_a_job_that_loses_a_conflict_removes_its_files_without_listing_the_table(desk, s3):
    desk.batchctl("run", job(desk, [1])).ok()
    sink = {"path": TABLE, "format": "delta", "mode": "overwrite", "partition_by": ["p"]}
    held = desk.hold("commit-0", "run", desk.job("select * from s", {"s": TABLE}, **sink))
    desk.batchctl("run", job(desk, [2])).ok()
    assert any(key.endswith(".parquet") for key in leftovers(s3))
    listed = []
    s3.meddle = lambda it: listed.extend(parse_qs(it["QUERY_STRING"]).get("prefix", []))
    desk.release("commit-0")
    held.finish().fails("would be lost")
    assert listed and all(prefix.startswith("t/_") for prefix in listed)
    assert (leftovers(s3), in_delta_rs(s3)) == ([], [1, 2])


def test_files_of_a_table_that_is_being_created_are_not_read_and_go_if_it_never_is(desk, s3):
    held = desk.hold("commit-0", "run", job(desk, [1, 2]))
    desk.query("select * from t", t=TABLE).fails("Delta table")
    desk.query("select * from t", t="s3://lake/*/*/*.parquet").fails("Delta table")
    held.kill()
    held.communicate()
    before = keys(s3)
    listed = desk.batchctl("vacuum", TABLE, "--older-than=0s", "--dry-run").ok()
    assert listed.count(".parquet") == 2 and keys(s3) == before
    desk.batchctl("vacuum", TABLE, *FORCED_VACUUM).ok()
    assert keys(s3) == []


def test_a_plain_folder_that_appears_meanwhile_is_not_turned_into_a_delta_table(desk, s3):
    held = desk.hold("commit-0", "run", job(desk, [1]))
    s3.client.put_object(Bucket="lake", Key="t/theirs.parquet", Body=b"rows")
    desk.release("commit-0")
    held.finish().fails("is no Delta table")
    assert keys(s3) == ["t/theirs.parquet"]


def test_files_go_with_a_refused_commit_and_stay_with_one_whose_answer_is_lost(desk, s3):
    s3.meddle = lambda request: "403 Forbidden" if is_put(request, ".json") else None
    desk.batchctl("run", job(desk, [1])).fails("403")
    assert keys(s3) == []

    def store_and_refuse(request):
        if is_put(request, ".json"):
            body = request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))
            list(s3.moto(request | {"wsgi.input": io.BytesIO(body)}, lambda *_: None))
            return "403 Forbidden"
        return None

    s3.meddle = store_and_refuse
    desk.batchctl("run", job(desk, [2])).ok()
    assert (leftovers(s3), in_delta_rs(s3)) == ([], [2])


def test_files_stay_while_a_commit_that_got_no_clear_answer_may_still_arrive(desk, s3):
    delayed = []

    def delay(request):
        if is_put(request, ".json"):
            body = request["wsgi.input"].read(int(request["CONTENT_LENGTH"]))
            delayed.append((request["PATH_INFO"].removeprefix("/lake/"), body))
            return "400 Bad Request"
        return None

    s3.meddle = delay
    assert desk.batchctl("run", job(desk, [1])).code == 1
    s3.meddle = lambda _: None
    desk.batchctl("vacuum", TABLE, *FORCED_VACUUM).ok()
    s3.client.put_object(Bucket="lake", Key=delayed[0][0], Body=delayed[0][1])
    desk.batchctl("vacuum", TABLE, *FORCED_VACUUM).ok()
    assert (leftovers(s3), in_delta_rs(s3)) == ([], [1])


def test_files_go_when_a_commit_with_no_clear_answer_has_not_arrived_for_a_week(desk, s3):
    s3.meddle = lambda request: "400 Bad Request" if is_put(request, ".json") else None
    assert desk.batchctl("run", job(desk, [1])).code == 1
    s3.meddle = lambda _: None
    desk.batchctl("vacuum", TABLE, *FORCED_VACUUM).ok()
    assert any(key.endswith(".parquet") for key in keys(s3))
    # The name of a record ends in a UUID, which starts with its time in milliseconds.
    long_ago = f"{int((time.time() - 8 * 24 * 3600) * 1000):012x}"
    for record in [key for key in keys(s3) if "/version-" in key]:
        s3.put(record[:-32] + long_ago + record[-20:])
        s3.client.delete_object(Bucket="lake", Key=record)
    desk.batchctl("vacuum", TABLE, *FORCED_VACUUM).ok()
    assert keys(s3) == []


def test_data_files_whose_log_is_gone_are_not_taken_over_by_a_new_table(desk, s3):
    desk.batchctl("run", job(desk, [1])).ok()
    for key in [key for key in keys(s3) if "_delta_log" in key]:
        s3.client.delete_object(Bucket="lake", Key=key)
    before = keys(s3)
    desk.batchctl("run", job(desk, [2])).fails("is no Delta table")
    assert keys(s3) == before != []


@pytest.mark.parametrize("is_remote", [True, False], ids=["s3", "local"])
def test_a_forced_vacuum_either_stops_a_commit_or_spares_its_files(desk, s3, is_remote):
    path = TABLE if is_remote else desk / "t"
    desk.batchctl("run", job(desk, [1], path=path)).ok()
    for number, step in [(2, "placed"), (3, "log-next")]:
        held = desk.hold(f"commit-step-{step}", "run", job(desk, [number], path=path))
        removed = desk.batchctl("vacuum", path, *FORCED_VACUUM).ok()
        desk.release(f"commit-step-{step}")
        assert (".parquet" in removed, held.finish().code) in [(True, 1), (False, 0)]
    assert (leftovers(s3), in_delta_rs(s3, path)) == ([], [1, 3])


def test_files_of_cancelled_jobs_and_lost_attempts_go_also_after_a_failover(desk, s3):
    pids = desk.cluster_up("--coordinators=2", "--workers=2")
    uploading, cancelled = threading.Event(), threading.Event()

    def outlast_the_job(request):
        if is_put(request, ".parquet"):
            uploading.set()
            cancelled.wait(DEADLINE_SECONDS)

    s3.meddle = outlast_the_job
    job_id = desk.batchctl("submit", job(desk, [1]), "--detach").ok().strip()
    assert uploading.wait(DEADLINE_SECONDS)
    desk.batchctl("cancel", job_id).ok()
    assert keys(s3) == []
    deleted = []
    s3.meddle = lambda it: deleted.append(it) if "delete" in it["QUERY_STRING"] else None
    cancelled.set()
    wait_until("the late upload to be taken back", lambda: deleted and keys(s3) == [])

    running = desk.hold("staged-0", "submit", job(desk, [2]))
    [lost_file] = [key for key in keys(s3) if key.endswith(".parquet")]
    (desk.points / "commit-step-log-next.armed").touch()
    os.kill(holder(desk, "staged-0"), signal.SIGKILL)
    leader = holder(desk, "commit-step-log-next")
    assert leader in pids.values()
    os.kill(leader, signal.SIGKILL)
    running.finish().ok()
    assert lost_file not in keys(s3)
    assert (leftovers(s3), in_delta_rs(s3)) == ([], [2])


def holder(desk, point):
    """The id of the process that waits at a failure point, once one does."""
    reached = desk.points / f"{point}.reached"
    return int(wait_until(point, lambda: reached.exists() and reached.read_text()))
