"""The functions of XML give Spark's answers, or are refused."""

import pytest
from pyspark.errors import PySparkException

RECORDS = [
    '<p k="1"><a> 1 </a><b/><c><d x="1">2</d> t </c><f>+3</f></p>',
    "<p><a>1</a><e>x</e><f>3</f></p>",
    "<p><a>1</a><b>",
    '<p k="x"><a>1</a></p>',
    "",
    None,
    "<?xml version='1.0'?>\n<p>\n<A>ż</A>\n</p>",
    "<p><b>ż</b>\n<a>1</a></p> junk",
    "<p><l>1</l><l/><l>3</l><l>x</l><l>5</l></p>",
    '<p><s/><b> </b><a> </a><m k="0"><x>1</x>3</m>text</p>',
    '<p><s y="2">one<x>1</x>two</s><r y="1">5</r><r>6</r><r/></p>',
    '<p xmlns:n="u" n:k="1"><n:a>1</n:a><b>x<!--c-->y<![CDATA[<z]]>&amp;</b></p>',
    "<p><g>1,234.5x</g><h>1</h><i>1,000.55</i><j>2020-01-02</j><t>2020-01-01 1:2:3</t></p>",
    "<p><g>-Infinity</g><h>FALSE</h><j>2020-1-2</j></p>",
    "<p><g>1e3</g><b>N</b><a>N</a><f>1<c/></f></p>",
]
SCHEMA = """_k INT, a INT, b STRING, c STRING, e INT, f INT, g DOUBLE, h BOOLEAN, i DECIMAL(9, 1),
    j DATE, t TIMESTAMP, l ARRAY<INT>, m MAP<STRING, INT>, `n:a` INT,
    s STRUCT<x: INT, _y: INT, _VALUE: ARRAY<STRING>>, r ARRAY<STRUCT<_y: INT, _VALUE: INT>>,
    `_xmlns:n` STRING, _corrupt_record STRING"""
MIXED = """<p z="1"><a/><b x="1"/><c x="1">2</c><c>2.5</c><d>2020-01-01</d><f>TRUE</f>t
    <g>99999999999999999999</g><h> </h><i>1<j/>2</i><k>1</k><k><l>1</l></k><m-n>1e3</m-n><A>1</A>
    <o>NaN</o><q>2020-01-01</q><q>2020-01-01T00:00:00Z</q><r>1,000</r><u>1.5f</u>
    <v><w>1</w></v><v><w>1</w><w>x</w><y>2</y></v></p>"""
DOCUMENT = """<!DOCTYPE a [<!ENTITY e "v">]><a xmlns="u" xmlns:p="w" z="1" b="2"><b>70000</b>
    <p:b>-1.5</p:b><c>1e3</c><d>&e;</d><!--k--></a>"""
STRUCT = r"""named_struct('a', '><&>"\r]]>', '_b', '<&>"\n\t', 'c', NULL, 'd', '',
    'e', array(1, NULL), 'f', array(array(1, 2)), 'g', map('k', 1, '_l', 2),
    'h', named_struct('_VALUE', 1, '_x', DATE '2020-01-02'), 'i', TIMESTAMP '2020-01-01 00:00:00',
    'j', named_struct('x', NULL), 'k', 1e10, 'm', named_struct('a', 1, '_VALUE', 't', 'b', 2))"""


def test_records_are_read_as_in_spark(ours, spark):
    options = """map('ignoreNamespace', 'true', 'nullValue', 'N', 'excludeAttribute', 'true')"""
    own, theirs = (
        session.createDataFrame([(it,) for it in RECORDS], "x STRING")
        .selectExpr(f"from_xml(x, '{SCHEMA}')", f"from_xml(x, '{SCHEMA}', {options})")
        .collect()
        for session in (ours, spark)
    )
    for record, found, expected in zip(RECORDS, own, theirs, strict=True):
        assert found == expected, record


def test_paths_schemas_and_written_texts_are_sparks(ours, spark):
    paths = {
        "xpath": ["a/b|//@*|a/b/text()|//comment()", "a/none", ""],
        "xpath_string": [
            "a/b[2]",
            "name(a/b[2])",
            "a/d",
            "1 div 0",
            "-0",
            "sum(a/b)",
            "a/c * 0 = 9",
        ],
        "xpath_short": ["a/b"],
        "xpath_int": ["a/c", "a/b * a/b"],
        "xpath_long": ["count(//*)"],
        "xpath_float": ["a/b[last()]"],
        "xpath_boolean": ["a/@z = 1", "a/none", "number(a/c) > 0"],
    }
    calls = [f"{name}('{DOCUMENT}', '{path}')" for name, some in paths.items() for path in some]
    calls += [f"schema_of_xml('{it}')" for it in [MIXED, "<p/>", "<p", RECORDS[10]]]
    calls += [f"to_xml({STRUCT})", f"to_xml({STRUCT}, map('indent', '', 'nullValue', 'N'))"]
    own, theirs = (it.sql(f"SELECT {', '.join(calls)}").collect()[0] for it in (ours, spark))
    for call, found, expected in zip(calls, own, theirs, strict=True):
        assert found == expected, call


def test_what_is_not_supported_is_refused_and_no_file_is_fetched(ours, tmp_path):
    (tmp_path / "entity").write_text("fetched")
    external = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "entity").as_uri()}">]><a>&e;</a>'
    for call, message in [
        (f"xpath_string('{external}', 'a')", "is no XML"),
        ("xpath('<a/>', 'p:a')", "prefix in the XPath"),
        ("from_xml('<a><p:b/></a>', 'b INT')", "prefix p is not declared"),
        ("xpath(repeat('<a>', 9999) || repeat('</a>', 9999), 'a')", "over 256 elements deep"),
        ("from_xml('<a/>', 'b INT', map('rowValidationXSDPath', 'x'))", "rowValidationXSDPath"),
        ("to_xml(named_struct('a b', 1))", "is no name"),
    ]:
        with pytest.raises(PySparkException, match=message):
            ours.sql(f"SELECT {call}").collect()
