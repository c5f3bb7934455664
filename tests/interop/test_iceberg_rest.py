"""SeaweedFS's REST catalog, beside pyiceberg, and through a proxy that adds what it lacks."""

from contextlib import closing
from urllib.parse import parse_qs

import pyarrow as pa
import pytest
import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from werkzeug import Response

from seaweed import KEY, REGION, SECRET
from stores import Server
from table_peers import IcebergPeer, bag


def run(desk, seaweed, sql, url=None):
    return desk.batchctl("run", seaweed.catalog_flag(url), "--format=csv", "-e", sql)


def signed(request, url, headers):
    """`request` for `url`, as botocore signs it."""
    return AWSRequest(request.method, url, headers, request.get_data())


def forward(seaweed, request, path=None):
    url = seaweed.catalog_url + (path or request.full_path.rstrip("?"))
    sent = signed(request, url, {"content-type": "application/json"})
    SigV4Auth(Credentials(KEY, SECRET), "s3tables", REGION).add_auth(sent)
    reply = requests.request(sent.method, url, headers=dict(sent.headers), data=sent.data)
    return Response(reply.content, reply.status_code, content_type="application/json")


@pytest.fixture
def catalog(seaweed):
    return seaweed.pyiceberg()


def test_we_and_pyiceberg_take_turns_with_a_table(desk, seaweed, catalog):
    desk.env |= seaweed.catalog_env()
    run(
        desk,
        seaweed,
        """
        create namespace lake.turns;
        create table lake.turns.t (id bigint, who string) using iceberg
            partitioned by (who);
        insert into lake.turns.t values (1, 'ours'), (2, 'ours'), (3, 'erase me')
        """,
    ).ok()
    peer = IcebergPeer("turns.t", catalog)
    first = peer.version()
    peer.append([{"id": 4, "who": "theirs"}])
    peer.delete("id = 1")

    printed = run(
        desk,
        seaweed,
        f"""
        alter table lake.turns.t add columns (n int);
        merge into lake.turns.t t using values (4, 40), (5, 50) s(id, n) on t.id = s.id
            when matched then update set n = s.n
            when not matched then insert (id, n) values (id, n);
        delete from lake.turns.t where id = 3;
        optimize lake.turns.t;
        select sum(id) from lake.turns.t version as of {first}
        """,
    ).ok()
    assert printed.split()[-1] == "6"
    rows = [{"id": 2, "who": "ours"}, {"id": 4, "who": "theirs", "n": 40}, {"id": 5, "n": 50}]
    assert bag(peer.rows()) == bag(rows)

    before = set(seaweed.objects("turns/t/data/"))
    vacuum = "set spark.databricks.delta.retentionDurationCheck.enabled = false;"
    run(desk, seaweed, f"{vacuum} vacuum lake.turns.t retain 0 hours").ok()
    live = {it.file.file_path.split("/", 3)[3] for it in peer.table().scan().plan_files()}
    assert set(seaweed.objects("turns/t/data/")) == live < before
    assert bag(peer.rows()) == bag(rows)

    assert (
        "turns,t," in run(desk, seaweed, "show tables in lake.turns; drop table lake.turns.t").ok()
    )
    assert catalog.list_tables("turns") == []


def test_a_lost_reply_to_a_commit_does_no_harm(desk, seaweed, catalog):
    """The catalog makes each commit, and the client hears only of a failure."""
    catalog.create_namespace("lossy")

    def lose_replies(request):
        reply = forward(seaweed, request)
        is_commit = request.method == "POST" and request.path.endswith("/tables/t")
        return Response(status=504) if is_commit else reply

    with closing(Server(lose_replies)) as proxy:
        desk.env |= seaweed.catalog_env(proxy.url)
        script = """
            create table lake.lossy.t using iceberg as select id, 0 n from range(2);
            insert into lake.lossy.t values (2, 0);
            update lake.lossy.t set n = n + 1 where id > 0
        """
        run(desk, seaweed, script, proxy.url).ok()
    peer = IcebergPeer("lossy.t", catalog)
    assert bag(peer.rows()) == bag({"id": id, "n": min(id, 1)} for id in range(3))
    assert len(peer.table().snapshots()) == 3

    # botocore would have signed each request alike.
    for request in proxy.requests:
        authorization = request.headers["authorization"]
        names = authorization.split("SignedHeaders=")[1].split(",")[0].split(";")
        url = proxy.url + request.environ["RAW_URI"]
        theirs = signed(request, url, {name: request.headers[name] for name in names})
        theirs.context["timestamp"] = request.headers["x-amz-date"]
        auth = SigV4Auth(Credentials(KEY, SECRET), "s3tables", REGION)
        text = auth.string_to_sign(theirs, auth.canonical_request(theirs))
        assert authorization.endswith(f"Signature={auth.signature(text, theirs)}")


def test_tokens_oauth_prefixes_and_pages(desk, seaweed, catalog):
    catalog.create_namespace("guarded")
    catalog.create_table("guarded.t", pa.schema([("id", pa.int64())])).append(pa.table({"id": [7]}))
    granted = []

    def guard(request):
        if request.path == "/v1/oauth/tokens":
            form = parse_qs(request.get_data(as_text=True))
            if (form["client_id"], form["client_secret"]) != (["me"], ["a:b&SECRET"]):
                return Response('{"error": "bad SECRET"}', 400)
            granted.append(f"granted-{len(granted)}")
            return Response(f'{{"access_token": "{granted[-1]}", "expires_in": 3600}}')
        # The first token from OAuth is revoked at once.
        if request.headers.get("authorization") not in ["Bearer fixed", "Bearer granted-1"]:
            return Response('{"error": {"message": "who are you"}}', 401)
        if request.path == "/v1/config":
            return Response('{"defaults": {"prefix": "wrong"}, "overrides": {"prefix": "a/b"}}')
        if request.path == "/v1/a/b/namespaces/guarded/tables":
            if not request.args.get("pageToken"):
                return Response('{"identifiers": [{"name": "first"}], "next-page-token": "a b"}')
            assert request.args["pageToken"] == "a b"
        return forward(seaweed, request, "/v1/" + request.path.removeprefix("/v1/a/b/"))

    def read(url, **variables):
        desk.env = base | {f"BATCHCTL_CATALOG_ANY_{key}": it for key, it in variables.items()}
        return run(desk, seaweed, "show tables in lake.guarded; select id from lake.guarded.t", url)

    base = desk.env | seaweed.env
    with closing(Server(guard)) as proxy, closing(Server(guard)) as stranger:
        for variables in [{"TOKEN": "fixed"}, {"CREDENTIAL": "me:a:b&SECRET"}]:
            printed = read(proxy.url, URL=proxy.url, **variables).ok()
            assert "guarded,first," in printed and "guarded,t," in printed
            assert printed.split()[-1] == "7"
        assert len(granted) == 2

        refused = read(proxy.url, URL=proxy.url, CREDENTIAL="me:wrong SECRET")
        refused.fails("OAuth", "400")
        assert "SECRET" not in refused.stderr

        # A token goes only to the URL that stands beside it.
        read(stranger.url, URL=proxy.url, TOKEN="fixed").fails("who are you", "BATCHCTL_CATALOG_")
        assert {it.headers.get("authorization") for it in stranger.requests} == {None}
