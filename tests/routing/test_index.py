"""The index of many edges changes no result, and the cost of one emission is bounded."""

from hypothesis import given, settings
from hypothesis import strategies as st

from colony.cel.budget import meter
from colony.model.address import ROOT
from colony.model.edge import Edge
from colony.routing.edges import OutEdges

TEXTS = st.sampled_from(["", "a", "ab", "abc", "b"])
NAMES = st.sampled_from(["hop.x", "hop.y", "context.x"])
TESTS = st.builds(
    str.format,
    st.sampled_from(
        [
            "{} == '{}'",
            "{} != '{}'",
            "{}.startsWith('{}')",
            "!{}.startsWith('{}')",
            "{} in ['{}', 'b']",
        ]
    ),
    NAMES,
    TEXTS,
)
CONDITIONS = st.one_of(
    st.none(), TESTS, st.builds("{} {} {}".format, TESTS, st.sampled_from(["&&", "||"]), TESTS)
)
HEADERS = st.dictionaries(st.sampled_from("xy"), TEXTS | st.integers(0, 1))


def edges_of(conditions):
    return tuple(Edge(str(n), ROOT, ROOT, condition) for n, condition in enumerate(conditions))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(CONDITIONS, min_size=8, max_size=16), HEADERS, HEADERS)
def test_many_edges_fire_as_each_would_alone(conditions, context, hop):
    edges = edges_of(conditions)
    alone = [fired for edge in edges for fired in OutEdges((edge,)).fire(context, hop, [])]
    assert OutEdges(edges).fire(context, hop, []) == alone


def test_passing_500_edges_takes_no_more_steps_than_passing_5():
    def steps(count, form):
        edges, before = OutEdges(edges_of(form.format(n) for n in range(count))), meter.spent
        assert len(edges.fire({}, {"topic": "t3/"}, [])) == 1
        return meter.spent - before

    for form in ("hop.topic.startsWith('t{}/')", "hop.topic == 't{}/'"):
        assert 0 < steps(500, form) <= steps(5, form)
