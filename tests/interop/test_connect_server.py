"""The Spark Connect server: results, settings, errors, limits, sessions and the protocol."""

import uuid
import zlib

import grpc
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import errors
from pyspark.sql.connect import functions as F
from pyspark.sql.connect import proto
from pyspark.sql.connect.proto.base_pb2_grpc import SparkConnectServiceStub

from desk import DEADLINE_SECONDS, wait_until

ENDLESS = "select max(hash(id)) from range(1000000000000000)"


class Wire:
    """A client that sends only what it is told to."""

    def __init__(self, url):
        unlimited = [("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(url.removeprefix("sc://"), options=unlimited)
        self.stub = SparkConnectServiceStub(self.channel)
        self.session = {"session_id": str(uuid.uuid4())}

    def execute(self, operation, tags=(), **plan):
        options = [{"reattach_options": {"reattachable": True}}]
        request = proto.ExecutePlanRequest(
            operation_id=operation, plan=plan, tags=tags, request_options=options, **self.session
        )
        return self.stub.ExecutePlan(request, timeout=DEADLINE_SECONDS)

    def reattach(self, operation, last=None):
        request = proto.ReattachExecuteRequest(
            operation_id=operation, last_response_id=last, **self.session
        )
        return self.stub.ReattachExecute(request, timeout=DEADLINE_SECONDS)

    def config(self, operation, metadata=(), **more):
        request = proto.ConfigRequest(operation=operation, **self.session, **more)
        return self.stub.Config(request, metadata=metadata)

    def upload(self, *payloads):
        requests = [proto.AddArtifactsRequest(**it, **self.session) for it in payloads]
        return self.stub.AddArtifacts(iter(requests))

    def has_ended(self):
        """Asks in a way that does not count as using the session."""
        request = proto.ReleaseExecuteRequest(release_all={}, **self.session)
        return not self.stub.ReleaseExecute(request).server_side_session_id


def refusal(call):
    with pytest.raises(grpc.RpcError) as raised:
        call()
    assert raised.value.code() != grpc.StatusCode.UNAVAILABLE
    return raised.value.details()


def sql(text):
    return {"sql": {"query": text}}


def new_id():
    return str(uuid.uuid4())


def serve(desk, *flags):
    server = desk.start("connect", "--listen=127.0.0.1:0", *flags)
    return server.stdout.readline().strip()


def test_rows_arrive_as_sparks_do(ours, spark):
    query = """select 1 a, 'é' a, 1.50 d, x'00' b, null v, date'2020-02-29' day, interval 25 hour i,
        timestamp'2020-01-01 00:00:00Z' t, timestamp_ntz'2020-01-01 03:00:00' n, array('x', null) l,
        map('k', array(timestamp'1960-01-01 00:00:00Z')) m, named_struct('x', 'y', 'x', 2) s"""
    ours.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    frame, expected = ours.sql(query), spark.sql(query)
    assert frame.collect() == expected.collect()
    assert frame.dtypes == expected.dtypes
    assert frame.limit(0).collect() == []
    assert frame.select("t").toPandas()["t"][0].hour == 9
    assert [tuple(row) for row in ours.range(3).select().collect()] == [()] * 3


def test_a_result_waits_for_its_client_and_goes_on_after_a_reattach(connect_url):
    wire, operation = Wire(connect_url), new_id()
    query = "select id, repeat('x', 100000) from range(400)"
    replies = list(wire.execute(operation, root=sql(query)))
    # Nothing was released, so the stream has ended before the result.
    assert not replies[-1].HasField("result_complete")
    # The client has missed all but the first.
    del replies[1:]
    while not replies[-1].HasField("result_complete"):
        stream = wire.reattach(operation, replies[-1].response_id)
        replies.append(next(stream))
        stream.cancel()
    tables = [pa.ipc.open_stream(it.arrow_batch.data).read_all() for it in replies[:-1]]
    assert pa.concat_tables(tables)["id"].to_pylist() == list(range(400))
    assert "POSITION_NOT_AVAILABLE" in refusal(lambda: list(wire.reattach(operation)))
    assert "OPERATION_NOT_FOUND" in refusal(lambda: list(wire.reattach(new_id())))


def test_a_write_that_is_sent_again_commits_once(connect_url, tmp_path):
    rows = {"range": {"end": 5, "step": 1}}
    write = {"input": rows, "path": str(tmp_path / "t"), "mode": "SAVE_MODE_APPEND"}
    repeated = new_id()
    # A new session remembers as little of the operation as a new server does.
    for operation in [repeated, repeated, new_id()]:
        replies = list(Wire(connect_url).execute(operation, command={"write_operation": write}))
        assert replies[-1].HasField("result_complete")
    assert pq.read_table(tmp_path / "t").num_rows == 10


def test_a_setting_is_honoured_or_refused(ours):
    ours.conf.set("spark.sql.ansi.enabled", False)
    for key in ["spark.sql.shuffle.partitions", "spark.executor.memory", "job.date"]:
        ours.conf.set(key, "8")
        assert ours.conf.get(key) == "8"
    ours.conf.set("spark.sql.mapKeyDedupPolicy", "LAST_WIN")
    assert ours.sql("select 1 / 0, map(1, 'a', 1, 'b')").collect() == [(None, {1: "b"})]
    ours.conf.unset("spark.sql.ansi.enabled")
    assert ours.conf.get("spark.sql.ansi.enabled") == "true"
    assert ours.conf.get("nowhere", None) is None
    with pytest.raises(errors.SparkNoSuchElementException):
        ours.conf.get("nowhere")
    ours.conf.set("spark.sql.caseSensitive", "False")
    for key in ["spark.sql.caseSensitive", "spark.sql.legacy.new", "spark.hadoop.fs.s3a.endpoint"]:
        with pytest.raises(errors.UnsupportedOperationException, match=key):
            ours.conf.set(key, "true")
    for key in ["spark.sql.session.timeZone", "spark.sql.ansi.enabled", "job.priority"]:
        with pytest.raises(errors.IllegalArgumentException, match=key):
            ours.conf.set(key, "Mars")
    assert ours.range(1).columns == ["id"]


def test_a_refusal_that_a_builder_may_swallow_stops_every_plan(connect_url):
    wire, key = Wire(connect_url), "spark.sql.caseSensitive"
    pairs = [{"key": key, "value": "true"}]
    assert key in refusal(lambda: wire.config({"set": {"pairs": pairs}}, client_type="spark/3.5.6"))
    assert key in refusal(lambda: list(wire.execute(new_id(), root=sql("select 1"))))
    wire.config({"unset": {"keys": [key]}})
    assert next(wire.execute(new_id(), root=sql("select 1"))).arrow_batch.row_count == 1


def test_a_long_error_arrives_whole(ours):
    text = "ü " * 2000 + "the end"
    with pytest.raises(errors.PySparkException) as raised:
        ours.range(1).select(F.raise_error(F.lit(text))).collect()
    assert text in str(raised.value)
    with pytest.raises(errors.AnalysisException, match="missing"):
        ours.sql("select missing")
    with pytest.raises(errors.ParseException):
        ours.sql("select from from")


def test_questions_about_plans(ours, capsys):
    def times(factor, name):
        frame = ours.range(9)
        return frame.withColumn(name, frame.id * factor)

    frame = times(2, "a")
    assert frame.sameSemantics(times(2, "b"))
    assert frame.semanticHash() == times(2, "b").semanticHash()
    assert not frame.sameSemantics(times(3, "a")) and not frame.sameSemantics(times(2, "id"))
    assert not frame.isStreaming and not frame.isLocal()
    frame.groupBy("a").count().explain()
    assert capsys.readouterr().out.startswith("== Physical Plan ==\nstage ")


def nested(field, inner):
    """A field of a protobuf message. The client's library takes seconds to nest thousands."""

    def varint(number):
        return (
            bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)
        )

    return varint(field << 3 | 2) + varint(len(inner)) + inner


def test_a_deep_plan_works_and_a_deeper_one_is_refused(connect_url):
    def after_with_column_calls(count):
        rows = proto.Relation(range={"end": 1, "step": 1}).SerializeToString()
        for call in range(count):
            alias = {"name": [f"c{call % 3}"], "expr": {"literal": {"integer": call}}}
            step = proto.WithColumns(aliases=[alias]).SerializeToString() + nested(1, rows)
            rows = proto.Relation(common={"plan_id": call}).SerializeToString() + nested(23, step)
        request = proto.ExecutePlanRequest(**wire.session).SerializeToString()
        method = wire.channel.unary_stream("/spark.connect.SparkConnectService/ExecutePlan")
        first, _ = method(request + nested(3, nested(1, rows)))
        data = proto.ExecutePlanResponse.FromString(first).arrow_batch.data
        return pa.ipc.open_stream(data).read_all().to_pylist()

    wire = Wire(connect_url)
    assert after_with_column_calls(4980) == [{"id": 0, "c0": 4977, "c1": 4978, "c2": 4979}]
    assert "10000 levels" in refusal(lambda: after_with_column_calls(5000))
    # Each of these bytes opens a group, if it is not within a string.
    groups = b"{" * 100_000
    config = wire.channel.unary_unary("/spark.connect.SparkConnectService/Config")
    assert "levels" in refusal(lambda: config(groups))
    wire.config({"set": {"pairs": [{"key": "braces", "value": groups}]}})


def test_a_compressed_plan_is_read_up_to_the_limit(connect_url):
    def run(plan):
        data = pa.compress(plan, "zstd", asbytes=True)
        compressed = {"data": data, "op_type": 1, "compression_codec": 1}
        return list(Wire(connect_url).execute(new_id(), compressed_operation=compressed))

    assert run(proto.Relation(**sql("select 1")).SerializeToString())[0].arrow_batch.row_count == 1
    assert "128 MiB" in refusal(lambda: run(bytes(129 << 20)))


def test_artifacts_are_checked(connect_url):
    def chunk(data):
        return {"data": data, "crc": zlib.crc32(data)}

    def whole(name, data):
        return {"batch": {"artifacts": [{"name": name, "data": data}]}}

    def first(name, size):
        fields = {"name": name, "total_bytes": size, "num_chunks": 2, "initial_chunk": chunk(b"a")}
        return {"begin_chunk": fields}

    wire = Wire(connect_url)
    wire.upload(first("files/a", 2), {"chunk": chunk(b"b")}, whole("files/a", chunk(b"ab")))
    for payload, words in [
        (whole("files/a", chunk(b"other")), "ARTIFACT_ALREADY_EXISTS"),
        (whole("files/../../b", chunk(b"")), "relative path"),
        (whole("/files/b", chunk(b"")), "relative path"),
        (whole("archives/b.zip#..", chunk(b"")), "relative path"),
        (whole("jars/b.jar", chunk(b"")), "b.jar"),
        (whole("files/b", {"data": b"b", "crc": 1}), "whole"),
        (first("files/b", 2), "whole"),
        (first("files/b", 5 << 30), "4 GiB"),
    ]:
        assert words in refusal(lambda payload=payload: wire.upload(payload))
    asked = proto.ArtifactStatusesRequest(names=["files/a", "files/b"], **wire.session)
    statuses = wire.stub.ArtifactStatus(asked).statuses
    assert statuses["files/a"].exists and not statuses["files/b"].exists


def test_an_interrupt_cancels_what_it_names(connect_url):
    def interrupt(kind, **which):
        request = proto.InterruptRequest(
            interrupt_type=f"INTERRUPT_TYPE_{kind}", **which, **wire.session
        )
        return list(wire.stub.Interrupt(request).interrupted_ids)

    wire, ids = Wire(connect_url), [new_id() for _ in range(3)]
    streams = [wire.execute(it, tags=[f"tag {it}"], root=sql(ENDLESS)) for it in ids]
    for stream in streams:
        stream.initial_metadata()
    assert interrupt("TAG", operation_tag=f"tag {ids[0]}") == ids[:1]
    assert interrupt("OPERATION_ID", operation_id=ids[1]) == ids[1:2]
    assert interrupt("ALL") == ids[2:]
    for stream in streams:
        assert "OPERATION_CANCELED" in refusal(stream.next)


def test_every_call_needs_the_token(desk):
    desk.env["BATCHCTL_CONNECT_TOKEN"] = "secret"
    wire, ask = Wire(serve(desk, "--local")), {"get_all": {}}
    assert "token" in refusal(lambda: wire.config(ask))
    assert "token" in refusal(lambda: wire.config(ask, [("authorization", "Bearer secreT")]))
    assert "token" in refusal(lambda: list(wire.execute(new_id(), root=sql("select 1"))))
    wire.config(ask, [("authorization", "Bearer secret")])


def test_a_dead_clients_job_is_cancelled_and_its_session_does_not_start_afresh(desk):
    def states():
        jobs = desk.batchctl("jobs", "--json").json()
        return [(job["name"], job["state"]) for job in jobs]

    desk.cluster_up("--workers=1")
    timeouts = ["session.manager.defaultSessionTimeout=1s", "execute.manager.detachedTimeout=200ms"]
    url = serve(desk, *[f"--set=spark.connect.{it}" for it in timeouts])
    wire, ask = Wire(url), {"get_all": {}}
    seen = wire.config(ask).server_side_session_id
    stream = wire.execute(new_id(), tags=["batchctl.origin:job.py:7"], root=sql(ENDLESS))
    wait_until("the job", lambda: states() == [("job.py:7", "running")])
    stream.cancel()
    wait_until("its end", lambda: states() == [("job.py:7", "cancelled")])
    wait_until("the session's end", wire.has_ended)
    assert "SESSION_CLOSED" in refusal(lambda: wire.config(ask))
    # A new server knows no session.
    observed = {"client_observed_server_side_session_id": seen}
    assert "SESSION_CHANGED" in refusal(lambda: Wire(url).config(ask, **observed))
